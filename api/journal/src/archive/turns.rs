//! Lets one upload, load or removal at a time work on a sandbox's local journal.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use caisson_model::{Result, SandboxId};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;

type Lock = tokio::sync::Mutex<()>;

#[derive(Default)]
pub struct Turns(Mutex<HashMap<SandboxId, Weak<Lock>>>);

/// Work that goes on when its caller is dropped must hold a clone, unless it is in the local
/// database's queue, which keeps it ahead of the next turn's.
#[derive(Clone)]
pub struct Turn {
    pub id: SandboxId,
    _guard: Arc<OwnedMutexGuard<()>>,
}

impl Turns {
    pub async fn take(&self, id: &SandboxId) -> Turn {
        Turn { id: id.clone(), _guard: self.lock(id).lock_owned().await.into() }
    }

    pub fn try_take(&self, id: &SandboxId) -> Option<Turn> {
        Some(Turn { id: id.clone(), _guard: self.lock(id).try_lock_owned().ok()?.into() })
    }

    fn lock(&self, id: &SandboxId) -> Arc<Lock> {
        let mut locks = self.0.lock();
        if let Some(lock) = locks.get(id).and_then(Weak::upgrade) {
            return lock;
        }
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| lock.strong_count() > 0);
        }
        let lock = Arc::default();
        locks.insert(id.clone(), Arc::downgrade(&lock));
        lock
    }
}

impl Turn {
    /// Runs work that may wait for the disk.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.clone();
        spawn_blocking(move || {
            let _turn = turn;
            work()
        })
        .await?
    }
}
