//! Finds damage to layers: before one is used, and before a new one is laid over it.
//!
//! A file is read once, and again whenever its inode, length or `ctime` differs.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use caisson_layer::{Layer, LayerError};
use caisson_layer_tools::PageSum;
use caisson_model::{Code, Error, LayerId, Result};
use parking_lot::Mutex;

/// The layers whose checksum this process has seen to hold.
#[derive(Debug, Default)]
pub(crate) struct Verifier(Mutex<HashMap<LayerId, Verified>>);

#[derive(Debug)]
struct Verified {
    /// What the file was like then.
    stamp: Stamp,
    pages: PageSum,
    /// All machines that use the file share one descriptor of it.
    open: Weak<OpenLayer>,
}

type Stamp = (u64, u64, i64, i64);

/// The very file that a VMM was given, whatever has become of its name since.
#[derive(Debug)]
pub struct OpenLayer {
    pub id: LayerId,
    pub(crate) file: File,
    /// Unknown if an earlier daemon verified the file.
    pages: Option<PageSum>,
}

impl Verifier {
    pub fn keep_open(&self, id: &LayerId, file: &File) -> Result<Arc<OpenLayer>> {
        let (stamp, mut verified) = (stamp(file)?, self.0.lock());
        let known = verified.get_mut(id).filter(|known| known.stamp == stamp);
        if let Some(open) = known.as_ref().and_then(|known| known.open.upgrade()) {
            return Ok(open);
        }
        let pages = known.as_ref().map(|known| known.pages);
        let open = Arc::new(OpenLayer { id: id.clone(), file: file.try_clone()?, pages });
        if let Some(known) = known {
            known.open = Arc::downgrade(&open);
        }
        Ok(open)
    }

    /// Reads the pages of a file that a VMM has open. This blocks.
    pub fn verify_pages(&self, open: &OpenLayer) -> Result<()> {
        let checked = match open.pages {
            Some(pages) => pages.verify(&open.file).map_err(layer_error),
            None => checked(open.file.try_clone()?).map(drop),
        };
        checked.map_err(|error| self.damaged(&open.id, error))
    }

    /// Reads all of a layer's file. This blocks.
    pub fn verify(&self, id: &LayerId, file: File) -> Result<Layer> {
        let stamp = stamp(&file)?;
        let (layer, pages) = checked(file).map_err(|error| self.damaged(id, error))?;
        self.insert(id, stamp, pages);
        Ok(layer)
    }

    /// Remembers a file that has just been written and checked.
    pub fn remember(&self, id: &LayerId, file: &File, pages: PageSum) -> Result<()> {
        stamp(file).map(|stamp| self.insert(id, stamp, pages))
    }

    pub fn forget(&self, id: &LayerId) {
        self.0.lock().remove(id);
    }

    pub fn is_verified(&self, id: &LayerId, file: &File) -> Result<bool> {
        let stamp = stamp(file)?;
        Ok(self.0.lock().get(id).is_some_and(|known| known.stamp == stamp))
    }

    fn insert(&self, id: &LayerId, stamp: Stamp, pages: PageSum) {
        let mut verified = self.0.lock();
        let old = verified.remove(id).filter(|old| old.stamp == stamp);
        let open = old.map(|old| old.open).unwrap_or_default();
        verified.insert(id.clone(), Verified { stamp, pages, open });
    }

    /// A failing disk damages a file and leaves its stamp, so that is forgotten.
    fn damaged(&self, id: &LayerId, cause: Error) -> Error {
        self.forget(id);
        Error::new(Code::Corrupt, cause).during(format_args!("layer {id}"))
    }
}

pub(crate) fn checked(file: File) -> Result<(Layer, PageSum)> {
    let layer = Layer::open(file).map_err(layer_error)?;
    let pages = caisson_layer_tools::verify(&layer).map_err(layer_error)?;
    Ok((layer, pages))
}

pub fn layer_error(error: LayerError) -> Error {
    match error {
        LayerError::Io(error) => error.into(),
        damage => Error::new(Code::Corrupt, damage),
    }
}

fn stamp(file: &File) -> Result<Stamp> {
    let metadata = file.metadata()?;
    Ok((metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}
