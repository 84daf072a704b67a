//! Tells a sandbox's gateway what to enforce, and whether what it sends can be traced.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_credentials::Gathered;
use caisson_folder::Level;
use caisson_model::{Code, Result};
use caisson_policy::GatewayConfig;
use caisson_vmm_protocol::Order;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::live::LiveSandbox;
use super::phase::View;
use crate::vm::Vm;

/// What the gateway has seen belongs in the trace, but a stuck VMM must not hold up a delete.
pub const LAST_SETTLE: Duration = Duration::from_secs(2);

/// Sends the policy, the taint and the secrets. Only the sandbox's task calls this, so the last that
/// a gateway gets is the newest. The handle ends when the gateway enforces them, or nothing more.
pub async fn enforce(
    sandbox: &Arc<LiveSandbox>,
    view: &View,
    vm: &Arc<Vm>,
) -> JoinHandle<Result<()>> {
    let gathered = sandbox.resources.credentials.gather(&sandbox.owner, &view.policy).await;
    sandbox.resources.lacks_secrets.fetch_or(gathered.is_err(), Relaxed);
    let Gathered { secrets, shared, refused } =
        gathered.unwrap_or_else(|error| Gathered { refused: vec![error], ..Gathered::default() });
    for error in refused {
        tracing::warn!(sandbox = %sandbox.id, %error, "requests that need a secret will fail");
    }
    let (policy, tainted) = (view.policy.spec(), view.record.info.tainted);
    let config = GatewayConfig { policy, tainted, secrets, shared };
    let outcome = vm.send(Order::Enforce(config), Vec::new());
    let (sandbox, vm) = (sandbox.clone(), vm.clone());
    tokio::spawn(async move {
        let refusal = match vm.in_time(outcome).await {
            Err(error) if error.code() != Code::SandboxFailed => error,
            // A gateway that has ended lets nothing through, and its successor is told anew.
            _ => return Ok(()),
        };
        // The VMM of an earlier release may not know a field. This release's does.
        let deny_all = Order::Enforce(GatewayConfig { tainted, ..GatewayConfig::default() });
        if vm.is_adopted && vm.order(deny_all).await.is_ok() {
            sandbox.replace_vmm(vm, &refusal);
            return Ok(());
        }
        let failure = vm.mark_failed(&format!("its gateway refused the policy: {refusal}")).await;
        vm.kill().await;
        Err(failure)
    })
}

/// Ends a machine, once its gateway has stopped sending and has handed over its last verdicts, and its
/// use is measured.
pub async fn retire(sandbox: &LiveSandbox, vm: &Vm) {
    drop(vm.send(Order::Traceable(false), Vec::new()));
    let _ = tokio::join!(timeout(LAST_SETTLE, sandbox.settle_with(vm)), sandbox.measure(vm));
    vm.kill().await;
}

/// Whether what the sandbox sends now is sure to reach its trace.
pub fn is_traceable(sandbox: &LiveSandbox) -> bool {
    let is_behind = *sandbox.journal.trace.subscribe().borrow();
    !is_behind && sandbox.resources.folder.space().level() < Level::Critical
}

/// Stops the gateway while its trace cannot be stored. This is no part of the sandbox's task, which
/// may itself be waiting for the database.
pub async fn follow_trace(sandbox: Arc<LiveSandbox>, vm: Arc<Vm>) {
    let (mut behind, mut level) =
        (sandbox.journal.trace.subscribe(), sandbox.resources.disk_level.subscribe());
    let mut told = (!vm.is_adopted).then_some(true);
    loop {
        let traceable =
            !*behind.borrow_and_update() && *level.borrow_and_update() < Level::Critical;
        if told.replace(traceable) != Some(traceable) {
            // An older VMM refuses this, and then only gets no new connection.
            drop(vm.send(Order::Traceable(traceable), Vec::new()));
        }
        tokio::select! {
            _ = behind.changed() => {}
            _ = level.changed() => {}
            () = vm.closed() => return,
        }
    }
}
