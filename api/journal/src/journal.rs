//! Stores one sandbox's commands as they start, write and end.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_folder::{Folder, Level, Space};
use caisson_model::{
    Code, CommandId, CommandState, Error, Event, EventKind, Result, SandboxId, Time,
};
use caisson_sql::{Database, Pending, Sql};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::commands::{self, CommandRecord, Ending};
use crate::run::Run;
use crate::spool::{Allowance, Spool};
use crate::trace::Trace;

/// The commands that one sandbox runs at once.
const MAX_RUNNING: usize = 256;
/// The commands whose record and output one sandbox keeps. Past it the oldest go.
const MAX_KEPT: u64 = 10_000;
/// The output that a stream may store while the disk is low.
const SHORT_OUTPUT: u64 = 1 << 20;
/// The pause before a write that failed is tried again.
const RETRY: Duration = Duration::from_millis(200);
/// How long a command runs before its process id is worth a write of its own.
const PID_DELAY: Duration = Duration::from_millis(250);

pub struct Journal {
    pub trace: Trace,
    pub(crate) sandbox: SandboxId,
    pub(crate) database: Database,
    folder: PathBuf,
    space: Arc<Space>,
    allowance: Arc<Allowance>,
    /// The commands that have not ended, oldest first.
    running: Mutex<Vec<Arc<Run>>>,
    /// How many commands have a record.
    kept: Mutex<u64>,
}

impl Journal {
    /// It reads what is stored. To add to that, first [`Self::reopen`] it.
    pub fn new(
        folder: &Folder,
        database: Database,
        sandbox: SandboxId,
        output_mib: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            trace: Trace::new(database.clone(), folder.space().clone(), sandbox.clone()),
            folder: folder.output(&sandbox),
            space: folder.space().clone(),
            allowance: Allowance::new(output_mib.saturating_mul(1 << 20)),
            running: Mutex::default(),
            kept: Mutex::default(),
            sandbox,
            database,
        })
    }

    /// Takes over the commands that an earlier daemon saw start and did not see end.
    pub async fn reopen(self: &Arc<Self>) -> Result<()> {
        self.trace.assume_denials();
        let journal = self.clone();
        // How much input that daemon sent is not stored, so go on from far beyond it.
        let input = Time::now().unix_ms() << 20;
        let reopen = move |db: &Sql| {
            let sandbox = &journal.sandbox;
            journal.allowance.count(&journal.folder);
            let kept = commands::count(db, sandbox)?;
            *journal.kept.lock() = kept;
            for record in commands::running(db, sandbox)? {
                let [out, err] = journal.paths(&record.info.id);
                let stored = commands::output(db, sandbox, &record.info.id).unwrap_or_default();
                let [stdout, stderr] = stored.unwrap_or_default();
                let spools = [Spool::resume(out, stdout)?, Spool::resume(err, stderr)?];
                journal.running.lock().push(Run::new(record, spools, input));
            }
            Ok(())
        };
        self.database.read(reopen).await
    }

    pub fn running(&self) -> Vec<Arc<Run>> {
        self.running.lock().clone()
    }

    /// Whether a running command has output that no upload has taken.
    pub fn has_new_output(&self) -> bool {
        self.running.lock().iter().any(|run| run.lengths() != *run.uploaded.lock())
    }

    /// Stores nothing more, as the sandbox is no longer this host's. Those who wait for a command
    /// that has not ended get `error`.
    pub fn abandon(&self, error: Error) {
        self.trace.abandon(error);
        let runs = std::mem::take(&mut *self.running.lock());
        runs.iter().for_each(|run| run.ended.cancel());
        // In the database's queue, this comes before whatever loads the journal again.
        drop(self.database.run(move |_| {
            runs.iter().flat_map(|run| &run.spools).for_each(|spool| spool.close());
            Ok(())
        }));
    }

    /// Queues a lazy write, which fails if the journal is abandoned before its turn.
    pub(crate) fn write_lazily<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let trace = self.trace.clone();
        self.database.write_lazily(move |db| trace.check_not_abandoned().and_then(|()| work(db)))
    }

    /// Stores a new command in one transaction with `also`, and traces its `line`. If that is not
    /// done `durably`, the commit of its end covers it.
    pub async fn start(
        self: &Arc<Self>,
        record: CommandRecord,
        line: String,
        durably: bool,
        also: impl FnOnce(&Sql) -> Result<()> + Send + 'static,
    ) -> Result<Arc<Run>> {
        self.space.check_not_critical()?;
        let run = Run::new(record.clone(), self.paths(&record.info.id).map(Spool::new), 0);
        {
            let mut running = self.running.lock();
            if running.len() >= MAX_RUNNING {
                let message = format!("a sandbox runs at most {MAX_RUNNING} commands at once");
                return Err(Error::new(Code::LimitReached, message));
            }
            running.push(run.clone());
        }
        let journal = self.clone();
        let store = move |db: &Sql| {
            journal.make_room(db)?;
            commands::put(db, &journal.sandbox, &record).and_then(|()| also(db))
        };
        let started = run.event(EventKind::Command, "started", Some(line));
        let stored = self.trace.commit(durably, started, store).await;
        match stored {
            Ok(()) => *self.kept.lock() += 1,
            Err(_) => self.announce_end(&run),
        }
        stored.map(|()| run)
    }

    /// If the transaction is undone, the commands are back, and say that their output is gone.
    fn make_room(&self, db: &Sql) -> Result<()> {
        while (*self.kept.lock() >= MAX_KEPT || self.allowance.is_crowded())
            && let Some(oldest) = commands::oldest_ended(db, &self.sandbox)?
        {
            self.paths(&oldest).iter().for_each(|path| self.allowance.remove(path));
            commands::remove(db, &self.sandbox, &oldest)?;
            let mut kept = self.kept.lock();
            *kept = kept.saturating_sub(1);
        }
        Ok(())
    }

    /// Most commands end soon, and their end stores this too.
    pub fn set_pid(&self, run: &Arc<Run>, pid: u32, is_acknowledged: bool) {
        run.record.lock().info.pid = Some(pid);
        let (database, sandbox, run) = (self.database.clone(), self.sandbox.clone(), run.clone());
        let (ended, trace) = (run.ended.clone(), self.trace.clone());
        // The command runs whether or not a later daemon will know its process.
        let store = move || {
            let record = run.record();
            if record.info.state == CommandState::Running {
                drop(database.write_lazily(move |db| {
                    trace.check_not_abandoned()?;
                    commands::update_running(db, &sandbox, &record)
                }));
            }
        };
        if is_acknowledged {
            return store();
        }
        tokio::spawn(ended.run_until_cancelled_owned(async {
            sleep(PID_DELAY).await;
            store();
        }));
    }

    /// Adds to stdout or, with `index` 1, to stderr. This waits for readers that would lose their
    /// place, and for room on the disk, so the command waits too and loses nothing.
    pub async fn append(&self, run: &Run, index: usize, bytes: Vec<u8>) -> Result<()> {
        let (spool, bytes) = (&run.spools[index], Arc::new(bytes));
        spool.plan(bytes.len() as u64, &self.allowance);
        let lost = spool.extent().lost(bytes.len() as u64);
        run.held_back.store(true, Relaxed);
        if !lost.is_empty() {
            let readers = run.readers.lock().clone();
            for mut reader in readers {
                let _ = reader.wait_for(|reached| reached[index] >= lost.end).await;
            }
        }
        let is_short = spool.extent().length < SHORT_OUTPUT;
        let tolerated = if is_short { Level::Low } else { Level::Plenty };
        loop {
            self.trace.check_not_abandoned()?;
            if self.space.level() <= tolerated {
                let (spool, bytes, allowance) =
                    (spool.clone(), bytes.clone(), self.allowance.clone());
                match spawn_blocking(move || spool.append(&bytes, &allowance)).await? {
                    Ok(()) => break,
                    Err(error) => tracing::debug!(sandbox = %self.sandbox, %error, "output waits"),
                }
            }
            sleep(RETRY).await;
        }
        run.held_back.store(false, Relaxed);
        run.grown.send_replace(());
        self.trace.check_not_abandoned()
    }

    /// Stores a command's end with its output, so that both survive a loss of power. It gives the
    /// event that traces the end, unless an end was stored before.
    pub async fn store_end(&self, run: &Run, ending: &Ending) -> Result<Option<Event>> {
        let _turn = run.ending.lock().await;
        let mut record = run.record();
        if record.info.state != CommandState::Running {
            return Ok(None);
        }
        let spools = run.spools.clone();
        let seal = move || Ok::<_, Error>([spools[0].seal()?, spools[1].seal()?]);
        if !run.spools.iter().all(|spool| spool.is_short()) {
            // No query waits for this sync, and the second seal finds nothing left to do.
            spawn_blocking(seal.clone()).await??;
        }
        record.end(ending.clone());
        let (event, sandbox, mut stored) =
            (end_event(run, ending), self.sandbox.clone(), record.clone());
        let store = move |db: &Sql| {
            let output = seal()?;
            [stored.info.stdout_bytes, stored.info.stderr_bytes] =
                output.each_ref().map(|it| it.length);
            commands::put_output(db, &sandbox, &stored.info.id, &output)?;
            commands::put(db, &sandbox, &stored)
        };
        self.trace.commit(true, event.clone(), store).await?;
        [record.info.stdout_bytes, record.info.stderr_bytes] = run.lengths();
        *run.record.lock() = record;
        Ok(Some(event))
    }

    /// Tells all who wait for a command that it has ended.
    pub fn announce_end(&self, run: &Run) {
        self.running.lock().retain(|other| other.id != run.id);
        run.ended.cancel();
    }

    /// Gives a command up at once, and stores that when there is room. It gives the event that
    /// traces the loss, unless the command had ended.
    pub async fn lose(&self, run: &Run, ending: Ending) -> Option<Event> {
        let event = self.store_end(run, &ending).await.unwrap_or_else(|error| {
            self.trace.check_not_abandoned().ok()?;
            tracing::error!(sandbox = %self.sandbox, %error, "cannot store a command's end yet");
            let event = end_event(run, &ending);
            run.record.lock().end(ending);
            self.trace.add(event.clone());
            let (database, sandbox, record) =
                (self.database.clone(), self.sandbox.clone(), run.record());
            let trace = self.trace.clone();
            tokio::spawn(async move {
                let put = move |db: &Sql| {
                    trace.check_not_abandoned().and_then(|()| commands::put(db, &sandbox, &record))
                };
                while database.write(put.clone()).await.is_err_and(|it| it.code() == Code::DiskFull)
                {
                    sleep(RETRY).await;
                }
            });
            Some(event)
        });
        self.announce_end(run);
        event
    }

    /// Syncs the output of the commands that run, which the agent may have dropped. The next
    /// durable commit covers what this stores.
    pub async fn sync_output(&self) -> Result<()> {
        let mut runs = self.running();
        runs.retain(|run| run.lengths() != [0, 0]);
        if runs.is_empty() {
            return Ok(());
        }
        let sync = |run: Arc<Run>| Ok(([run.spools[0].sync()?, run.spools[1].sync()?], run));
        let synced: Vec<_> =
            spawn_blocking(move || runs.into_iter().map(sync).collect::<Result<_>>()).await??;
        let sandbox = self.sandbox.clone();
        let store = move |db: &Sql| {
            synced.iter().try_for_each(|(it, run)| commands::put_output(db, &sandbox, &run.id, it))
        };
        self.write_lazily(store).await
    }

    /// The files of a command's stdout and stderr.
    pub(crate) fn paths(&self, command: &CommandId) -> [PathBuf; 2] {
        Spool::paths(&self.folder, command)
    }
}

fn end_event(run: &Run, ending: &Ending) -> Event {
    let status = || format!("status {}", ending.exit_code.unwrap_or_default());
    let (reason, detail) = match &ending.error {
        Some(why) => ("lost", why.clone()),
        None if ending.timed_out => ("timed_out", status()),
        None => ("exited", status()),
    };
    run.event(EventKind::Command, reason, Some(detail))
}
