//! A blob on the host's disk: a whole file, or a stretch of an archive.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use caisson_model::{ByteStream, Code, Error, Result};
use futures_util::stream::{StreamExt, TryStreamExt, try_unfold};
use tokio::task::spawn_blocking;

use super::digest::Digest;
use super::document;

const PIECE: usize = 1 << 20;
/// The disk of an image with no layers: the journal, the inodes, and room for small files.
const LEAST_DISK_MIB: u64 = 256;
/// The disk that a layer is given for each of its bytes. Root file systems compress about threefold.
const PLAIN_GROWTH: u64 = 2;
const COMPRESSED_GROWTH: u64 = 5;

/// The file stays open, so it may leave the cache while it is in use.
#[derive(Clone)]
pub(super) struct Layer {
    pub file: Arc<File>,
    pub offset: u64,
    pub size: u64,
}

impl Layer {
    pub fn bytes(&self) -> ByteStream {
        let next = async |rest: Self| {
            if rest.size == 0 {
                return Ok(None);
            }
            let (piece, rest) = spawn_blocking(move || (rest.start(PIECE), rest)).await?;
            let piece = piece?;
            let taken = piece.len() as u64;
            let rest = Self { offset: rest.offset + taken, size: rest.size - taken, ..rest };
            Ok(Some((Bytes::from(piece), rest)))
        };
        try_unfold(self.clone(), next).boxed()
    }

    /// Its first bytes, up to `most`.
    pub fn start(&self, most: usize) -> Result<Vec<u8>> {
        let mut piece = vec![0; usize::try_from(self.size).unwrap_or(most).min(most)];
        match self.file.read_exact_at(&mut piece, self.offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(Error::new(Code::Corrupt, "the file is cut short"))
            }
            read => Ok(read.map(|()| piece)?),
        }
    }

    /// All of it, if it is small enough to be an image's JSON.
    pub fn whole(&self) -> Result<Vec<u8>> {
        document::check_size(self.size)?;
        self.start(usize::MAX)
    }

    /// The same, if it has this digest.
    pub async fn document(self, digest: &Digest) -> Result<Vec<u8>> {
        let bytes = spawn_blocking(move || self.whole()).await??;
        digest.verify(&bytes).map(|()| bytes)
    }

    pub async fn verify(&self, digest: &Digest) -> Result<()> {
        let (mut hasher, mut bytes) = (digest.hasher(), self.bytes());
        while let Some(piece) = bytes.try_next().await? {
            hasher.update(&piece);
        }
        digest.check(hasher)
    }

    /// Reads all of it. This blocks.
    pub fn digest(&self) -> Result<Digest> {
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(self.offset))?;
        Ok(Digest::of_all(file.take(self.size))?)
    }

    pub fn is_compressed(&self) -> Result<bool> {
        Ok(matches!(
            self.start(4)?[..],
            [0x1f, 0x8b, 8, _] | [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]
        ))
    }
}

/// A disk that most likely holds `layers`. What they leave empty costs the host nothing.
pub(super) fn disk_mib(layers: &[Layer]) -> Result<u32> {
    let mut bytes = 0_u64;
    for layer in layers {
        let growth = if layer.is_compressed()? { COMPRESSED_GROWTH } else { PLAIN_GROWTH };
        bytes = bytes.saturating_add(layer.size.saturating_mul(growth));
    }
    // ext4 grows by whole groups of this size.
    let mib = (LEAST_DISK_MIB + (bytes >> 20)).next_multiple_of(128);
    Ok(mib.try_into().unwrap_or(u32::MAX))
}
