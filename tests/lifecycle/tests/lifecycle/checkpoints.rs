//! Checkpoints, and going back without a snapshot, on a single host.

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::{CommandState, NewSnapshot, SandboxState, TraceFilter};
use caisson_service::Sandbox;
use serde_json::json;

use crate::{background, create};

async fn write(sandbox: &Sandbox, text: &'static str) {
    sandbox.files(None).write("/file", text).await.unwrap();
}

async fn read(sandbox: &Sandbox) -> String {
    String::from_utf8(sandbox.files(None).read("/file").await.unwrap()).unwrap()
}

async fn count(sandbox: &Sandbox, reason: &str) -> usize {
    let trace = sandbox.whole_trace(TraceFilter::default()).await.unwrap();
    trace.iter().filter(|event| event.facts.reason.as_deref() == Some(reason)).count()
}

#[test]
fn a_rollback_with_no_snapshot_goes_to_the_last_suspend_and_needs_one_unless_the_disk_is_lost() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({})).await;
        write(&sandbox, "first").await;
        let route = format!("/v1/sandboxes/{}/rollback", sandbox.id());
        Api::new(&caisson).post(&route, json!({})).await.problem(409, "no suspend or checkpoint");
        sandbox.suspend().await.unwrap();
        write(&sandbox, "second").await;
        let snapshot = sandbox.snapshot(NewSnapshot::default()).await.unwrap();
        machines.vmm_of(sandbox.id()).unwrap().kill();
        pass(1).await;
        assert_eq!(sandbox.state().unwrap(), SandboxState::Failed);
        assert_eq!(Api::new(&caisson).post(&route, json!({})).await.json(200)["state"], "running");
        assert_eq!(read(&sandbox).await, "first");

        sandbox.rollback(&snapshot.id).await.unwrap();
        write(&sandbox, "third").await;
        sandbox.rollback_to_last().await.unwrap();
        assert_eq!(read(&sandbox).await, "second");

        let never_saved = create(&caisson, json!({})).await;
        machines.vmm_of(never_saved.id()).unwrap().kill();
        pass(1).await;
        assert_eq!(never_saved.rollback_to_last().await.unwrap().state, SandboxState::Running);
    });
}

#[test]
fn a_sandbox_whose_host_went_down_goes_back_to_its_checkpoint_and_says_so() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    let (saved, other, command) = host.run(async |caisson| {
        let saved = create(&caisson, json!({ "checkpoint_seconds": 10 })).await;
        let command = saved.start(background("sleep 999")).await.unwrap();
        write(&saved, "kept").await;
        pass(11).await;
        write(&saved, "lost").await;
        saved.taint("a page".into()).await.unwrap();
        (saved.id().clone(), create(&caisson, json!({})).await.id().clone(), command.id().clone())
    });
    machines.vmms().iter().for_each(|vmm| vmm.kill());
    host.run(async |caisson| {
        pass(1).await;
        let saved = caisson.sandbox(&saved).await.unwrap();
        let info = saved.info().await.unwrap();
        assert_eq!((info.state, info.tainted), (SandboxState::Running, true));
        assert_eq!(info.rolled_back_to.unwrap().seconds_since(info.created_at), 10);
        assert_eq!((read(&saved).await.as_str(), count(&saved, "rolled_back").await), ("kept", 1));
        let command = saved.command(&command).await.unwrap().info().await.unwrap();
        assert_eq!(command.state, CommandState::Lost);
        assert_eq!(caisson.sandbox(&other).await.unwrap().state().unwrap(), SandboxState::Failed);
    });
}

#[test]
fn checkpoints_keep_no_sandbox_from_idling_and_their_layers_stay_few() {
    let mut host = TestHost::new();
    let disk = host.disk.clone();
    host.run(async |caisson| {
        let sandbox =
            create(&caisson, json!({ "checkpoint_seconds": 2, "idle_seconds": 200 })).await;
        pass(199).await;
        assert_eq!(count(&sandbox, "checkpoint").await, 99);
        assert!(disk.layers().len() < 60, "{:?}", disk.layers());
        pass(5).await;
        assert_eq!(sandbox.state().unwrap(), SandboxState::Suspended);

        sandbox.resume().await.unwrap();
        sandbox.pause().await.unwrap();
        pass(3).await;
        let taken = count(&sandbox, "checkpoint").await;
        pass(60).await;
        assert_eq!(count(&sandbox, "checkpoint").await, taken);
    });
}
