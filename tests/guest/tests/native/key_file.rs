//! `key_file` on a single host.

use std::fs;

use caisson_guest_tests::{Ran, World, files_holding};
use serde_json::json;

const SECRET: &str = "sk-5c1e0b7a9d3f4e62";
const VARIABLE: &str = "env-8b2d6f0c1a7e4935";

#[test]
fn a_key_file_leaves_no_secret_in_the_clear_and_is_needed_from_then_on() {
    let world = World::new();
    let authority = fs::read_to_string(world.data().join("authority.pem")).unwrap();
    let ca_key =
        authority.split_once("BEGIN PRIVATE KEY-----\n").unwrap().1.lines().next().unwrap();
    let clear = || [SECRET, ca_key].map(|it| files_holding(&world.data(), it.as_bytes()));
    let set = ["secret", "set", "api", "--host", "allowed.test"];
    Ran::of(&mut world.command(&set), SECRET.as_bytes()).ok();
    assert!(clear().iter().all(|files| !files.is_empty()), "{:?}", clear());

    let unsealed = fs::read_to_string(world.path("config.toml")).unwrap();
    let key_file = world.write("caisson.key", "1f".repeat(32));
    let sealed = format!("key_file = {key_file:?}\n{unsealed}");
    world.write("config.toml", &sealed);
    let daemon = world.serve();
    let rule = world.rule("allowed.test", json!({ "inject": [{ "secret": "api" }] }));
    let new =
        json!({ "snapshot": "curl", "policy": { "allow": [rule] }, "env": { "KEY": VARIABLE } });
    let id = daemon.create(new).id;
    assert_eq!(clear(), [[""; 0]; 2]);
    assert_eq!(files_holding(&world.data(), VARIABLE.as_bytes()), [""; 0]);
    daemon.stop();
    assert_eq!(clear(), [[""; 0]; 2]);

    world.write("config.toml", unsealed);
    world.refuses_to_serve(&mut world.command(&[]), &["key_file"]);
    world.write("config.toml", sealed);
    world.write("caisson.key", "2e".repeat(32));
    world.refuses_to_serve(&mut world.command(&[]), &["key file", "caisson.key"]);

    // The snapshot's guest got its CA before the folder was sealed.
    world.write("caisson.key", "1f".repeat(32));
    let daemon = world.serve();
    let line = format!("curl -sSf -o /dev/null {}; echo $KEY", world.site.origin("allowed.test"));
    assert_eq!(daemon.sandbox(&id).sh(&line), format!("{VARIABLE}\n"));
    assert_eq!(
        world.site.requests()[0].header("authorization"),
        Some(&*format!("Bearer {SECRET}"))
    );
}
