//! A TAP device as the gateway's link. Each frame has a virtio header, as on a guest's card.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use caisson_guest_link::Link;
use tokio::io::unix::AsyncFd;

const HEADER: usize = 10;
const NEEDS_CHECKSUM: u8 = 1;

pub(super) struct Tap(pub(super) AsyncFd<OwnedFd>);

impl Link for Tap {
    fn poll_receive(&mut self, cx: &mut Context<'_>, frame: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut header = [0; HEADER];
            let parts = &mut [IoSliceMut::new(&mut header), IoSliceMut::new(frame)];
            let mut ready = ready!(self.0.poll_read_ready(cx))?;
            if let Ok(length) = ready.try_io(|tap| Ok(rustix::io::readv(tap, parts)?)) {
                return Poll::Ready(length.map(|length| length - HEADER));
            }
        }
    }

    /// The kernel takes the frame during the call, so the device is never full.
    fn poll_send(&mut self, _: &mut Context<'_>, frame: &[u8]) -> Poll<io::Result<()>> {
        rustix::io::writev(&self.0, &[IoSlice::new(&header(frame)), IoSlice::new(frame)])?;
        Poll::Ready(Ok(()))
    }

    fn flush(&mut self) {}
}

/// The gateway leaves TCP and UDP checksums empty. Not every kernel's TAP device believes
/// `DATA_VALID`, but each skips the check of a packet whose checksum is still to be filled in.
fn header(frame: &[u8]) -> [u8; HEADER] {
    let (start, offset) = match frame {
        [_, _, _, _, _, _, _, _, _, _, _, _, 0x08, 0x00, ip @ ..] => match ip[9] {
            6 => (14 + (ip[0] & 0xf) * 4, 16),
            17 => (14 + (ip[0] & 0xf) * 4, 6),
            _ => return [0; HEADER],
        },
        _ => return [0; HEADER],
    };
    [NEEDS_CHECKSUM, 0, 0, 0, 0, 0, start, 0, offset, 0]
}
