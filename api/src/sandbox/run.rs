//! Starts commands, and records how they end.

use std::path::PathBuf;
use std::sync::Arc;

use caisson_agent_protocol::{self as agent, Exit, Reply, Start};
use caisson_policy::PolicySpec;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::cell::{Cell, Use};
use super::join::TAG_MASK;
use super::lifecycle::Awake;
use crate::caller::Caller;
use crate::engine::Engine;
use crate::error::{Code, Error, Result};
use crate::id;
use crate::machine::Session;
use crate::model::{CommandInfo, CommandState, Event, EventKind, NewCommand, Time};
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
    /// Rings when output is stored.
    pub grown: watch::Sender<()>,
    /// Fires once its end is stored.
    pub ended: CancellationToken,
    /// How far each reader has come in stdout and stderr. Output ahead of one is not overwritten.
    pub readers: Mutex<Vec<watch::Receiver<[u64; 2]>>>,
    /// The offset of the next byte of input.
    pub input: tokio::sync::Mutex<u64>,
    using: Mutex<Option<Use>>,
}

impl Run {
    fn new(record: CommandRecord, input: u64, using: Use) -> Arc<Self> {
        Arc::new(Self {
            id: record.info.id.clone(),
            tag: record.tag,
            tool_call_id: record.info.tool_call_id.clone(),
            started_at: record.info.started_at,
            record: Mutex::new(record),
            grown: watch::Sender::new(()),
            ended: CancellationToken::new(),
            readers: Mutex::default(),
            input: input.into(),
            using: Mutex::new(Some(using)),
        })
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
                Some(self.engine.admit(caller, &self.owner(), &spec).await?)
            }
        };
        let Awake { machine, using, life } = self.awake().await?;
        let start = self.describe(argv, &new, granted.as_ref())?;
        let line = new.shell.clone().unwrap_or_else(|| start.argv.join(" "));
        let run = Run::new(record_of(&start, &new), 0, using);
        self.admit_run(&run)?;

        let started = async {
            let put = |db: &rusqlite::Connection| commands::put(db, &self.id, &run.record.lock());
            self.trace.add_with([run.event("started", line)], put)?;
            if let Some(Expanded { policy, .. }) = granted {
                let until = Time::after_seconds(new.timeout_seconds.unwrap_or(0));
                self.open_window(Window { command: run.id.clone(), until, policy }).await?;
            }
            let mut session = machine.session()?;
            session.start(start).await?;
            match session.receive().await?.0 {
                Reply::Started { pid } => run.record.lock().info.pid = Some(pid),
                _ => return Err(Session::unexpected()),
            }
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
                self.finish(&run, Err(error.to_string()));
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

    /// What the agent is told: the image's, the policy's, the sandbox's and the command's
    /// settings, each over the one before.
    fn describe(
        &self,
        argv: Vec<String>,
        new: &NewCommand,
        granted: Option<&Expanded>,
    ) -> Result<Start> {
        let record = &self.state.lock().record;
        let tools = || [&record.expanded].into_iter().chain(granted);
        let env = [&record.settings.env].into_iter().chain(tools().map(|tools| &tools.env));
        Ok(Start {
            id: id::new("cmd")?,
            tag: (u64::from_le_bytes(id::random()?) & TAG_MASK).max(1),
            argv,
            env: env.chain([&record.info.env, &new.env]).flat_map(Clone::clone).collect(),
            cwd: new.cwd.clone().or_else(|| record.settings.cwd.clone()),
            user: new.user.clone().or_else(|| record.settings.user.clone()),
            stdin: new.stdin.is_some() || new.background || new.terminal.is_some(),
            terminal: new
                .terminal
                .map(|size| agent::TerminalSize { rows: size.rows, cols: size.cols }),
            timeout_ms: new.timeout_seconds.map(|seconds| seconds * 1000),
            files: tools().flat_map(|tools| tools.files.clone()).collect(),
        })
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
            store.write(|db| commands::remove(db, &self.id, &oldest))?;
            state.commands = state.commands.saturating_sub(1);
        }
        state.commands += 1;
        state.runs.push(run.clone());
        Ok(())
    }

    /// Stores how a command ended, or why that will never be known. Only the first call counts.
    pub(super) fn finish(&self, run: &Run, end: Result<Exit, String>) {
        let Some(_using) = run.using.lock().take() else { return };
        let mut record = run.record.lock().clone();
        let info = &mut record.info;
        info.ended_at = Some(Time::now());
        let event = match end {
            Ok(exit) => {
                (info.state, info.exit_code, info.signal) =
                    (CommandState::Exited, Some(exit.code), exit.signal);
                (info.timed_out, info.oom_killed) = (exit.timed_out, exit.oom_killed);
                (info.out_of_processes, info.disk_full) = (exit.out_of_processes, exit.disk_full);
                let reason = if exit.timed_out { "timed_out" } else { "exited" };
                run.event(reason, format!("status {}", exit.code))
            }
            Err(why) => {
                (info.state, info.error) = (CommandState::Lost, Some(why.clone()));
                run.event("lost", why)
            }
        };
        self.engine.metrics.ended(&event);
        if let Err(error) = self.trace.add_with([event], |db| commands::put(db, &self.id, &record))
        {
            tracing::error!(sandbox = self.id, %error, "cannot store a command's end");
        }
        *run.record.lock() = record;
        self.state.lock().runs.retain(|other| other.id != run.id);
        run.ended.cancel();
    }

    pub(super) fn lose_runs(&self, why: &str) {
        let runs = self.state.lock().runs.clone();
        runs.iter().for_each(|run| self.finish(run, Err(why.into())));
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
            let run = Run::new(record, input, self.use_it());
            self.state.lock().runs.push(run.clone());
            self.follow(&run, None);
        }
        Ok(())
    }
}

fn record_of(start: &Start, new: &NewCommand) -> CommandRecord {
    let info = CommandInfo {
        id: start.id.clone(),
        state: CommandState::Running,
        argv: start.argv.clone(),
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
        started_at: Time::now(),
        ended_at: None,
    };
    let (timeout_seconds, terminal) = (new.timeout_seconds, new.terminal.is_some());
    CommandRecord { info, tag: start.tag, timeout_seconds, terminal }
}
