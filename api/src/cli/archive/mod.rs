//! Local files for a guest, each of them whole; and a guest's tar, which is hostile, as local files.

mod git;
#[cfg(test)]
mod tests;
mod unpack;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use caisson_files::{PackError, WholeFile, is_kernel_made, open_folder};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};

pub(super) use self::git::GitGuard;
pub(super) use self::unpack::unpack;
use super::local::{PIECE, about};
use super::print;
use crate::ByteStream;
use crate::error::Result;
use crate::text::{clip, printable};

/// How many of the files that were left out are named, and how much of a name is shown.
const MAX_NAMED: usize = 20;
const MAX_SHOWN: usize = 200;

/// A tar of what `folder` holds. Symbolic links stay links.
pub(super) fn pack(folder: PathBuf) -> ByteStream {
    written_by(move |out| {
        let (handle, mut left_out) = (open_folder(&folder), LeftOut::default());
        let note = |path: &Path, what: &str| left_out.add(path, what);
        let packed = caisson_files::pack(&handle.map_err(about(&folder))?, ".".as_ref(), out, note);
        left_out.print();
        packed.map_err(|PackError { member, cause }| about(&folder.join(member))(cause))
    })
}

/// A file as it is now, or all that comes from a pipe or a device.
pub(super) fn whole_file(path: PathBuf) -> ByteStream {
    written_by(move |out| {
        let mut copy = || {
            let mut file = File::open(&path)?;
            match file.metadata()?.is_file() && !is_kernel_made(&file)? {
                true => io::copy(&mut WholeFile::new(file)?, out)?,
                false => io::copy(&mut file, out)?,
            };
            out.flush()
        };
        copy().map_err(about(&path))
    })
}

/// What `write` writes and flushes, and then its failure, if it has one.
fn written_by(write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> ByteStream {
    let (reader, writer) = tokio::io::duplex(PIECE);
    let mut out = BufWriter::with_capacity(PIECE, SyncIoBridge::new(writer));
    let writing = spawn_blocking(move || write(&mut out));
    let outcome = stream::once(async { writing.await?.map(|()| bytes::Bytes::new()) });
    ReaderStream::with_capacity(reader, PIECE).err_into().chain(outcome).boxed()
}

/// What a copy did not write, and why.
#[derive(Default)]
pub(super) struct LeftOut {
    lines: Vec<String>,
    unnamed: usize,
    has_git: bool,
}

impl LeftOut {
    fn add(&mut self, path: &Path, what: &str) {
        if self.lines.len() < MAX_NAMED {
            self.lines.push(format!("left out {}: {what}", shown(path)));
        } else {
            self.unnamed += 1;
        }
    }

    fn add_git(&mut self, path: &Path) {
        self.has_git = true;
        self.add(path, "it could make git run the guest's code");
    }

    pub fn print(&self) {
        self.lines.iter().for_each(|line| print::aside(line));
        if self.unnamed > 0 {
            print::aside(&format!("left out {} more", self.unnamed));
        }
        if self.has_git {
            print::aside("to copy git's hooks and settings too, give --trust-git");
        }
    }
}

fn shown(path: &Path) -> String {
    let text = printable(&caisson_agent_protocol::escape_path(path));
    if text.len() > MAX_SHOWN { clip(text, MAX_SHOWN) + "…" } else { text }
}
