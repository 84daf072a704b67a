//! What an operation costs when there is ten times as much.

use std::io;

use caisson_guest_tests::Sandbox;
use serde_json::json;

use super::{Host, await_prestart, command, serve, time_start, usual};
use crate::figures::{Comparison, Round};
use crate::rounds::{ROUNDS, compare, timed};

pub fn growth(host: &Host) -> io::Result<Vec<Comparison>> {
    let among = host.crowd()?.creates();
    let (world, daemon) = serve("");

    let [shallow, deep] = [3, 30].map(|depth| {
        let sandbox = daemon.create(usual());
        let snapshots = (0..depth).map(|_| sandbox.snapshot(json!({}))).collect::<Vec<_>>();
        sandbox.delete();
        json!({ "snapshot": snapshots[depth - 1]["id"] })
    });
    let time_create = |body| time_start(&daemon, body).inspect(|_| await_prestart(&world));
    let depth = compare(
        "create from a snapshot",
        "ms",
        ROUNDS,
        ("the 30th of a chain", &|| time_create(&deep)),
        ("the 3rd", &|| time_create(&shallow)),
    )?;

    let host = world.host("allowed.test");
    let [short, long] = [500, 5000].map(|events| {
        let sandbox = daemon.create(json!({ "policy": { "allow": [host] } }));
        fill_trace(&sandbox, &host, events).map(|()| sandbox)
    });
    let (short, long) = (short?, long?);
    let events = compare(
        "a command and a page of trace",
        "ms",
        ROUNDS,
        ("5,000 events", &|| time_command(&long)),
        ("500 events", &|| time_command(&short)),
    )?;
    Ok(vec![depth, events, among])
}

/// Makes that many requests, each for another path.
fn fill_trace(sandbox: &Sandbox, host: &str, events: usize) -> io::Result<()> {
    let request = |path| format!("HEAD /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let last = format!("HEAD / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    let batch: String = (1..events).map(request).chain([last]).collect();
    sandbox.call("PUT", "/files?path=/batch", batch).bytes(204);
    sandbox.sh(&format!("nc {} -e sh -c 'cat /batch & cat >/dev/null'", host.replace(':', " ")));
    match sandbox.trace("").len() {
        found if found >= events => Ok(()),
        found => Err(io::Error::other(format!("the trace has {found} events, not {events}"))),
    }
}

fn time_command(sandbox: &Sandbox) -> io::Result<Round> {
    Ok(timed(|| command(sandbox).map(|()| sandbox.get("/trace?limit=100").bytes(200)))?.0)
}
