//! Opens a stream, adds to it, and makes it durable.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use caisson_model::{CommandId, Result};
use parking_lot::Mutex;

use super::allowance::Allowance;
use super::extent::{Extent, HEAD, HEADER, MIN_RING};
use super::state::{BLOCK, State, damaged};
use crate::commands::StoredOutput;

/// A stream of up to this length is committed with its command's end, and its file is not synced.
const MAX_COPY: usize = 8 << 10;

#[derive(Debug)]
pub struct Spool {
    pub(super) path: PathBuf,
    pub(super) state: Mutex<State>,
    /// A copy of the state's, whose lock is never held while the disk is waited for.
    extent: Mutex<Extent>,
}

impl Spool {
    /// The files of a command's stdout and stderr, in its sandbox's `folder`.
    pub fn paths(folder: &Path, command: &CommandId) -> [PathBuf; 2] {
        ["out", "err"].map(|stream| folder.join(&**command).with_extension(stream))
    }

    pub fn new(path: PathBuf) -> Arc<Self> {
        Self::with(path, State::default())
    }

    fn with(path: PathBuf, state: State) -> Arc<Self> {
        Arc::new(Self { path, extent: state.extent.into(), state: state.into() })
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
        Ok(Self::with(path, state))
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
        Ok(Self::with(path, state))
    }

    pub fn extent(&self) -> Extent {
        *self.extent.lock()
    }

    /// Whether its end is stored with no sync.
    pub fn is_short(&self) -> bool {
        self.extent().length <= MAX_COPY as u64
    }

    /// Whether it has ended, and is read with no file.
    pub fn is_in_memory(&self) -> bool {
        let state = self.state.try_lock();
        state.is_some_and(|it| it.sealed && (it.copy.is_some() || it.extent.length == 0))
    }

    /// Stops the file's growth if `more` bytes would pass the allowance.
    pub fn plan(&self, more: u64, allowance: &Allowance) {
        let mut extent = self.extent.lock();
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
        state.extent.ring = self.extent().ring;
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
        *self.extent.lock() = state.extent;
        Ok(())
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

    /// Waits for a write that is under way, and drops all later ones.
    pub fn close(&self) {
        self.state.lock().sealed = true;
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

fn open_file(path: &Path) -> io::Result<Option<Arc<File>>> {
    match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => Ok(Some(file?.into())),
    }
}
