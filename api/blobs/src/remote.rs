//! What a host of a fleet knows of the layers in the bucket, and of its copies of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use caisson_bucket::Objects;
use caisson_model::{KeyedLock, LayerId};
use parking_lot::Mutex;
use tokio::time::Instant;

pub struct Remote {
    pub(crate) objects: Arc<Objects>,
    /// The most that the folder keeps, beyond what is in use.
    pub(crate) limit_bytes: u64,
    pub(crate) cached_bytes: AtomicU64,
    /// All that has been fetched.
    pub(crate) fetched_bytes: AtomicU64,
    /// Held while a layer is fetched or uploaded.
    pub(crate) transfers: KeyedLock,
    /// Some of the layers that the bucket has.
    pub(crate) uploaded: Mutex<HashSet<LayerId>>,
    pub(crate) last_used: Mutex<HashMap<LayerId, Instant>>,
}

impl Remote {
    pub fn new(objects: Arc<Objects>, limit_bytes: u64) -> Self {
        let (cached_bytes, fetched_bytes, transfers, uploaded, last_used) = Default::default();
        Self { objects, limit_bytes, cached_bytes, fetched_bytes, transfers, uploaded, last_used }
    }

    pub(crate) fn touch(&self, id: &LayerId) {
        self.last_used.lock().insert(id.clone(), Instant::now());
    }
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Remote")
    }
}
