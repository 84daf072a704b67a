//! Holds, which pin layers while no record does, and the storing of new layers under them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use caisson_layer::Kind;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::task::spawn_blocking;

use super::Layers;
use super::verify::{Verified, checked};
use crate::error::{Code, Error, Result};
use crate::id;
use crate::store::pins;
use crate::store::records::Stack;

/// A chain longer than this is merged down to `MERGED_DEPTH` layers or fewer.
const MAX_DEPTH: usize = 12;
const MERGED_DEPTH: usize = 6;
const BUFFER: usize = 1 << 20;
/// How much of a layer is written between looks at the free space.
const ROOM_STEP: u64 = 16 << 20;

/// Keeps layers from being collected for as long as a clone of it lives, and stores new ones.
#[derive(Debug, Clone)]
pub(crate) struct Hold(Arc<Holder>);

#[derive(Debug)]
struct Holder {
    layers: Arc<Layers>,
    name: String,
    /// The ids of new layers that have their row, and no file yet.
    reserved: Mutex<Vec<String>>,
}

/// A new layer.
#[derive(Debug)]
pub(crate) struct Stored {
    pub id: String,
    pub bytes: u64,
}

impl Layers {
    /// A hold ends with its process, so it need not survive a loss of power.
    pub fn hold(self: &Arc<Self>, stack: &Stack) -> Result<Hold> {
        let name = format!("{}{}", self.prefix, id::new("hold")?);
        self.store.write_lazily(|db| pins::set(db, &name, stack.layers()))?;
        Ok(Hold(Arc::new(Holder { layers: self.clone(), name, reserved: Mutex::default() })))
    }
}

impl Hold {
    /// Makes the rows of `count` new layers with one sync, which spares [`Hold::store`] its own.
    pub fn reserve(&self, count: usize) -> Result<()> {
        let ids: Vec<_> = (0..count).map(|_| id::new("lyr")).collect::<Result<_>>()?;
        self.add_rows(&ids)?;
        self.0.reserved.lock().extend(ids);
        Ok(())
    }

    /// A row is durable before its file exists, or a loss of power could leave a file with none.
    fn add_rows(&self, ids: &[String]) -> Result<()> {
        let Holder { layers, name, .. } = &*self.0;
        let add = |db: &Connection, id: &str| {
            pins::put_layer(db, id, 0).and_then(|()| pins::add(db, name, id))
        };
        layers.store.write(|db| ids.iter().try_for_each(|id| add(db, id)))
    }

    /// Stores what `fill` writes, if it is a whole layer of this kind for a device of at most
    /// `size_mib`. This blocks.
    pub fn store(
        &self,
        kind: Kind,
        size_mib: u32,
        fill: impl FnOnce(&mut BufWriter<Metered<'_>>) -> Result<()>,
    ) -> Result<Stored> {
        let (layers, reserved) = (&self.0.layers, self.0.reserved.lock().pop());
        let id = match reserved {
            Some(id) => id,
            None => {
                let id = id::new("lyr")?;
                self.add_rows(std::slice::from_ref(&id))?;
                id
            }
        };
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
            let (layer, pages) = checked(File::open(&part)?)?;
            if layer.kind() != kind || layer.size() > size {
                return Err(Error::new(Code::Corrupt, "a layer does not fit its machine"));
            }
            file.sync_data()?;
            fs::rename(&part, &path)?;
            layers.sync_folder()?;
            layers.verified.lock().insert(id.clone(), Verified::new(&file, pages)?);
            // The commit of the record that names it makes this durable.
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
            let top: Vec<_> =
                top.iter().map(|id| layers.verify(id, layers.file(id)?)).collect::<Result<_>>()?;
            chain.push(hold.store(kind, size_mib, |out| Ok(caisson_layer::merge(&top, out)?))?.id);
            Ok(chain)
        };
        spawn_blocking(merge).await?
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // If a loss of power undoes this, the next start releases them.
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
