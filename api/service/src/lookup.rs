//! Finds and lists sandboxes. In a fleet the catalog answers for those that other hosts hold.

use std::sync::Arc;

use caisson_catalog::records::SandboxRecord;
use caisson_catalog::sandboxes;
use caisson_host::sandbox::{LiveSandbox, describe};
use caisson_host::stored_record;
use caisson_model::{Code, Error, ListFilter, Page, Result, SandboxId, SandboxInfo, SandboxState};
use caisson_sql::Sql;

use crate::caisson::Caisson;
use crate::sandbox::{Place, Sandbox};

/// A page ends early once its variables and labels are this large.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// How many rows are read from a fleet's catalog at once.
const BATCH: u64 = 200;

/// Sandboxes, each with its place in a list.
type Listed = Vec<(u64, Arc<SandboxRecord>)>;

impl Caisson {
    /// The sandbox with this id or name. It may be a deleted one, whose trace is still kept.
    pub async fn sandbox(&self, key: &str) -> Result<Sandbox> {
        let id = self.find(key).await?;
        if let Some(live) = self.local(&id) {
            return Ok(Sandbox::of(self, live));
        }
        let (resources, wanted, mut place) = (&self.host().resources, id.clone(), Place::Gone);
        let read = move |db: &Sql| sandboxes::live_row(db, &wanted);
        // A single host that closes lets go of sandboxes which still exist.
        if (resources.fleet.is_some() || resources.closing.is_cancelled())
            && let Some(row) = self.records().read(read).await?
        {
            if resources.fleet.is_none() {
                return Err(Error::new(Code::Unavailable, "caisson is shutting down"));
            }
            place = Place::Elsewhere(stored_record(resources, &row).await?);
        }
        Ok(Sandbox { caisson: self.clone(), id, place })
    }

    /// The id of the sandbox with this id or name, if the caller sees it.
    pub(crate) async fn find(&self, key: &str) -> Result<SandboxId> {
        let found = match self.host().sandboxes.get(key) {
            Some(live) => Some((live.id.clone(), live.owner.clone())),
            None => {
                let (owner, key) = (self.owner().clone(), key.to_owned());
                self.records().read(move |db| sandboxes::find(db, &owner, &key)).await?
            }
        };
        let seen = found.filter(|(_, owner)| self.owner().sees(owner));
        Ok(seen.ok_or_else(|| Error::not_found("sandbox", key))?.0)
    }

    /// The task of a sandbox, if what it says is sure to hold. Without a lease, none is.
    pub(crate) fn local(&self, id: &str) -> Option<Arc<LiveSandbox>> {
        let has_lease = self.host().resources.machines.has_lease();
        self.host().sandboxes.get(id).filter(|live| has_lease && !live.has_moved())
    }

    /// Every sandbox of this process that the caller sees, oldest first.
    pub fn all_sandboxes(&self) -> Vec<Sandbox> {
        self.all_live().into_iter().map(|live| Sandbox::of(self, live)).collect()
    }

    /// With what it has used by now, which its record may not have yet.
    pub(crate) async fn describe_live(
        &self,
        live: &LiveSandbox,
        record: &SandboxRecord,
    ) -> Result<SandboxInfo> {
        let record = SandboxRecord { usage: live.usage().await, ..record.clone() };
        describe(&self.host().resources, &record).await
    }

    /// A page of the sandboxes in this state, or else of all that are not deleted.
    pub async fn sandboxes(
        &self,
        filter: &ListFilter,
        state: Option<SandboxState>,
    ) -> Result<Page<SandboxInfo>> {
        if state == Some(SandboxState::Deleted) {
            let (owner, filter) = (self.owner().clone(), filter.clone());
            let list = move |db: &Sql| sandboxes::list_deleted(db, owner.scope(), &filter);
            return self.records().read(list).await;
        }
        let (mut after, mut limit) = filter.window()?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let admits = |record: &SandboxRecord| {
            filter.admits(&record.info.labels) && state.is_none_or(|it| it == record.info.state)
        };
        while let Some(listed) = self.next_sandboxes(&mut after, admits).await? {
            for (seq, record) in listed {
                rows.push((seq, describe(&self.host().resources, &record).await?));
                let pairs = record.env.iter().chain(&record.info.labels);
                bytes += pairs.map(|(key, value)| key.len() + value.len()).sum::<usize>();
                if bytes > MAX_PAGE_BYTES {
                    limit = limit.min(rows.len());
                }
                if rows.len() > limit {
                    return Ok(Page::cut(rows, limit));
                }
            }
        }
        Ok(Page::cut(rows, limit))
    }

    /// Those that are `wanted` of the next few sandboxes that the caller sees, or None at the end.
    pub(crate) async fn next_sandboxes(
        &self,
        after: &mut u64,
        wanted: impl Fn(&SandboxRecord) -> bool,
    ) -> Result<Option<Listed>> {
        let (resources, mut listed, from) = (&self.host().resources, Vec::new(), *after);
        if resources.fleet.is_none() {
            for live in self.all_live().into_iter().filter(|live| live.seq > from) {
                *after = live.seq;
                listed.extend(live.record().ok().filter(|it| wanted(it)).map(|it| (live.seq, it)));
            }
        } else {
            let owner = self.owner().scope().cloned();
            let read = move |db: &Sql| sandboxes::list(db, owner.as_ref(), from, BATCH);
            for row in self.records().read(read).await? {
                *after = row.seq;
                if row.record.as_ref().ok().is_none_or(&wanted) {
                    let record = stored_record(resources, &row).await?;
                    listed.extend(wanted(&record).then_some((row.seq, record)));
                }
            }
        }
        Ok((*after > from).then_some(listed))
    }

    fn all_live(&self) -> Vec<Arc<LiveSandbox>> {
        let mut all = self.host().sandboxes.all();
        all.retain(|live| self.owner().sees(&live.owner));
        all.sort_unstable_by_key(|live| live.seq);
        all
    }
}
