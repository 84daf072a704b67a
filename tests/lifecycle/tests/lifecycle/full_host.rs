//! A host that runs out of disk or memory.

use caisson_lifecycle_tests::{TestHost, pass};
use caisson_model::{Code, CommandState, NewCommand, NewSnapshot, SandboxState, TraceFilter};
use caisson_policy::Verdict;
use serde_json::json;

use crate::{HOST, background, create, create_online, policy, stdout};

#[test]
fn on_a_full_disk_a_taint_a_narrower_policy_a_delete_a_stop_and_a_start_work() {
    let mut host = TestHost::new();
    let (machines, disk) = (host.machines.clone(), host.disk.clone());
    host.run(async |caisson| {
        let (kept, other) =
            (create_online(&caisson, "kept").await, create(&caisson, json!({})).await);
        kept.files(None).write("/a", "kept").await.unwrap();
        disk.leave_free(0);
        assert_eq!(kept.run(NewCommand::shell("true")).await.unwrap_err().code(), Code::DiskFull);
        assert_eq!(kept.suspend().await.unwrap_err().code(), Code::DiskFull);
        kept.set_policy(policy(json!({}))).await.unwrap();
        kept.taint("a page".into()).await.unwrap();
        other.delete().await.unwrap();
        caisson.close().await;
    });
    assert_eq!(machines.vmms().len(), 1, "the one that cannot be saved waits for the next daemon");
    disk.leave_free(0);
    host.run(async |caisson| {
        caisson.prepare().await.unwrap();
        let kept = caisson.sandbox("kept").await.unwrap();
        assert_eq!(caisson.all_sandboxes().len(), 1);
        assert!(kept.info().await.unwrap().tainted && kept.policy().unwrap().allow.is_empty());
        assert_eq!(kept.files(None).read("/a").await.unwrap(), b"kept");
    });
}

#[test]
fn on_a_full_disk_a_request_is_traced_or_not_sent_and_an_exit_is_stored_once_there_is_room() {
    let mut host = TestHost::new();
    let (machines, disk) = (host.machines.clone(), host.disk.clone());
    host.run(async |caisson| {
        let sandbox = create_online(&caisson, "job").await;
        let command = sandbox.start(background("sleep 5; exit 7")).await.unwrap();
        let mut sent = 0;
        for _ in 0..20 {
            disk.leave_free(0);
            sent += u64::from(machines.request(sandbox.id(), HOST).await);
            pass(1).await;
        }
        assert!(sent <= 1, "{sent} were sent");
        disk.leave_free(4096);
        assert_eq!(command.wait().await.unwrap().exit_code, Some(7));
        pass(1).await;
        assert!(machines.request(sandbox.id(), HOST).await);
        let allowed = TraceFilter { verdict: Some(Verdict::Allow), ..TraceFilter::default() };
        let events = sandbox.whole_trace(allowed).await.unwrap();
        assert_eq!(events.iter().map(|event| event.count).sum::<u64>(), sent + 1);
    });
}

#[test]
fn a_layer_counts_against_the_limit_while_it_is_written() {
    let mut host = TestHost::new();
    let (disk, layers) = (host.disk.clone(), host.disk.layers());
    host.config.limits.disk_mib = Some(16);
    host.run(async |caisson| {
        let sandbox = create(&caisson, json!({})).await;
        stdout(&sandbox, "fill 20").await;
        assert!(sandbox.suspend().await.unwrap_err().to_string().contains("limits.disk_mib"));
        assert_eq!(disk.layers(), layers);
        stdout(&sandbox, "fill 10").await;
        sandbox.suspend().await.unwrap();
    });
}

#[test]
fn the_space_of_a_file_that_was_saved_and_then_deleted_comes_back() {
    let mut host = TestHost::new();
    let disk = host.disk.clone();
    let held = move || disk.layers().values().sum::<u64>() >> 20;
    host.run(async |caisson| {
        let (sandbox, before) = (create(&caisson, json!({})).await, held());
        let save = async || {
            let saved = sandbox.snapshot(NewSnapshot::default()).await.unwrap();
            caisson.snapshot(&saved.id).await.unwrap().delete().await.unwrap();
        };
        stdout(&sandbox, "fill 48").await;
        save().await;
        assert!(held() >= before + 48);
        stdout(&sandbox, "fill 0").await;
        for _ in 0..15 {
            save().await;
        }
        pass(1).await;
        assert!(held() <= before + 1, "{} MiB, and {before} before", held());
    });
}

#[test]
fn the_sandbox_that_outgrows_the_hosts_memory_is_suspended_and_goes_on_later() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    machines.conditions().memory_mib = 2048;
    host.run(async |caisson| {
        let small = create(&caisson, json!({})).await;
        let large = create(&caisson, json!({ "memory_mib": 2048 })).await;
        let command = large.start(background("sleep 60; exit 7")).await.unwrap();
        // However fast it grows, it fits.
        machines.vmm_of(small.id()).unwrap().touch_memory(500);
        pass(1).await;
        machines.vmm_of(large.id()).unwrap().touch_memory(1400);
        pass(1).await;
        let states = [&small, &large].map(|sandbox| sandbox.state().unwrap());
        assert_eq!(states, [SandboxState::Running, SandboxState::Suspended]);
        let ended = command.wait().await.unwrap();
        assert_eq!((ended.state, ended.exit_code), (CommandState::Exited, Some(7)));
    });
}

#[test]
fn an_idle_sandbox_gives_its_memory_to_one_whose_command_waits_for_some() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    machines.conditions().memory_mib = 2048;
    host.run(async |caisson| {
        let idle = create(&caisson, json!({ "memory_mib": 2048 })).await;
        let busy = create(&caisson, json!({})).await;
        let command = busy.start(background("sleep 60; exit 7")).await.unwrap();
        for _ in 0..54 {
            machines.vmm_of(idle.id()).unwrap().touch_memory(30);
            pass(1).await;
        }
        machines.vmm_of(busy.id()).unwrap().touch_memory(400);
        pass(1).await;
        let states = || [&idle, &busy].map(|sandbox| sandbox.state().unwrap());
        assert_eq!(states(), [SandboxState::Running, SandboxState::Suspended]);
        assert_eq!(command.wait().await.unwrap().exit_code, Some(7));
        assert_eq!(states(), [SandboxState::Suspended, SandboxState::Running]);
    });
}
