//! Keeps what has left of a request's body until the response begins, since an HTTP/2 upstream may
//! yet say that it never began the request. The pieces are shared, not copied.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use hyper::body::Frame;

use super::head;
use crate::gateway::Core;
use crate::limits;

/// A smaller piece counts as this much, for the buffer that it keeps alive.
const LEAST_PIECE: usize = 4 << 10;

pub(super) struct Replay {
    core: Rc<Core>,
    /// All that has left on this attempt, or `None` if that is not known.
    sent: Option<Vec<Frame<Bytes>>>,
    /// Left on an earlier attempt, and not yet on this one.
    to_resend: VecDeque<Frame<Bytes>>,
    /// Its share of the sandbox's limit.
    bytes: usize,
}

impl Replay {
    pub fn new(core: Rc<Core>) -> Self {
        Self { core, sent: Some(Vec::new()), to_resend: VecDeque::new(), bytes: 0 }
    }

    /// Notes a frame that leaves for the first time.
    pub fn keep(&mut self, frame: &Frame<Bytes>) {
        let Some(sent) = &mut self.sent else { return };
        let size = frame.data_ref().map(Bytes::len);
        let size = size.or_else(|| frame.trailers_ref().map(head::headers_size));
        let (size, all) = (size.unwrap_or(0).max(LEAST_PIECE), &self.core.upstreams.replay_bytes);
        if self.bytes + size > limits::REPLAY_BYTES || all.get() + size > limits::ALL_REPLAY_BYTES {
            return self.stop();
        }
        sent.push(share(frame));
        self.bytes += size;
        all.update(|all| all + size);
    }

    /// Starts another attempt. Tells whether it can have the whole body.
    pub fn rewind(&mut self) -> bool {
        let Some(sent) = &mut self.sent else { return false };
        sent.drain(..).rev().for_each(|frame| self.to_resend.push_front(frame));
        true
    }

    pub fn has_more(&self) -> bool {
        !self.to_resend.is_empty()
    }

    /// The next frame that is to leave again.
    pub fn next(&mut self) -> Option<Frame<Bytes>> {
        let frame = self.to_resend.pop_front()?;
        match &mut self.sent {
            Some(sent) => sent.push(share(&frame)),
            None => self.stop(),
        }
        Some(frame)
    }

    /// Makes this attempt the last.
    pub fn stop(&mut self) {
        self.sent = None;
        if self.to_resend.is_empty() {
            let bytes = std::mem::take(&mut self.bytes);
            self.core.upstreams.replay_bytes.update(|all| all - bytes);
        }
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.to_resend.clear();
        self.stop();
    }
}

fn share(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.data_ref() {
        Some(data) => Frame::data(data.clone()),
        None => Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default()),
    }
}
