//! What the guest tests share: a data folder, the daemon, a sandbox's routes, and a fleet.

#![allow(clippy::unwrap_used, clippy::panic, clippy::expect_used, reason = "only tests use this")]

mod daemon;
mod fleet;
mod image;
mod mount;
mod sandbox;
mod terminal;
mod world;

use std::time::{Duration, Instant};

pub use daemon::{Daemon, Reply};
pub use fleet::{Fleet, Host, HostSetup, Upstream, take_over};
pub use mount::{Mount, Stall};
pub use sandbox::{Sandbox, program_tar};
use serde_json::Value;
pub use terminal::Terminal;
pub use world::{Ran, World, binary, debian_tar, files_holding, root};

/// Longer than anything takes on a slow and busy machine.
pub const DEADLINE: Duration = Duration::from_secs(600);

/// `short` under `make test`, and `long` under `make test-long`.
pub fn length<T>(short: T, long: T) -> T {
    if std::env::var_os("CAISSON_TEST_LONG").is_some() { long } else { short }
}

/// A generator with the seed in `CAISSON_TEST_SEED`. Without one, the short form of a test has a
/// fixed seed and the long form a new one. A test that fails shows its seed.
pub fn seeded() -> fastrand::Rng {
    let given = std::env::var("CAISSON_TEST_SEED").ok();
    let given = given.map(|seed| seed.parse().expect("CAISSON_TEST_SEED must be a number"));
    let seed = given.unwrap_or_else(|| length(1, fastrand::u64(..)));
    println!("CAISSON_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Waits until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Waits until `holds`.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// A JSON string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// The `items` of a list.
#[track_caller]
pub fn items(list: &Value) -> Vec<Value> {
    list["items"].as_array().unwrap_or_else(|| panic!("{list} is not a list")).clone()
}

/// A line of a process's status, in KiB.
pub fn memory_kib(process: i32, key: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
