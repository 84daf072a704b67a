//! The network card. It has no thread of its own: the gateway takes frames from its rings, and
//! puts frames on them, through a [`Card`]. A frame is copied out before anybody looks at it.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use caisson_guest_link::{GUEST_MAC, Link, MTU};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::Sleep;
use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_MAC, VIRTIO_NET_F_MRG_RXBUF,
    VIRTIO_NET_F_MTU,
};
use virtio_queue::QueueT;

use crate::limiter::Limiter;
use crate::mmio::State;
use crate::ring::Chain;
use crate::{Device, Mmio, Ring, Transport};

const TO_GUEST: usize = 0;
const FROM_GUEST: usize = 1;
/// The size of `virtio_net_hdr_v1`.
const HEADER: usize = 12;
/// The header's flag that spares the guest from checking a checksum that nobody filled in.
const DATA_VALID: u8 = 2;
/// Anything shorter than an Ethernet header is no frame.
const MIN_FRAME: usize = 14;
/// The most malformed frames dropped before other tasks get a turn.
const DROPS_PER_TURN: usize = 64;

/// The network device, as the transport sees it.
#[derive(Debug)]
pub struct Net;

impl Device for Net {
    const ID: u32 = VIRTIO_ID_NET;
    const FEATURES: u64 = 1 << VIRTIO_NET_F_CSUM
        | 1 << VIRTIO_NET_F_GUEST_CSUM
        | 1 << VIRTIO_NET_F_MTU
        | 1 << VIRTIO_NET_F_MAC
        | 1 << VIRTIO_NET_F_MRG_RXBUF;
    // Linux offers buffers of a page at most, so the largest frame takes 17 of them or more.
    const RINGS: &[u16] = &[512, 256];
    type Saved = ();

    fn config(&self) -> Vec<u8> {
        [&GUEST_MAC[..], &[0; 4], &MTU.to_le_bytes()].concat()
    }

    fn serve(&mut self, _: &mut [Ring]) -> bool {
        false
    }

    fn save(&self) {}
}

/// The gateway's end of the network device.
pub struct Card {
    doorbell: AsyncFd<Doorbell>,
    device: Arc<Mmio<Net>>,
    directions: [Direction; 2],
    chains: Vec<Chain>,
}

struct Doorbell(Arc<Mmio<Net>>);

impl AsRawFd for Doorbell {
    fn as_raw_fd(&self) -> RawFd {
        self.0.doorbell().as_raw_fd()
    }
}

struct Direction {
    limiter: Option<Limiter>,
    throttle: Option<Pin<Box<Sleep>>>,
    waiting: Option<Waker>,
}

impl Card {
    /// Takes over the serving of `device`, at most at this rate each way. Needs a tokio runtime.
    pub fn new(device: Arc<Mmio<Net>>, bytes_per_second: Option<u64>) -> io::Result<Self> {
        let doorbell = Doorbell(Arc::clone(&device));
        #[allow(unsafe_code, reason = "tokio has no safe way to watch an eventfd")]
        // SAFETY: a device has one doorbell for life, and `Doorbell` keeps the device alive.
        let doorbell = unsafe { AsyncFd::register_with_interest(doorbell, Interest::READABLE) }?;
        let direction = |_| Direction {
            limiter: bytes_per_second.map(|rate| Limiter::new(rate, Instant::now())),
            throttle: None,
            waiting: None,
        };
        Ok(Self {
            doorbell,
            device,
            directions: std::array::from_fn(direction),
            chains: Vec::new(),
        })
    }

    /// Ready when it is worth looking at the ring `wanted` again.
    fn poll_doorbell(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<io::Result<()>> {
        let Poll::Ready(rung) = self.doorbell.poll_read_ready(cx) else {
            self.directions[wanted].waiting = Some(cx.waker().clone());
            return Poll::Pending;
        };
        rung?.clear_ready();
        // One doorbell serves both rings, and it may have been rung for the other.
        self.directions[wanted].waiting = None;
        self.directions[1 - wanted].waiting.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl Link for Card {
    fn poll_receive(&mut self, cx: &mut Context<'_>, frame: &mut [u8]) -> Poll<io::Result<usize>> {
        ready!(self.directions[FROM_GUEST].poll_allowed(cx));
        for _ in 0..DROPS_PER_TURN {
            let taken = receive_frame(&mut self.device.lock(), frame);
            match taken {
                Some(length) if length >= MIN_FRAME => {
                    self.directions[FROM_GUEST].charge(length);
                    return Poll::Ready(Ok(length));
                }
                Some(_) => self.flush(),
                None => ready!(self.poll_doorbell(cx, FROM_GUEST))?,
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, frame: &[u8]) -> Poll<io::Result<()>> {
        ready!(self.directions[TO_GUEST].poll_allowed(cx));
        while !send_frame(&mut self.device.lock(), &mut self.chains, frame) {
            ready!(self.poll_doorbell(cx, TO_GUEST))?;
        }
        self.directions[TO_GUEST].charge(frame.len());
        Poll::Ready(Ok(()))
    }

    fn flush(&mut self) {
        self.device.lock().announce();
    }
}

/// Copies out the guest's next frame, if there is one, and gives its length: 0 if it is malformed.
fn receive_frame(state: &mut State<Net>, frame: &mut [u8]) -> Option<usize> {
    if !state.is_live() {
        return None;
    }
    let ring = &mut state.rings[FROM_GUEST];
    let Chain { head, mut readable, .. } = ring.pop()?;
    // The header could only ask for a checksum, which nobody checks.
    let length = readable.skip(HEADER).and_then(|()| {
        let frame = frame.get_mut(..readable.remaining())?;
        readable.read(ring.memory(), frame).map(|()| frame.len())
    });
    ring.complete(head, 0);
    Some(length.unwrap_or(0))
}

/// Puts a frame in the guest's buffers, and says whether it is done with. It is dropped only if no
/// amount of waiting would make room.
fn send_frame(state: &mut State<Net>, chains: &mut Vec<Chain>, frame: &[u8]) -> bool {
    if !state.is_live() {
        return false;
    }
    let mut header = [0; HEADER];
    header[0] = if state.has_feature(VIRTIO_NET_F_GUEST_CSUM) { DATA_VALID } else { 0 };
    let merges = state.has_feature(VIRTIO_NET_F_MRG_RXBUF);
    let ring = &mut state.rings[TO_GUEST];
    let most = if merges { ring.queue.size() } else { 1 };

    let (mut count, mut room) = (0, 0);
    chains.clear();
    while room < HEADER + frame.len() {
        let chain = if count < most { ring.pop() } else { None };
        let Some(chain) = chain else {
            ring.unpop(count);
            // The guest makes room only once it hears of the frames that fill the ring.
            state.announce();
            return count == most;
        };
        count += 1;
        room += chain.writable.remaining();
        chains.push(chain);
    }

    header[10..].copy_from_slice(&count.to_le_bytes());
    let mut sources = [&header[..], frame];
    for Chain { head, mut writable, .. } in chains.drain(..) {
        let mut written = 0;
        for source in &mut sources {
            let piece;
            (piece, *source) = source.split_at(source.len().min(writable.remaining()));
            writable.write(ring.memory(), piece);
            written += piece.len();
        }
        ring.complete(head, written);
    }
    ring.publish();
    true
}

impl Direction {
    fn poll_allowed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(limiter) = &self.limiter else { return Poll::Ready(()) };
        if self.throttle.is_none() {
            let delay = limiter.delay(Instant::now());
            self.throttle = delay.map(|delay| Box::pin(tokio::time::sleep(delay)));
        }
        if let Some(throttle) = &mut self.throttle {
            ready!(throttle.as_mut().poll(cx));
            self.throttle = None;
        }
        Poll::Ready(())
    }

    fn charge(&mut self, bytes: usize) {
        if let Some(limiter) = &mut self.limiter {
            limiter.charge(bytes, Instant::now());
        }
    }
}
