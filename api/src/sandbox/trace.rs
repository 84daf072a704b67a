//! Writes a sandbox's trace, within bounds that no flood moves.
//!
//! Denials are grouped by command, kind and reason. A group's first denials each get an event; then
//! repeats are counted under the first of their like; then under their host; and at last under one
//! event for the rest. A denial of another group always gets an event of its own.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use caisson_policy::{Facts, Verdict};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::watch;

use crate::error::Result;
use crate::model::Event;
use crate::store::{Store, events};

/// The events kept for one sandbox. Past it the oldest go, those that were allowed first.
const MAX_EVENTS: usize = 100_000;
const EVICT_AT_ONCE: usize = 5_000;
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
        let mut log = self.log.lock();
        let stored = self.store.write_lazily(|db| {
            also(db)?;
            events.into_iter().try_for_each(|event| log.add(db, &self.sandbox, event))
        });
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
        if self.kept >= MAX_EVENTS {
            self.kept -= events::evict(db, sandbox, EVICT_AT_ONCE)?;
        }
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

    fn denials(trace: &Trace) -> Vec<Event> {
        let mut filter = TraceFilter { verdict: Some(Verdict::Deny), ..TraceFilter::default() };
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
        let denials = denials(&trace);
        assert_eq!(denials.len(), BY_HOST as usize + 2);
        assert_eq!(denials.iter().map(|event| event.count).sum::<u64>(), 20_001);
        assert_eq!(denials.last().unwrap().facts.host.as_deref(), Some("exfil.test"));
    }

    #[test]
    fn allowed_events_make_room_before_denials_do() {
        let (trace, _folder) = trace();
        trace.add([event(Verdict::Deny, "tainted", "first.test".into())]);
        trace.add((0..MAX_EVENTS).map(|_| event(Verdict::Allow, "", "a.test".into())));
        let (last, kept) = trace.store.read(|db| events::extent(db, "sbx")).unwrap();
        assert_eq!((last, kept), (MAX_EVENTS as u64 + 1, MAX_EVENTS + 1 - EVICT_AT_ONCE));
        assert_eq!(denials(&trace).len(), 1);
    }
}
