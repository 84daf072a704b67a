//! A lock for each key, which exists only while someone holds it or waits for it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// The locks.
#[derive(Debug, Default)]
pub struct KeyedLock(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl KeyedLock {
    /// Waits for the lock of this key.
    pub async fn lock(&self, key: String) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
