//! Decides whether the host has room for another sandbox, before anything is spent on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use caisson_machine::Memory;
use caisson_model::{Code, Error, Limits, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A guest holds only the memory that it has written, which is rarely a quarter of its size.
const OVERCOMMIT: u64 = 4;
const RESERVE_MIB: u64 = 256;
const STARTS_PER_CORE: usize = 4;
/// How long a start may wait for others to finish.
const QUEUE: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Admission {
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
pub struct Reservation(Arc<Gauge>, u64);

/// What a host can still take.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Room {
    /// The memory that guests can still write to.
    pub free_mib: u64,
    /// The largest sum of machines' sizes that would be admitted.
    pub admits_mib: u64,
    /// The share of its memory, or of its limit on machines' sizes, that is taken: the greater.
    pub used_ratio: f64,
}

impl Admission {
    pub fn new(limits: &Limits, host_mib: u64) -> Self {
        let gauge = |limit| Arc::new(Gauge { used: AtomicU64::new(0), limit });
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            sandboxes: gauge(limits.sandboxes as u64),
            memory: gauge(limits.memory_mib.unwrap_or(host_mib * OVERCOMMIT)),
            starts: Semaphore::new(cores * STARTS_PER_CORE),
            host_mib,
        }
    }

    /// A place for one more sandbox, in any state.
    pub fn reserve_sandbox(&self) -> Result<Reservation> {
        self.sandboxes.take(1).ok_or_else(|| {
            let limit = self.sandboxes.limit;
            refused(format!("limits.sandboxes ({limit}) is reached; delete some, or raise it"))
        })
    }

    /// A share for a machine's memory.
    pub fn reserve_memory(&self, mib: u32, now: Memory) -> Result<Reservation> {
        let available = now.available_mib;
        if available < reserve_mib(now) {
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

    pub fn room(&self, now: Memory) -> Room {
        let left = |gauge: &Gauge| gauge.limit.saturating_sub(gauge.used.load(Ordering::Relaxed));
        let usable = now.total_mib - reserve_mib(now);
        let (free, unreserved) =
            (now.available_mib.saturating_sub(reserve_mib(now)), left(&self.memory));
        let share = |left: u64, all: u64| left as f64 / all.max(1) as f64;
        Room {
            free_mib: free.min(unreserved),
            admits_mib: if free == 0 || left(&self.sandboxes) == 0 { 0 } else { unreserved },
            used_ratio: 1.0
                - share(free, usable).min(share(unreserved, self.memory.limit)).min(1.0),
        }
    }

    /// Counts a sandbox that exists already, even past the limit.
    pub fn count_sandbox(&self) -> Reservation {
        self.sandboxes.force(1)
    }

    /// Counts a machine that runs already, even past the limit.
    pub fn count_memory(&self, mib: u32) -> Reservation {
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
    fn take(self: &Arc<Self>, amount: u64) -> Option<Reservation> {
        let add = |used: u64| Some(used + amount).filter(|&sum| sum <= self.limit);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Reservation(self.clone(), amount))
    }

    fn force(self: &Arc<Self>, amount: u64) -> Reservation {
        self.used.fetch_add(amount, Ordering::Relaxed);
        Reservation(self.clone(), amount)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Ordering::Relaxed);
    }
}

fn refused(message: String) -> Error {
    Error::new(Code::LimitReached, message)
}

/// The memory that is kept for the daemon and the kernel. With less, no machine starts.
pub fn reserve_mib(memory: Memory) -> u64 {
    RESERVE_MIB.min(memory.total_mib / 4)
}
