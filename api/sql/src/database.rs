//! One database, and the ways to run work on it.
//!
//! Work is queued when it is asked for, started in that order, and done even if its [`Pending`] is
//! dropped. It never holds up an async worker. On SQLite one job runs at a time. On PostgreSQL
//! several do, so a job must await another whose outcome it needs.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use caisson_folder::Space;
use caisson_model::{Code, Error, Result};
use futures_channel::oneshot;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};

use crate::postgres::{self, Pool, Session, Settings};
use crate::queue::Queue;
use crate::sqlite::{self, failed};
use crate::statements::{Link, Sql};

/// For [`Blocking`] calls, which a job that holds a connection may make too.
const SPARE_CONNECTIONS: usize = 2;

type Outage = Arc<dyn Fn(Moment) -> bool + Send + Sync>;

#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    backend: Backend,
    queue: Queue,
    outage: Mutex<Option<Outage>>,
}

enum Backend {
    Sqlite(Mutex<Connection>, Arc<Space>),
    Postgres(Arc<Pool>),
}

/// The database, for a thread that may block. This passes the queue.
#[derive(Clone, Copy)]
pub struct Blocking<'a>(&'a Shared);

/// The outcome of queued work.
#[derive(Debug)]
pub struct Pending<T>(oneshot::Receiver<Result<T>>);

/// When a simulated outage strikes a call.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Before,
    AfterCommit,
}

impl Database {
    /// Opens or makes the file, readable by this user only, and applies the missing `migrations`.
    /// This blocks, and needs a tokio runtime.
    pub fn open(
        path: &Path,
        pragmas: &str,
        migrations: &[&str],
        space: Arc<Space>,
    ) -> Result<Self> {
        let database = Self::new(Backend::Sqlite(sqlite::open(path, pragmas)?.into(), space), 1);
        database.migrate(migrations).map(|()| database)
    }

    /// Connects to PostgreSQL, to run up to `connections` jobs at once. `url` and the `PG` variables
    /// are libpq's. This blocks, and needs a tokio runtime.
    pub fn connect(url: &str, connections: usize) -> Result<Self> {
        let (settings, jobs) =
            (Settings::new(url, |name| std::env::var(name).ok())?, connections.max(1));
        Ok(Self::new(Backend::Postgres(Pool::connect(settings, jobs + SPARE_CONNECTIONS)?), jobs))
    }

    fn new(backend: Backend, jobs: usize) -> Self {
        Self(Arc::new(Shared { backend, queue: Queue::new(jobs), outage: Mutex::new(None) }))
    }

    /// Applies the missing `migrations`, all or none. Several processes may do so at once. This
    /// blocks.
    pub fn migrate(&self, migrations: &[&str]) -> Result<()> {
        self.blocking().write(|db| match db.0 {
            Link::Sqlite(connection) => sqlite::migrate(connection, migrations),
            Link::Postgres(session) => postgres::migrate(session, migrations),
        })
    }

    /// The hosts and ports to which it may connect over TCP.
    pub fn addresses(&self) -> Vec<(String, u16)> {
        match &self.0.backend {
            Backend::Sqlite(..) => Vec::new(),
            Backend::Postgres(pool) => pool.settings.addresses(),
        }
    }

    /// For tests: a call fails at each moment for which `outage` gives true.
    #[doc(hidden)]
    pub fn set_outage(&self, outage: Outage) {
        *self.0.outage.lock() = Some(outage);
    }

    pub fn blocking(&self) -> Blocking<'_> {
        Blocking(&self.0)
    }

    /// Queues [`Blocking::read`].
    pub fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql<'_>) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.run(|database| database.read(work))
    }

    /// Queues [`Blocking::write`].
    pub fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql<'_>) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.run(|database| database.write(work))
    }

    /// Queues [`Blocking::write_lazily`].
    pub fn write_lazily<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql<'_>) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.run(|database| database.write_lazily(work))
    }

    /// Queues work that makes its own transactions.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Blocking<'_>) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let ((done, outcome), shared) = (oneshot::channel(), self.0.clone());
        self.0.queue.push(Box::new(move || drop(done.send(work(Blocking(&shared))))));
        Pending(outcome)
    }
}

impl Blocking<'_> {
    /// Statements that change nothing. Each sees what has been committed when it starts.
    pub fn read<T>(self, work: impl FnOnce(&Sql<'_>) -> Result<T>) -> Result<T> {
        self.check_outage(Moment::Before)?;
        match &self.0.backend {
            Backend::Sqlite(connection, _) => work(&Sql(Link::Sqlite(&connection.lock()))),
            Backend::Postgres(pool) => work(&Sql(Link::Postgres(&Session::new(pool)?))),
        }
    }

    /// One transaction, which survives a loss of power, and so do all earlier ones.
    ///
    /// On PostgreSQL others run beside it, so a read that decides a write needs [`Sql::lock`]. There
    /// a failed statement fails the whole, and one that ends as [`Code::Unavailable`] may have been
    /// committed.
    pub fn write<T>(self, work: impl FnOnce(&Sql<'_>) -> Result<T>) -> Result<T> {
        self.transact("PRAGMA synchronous = EXTRA", work)
    }

    /// One transaction, which survives the death of this process. A loss of power may undo it until
    /// the next [`Self::write`], so no answer and no removal of a file may rest on it.
    ///
    /// On PostgreSQL it is a `write`: other hosts act on it, and this process outlives a failover.
    pub fn write_lazily<T>(self, work: impl FnOnce(&Sql<'_>) -> Result<T>) -> Result<T> {
        self.transact("PRAGMA synchronous = NORMAL", work)
    }

    fn transact<T>(self, syncing: &str, work: impl FnOnce(&Sql<'_>) -> Result<T>) -> Result<T> {
        self.check_outage(Moment::Before)?;
        let value = match &self.0.backend {
            Backend::Sqlite(connection, space) => {
                let mut connection = connection.lock();
                space.release_ballast();
                connection.execute_batch(syncing).map_err(failed)?;
                let begun = connection.transaction_with_behavior(TransactionBehavior::Immediate);
                let transaction = begun.map_err(failed)?;
                let value = work(&Sql(Link::Sqlite(&transaction)))?;
                transaction.commit().map_err(failed)?;
                value
            }
            Backend::Postgres(pool) => {
                let session = Session::new(pool)?;
                session.transact(|| work(&Sql(Link::Postgres(&session))))?
            }
        };
        self.check_outage(Moment::AfterCommit).map(|()| value)
    }

    fn check_outage(self, moment: Moment) -> Result<()> {
        let outage = self.0.outage.lock().clone();
        match outage.is_some_and(|strikes| strikes(moment)) {
            true => Err(Error::new(Code::Unavailable, "the database cannot be reached")),
            false => Ok(()),
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let abandoned = |_| Err(Error::new(Code::Unavailable, "the database's thread has ended"));
        Pin::new(&mut self.0).poll(context).map(|outcome| outcome.unwrap_or_else(abandoned))
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Database")
    }
}
