//! The socket device: streams that the host opens to ports of the guest.
//!
//! The guest can open none: its requests are reset, so nothing on the host listens to it.

mod connection;
mod packet;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::VIRTIO_ID_VSOCK;
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};

use self::connection::Connection;
use self::packet::{GUEST_CID, HEADER, Header, MAX_PAYLOAD, RESET};
use crate::ring::Chain;
use crate::{Device, Memory, Mmio, RestoreError, Ring};

/// The most connections at once.
pub const MAX_CONNECTIONS: usize = 1024;
/// A stray packet gets no reset while this many wait for the guest to take them.
const MAX_RESETS: usize = 1024;
/// The most packets each way, and the most sockets' events, before other devices get a turn.
const BATCH: usize = 128;

const TO_GUEST: usize = 0;
const FROM_GUEST: usize = 1;

/// The socket device.
#[derive(Debug)]
pub struct Vsock {
    /// By the host's port.
    connections: BTreeMap<u32, Connection>,
    /// The connections that may have something for the guest, served in turn.
    send_queue: VecDeque<u32>,
    /// The host's and the guest's port of each reset that the guest is owed.
    resets: VecDeque<(u32, u32)>,
    last_port: u32,
    sockets: Epoll,
    buffer: Vec<u8>,
    is_closed: bool,
}

/// What a snapshot keeps of the socket device: no bytes, only what it takes to end each stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedVsock {
    last_port: u32,
    resets: Vec<(u32, u32)>,
}

impl Mmio<Vsock> {
    /// Joins `socket` to a port of the guest, as soon as the guest runs. The socket is closed if
    /// the guest refuses, or there are [`MAX_CONNECTIONS`] already.
    pub fn connect(&self, socket: OwnedFd, port: u32) {
        self.with(|vsock| vsock.connect(socket, port));
        self.ring_doorbell();
    }

    /// Closes every socket, and each later one: the guest has ended, and will never answer.
    pub fn close(&self) {
        self.with(|vsock| {
            vsock.is_closed = true;
            vsock.connections.clear();
            vsock.send_queue.clear();
        });
    }
}

impl Vsock {
    /// A device with no connections.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            connections: BTreeMap::new(),
            send_queue: VecDeque::new(),
            resets: VecDeque::new(),
            last_port: 0,
            sockets: Epoll::new()?,
            buffer: vec![0; MAX_PAYLOAD],
            is_closed: false,
        })
    }

    fn connect(&mut self, socket: OwnedFd, guest_port: u32) {
        if self.is_closed || self.connections.len() >= MAX_CONNECTIONS {
            return;
        }
        // Ports are not soon used again, after a restore either: the guest may still hold the
        // other end of an old stream. The last number means "any port".
        loop {
            self.last_port = self.last_port.wrapping_add(1) % u32::MAX;
            if !self.connections.contains_key(&self.last_port) {
                break;
            }
        }
        let port = self.last_port;
        let events = EventSet::IN | EventSet::OUT | EventSet::EDGE_TRIGGERED;
        let watch = EpollEvent::new(events, port.into());
        if self.sockets.ctl(ControlOperation::Add, socket.as_raw_fd(), watch).is_ok() {
            self.connections.insert(port, Connection::new(socket, guest_port));
            self.close_or_queue(port);
        }
    }

    /// After something has happened to a connection: closes it, or queues it to send.
    fn close_or_queue(&mut self, port: u32) {
        let Some(connection) = self.connections.get_mut(&port) else { return };
        if connection.is_over() {
            if connection.needs_reset() {
                self.resets.push_back((port, connection.guest_port));
            }
            if connection.is_queued {
                self.send_queue.retain(|waiting| *waiting != port);
            }
            self.connections.remove(&port);
        } else if !std::mem::replace(&mut connection.is_queued, true) {
            self.send_queue.push_back(port);
        }
    }

    fn watch_sockets(&mut self) -> bool {
        let mut events = [EpollEvent::default(); BATCH];
        let count = self.sockets.wait(0, &mut events).unwrap_or(0);
        for event in &events[..count] {
            let Ok(port) = u32::try_from(event.data()) else { continue };
            if let Some(connection) = self.connections.get_mut(&port) {
                let happened = EventSet::from_bits_truncate(event.events());
                let hung_up = happened.intersects(EventSet::HANG_UP | EventSet::ERROR);
                connection.wake(happened.contains(EventSet::IN), hung_up);
                self.close_or_queue(port);
            }
        }
        count == BATCH
    }

    fn receive_packets(&mut self, ring: &mut Ring) -> bool {
        for _ in 0..BATCH {
            let Some(mut chain) = ring.pop() else { return false };
            self.receive_packet(ring.memory(), &mut chain);
            ring.complete(chain.head, 0);
        }
        true
    }

    /// A packet that is malformed is dropped.
    fn receive_packet(&mut self, memory: &Memory, chain: &mut Chain) -> Option<()> {
        let mut header = [0; HEADER];
        chain.readable.read(memory, &mut header)?;
        let header = Header::decode(&header)?;
        let payload = self.buffer.get_mut(..header.length as usize)?;
        chain.readable.read(memory, payload)?;
        match self.connections.get_mut(&header.host_port) {
            Some(known) if known.guest_port == header.guest_port && known.is_announced() => {
                known.receive(&header, payload);
                self.close_or_queue(header.host_port);
            }
            _ if header.operation == RESET || self.resets.len() >= MAX_RESETS => {}
            _ => self.resets.push_back((header.host_port, header.guest_port)),
        }
        Some(())
    }

    fn send_packets(&mut self, ring: &mut Ring) -> bool {
        for _ in 0..BATCH {
            if self.resets.is_empty() && self.send_queue.is_empty() {
                return false;
            }
            let Some(mut chain) = ring.pop() else { return false };
            match self.send_packet(ring.memory(), &mut chain) {
                Some(written) => ring.complete(chain.head, written),
                None => ring.unpop(1),
            }
        }
        true
    }

    /// Says how much was written, or nothing if the chain is left unused.
    fn send_packet(&mut self, memory: &Memory, chain: &mut Chain) -> Option<usize> {
        let Some(room @ 1..) = chain.writable.remaining().checked_sub(HEADER) else {
            return Some(0);
        };
        if let Some((host_port, guest_port)) = self.resets.pop_front() {
            let header = Header { host_port, guest_port, operation: RESET, ..Header::default() };
            chain.writable.write(memory, &header.encode());
            return Some(HEADER);
        }
        let host_port = self.send_queue.pop_front()?;
        let connection = self.connections.get_mut(&host_port)?;
        connection.is_queued = false;
        let (header, payload) = connection.next_packet(room, &mut self.buffer)?;
        chain.writable.write(memory, &Header { host_port, ..header }.encode());
        chain.writable.write(memory, payload);
        let written = HEADER + payload.len();
        self.close_or_queue(host_port);
        Some(written)
    }
}

impl Device for Vsock {
    const ID: u32 = VIRTIO_ID_VSOCK;
    const FEATURES: u64 = 0;
    // The third is for events, of which none is ever sent.
    const RINGS: &[u16] = &[128, 128, 8];
    type Saved = SavedVsock;

    fn config(&self) -> Vec<u8> {
        GUEST_CID.to_le_bytes().to_vec()
    }

    fn serve(&mut self, rings: &mut [Ring]) -> bool {
        self.watch_sockets()
            | self.receive_packets(&mut rings[FROM_GUEST])
            | self.send_packets(&mut rings[TO_GUEST])
    }

    fn wakeup_fd(&self) -> Option<RawFd> {
        Some(self.sockets.as_raw_fd())
    }

    fn reset(&mut self) {
        // A driver begins with a reset, and the daemon may have connected before that.
        self.connections.retain(|_, connection| !connection.is_announced());
        self.send_queue.retain(|port| self.connections.contains_key(port));
        self.resets.clear();
    }

    fn save(&self) -> SavedVsock {
        let known = self.connections.iter().filter(|(_, connection)| connection.is_announced());
        let known = known.map(|(port, connection)| (*port, connection.guest_port));
        SavedVsock {
            last_port: self.last_port,
            resets: self.resets.iter().copied().chain(known).collect(),
        }
    }

    /// Resets each stream by itself. The guest would handle a reset of the whole transport on
    /// another ring, in no order with new connections, and could end those too.
    fn restore(&mut self, saved: &SavedVsock) -> Result<(), RestoreError> {
        if saved.resets.len() > 2 * (MAX_RESETS + MAX_CONNECTIONS) {
            return Err(RestoreError("the number of vsock connections"));
        }
        self.last_port = saved.last_port;
        self.resets = saved.resets.iter().copied().collect();
        Ok(())
    }
}
