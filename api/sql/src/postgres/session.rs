//! One job's use of a connection: its statements, and the transaction around them.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use caisson_model::{Error, Result};
use futures_util::future::try_join;
use tokio_postgres::{Client, Row, Statement};

use super::connection::{ANSWER_TIMEOUT, Connection};
use super::failure::Failure;
use super::pool::{Pool, Slot};
use super::values::{Parameter, parameters};
use crate::values::Value;

/// How many rows a cursor gives at a time.
const FETCH_ROWS: usize = 128;

type Answer<T> = Result<T, tokio_postgres::Error>;

pub struct Session {
    connection: RefCell<Option<Connection>>,
    /// The connection has lain idle and has not answered since, so it may have ended unnoticed.
    may_be_stale: Cell<bool>,
    transaction: RefCell<Transaction>,
    /// The locks that the transaction holds, and whether each is shared.
    locks: RefCell<HashSet<(String, bool)>>,
    timeout: Cell<Duration>,
    slot: Slot,
}

#[derive(Debug, Clone)]
enum Transaction {
    None,
    /// `BEGIN` goes out with the first statement, which saves a round trip.
    Wanted,
    Open,
    /// PostgreSQL would answer a `COMMIT` by rolling back, with no error.
    Failed(Failure),
}

impl Session {
    pub fn new(pool: &Arc<Pool>) -> Result<Self> {
        let (slot, connection) = pool.take().map_err(|failure| failure.explain(&pool.settings))?;
        Ok(Self {
            may_be_stale: connection.is_some().into(),
            connection: connection.into(),
            transaction: Transaction::None.into(),
            locks: RefCell::default(),
            timeout: ANSWER_TIMEOUT.into(),
            slot,
        })
    }

    pub fn transact<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction.replace(Transaction::Wanted);
        let outcome = work();
        self.locks.take();
        match self.transaction.replace(Transaction::None) {
            Transaction::None | Transaction::Wanted => outcome,
            Transaction::Open if outcome.is_ok() => {
                self.batch("COMMIT").map_err(|failure| self.explain(failure)).and(outcome)
            }
            ended => {
                if self.connection.borrow().is_some() && self.batch("ROLLBACK").is_err() {
                    self.connection.take();
                }
                match ended {
                    Transaction::Failed(failure) => outcome.and(Err(self.explain(failure))),
                    _ => outcome,
                }
            }
        }
    }

    pub fn execute(&self, sql: &str, values: &[&dyn Value]) -> Result<u64, Failure> {
        self.prepared(sql, values, async |client, statement, values| {
            client.execute_raw(statement, values).await
        })
    }

    pub fn query(&self, sql: &str, values: &[&dyn Value]) -> Result<Vec<Row>, Failure> {
        self.prepared(sql, values, async |client, statement, values| {
            let values: Vec<_> = values.iter().map(|value| value as _).collect();
            client.query(statement, &values).await
        })
    }

    pub fn batch(&self, sql: &str) -> Result<(), Failure> {
        self.call(|connection| {
            self.send(connection, async |client| client.batch_execute(sql).await)
        })
    }

    /// Shows rows to `visit` until it has had enough, and fetches few more than that.
    pub fn scan(
        &self,
        sql: &str,
        values: &[&dyn Value],
        visit: &mut dyn FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if !self.is_in_transaction() {
            return self.transact(|| self.scan(sql, values, visit));
        }
        let explain = |failure| self.explain(failure);
        self.execute(&format!("DECLARE page NO SCROLL CURSOR FOR {sql}"), values)
            .map_err(explain)?;
        // Its columns differ from cursor to cursor, so it cannot be kept prepared.
        let fetch = format!("FETCH {FETCH_ROWS} FROM page");
        let fetch = async |client: &Client| client.query_typed(&fetch, &[]).await;
        'fetching: loop {
            let rows = self.call(|connection| self.send(connection, fetch)).map_err(explain)?;
            for row in &rows {
                if visit(row)?.is_break() {
                    break 'fetching;
                }
            }
            if rows.len() < FETCH_ROWS {
                break;
            }
        }
        self.batch("CLOSE page").map_err(explain)
    }

    pub fn lock(&self, name: &str, is_shared: bool) -> Result<()> {
        let sql = match is_shared {
            true => "SELECT pg_advisory_xact_lock_shared(hashtextextended($1, 0))",
            false => "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))",
        };
        let lock = (name.to_owned(), is_shared);
        if self.is_in_transaction() && !self.locks.borrow().contains(&lock) {
            self.execute(sql, &[&name]).map_err(|failure| self.explain(failure))?;
            self.locks.borrow_mut().insert(lock);
        }
        Ok(())
    }

    /// Lets each later statement of the transaction take this long.
    pub fn allow(&self, timeout: Duration) -> Result<(), Failure> {
        self.batch(&format!("SET LOCAL statement_timeout = {}", timeout.as_millis()))?;
        self.timeout.set(timeout + ANSWER_TIMEOUT);
        Ok(())
    }

    pub fn explain(&self, failure: Failure) -> Error {
        failure.explain(&self.slot.0.settings)
    }

    fn is_in_transaction(&self) -> bool {
        !matches!(*self.transaction.borrow(), Transaction::None)
    }

    fn prepared<T>(
        &self,
        sql: &str,
        values: &[&dyn Value],
        request: impl AsyncFn(&Client, &Statement, &[Parameter]) -> Answer<T>,
    ) -> Result<T, Failure> {
        let values = parameters(values).map_err(Failure::Unsent)?;
        self.call(|connection| {
            let statement = connection.prepare(self.timeout.get(), sql)?;
            self.send(connection, async |client| request(client, &statement, &values).await)
        })
    }

    fn send<T>(
        &self,
        connection: &mut Connection,
        request: impl AsyncFnOnce(&Client) -> Answer<T>,
    ) -> Result<T, Failure> {
        let begins = matches!(*self.transaction.borrow(), Transaction::Wanted);
        connection.call(self.timeout.get(), async |client| match begins {
            true => Ok(try_join(client.batch_execute("BEGIN"), request(client)).await?.1),
            false => request(client).await,
        })
    }

    fn call<T>(&self, work: impl Fn(&mut Connection) -> Result<T, Failure>) -> Result<T, Failure> {
        if let Transaction::Failed(failure) = &*self.transaction.borrow() {
            return Err(failure.clone());
        }
        let outcome = match (self.attempt(&work), self.may_be_stale.replace(false)) {
            // It was the job's first statement: a read, or part of a transaction that has ended.
            (Err(Failure::Closed(_)), true) => self.attempt(&work),
            (outcome, _) => outcome,
        };
        if self.is_in_transaction() {
            let failure = outcome.as_ref().err().cloned();
            self.transaction.replace(failure.map_or(Transaction::Open, Transaction::Failed));
        }
        outcome
    }

    fn attempt<T>(
        &self,
        work: &impl Fn(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let pool = &self.slot.0;
        let open = || Connection::open(&pool.settings).inspect_err(|failure| pool.note(failure));
        let mut connection = self.connection.take().map_or_else(open, Ok)?;
        let outcome = work(&mut connection);
        match &outcome {
            Err(failure) if failure.ends_connection() => pool.note(failure),
            _ => *self.connection.borrow_mut() = Some(connection),
        }
        outcome
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // After a panic a transaction may be open, and closing the connection ends it.
        if let Some(connection) = self.connection.take().filter(|_| !self.is_in_transaction()) {
            self.slot.0.put_back(connection);
        }
    }
}
