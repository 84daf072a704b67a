//! Starts commands, and steers those that run.

use std::collections::BTreeMap;
use std::sync::Arc;

use caisson_agent_protocol::{CHUNK, Reply, Request};
use caisson_catalog::records::{CommandGrant, Expanded};
use caisson_catalog::replies::{self, Receipt};
use caisson_journal::{CommandRecord, Ending, Run};
use caisson_machine::Session;
use caisson_model::text::command_line;
use caisson_model::{Code, CommandId, Error, NewCommand, Result, SandboxState, Time};
use caisson_sql::Sql;
use tokio::time::sleep;

use super::follow::{GRACE, follow, running_vm};
use super::launch;
use super::live::LiveSandbox;
use super::table::Op;

const KILL: i32 = 9;

/// One of caisson's own programs, which runs in a guest as a command.
#[derive(Default)]
pub struct Helper {
    /// Its files, by their paths in the guest.
    pub files: BTreeMap<String, String>,
    /// What the trace shows in place of its command line.
    pub line: Option<String>,
}

impl LiveSandbox {
    /// Starts a command, with the rules that its grants add. Run this to its end.
    pub async fn start(
        self: &Arc<Self>,
        new: NewCommand,
        granted: Option<Expanded>,
        receipt: Option<Receipt>,
    ) -> Result<Arc<Run>> {
        self.start_with(new, Helper::default(), granted, receipt).await
    }

    /// The same, for a command that may run one of caisson's own programs.
    pub async fn start_with(
        self: &Arc<Self>,
        new: NewCommand,
        helper: Helper,
        granted: Option<Expanded>,
        receipt: Option<Receipt>,
    ) -> Result<Arc<Run>> {
        let (argv, record) = (new.checked_argv()?, self.record()?);
        if record.info.state != SandboxState::Running {
            // A command that is refused must not wake the sandbox.
            launch::describe(&record, &argv, &new, granted.as_ref())?;
        }
        let mut access = self.access(Op::Use).await?;
        let mut start = launch::describe(&*self.record()?, &argv, &new, granted.as_ref())?;
        start.files.extend(helper.files);
        let line = helper.line.or(new.shell.clone()).unwrap_or_else(|| command_line(&argv));
        let (id, vm) = (start.id.clone(), access.vm.clone());
        let mut record = CommandRecord::new(id.clone().into(), start.tag, argv, &new);
        record.span = self.resources.config.telemetry.begin(caisson_telemetry::current());
        // Any other command is first answered at its end.
        let durably = new.background;
        // In a fleet the journal and the replies are in two databases.
        let is_apart = self.resources.fleet.is_some();
        let (with_journal, apart) = if is_apart { (None, receipt) } else { (receipt, None) };
        let note = |receipt: Option<Receipt>| {
            let id = id.clone();
            move |db: &Sql| replies::put_made(db, &receipt, &[&id])
        };
        let run = self.journal.start(record, line, durably, note(with_journal)).await?;

        let started = async {
            if apart.is_some() {
                self.resources.records().write(note(apart)).await?;
            }
            if let Some(Expanded { policy, .. }) = granted {
                let until = Time::after_seconds(new.timeout_seconds.unwrap_or(0));
                self.open_grant(&run, CommandGrant { command: run.id.clone(), until, policy })
                    .await?;
            }
            let mut session = vm.session()?;
            session.start(start).await?;
            match session.receive().await?.0 {
                Reply::Started { pid } => Ok((pid, session)),
                _ => Err(Session::unexpected()),
            }
        };
        let (pid, session) = match started.await {
            Ok(started) => started,
            Err(mut error) => {
                if error.code() == Code::SandboxFailed {
                    error = self.or_gone(vm.mark_failed(&error.to_string()).await);
                }
                access.hold = None;
                self.close_grant(&run.id).await;
                self.lose(&run, Ending::lost(&error)).await;
                return Err(not_repeatable(error));
            }
        };
        self.journal.set_pid(&run, pid, durably);
        follow(self, run.clone(), Some((vm, session)));
        if let Some(stdin) = new.stdin {
            let (sandbox, run) = (self.clone(), run.clone());
            // A command may rightly end without reading its input.
            tokio::spawn(async move { sandbox.feed(&run, stdin.as_bytes(), None, true).await });
        }
        Ok(run)
    }

    /// Sends the agent a signal or a new size for the command.
    pub async fn steer(self: &Arc<Self>, run: &Run, request: Request) -> Result<()> {
        let access = self.access(Op::Use).await?;
        if matches!(request, Request::Signal { signal: KILL, .. }) {
            run.killed.cancel();
        }
        // A guest that does not answer holds the call no longer than it does the command.
        let answer = run.ended.run_until_cancelled(access.vm.call(&request)).await;
        answer.transpose().map(drop).map_err(|error| access.explain(or_ended(error)))
    }

    /// Ends the processes that a command has left after its end.
    pub async fn kill_leftovers(self: &Arc<Self>, command: &CommandId) -> Result<()> {
        let access = self.access(Op::Use).await?;
        let kill = Request::Signal { id: command.to_string(), signal: KILL };
        access.vm.call(&kill).await.map(drop).map_err(|error| access.explain(error))
    }

    /// Gives the command more input, waiting for as long as it takes to read it. If the bytes are those
    /// `from` an offset of all its input, the agent skips what it has taken already.
    pub async fn feed(
        self: &Arc<Self>,
        run: &Run,
        bytes: &[u8],
        from: Option<u64>,
        close: bool,
    ) -> Result<()> {
        let feeding = async {
            let mut end = run.input.lock().await;
            let mut offset = from.unwrap_or(*end);
            drop(self.access(Op::Use).await?);
            let mut rest = Some(bytes);
            while let Some(bytes) = rest {
                let (chunk, after) = bytes.split_at(bytes.len().min(CHUNK));
                rest = (!after.is_empty()).then_some(after);
                let close = close && rest.is_none();
                let input = Request::Input { id: run.id.to_string(), offset, close };
                offset = offset.saturating_add(chunk.len() as u64);
                *end = offset.max(*end);
                self.deliver_input(&input, chunk).await.map_err(not_repeatable)?;
            }
            Ok(())
        };
        let ended = async {
            run.ended.cancelled().await;
            // The agent's word that it took the input may come after the end that the input caused.
            if run.record().info.ending.exit_code.is_some() {
                sleep(GRACE).await;
            }
        };
        tokio::select! {
            fed = feeding => fed,
            () = ended => Err(self.record().err().unwrap_or_else(has_ended)),
        }
    }

    /// Repeats the request after a job has broken the connection. Its offset keeps the agent from
    /// taking it twice.
    async fn deliver_input(&self, input: &Request, chunk: &[u8]) -> Result<()> {
        loop {
            let (vm, jobs_begun) = running_vm(self).await?;
            let mut session = vm.session()?;
            let delivered = async {
                session.send(input, chunk).await?;
                session.receive_eventually().await
            };
            match delivered.await {
                Ok(_) => {
                    vm.keep(session);
                    return Ok(());
                }
                Err(error)
                    if error.code() == Code::SandboxFailed
                        && (vm.is_stopped() || self.view().jobs_begun != jobs_begun) => {}
                Err(error) => return Err(or_ended(error)),
            }
        }
    }
}

/// The guest may have got the request, so no other host may be given it again.
fn not_repeatable(error: Error) -> Error {
    if error.is_moved() { Error::new(Code::Unavailable, error.to_string()) } else { error }
}

/// The agent no longer knows a command whose end is stored.
fn or_ended(error: Error) -> Error {
    if error.code() == Code::NotFound { has_ended() } else { error }
}

pub fn has_ended() -> Error {
    Error::conflict("the command has ended")
}
