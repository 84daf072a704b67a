//! Writes a sandbox's trace, within bounds that no flood moves.
//!
//! Denials are grouped by command, kind and reason. A group's first denials each get an event; then
//! repeats are counted under the first of their like; then under their host; and at last under one
//! event for the rest. A denial of another group always gets an event of its own.

mod totals;

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use caisson_policy::{Facts, Verdict};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::watch;
pub(super) use totals::TOTAL;

use crate::error::Result;
use crate::model::Event;
use crate::store::{Store, events};

/// The events kept for one sandbox. Past it, some are folded into totals.
const MAX_EVENTS: usize = 100_000;
/// How many events a group has before it folds repeats, then hosts, then everything.
const UNFOLDED: u32 = 100;
const DISTINCT: u32 = 1_000;
const BY_HOST: u32 = 2_000;
/// How many groups and events to fold under are remembered. Past it, both are forgotten.
const MAX_REMEMBERED: usize = 50_000;

pub(super) struct Trace {
    store: Arc<Store>,
    sandbox: String,
    log: Mutex<Log>,
    grown: watch::Sender<()>,
}

#[derive(Default)]
struct Log {
    last_seq: u64,
    kept: usize,
    hasher: RandomState,
    /// How many events each group has.
    groups: HashMap<u64, u32>,
    /// The event under which each kind of denial is counted.
    firsts: HashMap<u64, u64>,
}

impl Trace {
    pub fn new(store: Arc<Store>, sandbox: String) -> Self {
        Self { store, sandbox, log: Mutex::default(), grown: watch::Sender::new(()) }
    }

    /// Goes on from a stored trace's last `seq` and length.
    pub fn continue_from(&self, (last_seq, kept): (u64, usize)) {
        *self.log.lock() = Log { last_seq, kept, ..Log::default() };
    }

    pub fn add(&self, events: impl IntoIterator<Item = Event>) {
        if let Err(error) = self.add_with(events, |_| Ok(())) {
            tracing::error!(sandbox = self.sandbox, %error, "cannot write the trace");
        }
    }

    /// Adds the events in one transaction with `also`.
    pub fn add_with(
        &self,
        events: impl IntoIterator<Item = Event>,
        also: impl FnOnce(&Connection) -> Result<()>,
    ) -> Result<()> {
        self.commit(false, events, also)
    }

    /// The same, in a transaction that survives a loss of power.
    pub fn add_durably(
        &self,
        events: impl IntoIterator<Item = Event>,
        also: impl FnOnce(&Connection) -> Result<()>,
    ) -> Result<()> {
        self.commit(true, events, also)
    }

    fn commit(
        &self,
        durably: bool,
        events: impl IntoIterator<Item = Event>,
        also: impl FnOnce(&Connection) -> Result<()>,
    ) -> Result<()> {
        let mut log = self.log.lock();
        let kept = log.kept;
        let work = |db: &Connection| {
            also(db)?;
            events.into_iter().try_for_each(|event| log.add(db, &self.sandbox, event))
        };
        let stored = if durably { self.store.write(work) } else { self.store.write_lazily(work) };
        if stored.is_err() {
            log.kept = kept;
        }
        self.wake();
        stored
    }

    /// Adds the first event, in the transaction that makes the sandbox. Nobody else has this trace
    /// yet, so the store's lock may come first.
    pub fn begin(&self, db: &Connection, event: Event) -> Result<()> {
        self.log.lock().add(db, &self.sandbox, event)
    }

    /// Makes followers look again.
    pub fn wake(&self) {
        self.grown.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.grown.subscribe()
    }
}

impl Log {
    fn add(&mut self, db: &Connection, sandbox: &str, mut event: Event) -> Result<()> {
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

    fn append(&mut self, db: &Connection, sandbox: &str, mut event: Event) -> Result<()> {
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
mod tests {
    use super::*;
    use crate::model::{EventKind, TraceFilter};
    use crate::store::MIGRATIONS;

    fn trace() -> (Trace, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db"), "PRAGMA foreign_keys = OFF", MIGRATIONS);
        (Trace::new(store.unwrap().into(), "sbx".into()), folder)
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
            let page = trace.store.read(|db| events::list(db, "sbx", &filter)).unwrap();
            all.extend(page.items);
            let Some(next) = page.next else { return all };
            filter.after = next.parse().ok();
        }
    }

    #[test]
    fn a_flood_of_different_denials_is_counted_whole_and_hides_no_other_kind() {
        let (trace, _folder) = trace();
        trace.add(
            (0..20_000).map(|n| event(Verdict::Deny, "host_not_allowed", format!("{n}.test"))),
        );
        trace.add([event(Verdict::Deny, "tainted", "exfil.test".into())]);
        let denials = listed(&trace, Some(Verdict::Deny));
        assert_eq!(denials.len(), BY_HOST as usize + 2);
        assert_eq!(denials.iter().map(|event| event.count).sum::<u64>(), 20_001);
        assert_eq!(denials.last().unwrap().facts.host.as_deref(), Some("exfil.test"));
    }

    #[test]
    fn a_flood_erases_nothing_that_came_before_it_and_is_counted_by_host() {
        let (trace, _folder) = trace();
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
        assert!(all.len() <= MAX_EVENTS);
        assert_eq!(trace.log.lock().kept, all.len());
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
