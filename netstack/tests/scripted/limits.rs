//! Each limit refuses at once, is traced, and is given back.

use std::time::Duration;

use serde_json::json;

use crate::bench::http2::{PREFACE, frame};
use crate::bench::{NAME_SERVER, get, message, put, rest, run};
use crate::packet::{self, ACK, FIN, RST, SYN, Segment};
use crate::requests::site;

#[test]
fn a_connection_beyond_the_limit_is_refused_until_one_closes() {
    run(site(), async |bench| {
        let to = bench.address("a.test", 80).await;
        let mut open = Vec::new();
        for _ in 0..2048 {
            let accepted = bench.send_syn(to).await;
            assert_eq!(accepted.flags, SYN | ACK);
            bench.cable.send(accepted.ack().frame());
            open.push(accepted);
        }
        assert_eq!(bench.send_syn(to).await.flags, RST | ACK);
        assert_eq!(bench.denials(), ["limit"]);

        bench.cable.send(Segment { flags: FIN | ACK, ..open[0].ack() }.frame());
        loop {
            let segment = bench.cable.segment(open[0].port).await;
            if segment.flags & FIN != 0 {
                break bench.cable.send(segment.ack().frame());
            }
        }
        bench.catch_up().await;
        assert_eq!(bench.send_syn(to).await.flags, SYN | ACK);
    });
}

#[test]
fn a_guest_that_never_closes_its_half_is_forgotten() {
    run(site(), async |bench| {
        tokio::time::pause();
        let accepted = bench.send_syn(bench.address("a.test", 80).await).await;
        let request = get("b.test\r\nConnection: close", "/").into();
        bench.cable.send(Segment { payload: request, ..accepted.ack() }.frame());
        let mut last = accepted.clone();
        while last.flags & FIN == 0 {
            last = bench.cable.segment(accepted.port).await;
        }
        bench.cable.send(last.ack().frame());
        let mut late = Segment { payload: b"late".into(), ..last.ack() };
        for (wait, flags) in [(1, ACK), (60, RST | ACK)] {
            tokio::time::sleep(Duration::from_secs(wait)).await;
            while bench.cable.take(accepted.port).is_some() {}
            bench.cable.send(late.frame());
            assert_eq!(bench.cable.segment(accepted.port).await.flags, flags);
            late.sequence = late.end();
        }
    });
}

#[test]
fn the_table_of_names_is_bounded_and_keeps_what_it_has() {
    run(json!({ "allow": ["*.test"] }), async |bench| {
        let first = bench.address("n0.test", 1).await;
        for number in 1..16_384 {
            bench
                .cable
                .send(packet::udp(NAME_SERVER, &packet::query(&format!("n{number}.test"), 1)));
        }
        assert!(
            bench.catch_up().await.iter().all(|frame| packet::answer(&frame[42..]).1.is_some())
        );
        assert_eq!(bench.ask("more.test", 1).await, (2, None));
        assert_eq!(bench.address("n0.test", 1).await, first);
        assert_eq!(bench.denials(), ["limit"]);
    });
}

#[test]
fn a_handshake_that_stalls_is_ended_on_either_side() {
    run(site(), async |bench| {
        let mut guest = bench.connect_tls("a.test").await;
        put(&mut guest, get("a.test", "/")).await;
        let _silent = bench.daemon.upstream().await;
        tokio::time::pause();
        assert!(message(&mut guest).await.starts_with("HTTP/1.1 504"));

        let (mut guest, _) = bench.connect("a.test", 443).await;
        put(&mut guest, [0x16, 3, 1]).await;
        assert_eq!(rest(&mut guest).await, "");
        assert_eq!(bench.denials(), ["limit"]);
    });
}

#[test]
fn a_flood_of_http2_resets_ends_the_connection() {
    run(site(), async |bench| {
        let accepted = bench.send_syn(bench.address("a.test", 80).await).await;
        let mut payload = PREFACE.to_vec();
        for stream in (1..2000u32).step_by(2).map(u32::to_be_bytes) {
            // GET http://a.test/, and then CANCEL.
            payload
                .extend([b"\0\0\x0b\x01\x05", &stream[..], b"\x82\x86\x84\x01\x06a.test"].concat());
            payload.extend([b"\0\0\x04\x03\0", &stream[..], b"\0\0\0\x08"].concat());
        }
        bench.cable.send(Segment { payload, ..accepted.ack() }.frame());
        while bench.cable.segment(accepted.port).await.flags & FIN == 0 {}
        assert_eq!(bench.denials(), ["limit"]);
    });
}

#[test]
fn an_http2_request_that_is_refused_unread_is_traced() {
    run(site(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, PREFACE).await;
        let get = &b"\x82\x86\x84\x01\x06a.test"[..];
        // A header of 4,000 bytes for the table, and 40 references to it.
        let oversized = [get, b"\x40\x01x\x7f\xa1\x1e", &[b'v'; 4000], &[0xbe; 40]].concat();
        let without_method = get[1..].to_vec();
        for (stream, block) in [(1u32, oversized), (3, without_method), (5, get.to_vec())] {
            let length = u32::try_from(block.len()).unwrap().to_be_bytes();
            let frame = [&length[1..], b"\x01\x05", &stream.to_be_bytes(), &block].concat();
            for piece in frame.chunks(7) {
                put(&mut guest, piece).await;
                tokio::task::yield_now().await;
            }
        }
        bench.daemon.upstream().await;
        assert_eq!(bench.denials(), ["bad_request"; 2]);
    });
}

#[test]
fn an_http2_head_of_too_many_bytes_or_frames_ends_the_connection() {
    // The second is a path for the table that has to be encoded, and 30 references to it.
    let references = [&b"\x44\x7f\xa1\x1e/"[..], &[b'<'; 3999], &[0xbe; 30]].concat();
    let heads = [
        [frame(1, 1, 1, &[0x82; 60_000]), frame(9, 0, 1, &[0x82; 60_000]).repeat(2)].concat(),
        frame(1, 5, 1, &references),
        [frame(1, 1, 1, b"\x82"), frame(9, 0, 1, b"").repeat(8)].concat(),
    ];
    run(site(), async |bench| {
        for head in heads {
            let (mut guest, _) = bench.connect("a.test", 80).await;
            put(&mut guest, [PREFACE, &head].concat()).await;
            rest(&mut guest).await;
            assert_eq!(bench.denials().pop().unwrap(), "limit");
        }
        assert!(bench.daemon.dials.borrow().is_empty());
    });
}
