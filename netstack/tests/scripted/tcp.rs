//! Connections in the modes `tcp` and `tls`, down to their segments.

use std::time::Duration;

use caisson_policy::{Reason, Verdict};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::bench::{NAME_SERVER, put, rest, run, until};
use crate::packet::{self, ACK, FIN, RST, SYN, Segment};

pub fn database() -> Value {
    json!({ "allow": [{ "host": "db.test", "ports": [5], "mode": "tcp" }] })
}

#[test]
fn bytes_pass_both_ways_and_each_half_closes_alone() {
    run(database(), async |bench| {
        let (mut guest, was_reset) = bench.connect("db.test", 5).await;
        let mut upstream = bench.daemon.upstream().await;
        put(&mut upstream, "the server speaks first").await;
        until(&mut guest, "first").await;

        let text: String = (0..300_000).map(|number| format!("{number:07}")).collect();
        let send = async { guest.write_all(text.as_bytes()).await.and(guest.shutdown().await) };
        assert!(tokio::join!(send, rest(&mut upstream)).1 == text);
        let send =
            async { upstream.write_all(text.as_bytes()).await.and(upstream.shutdown().await) };
        assert!(tokio::join!(send, rest(&mut guest)).1 == text);
        assert!(!was_reset.await.unwrap());

        let facts = bench.records().pop().unwrap().facts;
        assert_eq!((facts.bytes_out, facts.bytes_in), (Some(2_100_000), Some(2_100_023)));
        assert_eq!(
            (facts.address.as_deref(), facts.rule.as_deref()),
            (Some("192.0.2.1:1"), Some("allow[0]"))
        );
    });
}

#[test]
fn an_upstream_that_refuses_makes_the_gateway_refuse() {
    run(database(), async |bench| {
        let to = bench.address("db.test", 5).await;
        for (reason, verdict) in
            [(Reason::UpstreamUnreachable, Verdict::Allow), (Reason::PrivateAddress, Verdict::Deny)]
        {
            bench.daemon.refusal.set(Some(reason));
            let answer = bench.send_syn(to).await;
            assert_eq!((answer.flags, answer.acknowledged), (RST | ACK, Segment::syn(1, to).end()));
            let record = bench.records().pop().unwrap();
            assert_eq!(
                (record.verdict, record.facts.reason.as_deref()),
                (verdict, Some(reason.as_str()))
            );
        }
    });
}

#[test]
fn a_repeated_syn_opens_nothing_more_and_a_new_one_replaces_the_old() {
    run(database(), async |bench| {
        let syn = Segment::syn(999, bench.address("db.test", 5).await);
        (0..3).for_each(|_| bench.cable.send(syn.frame()));
        assert_eq!(bench.cable.segment(999).await.flags, SYN | ACK);
        let mut first = bench.daemon.upstream().await;
        assert_eq!(bench.daemon.dials.borrow().len(), 1);

        bench.cable.send(Segment { sequence: 77, ..syn }.frame());
        let answer = bench.cable.segment(999).await;
        assert_eq!((answer.flags, answer.acknowledged), (SYN | ACK, 78));
        assert_eq!(rest(&mut first).await, "");
    });
}

#[test]
fn a_reset_from_the_guest_closes_the_upstream() {
    run(database(), async |bench| {
        let accepted = bench.send_syn(bench.address("db.test", 5).await).await;
        bench.cable.send(accepted.ack().frame());
        bench.cable.send(Segment { flags: RST, ..accepted.ack() }.frame());
        assert_eq!(rest(&mut bench.daemon.upstream().await).await, "");
    });
}

#[test]
fn an_upstreams_reset_reaches_the_guest_after_its_last_bytes() {
    run(database(), async |bench| {
        let (mut guest, was_reset) = bench.connect("db.test", 5).await;
        let mut upstream = bench.daemon.upstream().await;
        put(&mut guest, "12").await;
        // Closing with a byte unread resets the connection.
        upstream.read_u8().await.unwrap();
        put(&mut upstream, "goodbye").await;
        drop(upstream);
        assert_eq!(rest(&mut guest).await, "goodbye");
        assert!(was_reset.await.unwrap());
    });
}

#[test]
fn a_full_link_stops_the_reading_and_loses_no_answer() {
    run(json!({ "allow": ["example.com"] }), async |bench| {
        tokio::time::pause();
        bench.cable.set_full(true);
        (0..1000).for_each(|_| {
            bench.cable.send(packet::udp(NAME_SERVER, &packet::query("example.com", 1)))
        });
        // The paused clock moves only once every task waits.
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(bench.cable.unread(), 1000 - 256);
        bench.cable.set_full(false);
        assert_eq!(bench.catch_up().await.len(), 1000);
    });
}

#[test]
fn a_segment_that_the_guest_lost_is_sent_again() {
    run(database(), async |bench| {
        let accepted = bench.send_syn(bench.address("db.test", 5).await).await;
        bench.cable.send(accepted.ack().frame());
        let mut upstream = bench.daemon.upstream().await;
        put(&mut upstream, "again").await;
        let lost = bench.cable.segment(accepted.port).await;
        tokio::time::pause();
        let again = bench.cable.segment(accepted.port).await;
        assert_eq!((again.sequence, &again.payload[..]), (lost.sequence, &b"again"[..]));
    });
}

#[test]
fn a_quiet_connection_stays_open_and_wakes_nobody() {
    run(database(), async |bench| {
        let (mut guest, _) = bench.connect("db.test", 5).await;
        let mut upstream = bench.daemon.upstream().await;
        tokio::time::pause();
        tokio::time::sleep(Duration::from_secs(5)).await;
        let batches = bench.cable.batches.get();
        tokio::time::sleep(Duration::from_secs(200)).await;
        assert_eq!(bench.cable.batches.get(), batches);
        tokio::time::resume();
        put(&mut guest, "still here").await;
        until(&mut upstream, "still here").await;
    });
}

#[test]
fn no_invited_byte_is_cut_off_when_a_scaled_window_is_rounded() {
    run(database(), async |bench| {
        let mut syn = Segment::syn(999, bench.address("db.test", 5).await);
        syn.options.extend([1, 3, 3, 7]);
        bench.cable.send(syn.frame());
        let accepted = bench.cable.segment(999).await;
        let scale = accepted.options[accepted.options.iter().position(|it| *it == 3).unwrap() + 2];
        // The upstream reads nothing, so the window closes, by amounts that it cannot express.
        let mut upstream = bench.daemon.upstream().await;
        let (mut next, mut sent) = (accepted.ack(), 0);
        let mut edge = accepted.acknowledged.wrapping_add(accepted.window.into());
        while let room @ 1.. = edge.wrapping_sub(next.sequence).cast_signed().min(9001) {
            let segment = Segment { payload: vec![b'x'; room.try_into().unwrap()], ..next.clone() };
            bench.cable.send(segment.frame());
            (next.sequence, sent) = (segment.end(), sent + segment.payload.len());
            let answer = bench.cable.segment(999).await;
            assert_eq!(answer.acknowledged, next.sequence);
            let offered = answer.acknowledged.wrapping_add(u32::from(answer.window) << scale);
            // Linux goes by the furthest edge that it was offered for what it has already queued.
            edge = if offered.wrapping_sub(edge).cast_signed() > 0 { offered } else { edge };
        }
        bench.cable.send(Segment { flags: ACK | FIN, ..next }.frame());
        assert_eq!(rest(&mut upstream).await.len(), sent);
        assert!(sent > 500_000, "a lone stream has a large window");
    });
}

#[test]
fn a_segment_half_the_number_space_past_a_closed_window_is_ignored() {
    run(json!({ "allow": ["a.test"] }), async |bench| {
        let accepted = bench.send_syn(bench.address("a.test", 80).await).await;
        // Unscaled, the window is 65,535 bytes. The FIN then lies one past its edge.
        let mut next = accepted.ack();
        for (length, flags) in [(60_000, ACK), (5535, ACK | FIN)] {
            let segment = Segment { flags, payload: vec![b'x'; length], ..next.clone() };
            bench.cable.send(segment.frame());
            next.sequence = segment.end();
        }
        for distance in [(1 << 31) - 1, 1 << 31] {
            let sequence = next.sequence.wrapping_add(distance);
            bench.cable.send(Segment { sequence, ..next.clone() }.frame());
        }
        assert_eq!(bench.ask("a.test", 1).await.0, 0);
    });
}

#[test]
fn tls_passes_unread_only_under_the_name_that_was_looked_up() {
    run(json!({ "allow": [{ "host": "*.test", "ports": [443], "mode": "tls" }] }), async |bench| {
        let (stream, _) = bench.connect("a.test", 443).await;
        assert!(bench.daemon.client().connect("b.test".try_into().unwrap(), stream).await.is_err());
        let (mut stream, was_reset) = bench.connect("a.test", 443).await;
        put(&mut stream, "GET / HTTP/1.1\r\n\r\n").await;
        assert!(was_reset.await.unwrap());
        assert_eq!(bench.denials(), ["name_mismatch", "protocol_not_allowed"]);
        assert!(bench.daemon.dials.borrow().is_empty());

        let (mut guest, mut upstream) =
            tokio::join!(bench.connect_tls("a.test"), bench.upstream_tls("a.test"));
        put(&mut guest, "end to end").await;
        until(&mut upstream, "end to end").await;
        assert_eq!(bench.daemon.certificates.get(), 0);
    });
}
