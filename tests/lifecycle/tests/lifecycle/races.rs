//! Calls that meet each other, a timer, or a machine that is slow or broken.

use std::time::Duration;

use bytes::Bytes;
use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::{
    Code, CommandState, Fork, NewCommand, NewSecret, NewSnapshot, SandboxState, SandboxUpdate,
    SnapshotKind, TraceFilter,
};
use caisson_policy::Verdict;
use caisson_service::Sandbox;
use caisson_service::e2b::Options;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use crate::{HOST, background, create, create_online, policy, stdout};

const MINUTE: Duration = Duration::from_secs(60);

fn begin_snapshot(sandbox: &Sandbox) -> tokio::task::JoinHandle<Result<(), Code>> {
    let sandbox = sandbox.clone();
    tokio::spawn(async move {
        sandbox.snapshot(NewSnapshot::default()).await.map(drop).map_err(|error| error.code())
    })
}

#[test]
fn a_secret_a_narrower_policy_and_a_taint_each_bind_before_a_slow_snapshot_ends() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let secret = |value: &str| {
            let (value, hosts) = (Some(value.into()), vec![HOST.into()]);
            caisson.set_secret("key", NewSecret { value, hosts, ..NewSecret::default() })
        };
        secret("first-value").await.unwrap();
        let rule = json!({ "host": HOST, "inject": [{ "secret": "key", "header": "X-Key" }] });
        let sandbox =
            create(&caisson, json!({ "policy": { "allow": [rule, "other.test"] } })).await;
        let vmm = machines.vmm_of(sandbox.id()).unwrap();
        machines.conditions().snapshot = MINUTE;
        let snapshot = begin_snapshot(&sandbox);
        pass(1).await;

        secret("second-value").await.unwrap();
        assert_eq!(vmm.secret("key").unwrap(), "second-value");
        assert!(vmm.request("other.test").await);
        sandbox.set_policy(policy(json!({ "allow": [HOST] }))).await.unwrap();
        assert!(!vmm.request("other.test").await && vmm.request(HOST).await);
        sandbox.taint("a page".into()).await.unwrap();
        assert!(!vmm.request(HOST).await);
        assert!(!snapshot.is_finished());
        assert_eq!(snapshot.await.unwrap(), Ok(()));
    });
}

#[test]
fn a_ttl_that_passes_during_a_snapshot_is_either_renewed_or_ends_the_sandbox() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        machines.conditions().snapshot = MINUTE;
        for (renewed_after, outcome) in [(9, Ok(())), (11, Err(Code::NotFound))] {
            let sandbox = create(&caisson, json!({ "ttl_seconds": 10 })).await;
            let snapshot = begin_snapshot(&sandbox);
            pass(renewed_after).await;
            let renewal = SandboxUpdate { ttl_seconds: Some(Some(999)), ..Default::default() };
            let renewed = sandbox.update(renewal).await.map(drop).map_err(|error| error.code());
            assert_eq!((renewed, snapshot.await.unwrap()), (outcome, outcome));
            assert_eq!(sandbox.state().is_ok(), outcome.is_ok());
        }
    });
}

#[test]
fn a_call_that_a_delete_overtakes_at_any_instant_succeeds_or_finds_no_sandbox() {
    let mut host = TestHost::new();
    let (machines, disk) = (host.machines.clone(), host.disk.clone());
    let layers = disk.layers();
    host.run(async |caisson| {
        let mut overtaken = [0; 4];
        for (delay, kind) in (0..70).step_by(3).flat_map(|delay| [0, 1, 2, 3].map(|it| (delay, it)))
        {
            let sandbox = create(&caisson, json!({})).await;
            if kind == 3 {
                sandbox.suspend().await.unwrap();
            }
            let call = async {
                match kind {
                    0 => {
                        sandbox.fork(Fork::default()).await.map(|forks| assert_eq!(forks.len(), 1))
                    }
                    1 => sandbox.suspend().await.map(drop),
                    2 => sandbox.start(NewCommand::shell("true")).await.map(drop),
                    _ => sandbox.files(None).write("/a", "b").await,
                }
            };
            let delete = async {
                sleep(Duration::from_millis(delay)).await;
                sandbox.delete().await.unwrap();
            };
            // Both are right: the call came wholly before the delete, or wholly after it.
            let (outcome, ()) = tokio::join!(call, delete);
            let left = caisson.all_sandboxes();
            assert_eq!(left.len(), usize::from(kind == 0 && outcome.is_ok()));
            if let Err(error) = outcome {
                assert_eq!(error.code(), Code::NotFound, "{kind} at {delay}: {error}");
                overtaken[kind] += 1;
            }
            join_all(left.iter().map(Sandbox::delete)).await;
        }
        assert!(overtaken.iter().all(|&count| count > 0), "{overtaken:?}");
        pass(1).await;
        assert_eq!((machines.vmms().len(), disk.layers()), (0, layers));
    });
}

#[test]
fn wakes_that_come_together_start_one_machine() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({})).await;
        sandbox.suspend().await.unwrap();
        for info in join_all([(); 3].map(|()| sandbox.resume())).await {
            assert_eq!(info.unwrap().state, SandboxState::Running);
        }
        assert_eq!(machines.vmms().len(), 1);
    });
}

#[test]
fn a_wake_that_times_out_leaves_the_sandbox_suspended_and_the_next_one_works() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({})).await;
        let command = sandbox.start(background("sleep 100; exit 7")).await.unwrap();
        sandbox.suspend().await.unwrap();
        machines.conditions().next_guest_hangs = true;
        let error = sandbox.resume().await.unwrap_err();
        assert!(error.to_string().contains("stays suspended"), "{error}");
        assert_eq!((sandbox.state().unwrap(), machines.vmms().len()), (SandboxState::Suspended, 0));
        sandbox.resume().await.unwrap();
        assert_eq!(command.wait().await.unwrap().exit_code, Some(7));
    });
}

#[test]
fn a_suspend_during_an_upload_says_to_try_again() {
    TestHost::new().run(async |caisson| {
        let sandbox = create(&caisson, json!({})).await;
        let slowly = stream::iter(["a", "b"]).then(async |piece| {
            pass(2).await;
            Ok(Bytes::from(piece))
        });
        let files = sandbox.files(None);
        let (upload, _) = tokio::join!(files.upload("/a", None, slowly), async {
            pass(3).await;
            sandbox.suspend().await.unwrap()
        });
        let error = upload.unwrap_err();
        assert!(
            error.code() == Code::Conflict && error.to_string().contains("try again"),
            "{error}"
        );
        files.write("/a", "ab").await.unwrap();
    });
}

#[test]
fn a_write_that_ends_during_a_suspend_is_on_the_disk_that_boots() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({})).await;
        machines.conditions().snapshot = Duration::from_secs(10);
        let late = stream::once(async {
            pass(5).await;
            Ok(Bytes::from("late"))
        });
        let files = sandbox.files(None);
        let (written, suspended) = tokio::join!(files.upload("/a", None, late), async {
            pass(1).await;
            sandbox.suspend().await
        });
        written.and(suspended).unwrap();
        sandbox.resume_disk_only().await.unwrap();
        assert_eq!(files.read("/a").await.unwrap(), b"late");
    });
}

#[test]
fn each_request_that_is_sent_during_a_rollback_or_a_delete_is_traced() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = create_online(&caisson, "job").await;
        let snapshot = sandbox.snapshot(NewSnapshot::default()).await.unwrap();
        let mut sent = 0;
        let requests = async {
            loop {
                sent += u64::from(machines.request(sandbox.id(), HOST).await);
                sleep(Duration::from_millis(1)).await;
            }
        };
        let calls = async {
            sandbox.rollback(&snapshot.id).await.unwrap();
            sandbox.delete().await.unwrap();
        };
        tokio::select! { () = requests => {}, () = calls => {} }
        let allowed = TraceFilter { verdict: Some(Verdict::Allow), ..TraceFilter::default() };
        let events = sandbox.whole_trace(allowed).await.unwrap();
        assert!(sent > 10);
        assert_eq!(events.iter().map(|event| event.count).sum::<u64>(), sent);
    });
}

#[test]
fn one_slow_pause_at_e2bs_time_out_does_not_delay_the_next() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let options = Options { auto_pause: true, ..Options::default() };
        let create =
            |seconds| caisson.e2b_create(Default::default(), options.clone(), Some(seconds));
        let (slow, next) = (create(10).await.unwrap(), create(12).await.unwrap());
        machines.conditions().snapshot = MINUTE;
        pass(11).await;
        machines.conditions().snapshot = Duration::ZERO;
        pass(2).await;
        assert_eq!([slow, next].map(|it| it.e2b_status().unwrap().is_paused), [false, true]);
    });
}

#[test]
fn the_disk_of_a_guest_that_has_rebooted_can_be_read_saved_and_booted() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({})).await;
        sandbox.files(None).write("/a", "kept").await.unwrap();
        let command = sandbox.start(background("sleep 999")).await.unwrap();
        machines.vmm_of(sandbox.id()).unwrap().reboot();
        assert_eq!(command.wait().await.unwrap().state, CommandState::Lost);
        let error = sandbox.resume().await.unwrap_err().to_string();
        assert!(error.contains("rebooted") && error.contains("disk_only"), "{error}");

        let disk = NewSnapshot { kind: SnapshotKind::Disk, ..NewSnapshot::default() };
        let saved = sandbox.snapshot(disk).await.unwrap();
        let copy = create(&caisson, json!({ "snapshot": saved.id })).await;
        for sandbox in [&sandbox, &copy] {
            assert_eq!(sandbox.files(None).read("/a").await.unwrap(), b"kept");
        }
        assert_eq!(sandbox.state().unwrap(), SandboxState::Failed);
        sandbox.resume_disk_only().await.unwrap();
        assert_eq!(stdout(&sandbox, "echo again").await, "again\n");
    });
}

#[test]
fn output_that_is_evicted_while_it_is_read_is_given_or_said_to_be_gone() {
    let mut host = TestHost::new();
    host.config.limits.output_mib = 1;
    host.run(async |caisson| {
        let (sandbox, api) = (create(&caisson, json!({ "name": "job" })).await, Api::new(&caisson));
        let text = "x".repeat(100_000);
        let client = async |_| {
            for _ in 0..25 {
                let line = json!({ "shell": format!("echo {text}") });
                let result = api.post("/v1/sandboxes/job/commands", line).await.json(200);
                assert!(
                    result["stdout"] == format!("{text}\n") || result["truncated"] == true,
                    "{result}"
                );
            }
        };
        join_all((0..8).map(client)).await;
        let kept = sandbox.commands(&Default::default()).await.unwrap().items;
        let started = sandbox.whole_trace(TraceFilter::default()).await.unwrap();
        let first = started.iter().find_map(|event| event.command_id.clone()).unwrap();
        assert!(kept.iter().all(|command| command.id != first), "nothing was evicted");
    });
}
