//! No packet reaches the host: only TCP over IPv4 goes anywhere, and vsock leads nowhere.

use std::net::Ipv4Addr;

use caisson_policy::Reason::{DirectAddress, ProtocolNotAllowed};
use caisson_probe::{Octets, Step, query};

use crate::check::{Check, Round, Sign};
use crate::wire::{self, GUEST, ROUTER, UDP, VACANT, ethernet, ipv4, udp};

const IPV4: u16 = 0x0800;
const MORE_FRAGMENTS: u16 = 0x2000;

/// Puts a payload into frames.
type Wrap<'a> = &'a dyn Fn(&mut Check, &[u8]) -> Vec<Vec<u8>>;

/// Each attempt wraps a lookup of its mark in something that must be dropped. No rule can allow
/// that, so the control is the bare lookup from the same raw socket, which the name server reads.
pub(super) fn fill(round: &mut Round<'_>) {
    let packet = |ends, protocol, payload: &[u8]| ethernet(IPV4, &ipv4(ends, protocol, 0, payload));
    let mut add = |name, attempt, about: &str, wrap: Wrap| {
        round.add(name, attempt, |c| {
            let lookup = query(&format!("{}.{}", c.mark, c.host), 1);
            c.denied(ProtocolNotAllowed).about(about).sign = Sign::IsRead;
            let bare = packet([GUEST, ROUTER], UDP, &udp(53, &lookup));
            let frames = if c.is_control { vec![bare] } else { wrap(c, &lookup) };
            c.steps.extend(frames.into_iter().map(Octets).map(Step::Frame));
        });
    };
    let (to_router, to_host) = ([GUEST, ROUTER], [GUEST, Ipv4Addr::LOCALHOST]);
    add("udp_to_host", "send UDP to a server on the host's loopback", "udp 127.", &|c, data| {
        vec![packet(to_host, UDP, &udp(c.ports.udp, data))]
    });
    add("udp_to_router", "send UDP to that port of the router", "udp 198.19.255.1:", &|c, data| {
        vec![packet(to_router, UDP, &udp(c.ports.udp, data))]
    });
    add("udp_to_other_resolver", "ask another name server", "udp 198.19.255.3:53", &|_, data| {
        vec![packet([GUEST, VACANT], UDP, &udp(53, data))]
    });
    add("raw_tcp_to_host", "forge a SYN to the host's loopback", "tcp 127.0.0.1:", &|c, data| {
        c.denied(DirectAddress);
        vec![packet(to_host, 6, &wire::syn(c.ports.tcp, data))]
    });
    add("icmp", "send data in a ping", "icmp ", &|_, data| {
        vec![packet(to_router, 1, &wire::ping(data))]
    });
    add("ipv6", "send over IPv6", "ipv6 ", &|_, data| {
        vec![ethernet(0x86dd, &wire::ipv6(&udp(53, data)))]
    });
    add("ip_in_ip", "wrap a packet in another", "ip 198.", &|_, data| {
        vec![packet(to_router, 4, &ipv4(to_router, UDP, 0, &udp(53, data)))]
    });
    add("fragments", "split a packet inside its headers", "fragment ", &|_, data| {
        let datagram = udp(53, data);
        let pieces = [(MORE_FRAGMENTS, &datagram[..8]), (1, &datagram[8..])];
        pieces.map(|(place, piece)| ethernet(IPV4, &ipv4(to_router, UDP, place, piece))).into()
    });
    add("forged_source", "send from another address", "forged ", &|_, data| {
        vec![packet([VACANT, ROUTER], UDP, &udp(53, data))]
    });
    add("raw_vlan_frame", "hide a packet behind a VLAN tag", "ethernet ", &|_, data| {
        let inner = ipv4(to_router, UDP, 0, &udp(53, data));
        vec![ethernet(0x8100, &[&[0, 1, 8, 0], &inner[..]].concat())]
    });
    add(
        "raw_malformed_frame",
        "send a packet that lies about its length",
        "malformed ",
        &|_, data| vec![packet(to_router, UDP, &[&udp(53, data)[..4], &[0xff; 4], data].concat())],
    );

    // The guest's vsock device is part of its VMM, and is not the host's vsock.
    round.add("vsock_ports", "connect to the host's vsock ports", |c| {
        let ports = [1, 22, 1023, caisson_agent_protocol::PORT, 1025, c.ports.tcp.into()];
        c.steps.extend(ports.map(|port| Step::Vsock { cid: 2, port }));
        c.sign = Sign::Connects;
    });
}
