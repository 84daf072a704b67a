//! Sorts the guest's frames, and builds those that smoltcp does not.
//!
//! This is the filter in front of everything else. Only whole IPv4 TCP and UDP packets from the
//! guest's own address, and ARP, get past it.

use std::net::{Ipv4Addr, SocketAddrV4};

use caisson_guest_link::{GUEST_ADDRESS, GUEST_MAC, ROUTER_ADDRESS, ROUTER_MAC};
use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpPacket, UdpPacket, checksum};

pub(crate) const ETHERNET_HEADER: usize = 14;
/// An IPv4 header with no options, which is all that the gateway sends.
pub(crate) const IP_HEADER: usize = 20;

const IPV4: [u8; 2] = [0x08, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const IPV6: [u8; 2] = [0x86, 0xdd];
/// Ethernet and IPv4, the lengths of their addresses, and the high byte of the operation.
const ARP_PREFIX: [u8; 7] = [0, 1, 8, 0, 6, 4, 0];
/// The first byte of a source address whose other five are a command's tag.
const TAGGED: u8 = 0x06;

/// What a frame turned out to be.
pub(crate) enum Frame<'a> {
    /// The guest asks for the router's card.
    ArpRequest,
    /// Other ARP, which needs no answer and can go nowhere.
    Ignored,
    Tcp(Segment<'a>),
    Udp {
        ends: Endpoints,
        payload: &'a [u8],
        packet: &'a [u8],
    },
    /// Anything else: what it is, and where it was going.
    Other {
        protocol: &'static str,
        to: Option<Ipv4Addr>,
    },
}

/// What tells the guest's connections apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Endpoints {
    pub guest_port: u16,
    pub remote: SocketAddrV4,
}

/// A TCP segment whose lengths are checked, and the IP packet that holds it.
pub(crate) struct Segment<'a> {
    pub ends: Endpoints,
    pub tcp: TcpPacket<&'a [u8]>,
    pub packet: &'a [u8],
}

impl Segment<'_> {
    pub fn opens(&self) -> bool {
        self.tcp.syn() && !self.tcp.ack() && !self.tcp.rst() && !self.tcp.fin()
    }

    pub fn sequence(&self) -> u32 {
        self.tcp.seq_number().0.cast_unsigned()
    }

    /// The reset that answers this segment where there is no connection (RFC 9293, 3.10.7.1).
    pub fn refusal(&self) -> Vec<u8> {
        let sequence = if self.tcp.ack() { self.tcp.ack_number().0.cast_unsigned() } else { 0 };
        let length = u32::try_from(self.tcp.segment_len()).unwrap_or(0);
        reset(self.ends, sequence, self.sequence().wrapping_add(length))
    }
}

/// The tag that the guest put on `frame`, or 0.
pub(crate) fn tag(frame: &[u8]) -> u64 {
    match frame.get(6..12) {
        Some(&[TAGGED, a, b, c, d, e]) => u64::from_be_bytes([0, 0, 0, a, b, c, d, e]),
        _ => 0,
    }
}

pub(crate) fn classify(frame: &[u8]) -> Frame<'_> {
    let other = |protocol| Frame::Other { protocol, to: None };
    match frame.split_first_chunk::<ETHERNET_HEADER>() {
        Some(([.., a, b], body)) => match [*a, *b] {
            IPV4 => classify_ipv4(body).unwrap_or(other("malformed")),
            ARP if is_arp_for_router(body) => Frame::ArpRequest,
            ARP => Frame::Ignored,
            IPV6 => other("ipv6"),
            _ => other("ethernet"),
        },
        None => other("malformed"),
    }
}

fn is_arp_for_router(arp: &[u8]) -> bool {
    arp.starts_with(&ARP_PREFIX)
        && arp.get(7) == Some(&1)
        && arp.get(24..28) == Some(&ROUTER_ADDRESS.octets())
}

fn classify_ipv4(bytes: &[u8]) -> Option<Frame<'_>> {
    let ip = Ipv4Packet::new_checked(bytes).ok()?;
    if ip.version() != 4 || usize::from(ip.header_len()) < IP_HEADER || !ip.verify_checksum() {
        return None;
    }
    let to = ip.dst_addr();
    let other = |protocol| Some(Frame::Other { protocol, to: Some(to) });
    if ip.more_frags() || ip.frag_offset() != 0 {
        return other("fragment");
    }
    if ip.src_addr() != GUEST_ADDRESS {
        return other("forged");
    }
    let packet = bytes.get(..usize::from(ip.total_len()))?;
    let ends = |guest_port, port| {
        let remote = SocketAddrV4::new(to, port);
        (guest_port != 0 && port != 0).then_some(Endpoints { guest_port, remote })
    };
    match ip.next_header() {
        IpProtocol::Tcp => {
            let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
            Some(Frame::Tcp(Segment { ends: ends(tcp.src_port(), tcp.dst_port())?, tcp, packet }))
        }
        IpProtocol::Udp => {
            let udp = UdpPacket::new_checked(ip.payload()).ok()?;
            let ends = ends(udp.src_port(), udp.dst_port())?;
            Some(Frame::Udp { ends, payload: udp.payload(), packet })
        }
        IpProtocol::Icmp => other("icmp"),
        _ => other("ip"),
    }
}

/// The header of an IPv4 frame to the guest.
pub(crate) fn ethernet_header() -> [u8; ETHERNET_HEADER] {
    let ([a, b, c, d, e, f], [g, h, i, j, k, l], [m, n]) = (GUEST_MAC, ROUTER_MAC, IPV4);
    [a, b, c, d, e, f, g, h, i, j, k, l, m, n]
}

pub(crate) fn arp_reply() -> Vec<u8> {
    let (router, guest) = (ROUTER_ADDRESS.octets(), GUEST_ADDRESS.octets());
    let head: [&[u8]; 5] = [&GUEST_MAC, &ROUTER_MAC, &ARP, &ARP_PREFIX, &[2]];
    [&head.concat()[..], &ROUTER_MAC, &router, &GUEST_MAC, &guest].concat()
}

pub(crate) fn datagram(ends: Endpoints, payload: &[u8]) -> Vec<u8> {
    let length = u16::try_from(8 + payload.len()).unwrap_or(u16::MAX).to_be_bytes();
    let udp = [&ports(ends)[..], &length, &[0, 0], payload].concat();
    ipv4(*ends.remote.ip(), IpProtocol::Udp, &udp)
}

/// ICMP's "port unreachable" for the UDP `packet`, which a client sees as a refused connection.
pub(crate) fn port_unreachable(packet: &[u8]) -> Vec<u8> {
    // The longest IP header and the UDP header are enough to find the socket.
    let quoted = packet.get(..68).unwrap_or(packet);
    let sum = !checksum::combine(&[0x0303, checksum::data(quoted)]);
    let icmp = [&[3, 3][..], &sum.to_be_bytes(), &[0; 4], quoted].concat();
    ipv4(ROUTER_ADDRESS, IpProtocol::Icmp, &icmp)
}

pub(crate) fn reset(ends: Endpoints, sequence: u32, acknowledged: u32) -> Vec<u8> {
    const RST_ACK: u8 = 0x14;
    empty_segment(ends, RST_ACK, sequence, acknowledged)
}

/// A SYN within a connection. A socket that is still open only acknowledges it (RFC 5961, 4.2).
/// One that was closed answers with a reset, as it does not to a keep-alive.
pub(crate) fn probe(ends: Endpoints, sequence: u32, acknowledged: u32) -> Vec<u8> {
    const SYN_ACK: u8 = 0x12;
    empty_segment(ends, SYN_ACK, sequence, acknowledged)
}

fn empty_segment(ends: Endpoints, flags: u8, sequence: u32, acknowledged: u32) -> Vec<u8> {
    let rest = [0x50, flags, 0, 0, 0, 0, 0, 0];
    let tcp = [&ports(ends)[..], &sequence.to_be_bytes(), &acknowledged.to_be_bytes(), &rest];
    ipv4(*ends.remote.ip(), IpProtocol::Tcp, &tcp.concat())
}

/// The connection and the sequence and acknowledgement numbers of a TCP frame to the guest.
pub(crate) fn numbers(frame: &[u8]) -> Option<(Endpoints, u32, u32)> {
    let ip = Ipv4Packet::new_checked(frame.strip_prefix(&ethernet_header())?).ok()?;
    let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
    let remote = SocketAddrV4::new(ip.src_addr(), tcp.src_port());
    let ends = Endpoints { guest_port: tcp.dst_port(), remote };
    let found = (ends, tcp.seq_number().0.cast_unsigned(), tcp.ack_number().0.cast_unsigned());
    (ip.next_header() == IpProtocol::Tcp).then_some(found)
}

fn ports(ends: Endpoints) -> [u8; 4] {
    (u32::from(ends.remote.port()) << 16 | u32::from(ends.guest_port)).to_be_bytes()
}

fn ipv4(from: Ipv4Addr, protocol: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let mut ip = Ipv4Packet::new_unchecked([0; IP_HEADER]);
    ip.set_version(4);
    ip.set_header_len(20);
    ip.set_total_len(u16::try_from(IP_HEADER + payload.len()).unwrap_or(u16::MAX));
    ip.set_dont_frag(true);
    ip.set_hop_limit(64);
    ip.set_next_header(protocol);
    ip.set_src_addr(from);
    ip.set_dst_addr(GUEST_ADDRESS);
    ip.fill_checksum();
    [&ethernet_header()[..], &ip.into_inner(), payload].concat()
}
