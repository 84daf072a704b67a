//! How long this host may run guests. Once its lease has ended, another host may run them.

use std::sync::Arc;
use std::time::Duration;

use caisson_launch::Deadline;
use caisson_vmm_protocol::Order;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::platform::Platform;

#[derive(Debug)]
pub struct HostLease {
    platform: Arc<dyn Platform>,
    /// On the platform's clock, and `None` outside a fleet.
    deadline: Mutex<watch::Sender<Option<Duration>>>,
}

/// The host's lease as one machine has it.
#[derive(Debug, Clone)]
pub struct MachineLease {
    platform: Arc<dyn Platform>,
    deadline: watch::Receiver<Option<Duration>>,
}

impl HostLease {
    pub fn new(platform: Arc<dyn Platform>) -> Self {
        Self { platform, deadline: Mutex::default() }
    }

    pub fn extend(&self, until: Instant) {
        // In this order, a stall between the two readings makes the deadline earlier.
        let now = self.platform.boot_time();
        let left = until.saturating_duration_since(Instant::now());
        self.deadline.lock().send_replace(Some(now.saturating_add(left)));
    }

    pub fn for_machine(&self) -> MachineLease {
        let mut deadline = self.deadline.lock().subscribe();
        deadline.mark_changed();
        MachineLease { platform: self.platform.clone(), deadline }
    }

    /// Ends every [`MachineLease`] so far, for good.
    pub fn revoke(&self) {
        let mut deadline = self.deadline.lock();
        *deadline = watch::Sender::new(deadline.send_replace(Some(Duration::ZERO)));
    }
}

impl MachineLease {
    pub fn has_lapsed(&self) -> bool {
        self.deadline.borrow().is_some_and(|deadline| self.platform.boot_time() >= deadline)
    }

    pub fn is_revoked(&self) -> bool {
        self.deadline.has_changed().is_err()
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline.clone().into()
    }

    /// Waits for a deadline that the VMM has not had, and gives the order for it. Gives nothing once
    /// the lease is revoked. Cancel-safe.
    pub async fn next_order(&mut self) -> Option<Order> {
        loop {
            self.deadline.changed().await.ok()?;
            let Some(deadline) = *self.deadline.borrow_and_update() else { continue };
            return Some(match self.platform.emulated_status() {
                None => Order::RunUntil(deadline),
                Some(_) => Order::RunFor(deadline.saturating_sub(self.platform.boot_time())),
            });
        }
    }
}
