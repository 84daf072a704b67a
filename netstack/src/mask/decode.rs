//! Decodes a compressed body that came although none was asked for, so that it can be masked.
//!
//! Output comes in bounded pieces and only as fast as the guest reads, whatever the ratio.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use flate2::{Decompress, FlushDecompress, Status};

const CHUNK_BYTES: usize = 32 << 10;

pub(crate) struct Decoder {
    format: Format,
    input: Bytes,
    is_started: bool,
}

enum Format {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    /// Servers send `deflate` both with zlib's header and without: the first byte tells.
    Deflate {
        inflater: Option<Decompress>,
        is_complete: bool,
    },
}

impl Decoder {
    /// A decoder for the content coding `name`, if there is one.
    pub fn new(name: &[u8]) -> Option<Self> {
        let format = match &name.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Format::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            b"deflate" => Format::Deflate { inflater: None, is_complete: false },
            _ => return None,
        };
        Some(Self { format, input: Bytes::new(), is_started: false })
    }

    /// Gives it more input, once [`Decoder::next`] has no more output.
    pub fn feed(&mut self, input: Bytes) {
        self.is_started |= !input.is_empty();
        self.input = input;
    }

    /// The next piece of output, or `None` when it needs input.
    pub fn next(&mut self) -> io::Result<Option<Bytes>> {
        let output = match &mut self.format {
            Format::Gzip(decoder) => {
                while !self.input.is_empty() && decoder.get_ref().len() < CHUNK_BYTES {
                    match decoder.write(&self.input)? {
                        0 => return Err(io::ErrorKind::InvalidData.into()),
                        taken => self.input.advance(taken),
                    }
                    decoder.flush()?;
                }
                std::mem::take(decoder.get_mut())
            }
            Format::Deflate { inflater, is_complete } => {
                if let (None, Some(first)) = (&inflater, self.input.first()) {
                    *inflater = Some(Decompress::new(first & 0x8f == 0x08));
                }
                let Some(inflater) = inflater else { return Ok(None) };
                let mut output = Vec::with_capacity(CHUNK_BYTES);
                while !*is_complete && output.is_empty() {
                    let before = inflater.total_in();
                    let status =
                        inflater.decompress_vec(&self.input, &mut output, FlushDecompress::None)?;
                    *is_complete = status == Status::StreamEnd;
                    match usize::try_from(inflater.total_in() - before) {
                        Ok(taken @ 1..) => self.input.advance(taken),
                        _ => break,
                    }
                }
                if output.is_empty() && !self.input.is_empty() {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                output
            }
        };
        Ok((!output.is_empty()).then(|| output.into()))
    }

    /// Fails if the input ended before the compressed stream did.
    pub fn finish(&mut self) -> io::Result<()> {
        match &mut self.format {
            _ if !self.is_started => Ok(()),
            Format::Gzip(decoder) => decoder.try_finish(),
            Format::Deflate { is_complete: true, .. } => Ok(()),
            Format::Deflate { .. } => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}
