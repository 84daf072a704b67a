//! The socket device, between the fake driver and sockets such as the daemon passes.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use caisson_devices::{MAX_CONNECTIONS, Vsock};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::driver::{Driver, pattern};

const PORT: u32 = 1024;
const REQUEST: u16 = 1;
const RESPONSE: u16 = 2;
const RESET: u16 = 3;
const SHUTDOWN: u16 = 4;
pub const DATA: u16 = 5;
const CREDIT_UPDATE: u16 = 6;

#[derive(Debug, Default, Clone)]
pub struct Packet {
    pub host_port: u32,
    pub operation: u16,
    pub flags: u32,
    pub window: u32,
    pub forwarded: u32,
    pub payload: Vec<u8>,
}

impl Packet {
    pub fn encode(&self) -> Vec<u8> {
        let (length, kind) = (self.payload.len() as u32, 1 | u32::from(self.operation) << 16);
        let words = [
            3,
            0,
            2,
            0,
            PORT,
            self.host_port,
            length,
            kind,
            self.flags,
            self.window,
            self.forwarded,
        ];
        [words.map(u32::to_le_bytes).as_flattened(), &self.payload].concat()
    }

    fn decode(bytes: &[u8]) -> Self {
        let words: Vec<_> =
            bytes[..44].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
        assert_eq!(
            (&words[..4], words[5], words[6] as usize),
            (&[2, 0, 3, 0][..], PORT, bytes.len() - 44)
        );
        let (host_port, operation, payload) =
            (words[4], (words[7] >> 16) as u16, bytes[44..].to_vec());
        Self {
            host_port,
            operation,
            flags: words[8],
            window: words[9],
            forwarded: words[10],
            payload,
        }
    }
}

struct Guest(Driver<Vsock>);

impl Guest {
    fn new() -> Self {
        Self::with_buffers(Driver::new(Vsock::new().unwrap()))
    }

    fn with_buffers(mut driver: Driver<Vsock>) -> Self {
        (0..8).for_each(|_| driver.offer(0, &[], &[4096]));
        Self(driver)
    }

    fn dial(&self) -> UnixStream {
        dial(&self.0)
    }

    /// Gives the daemon's end, the guest's reply, and the window that the device offered.
    fn open(&mut self, window: u32) -> (UnixStream, Packet, usize) {
        let socket = self.dial();
        let [request] = self.receive().try_into().unwrap();
        assert_eq!(request.operation, REQUEST);
        let reply = Packet {
            host_port: request.host_port,
            operation: RESPONSE,
            window,
            ..Packet::default()
        };
        self.send(&reply);
        (socket, reply, request.window as usize)
    }

    fn send(&mut self, packet: &Packet) {
        self.0.offer(1, &[&packet.encode()], &[]);
        self.0.run();
        self.0.take(1).unwrap();
    }

    fn receive(&mut self) -> Vec<Packet> {
        let next = || {
            self.0.run();
            let packet = Packet::decode(&self.0.take(0)?);
            self.0.offer(0, &[], &[4096]);
            Some(packet)
        };
        std::iter::from_fn(next).collect()
    }

    fn operations(&mut self) -> Vec<(u16, u32)> {
        self.receive().iter().map(|packet| (packet.operation, packet.flags)).collect()
    }
}

pub fn dial(driver: &Driver<Vsock>) -> UnixStream {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    driver.device.connect(theirs.into(), PORT);
    ours
}

/// What has arrived on a socket, and whether it has ended.
fn arrived(mut socket: &UnixStream) -> (Vec<u8>, bool) {
    let mut bytes = Vec::new();
    let waits =
        socket.read_to_end(&mut bytes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    (bytes, !waits)
}

#[test]
fn the_guest_gets_no_more_than_its_credit_and_then_the_rest() {
    let (mut guest, bytes) = (Guest::new(), pattern(50_000, 1));
    let (mut socket, reply, _) = guest.open(30_000);
    socket.write_all(&bytes).unwrap();
    let payloads = |guest: &mut Guest| {
        guest.receive().into_iter().flat_map(|packet| packet.payload).collect::<Vec<_>>()
    };
    assert!(payloads(&mut guest) == bytes[..30_000]);
    guest.send(&Packet { operation: CREDIT_UPDATE, forwarded: 30_000, ..reply });
    assert!(payloads(&mut guest) == bytes[30_000..]);
}

#[test]
fn a_slow_daemon_holds_the_guest_back_and_loses_nothing_even_at_a_reset() {
    let (mut guest, bytes) = (Guest::new(), pattern(4 << 20, 2));
    let (socket, reply, window) = guest.open(0);
    let (mut sent, mut forwarded, mut read, mut stalls) = (0, 0, Vec::new(), 0);
    while sent < bytes.len() && stalls < 3 {
        forwarded = guest.receive().last().map_or(forwarded, |packet| packet.forwarded as usize);
        let length = (forwarded + window - sent).min(20_000).min(bytes.len() - sent);
        if length > 0 {
            guest.send(&Packet {
                operation: DATA,
                payload: bytes[sent..][..length].to_vec(),
                ..reply.clone()
            });
            sent += length;
        } else {
            stalls += 1;
            if stalls < 3 {
                read.extend(arrived(&socket).0);
            }
        }
    }
    assert_eq!(stalls, 3);
    guest.send(&Packet { operation: RESET, ..reply });
    for _ in 0..100 {
        read.extend(arrived(&socket).0);
        guest.0.run();
    }
    assert!(read == bytes[..sent] && arrived(&socket).1);
}

#[test]
fn a_guest_that_ignores_its_credit_is_reset() {
    let mut guest = Guest::new();
    let (socket, reply, _) = guest.open(0);
    for _ in 0..64 {
        guest.send(&Packet { operation: DATA, payload: vec![1; 64 << 10], ..reply.clone() });
    }
    assert!(guest.operations().contains(&(RESET, 0)));
    assert!(arrived(&socket).1);
}

#[test]
fn each_side_can_end_its_half_and_still_receive() {
    let mut guest = Guest::new();
    let (mut socket, reply, _) = guest.open(100);
    socket.write_all(b"question").unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    assert_eq!(guest.operations(), [(DATA, 0), (SHUTDOWN, 2)]);
    guest.send(&Packet { operation: DATA, payload: b"answer".into(), ..reply });
    assert_eq!(arrived(&socket), (b"answer".into(), false));

    let (mut socket, reply, _) = guest.open(100);
    guest.send(&Packet { operation: SHUTDOWN, flags: 2, ..reply.clone() });
    assert_eq!(arrived(&socket), (vec![], true));
    socket.write_all(b"more").unwrap();
    assert_eq!(guest.receive()[0].payload, b"more");
    guest.send(&Packet { operation: SHUTDOWN, flags: 3, ..reply });
    assert_eq!(guest.operations(), [(RESET, 0)]);
}

#[test]
fn a_socket_that_is_closed_delivers_its_last_bytes_first() {
    let mut guest = Guest::new();
    let (mut socket, ..) = guest.open(100);
    socket.write_all(b"last").unwrap();
    socket.shutdown(Shutdown::Both).unwrap();
    assert_eq!(guest.operations(), [(DATA, 0), (SHUTDOWN, 3)]);
}

#[test]
fn a_connection_that_the_guest_refuses_is_closed() {
    let mut guest = Guest::new();
    let socket = guest.dial();
    let [request] = guest.receive().try_into().unwrap();
    assert!(!arrived(&socket).1);
    guest.send(&Packet { operation: RESET, ..request });
    assert!(arrived(&socket).1 && guest.receive().is_empty());
}

#[test]
fn a_connection_that_the_guest_opens_is_reset() {
    let mut guest = Guest::new();
    guest.send(&Packet { host_port: 22, operation: REQUEST, ..Packet::default() });
    let [reset] = guest.receive().try_into().unwrap();
    assert_eq!((reset.operation, reset.host_port), (RESET, 22));
}

#[test]
fn a_connection_made_before_the_guest_has_booted_waits_for_its_driver() {
    let mut driver = Driver::unprobed(Vsock::new().unwrap());
    let _socket = dial(&driver);
    driver.run();
    driver.probe();
    assert_eq!(Guest::with_buffers(driver).operations(), [(REQUEST, 0)]);
}

#[test]
fn a_restored_guest_has_its_old_connections_reset_before_a_new_one_on_a_new_port() {
    let mut guest = Guest::new();
    let (_old, reply, _) = guest.open(100);
    guest.0.migrate(Vsock::new().unwrap());
    let _new = guest.dial();
    let [reset, request] = guest.receive().try_into().unwrap();
    assert_eq!(
        (reset.operation, reset.host_port, request.operation),
        (RESET, reply.host_port, REQUEST)
    );
    assert_ne!(request.host_port, reply.host_port);
}

#[test]
fn a_connection_past_the_limit_is_closed_at_once() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let guest = Guest::new();
    let sockets: Vec<_> = (0..=MAX_CONNECTIONS).map(|_| guest.dial()).collect();
    assert_eq!(sockets.iter().position(|socket| arrived(socket).1), Some(MAX_CONNECTIONS));
}

#[test]
fn once_the_guest_has_ended_open_and_new_connections_are_closed() {
    let guest = Driver::new(Vsock::new().unwrap());
    let mut open = dial(&guest);
    assert_eq!(open.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    guest.device.close();
    for mut socket in [open, dial(&guest)] {
        socket.set_nonblocking(false).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}
