//! An endless stream of known bytes, so that gigabytes can be sent and checked without being held.

use std::io::{self, Read};
use std::sync::LazyLock;

/// A prime, so that no buffer's worth of bytes can be lost or repeated unseen.
const PERIOD: usize = 262_139;

static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(1), next).map(|state| state.to_be_bytes()[0]).take(PERIOD).collect()
});

/// Some of the stream from `offset` on: at least one byte, unless `most` is 0.
fn piece(offset: u64, most: u64) -> &'static [u8] {
    let rest = &BYTES[usize::try_from(offset % PERIOD as u64).unwrap()..];
    &rest[..rest.len().min(usize::try_from(most).unwrap())]
}

/// The first `length` bytes of the stream.
pub fn pieces(length: u64) -> impl Iterator<Item = &'static [u8]> + Send {
    (0..length).step_by(PERIOD).map(move |offset| piece(offset, length - offset))
}

/// Whether `bytes` are what the stream holds at `offset`.
pub fn matches(mut offset: u64, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        let expected = piece(offset, bytes.len() as u64);
        let Some(rest) = bytes.strip_prefix(expected) else { return false };
        (offset, bytes) = (offset + expected.len() as u64, rest);
    }
    true
}

/// Reads to the end and gives the length. Fails at the first byte that is not the stream's.
pub fn verify(mut from: impl Read) -> io::Result<u64> {
    let (mut buffer, mut offset) = (vec![0; 256 << 10], 0);
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(offset),
            length if matches(offset, &buffer[..length]) => offset += length as u64,
            _ => return Err(io::Error::other(format!("wrong bytes after offset {offset}"))),
        }
    }
}
