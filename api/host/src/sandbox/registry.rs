//! This process's sandboxes, by id.

use std::collections::HashMap;
use std::sync::Arc;

use caisson_model::SandboxId;
use parking_lot::Mutex;

use super::live::LiveSandbox;
use crate::keyed::KeyedLock;

#[derive(Debug, Default)]
pub struct Sandboxes {
    /// Each one's task adds it, and removes it as it ends.
    pub(super) by_id: Mutex<HashMap<SandboxId, Arc<LiveSandbox>>>,
    /// The accounts whose unused budget is being taken back from the sandboxes that share them.
    pub(super) recalls: KeyedLock,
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
