//! A guest's virtio-mmio driver, written from the specification and not with the device's code.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use caisson_devices::{Device, Memory, Mmio, Transport};
use vm_memory::{Bytes, GuestAddress};

pub const MEMORY: u64 = 16 << 20;
pub const STATUS: u32 = 0x70;
pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;
const FIRST_BUFFER: u64 = 1 << 20;

pub struct Driver<D> {
    pub memory: Memory,
    pub device: Arc<Mmio<D>>,
    interrupts: Arc<AtomicUsize>,
    queues: Vec<Queue>,
    next_buffer: u64,
}

#[derive(Default)]
struct Queue {
    size: u16,
    next_descriptor: u16,
    available: u16,
    used: u16,
    /// The writable buffers of each chain that the device holds.
    offered: HashMap<u16, Vec<(u64, usize)>>,
}

/// Where a queue's descriptors, available ring and used ring are.
pub fn areas(queue: usize) -> [u64; 3] {
    [0, 0x4000, 0x8000].map(|offset| 0x10000 * (queue as u64 + 1) + offset)
}

impl<D: Device> Driver<D> {
    /// A device that no driver has touched.
    pub fn unprobed(device: D) -> Self {
        let memory = Memory::from_ranges(&[(GuestAddress(0), MEMORY as usize)]).unwrap();
        let interrupts = Arc::default();
        let device = plug(device, &memory, &interrupts);
        device.resume();
        Self { memory, device, interrupts, queues: Vec::new(), next_buffer: FIRST_BUFFER }
    }

    pub fn new(device: D) -> Self {
        let mut driver = Self::unprobed(device);
        driver.probe();
        driver
    }

    /// Resets the device, accepts all its features and sets up all its queues.
    pub fn probe(&mut self) {
        assert_eq!([0, 4, 8].map(|offset| self.get(offset)), [0x7472_6976, 2, D::ID]);
        self.set(STATUS, 0);
        self.set(STATUS, 3);
        for half in 0..2 {
            self.set(0x14, half);
            self.set(0x24, half);
            self.set(0x20, self.get(0x10));
        }
        self.set(STATUS, 11);
        assert_eq!(self.get(STATUS), 11);
        self.queues.clear();
        for queue in 0..D::RINGS.len() {
            self.set(0x30, queue as u32);
            let size = self.get(0x34);
            self.set(0x38, size);
            for (register, address) in [0x80, 0x90, 0xa0].into_iter().zip(areas(queue)) {
                self.poke(address, &[0; 0x4000]);
                self.set(register, address as u32);
            }
            self.set(0x44, 1);
            self.queues.push(Queue { size: size as u16, ..Queue::default() });
        }
        self.set(STATUS, 15);
    }

    /// Goes on with `fresh` in the device's saved state, as a restored guest does.
    pub fn migrate(&mut self, fresh: D) {
        self.device.pause();
        let saved = serde_json::to_string(&self.device.save()).unwrap();
        self.device = plug(fresh, &self.memory, &self.interrupts);
        self.device.restore(&serde_json::from_str(&saved).unwrap()).unwrap();
        self.device.resume();
    }

    pub fn get(&self, register: u32) -> u32 {
        let mut bytes = [0; 4];
        self.device.read(register, &mut bytes);
        u32::from_le_bytes(bytes)
    }

    pub fn set(&self, register: u32, value: u32) {
        self.device.write(register, &value.to_le_bytes());
    }

    pub fn poke(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    pub fn interrupts(&self) -> usize {
        self.interrupts.load(Ordering::SeqCst)
    }

    /// Serves the device for as long as it rings its own doorbell.
    pub fn run(&self) {
        self.device.serve();
        for _ in 0..10_000 {
            if self.device.doorbell().read().is_err() {
                return;
            }
            self.device.serve();
        }
        panic!("the device never comes to rest");
    }

    /// Offers a chain of buffers that hold `readable`, then of empty ones of the `writable` sizes.
    pub fn offer(&mut self, queue: usize, readable: &[&[u8]], writable: &[usize]) {
        let mut buffers = Vec::new();
        for bytes in readable {
            let address = self.allocate(bytes.len());
            self.poke(address, bytes);
            buffers.push((address, bytes.len(), 0));
        }
        buffers.extend(writable.iter().map(|length| (self.allocate(*length), *length, WRITE)));
        self.offer_at(queue, &buffers);
    }

    /// Offers a chain of buffers, each an address, a length and flags.
    pub fn offer_at(&mut self, queue: usize, buffers: &[(u64, usize, u16)]) {
        let Queue { size, next_descriptor: head, .. } = self.queues[queue];
        let mut slot = head;
        for (place, &(address, length, flags)) in buffers.iter().enumerate() {
            let flags = flags | if place + 1 < buffers.len() { NEXT } else { 0 };
            self.describe(queue, slot, (address, length as u32, flags, (slot + 1) % size));
            slot = (slot + 1) % size;
        }
        let writable = buffers.iter().filter(|buffer| buffer.2 & WRITE != 0);
        self.queues[queue].offered.insert(head, writable.map(|at| (at.0, at.1)).collect());
        self.queues[queue].next_descriptor = slot;
        self.make_available(queue, head);
    }

    pub fn describe(&self, queue: usize, slot: u16, descriptor: (u64, u32, u16, u16)) {
        let (address, length, flags, next) = descriptor;
        let rest = u64::from(length) | u64::from(flags) << 32 | u64::from(next) << 48;
        let at = areas(queue)[0] + 16 * u64::from(slot);
        self.poke(at, [address, rest].map(u64::to_le_bytes).as_flattened());
    }

    pub fn make_available(&mut self, queue: usize, head: u16) {
        let (Queue { size, available, .. }, ring) = (&self.queues[queue], areas(queue)[1]);
        let next = available.wrapping_add(1);
        self.poke(ring + 4 + 2 * u64::from(available % size), &head.to_le_bytes());
        self.poke(ring + 2, &next.to_le_bytes());
        // The device says at which index it wants to hear of more.
        let wanted = self.index_at(areas(queue)[2] + 4 + 8 * u64::from(*size));
        if wanted == *available {
            self.set(0x50, queue as u32);
        }
        self.queues[queue].available = next;
    }

    /// How many chains the device has handed back that were not yet taken.
    pub fn waiting(&self, queue: usize) -> u16 {
        self.index_at(areas(queue)[2] + 2).wrapping_sub(self.queues[queue].used)
    }

    /// What the device wrote to the next chain that it handed back. Asks for the next interrupt.
    pub fn take(&mut self, queue: usize) -> Option<Vec<u8>> {
        if self.waiting(queue) == 0 {
            return None;
        }
        let [_, available, used] = areas(queue);
        let state = &mut self.queues[queue];
        let element = GuestAddress(used + 4 + 8 * u64::from(state.used % state.size));
        let [head, length]: [u32; 2] = self.memory.read_obj(element).unwrap();
        state.used = state.used.wrapping_add(1);
        let wish = GuestAddress(available + 4 + 2 * u64::from(state.size));
        self.memory.write_obj(state.used, wish).unwrap();
        let mut bytes = Vec::new();
        for (address, room) in state.offered.remove(&(head as u16)).unwrap() {
            let mut piece = vec![0; room.min(length as usize - bytes.len())];
            self.memory.read_slice(&mut piece, GuestAddress(address)).unwrap();
            bytes.append(&mut piece);
        }
        assert_eq!(bytes.len(), length as usize);
        Some(bytes)
    }

    fn index_at(&self, address: u64) -> u16 {
        self.memory.read_obj(GuestAddress(address)).unwrap()
    }

    fn allocate(&mut self, length: usize) -> u64 {
        if self.next_buffer + length as u64 > MEMORY {
            self.next_buffer = FIRST_BUFFER;
        }
        self.next_buffer += length as u64;
        self.next_buffer - length as u64
    }
}

fn plug<D: Device>(device: D, memory: &Memory, count: &Arc<AtomicUsize>) -> Arc<Mmio<D>> {
    let count = Arc::clone(count);
    let interrupt = move || _ = count.fetch_add(1, Ordering::SeqCst);
    let doorbell =
        vmm_sys_util::eventfd::EventFd::new(vmm_sys_util::eventfd::EFD_NONBLOCK).unwrap();
    Arc::new(Mmio::new(device, memory, doorbell, Box::new(interrupt)).unwrap())
}

/// Bytes that repeat at no power of two, and are never zero.
pub fn pattern(length: usize, seed: u8) -> Vec<u8> {
    let cycle: Vec<u8> =
        (0..251).map(|place| ((place + usize::from(seed)) % 251 + 1) as u8).collect();
    let mut bytes = cycle.repeat(length / 251 + 1);
    bytes.truncate(length);
    bytes
}
