//! Copies a sandbox, with its memory and its processes.

use std::sync::Arc;

use caisson_policy::PolicySpec;
use futures_util::future::join_all;

use super::Cell;
use super::create::{Budgets, Newborn};
use crate::caller::Caller;
use crate::error::{Code, Error, Result};
use crate::machine::{Machine, Saving};
use crate::model::{self, Fork, SandboxInfo, SandboxState, Time};
use crate::store::accounts;
use crate::store::keys::More;

const MAX_FORKS: u32 = 256;

impl Cell {
    pub(super) async fn fork(
        self: &Arc<Self>,
        caller: &Caller,
        fork: Fork,
    ) -> Result<Vec<Arc<Self>>> {
        let (engine, count) = (&self.engine, fork.count.unwrap_or(1));
        if !(1..=MAX_FORKS).contains(&count) {
            return Err(Error::invalid(format!("`count` must be 1 to {MAX_FORKS}, not {count}")));
        }
        model::check_seconds("ttl_seconds", fork.ttl_seconds)?;
        model::check_seconds("idle_seconds", fork.idle_seconds)?;
        let SandboxInfo { mut env, mut labels, size, .. } = self.info();
        env.extend(fork.env.clone());
        labels.extend(fork.labels.clone());
        model::check_env(&env)?;
        model::check_labels(&labels)?;
        let inherited = self.state.lock().record.policy.clone();
        let policy = match changed_policy(&fork, &inherited) {
            Some(policy) => Some((engine.admit(caller, &self.owner(), &policy).await?, policy)),
            // What the operator gave one sandbox is not its owner's to hand on.
            None => caller.check_policy(&inherited, &engine.grants).map(|()| None)?,
        };
        engine.check_quota(&self.owner(), More::sandboxes(count as usize, size.memory_mib))?;
        let seats: Vec<_> = (0..count).map(|_| engine.admission.seat()).collect::<Result<_>>()?;

        let _open = engine.enter()?;
        let (saved, mut record) = {
            let _life = self.life.write().await;
            let saving = Saving { memory: true, whole: false, resume: true };
            let saved = self.save(saving, |_, _| None).await?;
            (saved, self.state.lock().record.clone())
        };
        record.windows.clear();
        if fork.policy.is_none() && record.policy != inherited {
            let message = "the sandbox's policy was replaced during the fork; try again";
            return Err(Error::new(Code::Conflict, message));
        }
        if let Some((expanded, policy)) = policy {
            (record.expanded, record.policy) = (expanded, policy);
            record.check_new_policy()?;
        }
        let spent = engine.store.read(|db| accounts::ledger(db, &record.accounts))?;
        record.ttl_seconds = fork.ttl_seconds.or(record.ttl_seconds);
        let terms = &mut record.terms;
        terms.pause_at = terms.pause_at.and(terms.timeout_seconds).map(Time::after_seconds);
        record.info = SandboxInfo {
            name: None,
            state: SandboxState::Running,
            parent: Some(self.id.clone()),
            env,
            labels,
            idle_seconds: fork.idle_seconds.or(record.info.idle_seconds),
            ..record.info
        };

        let start = async |seat| {
            Newborn::new(Machine::start(engine, record.info.size, &saved.stack).await?, seat)
        };
        let (mut newborns, mut failure) = (Vec::new(), None);
        for started in join_all(seats.into_iter().map(start)).await {
            match started {
                Ok(newborn) => newborns.push(newborn),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure {
            join_all(newborns.iter().map(|newborn| newborn.machine.kill())).await;
            return Err(error);
        }
        let budgets = Budgets { spent, own: fork.own_budget };
        let forks = engine.deliver(&record, budgets, newborns).await?;
        self.note("forked", Some(format!("{count} made")));
        Ok(forks)
    }
}

/// The policy that `fork` gives, or that it makes by adding to the parent's. None if it does neither.
fn changed_policy(fork: &Fork, inherited: &PolicySpec) -> Option<PolicySpec> {
    if fork.policy.is_none() && fork.allow.is_empty() && fork.grants.is_empty() {
        return None;
    }
    let mut policy = fork.policy.as_ref().unwrap_or(inherited).clone();
    add_new(&mut policy.allow, &fork.allow);
    add_new(&mut policy.grants, &fork.grants);
    Some(policy)
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    let new: Vec<_> = more.iter().filter(|item| !list.contains(item)).cloned().collect();
    list.extend(new);
}
