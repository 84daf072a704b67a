//! This process's sandboxes, by id.

use std::collections::HashMap;
use std::sync::Arc;

use caisson_model::{KeyedLock, SandboxId};
use parking_lot::Mutex;

use super::approvals::Approvals;
use super::live::LiveSandbox;

#[derive(Debug, Default)]
pub struct Sandboxes {
    pub approvals: Approvals,
    /// Each one's task adds it, and removes it as it ends.
    pub(super) by_id: Mutex<HashMap<SandboxId, Arc<LiveSandbox>>>,
    /// The accounts whose unused budget is being taken back from the sandboxes that share them.
    pub(super) recalls: KeyedLock,
    /// In a fleet, held from before a sandbox's row names this host until its task runs.
    pub(crate) loading: KeyedLock,
    /// Those whose create failed in a way that may have stored them, and whether a repeat of the
    /// request would find them.
    pub(crate) unconfirmed: Mutex<HashMap<SandboxId, bool>>,
}

impl Sandboxes {
    pub fn get(&self, id: &str) -> Option<Arc<LiveSandbox>> {
        self.by_id.lock().get(id).cloned()
    }

    /// In no order.
    pub fn all(&self) -> Vec<Arc<LiveSandbox>> {
        self.by_id.lock().values().cloned().collect()
    }
}
