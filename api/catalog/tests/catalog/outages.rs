//! A database that goes away, and returns.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use caisson_model::{Code, Result};
use caisson_sql::{Database, Sql};
use caisson_test_servers::{Cut, Postgres, Relay};

use crate::fixture::{RUNTIME, connect, wait_until};

fn counter(url: &str) -> Database {
    let database = connect(url).unwrap();
    database.migrate(&["CREATE TABLE counter AS SELECT 0 AS n"]).unwrap();
    database
}

fn raise(db: &Sql) -> Result<u64> {
    Ok(db.row("UPDATE counter SET n = n + 1 RETURNING n", &[])?.unwrap())
}

/// Has a queue of writes fail, and gives how many of them tried the server.
fn fail_all(database: &Database) -> usize {
    let tried = Arc::new(AtomicUsize::new(0));
    let jobs = [(); 40].map(|()| {
        let tried = tried.clone();
        database.write(move |db| (tried.fetch_add(1, Relaxed), raise(db)).1)
    });
    for job in jobs {
        let error = RUNTIME.block_on(job).unwrap_err();
        assert_eq!(error.code(), Code::Unavailable);
        assert!(error.to_string().starts_with("the database cannot be reached"), "{error}");
    }
    tried.load(Relaxed)
}

fn first_raise_after_recovery(database: &Database) -> u64 {
    wait_until(|| database.blocking().read(|db| db.batch("SELECT")).is_ok());
    database.blocking().write(raise).unwrap()
}

#[test]
fn calls_fail_while_the_server_is_stopped_and_a_restart_costs_none() {
    let postgres = Postgres::start();
    let database = counter(&postgres.url());
    postgres.restart();
    assert_eq!(database.blocking().write(raise).unwrap(), 1);
    postgres.stop();
    fail_all(&database);
    postgres.restart();
    assert_eq!(database.blocking().write(raise).unwrap(), 2);
}

#[test]
fn behind_a_black_hole_queued_jobs_fail_without_trying_and_none_is_applied_later() {
    let postgres = Postgres::start();
    let relay = Relay::start(postgres.address());
    let database = counter(&postgres.url_at(relay.address()));
    assert_eq!(database.blocking().write(raise).unwrap(), 1);
    relay.cut(Cut::BlackHole);
    assert!(fail_all(&database) <= 4);
    relay.mend();
    assert_eq!(first_raise_after_recovery(&database), 2);
}

#[test]
fn a_frozen_server_is_away_until_it_thaws() {
    let postgres = Postgres::start();
    let database = counter(&postgres.url());
    postgres.freeze();
    assert!(fail_all(&database) <= 4);
    postgres.thaw();
    assert_eq!(first_raise_after_recovery(&database), 1);
}

#[test]
fn a_host_that_stalls_in_a_transaction_loses_its_locks_and_its_writes() {
    let postgres = Postgres::start();
    let (stalled, other) = (counter(&postgres.url()), counter(&postgres.url()));
    let outcome = stalled.blocking().write(|db| {
        raise(db)?;
        assert_eq!(other.blocking().write(raise).unwrap(), 1);
        Ok(())
    });
    assert_eq!(outcome.unwrap_err().code(), Code::Unavailable);
    assert_eq!(stalled.blocking().write(raise).unwrap(), 2);
}

#[test]
fn a_read_only_server_is_unavailable_until_it_takes_writes() {
    let postgres = Postgres::start();
    let database = counter(&postgres.url());
    postgres.query("ALTER SYSTEM SET default_transaction_read_only = on");
    postgres.restart();
    let error = database.blocking().write(raise).unwrap_err();
    assert!(
        error.code() == Code::Unavailable && error.to_string().contains("read-only"),
        "{error}"
    );
    postgres.query("ALTER SYSTEM RESET default_transaction_read_only");
    postgres.restart();
    assert_eq!(database.blocking().write(raise).unwrap(), 1);
}
