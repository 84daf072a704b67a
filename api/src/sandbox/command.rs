//! The handle through which a caller watches and steers one command.

use std::sync::Arc;

use caisson_agent_protocol::{self as agent, Request};
use caisson_policy::Verdict;
use futures_util::stream::{BoxStream, StreamExt, try_unfold};
use tokio::sync::watch;

use super::Sandbox;
use super::run::{Run, spool_paths};
use super::spool::{Cursor, Excerpt, Spool};
use crate::caller::Caller;
use crate::engine::detached;
use crate::error::{Code, Error, Result};
use crate::model::{
    CommandInfo, CommandState, ListFilter, Output, Page, Stream, TerminalSize, TraceFilter,
};
use crate::store::commands::CommandRecord;
use crate::store::{commands, events};

/// How many denials a command's result lists. The trace has the rest.
const MAX_DENIALS: usize = 100;
const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;
const KILL: i32 = 9;
/// The most output that a reader is given at once, and so holds while its client does not read.
const PIECE: usize = 64 << 10;

/// A result's stdout and stderr, to be read a piece at a time.
pub(crate) type Texts = [BoxStream<'static, Result<String>>; 2];

/// A command in a sandbox. Dropping this does not end it.
#[derive(Clone)]
pub struct Command {
    sandbox: Sandbox,
    id: String,
    /// Absent if the command had ended when this was made.
    run: Option<Arc<Run>>,
}

impl Command {
    pub(super) fn started(sandbox: &Sandbox, run: Arc<Run>) -> Self {
        Self { sandbox: sandbox.clone(), id: run.id.clone(), run: Some(run) }
    }

    pub(super) fn find(sandbox: &Sandbox, id: &str) -> Result<Self> {
        let command = Self::unchecked(sandbox, id);
        command.record().map(|_| command)
    }

    fn unchecked(sandbox: &Sandbox, id: &str) -> Self {
        let cell = sandbox.cell().ok();
        let run =
            cell.and_then(|cell| cell.state.lock().runs.iter().find(|run| run.id == id).cloned());
        Self { sandbox: sandbox.clone(), id: id.into(), run }
    }

    pub(super) fn list(sandbox: &Sandbox, filter: &ListFilter) -> Result<Page<CommandInfo>> {
        let mut page =
            sandbox.engine().store.read(|db| commands::list(db, sandbox.id(), filter))?;
        page.items.iter_mut().for_each(|info| Self::unchecked(sandbox, &info.id).measure(info));
        Ok(page)
    }

    /// Fills in the lengths that a record lacks: it gets them at its end, and version 1's never did.
    fn measure(&self, info: &mut CommandInfo) {
        let lacks =
            info.state == CommandState::Running || info.stdout_bytes + info.stderr_bytes == 0;
        // Damage is reported to whoever asks for the output.
        if lacks && let Ok(spools) = self.spools() {
            [info.stdout_bytes, info.stderr_bytes] = spools.map(|spool| spool.extent().length);
        }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its state, its output so far, and what it was denied.
    pub fn info(&self) -> Result<CommandInfo> {
        let (mut info, excerpts) = self.excerpts()?;
        [info.stdout, info.stderr] = excerpts.map(|excerpt| excerpt.text());
        Ok(info)
    }

    /// The same. Where the output is long, it is left out and given apart.
    pub(crate) fn info_in_pieces(&self) -> Result<(CommandInfo, Option<Texts>)> {
        let (mut info, excerpts) = self.excerpts()?;
        if excerpts.iter().all(|it| it.lasts) && !excerpts.iter().all(Excerpt::is_small) {
            return Ok((info, Some(excerpts.map(Excerpt::into_pieces))));
        }
        [info.stdout, info.stderr] = excerpts.map(|excerpt| excerpt.text());
        Ok((info, None))
    }

    fn excerpts(&self) -> Result<(CommandInfo, [Excerpt; 2])> {
        let mut info = self.summary()?;
        let [stdout, stderr] = self.spools()?.map(Excerpt::of);
        let (stdout, stderr) = (stdout?, stderr?);
        (info.stdout_bytes, info.stderr_bytes) = (stdout.length, stderr.length);
        info.truncated = stdout.cut || stderr.cut;
        Ok((info, [stdout, stderr]))
    }

    /// Like [`Self::info`], without the output.
    pub(crate) fn summary(&self) -> Result<CommandInfo> {
        let mut info = self.record()?.info;
        self.measure(&mut info);
        let filter = TraceFilter {
            verdict: Some(Verdict::Deny),
            command_id: Some(self.id.clone()),
            limit: Some(MAX_DENIALS),
            ..TraceFilter::default()
        };
        let denials =
            self.sandbox.engine().store.read(|db| events::list(db, self.sandbox.id(), &filter))?;
        (info.denials, info.denials_truncated) = (denials.items, denials.next.is_some());
        Ok(info)
    }

    /// Waits until it has ended. This does not wake a sandbox that is paused or suspended.
    pub async fn wait(&self) -> Result<CommandInfo> {
        self.ended().await;
        self.info()
    }

    pub(crate) async fn ended(&self) {
        if let Some(run) = &self.run {
            run.ended.cancelled().await;
        }
    }

    /// Its output from these offsets in stdout and stderr, as it comes, until it has ended. The
    /// command waits for a reader that falls too far behind, as it would for a pipe.
    pub fn output(&self, stdout: u64, stderr: u64) -> Result<BoxStream<'static, Result<Output>>> {
        self.read([stdout, stderr], self.run.clone())
    }

    /// The exact bytes of one stream from `offset`, as far as they have come.
    pub fn bytes(&self, stream: Stream, offset: u64) -> Result<crate::ByteStream> {
        let index = usize::from(stream == Stream::Stderr);
        let extent = self.spools()?[index].extent();
        let lost = extent.lost(0);
        let gone = move || {
            let message = format!(
                "the output passed limits.output_mib, so its middle is gone; read from offset {}",
                extent.lost(0).end
            );
            Error::new(Code::Gone, message)
        };
        if !lost.is_empty() && offset < lost.end {
            return Err(gone());
        }
        let mut offsets = [u64::MAX; 2];
        offsets[index] = offset;
        let mut next = offset;
        let whole = move |output: Result<Output>| {
            let Output { offset, data, .. } = output?;
            let expected = std::mem::replace(&mut next, offset + data.len() as u64);
            if offset == expected { Ok(data) } else { Err(gone()) }
        };
        Ok(self.read(offsets, None)?.map(whole).boxed())
    }

    fn read(
        &self,
        offsets: [u64; 2],
        run: Option<Arc<Run>>,
    ) -> Result<BoxStream<'static, Result<Output>>> {
        let spools = self.spools()?;
        spools.iter().zip(offsets).try_for_each(|(spool, offset)| spool.check(offset))?;
        let reached = watch::Sender::new(offsets);
        if let Some(run) = &run {
            let mut readers = run.readers.lock();
            readers.retain(|reader| reader.has_changed().is_ok());
            readers.push(reached.subscribe());
        }
        let reader = Reader { cursors: spools.map(Cursor::new), reached, run, first: 0 };
        Ok(try_unfold(reader, Reader::next).boxed())
    }

    /// Gives it more input. This returns once the guest has taken it.
    pub async fn write(&self, bytes: impl Into<bytes::Bytes>) -> Result<()> {
        self.feed(bytes.into(), false).await
    }

    /// Ends its input, unless that has ended already.
    pub async fn close_stdin(&self) -> Result<()> {
        match self.feed(bytes::Bytes::new(), true).await {
            Err(error) if error.code() == Code::Conflict => Ok(()),
            closed => closed,
        }
    }

    async fn feed(&self, bytes: bytes::Bytes, close: bool) -> Result<()> {
        let (cell, run) = (self.sandbox.cell()?, self.running()?.clone());
        detached(async move { cell.feed(&run, &bytes, close).await }).await
    }

    /// Sends a signal, by its Linux number, to its process group. SIGKILL ends every descendant.
    pub async fn signal(&self, signal: i32) -> Result<()> {
        if !SIGNALS.contains(&signal) {
            return Err(Error::invalid(format!("{signal} is not a signal")));
        }
        self.steer(Request::Signal { id: self.id.clone(), signal }).await
    }

    /// Changes the size of its terminal.
    pub async fn resize(&self, TerminalSize { rows, cols }: TerminalSize) -> Result<()> {
        self.steer(Request::Resize {
            id: self.id.clone(),
            size: agent::TerminalSize { rows, cols },
        })
        .await
    }

    async fn steer(&self, request: Request) -> Result<()> {
        let run = self.running()?;
        let awake = self.sandbox.cell()?.awake().await?;
        if matches!(request, Request::Signal { signal: KILL, .. }) {
            run.killed.cancel();
        }
        // A guest that does not answer holds the call no longer than it does the command.
        let answer = run.ended.run_until_cancelled(awake.machine.call(&request)).await;
        answer.transpose().map(drop).map_err(or_ended)
    }

    fn running(&self) -> Result<&Arc<Run>> {
        self.run.as_ref().filter(|run| !run.ended.is_cancelled()).ok_or_else(has_ended)
    }

    fn record(&self) -> Result<CommandRecord> {
        if let Some(run) = &self.run {
            return Ok(run.record.lock().clone());
        }
        let stored =
            self.sandbox.engine().store.read(|db| commands::get(db, self.sandbox.id(), &self.id));
        stored?.ok_or_else(|| Error::not_found("command", &self.id))
    }

    fn spools(&self) -> Result<[Arc<Spool>; 2]> {
        if let Some(run) = &self.run {
            return Ok(run.spools.clone());
        }
        let (engine, sandbox) = (self.sandbox.engine(), self.sandbox.id());
        let stored = engine.store.read(|db| commands::output(db, sandbox, &self.id))?;
        let [stdout, stderr] = stored.ok_or_else(|| Error::not_found("command", &self.id))?;
        let [out, err] = spool_paths(engine, sandbox, &self.id);
        Ok([Spool::open(out, stdout)?, Spool::open(err, stderr)?])
    }
}

impl Sandbox {
    /// Who holds this handle.
    pub(crate) fn caller(&self) -> &Caller {
        &self.caisson.caller
    }
}

impl std::fmt::Debug for Command {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Command").field(&self.id).finish()
    }
}

/// The agent no longer knows a command whose end is stored.
pub(super) fn or_ended(error: Error) -> Error {
    if error.code() == Code::NotFound { has_ended() } else { error }
}

pub(super) fn has_ended() -> Error {
    Error::new(Code::Conflict, "the command has ended")
}

struct Reader {
    cursors: [Cursor; 2],
    reached: watch::Sender<[u64; 2]>,
    run: Option<Arc<Run>>,
    /// The stream to look at first. They take turns, so that neither starves the other.
    first: usize,
}

impl Reader {
    async fn next(mut self) -> Result<Option<(Output, Self)>> {
        loop {
            let run = self.run.clone().filter(|run| !run.ended.is_cancelled());
            let waiting = run.map(|run| (run.grown.subscribe(), run));
            for index in [self.first, 1 - self.first] {
                let wanted = self.reached.borrow()[index];
                let (offset, data) = self.cursors[index].read(wanted, PIECE)?;
                if !data.is_empty() {
                    self.reached.send_modify(|reached| reached[index] = offset + data.len() as u64);
                    self.first = 1 - index;
                    let stream = [Stream::Stdout, Stream::Stderr][index];
                    return Ok(Some((Output { stream, offset, data: data.into() }, self)));
                }
            }
            let Some((mut grown, run)) = waiting else { return Ok(None) };
            run.ended.run_until_cancelled(grown.changed()).await;
        }
    }
}
