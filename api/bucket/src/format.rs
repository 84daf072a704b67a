//! An object's name and its bytes: a header, then a frame for each MiB of the content.
//!
//! A frame is its length, and a chunk that is compressed and then encrypted. The nonce is the
//! chunk's number and the header is authenticated with each, so no chunk can be moved or left out.

use caisson_model::{Code, Error, Result};
use object_store::path::Path;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;

use crate::damage::damaged;

pub(crate) const CHUNK: u64 = 1 << 20;
pub(crate) const HEADER_BYTES: usize = 16;
/// A chunk that does not compress grows by far less than this allows.
const MAX_FRAME: u64 = CHUNK + CHUNK / 64;
const MAGIC: &[u8; 6] = b"CSNOBJ";
const VERSION: &[u8; 2] = b"01";
const ZSTD_LEVEL: i32 = 1;

/// One object's keys and length.
pub(crate) struct Format {
    naming: hmac::Key,
    cipher: LessSafeKey,
    /// Of the content, before compression.
    pub(crate) length: u64,
}

/// Two digits of the name make a folder, so that none grows huge in a `file://` bucket.
pub(crate) fn path(name: &str) -> Path {
    Path::from_iter(["objects", name.get(..2).unwrap_or(name), name])
}

impl Format {
    /// `key` must be used for no other object.
    pub(crate) fn new(key: &[u8], length: u64) -> Result<Self> {
        let derive = |purpose| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), purpose);
        let cipher = UnboundKey::new(&AES_256_GCM, derive(b"content").as_ref());
        Ok(Self {
            naming: hmac::Key::new(hmac::HMAC_SHA256, derive(b"name").as_ref()),
            cipher: LessSafeKey::new(cipher.map_err(|_| Error::internal("cannot make a key"))?),
            length,
        })
    }

    /// An empty object has one, so that it too is authenticated.
    pub(crate) fn chunks(&self) -> u64 {
        self.length.div_ceil(CHUNK).max(1)
    }

    pub(crate) fn chunk_length(&self, number: u64) -> usize {
        self.length.saturating_sub(number * CHUNK).min(CHUNK).try_into().unwrap_or(0)
    }

    /// The object is no larger than this.
    pub(crate) fn max_size(&self) -> u64 {
        HEADER_BYTES as u64 + self.chunks() * (4 + MAX_FRAME)
    }

    /// Gives the name, after it has been fed the SHA-256 of each chunk.
    pub(crate) fn namer(&self) -> hmac::Context {
        hmac::Context::with_key(&self.naming)
    }

    pub(crate) fn header(&self) -> Vec<u8> {
        [&MAGIC[..], VERSION, &self.length.to_le_bytes()].concat()
    }

    pub(crate) fn check_header(&self, header: &[u8]) -> Result<()> {
        let version = header.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk::<2>());
        match version {
            _ if header == self.header() => Ok(()),
            Some(newer) if newer > VERSION && newer.iter().all(u8::is_ascii_digit) => {
                Err(Error::new(Code::Corrupt, "it is from a newer caisson; upgrade caisson"))
            }
            _ => Err(damaged("its header is damaged")),
        }
    }

    pub(crate) fn frame(&self, number: u64, chunk: &[u8]) -> Result<Vec<u8>> {
        let mut body = zstd::bulk::compress(chunk, ZSTD_LEVEL)?;
        (self.cipher.seal_in_place_append_tag(nonce(number), Aad::from(self.header()), &mut body))
            .map_err(|_| Error::internal("cannot encrypt"))?;
        let length = u32::try_from(body.len()).map_err(Error::internal)?;
        Ok([&length.to_le_bytes()[..], &body].concat())
    }

    /// How many bytes follow the four that begin a frame.
    pub(crate) fn body_length(prefix: &[u8]) -> Result<usize> {
        let length = prefix.try_into().map(u32::from_le_bytes).ok();
        let length = length.filter(|&length| u64::from(length) <= MAX_FRAME);
        length.map(|length| length as usize).ok_or_else(|| damaged("it is damaged"))
    }

    /// The chunk in the `body` of a frame.
    pub(crate) fn chunk(&self, number: u64, body: &mut [u8]) -> Result<Vec<u8>> {
        let length = self.chunk_length(number);
        let opened = self.cipher.open_in_place(nonce(number), Aad::from(self.header()), body).ok();
        let chunk = opened.and_then(|compressed| zstd::bulk::decompress(compressed, length).ok());
        chunk.filter(|chunk| chunk.len() == length).ok_or_else(|| damaged("it is damaged"))
    }
}

fn nonce(number: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}
