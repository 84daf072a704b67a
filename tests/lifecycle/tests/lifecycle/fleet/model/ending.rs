//! The checks once all failures are over and all calls have ended.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use caisson_lifecycle_tests::{LEASE_SECONDS, pass};
use caisson_model::Time;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::client::{Call, Client, create};
use super::world::World;
use crate::fleet::text;

/// Longer than any lease, retry or grace period.
const LONGEST_SECONDS: u64 = 20 * LEASE_SECONDS;

pub async fn check(world: &Rc<World>) {
    world.note("no more failures begin");
    let joined = timeout(Duration::from_secs(LONGEST_SECONDS), world.join(true)).await;
    assert!(joined.is_ok(), "a call hangs");
    let hosts = world.hosts.borrow().clone();
    until("the hosts to be ready", async || {
        for host in &hosts {
            host.mend();
            host.api().post(&format!("/v1/hosts/{}/undrain", host.name), json!({})).await;
        }
        world.count("hosts WHERE state <> 'lost'") == hosts.len()
            && world.count("hosts WHERE state = 'ready'") == hosts.len()
            && world.count("sandboxes WHERE deleted_ms IS NULL AND lost_host IS NOT NULL") == 0
    })
    .await;
    check_sandboxes(world).await;
    check_snapshots(world).await;
    check_nothing_leaks(world).await;
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..LONGEST_SECONDS {
        if holds().await {
            return;
        }
        pass(1).await;
    }
    panic!("gave up waiting for {what}");
}

async fn list(world: &World, what: &str) -> Vec<Value> {
    let page = world.api().0.get(&format!("/v1/{what}")).await.json(200);
    page["items"].as_array().unwrap().clone()
}

async fn delete_all(world: &World, what: &str) {
    until("the deletes", async || {
        let all = list(world, what).await;
        for item in &all {
            world.api().0.call("DELETE", &format!("/v1/{what}/{}", text(&item["id"])), ()).await;
        }
        all.is_empty()
    })
    .await;
}

/// Each sandbox that must exist does, and has what was acknowledged. No create has made two.
async fn check_sandboxes(world: &Rc<World>) {
    let all = world.sandboxes.borrow().clone();
    for known in &all {
        let client = Client { world: world.clone(), known: known.clone() };
        if known.expires_at.is_some_and(|end| end < Time::after_seconds(20)) {
            until("a TTL", async || client.look().await.is_none()).await;
            continue;
        }
        until("a sandbox to work", async || match client.look().await {
            Some(info) => client.call(Call::Read).await && info["state"] != "failed",
            None => known.may_be_deleted.get(),
        })
        .await;
    }
    let listed = list(world, "sandboxes").await;
    let keys: BTreeSet<_> = listed.iter().map(|info| text(&info["labels"]["key"])).collect();
    assert_eq!(keys.len(), listed.len(), "a request has made two sandboxes");
    let is_known = |info: &Value| all.iter().any(|known| info["id"] == *known.id);
    assert!(listed.iter().all(is_known) || world.may_be_unanswered.get(), "{listed:?}");
    delete_all(world, "sandboxes").await;
}

async fn check_snapshots(world: &Rc<World>) {
    for saved in world.snapshots.take() {
        let Some(known) = create(world, Some(saved), json!({})).await else {
            panic!("the quota is not free");
        };
        let client = Client { world: world.clone(), known };
        until("a snapshot's file", async || client.call(Call::Read).await).await;
        delete_all(world, "sandboxes").await;
    }
    delete_all(world, "snapshots").await;
}

async fn check_nothing_leaks(world: &World) {
    let tables = [
        "sandboxes",
        "segments",
        "locks",
        "spending",
        "account_holders",
        "pins WHERE holder NOT LIKE 'image/%' AND holder NOT LIKE 'base/%'",
    ];
    let (hosts, mut left) = (world.hosts.borrow().clone(), String::new());
    for _ in 0..LONGEST_SECONDS / 2 {
        let rows = tables.map(|table| world.count(table));
        let (objects, layers) = (world.fleet.objects().await, world.count("layers"));
        let vmms: usize = hosts.iter().map(|host| host.machines.vmms().len()).sum();
        let extra =
            [objects.len(), layers, world.count("objects")].map(|it| it - world.objects.len());
        if rows == [0; 6] && extra == [0; 3] && vmms == 0 {
            return assert_eq!(objects, world.objects);
        }
        left = format!(
            "{rows:?} of {tables:?}, {extra:?} objects, layers and their rows, {vmms} VMMs"
        );
        pass(2).await;
    }
    panic!("something leaks: {left}");
}
