//! The layers that were downloaded, whole or in part, in the data folder's `blobs`.
//!
//! Nothing here is trusted: a file is checked against its digest at each use. Owners share no
//! file, or a manifest that named another's private layer would be given it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use caisson_folder::{Measured, is_download};
use caisson_model::{Code, Error, Owner, Result};
use futures_util::TryStreamExt;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::document::Descriptor;
use super::layer::Layer;
use super::registry::Registry;
use super::transport::ATTEMPTS;
use crate::resources::Resources;

/// How often to look whether another pull has finished with a file.
const LOCK_POLL: Duration = Duration::from_millis(100);
const WRITE_BUFFER: usize = 256 << 10;

pub(super) struct Cache<'a> {
    folder: PathBuf,
    owner: &'a str,
    limit: u64,
}

impl<'a> Cache<'a> {
    pub fn open(resources: &Resources, owner: &'a Owner) -> Result<Self> {
        let folder = resources.folder.downloads();
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let limit = resources.config.limits.blob_cache_mib.saturating_mul(1 << 20);
        Ok(Self { folder, owner, limit })
    }

    /// The layer, verified. Only what an earlier pull has not left is downloaded.
    pub async fn fetch(
        &self,
        registry: &Registry,
        entry: &Descriptor,
        advance: &(dyn Fn(u64) + Sync),
    ) -> Result<Layer> {
        let name = caisson_model::digest(
            format!("1/{}/{}/{}", self.owner, entry.digest, entry.size).as_bytes(),
        );
        let file =
            File::options().create(true).read(true).append(true).open(self.folder.join(name))?;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        file.set_modified(SystemTime::now())?;
        let layer = Layer { file: Arc::new(file), offset: 0, size: entry.size };
        advance(layer.file.metadata()?.len());
        for attempt in 1.. {
            let kept = layer.file.metadata()?.len();
            let fetched = async {
                if kept < entry.size {
                    download(registry, entry, &layer.file, kept, advance).await?;
                }
                layer.verify(&entry.digest).await
            };
            match fetched.await {
                Err(error) if error.code() == Code::Corrupt => {
                    layer.file.set_len(0)?;
                    // Otherwise the fault may have been in what was kept.
                    if kept == 0 || attempt >= ATTEMPTS {
                        return Err(error);
                    }
                }
                // It broke on the way, and can go on from there.
                Err(error)
                    if error.code() == Code::UpstreamFailed
                        && attempt < ATTEMPTS
                        && layer.file.metadata()?.len() > kept => {}
                Err(error) => return Err(error),
                Ok(()) => break,
            }
        }
        layer.file.unlock()?;
        Ok(layer)
    }

    /// Removes the files that were used longest ago, until the rest are within the limit.
    pub fn trim(&self) -> Result<()> {
        let mut files = list(&self.folder)?;
        files.sort_by_key(|(_, file)| file.modified().ok());
        let mut total = 0_u64;
        for (path, file) in files.into_iter().rev() {
            total = total.saturating_add(file.len());
            if (total > self.limit || file.len() == 0) && is_idle(&path) {
                let _ = fs::remove_file(&path);
            }
        }
        Ok(())
    }
}

/// Removes the files that were last used `age` ago or earlier, unless it is a dry run. A pull that
/// has one open goes on with it.
pub fn prune_downloads(resources: &Resources, age: Duration, dry_run: bool) -> Result<Measured> {
    let mut gone = Measured::default();
    for (path, file) in list(&resources.folder.downloads())? {
        let is_old = file.modified()?.elapsed().unwrap_or_default() >= age;
        if is_old && is_idle(&path) && (dry_run || fs::remove_file(&path).is_ok()) {
            gone.add(&file);
        }
    }
    Ok(gone)
}

fn list(folder: &Path) -> Result<Vec<(PathBuf, fs::Metadata)>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let ours = entries.iter().filter(|entry| is_download(&entry.file_name().to_string_lossy()));
    // Another process may be removing them too.
    Ok(ours.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect())
}

/// Whether no pull is writing or checking it.
fn is_idle(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_ok())
}

/// Appends the blob from `kept` on. What arrived stays in the file if the download breaks.
async fn download(
    registry: &Registry,
    entry: &Descriptor,
    file: &File,
    kept: u64,
    advance: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    let (mut have, mut bytes) = registry.blob(&entry.digest, kept).await?;
    file.set_len(have)?;
    let mut out =
        BufWriter::with_capacity(WRITE_BUFFER, tokio::fs::File::from_std(file.try_clone()?));
    let copied = async {
        while have < entry.size {
            let Some(piece) = bytes.try_next().await? else { break };
            have += piece.len() as u64;
            out.write_all(&piece).await?;
            advance(piece.len() as u64);
        }
        Ok::<_, Error>(())
    };
    let copied = copied.await;
    out.flush().await?;
    copied?;
    if have != entry.size {
        let how = format!("it does not have the {} bytes that go with its digest", entry.size);
        return Err(entry.digest.mismatch(how));
    }
    Ok(())
}
