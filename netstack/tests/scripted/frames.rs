//! What becomes of frames that are not TCP: lookups are answered, and nothing else goes anywhere.

use std::net::{Ipv4Addr, SocketAddrV4};

use caisson_guest_link::{GUEST_MAC, ROUTER_ADDRESS, ROUTER_MAC};
use serde_json::json;
use smoltcp::wire::Icmpv4Packet;
use tokio::io::AsyncReadExt;

use crate::bench::{NAME_SERVER, put, run};
use crate::packet::{self, ACK, RST, SYN, Segment};

#[test]
fn arp_is_answered_for_the_router_alone() {
    run(json!({}), async |bench| {
        for address in [Ipv4Addr::new(198, 19, 255, 2), ROUTER_ADDRESS] {
            let asking = [&[0, 1, 8, 0, 6, 4, 0, 1][..], &[0; 16], &address.octets()].concat();
            bench.cable.send(packet::ethernet(0x0806, &asking));
        }
        let reply = bench.cable.frame(0).await;
        assert_eq!((&reply[..6], reply[21]), (&GUEST_MAC[..], 2));
        assert_eq!(
            (&reply[22..28], &reply[28..32]),
            (&ROUTER_MAC[..], &ROUTER_ADDRESS.octets()[..])
        );
        assert_eq!(bench.cable.take(0), None);
    });
}

#[test]
fn allowed_names_get_an_address_each_and_others_none() {
    run(json!({ "allow": ["*.example.com"] }), async |bench| {
        let first = bench.address("a.example.com", 1).await;
        assert_eq!(first.ip().octets()[..2], [198, 18]);
        assert_eq!(bench.address("A.Example.COM", 1).await, first);
        assert_ne!(bench.address("b.example.com", 1).await, first);
        assert_eq!(bench.ask("c.example.com", 28).await, (0, None));
        assert_eq!(bench.ask("c.example.com", 16).await, (0, None));
        assert_eq!(bench.ask("example.org", 1).await, (3, None));
        assert_eq!(bench.ask("example.org", 28).await, (3, None));
        assert_eq!(bench.denials(), ["host_not_allowed"], "one lookup is one denial");
        assert!(bench.daemon.dials.borrow().is_empty());
    });
}

#[test]
fn a_dot_inside_a_label_makes_no_subdomain() {
    run(json!({ "allow": ["*.example.com"] }), async |bench| {
        let mut query = packet::query("a-example.com", 1);
        query[14] = b'.';
        bench.cable.send(packet::udp(NAME_SERVER, &query));
        assert_eq!(packet::answer(&bench.cable.frame(0).await[42..]), (3, None));
        assert_eq!(bench.records()[0].facts.host.as_deref(), Some("a\\046example.com"));
    });
}

#[test]
fn lookups_work_over_tcp() {
    run(json!({ "allow": ["example.com"] }), async |bench| {
        let address = *bench.address("example.com", 1).await.ip();
        let (mut stream, _) = bench.connect_to(NAME_SERVER).await;
        for (name, expected) in [("example.com", (0, Some(address))), ("example.org", (3, None))] {
            let query = packet::query(name, 1);
            put(&mut stream, [&[0, query.len().try_into().unwrap()][..], &query].concat()).await;
            let mut answer = vec![0; stream.read_u16().await.unwrap().into()];
            stream.read_exact(&mut answer).await.unwrap();
            assert_eq!(packet::answer(&answer), expected);
        }
    });
}

#[test]
fn other_udp_is_refused_at_once() {
    run(json!({ "allow": ["example.com"] }), async |bench| {
        let other_resolver = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 53), 53);
        for to in [bench.address("example.com", 443).await, other_resolver] {
            let frame = packet::udp(to, &packet::query("example.com", 1));
            bench.cable.send(frame.clone());
            let reply = bench.cable.frame(0).await;
            assert_eq!((reply[23], &reply[34..36]), (1, &[3, 3][..]));
            assert!(Icmpv4Packet::new_checked(&reply[34..]).unwrap().verify_checksum());
            assert_eq!(reply[42..70], frame[14..42]);
        }
        assert_eq!(bench.denials(), ["protocol_not_allowed"; 2]);
    });
}

#[test]
fn other_packets_go_nowhere_and_are_traced() {
    run(json!({ "allow": [{ "host": "db.test", "ports": [5], "mode": "tcp" }] }), async |bench| {
        let to = bench.address("db.test", 5).await;
        let syn = Segment::syn(999, to).frame();
        let frames = [
            ("icmp", packet::ip(*to.ip(), 1, &[8, 0, 0xf7, 0xff, 0, 0, 0, 0])),
            ("ip", packet::ip(*to.ip(), 47, b"tunnel")),
            ("ipv6", packet::ethernet(0x86dd, &[0x60; 40])),
            ("ethernet", packet::ethernet(0x8100, &syn[10..])),
            ("fragment", packet::altered(syn.clone(), |ip| ip.set_more_frags(true))),
            ("forged", packet::altered(syn.clone(), |ip| ip.set_src_addr(ROUTER_ADDRESS))),
            ("malformed", syn[..40].to_vec()),
        ];
        for (protocol, frame) in frames {
            bench.cable.send(frame);
            assert!(bench.catch_up().await.is_empty());
            let facts = bench.records().pop().unwrap().facts;
            assert_eq!(facts.protocol.as_deref(), Some(protocol));
            assert_eq!(facts.reason.as_deref(), Some("protocol_not_allowed"));
        }
        assert!(bench.daemon.dials.borrow().is_empty() && bench.cable.take(999).is_none());
        bench.cable.send(syn);
        assert_eq!(bench.cable.segment(999).await.flags, SYN | ACK);
        assert_eq!(*bench.daemon.dials.borrow(), ["db.test:5"]);
    });
}

#[test]
fn only_an_address_that_a_rule_names_is_reached_directly() {
    let ranges =
        ["192.0.2.7", "198.18.0.0/15"].map(|it| json!({ "host": it, "ports": [5], "mode": "tcp" }));
    run(json!({ "allow": ranges }), async |bench| {
        for refused in ["192.0.2.8:5", "198.18.0.1:5", "198.19.255.1:5"] {
            assert_eq!(bench.send_syn(refused.parse().unwrap()).await.flags, RST | ACK);
        }
        assert_eq!(bench.denials(), ["direct_address"; 3]);
        assert_eq!(bench.send_syn("192.0.2.7:5".parse().unwrap()).await.flags, SYN | ACK);
        assert_eq!(*bench.daemon.dials.borrow(), ["192.0.2.7:5"]);
    });
}

#[test]
fn a_capture_holds_the_frames_of_both_directions() {
    run(json!({}), async |bench| {
        let (sink, mut reader) = tokio::net::UnixStream::pair().unwrap();
        bench.gateway.capture(sink.into_std().unwrap().into());
        let query = packet::udp(NAME_SERVER, &packet::query("example.com", 1));
        bench.cable.send(query.clone());
        let answer = bench.cable.frame(0).await;
        let mut blocks = Vec::new();
        for _ in 0..4 {
            let (kind, length) =
                (reader.read_u32_le().await.unwrap(), reader.read_u32_le().await.unwrap());
            let mut body = vec![0; length as usize - 12];
            reader.read_exact(&mut body).await.unwrap();
            assert_eq!(reader.read_u32_le().await.unwrap(), length);
            blocks.push((kind, body));
        }
        assert_eq!(blocks.iter().map(|block| block.0).collect::<Vec<_>>(), [0x0a0d_0d0a, 1, 6, 6]);
        assert!(blocks[2].1[20..].starts_with(&query) && blocks[3].1[20..].starts_with(&answer));
    });
}

#[test]
fn a_capture_that_nobody_reads_stalls_nothing() {
    run(json!({ "allow": ["example.com"] }), async |bench| {
        let (sink, _reader) = std::os::unix::net::UnixStream::pair().unwrap();
        bench.gateway.capture(sink.into());
        (0..200).for_each(|_| bench.cable.send(packet::ethernet(0x86dd, &[0; 60_000])));
        assert_eq!(bench.ask("example.com", 1).await.0, 0);
    });
}
