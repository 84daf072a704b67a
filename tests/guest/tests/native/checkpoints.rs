//! `checkpoint_seconds`, and a rollback with no snapshot, on a single host.

use caisson_guest_tests::{Sandbox, World, text, until};
use serde_json::json;

fn await_checkpoints(sandbox: &Sandbox, more: usize) {
    let wanted = sandbox.count_events("checkpoint") + more;
    until("checkpoints", || sandbox.count_events("checkpoint") >= wanted);
}

#[test]
fn only_a_guest_that_can_change_takes_checkpoints_and_a_rollback_goes_to_the_last() {
    let world = World::new();
    let daemon = world.serve();
    let [idle, busy] = [(); 2].map(|()| daemon.create(json!({})));
    busy.post("/rollback", json!({})).problem(409, "conflict", &["no suspend or checkpoint"]);
    idle.sh("echo first >/dev/shm/note");
    busy.sh("echo saved >/dev/shm/note; setsid sleep 9999 </dev/null >/dev/null 2>&1 &");
    let every = |sandbox: &Sandbox, seconds: Option<u64>| {
        sandbox.call("PATCH", "", json!({ "checkpoint_seconds": seconds }).to_string()).json(200)
    };
    every(&idle, Some(1));
    every(&busy, Some(1));
    until("the first checkpoint", || idle.count_events("checkpoint") > 0);
    // The busy guest is the clock.
    await_checkpoints(&busy, 2);
    let taken = idle.count_events("checkpoint");
    await_checkpoints(&busy, 3);
    assert_eq!(idle.count_events("checkpoint"), taken);

    // A checkpoint could else come between the call and the command.
    every(&idle, None);
    idle.sh("echo second >/dev/shm/note");
    let taken = idle.count_events("checkpoint");
    every(&idle, Some(1));
    until("another checkpoint", || idle.count_events("checkpoint") > taken);
    idle.post("/rollback", json!({})).json(200);
    assert_eq!(idle.sh("cat /dev/shm/note"), "second\n");

    every(&busy, None);
    // This waits for a checkpoint that is under way.
    busy.sh("true");
    let crash = busy.start("echo lost >/dev/shm/note; reboot -f");
    until("it to fail", || busy.info()["state"] == "failed");
    assert_eq!(busy.post("/rollback", json!({})).json(200)["state"], "running");
    assert_eq!(busy.sh("pidof sleep >/dev/null && cat /dev/shm/note"), "saved\n");
    assert_eq!(text(&busy.get(&crash).json(200)["state"]), "lost");
    assert_eq!(busy.count_events("rolled_back"), 1);
}
