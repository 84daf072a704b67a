//! Bodies that arrive over HTTP/2.
//!
//! A window counts bytes, but each frame that waits costs some 250 more. So small frames are taken
//! out of `h2` and merged, and their share of the window is given back only when they are read.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::RecvStream;
use http::{HeaderMap, header};
use hyper::body::Frame;

use crate::body::Received;
use crate::limits;

/// A frame with fewer bytes is small.
const SMALL: usize = 4 << 10;

/// The bodies that one connection is receiving.
#[derive(Default)]
pub(crate) struct Inflows {
    open: RefCell<Vec<Weak<RefCell<Stream>>>>,
    /// How many have arrived since they were last merged.
    small_frames: Cell<usize>,
}

impl Inflows {
    /// The body that follows `headers`.
    pub fn receive(&self, headers: &HeaderMap, source: RecvStream) -> Received {
        if source.is_end_stream() {
            return Received::Empty;
        }
        // `h2` has checked that each is the same number, and holds the peer to it.
        let length = headers.get(header::CONTENT_LENGTH);
        let length = length.and_then(|it| it.to_str().ok()?.parse().ok());
        let stream = Stream { source, pieces: VecDeque::new(), last: Vec::new(), taken: 0 };
        let (stream, mut open) = (Rc::new(RefCell::new(stream)), self.open.borrow_mut());
        if open.len() == open.capacity() {
            open.retain(|it| it.strong_count() > 0);
        }
        open.push(Rc::downgrade(&stream));
        Received::Http2(Inflow { stream, length })
    }

    /// Notes a frame of `length` bytes that is not the last of its body.
    pub(super) fn count(&self, length: usize) {
        self.small_frames.update(|count| count + usize::from(length < SMALL));
    }

    /// Whether the connection must not be read until [`Inflows::merge`] has run.
    pub(super) fn must_merge(&self) -> bool {
        self.small_frames.get() >= limits::SMALL_FRAMES
    }

    /// Call it whenever the connection has been polled, with the same `cx`.
    pub fn merge(&self, cx: &mut Context<'_>) {
        if self.must_merge() {
            let open = self.open.borrow();
            open.iter().filter_map(Weak::upgrade).for_each(|it| it.borrow_mut().take_waiting());
            self.small_frames.set(0);
            cx.waker().wake_by_ref();
        }
    }
}

pub(crate) struct Inflow {
    stream: Rc<RefCell<Stream>>,
    /// Of the whole body, if its head gave one.
    pub length: Option<u64>,
}

struct Stream {
    source: RecvStream,
    /// Taken from `source`, and not yet read.
    pieces: VecDeque<Bytes>,
    /// Comes after `pieces`, and still grows.
    last: Vec<u8>,
    /// The bytes in both.
    taken: usize,
}

impl Inflow {
    pub fn is_over(&self) -> bool {
        let stream = self.stream.borrow();
        stream.taken == 0 && stream.source.is_end_stream()
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, h2::Error>> {
        let stream = &mut *self.stream.borrow_mut();
        let piece = match stream.next_taken() {
            Some(piece) => piece,
            None => match ready!(stream.source.poll_data(cx)) {
                Some(piece) => piece?,
                None => {
                    return stream.source.poll_trailers(cx).map_ok(|it| it.map(Frame::trailers));
                }
            },
        };
        // It fails only for a stream that has been reset, which the next read reports.
        let _ = stream.source.flow_control().release_capacity(piece.len());
        Poll::Ready(Ok(Some(Frame::data(piece))))
    }
}

impl Stream {
    fn take_waiting(&mut self) {
        // It asks only for what has arrived, so the reader's waker is never replaced.
        let cx = &mut Context::from_waker(Waker::noop());
        while self.source.flow_control().used_capacity() > self.taken
            && let Poll::Ready(Some(Ok(piece))) = self.source.poll_data(cx)
        {
            self.taken += piece.len();
            if piece.len() >= SMALL || self.last.len() >= SMALL {
                self.end_last();
            }
            if piece.len() >= SMALL {
                self.pieces.push_back(piece);
            } else {
                self.last.extend_from_slice(&piece);
            }
        }
    }

    fn end_last(&mut self) {
        if !self.last.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.last).into());
        }
    }

    fn next_taken(&mut self) -> Option<Bytes> {
        if self.pieces.is_empty() {
            self.end_last();
        }
        self.pieces.pop_front().inspect(|piece| self.taken -= piece.len())
    }
}
