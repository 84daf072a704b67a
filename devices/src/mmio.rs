//! The virtio-mmio transport (virtio 1.2, section 4.2), which every virtio device sits behind.
//!
//! A vCPU's thread reads and writes the registers, another thread serves the rings, and a third
//! pauses and saves. One lock keeps them apart, so a paused device has no request half done.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use event_manager::{EventOps, EventSet, EventSubscriber, Events};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_CONFIG_S_NEEDS_RESET,
    VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::QueueT;
use vmm_sys_util::eventfd::EventFd;

use crate::ring::{Ring, SavedRing};
use crate::{Interrupt, Memory, RestoreError};

/// The register that a guest writes when a ring has new buffers. Such a write may signal
/// [`Transport::doorbell`] in place of calling [`Transport::write`].
pub const NOTIFY_REGISTER: u32 = VIRTIO_MMIO_QUEUE_NOTIFY;

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
const VERSION: u32 = 2;
/// By this the guest's kernel knows that it need neither read an interrupt's status nor acknowledge
/// it. See `guest-kernel/virtio-interrupts.patch`.
const VENDOR: u32 = u32::from_le_bytes(*b"CAIS");
const RING_FEATURES: u64 =
    1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_RING_F_EVENT_IDX | 1 << VIRTIO_RING_F_INDIRECT_DESC;

/// What is particular to one kind of virtio device.
pub trait Device: Send + 'static {
    /// Its virtio device ID.
    const ID: u32;
    /// The features that it offers, beside those of the rings.
    const FEATURES: u64;
    /// The largest size of each of its rings.
    const RINGS: &[u16];
    /// What a snapshot keeps of it, beside the transport's state.
    type Saved: Serialize + DeserializeOwned;

    /// Its configuration space, which never changes.
    fn config(&self) -> Vec<u8>;
    /// Does a bounded amount of the work that waits, and says whether more is left.
    fn serve(&mut self, rings: &mut [Ring]) -> bool;
    /// Takes the place of `serve` while the device needs a reset.
    fn refuse(&mut self, _rings: &mut [Ring]) -> bool {
        false
    }
    /// A descriptor that becomes readable when there is work that the guest did not ring for.
    fn wakeup_fd(&self) -> Option<RawFd> {
        None
    }
    /// The guest has reset it.
    fn reset(&mut self) {}
    /// Its state.
    fn save(&self) -> Self::Saved;
    /// Takes up a saved state.
    fn restore(&mut self, _saved: &Self::Saved) -> Result<(), RestoreError> {
        Ok(())
    }
}

/// A device of any kind, as the machine sees it.
pub trait Transport: Send + Sync {
    /// The guest reads at `offset` in the device's window.
    fn read(&self, offset: u32, data: &mut [u8]);
    /// The guest writes there.
    fn write(&self, offset: u32, data: &[u8]);
    /// Signalled when the device has work.
    fn doorbell(&self) -> &EventFd;
    /// Once this returns, the device neither touches guest memory nor interrupts.
    fn pause(&self);
    /// Lets the device work, which it does not until the first call.
    fn resume(&self);
}

/// A device behind its registers.
pub struct Mmio<D> {
    doorbell: EventFd,
    state: Mutex<State<D>>,
}

pub(crate) struct State<D> {
    pub device: D,
    pub rings: Vec<Ring>,
    registers: Registers,
    interrupt: Interrupt,
    paused: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Registers {
    status: u32,
    features: u64,
    device_features_select: u32,
    driver_features_select: u32,
    queue_select: u32,
}

/// What a snapshot keeps of a device and its transport.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved<S> {
    registers: Registers,
    rings: Vec<SavedRing>,
    device: S,
}

impl<D: Device> Mmio<D> {
    /// Puts `device`, paused, behind a transport. A write to `doorbell` must not block.
    pub fn new(
        device: D,
        memory: &Memory,
        doorbell: EventFd,
        interrupt: Interrupt,
    ) -> io::Result<Self> {
        let rings = D::RINGS.iter().map(|size| Ring::new(memory.clone(), *size));
        let rings = rings.collect::<Result<_, _>>().map_err(io::Error::other)?;
        let state =
            State { device, rings, registers: Registers::default(), interrupt, paused: true };
        Ok(Self { doorbell, state: Mutex::new(state) })
    }

    /// Does the work that waits. Between turns, other devices and a pause get theirs.
    pub fn serve(&self) {
        let state = &mut *self.lock();
        if state.is_live() {
            let more = match state.has_status(VIRTIO_CONFIG_S_NEEDS_RESET) {
                true => state.device.refuse(&mut state.rings),
                false => state.device.serve(&mut state.rings),
            };
            state.announce();
            if more {
                self.ring_doorbell();
            }
        }
    }

    /// Refuses all requests until the guest resets the device, even across a snapshot.
    pub fn require_reset(&self) {
        self.lock().registers.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
    }

    /// Calls `job` on the device, while it serves nothing.
    pub fn with<T>(&self, job: impl FnOnce(&mut D) -> T) -> T {
        job(&mut self.lock().device)
    }

    /// The state of a paused device.
    pub fn save(&self) -> Saved<D::Saved> {
        let state = self.lock();
        let rings = state.rings.iter().map(Ring::save).collect();
        Saved { registers: state.registers, rings, device: state.device.save() }
    }

    /// Takes up a saved state, before the first [`Transport::resume`].
    pub fn restore(&self, saved: &Saved<D::Saved>) -> Result<(), RestoreError> {
        let mut state = self.lock();
        if saved.rings.len() != state.rings.len() {
            return Err(RestoreError("a device's number of virtqueues"));
        }
        for (ring, saved) in state.rings.iter_mut().zip(&saved.rings) {
            ring.restore(saved)?;
        }
        state.registers = saved.registers;
        state.apply_features();
        state.device.restore(&saved.device)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State<D>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn ring_doorbell(&self) {
        // Nobody reads the counter, as each write is an edge of its own; it fills after 2^64.
        let _ = self.doorbell.write(1);
    }
}

impl<D: Device> Transport for Mmio<D> {
    fn read(&self, offset: u32, data: &mut [u8]) {
        data.fill(0);
        let bytes = match offset {
            // Used buffers are the only cause of an interrupt, and interrupts are edges. So there
            // is no status to keep, and the guest's handler never waits for the lock.
            VIRTIO_MMIO_INTERRUPT_STATUS => VIRTIO_MMIO_INT_VRING.to_le_bytes().to_vec(),
            VIRTIO_MMIO_CONFIG.. => {
                let config = self.lock().device.config();
                config.get((offset - VIRTIO_MMIO_CONFIG) as usize..).unwrap_or_default().to_vec()
            }
            _ => self.lock().read(offset).to_le_bytes().to_vec(),
        };
        data.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
    }

    fn write(&self, offset: u32, data: &[u8]) {
        let Ok(value) = data.try_into().map(u32::from_le_bytes) else { return };
        match offset {
            VIRTIO_MMIO_INTERRUPT_ACK => {}
            NOTIFY_REGISTER => self.ring_doorbell(),
            VIRTIO_MMIO_STATUS => {
                self.lock().set_status(value);
                self.ring_doorbell();
            }
            _ => self.lock().write(offset, value),
        }
    }

    fn doorbell(&self) -> &EventFd {
        &self.doorbell
    }

    fn pause(&self) {
        let mut state = self.lock();
        state.announce();
        state.paused = true;
    }

    fn resume(&self) {
        self.lock().paused = false;
        self.ring_doorbell();
    }
}

/// The guest reads in a window that has no device. Linux takes a device ID of 0 for that, in silence.
pub fn read_empty_window(offset: u32, data: &mut [u8]) {
    let value = match offset {
        VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
        VIRTIO_MMIO_VERSION => VERSION,
        _ => 0,
    };
    data.fill(0);
    data.iter_mut().zip(value.to_le_bytes()).for_each(|(to, from)| *to = from);
}

impl<D: Device> EventSubscriber for Mmio<D> {
    fn process(&self, _: Events, _: &mut EventOps) {
        self.serve();
    }

    fn init(&self, ops: &mut EventOps) {
        for source in
            [Some(self.doorbell.as_raw_fd()), self.lock().device.wakeup_fd()].iter().flatten()
        {
            if let Err(error) =
                ops.add(Events::new_raw(*source, EventSet::IN | EventSet::EDGE_TRIGGERED))
            {
                eprintln!("virtio device {} cannot wait for work: {error}", D::ID);
            }
        }
    }
}

impl<D: Device> State<D> {
    pub fn is_live(&self) -> bool {
        !self.paused && self.has_status(VIRTIO_CONFIG_S_DRIVER_OK | VIRTIO_CONFIG_S_FEATURES_OK)
    }

    pub fn has_feature(&self, bit: u32) -> bool {
        self.registers.features >> bit & 1 == 1
    }

    /// Shows the guest what was completed, with one interrupt at most.
    pub fn announce(&mut self) {
        if self.rings.iter_mut().fold(false, |wanted, ring| ring.announce() | wanted) {
            (self.interrupt)();
        }
    }

    fn has_status(&self, bits: u32) -> bool {
        self.registers.status & bits == bits
    }

    fn read(&self, offset: u32) -> u32 {
        let queue = self.rings.get(self.registers.queue_select as usize).map(|ring| &ring.queue);
        match offset {
            VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
            VIRTIO_MMIO_VERSION => VERSION,
            VIRTIO_MMIO_DEVICE_ID => D::ID,
            VIRTIO_MMIO_VENDOR_ID => VENDOR,
            VIRTIO_MMIO_DEVICE_FEATURES => {
                let offered = (D::FEATURES | RING_FEATURES).to_le_bytes();
                let half =
                    offered.as_chunks().0.get(self.registers.device_features_select as usize);
                half.map_or(0, |half| u32::from_le_bytes(*half))
            }
            VIRTIO_MMIO_QUEUE_NUM_MAX => queue.map_or(0, |queue| queue.max_size().into()),
            VIRTIO_MMIO_QUEUE_READY => queue.map_or(0, |queue| queue.ready().into()),
            VIRTIO_MMIO_STATUS => self.registers.status,
            // All ones says that there is no shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW..=VIRTIO_MMIO_SHM_BASE_HIGH => u32::MAX,
            _ => 0,
        }
    }

    fn write(&mut self, offset: u32, value: u32) {
        match offset {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => self.registers.device_features_select = value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => self.registers.driver_features_select = value,
            VIRTIO_MMIO_QUEUE_SEL => self.registers.queue_select = value,
            VIRTIO_MMIO_DRIVER_FEATURES if !self.has_status(VIRTIO_CONFIG_S_FEATURES_OK) => {
                if let select @ (0 | 1) = self.registers.driver_features_select {
                    self.registers.features &= !(u64::from(u32::MAX) << (32 * select));
                    self.registers.features |= u64::from(value) << (32 * select);
                }
            }
            // A ring cannot be moved or resized under a working device.
            _ if self.has_status(VIRTIO_CONFIG_S_DRIVER_OK) => {}
            _ => self.set_up_ring(offset, value),
        }
    }

    fn set_up_ring(&mut self, offset: u32, value: u32) {
        let Some(Ring { queue, .. }) = self.rings.get_mut(self.registers.queue_select as usize)
        else {
            return;
        };
        match offset {
            VIRTIO_MMIO_QUEUE_NUM => queue.set_size(value.try_into().unwrap_or(0)),
            VIRTIO_MMIO_QUEUE_READY => queue.set_ready(value == 1),
            VIRTIO_MMIO_QUEUE_DESC_LOW => queue.set_desc_table_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_DESC_HIGH => queue.set_desc_table_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_AVAIL_LOW => queue.set_avail_ring_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_AVAIL_HIGH => queue.set_avail_ring_address(None, Some(value)),
            VIRTIO_MMIO_QUEUE_USED_LOW => queue.set_used_ring_address(Some(value), None),
            VIRTIO_MMIO_QUEUE_USED_HIGH => queue.set_used_ring_address(None, Some(value)),
            _ => {}
        }
    }

    fn set_status(&mut self, value: u32) {
        if value == 0 {
            self.registers = Registers::default();
            self.rings.iter_mut().for_each(Ring::reset);
            return self.device.reset();
        }
        // Only a reset takes a bit back.
        self.registers.status |= value;
        let unknown = self.registers.features & !(D::FEATURES | RING_FEATURES);
        if unknown != 0 || !self.has_feature(VIRTIO_F_VERSION_1) {
            self.registers.status &= !VIRTIO_CONFIG_S_FEATURES_OK;
        }
        self.apply_features();
    }

    fn apply_features(&mut self) {
        let event_index = self.has_feature(VIRTIO_RING_F_EVENT_IDX);
        self.rings.iter_mut().for_each(|ring| ring.queue.set_event_idx(event_index));
    }
}
