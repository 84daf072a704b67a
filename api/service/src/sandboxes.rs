//! Makes, finds and lists sandboxes.

use std::time::Instant;

use caisson_catalog::records::E2bState;
use caisson_catalog::sandboxes;
use caisson_host::{Creation, Extras, Forking};
use caisson_model::{
    Error, Fork, ListFilter, NewSandbox, Page, Result, SandboxInfo, check_env, check_labels,
    check_name, check_seconds,
};
use caisson_policy::PolicySpec;
use caisson_sql::name_taken;

use crate::caisson::Caisson;
use crate::sandbox::Sandbox;

const MAX_FORKS: u32 = 256;
/// A page ends early once its variables and labels are this large.
const MAX_PAGE_BYTES: usize = 4 << 20;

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
        check_seconds("ttl_seconds", new.ttl_seconds)?;
        check_seconds("idle_seconds", new.idle_seconds)?;
        let Some(name) = new.name.clone() else { return Ok(()) };
        check_name("a sandbox", &name)?;
        let owner = self.owner().clone();
        let is_free = move |db: &caisson_sql::Sql| match sandboxes::named(db, &owner, &name)? {
            Some(_) => Err(name_taken(&name)),
            None => Ok(()),
        };
        self.records().read(is_free).await
    }

    /// The sandbox with this id or name. It may be a deleted one, whose trace is still kept.
    pub async fn sandbox(&self, key: &str) -> Result<Sandbox> {
        let all = &self.host().sandboxes;
        let found = match all.get(key) {
            Some(live) => Some((live.id.clone(), live.owner.clone())),
            None => {
                let (owner, key) = (self.owner().clone(), key.to_owned());
                self.records().read(move |db| sandboxes::find(db, &owner, &key)).await?
            }
        };
        match found {
            Some((id, owner)) if self.owner().sees(&owner) => {
                Ok(Sandbox { caisson: self.clone(), live: all.get(&id), id })
            }
            _ => Err(Error::not_found("sandbox", key)),
        }
    }

    /// Every sandbox that the caller sees, oldest first.
    pub fn all_sandboxes(&self) -> Vec<Sandbox> {
        let mut all = self.host().sandboxes.all();
        all.retain(|live| self.owner().sees(&live.owner));
        all.sort_unstable_by_key(|live| live.seq);
        all.into_iter().map(|live| Sandbox::of(self, live)).collect()
    }

    /// A page of the sandboxes.
    pub async fn sandboxes(&self, filter: &ListFilter) -> Result<Page<SandboxInfo>> {
        let (after, mut limit) = filter.window()?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for sandbox in self.all_sandboxes() {
            let live = sandbox.live()?;
            let wanted = live.record().ok().filter(|it| filter.admits(&it.info.labels));
            let Some(record) = wanted.filter(|_| live.seq > after) else { continue };
            rows.push((live.seq, live.describe(&record).await?));
            let pairs = record.env.iter().chain(&record.info.labels);
            bytes += pairs.map(|(key, value)| key.len() + value.len()).sum::<usize>();
            if bytes > MAX_PAGE_BYTES {
                limit = limit.min(rows.len());
            }
            if rows.len() > limit {
                break;
            }
        }
        Ok(Page::cut(rows, limit))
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
            let forking = Forking { count: count as usize, fork, inherited, policy, extras };
            let forks = caisson.or_forget(caisson.host().fork(&parent, forking).await).await?;
            Ok(forks.into_iter().map(|live| Self::of(&caisson, live)).collect())
        };
        self.caisson.detach(make).await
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
