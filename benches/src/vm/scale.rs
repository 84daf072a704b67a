//! What an idle sandbox costs, and what an operation costs when there is ten times as much.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use caisson_guest_tests::Sandbox;
use serde_json::json;

use super::{Host, command, serve, start, time_start, usual};
use crate::figures::{Comparison, Figures, Round};
use crate::machine;
use crate::rounds::{ROUNDS, alone, compare, timed};

const MEMORY_LIMIT_MIB: f64 = 8.0;
const CROWD: usize = 100;
/// A guest that has just run a command still has timers to finish.
const SETTLING: Duration = Duration::from_secs(20);
const WATCHING: Duration = Duration::from_secs(10);

pub fn idle_memory(_: &Host) -> io::Result<Vec<Comparison>> {
    let (world, daemon) = serve("");
    (0..ROUNDS).try_for_each(|_| start(&daemon, &usual()).map(drop))?;
    std::thread::sleep(WATCHING);
    let held = |process: i32| {
        let kib =
            kib(process, "smaps_rollup", "Private_Dirty:")? + kib(process, "status", "VmPTE:")?;
        Ok((kib / 1024.0).into())
    };
    let ours =
        Figures::of("caisson", world.vmms().into_iter().map(held).collect::<io::Result<_>>()?);
    let limit = Figures::of("the limit", vec![MEMORY_LIMIT_MIB.into()]);
    Ok(vec![Comparison::new("private dirty and page tables", "MiB", ours, Some(limit))])
}

pub fn idle_cpu(_: &Host) -> io::Result<Vec<Comparison>> {
    let (world, daemon) = serve("");
    let crowd = (0..CROWD).map(|_| start(&daemon, &usual())).collect::<io::Result<Vec<_>>>()?;
    std::thread::sleep(SETTLING);
    let processes = [world.vmms(), vec![daemon.pid().as_raw_pid()]].concat();
    let used = || processes.iter().map(|it| machine::cpu_of_process(*it)).sum::<io::Result<_>>();
    let share = || {
        let (before, start): (Duration, _) = (used()?, Instant::now());
        std::thread::sleep(WATCHING);
        Ok((100.0 * (used()? - before).div_duration_f64(start.elapsed()) / CROWD as f64).into())
    };
    let ours = Figures::of("caisson", (0..3).map(|_| share()).collect::<io::Result<_>>()?);
    crowd.iter().try_for_each(command)?;
    Ok(vec![Comparison::new("each of 100, with the daemon", "% of a core", ours, None)])
}

pub fn growth(_: &Host) -> io::Result<Vec<Comparison>> {
    let (world, daemon) = serve("");

    let [shallow, deep] = [3, 30].map(|depth| {
        let sandbox = daemon.create(usual());
        let snapshots = (0..depth).map(|_| sandbox.snapshot(json!({}))).collect::<Vec<_>>();
        sandbox.delete();
        json!({ "snapshot": snapshots[depth - 1]["id"] })
    });
    let depth = compare(
        "create from a snapshot",
        "ms",
        ROUNDS,
        ("the 30th of a chain", &|| time_start(&daemon, &deep)),
        ("the 3rd", &|| time_start(&daemon, &shallow)),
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
    [short, long].iter().for_each(Sandbox::delete);

    let among = |name, count| {
        (world.vmms().len()..count).for_each(|_| drop(daemon.create(usual())));
        std::thread::sleep(SETTLING);
        alone(ROUNDS, (name, &|| time_start(&daemon, &usual())))
    };
    let (few, many) = (among("among 10 sandboxes", CROWD / 10)?, among("among 100", CROWD)?);
    Ok(vec![depth, events, Comparison::new("create and command", "ms", many, Some(few))])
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

fn kib(process: i32, file: &str, key: &str) -> io::Result<f64> {
    let text = fs::read_to_string(Path::new("/proc").join(process.to_string()).join(file))?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    value.and_then(|it| it.parse().ok()).ok_or_else(|| io::Error::other(format!("no {key}")))
}
