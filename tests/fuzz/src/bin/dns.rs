//! Queries over UDP and TCP. Only an allowed name gets an address, and nothing is dialled.

#![no_main]

#[path = "../gateway.rs"]
mod gateway;

use caisson_fuzz::steps;
use gateway::bench::{NAME_SERVER, rest, run};
use gateway::packet;
use serde_json::json;
use tokio::io::AsyncWriteExt;

/// Ethernet, IP and UDP.
const HEADERS: usize = 42;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    run(json!({ "allow": ["a.test", "*.w.test"] }), async |bench| {
        for mut step in steps(input) {
            if step.choose(&[false, true]) {
                let (mut guest, _) = bench.connect_to(NAME_SERVER).await;
                let _ = (guest.write_all(step.0).await, guest.shutdown().await);
                rest(&mut guest).await;
                continue;
            }
            bench.cable.send(packet::udp(NAME_SERVER, step.0));
            for frame in bench.catch_up().await {
                let answer = &frame[HEADERS..];
                if answer[6..8] != [0, 0] {
                    let name = asked(&answer[12..]);
                    assert!(name == "a.test." || name.ends_with(".w.test."), "{name}");
                    assert!(matches!(answer[..], [.., 198, 18 | 19, _, _]));
                }
            }
        }
        assert!(bench.daemon.dials.borrow().is_empty());
    });
});

/// The name in a question, read without the gateway's code.
fn asked(mut question: &[u8]) -> String {
    let mut name = String::new();
    while let [length @ 1..64, rest @ ..] = question {
        let label;
        (label, question) = rest.split_at((*length).into());
        assert!(!label.contains(&b'.'));
        name += &String::from_utf8_lossy(label).to_ascii_lowercase();
        name.push('.');
    }
    name
}
