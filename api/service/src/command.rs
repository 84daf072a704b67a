//! Commands, as a caller may start, watch and steer them.

use std::sync::Arc;

use bytes::Bytes;
use caisson_agent_protocol::{self as agent, Request};
use caisson_host::detached;
use caisson_host::sandbox::{Helper, has_ended};
use caisson_journal::{CommandReader, Run};
use caisson_model::{
    ByteStream, Code, CommandId, CommandInfo, Error, ListFilter, NewCommand, Output, Page, Result,
    Stream, TerminalSize,
};
use caisson_policy::PolicySpec;
use futures_util::stream::BoxStream;

use crate::caisson::Caisson;
use crate::sandbox::Sandbox;

const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

/// Dropping this does not end it.
#[derive(Clone)]
pub struct Command {
    sandbox: Sandbox,
    reader: CommandReader,
}

/// A command that has started and not ended.
pub struct Process {
    pub command: Command,
    pub pid: u32,
    pub argv: Vec<String>,
    pub tool_call_id: Option<String>,
    pub terminal: bool,
}

impl Sandbox {
    /// Runs a command to its end.
    pub async fn run(&self, command: NewCommand) -> Result<CommandInfo> {
        self.start(command).await?.wait().await
    }

    /// Starts a command, waking the sandbox if need be.
    pub async fn start(&self, new: NewCommand) -> Result<Command> {
        self.start_with(new, Helper::default()).await
    }

    pub(crate) async fn start_with(&self, new: NewCommand, helper: Helper) -> Result<Command> {
        if let Some(id) = self.caisson.made_before().first() {
            return self.command(id).await;
        }
        let live = self.live()?.clone();
        let start = async move |caisson: Caisson| {
            let mut granted = None;
            if !new.grants.is_empty() {
                new.checked_argv()?;
                let mut spec = PolicySpec::default();
                spec.grants.clone_from(&new.grants);
                let added = &granted.insert(caisson.admit(&live.owner, &spec).await?).policy;
                caisson_policy::check_addition(
                    &live.record()?.expanded.policy,
                    &spec.grants,
                    added,
                )
                .map_err(Error::policy)?;
            }
            caisson.or_forget(live.start_with(new, helper, granted, caisson.receipt()).await).await
        };
        self.running(self.caisson.detach(start).await?)
    }

    /// The command with this id.
    pub async fn command(&self, id: &str) -> Result<Command> {
        let reader = CommandReader::find(&self.journal()?, id.to_owned().into()).await?;
        Ok(Command { sandbox: self.clone(), reader })
    }

    /// Its commands, without their output and denials.
    pub async fn commands(&self, filter: &ListFilter) -> Result<Page<CommandInfo>> {
        CommandReader::list(&self.journal()?, filter).await
    }

    /// Its commands that run, oldest first.
    pub fn processes(&self) -> Result<Vec<Process>> {
        let describe = |run: Arc<Run>| {
            let record = run.record();
            let (argv, tool_call_id, terminal) =
                (record.info.argv, record.info.tool_call_id, record.terminal);
            Some(Process {
                command: self.running(run).ok()?,
                pid: record.info.pid?,
                argv,
                tool_call_id,
                terminal,
            })
        };
        self.state()?;
        Ok(self.journal()?.running().into_iter().filter_map(describe).collect())
    }

    fn running(&self, run: Arc<Run>) -> Result<Command> {
        Ok(Command { sandbox: self.clone(), reader: CommandReader::of(&self.journal()?, run) })
    }
}

impl Command {
    pub fn id(&self) -> &CommandId {
        &self.reader.id
    }

    /// Its state, its output so far, and what it was denied.
    pub async fn info(&self) -> Result<CommandInfo> {
        self.reader.info().await
    }

    /// The same. Where the output is long, stdout and stderr are left out and given apart.
    pub async fn info_in_pieces(
        &self,
    ) -> Result<(CommandInfo, Option<[BoxStream<'static, Result<String>>; 2]>)> {
        self.reader.info_in_pieces().await
    }

    /// Like [`Self::info`], without the output.
    pub async fn summary(&self) -> Result<CommandInfo> {
        self.reader.summary().await
    }

    /// Waits until it has ended. This does not wake a sandbox that is paused or suspended.
    /// It fails if the sandbox moves to another host.
    pub async fn ended(&self) -> Result<()> {
        self.reader.ended().await
    }

    pub async fn wait(&self) -> Result<CommandInfo> {
        self.ended().await?;
        self.info().await
    }

    /// Its output from these offsets in stdout and stderr, as it comes, until it has ended. The
    /// command waits for a reader that falls too far behind, as it would for a pipe.
    pub async fn output(
        &self,
        stdout: u64,
        stderr: u64,
    ) -> Result<BoxStream<'static, Result<Output>>> {
        self.reader.follow([stdout, stderr]).await
    }

    /// The exact bytes of one stream from `offset`, as far as they have come.
    pub async fn bytes(&self, stream: Stream, offset: u64) -> Result<ByteStream> {
        self.reader.bytes(stream, offset).await
    }

    /// Gives it more input. This returns once the guest has taken it.
    pub async fn write(&self, bytes: impl Into<Bytes>) -> Result<()> {
        self.feed(bytes.into(), None, false).await
    }

    /// The same, for the bytes at this offset of all its input. What it has taken already is skipped.
    pub async fn write_at(&self, offset: u64, bytes: Bytes) -> Result<()> {
        self.feed(bytes, Some(offset), false).await
    }

    /// Ends its input, unless that has ended already.
    pub async fn close_stdin(&self) -> Result<()> {
        match self.feed(Bytes::new(), None, true).await {
            Err(error) if error.code() == Code::Conflict => Ok(()),
            closed => closed,
        }
    }

    /// Sends a signal, by its Linux number, to its process group. SIGKILL ends every descendant,
    /// also those that it has left after its end.
    pub async fn signal(&self, signal: i32) -> Result<()> {
        if !SIGNALS.contains(&signal) {
            return Err(Error::invalid(format!("{signal} is not a signal")));
        }
        let is_kill = signal == rustix::process::Signal::KILL.as_raw();
        if is_kill && self.run().is_err() && self.summary().await?.left_processes {
            return self.sandbox.live()?.kill_leftovers(self.id()).await;
        }
        self.steer(Request::Signal { id: self.id().to_string(), signal }).await
    }

    /// Changes the size of its terminal.
    pub async fn resize(&self, TerminalSize { rows, cols }: TerminalSize) -> Result<()> {
        let size = agent::TerminalSize { rows, cols };
        self.steer(Request::Resize { id: self.id().to_string(), size }).await
    }

    async fn feed(&self, bytes: Bytes, from: Option<u64>, close: bool) -> Result<()> {
        let (run, live) = (self.run()?.clone(), self.sandbox.live()?.clone());
        detached(async move { live.feed(&run, &bytes, from, close).await }).await
    }

    async fn steer(&self, request: Request) -> Result<()> {
        self.sandbox.live()?.steer(self.run()?, request).await
    }

    fn run(&self) -> Result<&Arc<Run>> {
        self.sandbox.state()?;
        self.reader.run.as_ref().filter(|run| !run.ended.is_cancelled()).ok_or_else(has_ended)
    }
}

impl std::fmt::Debug for Command {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Command").field(self.id()).finish()
    }
}
