//! Decides whether the host has room for another sandbox, before anything is spent on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::config::Limits;
use crate::error::{Code, Error, Result};

/// A guest holds only the memory that it has written, which is rarely a quarter of its size.
const OVERCOMMIT: u64 = 4;
/// No machine starts while the host has less than this available.
const MIN_AVAILABLE_MIB: u64 = 256;
const STARTS_PER_CORE: usize = 4;
/// How long a start may wait for others to finish.
const QUEUE: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(crate) struct Admission {
    sandboxes: Arc<Gauge>,
    memory: Arc<Gauge>,
    starts: Semaphore,
    pub host_mib: u64,
}

#[derive(Debug)]
struct Gauge {
    used: AtomicU64,
    limit: u64,
}

/// A share of a limit, returned on drop.
#[derive(Debug)]
pub(crate) struct Room(Arc<Gauge>, u64);

impl Admission {
    pub fn new(limits: &Limits) -> Self {
        let host_mib = meminfo("MemTotal:").unwrap_or(u32::MAX.into());
        let gauge = |limit| Arc::new(Gauge { used: AtomicU64::new(0), limit });
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            sandboxes: gauge(limits.sandboxes as u64),
            memory: gauge(limits.memory_mib.unwrap_or(host_mib * OVERCOMMIT)),
            starts: Semaphore::new(cores * STARTS_PER_CORE),
            host_mib,
        }
    }

    /// Room for one more sandbox, in any state.
    pub fn seat(&self) -> Result<Room> {
        self.sandboxes.take(1).ok_or_else(|| {
            let limit = self.sandboxes.limit;
            refused(format!("limits.sandboxes ({limit}) is reached; delete some, or raise it"))
        })
    }

    /// Room for a machine's memory.
    pub fn room(&self, mib: u32) -> Result<Room> {
        if let Some(available) = meminfo("MemAvailable:").filter(|&mib| mib < MIN_AVAILABLE_MIB) {
            let message = format!("the host has only {available} MiB of memory left; suspend some");
            return Err(refused(message));
        }
        self.memory.take(mib.into()).ok_or_else(|| {
            refused(format!(
                "{mib} MiB more would pass limits.memory_mib ({}); suspend or delete sandboxes, or \
                 raise it",
                self.memory.limit
            ))
        })
    }

    /// Counts a sandbox that exists already, even past the limit.
    pub fn seat_taken(&self) -> Room {
        self.sandboxes.force(1)
    }

    /// Counts a machine that runs already, even past the limit.
    pub fn room_taken(&self, mib: u32) -> Room {
        self.memory.force(mib.into())
    }

    /// Waits for a turn to start a machine.
    pub async fn turn(&self) -> Result<SemaphorePermit<'_>> {
        let turn = tokio::time::timeout(QUEUE, self.starts.acquire()).await;
        let busy = || refused("too many sandboxes are starting; try again".into());
        turn.ok().and_then(Result::ok).ok_or_else(busy)
    }
}

impl Gauge {
    fn take(self: &Arc<Self>, amount: u64) -> Option<Room> {
        let add = |used: u64| Some(used + amount).filter(|&sum| sum <= self.limit);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Room(self.clone(), amount))
    }

    fn force(self: &Arc<Self>, amount: u64) -> Room {
        self.used.fetch_add(amount, Ordering::Relaxed);
        Room(self.clone(), amount)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Ordering::Relaxed);
    }
}

fn refused(message: String) -> Error {
    Error::new(Code::LimitReached, message)
}

/// A line of `/proc/meminfo`, in MiB.
fn meminfo(key: &str) -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib = text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? >> 10)
}
