//! The journals that this host has: their database, and how they come and go without the bucket.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::sync::Arc;
use std::time::Duration;

use caisson_bucket::Objects;
use caisson_folder::Folder;
use caisson_model::{Event, Result, SandboxId, Time, random_hex};
use caisson_sql::{Database, Pending, Sql, inspect};

use super::copies::{self, State};
use super::turns::{Turn, Turns};
use super::{changes, rows};
use crate::trace::Trace;

const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON";
/// The steps that bring `journal.db` from nothing to the current version. Only append.
const MIGRATIONS: &[&str] = &[include_str!("1.sql")];
/// How many evictions share one sync of the database.
const EVICTED_AT_ONCE: usize = 64;

pub struct Archive {
    pub(super) folder: Arc<Folder>,
    /// `journal.db`.
    pub(super) database: Database,
    /// The fleet's catalog.
    pub(super) records: Database,
    pub(super) objects: Arc<Objects>,
    pub(super) turns: Turns,
}

impl Archive {
    /// Opens or makes `journal.db`, and gives the random id that stays with it. This blocks.
    pub fn open_database(folder: &Folder) -> Result<(Database, String)> {
        let path = folder.root().join("journal.db");
        inspect(&path, folder.is_daemon())?;
        let database = Database::open(&path, PRAGMAS, MIGRATIONS, folder.space().clone())?;
        let id = database.blocking().write(|db| {
            if let Some(id) = db.row("SELECT id FROM folder", &[])? {
                return Ok(id);
            }
            let id = random_hex::<10>()?;
            db.execute("INSERT INTO folder VALUES ($1)", &[&id]).map(|_| id)
        })?;
        Ok((database, id))
    }

    pub fn new(
        folder: Arc<Folder>,
        database: Database,
        records: Database,
        objects: Arc<Objects>,
    ) -> Arc<Self> {
        Arc::new(Self { folder, database, records, objects, turns: Turns::default() })
    }

    /// Starts the journals of new sandboxes, held at epoch 0. One that exists is left as it is.
    pub async fn begin(&self, ids: Vec<SandboxId>, first: Event) -> Result<()> {
        let begin = move |db: &Sql| {
            for id in &ids {
                if copies::get(db, id)?.is_none() {
                    copies::set_state(db, id, State::Held(0))?;
                    Trace::begin(db, id, first.clone())?;
                }
            }
            Ok(())
        };
        self.database.write_lazily(begin).await
    }

    /// Makes a held journal a mere copy, which a later load may build on.
    pub async fn release(&self, id: &SandboxId) -> Result<()> {
        let release = |db: &Sql, id: &SandboxId| match copies::get(db, id)?.map(|it| it.state) {
            Some(State::Held(_)) => copies::set_state(db, id, State::Cached),
            _ => Ok(()),
        };
        self.write(&self.turns.take(id).await, release).await
    }

    /// The held journals whose rows have changed since their last upload. For the output of running
    /// commands, ask each journal's `has_new_output`.
    pub async fn changed(&self) -> Result<Vec<SandboxId>> {
        self.database.read(changes::held_sandboxes).await
    }

    /// Removes the local journals, held or not, that were not begun, loaded or released for this
    /// long, unless `keep` says so.
    pub async fn evict(
        &self,
        unused_for: Duration,
        keep: impl Fn(&SandboxId) -> bool + Send,
    ) -> Result<()> {
        let unused_ms = unused_for.as_millis().try_into().unwrap_or(u64::MAX);
        let since = Time::from_unix_ms(Time::now().unix_ms().saturating_sub(unused_ms));
        let unused = self.database.read(move |db| copies::unused_since(db, since)).await?;
        for ids in unused.chunks(EVICTED_AT_ONCE) {
            let mut turns: Vec<_> = ids.iter().filter_map(|id| self.turns.try_take(id)).collect();
            turns.retain(|turn| !keep(&turn.id));
            if turns.is_empty() {
                continue;
            }
            let retire = move |db: &Sql| {
                let mut retired = Vec::new();
                for turn in turns {
                    retired.extend(copies::retire(db, &turn.id, since)?.then_some(turn));
                }
                Ok(retired)
            };
            for turn in self.database.write(retire).await? {
                self.empty(&turn).await?;
                self.write(&turn, copies::remove).await?;
            }
        }
        Ok(())
    }

    /// Removes the files and the rows of a copy that is durably marked as partial.
    pub(super) async fn empty(&self, turn: &Turn) -> Result<()> {
        let output = self.folder.output(&turn.id);
        turn.blocking(|| match fs::remove_dir_all(output) {
            Err(error) if error.kind() != NotFound => Err(error.into()),
            _ => Ok(()),
        })
        .await?;
        while self.write(turn, rows::remove_some).await? {}
        Ok(())
    }

    /// Queues a lazy write to the turn's journal.
    pub(super) fn write<T, W>(&self, turn: &Turn, work: W) -> Pending<T>
    where
        T: Send + 'static,
        W: FnOnce(&Sql, &SandboxId) -> Result<T> + Send + 'static,
    {
        let id = turn.id.clone();
        self.database.write_lazily(move |db| work(db, &id))
    }
}
