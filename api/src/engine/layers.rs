//! The files in `layers/`: written once, checked before use, and removed when nothing pins them.

mod hold;
mod verify;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use caisson_layer::LayerError;
pub(crate) use hold::{Hold, Stored};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
pub(crate) use verify::OpenLayer;

use crate::config::Limits;
use crate::error::{Code, Error, Result};
use crate::store::{Store, pins};

#[derive(Debug)]
pub(crate) struct Layers {
    folder: PathBuf,
    store: Arc<Store>,
    /// Starts the name of each hold of this process, so that a later one can clear them.
    prefix: String,
    limits: Limits,
    /// The layers whose checksum this process has seen to hold, and what each file was like then.
    verified: Mutex<HashMap<String, verify::Verified>>,
    litter: AtomicBool,
}

impl Layers {
    pub fn new(folder: PathBuf, store: Arc<Store>, runtime: &str, limits: Limits) -> Self {
        let (verified, litter) = (Mutex::default(), AtomicBool::new(true));
        Self { folder, store, prefix: Self::prefix(runtime), limits, verified, litter }
    }

    pub fn prefix(runtime: &str) -> String {
        format!("hold/{runtime}/")
    }

    pub fn bytes(&self, id: &str) -> Result<u64> {
        Ok(self.store.read(|db| pins::layer_bytes(db, id))?.unwrap_or(0))
    }

    /// Refuses if `more` bytes would pass the limit on layers, or leave the disk too full.
    pub fn check_room(&self, more: u64) -> Result<()> {
        let disk = rustix::fs::statvfs(&self.folder).map_err(io::Error::from)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let tenth = disk.f_blocks.saturating_mul(disk.f_frsize) / 10;
        let reserve = self.limits.free_disk_mib.saturating_mul(1 << 20).min(tenth);
        let full = |message| Err(Error::new(Code::DiskFull, message));
        if free.saturating_sub(more) < reserve {
            return full(format!(
                "the data folder's disk is full: {} MiB are free, and limits.free_disk_mib keeps {}; \
                 delete snapshots or make room",
                free >> 20,
                reserve >> 20
            ));
        }
        match self.limits.disk_mib {
            Some(mib) if self.store.read(pins::total_bytes)?.saturating_add(more) >> 20 >= mib => {
                full(format!("layers would pass limits.disk_mib ({mib}); delete snapshots"))
            }
            _ => Ok(()),
        }
    }

    /// Removes the layers that nothing pins.
    pub async fn collect(self: &Arc<Self>) {
        self.litter.store(false, Ordering::Relaxed);
        let layers = self.clone();
        if let Ok(Err(error)) = spawn_blocking(move || layers.remove_unpinned()).await {
            tracing::warn!(%error, "cannot collect layers");
        }
    }

    /// Three steps, each durable before the next, so that after a loss of power no record names a
    /// missing file and no file lacks its row. The first commit also makes every earlier one
    /// durable, whichever process made it.
    fn remove_unpinned(&self) -> Result<()> {
        let mut ids = self.store.write(pins::begin_removal)?;
        ids.retain(|id| {
            let warn = |error: &Error| tracing::warn!(%error, layer = id, "cannot remove a layer");
            self.discard(id).inspect_err(warn).is_ok()
        });
        if ids.is_empty() {
            return Ok(());
        }
        self.sync_folder()?;
        self.store.write_lazily(|db| ids.iter().try_for_each(|id| pins::end_removal(db, id)))
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    /// Says that some layer may have lost its last pin.
    pub fn note_litter(&self) {
        self.litter.store(true, Ordering::Relaxed);
    }

    /// Collects, if there may be litter.
    pub async fn tidy(self: &Arc<Self>) {
        if self.litter.load(Ordering::Relaxed) {
            self.collect().await;
        }
    }

    fn discard(&self, id: &str) -> Result<()> {
        self.verified.lock().remove(id);
        let path = self.folder.join(id);
        for path in [path.with_extension("part"), path] {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}

impl From<LayerError> for Error {
    fn from(error: LayerError) -> Self {
        match error {
            LayerError::Io(error) => error.into(),
            damage => Self::new(Code::Corrupt, damage),
        }
    }
}

#[cfg(test)]
mod tests;
