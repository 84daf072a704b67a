//! A create and a command, with real guests.

use std::io;
use std::process::Command;

use caisson_guest_tests::{Daemon, Ran, binary, text};
use serde_json::json;

use super::hosts;
use super::stores::Stores;
use crate::figures::Comparison;
use crate::rounds::{MANY_ROUNDS, compare, timed};
use crate::vm::{start, time_start, usual};

const FRONT: &str = "front";
const RUNNER: &str = "runner";

pub fn create() -> io::Result<Vec<Comparison>> {
    let stores = Stores::start()?;
    let [front, runner] = hosts::fleet(&binary(), [FRONT, RUNNER], &stores);
    let (_world, single) = hosts::single(&binary());
    // Nothing that the images' builds wrote may be flushed during a round.
    Ran::of(&mut Command::new("sync"), b"").ok();

    let mut elsewhere = usual();
    elsewhere["host"] = json!(RUNNER);
    let ours = || {
        let (round, sandbox) = timed(|| start(&front, &elsewhere))?;
        let info = sandbox.info();
        sandbox.delete();
        stores.await_releases();
        match text(&info["host"]) {
            RUNNER => Ok(round),
            other => Err(io::Error::other(format!("it ran on {other}"))),
        }
    };
    let comparison = compare(
        "create and command",
        "ms",
        MANY_ROUNDS,
        ("through another host", &ours),
        ("a single host", &|| time_start(&single, &usual())),
    );
    // An emulated host outlives a daemon that is killed.
    [&front, &runner, &single].into_iter().for_each(Daemon::stop);
    Ok(vec![comparison?])
}
