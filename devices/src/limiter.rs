//! A limit on bytes per second. Time is passed in.

use std::time::{Duration, Instant};

/// How much unused allowance is kept for a burst.
const BURST: Duration = Duration::from_millis(100);

/// A token bucket that may go into debt, so that a request of any size passes in the end.
#[derive(Debug)]
pub(crate) struct Limiter {
    bytes_per_second: u64,
    /// When all that was charged will have been earned.
    paid_at: Instant,
}

impl Limiter {
    pub fn new(bytes_per_second: u64, now: Instant) -> Self {
        Self { bytes_per_second: bytes_per_second.max(1), paid_at: now }
    }

    /// How long the next transfer must wait, if at all.
    pub fn delay(&self, now: Instant) -> Option<Duration> {
        self.paid_at.checked_duration_since(now + BURST).filter(|delay| !delay.is_zero())
    }

    pub fn charge(&mut self, bytes: usize, now: Instant) {
        let nanoseconds = (bytes as u64).saturating_mul(1_000_000_000) / self.bytes_per_second;
        self.paid_at = self.paid_at.max(now) + Duration::from_nanos(nanoseconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_sender_gets_its_rate_and_one_burst() {
        let start = Instant::now();
        let (mut limiter, mut now, mut sent) = (Limiter::new(1_000_000, start), start, 0);
        while now < start + Duration::from_secs(10) {
            if let Some(delay) = limiter.delay(now) {
                now += delay;
            } else {
                limiter.charge(1000, now);
                sent += 1000;
            }
        }
        assert_eq!(sent, 10_100_000);
    }

    #[test]
    fn a_long_rest_earns_no_more_than_a_burst() {
        let start = Instant::now();
        let (mut limiter, later) = (Limiter::new(1000, start), start + Duration::from_secs(3600));
        limiter.charge(1100, later);
        assert_eq!(limiter.delay(later), Some(Duration::from_secs(1)));
    }
}
