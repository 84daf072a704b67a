//! Counts the requests in the bytes of an HTTP/2 connection (RFC 9113, section 4.1).
//!
//! The HTTP/2 library refuses a malformed or oversized request by itself, and tells nobody. Those
//! are the ones that were counted here and never served, and they belong in the trace too.

use std::cell::Cell;
use std::rc::Rc;

const PREFACE: usize = 24;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub(crate) struct Streams {
    opened: Rc<Cell<u64>>,
    last_stream: u32,
    /// The start of a frame's header.
    header: Vec<u8>,
    /// What is left of a frame's payload, and whether that completes a request's head.
    left: usize,
    opens: bool,
}

impl Streams {
    pub fn new(opened: Rc<Cell<u64>>) -> Self {
        Self { opened, last_stream: 0, header: Vec::new(), left: PREFACE, opens: false }
    }

    pub fn read(&mut self, mut bytes: &[u8]) {
        loop {
            let Some(rest) = bytes.get(self.left..) else { return self.left -= bytes.len() };
            self.left = 0;
            self.opened.update(|count| count + u64::from(std::mem::take(&mut self.opens)));
            let (part, rest) = rest.split_at(rest.len().min(9 - self.header.len()));
            self.header.extend_from_slice(part);
            let [a, b, c, kind, flags, s, t, u, v] = *self.header else { return };
            let stream = u32::from_be_bytes([s & 0x7f, t, u, v]);
            self.opens = matches!(kind, HEADERS | CONTINUATION)
                && flags & END_HEADERS != 0
                && stream > self.last_stream;
            if self.opens {
                self.last_stream = stream;
            }
            (self.left, bytes) = (u32::from_be_bytes([0, a, b, c]) as usize, rest);
            self.header.clear();
        }
    }
}
