//! The files in `layers/`: written once, checked before use, and removed when nothing pins them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use caisson_layer::{Kind, Layer, LayerError};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::config::Limits;
use crate::error::{Code, Error, Result};
use crate::id;
use crate::store::records::Stack;
use crate::store::{Store, pins};

/// A chain longer than this is merged down to `MERGED_DEPTH` layers or fewer.
const MAX_DEPTH: usize = 12;
const MERGED_DEPTH: usize = 6;
const BUFFER: usize = 1 << 20;
/// How much of a layer is written between looks at the free space.
const ROOM_STEP: u64 = 16 << 20;

#[derive(Debug)]
pub(crate) struct Layers {
    folder: PathBuf,
    store: Arc<Store>,
    /// Starts the name of each hold of this process, so that a later one can clear them.
    prefix: String,
    limits: Limits,
    /// The layers whose checksum this process has seen to hold, and what each file was like then.
    verified: Mutex<HashMap<String, Stamp>>,
    litter: AtomicBool,
}

type Stamp = (u64, i64, i64);

/// Keeps layers from being collected for as long as a clone of it lives, and stores new ones.
#[derive(Debug, Clone)]
pub(crate) struct Hold(Arc<Holder>);

#[derive(Debug)]
struct Holder {
    layers: Arc<Layers>,
    name: String,
}

/// A new layer.
#[derive(Debug)]
pub(crate) struct Stored {
    pub id: String,
    pub bytes: u64,
}

impl Layers {
    pub fn new(folder: PathBuf, store: Arc<Store>, runtime: &str, limits: Limits) -> Self {
        let (verified, litter) = (Mutex::default(), AtomicBool::new(true));
        Self { folder, store, prefix: Self::prefix(runtime), limits, verified, litter }
    }

    pub fn prefix(runtime: &str) -> String {
        format!("hold/{runtime}/")
    }

    pub fn hold(self: &Arc<Self>, stack: &Stack) -> Result<Hold> {
        let name = format!("{}{}", self.prefix, id::new("hold")?);
        self.store.write_lazily(|db| pins::set(db, &name, stack.layers()))?;
        Ok(Hold(Arc::new(Holder { layers: self.clone(), name })))
    }

    /// Opens each layer to read, the disk's first, and checks those not yet known to be whole.
    pub async fn open(self: &Arc<Self>, stack: &Stack) -> Result<Vec<OwnedFd>> {
        let mut files = Vec::new();
        for id in stack.layers() {
            let file = self.file(id)?;
            if self.verified.lock().get(id) != Some(&stamp(&file)?) {
                let (layers, id) = (self.clone(), id.clone());
                spawn_blocking(move || layers.verify(&id)).await??;
            }
            files.push(file.into());
        }
        Ok(files)
    }

    fn file(&self, id: &str) -> Result<File> {
        File::open(self.folder.join(id)).map_err(|error| {
            match self.store.read(|db| pins::layer_bytes(db, id)) {
                Ok(None) => pins::deleted_meanwhile(),
                _ => Error::new(Code::Corrupt, format!("cannot open layer {id}: {error}")),
            }
        })
    }

    fn verify(&self, id: &str) -> Result<Layer> {
        let file = self.file(id)?;
        let stamp = stamp(&file)?;
        let layer = checked(file).map_err(|error| error.during(format_args!("layer {id}")))?;
        self.verified.lock().insert(id.into(), stamp);
        Ok(layer)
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
        let collect =
            move || layers.store.write(|db| pins::take_unpinned(db, |id| layers.discard(id)));
        if let Ok(Err(error)) = spawn_blocking(collect).await {
            tracing::warn!(%error, "cannot collect layers");
        }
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

impl Hold {
    /// Stores what `fill` writes, if it is a whole layer of this kind for a device of at most
    /// `size_mib`. This blocks.
    pub fn store(
        &self,
        kind: Kind,
        size_mib: u32,
        fill: impl FnOnce(&mut BufWriter<Metered<'_>>) -> Result<()>,
    ) -> Result<Stored> {
        let Holder { layers, name } = &*self.0;
        let id = id::new("lyr")?;
        layers
            .store
            .write(|db| pins::put_layer(db, &id, 0).and_then(|()| pins::add(db, name, &id)))?;
        let (path, size) = (layers.folder.join(&id), u64::from(size_mib) << 20);
        let part = path.with_extension("part");
        let stored = (|| {
            let file = File::options().write(true).create_new(true).mode(0o400).open(&part)?;
            let limit = caisson_layer::max_file_size(size);
            let mut out = BufWriter::with_capacity(
                BUFFER,
                Metered { layers, file: &file, written: 0, limit },
            );
            fill(&mut out)?;
            out.flush()?;
            let layer = checked(File::open(&part)?)?;
            if layer.kind() != kind || layer.size() > size {
                return Err(Error::new(Code::Corrupt, "a layer does not fit its machine"));
            }
            file.sync_data()?;
            fs::rename(&part, &path)?;
            File::open(&layers.folder)?.sync_all()?;
            layers.verified.lock().insert(id.clone(), stamp(&file)?);
            layers.store.write_lazily(|db| pins::put_layer(db, &id, layer.file_size()))?;
            Ok(layer.file_size())
        })();
        if stored.is_err() {
            // On a full disk, the space is needed before the database can say that it is free.
            layers.discard(&id)?;
        }
        Ok(Stored { bytes: stored?, id })
    }

    /// Merges the top of `chain` if it is too deep. The bottom layer, which others share, stays.
    pub async fn shorten(
        &self,
        kind: Kind,
        size_mib: u32,
        chain: &[String],
    ) -> Result<Vec<String>> {
        let (hold, mut chain) = (self.clone(), chain.to_vec());
        if chain.len() <= MAX_DEPTH {
            return Ok(chain);
        }
        let merge = move || {
            let layers = &hold.0.layers;
            let sizes: Vec<_> = chain.iter().map(|id| layers.bytes(id)).collect::<Result<_>>()?;
            let top = chain.split_off(first_to_merge(&sizes));
            let top: Vec<_> = top.iter().map(|id| layers.verify(id)).collect::<Result<_>>()?;
            chain.push(hold.store(kind, size_mib, |out| Ok(caisson_layer::merge(&top, out)?))?.id);
            Ok(chain)
        };
        spawn_blocking(merge).await?
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        if let Err(error) = self.layers.store.write_lazily(|db| pins::clear(db, &self.name)) {
            tracing::warn!(%error, "cannot release layers until the next start");
        }
        self.layers.note_litter();
    }
}

/// Leaves a layer alone while it outweighs all above it, so that a page is copied only a
/// logarithmic number of times however long a sandbox lives.
fn first_to_merge(sizes: &[u64]) -> usize {
    let outweighs_the_rest = |at: usize| sizes[at] > 2 * sizes[at + 1..].iter().sum::<u64>();
    (1..MERGED_DEPTH).rev().find(|&first| first == 1 || outweighs_the_rest(first - 1)).unwrap_or(1)
}

/// A layer's file, which refuses to outgrow its machine or the disk.
#[derive(Debug)]
pub(crate) struct Metered<'a> {
    layers: &'a Layers,
    file: &'a File,
    written: u64,
    limit: u64,
}

impl Write for Metered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let after = self.written + bytes.len() as u64;
        if after > self.limit {
            return Err(io::Error::other(Error::new(Code::Corrupt, "a layer outgrew its machine")));
        }
        if after / ROOM_STEP > self.written / ROOM_STEP {
            self.layers.check_room(ROOM_STEP).map_err(io::Error::other)?;
        }
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn checked(file: File) -> Result<Layer> {
    let layer = Layer::open(file)?;
    layer.verify()?;
    Ok(layer)
}

fn stamp(file: &File) -> Result<Stamp> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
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
mod tests {
    use super::*;

    #[test]
    fn a_merge_spares_the_bottom_layer_and_heavy_ones() {
        assert_eq!(first_to_merge(&[1; 13]), 1);
        assert_eq!(first_to_merge(&[500, 900, 100, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]), 3);
        assert_eq!(first_to_merge(&[1, 1, 1, 1, 1, 1, 1, 1, 900, 1, 1, 1, 1]), 1);
    }
}
