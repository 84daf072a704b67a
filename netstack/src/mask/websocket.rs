//! Masks secrets in the WebSocket frames that an upstream sends (RFC 6455, section 5).
//!
//! A message may be split into frames anywhere, with control frames between them, so its payloads
//! are masked as one stream. Frames keep their lengths unless bytes are held over to the next.

use bytes::{Buf, BufMut, Bytes};

use super::{MaskedStream, Masks};

const FINAL: u8 = 0x80;
const EXTENSION_BITS: u8 = 0x70;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0x00;
/// A frame up to this long is read whole. A longer one is passed on as several, as its bytes come.
const WHOLE_FRAME: u64 = 64 << 10;

/// The upstream used an extension or a masking key, behind which a secret could hide, or broke
/// the framing.
#[derive(Debug, PartialEq)]
pub(crate) struct Unreadable;

pub(crate) struct MaskedFrames {
    masks: Masks,
    message: MaskedStream,
    header: Vec<u8>,
    frame: Option<Frame>,
    payload: Vec<u8>,
}

struct Frame {
    first_byte: u8,
    left: u64,
}

impl MaskedFrames {
    pub fn new(masks: Masks) -> Self {
        let message = MaskedStream::new(masks.clone());
        Self { masks, message, header: Vec::new(), frame: None, payload: Vec::new() }
    }

    /// Takes bytes from the upstream, and adds to `output` those for the guest.
    pub fn push(&mut self, mut input: &[u8], output: &mut Vec<u8>) -> Result<(), Unreadable> {
        loop {
            while self.frame.is_none() {
                let Ok(byte) = input.try_get_u8() else { return Ok(()) };
                self.header.push(byte);
                self.frame = parse_header(&self.header)?;
            }
            let Some(mut frame) = self.frame.take() else { return Ok(()) };
            self.header.clear();
            let length = usize::try_from(frame.left).map_or(input.len(), |it| it.min(input.len()));
            self.payload.put((&mut input).take(length));
            frame.left -= length as u64;
            if frame.left == 0 {
                self.emit(frame.first_byte, output);
                continue;
            }
            if self.payload.len() as u64 >= WHOLE_FRAME {
                self.emit(frame.first_byte & !FINAL, output);
                frame.first_byte = frame.first_byte & FINAL | CONTINUATION;
            }
            self.frame = Some(frame);
            return Ok(());
        }
    }

    fn emit(&mut self, first_byte: u8, output: &mut Vec<u8>) {
        let payload = Bytes::from(std::mem::take(&mut self.payload));
        let (body, end) = if first_byte & CONTROL != 0 {
            (self.masks.mask(payload), Bytes::new())
        } else if first_byte & FINAL != 0 {
            (self.message.push(payload), self.message.finish())
        } else {
            (self.message.push(payload), Bytes::new())
        };
        let length = body.len() + end.len();
        output.push(first_byte);
        match (u8::try_from(length), u16::try_from(length)) {
            (Ok(short @ ..126), _) => output.push(short),
            (_, Ok(medium)) => output.extend([126].into_iter().chain(medium.to_be_bytes())),
            _ => output.extend([127].into_iter().chain((length as u64).to_be_bytes())),
        }
        output.put(body.chain(end));
    }
}

/// `None` while the header is incomplete.
fn parse_header(header: &[u8]) -> Result<Option<Frame>, Unreadable> {
    let (first_byte, left) = match *header {
        [first, second] if first & EXTENSION_BITS != 0 || second >= 0x80 => return Err(Unreadable),
        [first, second] if first & CONTROL != 0 && (second >= 126 || first & FINAL == 0) => {
            return Err(Unreadable);
        }
        [first, short @ ..126] => (first, short.into()),
        [first, 126, a, b] => (first, u16::from_be_bytes([a, b]).into()),
        [first, 127, a, b, c, d, e, f, g, h] => {
            (first, u64::from_be_bytes([a, b, c, d, e, f, g, h]))
        }
        _ => return Ok(None),
    };
    Ok(Some(Frame { first_byte, left }))
}
