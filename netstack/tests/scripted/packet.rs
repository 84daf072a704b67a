//! The frames of a scripted guest, built and read without the gateway's code.

use std::net::{Ipv4Addr, SocketAddrV4};

use caisson_guest_link::{GUEST_ADDRESS, GUEST_MAC, ROUTER_MAC};
use smoltcp::wire::{Ipv4Packet, TcpPacket};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

pub fn ethernet(kind: u16, body: &[u8]) -> Vec<u8> {
    [&ROUTER_MAC[..], &GUEST_MAC, &kind.to_be_bytes(), body].concat()
}

pub fn ip(to: Ipv4Addr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let length = u16::try_from(20 + payload.len()).unwrap().to_be_bytes();
    let header = [&[0x45, 0][..], &length, &[0, 0, 0, 0, 64, protocol, 0, 0]].concat();
    let packet = [&header[..], &GUEST_ADDRESS.octets(), &to.octets(), payload].concat();
    altered(ethernet(0x0800, &packet), |_| {})
}

/// `frame` with its IP header changed, and the checksum made right.
pub fn altered(mut frame: Vec<u8>, change: impl FnOnce(&mut Ipv4Packet<&mut [u8]>)) -> Vec<u8> {
    let mut packet = Ipv4Packet::new_unchecked(&mut frame[14..]);
    change(&mut packet);
    packet.fill_checksum();
    frame
}

pub fn udp(to: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    let length = u16::try_from(8 + payload.len()).unwrap();
    let header = [5353, to.port(), length, 0].map(u16::to_be_bytes).concat();
    ip(*to.ip(), 17, &[&header[..], payload].concat())
}

pub fn query(name: &str, kind: u8) -> Vec<u8> {
    let mut message = vec![0xbe, 0xef, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        message.push(label.len().try_into().unwrap());
        message.extend(label.bytes());
    }
    message.extend([0, 0, kind, 0, 1]);
    message
}

/// The response code of a DNS answer, and its address.
pub fn answer(message: &[u8]) -> (u8, Option<Ipv4Addr>) {
    assert_eq!(message[..2], [0xbe, 0xef]);
    let address = (message[7] == 1).then(|| Ipv4Addr::from(*message.last_chunk::<4>().unwrap()));
    (message[3] & 15, address)
}

/// A TCP segment, in either direction. Windows are not scaled.
#[derive(Debug, Clone)]
pub struct Segment {
    pub port: u16,
    pub remote: SocketAddrV4,
    pub flags: u8,
    pub sequence: u32,
    pub acknowledged: u32,
    pub window: u16,
    pub options: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Segment {
    pub fn syn(port: u16, remote: SocketAddrV4) -> Self {
        // Close to the end, so that every transfer wraps around.
        let (sequence, window) = (u32::MAX - 20, u16::MAX);
        let options = vec![2, 4, 0xff, 0xc8];
        Self {
            port,
            remote,
            flags: SYN,
            sequence,
            acknowledged: 0,
            window,
            options,
            payload: vec![],
        }
    }

    pub fn frame(&self) -> Vec<u8> {
        let ports = [self.port, self.remote.port()].map(u16::to_be_bytes).concat();
        let numbers = [self.sequence, self.acknowledged].map(u32::to_be_bytes).concat();
        let flags = [u8::try_from((5 + self.options.len() / 4) << 4).unwrap(), self.flags];
        let header = [&ports[..], &numbers, &flags, &self.window.to_be_bytes(), &[0; 4]].concat();
        ip(*self.remote.ip(), 6, &[&header[..], &self.options, &self.payload].concat())
    }

    /// Reads a frame from the gateway.
    pub fn parse(frame: &[u8]) -> Self {
        let ip = Ipv4Packet::new_checked(&frame[14..]).unwrap();
        assert!(frame[..6] == GUEST_MAC && ip.verify_checksum() && ip.dst_addr() == GUEST_ADDRESS);
        let tcp = TcpPacket::new_checked(ip.payload()).unwrap();
        Self {
            port: tcp.dst_port(),
            remote: SocketAddrV4::new(ip.src_addr(), tcp.src_port()),
            flags: ip.payload()[13],
            sequence: tcp.seq_number().0.cast_unsigned(),
            acknowledged: tcp.ack_number().0.cast_unsigned(),
            window: tcp.window_len(),
            options: tcp.options().to_vec(),
            payload: tcp.payload().to_vec(),
        }
    }

    /// The sequence number after this segment.
    pub fn end(&self) -> u32 {
        let length = self.payload.len() + usize::from(self.flags & (SYN | FIN) != 0);
        self.sequence.wrapping_add(length.try_into().unwrap())
    }

    /// The empty segment that acknowledges this one from the gateway.
    pub fn ack(&self) -> Self {
        let (sequence, acknowledged) = (self.acknowledged, self.end());
        let first = Self::syn(self.port, self.remote);
        Self { flags: ACK, sequence, acknowledged, options: vec![], ..first }
    }
}
