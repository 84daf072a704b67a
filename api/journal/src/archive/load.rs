//! Brings a sandbox's journal to this host, from the segments that the catalog lists.

use caisson_bucket::is_damage;
use caisson_catalog::segments;
use caisson_model::{Error, Event, EventKind, Result, SandboxId};
use caisson_sql::Sql;

use super::copies::{self, Base, State};
use super::local::Archive;
use super::segment::Reader;
use super::turns::Turn;
use super::unpack::{Batch, Rest, Unpacker};
use super::{changes, rows};
use crate::{commands, events};

/// How far past the last event the mark of a loss goes. Whoever followed the trace may have seen
/// events that are lost, and asks only for later ones.
const GAP: u64 = 1_000_000;
const ENDED: &str = "the sandbox was deleted";

impl Archive {
    /// Makes the local journal the right one for a host that holds the sandbox at `epoch`, and
    /// marks a loss with `gap`. First abandon any `Journal` of an earlier epoch.
    pub async fn load(&self, id: &SandboxId, epoch: u64, gap: Option<Event>) -> Result<()> {
        let turn = self.turns.take(id).await;
        let state = State::Held(epoch);
        let fetched = match self.write(&turn, copies::get).await?.map(|copy| copy.state) {
            Some(State::Held(held)) if held == epoch => None,
            Some(State::Held(held)) if held > epoch => {
                return Err(Error::conflict(format!("{id} is held at a later epoch than {epoch}")));
            }
            _ => Some(self.fetch(&turn, self.listed(id).await?).await?),
        };
        self.write(&turn, move |db, id| finish(db, id, state, fetched, gap)).await
    }

    /// The same, to read a deleted sandbox that no host holds. Once that is done, a further call
    /// only counts as a use.
    pub async fn load_ended(&self, id: &SandboxId, gap: Option<Event>) -> Result<()> {
        let turn = self.turns.take(id).await;
        let listed = self.listed(id).await?;
        let copy = self.write(&turn, copies::get).await?;
        if copy.is_some_and(|it| it.state == State::Ended && it.base.last.as_ref() == listed.last())
        {
            return self.write(&turn, |db, id| copies::set_state(db, id, State::Ended)).await;
        }
        let fetched = self.fetch(&turn, listed).await?;
        let end = move |db: &Sql, id: &SandboxId| {
            finish(db, id, State::Ended, Some(fetched), gap)?;
            commands::lose_all(db, id, ENDED)
        };
        self.write(&turn, end).await
    }

    async fn listed(&self, id: &SandboxId) -> Result<Vec<String>> {
        let id = id.clone();
        self.records.read(move |db| segments::list(db, &id)).await
    }

    /// Makes the local copy equal to the `listed` segments. If that takes any change, the copy is
    /// left marked as partial.
    async fn fetch(&self, turn: &Turn, listed: Vec<String>) -> Result<Fetched> {
        let output = self.folder.output(&turn.id);
        let mut unpacker = Unpacker::new(output.clone());
        let unchanged = move |db: &Sql, id: &SandboxId| {
            let copy = copies::get(db, id)?;
            let Some(copy) = copy.filter(|it| it.state != State::Partial && !it.needs_whole) else {
                return Ok(None);
            };
            changes::note_output(db, id, &output, &[])?;
            Ok((changes::count(db, id)? == 0).then_some(copy.base))
        };
        let reusable = self.write(turn, unchanged).await?.and_then(|base| {
            let last = listed.iter().position(|object| Some(object) == base.last.as_ref())?;
            Some((base, last + 1))
        });
        let (mut base, known) = reusable.unwrap_or_default();
        if known == 0 || known < listed.len() {
            let id = turn.id.clone();
            self.database.write(move |db| copies::set_state(db, &id, State::Partial)).await?;
        }
        if known == 0 {
            self.empty(turn).await?;
        }
        let mut damaged = 0;
        for object in listed.into_iter().skip(known) {
            let bytes;
            (unpacker, bytes) = self.apply(turn, unpacker, &object).await?;
            if bytes.is_none() {
                tracing::error!(sandbox = %turn.id, object, "a journal's segment is damaged");
                damaged += 1;
            }
            base.push(object, bytes.unwrap_or(0));
        }
        turn.blocking(|| unpacker.sync()).await?;
        Ok(Fetched { base, damaged })
    }

    /// Gives the segment's size, unless it is damaged or missing.
    async fn apply(
        &self,
        turn: &Turn,
        mut unpacker: Unpacker,
        object: &str,
    ) -> Result<(Unpacker, Option<u64>)> {
        let scratch = self.folder.run();
        let file = turn.blocking(|| Ok(tempfile::tempfile_in(scratch)?)).await?;
        match self.objects.download(object, file.try_clone()?).await {
            // To go on without a sound segment would have the next upload discard it.
            Err(error) if is_damage(&error) => return Ok((unpacker, None)),
            downloaded => downloaded?,
        };
        let open = || Ok((file.metadata()?.len(), Reader::open(file)?));
        let (bytes, Some(mut reader)) = turn.blocking(open).await? else {
            return Ok((unpacker, None));
        };
        loop {
            let read = move || Ok((unpacker.read(&mut reader)?, unpacker, reader));
            let (rows, lengths, rest);
            ((Batch { rows, lengths }, rest), unpacker, reader) = turn.blocking(read).await?;
            let store = move |db: &Sql, id: &SandboxId| {
                rows.iter().try_for_each(|row| rows::apply(db, id, row))?;
                changes::set_uploaded(db, id, &lengths)
            };
            self.write(turn, store).await?;
            if rest != Rest::More {
                return Ok((unpacker, (rest == Rest::Nothing).then_some(bytes)));
            }
        }
    }
}

struct Fetched {
    base: Base,
    /// How many segments could not be read to their end.
    damaged: u64,
}

fn finish(
    db: &Sql,
    id: &SandboxId,
    state: State,
    fetched: Option<Fetched>,
    gap: Option<Event>,
) -> Result<()> {
    copies::set_state(db, id, state)?;
    if let Some(Fetched { base, damaged }) = fetched {
        copies::set_base(db, id, &base, damaged > 0)?;
        if damaged > 0 {
            let detail = format!(
                "{damaged} of the journal's {} segments in the bucket are damaged or missing, so \
                 events, commands and output may be lost",
                base.count
            );
            mark_loss(db, id, Event::note(EventKind::Lifecycle, "journal_damaged", Some(detail)))?;
        }
    }
    gap.map_or(Ok(()), |event| mark_loss(db, id, event))
}

fn mark_loss(db: &Sql, id: &SandboxId, event: Event) -> Result<()> {
    let (last, _) = events::extent(db, id)?;
    events::add(db, id, &Event { seq: last + GAP, ..event })
}
