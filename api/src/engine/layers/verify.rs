//! Finds damage to layers: before one is used, and before a new one is laid over it.
//!
//! A file is read once, and again whenever its inode, length or `ctime` differs.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use caisson_layer::{Layer, PageSum};
use tokio::task::spawn_blocking;

use super::Layers;
use crate::error::{Code, Error, Result};
use crate::store::pins;
use crate::store::records::Stack;

/// A layer whose checksum this process has seen to hold.
#[derive(Debug)]
pub(super) struct Verified {
    stamp: Stamp,
    pages: PageSum,
    /// All machines that use the file share one descriptor of it.
    open: Weak<OpenLayer>,
}

type Stamp = (u64, u64, i64, i64);

/// The very file that a VMM was given, whatever has become of its name since.
#[derive(Debug)]
pub(crate) struct OpenLayer {
    pub id: String,
    file: File,
    /// Unknown if an earlier daemon verified the file.
    pages: Option<PageSum>,
}

impl Verified {
    pub fn new(file: &File, pages: PageSum) -> Result<Self> {
        Ok(Self { stamp: stamp(file)?, pages, open: Weak::new() })
    }
}

impl Layers {
    /// Opens each layer to read, the disk's first, and checks those not yet known to be intact.
    pub async fn open(self: &Arc<Self>, stack: &Stack) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for id in stack.layers() {
            files.push(self.open_one(id).await?);
        }
        Ok(files)
    }

    /// Opens the file that has this layer's name, if it is intact.
    pub async fn open_one(self: &Arc<Self>, id: &str) -> Result<File> {
        let file = self.file(id)?;
        if !self.is_verified(id, &file)? {
            let (layers, id, file) = (self.clone(), id.to_owned(), file.try_clone()?);
            spawn_blocking(move || layers.verify(&id, file)).await??;
        }
        Ok(file)
    }

    /// Keeps the file of a layer open, for [`Layers::check_pages`].
    pub fn keep_open(&self, id: &str, file: &File) -> Result<Arc<OpenLayer>> {
        let (stamp, mut verified) = (stamp(file)?, self.verified.lock());
        let known = verified.get_mut(id).filter(|known| known.stamp == stamp);
        if let Some(open) = known.as_ref().and_then(|known| known.open.upgrade()) {
            return Ok(open);
        }
        let pages = known.as_ref().map(|known| known.pages);
        let open = Arc::new(OpenLayer { id: id.into(), file: file.try_clone()?, pages });
        if let Some(known) = known {
            known.open = Arc::downgrade(&open);
        }
        Ok(open)
    }

    /// Checks that a file which a VMM reads still holds its pages. With `reread` they are read even
    /// if nothing says that the file was touched.
    pub async fn check_pages(&self, open: &Arc<OpenLayer>, reread: bool) -> Result<()> {
        if !reread && self.is_verified(&open.id, &open.file)? {
            return Ok(());
        }
        let layer = open.clone();
        let check = move || match layer.pages {
            Some(pages) => Ok(pages.verify(&layer.file)?),
            None => checked(layer.file.try_clone()?).map(drop),
        };
        spawn_blocking(check).await?.map_err(|error| self.damaged(&open.id, &error))
    }

    /// Opens the file that has this layer's name, and checks nothing.
    pub fn file(&self, id: &str) -> Result<File> {
        File::open(self.folder.join(id)).map_err(|error| {
            match self.store.read(|db| pins::layer_bytes(db, id)) {
                Ok(None) => pins::deleted_meanwhile(),
                _ => Error::new(Code::Corrupt, format!("cannot open layer {id}: {error}")),
            }
        })
    }

    /// Reads all of a layer's file. This blocks.
    pub(super) fn verify(&self, id: &str, file: File) -> Result<Layer> {
        let stamp = stamp(&file)?;
        let (layer, pages) = checked(file).map_err(|error| self.damaged(id, &error))?;
        let mut verified = self.verified.lock();
        let old = verified.remove(id).filter(|old| old.stamp == stamp);
        let open = old.map(|old| old.open).unwrap_or_default();
        verified.insert(id.into(), Verified { stamp, pages, open });
        Ok(layer)
    }

    fn is_verified(&self, id: &str, file: &File) -> Result<bool> {
        let stamp = stamp(file)?;
        Ok(self.verified.lock().get(id).is_some_and(|known| known.stamp == stamp))
    }

    /// A failing disk damages a file and leaves its stamp, so that is forgotten.
    fn damaged(&self, id: &str, cause: &Error) -> Error {
        self.verified.lock().remove(id);
        Error::new(Code::Corrupt, format!("layer {id}: {cause}"))
    }
}

pub(super) fn checked(file: File) -> Result<(Layer, PageSum)> {
    let layer = Layer::open(file)?;
    let pages = layer.verify_and_sum()?;
    Ok((layer, pages))
}

fn stamp(file: &File) -> Result<Stamp> {
    let metadata = file.metadata()?;
    Ok((metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}
