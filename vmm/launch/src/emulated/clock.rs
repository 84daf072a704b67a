//! Measures this host's time stamp counter, which QEMU hands to the emulated host unchanged. That
//! machine's own estimate is off by a thousandth or more, and every guest's clock would be too.

use std::time::{Duration, Instant};

/// With readings that are good to a microsecond, this gives 50 parts in a million.
const SHORTEST_SPAN: Duration = Duration::from_millis(20);

/// The counter and the clock at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reading {
    ticks: u64,
    time: Instant,
}

impl Reading {
    /// The tightest of a few, since the thread may be preempted in any one.
    pub fn now() -> Self {
        let take = || {
            let time = Instant::now();
            // SAFETY: every x86-64 processor has the instruction.
            let ticks = unsafe { std::arch::x86_64::_rdtsc() };
            (time.elapsed(), Self { ticks, time })
        };
        (0..8).map(|_| take()).fold(take(), |a, b| if b.0 < a.0 { b } else { a }).1
    }

    /// The counter's rate since this reading. It waits if that was too short a time ago.
    pub fn khz_since(self) -> u128 {
        std::thread::sleep(SHORTEST_SPAN.saturating_sub(self.time.elapsed()));
        let now = Self::now();
        let ticks = u128::from(now.ticks.saturating_sub(self.ticks));
        ticks * 1_000_000 / (now.time - self.time).as_nanos()
    }
}
