//! Running sandboxes move, and their clients do not notice.

use std::thread::scope;

use caisson_guest_tests::{Fleet, Host, text, until};
use serde_json::json;

use super::{COUNT, await_more_output, counted};

/// Has `drain` move two sandboxes, while clients of `front` follow one command and wait for another.
fn moves_unnoticed((from, to): (&Host, &Host), front: &Host, drain: impl FnOnce()) {
    let [followed, awaited] = [(); 2].map(|()| front.create(json!({ "host": from.name })));
    let counter = followed.start(COUNT);
    let mut events = front.follow(&format!("/sandboxes/{}{counter}/events", followed.id));
    let first = events.next().unwrap();
    let line = format!("echo once >>/runs; {COUNT}; cat /runs >&2; exit 7");
    let (events, result) = scope(|threads| {
        let events = threads.spawn(|| [first].into_iter().chain(events).collect::<Vec<_>>());
        let result = threads.spawn(|| awaited.run(json!({ "shell": line })));
        // A thread that still waits would hold up a failure.
        let stop = [&followed, &awaited].map(|sandbox| StopCounting(front, &sandbox.id));
        until("the command to start", || awaited.get("/stat?path=/runs").status == 200);

        drain();
        for sandbox in [&followed, &awaited] {
            // A description wakes nothing.
            until("it to wake", || sandbox.info()["state"] == "running");
            assert_eq!(sandbox.info()["host"], to.name);
        }
        await_more_output(&followed, &counter);
        drop(stop);
        (events.join().unwrap(), result.join().unwrap())
    });

    let ((last, exit), pieces) = events.split_last().unwrap();
    let mut output = String::new();
    for (name, piece) in pieces {
        assert_eq!((name.as_str(), &piece["offset"]), ("stdout", &json!(output.len())), "{piece}");
        output += text(&piece["data"]);
    }
    counted(&output);
    assert_eq!((last.as_str(), &exit["exit_code"]), ("exit", &json!(0)), "{exit}");
    assert_eq!(exit["stdout"], output);
    assert_eq!((&result["exit_code"], &result["stderr"]), (&json!(7), &json!("once\n")));
    counted(text(&result["stdout"]));
    for sandbox in [followed, awaited] {
        assert_eq!(sandbox.count_events("trace_gap"), 0);
        sandbox.delete();
    }
}

struct StopCounting<'a>(&'a Host, &'a str);

impl Drop for StopCounting<'_> {
    fn drop(&mut self) {
        self.0.try_call("PUT", &format!("/sandboxes/{}/files?path=/stop", self.1), &[], b"now");
    }
}

/// The name, the state and the number of sandboxes in each line of `caisson host ls`.
fn listed(host: &Host) -> Vec<String> {
    let table = host.cli(&["host", "ls"]).ok();
    let start = |line: &str| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
    table.lines().skip(1).map(start).collect()
}

#[test]
fn a_drain_or_a_sigterm_moves_running_commands_and_their_clients_miss_no_byte() {
    let fleet = Fleet::start();
    let [a, b, c] = fleet.hosts(["a", "b", "c"]);
    a.cli(&["host", "drain", "c"]).ok();
    assert_eq!(listed(&b), ["a ready 0", "b ready 0", "c draining 0"]);
    a.post("/sandboxes", json!({ "host": "c" })).problem(409, "conflict", &["c is draining"]);

    moves_unnoticed((&a, &b), &c, || {
        assert_eq!(listed(&c), ["a ready 2", "b ready 0", "c draining 0"]);
        let drained = c.post("/hosts/a/drain", json!({})).json(200);
        assert_eq!((&drained["state"], &drained["sandboxes"]), (&json!("draining"), &json!(0)));
    });

    // This time they come to the host that the clients use.
    b.cli(&["host", "undrain", "c"]).ok();
    moves_unnoticed((&b, &c), &c, || b.stop());
    until("the deletes to end", || listed(&c) == ["a draining 0", "c ready 0"]);
}
