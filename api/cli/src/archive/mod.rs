//! Local files for a guest, each of them whole; and a guest's tar, which is hostile, as local files.

mod left_out;
#[cfg(test)]
mod tests;
mod unpack;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use caisson_files::{PackError, WholeFile, is_kernel_made, open_folder};
use caisson_model::{ByteStream, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};

pub(crate) use self::left_out::LeftOut;
pub(crate) use self::unpack::unpack;
use crate::local::{PIECE, about};

/// A tar of what `folder` holds. Symbolic links stay links.
pub(crate) fn pack(folder: PathBuf) -> ByteStream {
    written_by(move |out| {
        let (handle, mut left_out) = (open_folder(&folder), LeftOut::default());
        let note = |path: &Path, what: &str| left_out.add(path, what);
        let packed = caisson_files::pack(&handle.map_err(about(&folder))?, ".".as_ref(), out, note);
        left_out.print();
        packed.map_err(|PackError { member, cause }| about(&folder.join(member))(cause))
    })
}

/// A file as it is now, or all that comes from a pipe or a device.
pub(crate) fn whole_file(path: PathBuf) -> ByteStream {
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
