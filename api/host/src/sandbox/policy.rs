//! What a sandbox may reach: its policy, its commands' grants and its taint.
//!
//! These live in the record, never in a snapshot's memory, so going back in time gives none back.

use std::collections::HashSet;
use std::sync::Arc;

use caisson_catalog::accounts;
use caisson_catalog::records::{CommandGrant, Expanded, SandboxRecord};
use caisson_credentials::MAX_VALUE;
use caisson_journal::Run;
use caisson_model::text::clip;
use caisson_model::{CommandId, Error, Event, EventKind, Result};
use caisson_policy::{Policy, PolicySpec};

use super::budget::{Separate, open_accounts};
use super::live::{Edit, LiveSandbox};
use super::table::Op;

pub const MAX_TAINT_REASON: usize = 1024;
/// The rules in force in one sandbox, as JSON.
const MAX_POLICY_BYTES: usize = 8 << 20;
/// The different secrets that they inject.
const MAX_INJECTED: usize = 256;
// In JSON a secret takes at most two bytes for each of its own, and its name far fewer.
const _: () =
    assert!(MAX_POLICY_BYTES + MAX_INJECTED * 3 * MAX_VALUE < caisson_wire::MAX_DAEMON_HEAD);

impl LiveSandbox {
    /// Replaces its policy, for open connections too, in one transaction with `also`, which sees the
    /// old one. Run this to its end.
    pub async fn set_policy(
        &self,
        policy: PolicySpec,
        expanded: Expanded,
        also: impl FnOnce(&mut SandboxRecord) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        // An account of its own starts at what has been spent, of which no unused slice is a part.
        self.settle_budget().await;
        let edit = Edit::fallible(|record| {
            also(record)?;
            (record.policy, record.expanded) = (policy, expanded);
            record.host_decisions.clear();
            check_new_policy(record)?;
            open_accounts(record, None, Separate::IfRaised)
        });
        let edit = edit.resending().also(|db, before, after| {
            let spent = accounts::ledger(db, &before.accounts)?;
            accounts::carry_over(db, &spent, &before.accounts, &after.accounts)
        });
        let drawing = self.budget_lock.lock().await;
        self.edit(Op::Edit, edit).await?;
        drop(drawing);
        self.journal.trace.add(Event::note(EventKind::Policy, "replaced", None));
        // What was leased under the old budget must not outlast it.
        self.settle_budget().await;
        Ok(())
    }

    pub async fn taint(&self, reason: String) -> Result<Arc<SandboxRecord>> {
        self.edit(Op::Edit, taint(reason).resending()).await
    }

    /// Ends its network for good, because its owner has lost the right to one. False if that had
    /// been done. If it is not stored, the next daemon finds the same cause.
    pub async fn revoke(&self) -> bool {
        if !self.record().is_ok_and(|record| !record.revoked) {
            return false;
        }
        let edit = Edit::new(|record| record.revoked = true).restricting();
        let _ = self
            .edit(Op::Edit, edit.traced(Event::note(EventKind::Policy, "key_revoked", None)))
            .await;
        self.record().is_ok_and(|record| record.revoked)
    }

    pub(crate) async fn refresh_secrets(&self) {
        if self.view().policy.injections().next().is_some() {
            let _ = self.edit(Op::Edit, Edit::none().resending()).await;
        }
    }

    /// Adds a command's grants to the policy.
    pub(super) async fn open_grant(&self, run: &Run, grant: CommandGrant) -> Result<()> {
        let edit = Edit::fallible(|record| {
            record.command_grants.push(grant);
            check_new_policy(record)
        });
        let opened = run.event(EventKind::Policy, "grants_opened", None);
        self.edit(Op::Edit, edit.traced(opened)).await.map(drop)
    }

    pub(super) async fn close_grant(&self, command: &CommandId) {
        if self.view().record.command_grants.iter().any(|grant| grant.command == *command) {
            // Its time bounds a grant that cannot be stored as closed, and a gateway that cannot be
            // told is ended.
            let _ = self.edit(Op::Edit, close_grant(self, command.clone())).await;
        }
    }
}

pub(super) fn taint(reason: String) -> Edit {
    let reason = clip(reason, MAX_TAINT_REASON);
    let event = Event::note(EventKind::Taint, "tainted", Some(reason.clone()));
    Edit::new(move |record| record.taint(Some(&reason))).restricting().traced(event)
}

pub(super) fn close_grant(sandbox: &LiveSandbox, command: CommandId) -> Edit {
    let mut event = Event::note(EventKind::Policy, "grants_closed", None);
    let run = sandbox.journal.running().into_iter().find(|run| run.id == command);
    event.tool_call_id = run.and_then(|run| run.tool_call_id.clone());
    event.command_id = Some(command.clone());
    let close =
        move |record: &mut SandboxRecord| record.command_grants.retain(|it| it.command != command);
    Edit::new(close).restricting().traced(event)
}

pub(super) fn denies_all(record: &SandboxRecord) -> bool {
    record.effective_policy() == PolicySpec::default()
}

/// Refuses to widen the policy of a revoked key's sandbox, or past what a gateway can be sent.
pub fn check_new_policy(record: &SandboxRecord) -> Result<()> {
    if record.revoked {
        return Err(Error::conflict(
            "the sandbox's key is revoked, so it has no network; take a snapshot, and create a \
             sandbox from that",
        ));
    }
    compile_within_limits(&record.effective_policy()).map(drop)
}

/// Compiles a policy, if it and its secrets fit the one message that takes them to a gateway.
pub fn compile_within_limits(spec: &PolicySpec) -> Result<Policy> {
    let bytes = serde_json::to_vec(spec)?.len();
    if bytes > MAX_POLICY_BYTES {
        return Err(Error::policy(format!(
            "with its grants written out, the policy is {bytes} bytes of JSON, and at most {} MiB \
             are allowed; cover several paths with a glob",
            MAX_POLICY_BYTES >> 20
        )));
    }
    let policy = Policy::compile(spec).map_err(Error::policy)?;
    // Each user name gives a secret another form that must be masked.
    let injected = spec.allow.iter().flat_map(|rule| &rule.inject);
    let secrets =
        injected.map(|it| (&it.secret, &it.basic_user, it.basic)).collect::<HashSet<_>>().len();
    if secrets > MAX_INJECTED {
        return Err(Error::policy(format!(
            "the policy injects {secrets} different secrets, and at most {MAX_INJECTED} are allowed"
        )));
    }
    Ok(policy)
}
