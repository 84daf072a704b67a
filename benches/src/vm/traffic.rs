//! The work of the network rows, done by curl in a real guest. It has no peer.

use std::io;

use serde_json::json;

use super::{Host, serve};
use crate::figures::Comparison;
use crate::rounds::{alone, timed};

const MIB: u32 = 16;
const REQUESTS: u32 = 320;

pub fn from_a_guest(_: &Host) -> io::Result<Vec<Comparison>> {
    let (world, daemon) = serve("");
    let secret = json!({ "value": "bench-4f9d27c1a86e03b5", "hosts": ["allowed.test"] });
    daemon.call("PUT", "/secrets/key", secret.to_string()).bytes(204);
    let (injected, plain) = (world.host("allowed.test"), world.host("other.test"));
    let policy = json!({ "allow": [
        world.rule("allowed.test", json!({ "inject": [{ "secret": "key" }] })),
        world.rule("other.test", json!({ "mode": "tcp" })),
    ] });
    let sandbox = daemon.create(json!({ "snapshot": "curl", "policy": policy }));

    let bytes = MIB << 20;
    let many = format!("-Z --parallel-max 32 'https://{injected}/bytes/256?[1-{REQUESTS}]'");
    let rows = [
        ("tcp download", "MiB/s", MIB, format!("http://{plain}/bytes/{bytes}")),
        ("HTTPS download", "MiB/s", MIB, format!("https://{injected}/bytes/{bytes}")),
        ("small GETs", "requests/s", REQUESTS, many),
    ];
    let measure = |(work, unit, amount, arguments): (&str, &str, u32, String)| {
        let line = format!("curl -sSf {arguments} >/dev/null");
        let rate =
            || Ok((f64::from(amount) * 1e3 / timed(|| Ok(sandbox.sh(&line)))?.0.value).into());
        Ok(Comparison::new(work, unit, alone(3, ("caisson", &rate))?, None))
    };
    rows.into_iter().map(measure).collect()
}
