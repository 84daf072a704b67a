//! Stores that are wrong, damaged or away.

use caisson_guest_tests::{Fleet, Host, HostSetup, text};
use caisson_test_servers::{Cut, Relay};
use serde_json::json;

use super::{COUNT, await_more_output, saved_layers};

fn wrong_stores_are_refused_by_name(fleet: &Fleet) {
    let refused = |change: &dyn Fn(&mut HostSetup), words: &[&str]| {
        let mut setup = fleet.setup("wrong");
        change(&mut setup);
        let said = setup.world.refuses_to_serve(&mut setup.command(), words);
        assert!(!said.contains(fleet.database.password()) && !said.contains(&setup.key), "{said}");
    };
    let (bucket, url) = (fleet.s3().url(), fleet.database.url());
    let (elsewhere, address) = (format!("{bucket}-other"), fleet.database.address().to_string());
    refused(&|it| it.key = "ab".repeat(32), &["key file", "fleet.key"]);
    refused(&|it| it.key = "too short".into(), &["key file", "fleet.key"]);
    refused(&|it| it.bucket = elsewhere.clone(), &["bucket", &elsewhere]);
    refused(&|it| it.bucket = "s3://missing/fleet".into(), &["bucket", "s3://missing/fleet"]);
    refused(&|it| it.database = fleet.database.new_database(), &[&bucket, "another database"]);
    refused(&|it| it.database = url.replace("/postgres?", "/absent?"), &["database", "absent"]);
    let password = fleet.database.password();
    refused(
        &|it| it.database = url.replace(password, "wrong"),
        &["database", &address, "password"],
    );
}

fn a_suspend_fails_while_the_bucket_is_away(host: &Host, relay: &Relay) -> String {
    let sandbox = host.create(json!({ "host": host.name }));
    let counter = sandbox.start(COUNT);
    sandbox.sh("echo kept >/dev/shm/note");
    relay.cut(Cut::Refused);
    sandbox.post("/suspend", json!({})).problem(503, "unavailable", &["bucket"]);
    assert_eq!(sandbox.info()["state"], "running");
    await_more_output(&sandbox, &counter);
    relay.mend();
    assert_eq!(sandbox.change("suspend"), "suspended");
    sandbox.id
}

fn a_bad_object_fails_one_restore(fleet: &Fleet, host: &Host, id: &str) {
    let (sandbox, layer) = (host.sandbox(id), saved_layers(fleet, id).pop().unwrap());
    let key = fleet.object_of(&layer);
    let is_refused = || {
        sandbox.post("/resume", json!({})).problem(422, "corrupt", &[&layer]);
        assert_eq!(sandbox.info()["state"], "suspended");
        assert!(!host.world.files("layers").iter().any(|name| name.starts_with(&layer)));
    };
    let intact = fleet.read_object(&key);
    let mut flipped = intact.clone();
    flipped[intact.len() / 2] ^= 1;
    for damaged in [&flipped, &intact[..intact.len() - 1]] {
        fleet.write_object(&key, damaged);
        is_refused();
    }
    fleet.delete_object(&key);
    is_refused();
    assert_eq!(host.create(json!({})).sh("echo others run"), "others run\n");

    fleet.write_object(&key, &intact);
    assert_eq!(sandbox.sh("cat /dev/shm/note"), "kept\n");
    assert_eq!(text(&sandbox.info()["host"]), host.name);
}

#[test]
fn a_wrong_store_stops_a_start_and_a_failing_bucket_only_the_call_that_needs_it() {
    let fleet = Fleet::start();
    let relay = Relay::start(fleet.s3().address());
    let mut setup = fleet.setup("a");
    setup.variables = fleet.s3().variables_at(relay.address());
    let [a, b] = HostSetup::start_all([setup, fleet.setup("b")]);
    wrong_stores_are_refused_by_name(&fleet);
    let id = a_suspend_fails_while_the_bucket_is_away(&a, &relay);
    a.stop();
    a_bad_object_fails_one_restore(&fleet, &b, &id);
}
