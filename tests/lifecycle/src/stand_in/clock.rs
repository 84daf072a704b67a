//! The computer's `CLOCK_BOOTTIME`, which follows tokio's paused time exactly.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    booted: Instant,
}

impl Default for Clock {
    fn default() -> Self {
        Self { booted: Instant::now() }
    }
}

impl Clock {
    pub fn now(self) -> Duration {
        self.booted.elapsed()
    }
}
