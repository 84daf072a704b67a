//! Follows the frames of a connection before `h2` reads them (RFC 9113, section 4.1).
//!
//! It counts small frames for [`Inflows`], and shows the heads of the guest's requests to [`Paths`].
//! It counts those too: `h2` refuses a malformed or oversized request by itself and tells nobody,
//! so those that were counted and never served belong in the trace.

use std::cell::Cell;
use std::rc::Rc;

use super::paths::Paths;
use super::{FRAME_BYTES, Inflows};
use crate::limits;
use crate::wire::Stop;

const PREFACE: usize = 24;
const HEADER: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;
/// One more than `h2` takes for a head.
const HEAD_FRAMES: usize = 8;

pub(crate) struct Frames {
    inflows: Rc<Inflows>,
    requests: Option<Requests>,
    /// What is left of the current frame.
    left: usize,
}

struct Requests {
    opened: Rc<Cell<u64>>,
    last_stream: u32,
    paths: Paths,
}

#[derive(Clone, Copy)]
struct Header {
    length: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Header {
    fn read(bytes: &[u8]) -> Option<Self> {
        let [a, b, c, kind, flags, s, t, u, v] = *bytes.first_chunk()?;
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        Some(Self { length, kind, flags, stream: u32::from_be_bytes([s & 0x7f, t, u, v]) })
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

impl Frames {
    /// Adds each request to `opened`.
    pub fn of_guest(inflows: Rc<Inflows>, opened: Rc<Cell<u64>>) -> Self {
        let requests = Some(Requests { opened, last_stream: 0, paths: Paths::default() });
        Self { inflows, requests, left: PREFACE }
    }

    pub fn of_upstream(inflows: Rc<Inflows>) -> Self {
        Self { inflows, requests: None, left: 0 }
    }

    /// Tells how many of `bytes` pass as they are, and why the rest do not.
    pub fn read(&mut self, bytes: &[u8]) -> (usize, Option<Stop>) {
        let mut passed = 0;
        loop {
            let skipped = self.left.min(bytes.len() - passed);
            (passed, self.left) = (passed + skipped, self.left - skipped);
            let Some(rest @ [_, ..]) = bytes.get(passed..) else { return (passed, None) };
            match self.enter(rest) {
                Ok(length) => self.left = length,
                Err(stop) => return (passed, Some(stop)),
            }
        }
    }

    /// The length of the frame, or of the head, that `bytes` start with.
    fn enter(&mut self, bytes: &[u8]) -> Result<usize, Stop> {
        if self.inflows.must_merge() {
            return Err(Stop::Pause);
        }
        let header = Header::read(bytes).ok_or(Stop::Incomplete)?;
        match (header.kind, &mut self.requests) {
            (HEADERS, Some(requests)) => return requests.read(header, bytes),
            (DATA, _) if !header.has(END_STREAM) => {
                let padding = if header.has(PADDED) { 256 } else { 0 };
                self.inflows.count(header.length.saturating_sub(padding));
            }
            _ => {}
        }
        Ok(HEADER + header.length)
    }
}

impl Requests {
    /// Whatever is malformed passes, for `h2` to refuse.
    fn read(&mut self, first: Header, bytes: &[u8]) -> Result<usize, Stop> {
        let Some(length) = head_length(first, bytes)? else { return Ok(HEADER + first.length) };
        if first.stream > self.last_stream {
            self.last_stream = first.stream;
            self.opened.update(|count| count + 1);
        }
        let Some((payload, mut more)) = bytes.get(..length).and_then(payload) else {
            return Ok(length);
        };
        let Some((priority, mut block)) = fields(first, payload) else { return Ok(length) };
        let mut joined = Vec::new();
        if !more.is_empty() {
            joined.extend_from_slice(block);
            while let Some((fragment, rest)) = self::payload(more) {
                joined.extend_from_slice(fragment);
                more = rest;
            }
            block = &joined;
        }
        match self.paths.escape(block) {
            None => Ok(length),
            Some(block) if block.len() > limits::HTTP2_HEAD_BYTES => Err(Stop::TooLong),
            Some(block) => Err(Stop::Replace(length, frames(first, &[priority, &block].concat()))),
        }
    }
}

/// The length of the frames of the head that `bytes` start with, unless another frame cuts in.
fn head_length(first: Header, bytes: &[u8]) -> Result<Option<usize>, Stop> {
    let (mut header, mut length) = (first, 0);
    for _ in 0..HEAD_FRAMES {
        length += HEADER + header.length;
        if header.length > FRAME_BYTES as usize {
            return Ok(None);
        } else if length > limits::HTTP2_HEAD_BYTES {
            break;
        }
        let rest = bytes.get(length..).ok_or(Stop::Incomplete)?;
        if header.has(END_HEADERS) {
            return Ok(Some(length));
        }
        header = Header::read(rest).ok_or(Stop::Incomplete)?;
        if (header.kind, header.stream) != (CONTINUATION, first.stream) {
            return Ok(None);
        }
    }
    Err(Stop::TooLong)
}

/// The payload of the first of `frames`, and the other frames.
fn payload(frames: &[u8]) -> Option<(&[u8], &[u8])> {
    frames.get(HEADER..)?.split_at_checked(Header::read(frames)?.length)
}

/// The priority and the fields in the payload of a HEADERS frame.
fn fields(header: Header, mut payload: &[u8]) -> Option<(&[u8], &[u8])> {
    if header.has(PADDED) {
        let (padding, rest) = payload.split_first()?;
        payload = rest.get(..rest.len().checked_sub(usize::from(*padding))?)?;
    }
    payload.split_at_checked(if header.has(PRIORITY) { 5 } else { 0 })
}

/// The frames of a head that begins like `first`, and holds `payload`.
fn frames(first: Header, payload: &[u8]) -> Vec<u8> {
    let (mut frames, mut parts) = (Vec::new(), payload.chunks(FRAME_BYTES as usize).peekable());
    let mut start = [HEADERS, first.flags & (END_STREAM | PRIORITY)];
    while let Some(part) = parts.next() {
        let ([.., a, b, c], [kind, flags]) = (part.len().to_be_bytes(), start);
        let end = if parts.peek().is_none() { END_HEADERS } else { 0 };
        frames.extend([a, b, c, kind, flags | end].into_iter().chain(first.stream.to_be_bytes()));
        frames.extend_from_slice(part);
        start = [CONTINUATION, 0];
    }
    frames
}
