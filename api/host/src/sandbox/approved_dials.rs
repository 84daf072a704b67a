//! The dials that approvals of single requests have left to one VMM.

use std::collections::HashMap;
use std::time::Duration;

use caisson_policy::Target;
use parking_lot::Mutex;
use tokio::time::Instant;

/// A gateway tries one request on at most this many connections.
const DIALS: u32 = 4;
/// Each of those may take a minute.
const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct ApprovedDials(Mutex<HashMap<Target, (u32, Instant)>>);

impl ApprovedDials {
    pub fn add(&self, target: Target) {
        let (mut all, now) = (self.0.lock(), Instant::now());
        all.retain(|_, (left, until)| *left > 0 && *until > now);
        let (left, until) = all.entry(target).or_insert((0, now));
        (*left, *until) = (left.saturating_add(DIALS), now + LIFETIME);
    }

    /// Uses one up, if there is one.
    pub fn take(&self, target: &Target) -> bool {
        match self.0.lock().get_mut(target) {
            Some((left @ 1.., until)) if *until > Instant::now() => {
                *left -= 1;
                true
            }
            _ => false,
        }
    }
}
