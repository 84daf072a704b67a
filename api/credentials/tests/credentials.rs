//! Secrets that two hosts share through PostgreSQL.

#![allow(clippy::unwrap_used)]

use caisson_catalog::Catalog;
use caisson_credentials::{Credentials, Gathered, Settings};
use caisson_egress::Dialer;
use caisson_keyring::Keyring;
use caisson_model::{Code, Owner};
use caisson_policy::Policy;
use caisson_test_servers::Postgres;
use serde_json::{from_value, json};

async fn host(postgres: &Postgres) -> Credentials {
    let key_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key_file, "ab".repeat(32)).unwrap();
    let catalog = Catalog::connect(&postgres.url(), Keyring::load(key_file.path()).unwrap());
    let dialer = Dialer::with_environment(&Default::default(), |_| None).unwrap().into();
    let settings = Settings { is_daemon: true, is_fleets: true, dialer, configured: [].into() };
    Credentials::open(&catalog.unwrap(), settings).await.unwrap()
}

async fn put(host: &Credentials, name: &str) {
    let new = from_value(json!({"value": "the-value", "hosts": ["api.test"]})).unwrap();
    host.put(&Owner::operator(), name, new).await.unwrap();
}

#[tokio::test]
async fn a_host_hears_once_of_each_change_that_it_did_not_make() {
    let postgres = Postgres::start();
    let (a, b) = (host(&postgres).await, host(&postgres).await);
    let heard =
        async || [a.changed_elsewhere().await.unwrap(), b.changed_elsewhere().await.unwrap()];
    put(&a, "one").await;
    assert_eq!([heard().await, heard().await], [[false, true], [false, false]]);
    put(&a, "two").await;
    b.remove(&Owner::operator(), "one").await.unwrap();
    assert_eq!(heard().await, [true, true]);
    assert_eq!(b.remove(&Owner::operator(), "one").await.unwrap_err().code(), Code::NotFound);
    assert_eq!(heard().await, [false, false]);
}

#[tokio::test]
async fn a_damaged_secret_fails_alone_and_a_database_that_is_away_fails_the_call() {
    let postgres = Postgres::start();
    let (host, owner) = (host(&postgres).await, Owner::operator());
    let rule = |name| json!({"host": "api.test", "paths": [format!("/{name}")], "inject": [{"secret": name}]});
    let policy = Policy::compile(&from_value(json!({"allow": [rule("a"), rule("b")]})).unwrap());
    let policy = policy.unwrap();
    put(&host, "a").await;
    put(&host, "b").await;
    assert!(!postgres.dump().contains("the-value"));
    postgres.query("UPDATE secrets SET record = record || 'AAAA' WHERE name = 'b'");
    let Gathered { secrets: found, refused, .. } = host.gather(&owner, &policy).await.unwrap();
    assert_eq!(
        (found["a"].as_ref().unwrap().0.expose(), found.len(), refused.len()),
        ("the-value", 1, 1)
    );

    postgres.stop();
    assert_eq!(host.gather(&owner, &policy).await.map(drop).unwrap_err().code(), Code::Unavailable);
}
