//! The checks once all failures are over and all calls have ended.

use caisson_lifecycle_tests::{GUEST_TIMEOUT_SECONDS, pass};
use caisson_model::{CommandState, ListFilter, SandboxState, Time, TraceFilter};
use caisson_policy::Verdict;
use caisson_service::Sandbox;

use super::calls::{Call, Client};
use super::state::BUDGET;

/// Longer than any short TTL, command, time-out or retry.
pub const SETTLING_SECONDS: u64 = 2 * GUEST_TIMEOUT_SECONDS + 10;

/// Each sandbox that must exist does, works, and has what was acknowledged.
pub async fn check_sandboxes(client: &Client) {
    let count = client.model.borrow().sandboxes.len();
    let mut alive = Vec::new();
    for index in 0..count {
        let (began, now) = (client.note("the end"), Time::now());
        let is_expired = client.known(index).expiry.since(began).iter().all(|&end| end < now);
        if client.call(index, Call::Info).await {
            assert!(!is_expired, "#{index} has outlived its TTL");
            alive.push(index);
            // This wakes it, and finds out a guest that hangs.
            client.call(index, Call::Run).await;
            client.call(index, Call::Update { ttl_seconds: 86_400 }).await;
        }
    }
    pass(16).await;
    for index in 0..count {
        let id = client.known(index).id.clone();
        let sandbox = client.caisson.sandbox(&id).await.unwrap();
        if alive.contains(&index) {
            check_works(client, index, &sandbox).await;
        }
        check_journal(client, index, &sandbox).await;
    }
}

async fn check_works(client: &Client, index: usize, sandbox: &Sandbox) {
    assert!(client.call(index, Call::Info).await);
    let may_lose_disk = client.known(index).may_lose_disk;
    assert!(client.call(index, Call::Read).await || may_lose_disk, "#{index} has lost its files");
    if sandbox.state().unwrap() == SandboxState::Failed {
        return;
    }
    let (hosts, may_be_tainted) = {
        let (now, known) = (client.note("a control"), client.known(index));
        (known.host.since(now), known.may_be_tainted)
    };
    // A daemon that dies does not get back the slices that it has lent.
    let is_spent = sandbox.info().await.unwrap().spent.requests == BUDGET;
    let mut is_sent = false;
    for host in hosts {
        is_sent |= client.request(index, host).await;
    }
    assert!(is_sent || may_be_tainted || is_spent, "#{index} has lost its network");
}

async fn check_journal(client: &Client, index: usize, sandbox: &Sandbox) {
    let (commands, traced, may_lose) = {
        let may_any_fail = client.model.borrow().may_any_fail;
        let known = client.known(index);
        let may_lose = known.may_lose_commands || known.may_fail || may_any_fail;
        (known.commands.clone(), known.traced, may_lose || sandbox.state().is_err())
    };
    for (id, printed) in commands {
        let info = sandbox.command(&id).await.unwrap().info().await.unwrap();
        let has_exited = info.exit_code == Some(7) && info.stdout == format!("{printed}\n");
        assert!(has_exited || (may_lose && info.state == CommandState::Lost), "{info:?}");
    }
    let allowed = TraceFilter { verdict: Some(Verdict::Allow), ..TraceFilter::default() };
    let events = sandbox.whole_trace(allowed).await.unwrap();
    let count: u64 = events.iter().map(|event| event.count).sum();
    assert!(count >= traced, "#{index} sent {traced} requests, and its trace has {count}");
}

/// Each VMM is a sandbox's, and nothing is left when all is deleted.
pub async fn delete_everything(client: &Client) {
    let (caisson, machines) = (&client.caisson, &client.machines);
    let has_vmm = |sandbox: &&Sandbox| {
        matches!(sandbox.state(), Ok(SandboxState::Running | SandboxState::Paused))
    };
    // An idle sandbox may be halfway through its suspend.
    for sandbox in caisson.all_sandboxes() {
        let _ = sandbox.pause().await;
    }
    pass(1).await;
    assert_eq!(machines.vmms().len(), caisson.all_sandboxes().iter().filter(has_vmm).count());
    for sandbox in caisson.all_sandboxes() {
        sandbox.delete().await.unwrap();
    }
    let snapshots = caisson.snapshots(&ListFilter::default()).await.unwrap().items;
    for saved in client.model.borrow().snapshots.iter().filter(|saved| !saved.may_be_deleted) {
        assert!(snapshots.iter().any(|it| it.id == saved.id), "{saved:?} has gone");
    }
    for info in snapshots {
        caisson.snapshot(&info.id).await.unwrap().delete().await.unwrap();
    }
    pass(1).await;
    assert_eq!(machines.vmms().len(), 0);
}
