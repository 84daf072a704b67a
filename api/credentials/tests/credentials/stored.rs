//! Secrets that two hosts share through PostgreSQL.

use caisson_credentials::{Credentials, Gathered};
use caisson_model::{Code, Owner};
use caisson_policy::Policy;
use serde_json::{from_value, json};

use crate::fleet::Fleet;

async fn put(host: &Credentials, name: &str) {
    let new = from_value(json!({"value": "the-value", "hosts": ["api.test"]})).unwrap();
    host.put(&Owner::operator(), name, new).await.unwrap();
}

#[tokio::test]
async fn a_host_hears_once_of_each_change_that_it_did_not_make() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.host().await, fleet.host().await);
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
    let fleet = Fleet::start();
    let (host, owner) = (fleet.host().await, Owner::operator());
    let rule = |name| json!({"host": "api.test", "paths": [format!("/{name}")], "inject": [{"secret": name}]});
    let policy = Policy::compile(&from_value(json!({"allow": [rule("a"), rule("b")]})).unwrap());
    let policy = policy.unwrap();
    put(&host, "a").await;
    put(&host, "b").await;
    assert!(!fleet.postgres.dump().contains("the-value"));
    fleet.postgres.query("UPDATE secrets SET record = record || 'AAAA' WHERE name = 'b'");
    let Gathered { secrets: found, refused, .. } = host.gather(&owner, &policy).await.unwrap();
    assert_eq!(
        (found["a"].as_ref().unwrap().0.expose(), found.len(), refused.len()),
        ("the-value", 1, 1)
    );

    fleet.postgres.stop();
    assert_eq!(host.gather(&owner, &policy).await.map(drop).unwrap_err().code(), Code::Unavailable);
}
