//! Copies the link's frames to a reader as pcapng. A slow reader misses frames and stalls nothing.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::limits;

const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE_DESCRIPTION: u32 = 1;
const ENHANCED_PACKET: u32 = 6;

#[derive(Default)]
pub(crate) struct Capture(RefCell<Option<(Weak<Queue>, AbortHandle)>>);

#[derive(Default)]
struct Queue {
    blocks: RefCell<BytesMut>,
    filled: Notify,
}

impl Capture {
    /// Starts a capture, and ends the one before.
    pub fn start(&self, sink: OwnedFd) {
        let queue = Rc::new(Queue::default());
        // The byte order, version 1.0 and an unknown length; then Ethernet, and no cut-off.
        queue.push(SECTION_HEADER, &[0x1a2b_3c4d, 1, u32::MAX, u32::MAX], &[]);
        queue.push(INTERFACE_DESCRIPTION, &[1, 0], &[]);
        let weak = Rc::downgrade(&queue);
        let task = tokio::task::spawn_local(async move { queue.drain(sink).await });
        if let Some((_, earlier)) = self.0.replace(Some((weak, task.abort_handle()))) {
            earlier.abort();
        }
    }

    pub fn frame(&self, frame: &[u8]) {
        let Some(queue) = self.0.borrow().as_ref().and_then(|(queue, _)| queue.upgrade()) else {
            return;
        };
        let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let word = |value: u128| u32::try_from(value & u128::from(u32::MAX)).unwrap_or(0);
        let length = word(frame.len() as u128);
        queue.push(ENHANCED_PACKET, &[0, word(micros >> 32), word(micros), length, length], frame);
    }
}

impl Queue {
    fn push(&self, kind: u32, fields: &[u32], data: &[u8]) {
        let padding = data.len().next_multiple_of(4) - data.len();
        let length = 12 + 4 * fields.len() + data.len() + padding;
        let mut blocks = self.blocks.borrow_mut();
        if blocks.len() + length <= limits::CAPTURE_BYTES
            && let Ok(length) = u32::try_from(length)
        {
            [kind, length].iter().chain(fields).for_each(|word| blocks.put_u32_le(*word));
            blocks.put_slice(data);
            blocks.put_bytes(0, padding);
            blocks.put_u32_le(length);
            self.filled.notify_one();
        }
    }

    async fn drain(&self, sink: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&sink, true)?;
        // Only its readiness is used, so it may as well be a pipe.
        let sink = UnixStream::from_std(sink.into())?;
        loop {
            self.filled.notified().await;
            while !self.blocks.borrow().is_empty() {
                let write = || Ok(rustix::io::write(&sink, &self.blocks.borrow())?);
                let written = sink.async_io(Interest::WRITABLE, write).await?;
                self.blocks.borrow_mut().advance(written);
            }
        }
    }
}
