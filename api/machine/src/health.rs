//! Whether a machine's guest still runs, and how long it may leave a request unanswered.
//!
//! Time is counted in ticks, so a stall of the whole host counts as one. Nor does it count while the
//! machine is being saved, its guest waits for the host's disk, or the host's lease has lapsed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use caisson_model::{Code, Error, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::lease::MachineLease;

const TICK: Duration = Duration::from_millis(500);
/// A VMM that waits for space asks again well within this.
const STARVED_FOR: Duration = Duration::from_secs(2);
/// How long a request waits for a guest that waits for the host's disk.
const DISK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Health {
    pub timeout: Duration,
    /// Fires when the guest has stopped for good. Its VMM may still answer.
    pub stopped: CancellationToken,
    /// A VMM that is only being dismissed has none.
    pub lease: Option<MachineLease>,
    why: OnceLock<Option<String>>,
    saves: AtomicUsize,
    refused_space_at: Mutex<Option<Instant>>,
}

/// Stops the clock for as long as it lives.
#[derive(Debug)]
pub struct Saving(Arc<Health>);

impl Health {
    pub fn new(timeout: Duration, lease: Option<MachineLease>) -> Arc<Self> {
        let (stopped, why, saves, refused_space_at) = Default::default();
        Arc::new(Self { timeout, stopped, lease, why, saves, refused_space_at })
    }

    /// The first reason given is the one that is kept.
    pub fn stop(&self, why: Option<String>) {
        self.why.get_or_init(|| why);
        self.stopped.cancel();
    }

    pub fn why_stopped(&self) -> Option<String> {
        self.why.get().cloned().flatten()
    }

    pub fn saving(self: &Arc<Self>) -> Saving {
        self.saves.fetch_add(1, Relaxed);
        Saving(self.clone())
    }

    pub fn note_space(&self, is_refused: bool) {
        *self.refused_space_at.lock() = is_refused.then(Instant::now);
    }

    /// Whether the guest waits for the host's disk.
    pub fn is_starved(&self) -> bool {
        self.refused_space_at.lock().is_some_and(|at| at.elapsed() < STARVED_FOR)
    }

    /// Waits for the VMM. `None` if it takes too long.
    pub async fn await_vmm<T>(&self, answer: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            answer = answer => Some(answer),
            _ = self.expiry(false) => None,
        }
    }

    /// Waits for the guest, but not for long if it waits for the host's disk.
    pub async fn await_guest<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            answer = self.unless_stopped(answer) => answer,
            error = self.expiry(true) => Err(error),
        }
    }

    /// Waits for as long as the guest runs.
    pub async fn unless_stopped<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            answer = answer => answer,
            () = self.stopped.cancelled() => Err(disconnected()),
        }
    }

    async fn expiry(&self, of_guest: bool) -> Error {
        let (mut silent, mut starved) = (Duration::ZERO, Duration::ZERO);
        while silent < self.timeout {
            sleep(TICK).await;
            if self.lease.as_ref().is_some_and(MachineLease::has_lapsed) {
                continue;
            }
            if of_guest && self.is_starved() {
                starved += TICK;
            } else if self.saves.load(Relaxed) == 0 {
                silent += TICK;
            }
            if starved >= DISK_TIMEOUT {
                let message = "the guest waits to write, as the data folder's disk is full; make \
                               room there, or delete the sandbox";
                return Error::new(Code::DiskFull, message);
            }
        }
        let message = format!("the guest did not answer within {} s", self.timeout.as_secs());
        Error::new(Code::SandboxFailed, message)
    }
}

impl Drop for Saving {
    fn drop(&mut self) {
        self.0.saves.fetch_sub(1, Relaxed);
    }
}

pub fn disconnected() -> Error {
    Error::new(Code::SandboxFailed, "the guest was stopped, or closed the connection")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stall_of_the_host_counts_as_one_tick_and_a_save_as_none() {
        let health = Health::new(Duration::from_secs(5), None);
        let mut waiting = Box::pin(health.await_vmm(std::future::pending::<()>()));
        assert!((&mut waiting).now_or_never().is_none());
        tokio::time::advance(Duration::from_secs(600)).await;
        assert!((&mut waiting).now_or_never().is_none());

        let saving = health.saving();
        assert!(tokio::time::timeout(Duration::from_secs(60), &mut waiting).await.is_err());
        drop(saving);
        let since = Instant::now();
        assert_eq!(waiting.await, None);
        assert_eq!(since.elapsed(), Duration::from_secs(5) - TICK);
    }
}
