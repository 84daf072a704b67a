//! The stack under arbitrary frames: it never panics, dials only what is allowed, and lives on.

use std::net::SocketAddrV4;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::bench::{NAME_SERVER, put, run, until};
use crate::packet::{self, ACK, FIN, RST, SYN, Segment};

#[derive(Debug, Clone)]
enum Step {
    /// A segment near to what a connection expects.
    Segment {
        flags: u8,
        ahead: u32,
        acks: u32,
        window: u16,
        length: usize,
        byte: u8,
        options: Vec<u8>,
    },
    /// A valid frame with bytes overwritten, and perhaps cut short.
    Damaged {
        is_query: bool,
        changes: Vec<(usize, u8)>,
        length: usize,
    },
    Noise(Vec<u8>),
    LinkFull(bool),
    /// Lets the gateway answer, and follows its numbers.
    Listen,
}

fn step() -> impl Strategy<Value = Step> {
    let flags = prop_oneof![12 => Just(ACK), 1 => Just(ACK | FIN), 1 => Just(SYN), 1 => Just(RST), 1 => any::<u8>()];
    let near = |around: u32| {
        (0..140_000u32).prop_map(move |it| it.wrapping_add(around).wrapping_sub(70_000))
    };
    let offset = move || prop_oneof![8 => Just(0), 1 => 0..3u32, 1 => near(0), 1 => near(1 << 19), 1 => near(1 << 31)];
    let length = prop_oneof![Just(0), 0..100usize, Just(65_000)];
    let options = prop_oneof![8 => Just(vec![]), 1 => prop::collection::vec(0..10u8, 12)];
    let window = prop_oneof![Just(0), any::<u16>()];
    let segment = (flags, offset(), offset(), window, length, any::<u8>(), options).prop_map(
        |(flags, ahead, acks, window, length, byte, options)| Step::Segment {
            flags,
            ahead,
            acks,
            window,
            length,
            byte,
            options,
        },
    );
    let changes = prop::collection::vec((0..80usize, any::<u8>()), 1..4);
    let damaged = (any::<bool>(), changes, 0..300usize)
        .prop_map(|(is_query, changes, length)| Step::Damaged { is_query, changes, length });
    prop_oneof![
        12 => segment,
        4 => Just(Step::Listen),
        3 => damaged,
        1 => prop::collection::vec(any::<u8>(), 0..100).prop_map(Step::Noise),
        1 => any::<bool>().prop_map(Step::LinkFull),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_frames_reach_nothing_else_and_break_nothing(
        port in prop::sample::select(&[5u16, 6, 80][..]),
        steps in prop::collection::vec(step(), 0..60),
    ) {
        let tunnels = [(5, "tcp"), (6, "tls")].map(|(port, mode)| json!({ "host": "a.test", "ports": [port], "mode": mode }));
        run(json!({ "allow": ["a.test", tunnels[0], tunnels[1]] }), async |bench| {
            let mut syn = Segment::syn(999, bench.address("a.test", port).await);
            syn.options.extend([1, 3, 3, 7]);
            bench.cable.send(syn.frame());
            let mut next = bench.cable.segment(999).await.ack();
            for step in steps {
                match step {
                    Step::Segment { flags, ahead, acks, window, length, byte, options } => {
                        let sequence = next.sequence.wrapping_add(ahead);
                        let acknowledged = next.acknowledged.wrapping_add(acks);
                        let payload = vec![byte; length];
                        let segment = Segment { flags, sequence, acknowledged, window, options, payload, ..next };
                        bench.cable.send(segment.frame());
                        next.sequence = if ahead == 0 { segment.end() } else { next.sequence };
                    }
                    Step::Damaged { is_query, changes, length } => {
                        let query = packet::udp(NAME_SERVER, &packet::query("a.test", 1));
                        let mut frame = if is_query { query } else { syn.frame() };
                        for (at, byte) in changes {
                            let at = at % frame.len();
                            frame[at] = byte;
                        }
                        let mut frame = if frame[14] == 0x45 { packet::altered(frame, |_| {}) } else { frame };
                        frame.truncate(length);
                        bench.cable.send(frame);
                    }
                    Step::Noise(frame) => bench.cable.send(frame),
                    Step::LinkFull(is_full) => bench.cable.set_full(is_full),
                    Step::Listen => {
                        bench.cable.set_full(false);
                        bench.catch_up().await;
                        while let Some(frame) = bench.cable.take(999) {
                            next = Some(Segment::parse(&frame)).filter(|it| it.flags & RST == 0).map_or(next, |it| it.ack());
                        }
                    }
                }
            }
            bench.cable.set_full(false);
            bench.catch_up().await;
            assert!(bench.daemon.dials.borrow().iter().all(|target| target == "a.test:5"));

            let (mut guest, _) = bench.connect_to(SocketAddrV4::new(*syn.remote.ip(), 80)).await;
            put(&mut guest, "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n").await;
            until(&mut guest, "name_mismatch").await;
        });
    }
}
