//! One renewal serves all, its refresh token is never lost, and a failing service is spared.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use caisson_catalog::secrets::{self, Renewal};
use caisson_credentials::Credentials;
use caisson_model::{Owner, Time};
use caisson_sql::Moment;
use futures_util::future::join_all;
use serde_json::json;

use crate::fleet::{Fleet, put, token};

fn rotating(number: usize) -> (u16, String) {
    let [access, refresh] = ["at", "rt"].map(|kind| format!("{kind}-{number}"));
    (
        200,
        json!({ "access_token": access, "refresh_token": refresh, "expires_in": "3600" })
            .to_string(),
    )
}

/// Changes the stored state, as time would, and has the hosts read it again.
fn edit<T>(fleet: &Fleet, hosts: &[Credentials], change: impl FnOnce(&mut Renewal) -> T) -> T {
    let (catalog, owner) = (fleet.catalog(), Owner::operator());
    let given = catalog.secrets.blocking().write(|db| {
        let mut record = secrets::get_locked(db, &catalog.keyring, &owner, "s")?.unwrap()?;
        let given = change(&mut record.renewal);
        secrets::put_renewal(db, &catalog.keyring, &owner, &record).map(|()| given)
    });
    hosts.iter().for_each(Credentials::forget);
    given.unwrap()
}

fn make_due(state: &mut Renewal) {
    state.token.as_mut().unwrap().renew_at = Time::now();
}

/// What 50 requests on each host get, which must be the same.
async fn crowd(hosts: &[Credentials]) -> Result<String, String> {
    let mut all = join_all(hosts.iter().cycle().take(50 * hosts.len()).map(token)).await;
    all.dedup();
    assert_eq!(all.len(), 1, "{all:?}");
    all.remove(0)
}

async fn until(is_so: impl Fn() -> bool) {
    while !is_so() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn one_refresh_serves_all_hosts_and_each_uses_the_last_refresh_token() {
    let fleet = Fleet::start();
    let service = fleet.service(rotating);
    let hosts = [fleet.host().await, fleet.host().await, fleet.host().await];
    put(&hosts[0], json!({ "oauth2": service.client() })).await.unwrap();
    for number in 1..=4 {
        assert_eq!(crowd(&hosts).await.unwrap(), format!("at-{number}"));
        edit(&fleet, &hosts, make_due);
    }
    assert_eq!(service.sent("refresh_token"), ["rt-0", "rt-1", "rt-2", "rt-3"]);
    assert!(!fleet.postgres.dump().contains("rt-4"));

    // The same grant with another client's secret goes on. Another grant starts anew.
    let mut client = service.client();
    for (field, value) in [("client_secret", "new"), ("refresh_token", "other")] {
        client[field] = value.into();
        put(&hosts[0], json!({ "oauth2": client })).await.unwrap();
        token(&hosts[0]).await.unwrap();
    }
    assert_eq!(service.sent("refresh_token")[4..], ["rt-4", "other"]);
}

#[tokio::test]
async fn a_failing_service_is_asked_once_for_all_and_then_ever_less_often() {
    let fleet = Fleet::start();
    let refusal = json!({ "error": "invalid_grant", "error_description": "rt-1 s3cret" });
    let service = fleet.service(move |number| match number {
        1 | 5 => rotating(number),
        _ => (400, refusal.to_string()),
    });
    let hosts = [fleet.host().await, fleet.host().await];
    put(&hosts[0], json!({ "oauth2": service.client() })).await.unwrap();
    token(&hosts[0]).await.unwrap();
    let failed = |count| {
        let failure = secrets::Failure { message: String::new(), count, retry_at: Time::now() };
        move |state: &mut Renewal| state.failure.replace(failure).map(|last| last.count)
    };

    // A token that is due serves until it expires.
    edit(&fleet, &hosts, |state| (make_due(state), failed(6)(state)));
    assert_eq!(crowd(&hosts).await.unwrap(), "at-1");
    edit(&fleet, &hosts, |state| state.token.as_mut().unwrap().expires_at = Time::now());
    let message = crowd(&hosts).await.unwrap_err();
    assert!(message.contains("`s`") && message.contains("400 `invalid_grant`"), "{message}");
    assert!(!message.contains("rt-1") && !message.contains("s3cret"));
    assert_eq!(service.requests.lock().len(), 2);

    for (count, pause) in [(2, 4), (40, 60)] {
        edit(&fleet, &hosts, failed(count));
        let before = Time::now();
        token(&hosts[1]).await.unwrap_err();
        let retry_at = edit(&fleet, &hosts, |state| state.failure.clone().unwrap().retry_at);
        let [least, most] = [before, Time::now()].map(|it| it.plus(Duration::from_secs(pause)));
        assert!(least <= retry_at && retry_at <= most);
    }
    edit(&fleet, &hosts, failed(41));
    assert_eq!(crowd(&hosts).await.unwrap(), "at-5");
    assert_eq!(edit(&fleet, &hosts, failed(0)), None);
}

#[tokio::test]
async fn no_token_is_used_until_its_refresh_token_is_stored() {
    for moment in [Moment::Before, Moment::AfterCommit] {
        let (fleet, is_down) = (Fleet::start(), Arc::new(AtomicBool::new(false)));
        let (catalog, failures) = (fleet.catalog(), Arc::new(AtomicUsize::new(0)));
        let (down, failed) = (is_down.clone(), failures.clone());
        catalog.secrets.set_outage(Arc::new(move |now| {
            now == moment && down.load(SeqCst) && failed.fetch_add(1, SeqCst) < usize::MAX
        }));
        let down = is_down.clone();
        let service = fleet.service(move |number| {
            down.store(number == 1, SeqCst);
            rotating(number)
        });
        let hosts = [fleet.host_on(&catalog, json!({})).await.unwrap()];
        put(&hosts[0], json!({ "oauth2": service.client() })).await.unwrap();
        let host = hosts[0].clone();
        let asking = tokio::spawn(async move { token(&host).await });
        until(|| failures.load(SeqCst) >= 2).await;
        assert!(!asking.is_finished());
        is_down.store(false, SeqCst);
        assert_eq!(asking.await.unwrap().unwrap(), "at-1");
        edit(&fleet, &hosts, make_due);
        token(&fleet.host().await).await.unwrap();
        assert_eq!(service.sent("refresh_token"), ["rt-0", "rt-1"]);
    }
}

#[tokio::test]
async fn a_refresh_under_way_outlasts_its_caller_a_new_definition_and_a_shutdown() {
    let (fleet, gate) = (Fleet::start(), Arc::new(Barrier::new(2)));
    let waiting = gate.clone();
    let service = fleet.service(move |number| {
        (number == 1).then(|| waiting.wait());
        rotating(number)
    });
    let (a, b, mut client) = (fleet.host().await, fleet.host().await, service.client());
    put(&a, json!({ "oauth2": client })).await.unwrap();
    tokio::select! {
        given = token(&a) => unreachable!("{given:?}"),
        () = until(|| service.requests.lock().len() == 1) => {}
    }
    client["scopes"] = json!(["read"]);
    put(&b, json!({ "oauth2": client })).await.unwrap();
    gate.wait();
    a.close().await;
    assert_eq!(edit(&fleet, &[], |state| state.refresh_token.clone()).unwrap(), "rt-1");
    assert_eq!(token(&b).await.unwrap(), "at-2");
    assert_eq!(
        [service.sent("refresh_token"), service.sent("scope")],
        [["rt-0", "rt-1"], ["", "read"]]
    );
}

#[tokio::test]
async fn the_claim_of_a_host_that_died_is_waited_out() {
    let fleet = Fleet::start();
    let service = fleet.service(rotating);
    let hosts = [fleet.host().await];
    put(&hosts[0], json!({ "oauth2": service.client() })).await.unwrap();
    let until = Time::after_seconds(1);
    edit(&fleet, &hosts, |state| state.claimed_until = Some(until));
    assert_eq!(crowd(&hosts).await.unwrap(), "at-1");
    assert!(Time::now() >= until);
}

#[tokio::test]
async fn a_refresh_token_is_kept_from_an_answer_that_is_of_no_other_use() {
    let fleet = Fleet::start();
    let odd = json!({ "access_token": "a\r\nX: b", "refresh_token": "rt-1", "expires_in": [] });
    let service = fleet.service(move |_| (200, odd.to_string()));
    let host = fleet.host().await;
    put(&host, json!({ "oauth2": service.client() })).await.unwrap();
    assert!(token(&host).await.unwrap_err().contains("no usable token"));
    assert_eq!(edit(&fleet, &[], |state| state.refresh_token.clone()).unwrap(), "rt-1");
}
