//! Writes a sandbox's trace, within bounds that no flood moves.
//!
//! Denials are grouped by command, kind and reason. A group's first denials each get an event; then
//! repeats are counted under the first of their like; then under their host; and at last under one
//! event for the rest. A denial of another group always gets an event of its own.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

use caisson_model::{Event, Result, SandboxId};
use caisson_policy::{Facts, Verdict};
use caisson_sql::Sql;

use crate::{events, totals};

/// The events kept for one sandbox. Past it, some are folded into totals.
const MAX_EVENTS: u64 = 100_000;
/// How many events a group has before it folds repeats, then hosts, then everything.
const UNFOLDED: u32 = 100;
const DISTINCT: u32 = 1_000;
const BY_HOST: u32 = 2_000;
/// How many groups and events to fold under are remembered. Past it, both are forgotten.
const MAX_REMEMBERED: usize = 50_000;

#[derive(Default)]
pub struct Log {
    last_seq: u64,
    kept: u64,
    hasher: RandomState,
    /// How many events each group has.
    groups: HashMap<u64, u32>,
    /// The event under which each kind of denial is counted.
    firsts: HashMap<u64, u64>,
}

impl Log {
    /// Goes on from what is stored.
    pub fn open(db: &Sql, sandbox: &SandboxId) -> Result<Self> {
        let (last_seq, kept) = events::extent(db, sandbox)?;
        Ok(Self { last_seq, kept, ..Self::default() })
    }

    /// If the transaction then fails, this must be opened again.
    pub fn add(&mut self, db: &Sql, sandbox: &SandboxId, mut event: Event) -> Result<()> {
        if event.verdict == Some(Verdict::Deny) {
            if self.groups.len() + self.firsts.len() > MAX_REMEMBERED {
                (self.groups, self.firsts) = Default::default();
            }
            let group = self.hash((&event.command_id, event.kind, &event.facts.reason));
            let size = self.groups.get(&group).copied().unwrap_or(0);
            if size >= DISTINCT && !self.firsts.contains_key(&self.hash((group, &event.facts))) {
                let Facts { reason, host, .. } = event.facts;
                let detail = Some("many alike, folded into this count".into());
                event.facts = Facts { reason, host, detail, ..Facts::default() };
                if size >= BY_HOST && !self.firsts.contains_key(&self.hash((group, &event.facts))) {
                    event.facts.host = None;
                }
            }
            let like = self.hash((group, &event.facts));
            if let Some(&seq) = self.firsts.get(&like).filter(|_| size >= UNFOLDED)
                && events::fold(db, sandbox, seq, event.count)?
            {
                return Ok(());
            }
            self.groups.insert(group, size.saturating_add(1));
            self.firsts.insert(like, self.last_seq + 1);
        }
        self.append(db, sandbox, event)?;
        if self.kept >= MAX_EVENTS {
            let (gone, mark) = totals::make_room(db, sandbox, self.last_seq)?;
            self.kept -= gone;
            self.append(db, sandbox, mark)?;
        }
        Ok(())
    }

    fn append(&mut self, db: &Sql, sandbox: &SandboxId, mut event: Event) -> Result<()> {
        self.last_seq += 1;
        self.kept += 1;
        event.seq = self.last_seq;
        events::add(db, sandbox, &event)
    }

    fn hash(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use caisson_catalog::Catalog;
    use caisson_catalog::records::SandboxRecord;
    use caisson_folder::Folder;
    use caisson_keyring::Keyring;
    use caisson_model::{EventKind, Owner, Size, TraceFilter};
    use caisson_sql::Database;
    use tempfile::TempDir;

    use super::*;
    use crate::totals::TOTAL;

    /// A database with one sandbox.
    pub fn database() -> (Database, SandboxId, TempDir) {
        let (root, id) = (tempfile::tempdir().unwrap(), SandboxId::random().unwrap());
        let (folder, _) = Folder::open(root.path().into(), true, 0).unwrap();
        let database = Catalog::open(&folder, Keyring::default()).unwrap().records;
        let size = Size { vcpus: 1, memory_mib: 1, disk_mib: 1 };
        let record = SandboxRecord::new(id.clone(), Owner::operator(), size);
        database.blocking().write(|db| caisson_catalog::sandboxes::add(db, "", &record)).unwrap();
        (database, id, root)
    }

    struct Trace(Log, Database, SandboxId);

    impl Trace {
        fn add(&mut self, events: impl IntoIterator<Item = Event>) {
            let Self(log, database, id) = self;
            let add = |db: &Sql| events.into_iter().try_for_each(|event| log.add(db, id, event));
            database.blocking().write_lazily(add).unwrap();
        }
    }

    fn trace() -> (Trace, TempDir) {
        let (database, id, root) = database();
        (Trace(Log::default(), database, id), root)
    }

    fn event(verdict: Verdict, reason: &str, host: String) -> Event {
        let mut event = Event::note(EventKind::Dns, reason, None);
        (event.verdict, event.facts.host) = (Some(verdict), Some(host));
        event
    }

    fn listed(trace: &Trace, verdict: Option<Verdict>) -> Vec<Event> {
        let mut filter = TraceFilter { verdict, ..TraceFilter::default() };
        let mut all = Vec::new();
        loop {
            let page = trace.1.blocking().read(|db| events::list(db, &trace.2, &filter)).unwrap();
            all.extend(page.items);
            let Some(next) = page.next else { return all };
            filter.after = next.parse().ok();
        }
    }

    #[tokio::test]
    async fn a_flood_of_different_denials_is_counted_whole_and_hides_no_other_kind() {
        let (mut trace, _folder) = trace();
        trace.add(
            (0..20_000).map(|n| event(Verdict::Deny, "host_not_allowed", format!("{n}.test"))),
        );
        trace.add([event(Verdict::Deny, "tainted", "exfil.test".into())]);
        let denials = listed(&trace, Some(Verdict::Deny));
        assert_eq!(denials.len(), BY_HOST as usize + 2);
        assert_eq!(denials.iter().map(|event| event.count).sum::<u64>(), 20_001);
        assert_eq!(denials.last().unwrap().facts.host.as_deref(), Some("exfil.test"));
    }

    #[tokio::test]
    async fn a_flood_erases_nothing_that_came_before_it_and_is_counted_by_host() {
        let (mut trace, _folder) = trace();
        let request = |method: &str, path: String| {
            let mut event = event(Verdict::Allow, "", "api.test".into());
            (event.kind, event.facts.bytes_out) = (EventKind::Request, Some(10));
            (event.facts.method, event.facts.path) = (Some(method.into()), Some(path));
            event
        };
        let lookup = |host: String| event(Verdict::Allow, "", host);
        trace.add([request("POST", "/before".into()), lookup("before.test".into())]);
        trace.add((0..60_000).map(|n| lookup(format!("{n}.test"))));
        trace.add([request("POST", "/between".into())]);
        trace.add((0..70_000).map(|n| request("GET", format!("/{n}"))));

        let all = listed(&trace, None);
        assert!(all.len() as u64 <= MAX_EVENTS);
        assert_eq!(trace.0.kept, all.len() as u64);
        let with = |method| all.iter().filter(move |it| it.facts.method.as_deref() == method);
        let posts: Vec<_> = with(Some("POST")).map(|it| it.facts.path.as_deref()).collect();
        assert_eq!(posts, [Some("/before"), Some("/between")]);
        assert_eq!(all[1].facts.host.as_deref(), Some("before.test"));

        let lookups = all.iter().filter(|it| it.kind == EventKind::Dns);
        assert_eq!(lookups.map(|it| it.count).sum::<u64>(), 60_001);
        let gets = || with(Some("GET")).filter(|it| it.facts.host.as_deref() == Some("api.test"));
        assert_eq!(gets().map(|it| it.count).sum::<u64>(), 70_000);
        assert_eq!(gets().filter_map(|it| it.facts.bytes_out).sum::<u64>(), 700_000);
        let totals: Vec<_> = gets().filter(|it| it.count > 1).collect();
        let [Event { facts: Facts { path: None, detail, .. }, .. }] = totals[..] else {
            panic!("{totals:?}")
        };
        assert_eq!(detail.as_deref(), Some(TOTAL));
        assert!(all.iter().any(|it| it.facts.reason.as_deref() == Some("trace_folded")));
    }
}
