//! Shares out the free space of the data folder's disk, so that no guest can take the last of it.
//!
//! | free space | what stops |
//! | --- | --- |
//! | twice the reserve | the disk of a guest that has written as much as the reserve |
//! | the reserve | every guest's disk, new layers, long output |
//! | half the reserve | new commands, all output, and every gateway |
//! | none | nothing more: the ballast file gives the database room for deletes and taints |

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use caisson_model::{Code, Error, Result};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const MIB: u64 = 1 << 20;
/// Space that is only held, for when another program fills the disk.
const BALLAST: u64 = 8 * MIB;
/// With less than this, space is critical however small the reserve.
const FLOOR: u64 = 4 * MIB;
/// What a guest may write before it first asks.
const FIRST_LEASE: u64 = 256 << 10;
/// A later lease adds an eighth of what the guest has written, within these bounds.
const MIN_LEASE: u64 = 4 * MIB;
const MAX_LEASE: u64 = 64 * MIB;

#[derive(Debug)]
pub struct Space {
    ballast: File,
    configured: u64,
    /// What guests have been promised, and may not have written yet.
    leased: Mutex<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Plenty,
    /// Within the reserve.
    Low,
    /// Within the half of the reserve that is the database's.
    Critical,
}

/// One guest's promise of space, which ends on drop.
#[derive(Debug)]
pub struct DiskLease {
    space: Arc<Space>,
    promised: u64,
}

impl Space {
    pub fn open(folder: &Path, reserve_mib: u64) -> io::Result<Arc<Self>> {
        let mut options = File::options();
        let ballast = options.write(true).create(true).mode(0o600).open(folder.join("ballast"))?;
        let configured = reserve_mib.saturating_mul(MIB);
        Ok(Arc::new(Self { ballast, configured, leased: Mutex::new(0) }))
    }

    /// The free bytes, and the reserve: the configured one, or on a small disk a tenth of it.
    fn measure(&self) -> (u64, u64) {
        // A disk that cannot say refuses writes by itself.
        let Ok(disk) = fstatvfs(&self.ballast) else { return (u64::MAX, 0) };
        let tenth = disk.f_blocks.saturating_mul(disk.f_frsize) / 10;
        (disk.f_bavail.saturating_mul(disk.f_frsize), self.configured.min(tenth).max(2 * FLOOR))
    }

    pub fn disk_bytes(&self) -> u64 {
        fstatvfs(&self.ballast).map_or(u64::MAX, |disk| disk.f_blocks.saturating_mul(disk.f_frsize))
    }

    pub fn free_bytes(&self) -> u64 {
        self.measure().0
    }

    pub fn level(&self) -> Level {
        match self.measure() {
            (free, reserve) if free < reserve / 2 => Level::Critical,
            (free, reserve) if free < reserve => Level::Low,
            _ => Level::Plenty,
        }
    }

    /// Refuses if `more` bytes would take from the reserve.
    pub fn check(&self, more: u64) -> Result<()> {
        let (free, reserve) = self.measure();
        let free = free.saturating_sub(*self.leased.lock());
        if free.saturating_sub(more) < reserve { Err(full(free, reserve)) } else { Ok(()) }
    }

    /// Refuses only if `more` bytes would leave the database nothing. For a save that cannot wait.
    pub fn check_urgent(&self, more: u64) -> Result<()> {
        let (free, reserve) = self.measure();
        if free.saturating_sub(more) < FLOOR { Err(full(free, reserve)) } else { Ok(()) }
    }

    /// Refuses if the level is critical.
    pub fn check_not_critical(&self) -> Result<()> {
        let (free, reserve) = self.measure();
        if free < reserve / 2 { Err(full(free, reserve)) } else { Ok(()) }
    }

    /// Frees some of the ballast if the disk is full. The database calls this before each write.
    pub fn release_ballast(&self) {
        if self.measure().0 < MIB
            && let Ok(held @ 1..) = self.ballast.metadata().map(|file| file.len())
        {
            let _ = self.ballast.set_len(held.saturating_sub(2 * MIB));
        }
    }

    /// Makes the ballast whole, if there is room. Some file systems cannot hold space this way.
    pub fn restore_ballast(&self) {
        let is_short = self.ballast.metadata().is_ok_and(|file| file.len() < BALLAST);
        if is_short && self.check(BALLAST).is_ok() {
            let _ = fallocate(&self.ballast, FallocateFlags::empty(), 0, BALLAST);
        }
    }

    /// A new guest's lease, and how much it may write under it.
    pub fn lease(self: &Arc<Self>) -> (DiskLease, u64) {
        let mut lease = DiskLease { space: self.clone(), promised: 0 };
        let limit = lease.promise(0, 0, FIRST_LEASE);
        (lease, limit)
    }
}

impl DiskLease {
    /// The most that a guest may now hold, which holds `used` and waits for `need` more.
    pub fn renew(&mut self, used: u64, need: u64) -> u64 {
        let wanted = (used / 8).max(need).clamp(MIN_LEASE, MAX_LEASE);
        used.saturating_add(self.promise(used, need, wanted))
    }

    fn promise(&mut self, used: u64, need: u64, wanted: u64) -> u64 {
        let (mut leased, (free, reserve)) = (self.space.leased.lock(), self.space.measure());
        *leased -= self.promised;
        self.promised = share(free.saturating_sub(*leased), reserve, used, need, wanted);
        *leased += self.promised;
        self.promised
    }
}

impl Drop for DiskLease {
    fn drop(&mut self) {
        *self.space.leased.lock() -= self.promised;
    }
}

/// The more a guest has written, the more it must leave, so the others go on when it has to wait.
fn share(free: u64, reserve: u64, used: u64, need: u64, wanted: u64) -> u64 {
    let spare = free.saturating_sub(reserve + used.min(reserve));
    if spare < need { 0 } else { wanted.min(spare) }
}

fn full(free: u64, reserve: u64) -> Error {
    let message = format!(
        "the data folder's disk is full: {} MiB are free, and limits.free_disk_mib keeps {}; \
         delete snapshots or make room",
        free >> 20,
        reserve >> 20
    );
    Error::new(Code::DiskFull, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_writer_stops_while_a_light_one_goes_on_and_neither_takes_the_reserve() {
        let lease = |free, used| share(free * MIB, 100 * MIB, used * MIB, MIB, 4 * MIB) / MIB;
        assert_eq!([lease(204, 500), lease(202, 500), lease(200, 500)], [4, 2, 0]);
        assert_eq!([lease(200, 1), lease(103, 1), lease(100, 0)], [4, 2, 0]);
    }
}
