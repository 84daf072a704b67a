//! The framing of the VMM's protocol and the agent's.
//!
//! A frame is three little-endian `u32`s (the sizes of its head and body, and how many descriptors
//! travel with it), a JSON head, and a body of raw bytes. The peer is not trusted: sizes are
//! checked before anything is allocated.

#![forbid(unsafe_code)]

pub mod descriptors;
#[cfg(feature = "tokio")]
pub mod stream;

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest head to or from an agent, or from a VMM: room for a command's arguments.
pub const MAX_HEAD: usize = 4 << 20;
/// The largest head from the daemon to a VMM: room for the largest policy with its secrets.
pub const MAX_DAEMON_HEAD: usize = 16 << 20;
/// The largest body. Longer data is sent as several frames.
pub const MAX_BODY: usize = 1 << 20;
/// The most descriptors in one frame. Linux passes at most 253 in a message.
pub const MAX_DESCRIPTORS: usize = 250;

const PREFIX: usize = 12;

/// Encodes a frame that `descriptors` descriptors will accompany.
pub fn encode(head: &impl Serialize, body: &[u8], descriptors: usize) -> io::Result<Vec<u8>> {
    encode_within(MAX_HEAD, head, body, descriptors)
}

fn encode_within(
    max_head: usize,
    head: &impl Serialize,
    body: &[u8],
    descriptors: usize,
) -> io::Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(PREFIX + 256 + body.len());
    frame.resize(PREFIX, 0);
    serde_json::to_writer(&mut frame, head)?;
    let sizes =
        Sizes { head: frame.len() - PREFIX, body: body.len(), descriptors }.checked(max_head)?;
    for (field, size) in frame.chunks_mut(4).zip([sizes.head, sizes.body, sizes.descriptors]) {
        field.copy_from_slice(&size.to_le_bytes()[..4]);
    }
    frame.extend_from_slice(body);
    Ok(frame)
}

/// Writes one frame to a blocking stream.
pub fn write(stream: &mut impl Write, head: &impl Serialize, body: &[u8]) -> io::Result<()> {
    stream.write_all(&encode(head, body, 0)?)
}

/// Reads one frame from a blocking stream. A closed stream is `UnexpectedEof`. A whole frame whose
/// head is not a `T` is `InvalidInput`, and the stream can still be read after it.
pub fn read<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut prefix = [0; PREFIX];
    stream.read_exact(&mut prefix)?;
    let sizes = Sizes::parse(prefix, MAX_HEAD)?;
    let (mut head, mut body) = (vec![0; sizes.head], vec![0; sizes.body]);
    stream.read_exact(&mut head)?;
    stream.read_exact(&mut body)?;
    Ok((decode(&head)?, body))
}

fn decode<T: DeserializeOwned>(head: &[u8]) -> io::Result<T> {
    serde_json::from_slice(head).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
}

#[derive(Debug)]
struct Sizes {
    head: usize,
    body: usize,
    descriptors: usize,
}

impl Sizes {
    fn parse(prefix: [u8; PREFIX], max_head: usize) -> io::Result<Self> {
        let fields = prefix.as_chunks::<4>().0;
        let field = |index: usize| u32::from_le_bytes(fields[index]) as usize;
        Self { head: field(0), body: field(1), descriptors: field(2) }.checked(max_head)
    }

    fn checked(self, max_head: usize) -> io::Result<Self> {
        if self.head > max_head || self.body > MAX_BODY || self.descriptors > MAX_DESCRIPTORS {
            let message = format!("a message is over the protocol's limits: {self:?}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_reads_back_as_it_was_written() {
        let frame = encode(&["a", "b"], b"\0\xff", 0).unwrap();
        let (head, body): (Vec<String>, _) = read(&mut &frame[..]).unwrap();
        assert_eq!((head, body), (vec!["a".into(), "b".into()], vec![0, 255]));
    }

    #[test]
    fn an_oversized_frame_is_refused_before_it_is_read() {
        let error = read::<u8>(&mut &[0xff; PREFIX][..]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[test]
    fn an_unknown_head_leaves_the_stream_readable() {
        let frames = [encode(&"new", b"x", 0).unwrap(), encode(&7, b"", 0).unwrap()].concat();
        let mut stream = &frames[..];
        assert_eq!(read::<u8>(&mut stream).unwrap_err().kind(), io::ErrorKind::InvalidInput);
        assert_eq!(read::<u8>(&mut stream).unwrap().0, 7);
    }
}
