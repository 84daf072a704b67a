//! The API against its own OpenAPI document, under schemathesis.

use std::process::Command;

use caisson_guest_tests::{Daemon, Ran, World, text};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::json;

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
    response_headers_conformance,response_schema_conformance";
/// A capture has no end, and the others take away what the rest need.
const ENDLESS: &str = "^GET .*/capture$";
const LAST: &str =
    "^((DELETE|PATCH) /v1/(sandboxes|snapshots)/.id.|POST .*/(pause|suspend|rollback))$";

#[test]
fn schemathesis_finds_no_server_error_and_no_answer_that_breaks_the_document() {
    let (world, schemathesis) = (World::new(), caisson_rig::python_tools().join("schemathesis"));
    // Generated requests name hosts, so this thread and its children get only a loopback.
    // SAFETY: a new network namespace changes no descriptor table.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
    Ran::of(Command::new("ip").args(["link", "set", "lo", "up"]), b"").ok();

    // With room for one sandbox, generated sizes boot no machines.
    world.configure("[limits]\nsandboxes = 1\n");
    // Debian is out of reach here, so an empty tar stands for it.
    let tar = world.write("base.tar", [0; 1024]);
    let daemon = Daemon::start(&world, &[("CAISSON_BASE_TAR", &tar)]);
    let sandbox = daemon.create(json!({ "name": "it" }));
    sandbox.snapshot(json!({ "name": "it" }));
    let command = sandbox.run(json!({ "shell": "httpd -p 80 -h /etc; echo said" }));
    let known = format!(
        "[parameters]\n'path.id' = 'it'\n'path.cid' = '{}'\n'port' = 80\n'query.path' = '/tmp/it'\n",
        text(&command["id"])
    );
    let examples = if std::env::var_os("CAISSON_TEST_LONG").is_some() { "100" } else { "8" };
    let run = |settings: &str, selection: [&str; 2]| {
        let mut run = world.program(&schemathesis);
        run.arg("--config-file").arg(world.write("schemathesis.toml", settings));
        run.args(["run", &format!("{}/openapi.json", daemon.url), "--checks", CHECKS]);
        run.args(["--header", &format!("Authorization: Bearer {}", daemon.token)]);
        run.args(["--phases", "coverage,fuzzing", "--seed", "1", "--max-examples", examples]);
        let said = Ran::of(run.args(["--request-timeout", "300"]).args(selection), b"").ok();
        println!("{said}");
        assert!(said.contains(" passed"), "{said}");
    };
    run(&known, ["--exclude-name-regex", &format!("{ENDLESS}|{LAST}")]);
    run(&known, ["--include-name-regex", LAST]);
}
