//! Secrets that make tokens or signatures, and secrets that keys share.

mod aws;
mod oauth;
mod shared;

use caisson_guest_tests::{Daemon, Sandbox, text};
use serde_json::{Value, json};

fn is_long() -> bool {
    std::env::var_os("CAISSON_TEST_LONG").is_some()
}

/// A sandbox with a real curl.
fn with_curl(daemon: &Daemon, rules: Value) -> Sandbox<'_> {
    daemon.create(json!({ "snapshot": "curl", "policy": { "allow": rules } }))
}

/// The body, and then the status on a line of its own.
fn curl(sandbox: &Sandbox, arguments: &str) -> String {
    let line = format!("curl -sS -w '\\n%{{http_code}}' {arguments}");
    text(&sandbox.run(json!({ "shell": line }))["stdout"]).into()
}

#[track_caller]
fn assert_answer(answer: &str, status: u16, words: &[&str]) {
    assert!(answer.ends_with(&format!("\n{status}")), "{status} in {answer}");
    assert!(words.iter().all(|word| answer.contains(word)), "{words:?} in {answer}");
}
