//! A link in memory, and just enough of a guest's TCP to carry a byte stream over it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use caisson_guest_link::Link;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::Notify;

use crate::packet::{ACK, FIN, RST, SYN, Segment};

#[derive(Default)]
pub struct FakeLink {
    to_gateway: RefCell<VecDeque<Vec<u8>>>,
    /// By the guest's TCP port. All other frames are under 0.
    to_guest: RefCell<HashMap<u16, VecDeque<Vec<u8>>>>,
    arrived: Notify,
    gateway: Cell<Option<Waker>>,
    is_full: Cell<bool>,
    /// How often the gateway has woken.
    pub batches: Cell<u64>,
}

pub struct Card(pub Rc<FakeLink>);

impl Link for Card {
    fn poll_receive(&mut self, cx: &mut Context<'_>, room: &mut [u8]) -> Poll<io::Result<usize>> {
        self.0.gateway.set(Some(cx.waker().clone()));
        let Some(frame) = self.0.to_gateway.borrow_mut().pop_front() else { return Poll::Pending };
        room[..frame.len()].copy_from_slice(&frame);
        Poll::Ready(Ok(frame.len()))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, frame: &[u8]) -> Poll<io::Result<()>> {
        self.0.gateway.set(Some(cx.waker().clone()));
        if self.0.is_full.get() {
            return Poll::Pending;
        }
        let is_tcp = frame[12..14] == [8, 0] && frame[23] == 6;
        let port = if is_tcp { Segment::parse(frame).port } else { 0 };
        self.0.to_guest.borrow_mut().entry(port).or_default().push_back(frame.to_vec());
        Poll::Ready(Ok(()))
    }

    fn flush(&mut self) {
        self.0.batches.update(|batches| batches + 1);
        self.0.arrived.notify_waiters();
    }
}

impl FakeLink {
    pub fn send(&self, frame: Vec<u8>) {
        self.to_gateway.borrow_mut().push_back(frame);
        self.gateway.take().into_iter().for_each(Waker::wake);
    }

    pub fn set_full(&self, is_full: bool) {
        self.is_full.set(is_full);
        self.gateway.take().into_iter().for_each(Waker::wake);
    }

    pub fn unread(&self) -> usize {
        self.to_gateway.borrow().len()
    }

    pub fn take(&self, port: u16) -> Option<Vec<u8>> {
        self.to_guest.borrow_mut().get_mut(&port)?.pop_front()
    }

    pub async fn frame(&self, port: u16) -> Vec<u8> {
        loop {
            match self.take(port) {
                Some(frame) => return frame,
                None => self.arrived.notified().await,
            }
        }
    }

    pub async fn segment(&self, port: u16) -> Segment {
        Segment::parse(&self.frame(port).await)
    }

    /// Carries the connection that `accepted` opened. Tells whether the gateway reset it.
    pub async fn carry(self: Rc<Self>, accepted: Segment, mut user: DuplexStream) -> bool {
        let mut next = accepted.ack();
        let mut edge = accepted.acknowledged.wrapping_add(accepted.window.into());
        let (mut piece, mut is_sending, mut is_receiving) = (vec![0; 4000], true, true);
        self.send(next.frame());
        while is_sending || is_receiving {
            let room = edge.wrapping_sub(next.sequence).cast_signed().clamp(0, 4000);
            let room = &mut piece[..room.try_into().unwrap()];
            tokio::select! {
                biased;
                segment = self.segment(next.port) => {
                    if segment.flags & RST != 0 {
                        return true;
                    }
                    // A probe, which a socket that was closed answers with a reset.
                    if segment.flags & SYN != 0 {
                        if user.write(&[]).await.is_err() {
                            self.send(Segment { flags: RST, ..next }.frame());
                            return false;
                        }
                        continue;
                    }
                    edge = segment.acknowledged.wrapping_add(segment.window.into());
                    if segment.sequence == next.acknowledged && segment.end() != segment.sequence {
                        // A user that has gone misses nothing.
                        user.write_all(&segment.payload).await.ok();
                        next.acknowledged = segment.end();
                        self.send(next.frame());
                        if segment.flags & FIN != 0 {
                            user.shutdown().await.unwrap();
                            is_receiving = false;
                        }
                    }
                }
                length = user.read(room), if is_sending && !room.is_empty() => {
                    let payload = piece[..length.unwrap()].to_vec();
                    is_sending = !payload.is_empty();
                    let flags = if is_sending { ACK } else { ACK | FIN };
                    let segment = Segment { flags, payload, ..next.clone() };
                    self.send(segment.frame());
                    next.sequence = segment.end();
                }
            }
        }
        false
    }
}
