//! Copies a sandbox, with its memory and its processes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use caisson_catalog::keys::QuotaDelta;
use caisson_catalog::records::{Expanded, SandboxRecord};
use caisson_catalog::{accounts, volumes};
use caisson_model::{Code, Error, Fork, Result, SandboxId, Time, check_env, check_labels};
use caisson_policy::PolicySpec;
use futures_util::future::join_all;

use crate::create::{Budgets, Extras, SetUp, Started};
use crate::host::Host;
use crate::sandbox::{LiveSandbox, check_new_policy};
use crate::vm::Vm;

/// Forks to make, whose request and policy have been checked.
pub struct Forking {
    pub count: usize,
    pub fork: Fork,
    /// The parent's policy when the request was checked.
    pub inherited: PolicySpec,
    /// Their policy, if it is not that one.
    pub policy: Option<(PolicySpec, Expanded)>,
    pub extras: Extras,
    /// How many would fit on other hosts. Those that find no room here begin suspended, and due.
    pub elsewhere: usize,
}

impl Host {
    /// Run this to its end.
    pub async fn fork(
        &self,
        parent: &Arc<LiveSandbox>,
        forking: Forking,
    ) -> Result<Vec<Arc<LiveSandbox>>> {
        let (resources, Forking { count, fork, inherited, policy, extras, elsewhere }) =
            (&self.resources, forking);
        let before = parent.record()?;
        volumes::check_forkable(&before)?;
        let (mut env, mut labels) = (before.env.clone(), before.info.labels.clone());
        env.extend(fork.env);
        labels.extend(fork.labels);
        check_env(&env).and(check_labels(&labels))?;
        let more = QuotaDelta::sandboxes(count, before.info.size.memory_mib);
        resources.check_quota(&before.owner, more).await?;
        let reserve = |_| resources.admission.reserve_sandbox();
        let reservations: Vec<_> = (0..count).map(reserve).collect::<Result<_>>()?;

        let _open = resources.enter()?;
        let (saved, record) = parent.save_for_fork().await?;
        let mut record = SandboxRecord { env, command_grants: Vec::new(), ..(*record).clone() };
        record.host_decisions.clear();
        if fork.policy.is_none() && record.policy != inherited {
            return Err(Error::conflict(
                "the sandbox's policy was replaced during the fork; try again",
            ));
        }
        if let Some(policy) = policy {
            (record.policy, record.expanded) = policy;
            check_new_policy(&record)?;
        }
        let shared = record.accounts.clone();
        let spent = resources.records().read(move |db| accounts::ledger(db, &shared)).await?;
        (record.head, record.restore_points) = (saved.chains.clone(), Vec::new());
        (record.info.rolled_back_to, record.is_builder) = (None, false);
        (record.urls, record.usage) = Default::default();
        record.ttl_seconds = fork.ttl_seconds.or(record.ttl_seconds);
        let (info, e2b) = (&mut record.info, &mut record.e2b);
        e2b.pause_at = e2b.pause_at.and(e2b.timeout_seconds).map(Time::after_seconds);
        (info.name, info.parent, info.labels) = (fork.name, Some(parent.id.clone()), labels);
        info.idle_seconds = fork.idle_seconds.or(info.idle_seconds);

        let (size, chains) = (info.size, &saved.chains);
        let volumes = record.volumes.clone();
        let spilled = AtomicUsize::new(0);
        let start = async |reservation| {
            let is_full = |error: &Error| error.code() == Code::LimitReached;
            let id = SandboxId::random()?;
            let vm = match Vm::start_with(resources, size, chains, &volumes).await {
                Err(error) if is_full(&error) && spilled.fetch_add(1, Relaxed) < elsewhere => None,
                vm => Some(vm?),
            };
            Ok::<_, Error>(Started { id, vm, reservation, set_up: SetUp::AfterPolicy })
        };
        let started = join_all(reservations.into_iter().map(start)).await;
        if let Some(error) = started.iter().find_map(|started| started.as_ref().err()) {
            join_all(started.iter().flatten().flat_map(|it| &it.vm).map(|vm| vm.kill())).await;
            return Err(error.clone());
        }
        let (budgets, started) =
            (Budgets { spent, own: fork.own_budget }, started.into_iter().flatten());
        let forks = self.add_sandboxes(record, budgets, extras, started.collect()).await?;
        parent.note("forked", Some(format!("new sandboxes: {count}")));
        Ok(forks)
    }
}
