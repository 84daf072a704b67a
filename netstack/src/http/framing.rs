//! Follows the guest's HTTP/1 before hyper reads it, just far enough to know where each head is.
//!
//! hyper hides the length of a request that gives both `Content-Length` and `Transfer-Encoding`,
//! and reads it as chunked. That is safe, since the request is written anew, but it is to be
//! refused, so it is found here. And a target that hyper would refuse is percent-encoded. What
//! hyper makes of the result is what is judged and sent.

use std::cell::Cell;
use std::rc::Rc;

use caisson_policy::escape_target;

use crate::limits;
use crate::wire::Stop;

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

    /// Tells how many of `bytes` pass as they are, and why the rest do not.
    pub fn read(&mut self, bytes: &[u8]) -> (usize, Option<Stop>) {
        let mut passed = 0;
        while let Some(rest @ [_, ..]) = bytes.get(passed..) {
            let starts_request = matches!(self.state, State::RequestLine) && self.line.is_empty();
            let stop = starts_request.then(|| escape_line(rest)).flatten();
            let taken = if matches!(stop, Some(Stop::Incomplete)) { 0 } else { self.take(rest) };
            if stop.is_some() {
                return (passed, stop);
            }
            passed += taken;
        }
        (passed, None)
    }

    /// Takes what `bytes` hold of the current line, body or chunk, and gives its length.
    fn take(&mut self, bytes: &[u8]) -> usize {
        let taken = match &mut self.state {
            State::Body(left) | State::Chunk(left) => {
                let taken = usize::try_from(*left).map_or(bytes.len(), |it| it.min(bytes.len()));
                *left -= taken as u64;
                taken
            }
            _ => {
                let end = memchr::memchr(b'\n', bytes);
                let kept = end.unwrap_or(bytes.len()).min(KEPT - self.line.len());
                self.line.extend_from_slice(bytes.get(..kept).unwrap_or_default());
                if end.is_some() {
                    self.state = self.after_line();
                    self.line.clear();
                }
                end.map_or(bytes.len(), |end| end + 1)
            }
        };
        match self.state {
            State::Body(0) => self.state = State::RequestLine,
            State::Chunk(0) => self.state = State::ChunkSize,
            _ => {}
        }
        taken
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

/// Why the request line that `bytes` start with does not pass as it is. What is plainly no request
/// line passes, so that hyper refuses it at once.
fn escape_line(bytes: &[u8]) -> Option<Stop> {
    let mut method = bytes.iter().take_while(|byte| **byte != b' ');
    if !method.all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)) {
        return None;
    }
    let Some(end) = memchr::memchr(b'\n', bytes) else {
        return (bytes.len() <= limits::HEAD_BYTES as usize).then_some(Stop::Incomplete);
    };
    let line = bytes.get(..=end)?;
    let (method, rest) = line.split_at(memchr::memchr(b' ', line)?);
    Some(Stop::Replace(line.len(), [method, escape_target(rest)?.as_bytes()].concat()))
}

fn value<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(value.trim_ascii_start())
}

fn number(text: &[u8], radix: u32) -> u64 {
    let digits = text.iter().map_while(|byte| char::from(*byte).to_digit(radix));
    digits.fold(0, |sum, digit| sum.saturating_mul(radix.into()).saturating_add(digit.into()))
}
