//! One database, and the queue of work that waits for it.
//!
//! Work is queued when it is asked for, done in that order, and done even if its [`Pending`] is
//! dropped. However long the disk takes, it holds up one thread, and that is no async worker.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use caisson_folder::Space;
use caisson_model::{Code, Error, Result};
use futures_channel::oneshot;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::runtime::Handle;

use crate::statements::{Sql, failed};

/// How long a process waits for another's transaction.
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

type Job = Box<dyn FnOnce(Blocking<'_>) + Send>;

#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    connection: Mutex<Connection>,
    /// `None` while no thread serves it.
    queue: Mutex<Option<VecDeque<Job>>>,
    runtime: Handle,
    space: Arc<Space>,
}

/// The database, for a thread that may block. This passes the queue.
#[derive(Clone, Copy)]
pub struct Blocking<'a>(&'a Shared);

/// The outcome of queued work.
#[derive(Debug)]
pub struct Pending<T>(oneshot::Receiver<Result<T>>);

impl Database {
    /// Opens or makes the file, readable by this user only, and applies the missing `migrations`.
    /// This blocks, and needs a tokio runtime.
    pub fn open(
        path: &Path,
        pragmas: &str,
        migrations: &[&str],
        space: Arc<Space>,
    ) -> Result<Self> {
        // Closing any descriptor of a file drops SQLite's locks on it, so never open one that exists.
        let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
        let connection = Connection::open(path).map_err(failed)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
        connection.set_prepared_statement_cache_capacity(64);
        Sql(&connection).batch(pragmas)?;
        let (connection, runtime) = (Mutex::new(connection), Handle::current());
        let database =
            Self(Arc::new(Shared { connection, queue: Mutex::new(None), runtime, space }));
        database.blocking().write(|sql| {
            let version = sql.schema_version()?;
            let missing = migrations.get(version..).ok_or_else(|| {
                let message = format!(
                    "{} has version {version}, and this release reads up to {}; upgrade caisson",
                    path.display(),
                    migrations.len()
                );
                Error::new(Code::Corrupt, message)
            })?;
            for (step, version) in missing.iter().zip(version + 1..) {
                sql.batch(&format!("{step}; PRAGMA user_version = {version}"))?;
            }
            Ok(())
        })?;
        Ok(database)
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
        let (done, outcome) = oneshot::channel();
        self.enqueue(Box::new(|database| drop(done.send(work(database)))));
        Pending(outcome)
    }

    fn enqueue(&self, job: Job) {
        let mut queue = self.0.queue.lock();
        let is_served = queue.is_some();
        queue.get_or_insert_default().push_back(job);
        drop(queue);
        if !is_served {
            let worker = Worker(Some(self.0.clone()));
            self.0.runtime.spawn_blocking(|| worker.serve());
        }
    }
}

/// Serves the queue until it is empty. If it is dropped sooner, what waits fails.
struct Worker(Option<Arc<Shared>>);

impl Worker {
    fn serve(mut self) {
        while let Some(shared) = &self.0 {
            let mut queue = shared.queue.lock();
            match queue.as_mut().and_then(VecDeque::pop_front) {
                Some(job) => {
                    drop(queue);
                    job(Blocking(shared));
                }
                None => {
                    *queue = None;
                    drop(queue);
                    self.0 = None;
                }
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A job may queue another as it is dropped, so the lock goes first.
        let abandoned = self.0.as_ref().and_then(|shared| shared.queue.lock().take());
        drop(abandoned);
    }
}

impl Blocking<'_> {
    pub fn read<T>(self, work: impl FnOnce(&Sql<'_>) -> Result<T>) -> Result<T> {
        work(&Sql(&self.0.connection.lock()))
    }

    /// One transaction, which survives a loss of power, and so do all earlier ones.
    pub fn write<T>(self, work: impl FnOnce(&Sql<'_>) -> Result<T>) -> Result<T> {
        self.transact("PRAGMA synchronous = EXTRA", work)
    }

    /// One transaction, which survives the death of this process. A loss of power may undo it until
    /// the next [`Self::write`], so no answer and no removal of a file may rest on it.
    pub fn write_lazily<T>(self, work: impl FnOnce(&Sql<'_>) -> Result<T>) -> Result<T> {
        self.transact("PRAGMA synchronous = NORMAL", work)
    }

    fn transact<T>(self, syncing: &str, work: impl FnOnce(&Sql<'_>) -> Result<T>) -> Result<T> {
        let mut connection = self.0.connection.lock();
        self.0.space.release_ballast();
        Sql(&connection).batch(syncing)?;
        let transaction =
            connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        let value = work(&Sql(&transaction))?;
        transaction.commit().map_err(failed)?;
        Ok(value)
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
