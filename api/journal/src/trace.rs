//! Takes a sandbox's events at once, and keeps them in memory until the database has them.
//!
//! While the disk is full or stalled the trace is *behind*, and the sandbox's gateway must send
//! nothing more. The events that wait are bounded; past the bound they are only counted.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use caisson_folder::{Level, Space};
use caisson_model::{
    Attribution, Code, Error, Event, EventKind, Page, Result, SandboxId, TraceFilter,
};
use caisson_policy::Verdict;
use caisson_sql::{Blocking, Database, Pending, Sql};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::log::Log;
use crate::{commands, events};

/// With this many events waiting, a VMM is not read until they are stored or the trace is behind.
const SLOW_DOWN_AT: usize = 1_000;
const MAX_WAITING: usize = 10_000;
/// How long a write may take before the trace counts as behind.
const STALL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Trace(Arc<Shared>);

/// An event, and the tag of a command that has ended, if that may be its cause.
pub struct Entry {
    pub event: Event,
    pub tag: Option<u64>,
}

struct Shared {
    database: Database,
    space: Arc<Space>,
    sandbox: SandboxId,
    backlog: Mutex<Backlog>,
    /// Only the database's thread uses this. It is absent until it has been read from there.
    log: Mutex<Option<Log>>,
    /// Rings at each write, and says whether the trace is behind.
    behind: watch::Sender<bool>,
    /// Why nothing more is stored.
    abandoned: OnceLock<Error>,
}

#[derive(Default)]
struct Backlog {
    entries: Vec<Entry>,
    /// How many of the first entries a transaction is writing.
    writing: usize,
    /// A task is seeing to it that they are written.
    is_tended: bool,
    may_have_denials: bool,
}

impl Trace {
    pub(crate) fn new(database: Database, space: Arc<Space>, sandbox: SandboxId) -> Self {
        let (backlog, log, behind, abandoned) = Default::default();
        Self(Arc::new(Shared { database, space, sandbox, backlog, log, behind, abandoned }))
    }

    pub fn add(&self, event: Event) {
        self.add_all([Entry { event, tag: None }]);
    }

    /// Adds a gateway's verdicts, and waits while they come faster than they can be stored.
    pub async fn add_verdicts(&self, entries: Vec<Entry>) {
        let mut behind = self.0.behind.subscribe();
        self.add_all(entries);
        let _ =
            behind.wait_for(|&is| is || self.0.backlog.lock().entries.len() < SLOW_DOWN_AT).await;
    }

    fn add_all(&self, entries: impl IntoIterator<Item = Entry>) {
        if self.0.abandoned.get().is_some() {
            return;
        }
        let mut backlog = self.0.backlog.lock();
        entries.into_iter().for_each(|entry| backlog.push(entry));
        if !std::mem::replace(&mut backlog.is_tended, true) {
            tokio::spawn(self.clone().tend());
        }
    }

    /// Stores what waits and then `event`, in one transaction with `also`.
    pub(crate) fn commit(
        &self,
        durably: bool,
        event: Event,
        also: impl FnOnce(&Sql) -> Result<()> + Send + 'static,
    ) -> Pending<()> {
        let shared = self.0.clone();
        self.0.database.run(move |database| shared.write(database, durably, Some(event), also))
    }

    /// Adds the first event, in the transaction that makes the sandbox.
    pub fn begin(db: &Sql, sandbox: &SandboxId, event: Event) -> Result<()> {
        Log::default().add(db, sandbox, event)
    }

    /// A page of the events, with all that were added before this call, unless they cannot be stored.
    pub async fn list(&self, filter: &TraceFilter) -> Result<Page<Event>> {
        let (shared, filter) = (self.0.clone(), filter.clone());
        let list = move |database: Blocking| {
            let _ = shared.flush(database);
            database.read(|db| events::list(db, &shared.sandbox, &filter))
        };
        self.0.database.run(list).await
    }

    /// False if this process has added no denial, and has not taken over from another.
    pub(crate) fn may_have_denials(&self) -> bool {
        self.0.backlog.lock().may_have_denials
    }

    pub(crate) fn assume_denials(&self) {
        self.0.backlog.lock().may_have_denials = true;
    }

    /// Stores what waits, if that is possible now.
    pub fn flush(&self) -> Pending<()> {
        let shared = self.0.clone();
        self.0.database.run(move |database| shared.flush(database))
    }

    /// Says whether the trace is behind, and rings whenever it has grown.
    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.0.behind.subscribe()
    }

    /// Fails each write that has not begun. The trace is then behind for good.
    pub(crate) fn abandon(&self, error: Error) {
        let _ = self.0.abandoned.set(error);
        self.0.behind.send_replace(true);
    }

    pub(crate) fn check_not_abandoned(&self) -> Result<()> {
        self.0.check_not_abandoned()
    }

    async fn tend(self) {
        let shared = &self.0;
        loop {
            let mut flush = self.flush();
            let flushed = match timeout(STALL, &mut flush).await {
                Ok(flushed) => flushed,
                Err(_) => {
                    shared.fall_behind("the database does not answer");
                    flush.await
                }
            };
            if shared.abandoned.get().is_some() {
                return;
            }
            if let Err(error) = flushed {
                shared.fall_behind(&error);
                // Only a full disk is sure to mend, and a sandbox that is gone has no one to wait.
                if error.code() != Code::DiskFull && Arc::strong_count(shared) == 1 {
                    return;
                }
                sleep(RETRY).await;
                continue;
            }
            shared
                .behind
                .send_if_modified(|is| shared.abandoned.get().is_none() && std::mem::take(is));
            let mut backlog = shared.backlog.lock();
            if backlog.entries.is_empty() {
                backlog.is_tended = false;
                return;
            }
        }
    }
}

impl Backlog {
    fn push(&mut self, Entry { event, tag }: Entry) {
        self.may_have_denials |= event.verdict == Some(Verdict::Deny);
        if self.entries.len() < MAX_WAITING || event.verdict.is_none() {
            return self.entries.push(Entry { event, tag });
        }
        let mut counts = self.entries[self.writing.max(MAX_WAITING)..].iter_mut();
        match counts.find(|it| (it.event.kind, it.event.verdict) == (event.kind, event.verdict)) {
            Some(Entry { event: total, .. }) => {
                total.count = total.count.saturating_add(event.count).min(events::MAX_COUNT);
            }
            None => {
                let detail = Some("counted only, while the trace could not be stored".into());
                let Event { kind, verdict, count, .. } = event;
                let note = Event::note(EventKind::Lifecycle, "trace_overflow", detail);
                self.entries
                    .push(Entry { event: Event { kind, verdict, count, ..note }, tag: None });
            }
        }
    }
}

impl Shared {
    fn check_not_abandoned(&self) -> Result<()> {
        self.abandoned.get().cloned().map_or(Ok(()), Err)
    }

    fn fall_behind(&self, why: impl std::fmt::Display) {
        if self.behind.send_if_modified(|behind| !std::mem::replace(behind, true)) {
            tracing::error!(sandbox = %self.sandbox, "its network waits for the trace: {why}");
        }
    }

    fn flush(&self, database: Blocking) -> Result<()> {
        let backlog = self.backlog.lock();
        if backlog.entries.is_empty() {
            return Ok(());
        }
        let only_denials = backlog.entries.iter().all(|it| it.event.verdict == Some(Verdict::Deny));
        drop(backlog);
        // A guest can cause any number of those, and must not take the database's last space.
        if only_denials && self.space.level() == Level::Critical {
            self.space.check_not_critical()?;
        }
        self.write(database, false, None, |_| Ok(()))
    }

    fn write(
        &self,
        database: Blocking,
        durably: bool,
        last: Option<Event>,
        also: impl FnOnce(&Sql) -> Result<()>,
    ) -> Result<()> {
        self.check_not_abandoned()?;
        let mut kept_log = self.log.lock();
        let mut backlog = self.backlog.lock();
        backlog.writing = backlog.entries.len();
        let entries: Vec<_> = backlog.entries.iter().map(|it| (it.event.clone(), it.tag)).collect();
        drop(backlog);
        let work = |db: &Sql| {
            also(db)?;
            let mut log = kept_log.take().map_or_else(|| Log::open(db, &self.sandbox), Ok)?;
            let mut causes = HashMap::new();
            for (mut event, tag) in entries.into_iter().chain(last.map(|event| (event, None))) {
                // A child that was left behind outlives its command.
                if let Some(tag) = tag {
                    let cause = match causes.entry(tag) {
                        Occupied(known) => known.into_mut(),
                        Vacant(new) => new.insert(commands::by_tag(db, &self.sandbox, tag)?),
                    };
                    if let Some(command) = cause {
                        event.command_id = Some(command.info.id.clone());
                        event.tool_call_id.clone_from(&command.info.tool_call_id);
                        event.attribution = Some(Attribution::Socket);
                    }
                }
                log.add(db, &self.sandbox, event)?;
            }
            Ok(log)
        };
        let written = if durably { database.write(work) } else { database.write_lazily(work) };
        let mut backlog = self.backlog.lock();
        let count = std::mem::take(&mut backlog.writing);
        *kept_log = Some(written?);
        backlog.entries.drain(..count);
        drop(backlog);
        self.behind.send_modify(|_| ());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::tests::database;

    #[tokio::test]
    async fn what_cannot_be_stored_waits_within_a_bound_and_no_count_is_lost() {
        let (database, id, root) = database();
        let trace = Trace::new(database.clone(), Space::open(root.path(), 0).unwrap(), id);
        let refuse = "CREATE TRIGGER t BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'no'); END";
        database.write(|db| db.batch(refuse)).await.unwrap();
        let allowed = |_| {
            let event = Event::note(EventKind::Request, "", None);
            Entry { event: Event { verdict: Some(Verdict::Allow), ..event }, tag: None }
        };
        trace.add_verdicts((0..12_000).map(allowed).collect()).await;
        assert!(*trace.subscribe().borrow());
        assert_eq!(trace.0.backlog.lock().entries.len(), MAX_WAITING + 1);

        database.write(|db| db.batch("DROP TRIGGER t")).await.unwrap();
        trace.subscribe().wait_for(|behind| !behind).await.unwrap();
        let last = TraceFilter { after: Some(MAX_WAITING as u64 - 1), ..TraceFilter::default() };
        let last = trace.list(&last).await.unwrap().items;
        assert_eq!(last.iter().map(|event| event.count).collect::<Vec<_>>(), [1, 2_000]);
    }
}
