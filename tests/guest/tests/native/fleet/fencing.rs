//! A sandbox never runs twice, and an outage of the database loses none.

use std::time::{Duration, Instant};

use caisson_guest_tests::{Fleet, Host, HostSetup, Upstream, length, take_over, text, until};
use caisson_test_servers::{Cut, Relay};
use rustix::process::Signal;
use serde_json::json;

/// A host loses its lease by accident only if its daemon, or the database, stalls for most of this.
const LEASE_SECONDS: u64 = 12;

/// Two hosts, of which the first reaches the database through the relay.
fn start() -> (Fleet, Relay, Upstream, [Host; 2]) {
    let mut fleet = Fleet::start();
    fleet.lease_seconds = LEASE_SECONDS;
    let relay = Relay::start(fleet.database.address());
    let mut setups = ["a", "b"].map(|name| fleet.setup(name));
    setups[0].database = fleet.database.url_at(relay.address());
    let upstream = Upstream::start(&mut setups);
    (fleet, relay, upstream, HostSetup::start_all(setups))
}

/// Starts the loops, and waits for a checkpoint that has them.
fn call_and_checkpoint(host: &Host, id: &str, upstream: &Upstream) -> String {
    let sandbox = host.sandbox(id);
    let command = upstream.call_from(&sandbox);
    upstream.await_calls(host);
    checkpoint(host, id);
    command
}

fn checkpoint(host: &Host, id: &str) {
    let sandbox = host.sandbox(id);
    let before = sandbox.count_events("checkpoint");
    sandbox.call("PATCH", "", r#"{"checkpoint_seconds": 3}"#).json(200);
    until("a checkpoint", || sandbox.count_events("checkpoint") > before);
}

#[test]
fn a_host_that_is_cut_off_or_frozen_is_taken_over_and_its_guest_is_heard_no_more() {
    let (fleet, relay, upstream, [a, b]) = start();
    let id = a.create(json!({ "host": "a", "policy": upstream.policy() })).id;
    let plain = b.create(json!({ "host": "a" }));
    let command = call_and_checkpoint(&a, &id, &upstream);

    let cut = || {
        relay.cut(Cut::BlackHole);
        let at = Instant::now();
        let write = a.sandbox(&id).call("PATCH", "", r#"{"labels": {"by": "a"}}"#);
        write.problem(503, "unavailable", &["database"]);
        at
    };
    take_over((&fleet, &upstream), (&a, &b), (&id, &command), cut, || relay.mend());

    // Without checkpoints, time is not turned back unasked.
    until("it to fail", || plain.info()["state"] == "failed");
    assert!(text(&plain.info()["error"]).contains("host a was lost"));
    assert_eq!(plain.post("/rollback", json!({})).json(200)["state"], "running");
    plain.delete();

    let command = b.sandbox(&id).start("sleep 9999");
    checkpoint(&b, &id);
    let freeze = || {
        b.signal(Signal::STOP);
        Instant::now()
    };
    take_over((&fleet, &upstream), (&b, &a), (&id, &command), freeze, || b.signal(Signal::CONT));

    // The old host's own copy of the journal went on, and must give way to the stored one.
    a.sandbox(&id).change("suspend");
    let journal =
        |host: &Host| (host.sandbox(&id).trace(""), host.sandbox(&id).get("/commands").json(200));
    let stored = journal(&a);
    a.stop();
    assert_eq!(journal(&b), stored);
}

#[test]
fn an_outage_of_the_database_for_three_leases_gets_503s_and_loses_no_sandbox() {
    let (fleet, _relay, upstream, [a, b]) = start();
    let (hosts, database) = ([&a, &b], &fleet.database);
    let sandboxes = hosts.map(|host| {
        let sandbox = host.create(json!({ "host": host.name, "policy": upstream.policy() }));
        (upstream.call_from(&sandbox), sandbox)
    });
    for is_frozen in length(&[false][..], &[false, true]) {
        hosts.iter().for_each(|host| upstream.await_calls(host));
        if *is_frozen {
            database.freeze()
        } else {
            database.stop()
        }
        let lease = Duration::from_secs(LEASE_SECONDS);
        let end = Instant::now() + 3 * lease;
        until("three leases to pass", || {
            for (method, body) in [("GET", ""), ("POST", "{}")] {
                let (asked, reply) = (Instant::now(), a.call(method, "/sandboxes", body));
                assert!(asked.elapsed() < lease && reply.headers.contains_key("retry-after"));
                reply.problem(503, "unavailable", &["database"]);
            }
            Instant::now() > end
        });
        assert_eq!(hosts.map(|host| host.metric("caisson_leased")), [0, 0]);
        if *is_frozen {
            database.thaw()
        } else {
            database.restart()
        }

        hosts.iter().for_each(|host| upstream.await_calls(host));
        for (host, (command, sandbox)) in hosts.iter().zip(&sandboxes) {
            until("the host to answer", || host.get("/hosts").status == 200);
            let info = sandbox.info();
            assert_eq!((text(&info["state"]), text(&info["host"])), ("running", &*host.name));
            assert_eq!(sandbox.get(command).json(200)["state"], "running");
            assert_eq!(sandbox.count_events("trace_gap"), 0);
            assert_eq!(host.view_of(&host.name)["sandboxes"], 1);
        }
    }
}
