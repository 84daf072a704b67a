//! A fleet's schema.

use caisson_catalog::Catalog;
use caisson_model::Code;
use caisson_test_servers::Postgres;

use crate::fixture::{RUNTIME, at_once, connect, keyring};

#[test]
fn hosts_that_start_at_once_all_open_an_empty_database() {
    let postgres = Postgres::start();
    at_once(8, |_| {
        let _entered = RUNTIME.enter();
        Catalog::connect(&postgres.url(), keyring(&['1'])).unwrap()
    });
}

#[test]
fn a_schema_may_be_one_version_newer_and_no_more() {
    let postgres = Postgres::start();
    let database = connect(&postgres.url()).unwrap();
    let steps = ["CREATE TABLE a ()", "CREATE TABLE b ()", "CREATE TABLE c ()"];
    database.migrate(&steps[..2]).unwrap();
    database.migrate(&steps[..1]).unwrap();
    database.migrate(&steps).unwrap();
    let error = database.migrate(&steps[..1]).unwrap_err();
    assert!(error.code() == Code::Corrupt && error.to_string().contains("version 3"), "{error}");
}

#[test]
fn a_migration_may_outlast_a_statements_time_out() {
    let postgres = Postgres::start();
    let database = connect(&postgres.url()).unwrap();
    let slow = "SELECT pg_sleep(5)";
    let outcomes = at_once(2, |n| match n {
        0 => database.migrate(&[slow]),
        _ => database.blocking().read(|db| db.batch(slow)),
    });
    let codes: Vec<_> = outcomes.into_iter().map(|it| it.map_err(|error| error.code())).collect();
    assert_eq!(codes, [Ok(()), Err(Code::Unavailable)]);
}

#[test]
fn another_programs_table_is_refused_by_name_and_nothing_is_added() {
    let (postgres, _entered) = (Postgres::start(), RUNTIME.enter());
    postgres.query("CREATE TABLE keys (door TEXT)");
    let error = Catalog::connect(&postgres.url(), keyring(&['1'])).unwrap_err().to_string();
    assert!(error.contains("another program") && error.contains("\"keys\""), "{error}");
    assert_eq!(
        postgres.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"),
        "keys"
    );
    Catalog::connect(&postgres.new_database(), keyring(&['1'])).unwrap();
}
