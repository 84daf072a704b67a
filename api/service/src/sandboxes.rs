//! Makes sandboxes.

use std::sync::Arc;
use std::time::Instant;

use caisson_catalog::records::E2bState;
use caisson_catalog::sandboxes;
use caisson_host::sandbox::LiveSandbox;
use caisson_host::{Creation, Extras, Forking};
use caisson_model::{
    Error, Fork, NewCommand, NewSandbox, Result, check_env, check_labels, check_name, check_seconds,
};
use caisson_policy::PolicySpec;
use caisson_sql::name_taken;
use futures_util::future::join_all;

use crate::caisson::Caisson;
use crate::fleet::place_due;
use crate::sandbox::Sandbox;

const MAX_FORKS: u32 = 256;

impl Caisson {
    /// Creates a sandbox that is ready for a command.
    pub async fn create(&self, new: NewSandbox) -> Result<Sandbox> {
        self.create_with(new, E2bState::default(), None).await
    }

    pub(crate) async fn create_with(
        &self,
        new: NewSandbox,
        e2b: E2bState,
        e2b_timeout: Option<u64>,
    ) -> Result<Sandbox> {
        if let Some(id) = self.made_before().first() {
            return self.sandbox(id).await;
        }
        self.detach(async move |this| {
            let (began, owner, host) = (Instant::now(), this.owner().clone(), this.host());
            let create = async {
                this.check(&new).await?;
                let expanded = this.admit(&owner, &new.policy.clone().unwrap_or_default()).await?;
                let snapshot = match &new.snapshot {
                    Some(key) => Some(this.snapshot(key).await?.record),
                    None => None,
                };
                let extras = Extras { receipt: this.receipt(), e2b_timeout };
                host.create(Creation { owner, new, expanded, snapshot, e2b, extras }).await
            };
            let made = this.or_forget(create.await).await;
            host.resources.metrics.created(&made, began.elapsed());
            Ok(Sandbox::of(&this, made?))
        })
        .await
    }

    async fn check(&self, new: &NewSandbox) -> Result<()> {
        if new.snapshot.is_some() && new.image.is_some() {
            return Err(Error::invalid("give `image` or `snapshot`, not both"));
        }
        if new.disk_only && new.snapshot.is_none() {
            return Err(Error::invalid("`disk_only` needs `snapshot`"));
        }
        check_env(&new.env)?;
        check_labels(&new.labels)?;
        let defaults =
            NewCommand { user: new.user.clone(), cwd: new.cwd.clone(), ..NewCommand::shell("") };
        defaults.checked_argv()?;
        check_seconds("ttl_seconds", new.ttl_seconds)?;
        check_seconds("idle_seconds", new.idle_seconds)?;
        check_seconds("checkpoint_seconds", new.checkpoint_seconds)?;
        if let Some(name) = &new.host {
            self.owner().require_operator("choosing a `host`")?;
            if *name != self.host().resources.config.name {
                return Err(Error::not_found("host", name));
            }
        }
        let Some(name) = new.name.clone() else { return Ok(()) };
        check_name("a sandbox", &name)?;
        let owner = self.owner().clone();
        let is_free = move |db: &caisson_sql::Sql| match sandboxes::named(db, &owner, &name)? {
            Some(_) => Err(name_taken(&name)),
            None => Ok(()),
        };
        self.records().read(is_free).await
    }
}

impl Sandbox {
    /// Makes copies of it, with its memory and processes: all of them, or none.
    pub async fn fork(&self, fork: Fork) -> Result<Vec<Self>> {
        self.fork_with(fork, None).await
    }

    pub(crate) async fn fork_with(
        &self,
        fork: Fork,
        e2b_timeout: Option<u64>,
    ) -> Result<Vec<Self>> {
        let mut made = Vec::new();
        for id in self.caisson.made_before() {
            made.push(self.caisson.sandbox(id).await?);
        }
        if !made.is_empty() {
            return Ok(made);
        }
        let (parent, count) = (self.live()?.clone(), fork.count.unwrap_or(1));
        if !(1..=MAX_FORKS).contains(&count) {
            return Err(Error::invalid(format!("`count` must be 1 to {MAX_FORKS}, not {count}")));
        }
        check_seconds("ttl_seconds", fork.ttl_seconds)?;
        check_seconds("idle_seconds", fork.idle_seconds)?;
        if let Some(name) = &fork.name {
            let longest = if count > 1 { format!("{name}-{count}") } else { name.clone() };
            check_name("a sandbox", &longest)?;
        }
        let inherited = self.policy()?;
        let make = async move |caisson: Caisson| {
            let policy = match changed_policy(&fork, &inherited) {
                Some(policy) => {
                    caisson.admit(&parent.owner, &policy).await.map(|it| Some((policy, it)))
                }
                // What the operator gave one sandbox is not its owner's to hand on.
                None => {
                    caisson.caller.check_policy(&inherited, &caisson.shared.grants).map(|()| None)
                }
            }?;
            let extras = Extras { receipt: caisson.receipt(), e2b_timeout };
            let elsewhere = room_elsewhere(&caisson, &parent, count).await?;
            let count = count as usize;
            let forking = Forking { count, fork, inherited, policy, extras, elsewhere };
            let forks = caisson.or_forget(caisson.host().fork(&parent, forking).await).await?;
            Ok(join_all(forks.into_iter().map(|live| settle_fork(&caisson, live))).await)
        };
        self.caisson.detach(make).await
    }
}

/// How many forks other hosts have room for, if this one lacks it.
async fn room_elsewhere(caisson: &Caisson, parent: &LiveSandbox, count: u32) -> Result<usize> {
    let Some(peers) = &caisson.shared.peers else { return Ok(0) };
    let (count, each_mib) = (u64::from(count), u64::from(parent.record()?.info.size.memory_mib));
    if caisson.host().resources.room().admits_mib >= count * each_mib {
        return Ok(0);
    }
    Ok(peers.room_elsewhere(each_mib, count).await?.try_into().unwrap_or(0))
}

/// Wakes a fork that found no room here on another host. If that fails, it stays due.
async fn settle_fork(caisson: &Caisson, fork: Arc<LiveSandbox>) -> Sandbox {
    if let Some(peers) = caisson.shared.peers.as_ref().filter(|_| fork.is_unused())
        && fork.release_if_unused().await.is_ok()
    {
        place_due(peers, &fork.id).await;
        if let Ok(moved) = caisson.sandbox(&fork.id).await {
            return moved;
        }
    }
    Sandbox::of(caisson, fork)
}

/// The policy that `fork` gives, or that it makes by adding to the parent's. None if it does neither.
fn changed_policy(fork: &Fork, inherited: &PolicySpec) -> Option<PolicySpec> {
    if fork.policy.is_none() && fork.allow.is_empty() && fork.grants.is_empty() {
        return None;
    }
    let mut policy = fork.policy.as_ref().unwrap_or(inherited).clone();
    policy.add_rules(not_in(&policy.allow, &fork.allow));
    policy.grants.extend(not_in(&policy.grants, &fork.grants));
    Some(policy)
}

fn not_in<T: Clone + PartialEq>(list: &[T], more: &[T]) -> Vec<T> {
    more.iter().filter(|item| !list.contains(item)).cloned().collect()
}
