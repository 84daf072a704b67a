//! One vsock stream, joined to a socket of the daemon's, with credit and half-close both ways.

use std::collections::VecDeque;
use std::num::Wrapping;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, shutdown};

use super::packet::*;

/// The most of a guest's bytes that are held for one connection.
const WINDOW: u32 = 128 << 10;
/// The guest is told of new room once there is this much.
const CREDIT_STEP: u32 = WINDOW / 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// The guest has not heard of it.
    Unannounced,
    Requested,
    Open,
    /// The guest has reset it. What it sent before is still delivered.
    Reset,
    /// The guest broke the protocol.
    Broken,
}

#[derive(Debug)]
pub struct Connection {
    socket: OwnedFd,
    pub guest_port: u32,
    phase: Phase,
    /// The socket may have bytes, or its end, to read.
    readable: bool,
    /// It is in the device's line of those that may have something to send.
    pub is_queued: bool,

    to_guest: Vec<u8>,
    /// How much of `to_guest` has gone.
    delivered: usize,
    sent: Wrapping<u32>,
    guest_window: u32,
    guest_forwarded: Wrapping<u32>,

    to_host: VecDeque<u8>,
    forwarded: Wrapping<u32>,
    forwarded_told: Wrapping<u32>,
    credit_requested: bool,

    /// The shutdown flags of each side, and those that the other has been told.
    guest_closed: u32,
    host_closed: u32,
    host_closed_told: u32,
    guest_end_told: bool,
}

impl Connection {
    pub fn new(socket: OwnedFd, guest_port: u32) -> Self {
        Self {
            socket,
            guest_port,
            phase: Phase::Unannounced,
            readable: true,
            is_queued: false,
            to_guest: Vec::new(),
            delivered: 0,
            sent: Wrapping(0),
            guest_window: 0,
            guest_forwarded: Wrapping(0),
            to_host: VecDeque::new(),
            forwarded: Wrapping(0),
            forwarded_told: Wrapping(0),
            credit_requested: false,
            guest_closed: 0,
            host_closed: 0,
            host_closed_told: 0,
            guest_end_told: false,
        }
    }

    pub fn is_announced(&self) -> bool {
        self.phase != Phase::Unannounced
    }

    /// Whether nothing more can cross it.
    pub fn is_over(&self) -> bool {
        self.phase == Phase::Broken
            || self.host_closed_told == NEITHER
            || self.guest_closed == NEITHER && self.to_host.is_empty()
    }

    /// Whether the guest waits for a reset to close its end.
    pub fn needs_reset(&self) -> bool {
        self.phase != Phase::Reset && self.host_closed_told != NEITHER
    }

    /// The socket's readiness has changed.
    pub fn wake(&mut self, readable: bool, hung_up: bool) {
        self.readable |= readable || hung_up;
        if hung_up {
            self.host_closed |= NO_RECEIVE;
        }
        self.drain();
    }

    /// Takes a packet from the guest.
    pub fn receive(&mut self, header: &Header, payload: &[u8]) {
        self.guest_window = header.window;
        self.guest_forwarded = Wrapping(header.forwarded);
        match (self.phase, header.operation) {
            (Phase::Reset, _) | (Phase::Open, CREDIT_UPDATE) => {}
            (_, RESET) => (self.phase, self.guest_closed) = (Phase::Reset, NEITHER),
            (Phase::Requested, RESPONSE) => self.phase = Phase::Open,
            (Phase::Open, CREDIT_REQUEST) => self.credit_requested = true,
            (Phase::Open, DATA) if self.to_host.len() + payload.len() <= WINDOW as usize => {
                let taken = if self.to_host.is_empty() { self.forward(payload) } else { 0 };
                self.to_host.extend(&payload[taken..]);
            }
            (Phase::Open, SHUTDOWN) => {
                self.guest_closed |= header.flags & NEITHER;
                if header.flags & NO_RECEIVE != 0 {
                    let _ = shutdown(&self.socket, Shutdown::Read);
                }
                self.drain();
            }
            _ => self.phase = Phase::Broken,
        }
    }

    /// The next packet for the guest, if there is one, with at most `room` bytes of payload.
    /// `buffer` is for reading into.
    pub fn next_packet(&mut self, room: usize, buffer: &mut [u8]) -> Option<(Header, &[u8])> {
        let mut header =
            Header { guest_port: self.guest_port, window: WINDOW, ..Header::default() };
        let start = match self.phase {
            Phase::Unannounced => {
                (self.phase, header.operation) = (Phase::Requested, REQUEST);
                return Some((header, &[]));
            }
            Phase::Open => {
                self.fill(buffer);
                self.delivered
            }
            _ => return None,
        };
        let credit = self.guest_window.saturating_sub((self.sent - self.guest_forwarded).0);
        header.length = u32::try_from(room.min(self.to_guest.len() - start)).ok()?.min(credit);
        if header.length > 0 {
            header.operation = DATA;
            self.sent += header.length;
            self.delivered += header.length as usize;
        } else if self.host_closed != self.host_closed_told {
            (header.operation, header.flags) = (SHUTDOWN, self.host_closed);
            self.host_closed_told = self.host_closed;
        } else if self.credit_requested || (self.forwarded - self.forwarded_told).0 >= CREDIT_STEP {
            header.operation = CREDIT_UPDATE;
        } else {
            return None;
        }
        header.forwarded = self.forwarded.0;
        (self.forwarded_told, self.credit_requested) = (self.forwarded, false);
        Some((header, &self.to_guest[start..self.delivered]))
    }

    /// Reads from the socket, once all that was read before has gone.
    fn fill(&mut self, buffer: &mut [u8]) {
        let unwanted = self.guest_closed & NO_RECEIVE != 0;
        if self.delivered < self.to_guest.len() && !unwanted {
            return;
        }
        (self.to_guest, self.delivered) = (Vec::new(), 0);
        if unwanted {
            // Only a daemon that has gone matters now.
            self.host_closed |= if self.host_closed & NO_RECEIVE != 0 { NO_SEND } else { 0 };
        } else if self.readable && self.host_closed & NO_SEND == 0 {
            match recv(&self.socket, &mut *buffer, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => self.readable = false,
                Ok((0, _)) | Err(_) => self.host_closed |= NO_SEND,
                Ok((length, _)) => self.to_guest = buffer[..length].to_vec(),
            }
        }
    }

    /// Writes what is held to the socket, and then the end of the stream if the guest sent it.
    fn drain(&mut self) {
        let mut held = std::mem::take(&mut self.to_host);
        while let (front @ [_, ..], _) = held.as_slices() {
            match self.forward(front) {
                0 => return self.to_host = held,
                taken => drop(held.drain(..taken)),
            }
        }
        if self.guest_closed & NO_SEND != 0 && !std::mem::replace(&mut self.guest_end_told, true) {
            let _ = shutdown(&self.socket, Shutdown::Write);
        }
    }

    /// Writes to the socket, and says how much it took. A socket that nobody reads takes all.
    fn forward(&mut self, bytes: &[u8]) -> usize {
        let taken = match send(&self.socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(taken) => taken,
            Err(Errno::AGAIN) => 0,
            Err(_) => {
                self.host_closed |= NO_RECEIVE;
                bytes.len()
            }
        };
        self.forwarded += u32::try_from(taken).unwrap_or(WINDOW);
        taken
    }
}
