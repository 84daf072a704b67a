//! An object that no record names yet, and what this host remembers of such objects.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use caisson_catalog::objects;
use caisson_model::{Code, Error, Result};
use caisson_sql::Sql;
use parking_lot::Mutex;

/// Unless a transaction commits it, the object is deleted after this is dropped.
#[derive(Debug)]
pub struct Upload {
    name: String,
    uploads: Arc<Mutex<Uploads>>,
    /// The bucket may get the object, and its row has not been seen since. A host that is taken for
    /// lost has its rows collected, so it may be that only this process knows of the object.
    may_lack_row: AtomicBool,
}

#[derive(Debug, Default)]
pub(crate) struct Uploads {
    /// Those that have an [`Upload`].
    pub(crate) live: HashSet<String>,
    /// Those that were dropped while they might lack a row.
    pub(crate) dropped: HashSet<String>,
}

impl Upload {
    /// Call this before the row is added.
    pub(crate) fn new(name: String, uploads: Arc<Mutex<Uploads>>) -> Self {
        uploads.lock().live.insert(name.clone());
        Self { name, uploads, may_lack_row: AtomicBool::new(false) }
    }

    pub(crate) fn note_sending(&self) {
        self.may_lack_row.store(true, Ordering::Relaxed);
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Keeps the object. Call this in the transaction that names it.
    pub fn commit(&self, db: &Sql) -> Result<()> {
        if !objects::commit(db, &self.name)? {
            let message = "an upload was abandoned, as this host was taken for lost; try again";
            return Err(Error::new(Code::Unavailable, message));
        }
        // If the transaction fails, the row stays this host's, and `tidy` finds it.
        self.may_lack_row.store(false, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut uploads = self.uploads.lock();
        uploads.live.remove(&self.name);
        if *self.may_lack_row.get_mut() {
            uploads.dropped.insert(std::mem::take(&mut self.name));
        }
    }
}
