//! The machine's devices: where a vCPU finds each, and the thread that serves them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use caisson_devices::{
    Balloon, Block, Device, Interrupt, Mmio, NOTIFY_REGISTER, Net, Rng, Saved, SavedSerial,
    SavedVsock, Serial, Transport, Vsock, read_empty_window,
};
use event_manager::{EventManager, EventSubscriber, SubscriberOps};
use kvm_ioctls::{IoEventAddress, NoDatamatch, VmFd};
use serde::{Deserialize, Serialize};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::disks::Disks;
use crate::error::{Context, Error, Result};
use crate::layout::*;
use crate::memory::Ram;
use crate::seccomp::{self, Role};

/// The first this many devices, and volumes, are busy enough for KVM to ring their doorbells itself.
/// To arrange that takes time.
const BUSY_DEVICES: u32 = 3;
/// The sleep control register's bit that makes a write take effect.
const SLEEP_ENABLE: u8 = 1 << 5;

/// Every device.
pub struct Bus {
    pub block: Arc<Mmio<Block>>,
    pub net: Arc<Mmio<Net>>,
    pub vsock: Arc<Mmio<Vsock>>,
    rng: Arc<Mmio<Rng>>,
    balloon: Arc<Mmio<Balloon>>,
    serial: Mutex<Serial>,
    /// Those of the first slots. The other slots are empty.
    pub volumes: Vec<Arc<Mmio<Block>>>,
    /// A guest that booted in version 1 of the machine knows of no slots.
    has_slots: bool,
}

/// What a snapshot keeps of the devices.
#[derive(Serialize, Deserialize)]
pub struct SavedBus {
    block: Saved<()>,
    net: Saved<()>,
    vsock: Saved<SavedVsock>,
    rng: Saved<()>,
    balloon: Saved<()>,
    serial: SavedSerial,
    /// Absent in version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volumes: Option<Vec<Saved<()>>>,
}

/// How a guest ends its machine.
pub enum Halt {
    PowerOff,
    Reset,
}

/// The doorbells of the devices that every machine has, which can be made before its start.
pub struct Doorbells([EventFd; VIRTIO_DEVICES as usize]);

impl Doorbells {
    pub fn new(vm: &VmFd) -> Result<Self> {
        let of = |place| doorbell(vm, place);
        Ok(Self([of(0)?, of(1)?, of(2)?, of(3)?, of(4)?]))
    }
}

fn doorbell(vm: &VmFd, place: u32) -> Result<EventFd> {
    let doorbell = EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).to("make a doorbell")?;
    if place < BUSY_DEVICES || SLOTS.contains(&place) {
        let register = VIRTIO_BASE + place * VIRTIO_WINDOW + NOTIFY_REGISTER;
        vm.register_ioevent(&doorbell, &IoEventAddress::Mmio(register.into()), NoDatamatch)
            .to("give KVM a device's doorbell")?;
    }
    Ok(doorbell)
}

impl Bus {
    /// Makes the devices, paused, as at power-on or as `saved`.
    pub fn new(
        vm: &Arc<VmFd>,
        ram: &Arc<Ram>,
        mut disks: Disks,
        Doorbells([block_bell, net_bell, vsock_bell, rng_bell, balloon_bell]): Doorbells,
        saved: Option<&SavedBus>,
    ) -> Result<Self> {
        fn attach_device<D: Device>(
            (vm, ram): (&Arc<VmFd>, &Ram),
            (place, doorbell): (u32, EventFd),
            device: D,
            saved: Option<&Saved<D::Saved>>,
        ) -> Result<Arc<Mmio<D>>> {
            let line = interrupt(vm, line_of(place));
            let device = Mmio::new(device, ram.guest(), doorbell, line).to("make a device")?;
            saved.map(|saved| device.restore(saved)).transpose().to("restore a device")?;
            Ok(Arc::new(device))
        }

        let (machine, released) = ((vm, &**ram), Arc::clone(ram));
        let balloon = Balloon::new(move |address, length| released.release(address, length));
        let vsock = Vsock::new().to("make the vsock device")?;
        let line = interrupt(vm, SERIAL_LINE);
        let slots = saved.map_or(Some(&[][..]), |saved| saved.volumes.as_deref());
        if slots.is_none() && !disks.volumes.is_empty() {
            let cause = "it is from a release before volumes, and its machine has no slot for one";
            return Err(Error::Incompatible(cause.into()));
        }
        let (has_slots, slots) = (slots.is_some(), slots.unwrap_or_default());
        disks.fill(slots.len().min(SLOTS.len()))?;
        let mut volumes = Vec::new();
        for (place, (block, is_cached)) in SLOTS.zip(disks.volumes) {
            let device = attach_device(
                machine,
                (place, doorbell(vm, place)?),
                block,
                slots.get(volumes.len()),
            )?;
            if !is_cached {
                device.require_reset();
            }
            volumes.push(device);
        }
        Ok(Self {
            volumes,
            has_slots,
            block: attach_device(
                machine,
                (0, block_bell),
                disks.root,
                saved.map(|saved| &saved.block),
            )?,
            net: attach_device(machine, (1, net_bell), Net, saved.map(|saved| &saved.net))?,
            vsock: attach_device(machine, (2, vsock_bell), vsock, saved.map(|saved| &saved.vsock))?,
            rng: attach_device(machine, (3, rng_bell), Rng, saved.map(|saved| &saved.rng))?,
            balloon: attach_device(
                machine,
                (4, balloon_bell),
                balloon,
                saved.map(|saved| &saved.balloon),
            )?,
            serial: Mutex::new(match saved {
                Some(saved) => {
                    Serial::restore(&saved.serial, line).to("restore the serial port")?
                }
                None => Serial::new(line),
            }),
        })
    }

    /// The virtio devices, in the order of their windows.
    pub fn virtio(&self) -> impl Iterator<Item = &dyn Transport> {
        let volumes = self.volumes.iter().map(|volume| &**volume as &dyn Transport);
        [&*self.block as &dyn Transport].into_iter().chain(self.all_but_disks()).chain(volumes)
    }

    pub fn all_but_disks(&self) -> [&dyn Transport; VIRTIO_DEVICES as usize - 1] {
        [&*self.net, &*self.vsock, &*self.rng, &*self.balloon]
    }

    /// The state of the paused devices.
    pub fn save(&self) -> SavedBus {
        SavedBus {
            block: self.block.save(),
            net: self.net.save(),
            vsock: self.vsock.save(),
            rng: self.rng.save(),
            balloon: self.balloon.save(),
            serial: self.serial().save(),
            volumes: self.has_slots.then(|| self.volumes.iter().map(|it| it.save()).collect()),
        }
    }

    /// The end of what the guest wrote to its serial port.
    pub fn console(&self) -> String {
        self.serial().console()
    }

    pub fn read_memory(&self, address: u64, data: &mut [u8]) {
        match self.window(address) {
            Some((Some(device), offset)) => device.read(offset, data),
            Some((None, offset)) => read_empty_window(offset, data),
            None => data.fill(0xff),
        }
    }

    pub fn write_memory(&self, address: u64, data: &[u8]) {
        if let Some((Some(device), offset)) = self.window(address) {
            device.write(offset, data);
        }
    }

    pub fn read_port(&self, port: u16, data: &mut [u8]) {
        data.fill_with(|| {
            serial_register(port).map_or(0xff, |register| self.serial().read(register))
        });
    }

    pub fn write_port(&self, port: u16, data: &[u8]) -> Option<Halt> {
        if let Some(register) = serial_register(port) {
            data.iter().for_each(|byte| self.serial().write(register, *byte));
        }
        match (port, data) {
            (SLEEP_PORT, [value]) if *value == POWER_OFF << 2 | SLEEP_ENABLE => {
                Some(Halt::PowerOff)
            }
            (RESET_PORT, _) => Some(Halt::Reset),
            _ => None,
        }
    }

    fn window(&self, address: u64) -> Option<(Option<&dyn Transport>, u32)> {
        let offset = u32::try_from(address).ok()?.checked_sub(VIRTIO_BASE)?;
        let place = offset / VIRTIO_WINDOW;
        (place < SLOTS.end).then(|| (self.virtio().nth(place as usize), offset % VIRTIO_WINDOW))
    }

    fn serial(&self) -> MutexGuard<'_, Serial> {
        self.serial.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn serial_register(port: u16) -> Option<u8> {
    SERIAL_PORTS.contains(&port).then(|| (port - SERIAL_PORTS.start).to_le_bytes()[0])
}

/// Pulses a line. An irqfd would leave that to a worker in the kernel, which costs a wake-up, and
/// could deliver after a snapshot has read the interrupt controllers.
fn interrupt(vm: &Arc<VmFd>, line: u32) -> Interrupt {
    let vm = Arc::clone(vm);
    Box::new(move || {
        // KVM refuses this only to a machine without an interrupt controller.
        let _ = vm.set_irq_line(line, true).and_then(|()| vm.set_irq_line(line, false));
    })
}

/// The way to the thread that serves every virtio device but the network card.
pub struct DeviceLoop(mpsc::Sender<Arc<Bus>>);

impl DeviceLoop {
    /// Also gives the body of that thread.
    pub fn new() -> (Self, impl FnOnce() -> Result<()> + Send) {
        let (sender, receiver) = mpsc::channel::<Arc<Bus>>();
        let body = move || {
            let mut events =
                EventManager::<Arc<dyn EventSubscriber>>::new().to("make an event loop")?;
            seccomp::confine(Role::Devices)?;
            // If the machine never starts, the daemon must still be told why.
            let Ok(bus) = receiver.recv() else {
                loop {
                    std::thread::park()
                }
            };
            events.add_subscriber(bus.vsock.clone());
            events.add_subscriber(bus.block.clone());
            events.add_subscriber(bus.rng.clone());
            events.add_subscriber(bus.balloon.clone());
            for volume in &bus.volumes {
                events.add_subscriber(volume.clone());
            }
            loop {
                events.run().to("wait for the devices' work")?;
            }
        };
        (Self(sender), body)
    }

    pub fn serve(self, bus: &Arc<Bus>) {
        // If that thread has failed, it is ending the process.
        let _ = self.0.send(Arc::clone(bus));
    }
}
