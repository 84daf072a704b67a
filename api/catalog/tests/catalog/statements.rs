//! What `caisson-sql` promises of statements and transactions.

use std::sync::{Arc, Barrier};

use caisson_catalog::{keys, pins};
use caisson_model::{Code, Error, LayerId};
use caisson_sql::{Moment, Sql};
use caisson_test_servers::Postgres;

use crate::fixture::{RUNTIME, at_once, connect, on_both};

#[test]
fn a_nul_finds_nothing_or_is_invalid() {
    on_both(|hosts| match hosts.try_write(|db| keys::find(db, "a\0b")) {
        Ok(found) => assert_eq!(found, None),
        Err(error) => assert_eq!(error.code(), Code::InvalidRequest),
    });
}

#[test]
fn a_transaction_that_fails_leaves_nothing_unless_an_outage_follows_its_commit() {
    on_both(|hosts| {
        let put = |db: &Sql| pins::put_layer(db, &LayerId::random()?, 1);
        let refused = hosts.refusal(|db| put(db).and(Err::<(), _>(Error::invalid("no"))));
        assert_eq!((refused, hosts.read(pins::total_bytes)), (Code::InvalidRequest, 0));
        for (moment, stored) in [(Moment::Before, 0), (Moment::AfterCommit, 1)] {
            hosts.0[0].records.set_outage(Arc::new(move |now| now == moment));
            assert_eq!(hosts.refusal(put), Code::Unavailable);
            assert_eq!(hosts.read(pins::total_bytes), stored);
        }
    });
}

#[test]
fn an_ignored_failure_or_a_panic_commits_nothing() {
    let postgres = Postgres::start();
    let database = connect(&postgres.url()).unwrap();
    database.migrate(&["CREATE TABLE t (n BIGINT UNIQUE)"]).unwrap();
    let insert = |db: &Sql| db.execute("INSERT INTO t VALUES ($1)", &[&1]);
    assert!(database.blocking().write(|db| insert(db).map(|_| insert(db).is_ok())).is_err());
    let panicked = database.write::<()>(move |db| panic!("after {:?}", insert(db)));
    assert!(RUNTIME.block_on(panicked).is_err());
    assert_eq!(RUNTIME.block_on(database.write(insert)).unwrap(), 1);
}

#[test]
fn a_page_reads_only_the_start_of_an_endless_query() {
    on_both(|hosts| {
        let sql = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers)
                   SELECT n FROM numbers WHERE n > $1";
        let page = |db: &Sql| db.page(sql, &[&7], 2, |n: u64| Ok(Some((n, n, 0))));
        assert_eq!(hosts.read(page).items, [8, 9]);
        assert_eq!(hosts.write(|db| page(db).and(page(db))).items, [8, 9]);
    });
}

#[test]
fn jobs_run_side_by_side_and_large_values_pass_both_ways() {
    let postgres = Postgres::start();
    let (database, barrier) = (connect(&postgres.tls_url()).unwrap(), Arc::new(Barrier::new(4)));
    let jobs = [(); 4].map(|()| {
        let (barrier, text) = (barrier.clone(), "x".repeat(8 << 20));
        database.read(move |db| {
            barrier.wait();
            db.data_version()?;
            Ok(db.row("SELECT CAST($1 AS TEXT)", &[&text])? == Some(text))
        })
    });
    assert!(jobs.into_iter().all(|job| RUNTIME.block_on(job).unwrap()));
}

#[test]
fn a_deadlock_fails_one_of_the_two_as_unavailable() {
    let postgres = Postgres::start();
    let (database, barrier) = (connect(&postgres.url()).unwrap(), Barrier::new(2));
    let outcomes = at_once(2, |n| {
        database.blocking().write(|db| {
            db.lock(["a", "b"][n])?;
            barrier.wait();
            db.lock(["b", "a"][n])
        })
    });
    let codes: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|it| it.code()).collect();
    assert_eq!(codes, [Code::Unavailable]);
}
