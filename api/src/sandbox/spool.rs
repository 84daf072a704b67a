//! One stream of a command's output, in a file whose size is bounded.
//!
//! The database holds the stream's length and a checksum of each block, so a file that is missing,
//! cut or altered is an error and never a wrong answer.

mod allowance;
mod cursor;
mod excerpt;
mod extent;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) use allowance::Allowance;
use base64::prelude::{BASE64_STANDARD, Engine};
pub(super) use cursor::Cursor;
pub(super) use excerpt::Excerpt;
use extent::{Extent, HEAD, HEADER, MIN_RING, STEP};
use parking_lot::Mutex;

use crate::error::{Code, Error, Result};
use crate::store::commands::StoredOutput;

/// The bytes under one checksum. As it is no more than `STEP`, a block that is kept in part is
/// still whole in the ring, and can be checked.
const BLOCK: u64 = STEP;
/// A stream of up to this length is committed with its command's end, and its file is not synced.
const MAX_COPY: usize = 8 << 10;

#[derive(Debug)]
pub(super) struct Spool {
    path: PathBuf,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Made at the first need, as most streams stay empty.
    file: Option<Arc<File>>,
    /// Read in place of the file.
    copy: Option<Vec<u8>>,
    extent: Extent,
    sums: BTreeMap<u64, u32>,
    /// How much is known to survive a loss of power.
    synced: u64,
    sealed: bool,
    /// Another process may still write to it.
    foreign: bool,
}

impl Spool {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, state: Mutex::default() })
    }

    /// Opens it for reading. With nothing `stored`, a stream that has no file is empty.
    pub fn open(path: PathBuf, stored: Option<StoredOutput>) -> Result<Arc<Self>> {
        let known = stored.is_some();
        let mut state = State::from(stored.unwrap_or_default());
        if state.copy.is_none() {
            state.file = open_file(&path)?;
        }
        if let Some(file) = state.file.as_ref().filter(|_| !state.sealed) {
            state.foreign = true;
            match Extent::read(file) {
                Some(written) => state.catch_up(written),
                None if known => {}
                None => return Err(damaged("has a damaged header")),
            }
        }
        Ok(Arc::new(Self { path, state: state.into() }))
    }

    /// Goes on where an earlier daemon stopped. Any damage is left for readers to report.
    pub fn resume(path: PathBuf, stored: Option<StoredOutput>) -> Result<Arc<Self>> {
        let mut state = State::from(stored.unwrap_or_default());
        state.file = open_file(&path)?;
        if let Some(file) = &state.file
            && let Some(mut written) = Extent::read(file)
        {
            // After a loss of power, the header can be ahead of the bytes.
            let size = file.metadata()?.len();
            if size < written.file_size() {
                written = Extent { length: size - HEADER, ring: 0 };
            }
            state.catch_up(written);
        }
        let (length, block) = (state.extent.length, state.extent.length / BLOCK);
        if !state.sums.contains_key(&block)
            && let Ok(sum) = state.sum(0, block * BLOCK..length)
        {
            state.sums.insert(block, sum);
        }
        Ok(Arc::new(Self { path, state: state.into() }))
    }

    pub fn extent(&self) -> Extent {
        self.state.lock().extent
    }

    /// Stops the file's growth if `more` bytes would pass the allowance.
    pub fn plan(&self, more: u64, allowance: &Allowance) {
        let extent = &mut self.state.lock().extent;
        if extent.ring == 0 && !allowance.has_room(more) && extent.length >= HEAD + MIN_RING {
            extent.ring = extent.length - HEAD;
        }
    }

    /// Adds at most `STEP` bytes. If that fails, it can be tried again.
    pub fn append(&self, bytes: &[u8], allowance: &Allowance) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.sealed {
            return Ok(());
        }
        let file = match &state.file {
            Some(file) => file.clone(),
            None => {
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                let file =
                    File::options().read(true).write(true).create_new(true).open(&self.path)?;
                state.file.insert(file.into()).clone()
            }
        };
        let (mut extent, mut rest) = (state.extent, bytes);
        if extent.length == HEAD + extent.ring {
            // The header must tell of the ring before that overwrites anything.
            extent.write(&file)?;
        }
        while !rest.is_empty() {
            let (place, count) = extent.locate(extent.length, rest.len());
            file.write_all_at(&rest[..count], place)?;
            extent.length += count as u64;
            rest = &rest[count..];
        }
        extent.write(&file)?;
        if extent.ring == 0 {
            allowance.take(bytes.len() as u64);
        }
        state.add(bytes);
        Ok(())
    }

    /// Whether [`Self::seal`] has no need to wait for the disk.
    pub fn is_short(&self) -> bool {
        self.extent().length <= MAX_COPY as u64
    }

    /// Makes the stream so far survive a loss of power, and says what the database must hold.
    pub fn sync(&self) -> Result<StoredOutput> {
        let (stored, file, synced) = {
            let state = self.state.lock();
            (state.stored(), state.file.clone(), state.synced)
        };
        if let Some(file) = file.filter(|_| synced < stored.length && stored.copy.is_none()) {
            file.sync_data()?;
            if synced == 0 {
                // The file's name, and its folder's.
                let mut folders = self.path.ancestors().skip(1).take(2);
                folders.try_for_each(|folder| File::open(folder)?.sync_all())?;
            }
            self.state.lock().synced = stored.length;
        }
        Ok(stored)
    }

    /// Like [`Self::sync`], at the stream's end.
    pub fn seal(&self) -> Result<StoredOutput> {
        let mut state = self.state.lock();
        if let Ok(length @ 1..=MAX_COPY) = usize::try_from(state.extent.length) {
            state.copy = state.bytes(0, length).ok();
        }
        state.sealed = true;
        drop(state);
        self.sync()
    }
}

impl State {
    /// Counts bytes that are in the file.
    fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (block, within) = (self.extent.length / BLOCK, self.extent.length % BLOCK);
            let room = usize::try_from(BLOCK - within).unwrap_or(usize::MAX);
            let (piece, rest) = bytes.split_at(bytes.len().min(room));
            if let Some(sum) = if within == 0 { Some(0) } else { self.sums.get(&block).copied() } {
                self.sums.insert(block, extend(sum, piece));
            }
            self.extent.length += piece.len() as u64;
            bytes = rest;
        }
        let lost = self.extent.lost(0);
        while let Some((&block, _)) = self.sums.range(lost.start / BLOCK..lost.end / BLOCK).next() {
            self.sums.remove(&block);
        }
    }

    /// Takes in what was written after the database was last told. That has no checksum.
    fn catch_up(&mut self, written: Extent) {
        if written.length > self.extent.length {
            self.sums.remove(&(self.extent.length / BLOCK));
            self.extent = written;
        }
    }

    fn stored(&self) -> StoredOutput {
        StoredOutput {
            length: self.extent.length,
            ring: self.extent.ring,
            sums: self.sums.clone(),
            copy: self.copy.as_ref().map(|copy| BASE64_STANDARD.encode(copy)),
            sealed: self.sealed,
        }
    }
}

impl From<StoredOutput> for State {
    fn from(StoredOutput { length, ring, sums, copy, sealed }: StoredOutput) -> Self {
        let copy = copy.and_then(|copy| BASE64_STANDARD.decode(copy).ok());
        let extent = Extent { length, ring };
        Self { file: None, copy, extent, sums, synced: length, sealed, foreign: false }
    }
}

/// The CRC-32 of some bytes whose own is `sum`, followed by `bytes`.
fn extend(sum: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(sum);
    hasher.update(bytes);
    hasher.finalize()
}

fn open_file(path: &Path) -> io::Result<Option<Arc<File>>> {
    match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => Ok(Some(file?.into())),
    }
}

fn damaged(how: &str) -> Error {
    let message = format!("the command's stored output {how}; restore output/ in the data folder");
    Error::new(Code::Corrupt, message)
}
