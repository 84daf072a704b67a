//! What one sandbox's output may take of the disk.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::extent::HEADER;

#[derive(Debug)]
pub struct Allowance {
    used: AtomicU64,
    limit: u64,
}

impl Allowance {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit })
    }

    /// Counts what `folder` holds already.
    pub fn count(&self, folder: &Path) {
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let bytes = files.filter_map(|file| file.metadata().ok()).map(|file| file.len());
        self.used.store(bytes.map(|bytes| bytes.saturating_sub(HEADER)).sum(), Relaxed);
    }

    /// Whether old output should go, to leave a new command half of the allowance.
    pub fn is_crowded(&self) -> bool {
        self.used.load(Relaxed) > self.limit / 2
    }

    pub fn remove(&self, spool: &Path) {
        let bytes = fs::metadata(spool).map_or(0, |file| file.len().saturating_sub(HEADER));
        if fs::remove_file(spool).is_ok() {
            let less = |used: u64| Some(used.saturating_sub(bytes));
            let _ = self.used.fetch_update(Relaxed, Relaxed, less);
        }
    }

    pub(super) fn has_room(&self, bytes: u64) -> bool {
        self.used.load(Relaxed) + bytes <= self.limit
    }

    pub(super) fn take(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }
}
