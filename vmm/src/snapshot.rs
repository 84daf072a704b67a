//! Saves one instant of a machine, and keeps the guest stopped for as little of that as it can.
//!
//! A guest that is to run on has its changed pages copied aside while it still runs. It is stopped
//! only to read its state and copy the pages that it wrote meanwhile. Each disk stays paused until
//! its layer is sent.

use std::io::{self, Write};
use std::os::fd::OwnedFd;

use caisson_devices::pages::{PAGE, index};
use caisson_devices::{Block, Mmio, Transport};
use caisson_layer::{Kind, LayerError, Writer};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, Shutdown, send, shutdown};

use crate::error::{Context, Error, Result};
use crate::machine::Machine;
use crate::memory::{Afterwards, Changes, Stage};
use crate::saved::{SavedChipset, SavedMachine};

/// The most rounds of copying again what a running guest has written since the last round.
const MAX_ROUNDS: usize = 3;
/// A round of no more pages than this is the last before the guest is stopped.
const FEW_PAGES: usize = 128;
/// A snapshot fails when the daemon takes nothing for this long.
const SEND_TIMEOUT: Timespec = Timespec { tv_sec: 120, tv_nsec: 0 };
/// How much of the disk is read at a time.
const CHUNK_BYTES: usize = 256 << 10;

/// The order to take a snapshot.
pub struct Snapshot {
    pub disk: OwnedFd,
    /// Where memory goes, if it is wanted, with the gateway's state.
    pub memory: Option<(OwnedFd, caisson_netstack::Saved)>,
    pub volumes: Volumes,
    pub whole: bool,
    pub resume: bool,
}

/// Where the layers of the first volumes go.
pub struct Volumes {
    pub sockets: Vec<OwnedFd>,
    pub whole: bool,
}

/// What the last snapshot held, if it was sent in full and is not yet committed.
#[derive(Clone, Copy, PartialEq)]
pub enum Uncommitted {
    Nothing,
    Disk,
    DiskAndMemory,
}

impl Machine {
    /// Copies the changed pages aside while the guest runs, if they fit.
    pub fn stage(&mut self) {
        (self.uncommitted, self.staged) = (Uncommitted::Nothing, None);
        self.collect_dirty(&mut None, Afterwards::Clear);
        let mut stage = self.changes.stage(&self.ram);
        for _ in 0..MAX_ROUNDS {
            if stage.is_none() || self.collect_dirty(&mut stage, Afterwards::Clear) <= FEW_PAGES {
                break;
            }
        }
        self.staged = stage;
    }

    /// Sends the layers.
    pub fn snapshot(&mut self, mut order: Snapshot) -> Result<()> {
        order.resume &= !self.vcpus.have_ended();
        self.uncommitted = Uncommitted::Nothing;
        let (resume, with_memory) = (order.resume, order.memory.is_some());
        self.pause();
        let sent = self.send_layers(order);
        if resume {
            self.resume();
        }
        sent?;
        self.uncommitted = if with_memory { Uncommitted::DiskAndMemory } else { Uncommitted::Disk };
        Ok(())
    }

    /// Sends only the volumes' layers, and stays paused.
    pub fn snapshot_volumes(&mut self, volumes: Volumes) -> Result<()> {
        self.uncommitted = Uncommitted::Nothing;
        self.pause();
        self.send_volumes(volumes, false)
    }

    /// Forgets the changes that the last snapshot held.
    pub fn commit(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.uncommitted, Uncommitted::Nothing) {
            Uncommitted::Nothing => {
                return Err(Error::Failed("there is no complete snapshot to commit".into()));
            }
            Uncommitted::Disk => {}
            Uncommitted::DiskAndMemory => self.changes.commit(),
        }
        for disk in [&self.bus.block].into_iter().chain(&self.bus.volumes) {
            disk.with(|block| block.disk().commit());
        }
        Ok(())
    }

    fn send_layers(&mut self, order: Snapshot) -> Result<()> {
        let Snapshot { disk, memory, volumes, whole, resume } = order;
        let mut stage = self.staged.take().filter(|_| !whole);
        let mut memory = match memory {
            Some((socket, gateway)) => Some((socket, self.save(gateway, &mut stage)?)),
            None => None,
        };
        let disk = Stream(disk);
        let send_memory = |(socket, state): (OwnedFd, SavedMachine)| {
            let (state, out) = (state.encode()?, Stream(socket));
            let sent = match whole {
                true => Changes::write_whole(&self.ram, &state, out),
                false => self.changes.write(&self.ram, stage.as_ref(), &state, out),
            };
            sent.to("send the memory's layer")
        };
        // Memory that was not copied aside goes first, so that the vCPUs never wait for the disk.
        memory.take_if(|_| stage.is_none()).map(send_memory).transpose()?;
        if resume {
            self.vcpus.resume();
            self.bus.all_but_disks().iter().for_each(|device| device.resume());
        }
        write_disk(&self.bus.block, whole, disk).to("send the disk's layer")?;
        if resume {
            self.bus.block.resume();
        }
        self.send_volumes(volumes, resume)?;
        memory.map_or(Ok(()), send_memory)
    }

    fn send_volumes(&self, Volumes { sockets, whole }: Volumes, resume: bool) -> Result<()> {
        for (device, socket) in self.bus.volumes.iter().zip(sockets) {
            write_disk(device, whole, Stream(socket)).to("send a volume's layer")?;
            if resume {
                device.resume();
            }
        }
        Ok(())
    }

    fn save(
        &mut self,
        gateway: caisson_netstack::Saved,
        stage: &mut Option<Stage>,
    ) -> Result<SavedMachine> {
        let (vcpus, chipset) = (self.vcpus.save(&self.msrs)?, SavedChipset::read(&self.vm)?);
        // After the vCPUs' state: to read that, KVM may write to memory. What the guest has written
        // since it was staged, it is about to write again.
        let afterwards = if stage.is_some() { Afterwards::Keep } else { Afterwards::Clear };
        self.collect_dirty(stage, afterwards);
        let (model, devices) = (self.model.clone(), self.bus.save());
        Ok(SavedMachine::new(
            &self.size,
            model,
            vcpus,
            chipset,
            devices,
            gateway,
            self.ram.working_set(),
        ))
    }

    fn collect_dirty(&mut self, stage: &mut Option<Stage>, afterwards: Afterwards) -> usize {
        self.changes.collect_dirty(&self.ram, self.ram.touched(&self.vm, afterwards), stage)
    }
}

/// Holds the paused device only for a piece at a time: the thread that serves vsock may want it too.
fn write_disk(device: &Mmio<Block>, whole: bool, out: Stream) -> Result<(), LayerError> {
    let (runs, size) = device.with(|block| (block.disk().changes(whole), block.disk().size()));
    let out = io::BufWriter::with_capacity(CHUNK_BYTES, out);
    let mut writer = Writer::new(out, Kind::Disk, size as u64, &runs, &[])?;
    let mut buffer = vec![0; CHUNK_BYTES];
    for run in runs.iter().filter(|run| !run.zero) {
        let end = index(run.first_page + run.pages) * PAGE;
        for start in (index(run.first_page) * PAGE..end).step_by(CHUNK_BYTES) {
            let piece = &mut buffer[..CHUNK_BYTES.min(end - start)];
            device.with(|block| block.disk().read_at(piece, start))?;
            writer.write_all(piece)?;
        }
    }
    writer.finish().map(drop)
}

/// A socket to the daemon, blocking or not, on which a write waits for a bounded time.
struct Stream(OwnedFd);

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match send(&self.0, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN) => {}
                other => return Ok(other?),
            }
            if poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], Some(&SEND_TIMEOUT))? == 0 {
                // So that the next write, such as a buffer's last, fails at once.
                shutdown(&self.0, Shutdown::Write)?;
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the daemon stopped reading"));
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    /// The daemon sees the layer's end even if it has kept a copy of this descriptor.
    fn drop(&mut self) {
        let _ = shutdown(&self.0, Shutdown::Write);
    }
}
