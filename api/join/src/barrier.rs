//! The file `joining`, which keeps every other process out of the folder while it is locked or has
//! content. It has content for as long as both the folder and the fleet may have the records.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use caisson_folder::Folder;
use caisson_model::Result;
use caisson_sql::damaged;
use serde::{Deserialize, Serialize};

pub(crate) struct Barrier {
    path: PathBuf,
    file: File,
}

/// A transaction that may have been committed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub(crate) fleet: String,
    pub(crate) id: String,
}

impl Barrier {
    /// Also gives the attempt that an earlier process left.
    pub(crate) fn lock(folder: &Folder) -> Result<(Self, Option<Attempt>)> {
        let (path, mut bytes) = (Folder::joining(folder.root()), Vec::new());
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)?;
        file.lock()?;
        file.read_to_end(&mut bytes)?;
        // A loss of power may leave zeros, but only before the transaction has begun.
        let read = || serde_json::from_slice(&bytes).map_err(|error| damaged(&path, error));
        let attempt = bytes.iter().any(|&byte| byte != 0).then(read).transpose()?;
        Ok((Self { path, file }, attempt))
    }

    /// Keeps others out even after this process has ended.
    pub(crate) fn raise(&self, attempt: &Attempt) -> Result<()> {
        self.file.set_len(0)?;
        self.file.write_all_at(&serde_json::to_vec(attempt)?, 0)?;
        self.file.sync_all()?;
        Ok(self.path.parent().map_or(Ok(()), |root| File::open(root)?.sync_all())?)
    }

    pub(crate) fn lower(&self) -> Result<()> {
        self.file.set_len(0)?;
        Ok(self.file.sync_all()?)
    }
}

impl Drop for Barrier {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|file| file.len() == 0) {
            // An empty one that stays keeps nobody out.
            let _ = fs::remove_file(&self.path);
        }
    }
}
