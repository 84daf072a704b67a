//! Reads a segment: puts its output in the files, and gives its rows a batch at a time.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;

use caisson_model::Result;

use super::pack::Lengths;
use super::rows::{BATCH_BYTES, BATCH_ROWS, Key, Row};
use super::segment::{Entry, Reader};
use crate::spool::Spool;

/// One sandbox's folder of output, while segments are applied to it.
pub struct Unpacker {
    folder: PathBuf,
    written: BTreeSet<PathBuf>,
}

/// It ends with a row, so each command in `lengths` has its row in it.
#[derive(Default)]
pub struct Batch {
    pub rows: Vec<Row>,
    pub lengths: Lengths,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    More,
    Nothing,
    Damaged,
}

impl Unpacker {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, written: BTreeSet::new() }
    }

    pub fn read(&mut self, segment: &mut Reader) -> Result<(Batch, Rest)> {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while batch.rows.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            match segment.read()? {
                None => return Ok((batch, Rest::Damaged)),
                Some((Entry::End, _)) => return Ok((batch, Rest::Nothing)),
                Some((Entry::Output { command, stream, piece }, body)) => {
                    let path = Spool::paths(&self.folder, &command)[stream].clone();
                    piece.write(&path, &body)?;
                    self.written.insert(path);
                    batch.lengths.push((command, stream, piece.length));
                    batch.lengths.dedup();
                }
                Some((Entry::Row(row), _)) => {
                    if let Row::Removed(Key::Command(command)) = &row {
                        for path in Spool::paths(&self.folder, command) {
                            // Most streams never had a file.
                            let _ = fs::remove_file(&path);
                            self.written.remove(&path);
                        }
                    }
                    bytes += row.size();
                    batch.rows.push(row);
                }
            }
        }
        Ok((batch, Rest::More))
    }

    /// Makes the files and their names survive a loss of power, as the rows will say they have.
    pub fn sync(self) -> Result<()> {
        if self.written.is_empty() {
            return Ok(());
        }
        let mut paths = self.written.iter().map(|it| &**it).chain(self.folder.ancestors().take(2));
        Ok(paths.try_for_each(|path| File::open(path)?.sync_all())?)
    }
}
