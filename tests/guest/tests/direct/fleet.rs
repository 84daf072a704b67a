//! A fleet on real KVM, where each VMM keeps to the lease by itself.

use std::fs;
use std::time::Instant;

use caisson_guest_tests::{Fleet, HostSetup, Upstream, take_over, until};
use rustix::process::Signal;
use serde_json::json;

/// The clock ticks that a process's vCPUs have run for.
fn vcpu_ticks(process: i32) -> u64 {
    let ticks = |thread: fs::DirEntry| {
        let stat = fs::read_to_string(thread.path().join("stat")).ok()?;
        let fields = stat.split_once("(vcpu")?.1.split(' ').skip(12).take(2);
        Some(fields.map(|field| field.parse::<u64>().unwrap()).sum::<u64>())
    };
    fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten().filter_map(ticks).sum()
}

#[test]
fn a_vmm_outlives_its_frozen_daemon_and_stops_its_guest_when_the_lease_ends() {
    let mut fleet = Fleet::without_s3();
    fleet.lease_seconds = 30;
    let mut setups = ["a", "b"].map(|name| fleet.setup(name));
    let upstream = Upstream::start(&mut setups);
    let [a, b] = HostSetup::start_all(setups);
    let sandbox = a.create(json!({ "host": "a", "policy": upstream.policy() }));
    let command = upstream.call_from(&sandbox);
    upstream.await_calls(&a);
    // The guest must not be in the midst of a checkpoint when its daemon freezes.
    sandbox.call("PATCH", "", r#"{"checkpoint_seconds": 5}"#).json(200);
    until("a checkpoint", || sandbox.count_events("checkpoint") > 0);
    sandbox.call("PATCH", "", r#"{"checkpoint_seconds": 3600}"#).json(200);
    sandbox.sh("true");
    let vmms = a.world.vmms();
    let ticks = || vmms.iter().map(|vmm| vcpu_ticks(*vmm)).sum::<u64>();

    let freeze = || {
        a.signal(Signal::STOP);
        let (at, calls, ran) = (Instant::now(), upstream.count(&a), ticks());
        until("the guest to go on", || upstream.count(&a) > calls + 2 && ticks() > ran);
        at
    };
    let thaw = || {
        let ran = ticks();
        upstream.await_calls(&b);
        assert_eq!(ticks(), ran, "the old guest stands still");
        a.signal(Signal::CONT);
    };
    take_over((&fleet, &upstream), (&a, &b), (&sandbox.id, &command), freeze, thaw);
    until("the old VMM to end", || a.world.vmms().iter().all(|vmm| !vmms.contains(vmm)));
}
