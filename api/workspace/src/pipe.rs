//! Turns a writer that blocks into a request's body.

use std::io::{BufWriter, Write};

use caisson_model::{ByteStream, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};

const PIECE: usize = 256 << 10;

/// What `write` writes and flushes, and then its failure, if it has one.
pub fn written_by(write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> ByteStream {
    let (reader, writer) = tokio::io::duplex(PIECE);
    let mut out = BufWriter::with_capacity(PIECE, SyncIoBridge::new(writer));
    let writing = spawn_blocking(move || write(&mut out));
    let outcome = stream::once(async { writing.await?.map(|()| bytes::Bytes::new()) });
    ReaderStream::with_capacity(reader, PIECE).err_into().chain(outcome).boxed()
}
