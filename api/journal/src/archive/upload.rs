//! Sends what has changed in a held journal to the bucket, and lists it in the catalog.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use caisson_catalog::sandboxes::{Holder, fence};
use caisson_catalog::segments;
use caisson_model::{CommandState, Error, Result, SandboxId, Time};
use caisson_sql::Sql;

use super::changes;
use super::copies::{self, Base, State};
use super::local::Archive;
use super::pack::{Lengths, Packer};
use super::rows::{self, Key, Row};
use super::turns::Turn;
use crate::commands;
use crate::journal::Journal;
use crate::run::Run;

/// More changes than a journal has rows. Removals pile up so while uploads fail.
const MAX_CHANGES: u64 = 200_000;

type Also = Box<dyn FnOnce(&Sql) -> Result<()> + Send>;

enum Need {
    Nothing,
    Segment(Plan),
    NotHeld,
}

struct Plan {
    base: Base,
    /// The segment is to replace all others.
    is_whole: bool,
    keys: VecDeque<Key>,
}

impl Archive {
    /// When this returns, all that was added to the journal before is in the bucket and listed in
    /// the catalog. With nothing to add, it asks neither, and so does not check the holder.
    pub async fn upload(&self, journal: &Arc<Journal>, holder: &Holder) -> Result<()> {
        self.upload_and(journal, holder, None).await
    }

    /// The same, with `also` in the catalog's transaction, after the fence.
    pub async fn upload_with(
        &self,
        journal: &Arc<Journal>,
        holder: &Holder,
        also: impl FnOnce(&Sql) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.upload_and(journal, holder, Some(Box::new(also))).await
    }

    /// All of a journal as one segment. For this alone, the archive's database may be a single
    /// host's `caisson.db`.
    pub async fn pack_whole(&self, journal: &Arc<Journal>) -> Result<File> {
        let (turn, id) = (self.turns.take(&journal.sandbox).await, journal.sandbox.clone());
        let keys = self.database.read(move |db| rows::keys(db, &id)).await?;
        Ok(self.pack(&turn, journal, keys, true).await?.0)
    }

    async fn upload_and(
        &self,
        journal: &Arc<Journal>,
        holder: &Holder,
        also: Option<Also>,
    ) -> Result<()> {
        let turn = self.turns.take(&journal.sandbox).await;
        let runs = journal.running();
        let lengths: Vec<_> = runs.iter().map(|run| run.lengths()).collect();
        let (id, output, epoch) = (turn.id.clone(), self.folder.output(&turn.id), holder.epoch);
        journal.trace.flush().await?;
        let running = runs.clone();
        let need = journal.write_lazily(move |db| plan(db, &id, epoch, &output, &running));
        match (need.await?, also) {
            (Need::Segment(plan), also) => self.send(&turn, journal, holder, plan, also).await?,
            (Need::Nothing, None) => {}
            (Need::Nothing, Some(also)) => self.fenced(&turn, holder, |db, _| also(db)).await?,
            (Need::NotHeld, _) => {
                let why = format!("the journal of {} is not loaded at epoch {epoch}", turn.id);
                return self.fenced(&turn, holder, |_, _| Err(Error::conflict(why))).await;
            }
        }
        runs.iter().zip(lengths).for_each(|(run, lengths)| *run.uploaded.lock() = lengths);
        Ok(())
    }

    async fn send(
        &self,
        turn: &Turn,
        journal: &Arc<Journal>,
        holder: &Holder,
        Plan { mut base, is_whole, keys }: Plan,
        also: Option<Also>,
    ) -> Result<()> {
        let (file, bytes, lengths) = self.pack(turn, journal, keys, is_whole).await?;
        let upload = self.objects.upload(file).await?;
        let (object, grace) = (upload.name().to_string(), self.objects.grace());
        let name = object.clone();
        let list = move |db: &Sql, id: &SandboxId| {
            upload.commit(db)?;
            if is_whole {
                segments::remove_all(db, id, Time::now().plus(grace))?;
            }
            let previous = segments::append(db, id, &name)?;
            also.map_or(Ok(()), |also| also(db)).map(|()| previous)
        };
        let previous = self.fenced(turn, holder, list).await?;
        if is_whole {
            base = Base { whole_bytes: bytes, ..Base::default() };
        }
        // After a commit that seemed to fail, the segments are right, but more than are counted.
        // After a loss of power, they may have rows that this copy has lost.
        let needs_whole = previous != base.last;
        base.push(object, bytes);
        let note = move |db: &Sql, id: &SandboxId| {
            changes::forget_earlier_rounds(db, id)?;
            changes::set_uploaded(db, id, &lengths)?;
            copies::set_base(db, id, &base, needs_whole)
        };
        if let Err(error) = self.write(turn, note).await {
            tracing::warn!(sandbox = %turn.id, %error, "a journal's upload will be repeated");
        }
        Ok(())
    }

    /// Gives the segment, its size, and what it makes of the streams.
    async fn pack(
        &self,
        turn: &Turn,
        journal: &Arc<Journal>,
        mut keys: VecDeque<Key>,
        is_whole: bool,
    ) -> Result<(File, u64, Lengths)> {
        let mut begun = None;
        loop {
            let id = turn.id.clone();
            let read = move |db: &Sql| {
                let with_offsets = |row| match &row {
                    Row::Command(command) if !is_whole => {
                        changes::uploaded(db, &id, &command.id).map(|from| (row, from))
                    }
                    _ => Ok((row, [0, 0])),
                };
                let rows = rows::take_batch(db, &id, &mut keys)?.into_iter().map(with_offsets);
                Ok((rows.collect::<Result<Vec<_>>>()?, keys))
            };
            let (rows, rest) = self.database.read(read).await?;
            let (journal, scratch) = (journal.clone(), self.folder.run());
            let add = move || {
                let (mut packer, mut lengths) = match begun {
                    Some(begun) => begun,
                    None => (Packer::new(journal, tempfile::tempfile_in(scratch)?)?, Vec::new()),
                };
                rows.into_iter().try_for_each(|(row, from)| packer.add(row, from, &mut lengths))?;
                Ok((packer, lengths))
            };
            if rest.is_empty() {
                let finish = move || {
                    let (packer, lengths) = add()?;
                    packer.finish().map(|(file, bytes)| (file, bytes, lengths))
                };
                return turn.blocking(finish).await;
            }
            (begun, keys) = (Some(turn.blocking(add).await?), rest);
        }
    }

    /// The turn lasts until the sandbox's row is locked, so no later segment is listed first.
    async fn fenced<T: Send + 'static>(
        &self,
        turn: &Turn,
        holder: &Holder,
        work: impl FnOnce(&Sql, &SandboxId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, holder) = (turn.clone(), holder.clone());
        let fenced = move |db: &Sql| {
            let turn = turn;
            fence(db, &turn.id, &holder).and_then(|()| work(db, &turn.id))
        };
        self.records.write(fenced).await
    }
}

fn plan(db: &Sql, id: &SandboxId, epoch: u64, output: &Path, runs: &[Arc<Run>]) -> Result<Need> {
    let Some(copy) = copies::get(db, id)?.filter(|copy| copy.state == State::Held(epoch)) else {
        return Ok(Need::NotHeld);
    };
    // A process id may still be waiting for its write.
    for record in runs.iter().map(|run| run.record()) {
        if record.info.state == CommandState::Running {
            commands::update_running(db, id, &record)?;
        }
    }
    changes::note_output(db, id, output, runs)?;
    let (count, mut base) = (changes::count(db, id)?, copy.base);
    if count == 0 && !copy.needs_whole {
        return Ok(Need::Nothing);
    }
    changes::begin_round(db, id)?;
    if base.is_piled_up() {
        base.whole_bytes = rows::bytes(db, id)? + folder_bytes(output);
    }
    let is_whole = copy.needs_whole || count > MAX_CHANGES || base.is_piled_up();
    if !is_whole {
        return Ok(Need::Segment(Plan { base, is_whole, keys: changes::keys(db, id)? }));
    }
    copies::set_base(db, id, &base, true)?;
    changes::forget_earlier_rounds(db, id)?;
    Ok(Need::Segment(Plan { base, is_whole, keys: rows::keys(db, id)? }))
}

fn folder_bytes(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}
