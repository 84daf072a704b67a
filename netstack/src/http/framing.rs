//! Finds HTTP/1 requests that give both `Content-Length` and `Transfer-Encoding`.
//!
//! hyper hides the length of such a request and reads it as chunked. That is safe, since the
//! request is written anew, but it is to be refused. So this follows the bytes that hyper reads,
//! just far enough to know where each head is. It can only add refusals.

use std::cell::Cell;
use std::rc::Rc;

/// The start of a line that is kept: enough for these headers' names and a number.
const KEPT: usize = 96;

pub(crate) struct Framing {
    state: State,
    line: Vec<u8>,
    heads: u64,
    first_ambiguous: Rc<Cell<Option<u64>>>,
}

#[derive(Clone, Copy)]
enum State {
    RequestLine,
    Headers {
        length: Option<u64>,
        is_chunked: bool,
    },
    Body(u64),
    ChunkSize,
    /// With the line break after it.
    Chunk(u64),
    Trailers,
}

impl Framing {
    /// Sets `first_ambiguous` to the number of that request, counting from 0.
    pub fn new(first_ambiguous: Rc<Cell<Option<u64>>>) -> Self {
        Self { state: State::RequestLine, line: Vec::new(), heads: 0, first_ambiguous }
    }

    pub fn read(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let taken = match &mut self.state {
                State::Body(left) | State::Chunk(left) => {
                    let taken =
                        usize::try_from(*left).map_or(bytes.len(), |it| it.min(bytes.len()));
                    *left -= taken as u64;
                    taken
                }
                _ => {
                    let end = memchr::memchr(b'\n', bytes);
                    let length = end.unwrap_or(bytes.len());
                    let kept = length.min(KEPT - self.line.len());
                    self.line.extend_from_slice(bytes.get(..kept).unwrap_or_default());
                    if end.is_some() {
                        self.state = self.after_line();
                        self.line.clear();
                    }
                    length + 1
                }
            };
            bytes = bytes.get(taken..).unwrap_or_default();
            match self.state {
                State::Body(0) => self.state = State::RequestLine,
                State::Chunk(0) => self.state = State::ChunkSize,
                _ => {}
            }
        }
    }

    fn after_line(&mut self) -> State {
        let line = self.line.trim_ascii_end();
        match self.state {
            State::RequestLine | State::Trailers if line.is_empty() => State::RequestLine,
            State::RequestLine => State::Headers { length: None, is_chunked: false },
            State::Headers { length, is_chunked } if line.is_empty() => {
                if is_chunked && length.is_some() {
                    self.first_ambiguous.update(|first| first.or(Some(self.heads)));
                }
                self.heads += 1;
                if is_chunked { State::ChunkSize } else { State::Body(length.unwrap_or(0)) }
            }
            State::Headers { length, is_chunked } => State::Headers {
                length: value(line, b"content-length:").map(|text| number(text, 10)).or(length),
                is_chunked: is_chunked || value(line, b"transfer-encoding:").is_some(),
            },
            State::ChunkSize => match number(line, 16) {
                0 => State::Trailers,
                size => State::Chunk(size.saturating_add(2)),
            },
            unchanged => unchanged,
        }
    }
}

fn value<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(value.trim_ascii_start())
}

fn number(text: &[u8], radix: u32) -> u64 {
    let digits = text.iter().map_while(|byte| char::from(*byte).to_digit(radix));
    digits.fold(0, |sum, digit| sum.saturating_mul(radix.into()).saturating_add(digit.into()))
}
