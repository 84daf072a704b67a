//! The end of the host's lease. A VMM on the emulated host has another clock, and what it has
//! written may wait in the tunnel for as long as the daemon is stopped, so the daemon's end checks.

use std::io;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

/// The [`boot_time`] after which nothing is written to an upstream. The default never passes.
#[derive(Debug, Clone, Default)]
pub struct Deadline(Option<watch::Receiver<Option<Duration>>>);

impl From<watch::Receiver<Option<Duration>>> for Deadline {
    /// Follows a channel, in which `None` never passes. Once that is closed, no later time can come.
    fn from(times: watch::Receiver<Option<Duration>>) -> Self {
        Self(Some(times))
    }
}

impl Deadline {
    pub(crate) fn has_passed(&self) -> bool {
        self.0.as_ref().is_some_and(|times| is_past(*times.borrow()))
    }

    /// Waits for as long as it has passed, and fails if that is for good.
    pub(crate) async fn extended(&mut self) -> io::Result<()> {
        let Some(times) = &mut self.0 else { return Ok(()) };
        times.wait_for(|time| !is_past(*time)).await.map(drop).map_err(io::Error::other)
    }
}

fn is_past(time: Option<Duration>) -> bool {
    time.is_some_and(|time| boot_time() >= time)
}

/// `CLOCK_BOOTTIME`, which also counts the time that the host sleeps.
pub fn boot_time() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or(Duration::MAX)
}
