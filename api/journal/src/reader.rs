//! Reads one command's state and output, while it runs or afterwards.

use std::future::ready;
use std::sync::Arc;

use caisson_model::{
    ByteStream, Code, CommandId, CommandInfo, CommandState, Error, ListFilter, Output, Page,
    Result, Stream, TraceFilter,
};
use caisson_policy::Verdict;
use futures_util::stream::{BoxStream, StreamExt, once, try_unfold};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::commands::{self, CommandRecord};
use crate::journal::Journal;
use crate::run::Run;
use crate::spool::{Cursor, Excerpt, Spool};

/// How many denials a command's result lists. The trace has the rest.
const MAX_DENIALS: usize = 100;
/// The most output that a reader is given at once, and so holds while its client does not read.
const PIECE: usize = 64 << 10;

/// A result's stdout and stderr, to be read a piece at a time.
pub type Texts = [BoxStream<'static, Result<String>>; 2];

#[derive(Clone)]
pub struct CommandReader {
    journal: Arc<Journal>,
    pub id: CommandId,
    /// Absent if the command had ended when this was made.
    pub run: Option<Arc<Run>>,
}

impl CommandReader {
    pub fn of(journal: &Arc<Journal>, run: Arc<Run>) -> Self {
        Self { journal: journal.clone(), id: run.id.clone(), run: Some(run) }
    }

    pub async fn find(journal: &Arc<Journal>, id: CommandId) -> Result<Self> {
        let reader = Self::unchecked(journal, id);
        reader.record().await.map(|_| reader)
    }

    fn unchecked(journal: &Arc<Journal>, id: CommandId) -> Self {
        let run = journal.running().into_iter().find(|run| run.id == id);
        Self { journal: journal.clone(), id, run }
    }

    /// A page of a sandbox's commands, without their output and denials.
    pub async fn list(journal: &Arc<Journal>, filter: &ListFilter) -> Result<Page<CommandInfo>> {
        let (sandbox, filter) = (journal.sandbox.clone(), filter.clone());
        let mut page =
            journal.database.read(move |db| commands::list(db, &sandbox, &filter)).await?;
        for info in &mut page.items {
            Self::unchecked(journal, info.id.clone()).measure(info).await;
        }
        Ok(page)
    }

    /// Fills in the lengths that a record lacks: it gets them at its end, and version 1's never did.
    async fn measure(&self, info: &mut CommandInfo) {
        let lacks =
            info.state == CommandState::Running || info.stdout_bytes + info.stderr_bytes == 0;
        // Damage is reported to whoever asks for the output.
        if lacks && let Ok(spools) = self.spools().await {
            [info.stdout_bytes, info.stderr_bytes] = spools.map(|spool| spool.extent().length);
        }
    }

    /// Its state, its output so far, and what it was denied.
    pub async fn info(&self) -> Result<CommandInfo> {
        let (mut info, excerpts) = self.excerpts().await?;
        [info.stdout, info.stderr] = excerpts.map(|excerpt| excerpt.text());
        Ok(info)
    }

    /// The same. Where the output is long, it is left out and given apart.
    pub async fn info_in_pieces(&self) -> Result<(CommandInfo, Option<Texts>)> {
        let (mut info, excerpts) = self.excerpts().await?;
        if excerpts.iter().all(|it| it.lasts) && !excerpts.iter().all(Excerpt::is_small) {
            return Ok((info, Some(excerpts.map(Excerpt::into_pieces))));
        }
        [info.stdout, info.stderr] = excerpts.map(|excerpt| excerpt.text());
        Ok((info, None))
    }

    async fn excerpts(&self) -> Result<(CommandInfo, [Excerpt; 2])> {
        /// An excerpt takes up to 4 MiB while it is made, so only a few are made at once.
        static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);
        let (mut info, spools) = (self.summary().await?, self.spools().await?);
        let is_long = spools.iter().any(|spool| spool.extent().length > PIECE as u64);
        let _turn = if is_long { TURNS.acquire().await.ok() } else { None };
        let [stdout, stderr] = match spools.iter().all(|spool| spool.is_in_memory()) {
            true => spools.map(Excerpt::of),
            false => spawn_blocking(|| spools.map(Excerpt::of)).await?,
        };
        let (stdout, stderr) = (stdout?, stderr?);
        (info.stdout_bytes, info.stderr_bytes) = (stdout.length, stderr.length);
        info.truncated = stdout.cut || stderr.cut;
        Ok((info, [stdout, stderr]))
    }

    /// Like [`Self::info`], without the output.
    pub async fn summary(&self) -> Result<CommandInfo> {
        let mut info = self.record().await?.describe();
        self.measure(&mut info).await;
        if self.run.is_some() && !self.journal.trace.may_have_denials() {
            return Ok(info);
        }
        let filter = TraceFilter {
            verdict: Some(Verdict::Deny),
            command_id: Some(self.id.to_string()),
            limit: Some(MAX_DENIALS),
            ..TraceFilter::default()
        };
        let denials = self.journal.trace.list(&filter).await?;
        (info.denials, info.denials_truncated) = (denials.items, denials.next.is_some());
        Ok(info)
    }

    /// Fails if the journal is abandoned before the command's end.
    pub async fn ended(&self) -> Result<()> {
        if let Some(run) = &self.run {
            run.ended.cancelled().await;
        }
        self.check_not_cut_off().await
    }

    async fn check_not_cut_off(&self) -> Result<()> {
        let Err(error) = self.journal.trace.check_not_abandoned() else { return Ok(()) };
        let has_ended = self.record().await.is_ok_and(|it| it.info.state != CommandState::Running);
        if has_ended { Ok(()) } else { Err(error) }
    }

    /// Its output from these offsets in stdout and stderr, as it comes, until it has ended. The
    /// command waits for a reader that falls too far behind, as it would for a pipe.
    pub async fn follow(&self, offsets: [u64; 2]) -> Result<BoxStream<'static, Result<Output>>> {
        let (output, reader) = (self.read(offsets, self.run.clone()).await?, self.clone());
        let failure = once(async move { reader.check_not_cut_off().await.err().map(Err) });
        Ok(output.chain(failure.filter_map(ready)).boxed())
    }

    /// The exact bytes of one stream from `offset`, as far as they have come.
    pub async fn bytes(&self, stream: Stream, offset: u64) -> Result<ByteStream> {
        let index = usize::from(stream == Stream::Stderr);
        let lost = self.spools().await?[index].extent().lost(0);
        let gone = move || {
            let message = format!(
                "the output passed limits.output_mib, so its middle is gone; read from offset {}",
                lost.end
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
        Ok(self.read(offsets, None).await?.map(whole).boxed())
    }

    async fn read(
        &self,
        offsets: [u64; 2],
        run: Option<Arc<Run>>,
    ) -> Result<BoxStream<'static, Result<Output>>> {
        let reached = watch::Sender::new(offsets);
        if let Some(run) = &run {
            run.add_reader(&reached);
        }
        let spools = self.spools().await?;
        let cursors = spools.clone().map(Cursor::new);
        let check = move || spools.iter().zip(offsets).try_for_each(|(spool, at)| spool.check(at));
        spawn_blocking(check).await??;
        Ok(try_unfold(Follower { cursors, reached, run, first: 0 }, Follower::next).boxed())
    }

    async fn record(&self) -> Result<CommandRecord> {
        if let Some(run) = &self.run {
            return Ok(run.record());
        }
        let (sandbox, id) = (self.journal.sandbox.clone(), self.id.clone());
        let stored = self.journal.database.read(move |db| commands::get(db, &sandbox, &id));
        stored.await?.ok_or_else(|| Error::not_found("command", &self.id))
    }

    async fn spools(&self) -> Result<[Arc<Spool>; 2]> {
        if let Some(run) = &self.run {
            return Ok(run.spools.clone());
        }
        let (sandbox, id) = (self.journal.sandbox.clone(), self.id.clone());
        let [out, err] = self.journal.paths(&id);
        let open = move |db: &caisson_sql::Sql| {
            let stored = commands::output(db, &sandbox, &id)?;
            let [stdout, stderr] = stored.ok_or_else(|| Error::not_found("command", &id))?;
            Ok([Spool::open(out, stdout)?, Spool::open(err, stderr)?])
        };
        self.journal.database.read(open).await
    }
}

struct Follower {
    cursors: [Cursor; 2],
    reached: watch::Sender<[u64; 2]>,
    run: Option<Arc<Run>>,
    /// The stream to look at first. They take turns, so that neither starves the other.
    first: usize,
}

impl Follower {
    async fn next(self) -> Result<Option<(Output, Self)>> {
        loop {
            let run = self.run.clone().filter(|run| !run.ended.is_cancelled());
            let waiting = run.map(|run| (run.grown.subscribe(), run));
            let reached = *self.reached.borrow();
            let mut order = [self.first, 1 - self.first].into_iter();
            if let Some(index) = order.find(|&index| self.cursors[index].has(reached[index])) {
                return spawn_blocking(move || self.read(index, reached[index])).await?.map(Some);
            }
            let Some((mut grown, run)) = waiting else { return Ok(None) };
            run.ended.run_until_cancelled(grown.changed()).await;
        }
    }

    fn read(mut self, index: usize, wanted: u64) -> Result<(Output, Self)> {
        let (offset, data) = self.cursors[index].read(wanted, PIECE)?;
        self.reached.send_modify(|reached| reached[index] = offset + data.len() as u64);
        self.first = 1 - index;
        let stream = [Stream::Stdout, Stream::Stderr][index];
        Ok((Output { stream, offset, data: data.into() }, self))
    }
}
