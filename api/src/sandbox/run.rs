//! Starts commands, and keeps count of those that run.

mod end;
mod launch;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use caisson_agent_protocol::{Reply, Start};
use caisson_policy::PolicySpec;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::cell::{Cell, Use};
use super::lifecycle::Awake;
use super::spool::Spool;
use crate::caller::Caller;
use crate::engine::Engine;
use crate::error::{Code, Error, Result};
use crate::machine::Session;
use crate::model::{CommandInfo, CommandState, Event, EventKind, NewCommand, SandboxState, Time};
use crate::store::commands::{self, CommandRecord};
use crate::store::records::{Expanded, Window};
use crate::text::clip;

/// The commands that one sandbox runs at once.
const MAX_RUNNING: usize = 256;
/// The commands whose record and output one sandbox keeps. Past it the oldest go.
const MAX_KEPT: usize = 10_000;
/// How much of a command line the trace repeats.
const MAX_TRACED_LINE: usize = 1024;

/// A command that has not ended.
pub(super) struct Run {
    pub id: String,
    pub tag: u64,
    pub tool_call_id: Option<String>,
    pub started_at: Time,
    pub record: Mutex<CommandRecord>,
    /// Its stdout and stderr. Whoever holds them can read them even after their files are removed.
    pub spools: [Arc<Spool>; 2],
    /// Rings when output is stored.
    pub grown: watch::Sender<()>,
    /// Fires once its end is stored.
    pub ended: CancellationToken,
    /// How far each reader has come in stdout and stderr. Output ahead of one is not overwritten.
    pub readers: Mutex<Vec<watch::Receiver<[u64; 2]>>>,
    /// Its output waits for a reader or for the host's disk, so its end cannot be heard yet.
    pub held_back: AtomicBool,
    /// Fires once it has been sent `KILL`.
    pub killed: CancellationToken,
    /// The offset of the next byte of input.
    pub input: tokio::sync::Mutex<u64>,
    /// Given up once its end is stored.
    using: Mutex<Option<Use>>,
}

impl Run {
    fn new(record: CommandRecord, spools: [Arc<Spool>; 2], input: u64, using: Use) -> Arc<Self> {
        Arc::new(Self {
            id: record.info.id.clone(),
            tag: record.tag,
            tool_call_id: record.info.tool_call_id.clone(),
            started_at: record.info.started_at,
            record: Mutex::new(record),
            spools,
            grown: watch::Sender::new(()),
            ended: CancellationToken::new(),
            readers: Mutex::default(),
            held_back: AtomicBool::new(false),
            killed: CancellationToken::new(),
            input: input.into(),
            using: Mutex::new(Some(using)),
        })
    }

    /// How much of stdout and stderr is stored.
    pub fn lengths(&self) -> [u64; 2] {
        self.spools.each_ref().map(|spool| spool.extent().length)
    }

    fn event(&self, reason: &str, detail: String) -> Event {
        Event {
            command_id: Some(self.id.clone()),
            tool_call_id: self.tool_call_id.clone(),
            ..Event::note(EventKind::Command, reason, Some(clip(detail, MAX_TRACED_LINE)))
        }
    }
}

/// The files of a command's stdout and stderr.
pub(super) fn spool_paths(engine: &Engine, sandbox: &str, command: &str) -> [PathBuf; 2] {
    ["out", "err"].map(|stream| engine.folder.output(sandbox).join(command).with_extension(stream))
}

impl Cell {
    pub(super) async fn start(
        self: &Arc<Self>,
        caller: &Caller,
        new: NewCommand,
    ) -> Result<Arc<Run>> {
        let argv = new.checked_argv()?;
        let granted = match new.grants.is_empty() {
            true => None,
            false => {
                let mut spec = PolicySpec::default();
                spec.grants.clone_from(&new.grants);
                let granted = self.engine.admit(caller, &self.owner(), &spec).await?;
                let base = self.state.lock().record.expanded.policy.clone();
                caisson_policy::check_addition(&base, &spec.grants, &granted.policy)
                    .map_err(Error::policy)?;
                Some(granted)
            }
        };
        if self.status()? != SandboxState::Running {
            // A command that is refused must not wake the sandbox.
            self.describe(&argv, &new, granted.as_ref())?;
        }
        let Awake { machine, using, life } = self.awake().await?;
        let start = self.describe(&argv, &new, granted.as_ref())?;
        let line = new.shell.clone().unwrap_or_else(|| argv.join(" "));
        let spools = spool_paths(&self.engine, &self.id, &start.id).map(Spool::new);
        let run = Run::new(record_of(argv, &start, &new), spools, 0, using);
        self.admit_run(&run)?;

        let started = async {
            let put = |db: &rusqlite::Connection| commands::put(db, &self.id, &run.record.lock());
            // Any other command is first answered at its end, whose commit covers this one.
            match new.background {
                true => self.trace.add_durably([run.event("started", line)], put)?,
                false => self.trace.add_with([run.event("started", line)], put)?,
            }
            if let Some(Expanded { policy, .. }) = granted {
                let until = Time::after_seconds(new.timeout_seconds.unwrap_or(0));
                self.open_window(Window { command: run.id.clone(), until, policy }).await?;
            }
            let mut session = machine.session()?;
            session.start(start).await?;
            let Reply::Started { pid } = session.receive().await?.0 else {
                return Err(Session::unexpected());
            };
            run.record.lock().info.pid = Some(pid);
            // The command runs whether or not a later daemon will know its process.
            let _ =
                self.engine.store.write_lazily(|db| commands::put_pid(db, &self.id, &run.id, pid));
            Ok(session)
        };
        let session = match started.await {
            Ok(session) => session,
            Err(mut error) => {
                if error.code() == Code::SandboxFailed {
                    error = machine.condemn(&error.to_string()).await;
                }
                drop(life);
                self.close_window(&run.id).await;
                self.lose(&run, &error.to_string());
                return Err(error);
            }
        };
        self.follow(&run, Some((machine, session)));
        if let Some(stdin) = new.stdin {
            let (cell, run) = (self.clone(), run.clone());
            // A command may rightly end without reading its input.
            tokio::spawn(async move { cell.feed(&run, stdin.as_bytes(), true).await });
        }
        Ok(run)
    }

    /// Counts a new command, and makes room for its record and output.
    fn admit_run(&self, run: &Arc<Run>) -> Result<()> {
        let mut state = self.state.lock();
        if state.runs.len() >= MAX_RUNNING {
            let message = format!("a sandbox runs at most {MAX_RUNNING} commands at once");
            return Err(Error::new(Code::LimitReached, message));
        }
        let store = &self.engine.store;
        while (state.commands >= MAX_KEPT || self.output.is_crowded())
            && let Some(oldest) = store.read(|db| commands::oldest_ended(db, &self.id))?
        {
            spool_paths(&self.engine, &self.id, &oldest)
                .iter()
                .for_each(|path| self.output.remove(path));
            // If a loss of power undoes this, the command is back, and says that its output is gone.
            store.write_lazily(|db| commands::remove(db, &self.id, &oldest))?;
            state.commands = state.commands.saturating_sub(1);
        }
        state.commands += 1;
        state.runs.push(run.clone());
        Ok(())
    }

    /// Follows the commands that an earlier daemon saw start and did not see end.
    pub(super) fn reopen_runs(self: &Arc<Self>) -> Result<()> {
        let store = &self.engine.store;
        self.output.count(&self.engine.folder.output(&self.id));
        let count = store.read(|db| commands::count(db, &self.id))?;
        self.state.lock().commands = count;
        // How much input that daemon sent is not stored, so go on from far beyond it.
        let input = Time::now().unix_ms() << 20;
        for record in store.read(|db| commands::running(db, &self.id))? {
            let id = &record.info.id;
            let [out, err] = spool_paths(&self.engine, &self.id, id);
            let [stdout, stderr] =
                store.read(|db| commands::output(db, &self.id, id))?.unwrap_or_default();
            let spools = [Spool::resume(out, stdout)?, Spool::resume(err, stderr)?];
            let run = Run::new(record, spools, input, self.use_it());
            self.state.lock().runs.push(run.clone());
            self.follow(&run, None);
        }
        Ok(())
    }
}

fn record_of(argv: Vec<String>, start: &Start, new: &NewCommand) -> CommandRecord {
    let info = CommandInfo {
        id: start.id.clone(),
        state: CommandState::Running,
        argv,
        tool_call_id: new.tool_call_id.clone(),
        pid: None,
        exit_code: None,
        signal: None,
        timed_out: false,
        oom_killed: false,
        out_of_processes: false,
        disk_full: false,
        error: None,
        stdout: String::new(),
        stderr: String::new(),
        truncated: false,
        stdout_bytes: 0,
        stderr_bytes: 0,
        denials: Vec::new(),
        denials_truncated: false,
        started_at: Time::now(),
        ended_at: None,
    };
    let (timeout_seconds, terminal) = (new.timeout_seconds, new.terminal.is_some());
    CommandRecord { info, tag: start.tag, timeout_seconds, terminal }
}
