//! Stops the guest when its host's lease ends, with no help from the daemon.
//!
//! The gateway reads the clock before each write. The vCPUs are stopped by a timer.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use caisson_netstack::Gateway;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::cpu::Vcpus;

/// tokio's timers stand still while the host sleeps, so the clock is read at least this often.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Deadline {
    at: Cell<Option<Duration>>,
    changed: Notify,
}

impl Deadline {
    pub fn set(&self, at: Duration) {
        self.at.set(Some(at));
        self.changed.notify_one();
    }

    pub fn is_set(&self) -> bool {
        self.at.get().is_some()
    }

    /// Never returns.
    pub async fn enforce(self: Rc<Self>, vcpus: Arc<Vcpus>, gateway: Gateway) {
        loop {
            if let Some(at) = self.at.get() {
                gateway.set_deadline(at, boot_time);
                let left = at.saturating_sub(boot_time());
                vcpus.set_in_time(!left.is_zero());
                if !left.is_zero() {
                    let _ = timeout(left.min(LONGEST_WAIT), self.changed.notified()).await;
                    continue;
                }
            }
            self.changed.notified().await;
        }
    }
}

/// `CLOCK_BOOTTIME`, through libc: rustix looks for the vDSO with calls that the filter forbids.
pub fn boot_time() -> Duration {
    // If the call failed, every deadline would have passed.
    let mut now = libc::timespec { tv_sec: i64::MAX, tv_nsec: 0 };
    // SAFETY: the call writes only to `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &raw mut now) };
    Duration::new(now.tv_sec.cast_unsigned(), now.tv_nsec.try_into().unwrap_or(0))
}
