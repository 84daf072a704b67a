//! What must hold when a host goes silent under a sandbox that takes checkpoints.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{Fleet, Host, Upstream};
use crate::{Sandbox, until};

/// Calls `silence`, which must keep `old` from renewing its lease and give the moment from which it
/// has. Waits until `new` runs the sandbox, then calls `restore`, and checks that `old` has had no
/// effect since. The last checkpoint must have `command`, and the loops of [`Upstream::call_from`].
pub fn take_over(
    (fleet, upstream): (&Fleet, &Upstream),
    (old, new): (&Host, &Host),
    (id, command): (&str, &str),
    silence: impl FnOnce() -> Instant,
    restore: impl FnOnce(),
) {
    let sandbox = new.sandbox(id);
    let events = || ["trace_gap", "rolled_back"].map(|reason| sandbox.count_events(reason));
    let (info, events_before) = (sandbox.info(), events());
    assert_eq!(info["host"], old.name);
    upstream.await_calls(old);

    let lease_end = silence() + Duration::from_secs(fleet.lease_seconds);
    // Nothing calls the sandbox meanwhile.
    upstream.await_calls(new);
    let calls_at_takeover = upstream.count(old);
    assert_eq!(new.view_of(&old.name)["state"], "lost");
    until("the wake to be stored", || sandbox.info()["state"] == "running");
    let taken = sandbox.info();
    assert_eq!(taken["host"], new.name);
    assert!(taken["rolled_back_to"].as_str() > info["rolled_back_to"].as_str(), "{taken:#}");
    assert!(taken["rolled_back_to"].as_str() > taken["created_at"].as_str(), "{taken:#}");
    assert_eq!(events(), events_before.map(|count| count + 1));
    let change = json!({ "labels": { "by": new.name }, "checkpoint_seconds": 3600 });
    sandbox.call("PATCH", "", change.to_string()).json(200);
    let lost = sandbox.get(command).json(200);
    assert_eq!(lost["state"], "lost");
    let (holder, commands) = (holder(fleet, &sandbox), sandbox.get("/commands").json(200));

    restore();
    until("the old host to join again", || new.view_of(&old.name)["state"] == "ready");
    until("the old host to have a lease", || old.metric("caisson_leased") == 1);
    assert_eq!(new.view_of(&old.name)["sandboxes"], 0);
    assert_eq!(self::holder(fleet, &sandbox), holder);
    for seen in [&sandbox, &old.sandbox(id)] {
        let info = seen.info();
        assert_eq!(info["host"], new.name);
        assert_eq!(
            json!({ "labels": info["labels"], "checkpoint_seconds": info["checkpoint_seconds"] }),
            change
        );
        assert_eq!(seen.get(command).json(200), lost);
        assert_eq!(seen.get("/commands").json(200), commands);
    }
    // An old guest that ran again would call in this time too.
    upstream.await_calls(new);

    // A loop's request goes out once its last is answered. So one may have begun in time, and two not.
    let arrivals = upstream.arrivals(old);
    for path in ["/new", "/kept"] {
        let late: Vec<_> =
            arrivals.iter().filter(|it| it.path == path && it.at > lease_end).collect();
        assert!(late.len() <= 1, "{late:#?} after {lease_end:?}");
    }
    // A daemon may be frozen between its look at the clock and one write.
    let since = &arrivals[calls_at_takeover..];
    assert!(since.len() <= 1, "{since:#?} after {lease_end:?}");
}

fn holder(fleet: &Fleet, sandbox: &Sandbox) -> String {
    fleet
        .database
        .query(&format!("SELECT runtime, epoch FROM sandboxes WHERE id = '{}'", sandbox.id))
}
