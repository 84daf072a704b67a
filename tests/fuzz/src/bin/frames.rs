//! Frames, segments and requests. The gateway dials only what is allowed, and lives on.

#![no_main]

#[path = "../gateway.rs"]
mod gateway;

use std::net::SocketAddrV4;

use caisson_fuzz::{Step, steps};
use gateway::bench::{put, run, until};
use gateway::packet::{self, ACK, RST, Segment};
use serde_json::json;

const PORT: u16 = 999;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let tunnels = [(5, "tcp"), (6, "tls")]
        .map(|(port, mode)| json!({ "host": "a.test", "ports": [port], "mode": mode }));
    let rule = json!({ "host": "a.test", "paths": ["/open/**"], "websocket": true });
    run(json!({ "allow": [rule, tunnels[0], tunnels[1]] }), async |bench| {
        let mut input = Step(input);
        let remote = bench.address("a.test", input.choose(&[80, 443, 5, 6])).await;
        let mut syn = Segment::syn(PORT, remote);
        syn.options.extend([1, 3, 3, 7]);
        bench.cable.send(syn.frame());
        let mut next = bench.cable.segment(PORT).await.ack();
        for mut step in steps(input.0) {
            match step.choose(&[0, 1, 2, 3, 4]) {
                0 => {
                    let segment = Segment { flags: ACK, payload: step.0.into(), ..next.clone() };
                    bench.cable.send(segment.frame());
                    next.sequence = segment.end();
                }
                1 => bench.cable.send(stray(&next, step).frame()),
                2 => bench.cable.send(packet::ip(*remote.ip(), step.u8(), step.0)),
                3 => bench.cable.send(step.0.into()),
                _ => {
                    bench.catch_up().await;
                    while let Some(frame) = bench.cable.take(PORT) {
                        let seen = Segment::parse(&frame);
                        if seen.flags & RST == 0 {
                            next = seen.ack();
                        }
                    }
                }
            }
        }
        bench.catch_up().await;
        let allowed = [80, 443, 5, 6].map(|port| format!("a.test:{port}"));
        assert!(bench.daemon.dials.borrow().iter().all(|target| allowed.contains(target)));

        let (mut guest, _) = bench.connect_to(SocketAddrV4::new(*remote.ip(), 80)).await;
        put(&mut guest, "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n").await;
        until(&mut guest, "name_mismatch").await;
    });
});

/// A segment that differs from the expected one as `step` says.
fn stray(next: &Segment, mut step: Step) -> Segment {
    let (flags, window) = (step.u8(), step.u16());
    let sequence = next.sequence.wrapping_add(step.u32());
    let acknowledged = next.acknowledged.wrapping_add(step.u32());
    let options = (0..step.u8() % 11).flat_map(|_| step.take::<4>()).collect();
    let payload = step.0.repeat(1 + usize::from(flags) % 15);
    Segment { flags, sequence, acknowledged, window, options, payload, ..*next }
}
