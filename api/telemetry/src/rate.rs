//! Keeps one guest from filling the queue that all spans share.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The most spans that one sandbox's requests get in a second.
const MAX_PER_SECOND: u32 = 500;

#[derive(Default)]
pub struct RequestRate(Mutex<Second>);

#[derive(Default)]
struct Second {
    began: Option<Instant>,
    admitted: u32,
    left_out: u64,
}

impl RequestRate {
    /// If there is room for one more, how many were left out since the last.
    pub(crate) fn admit(&self) -> Option<u64> {
        let mut second = self.0.lock();
        if second.began.is_none_or(|began| began.elapsed() >= Duration::from_secs(1)) {
            (second.began, second.admitted) = (Some(Instant::now()), 0);
        }
        if second.admitted == MAX_PER_SECOND {
            second.left_out += 1;
            return None;
        }
        second.admitted += 1;
        Some(std::mem::take(&mut second.left_out))
    }
}
