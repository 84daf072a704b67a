//! What the daemon stores of a sandbox, and for how long.

mod budgets;
mod folder;
mod owners;

use caisson_guest_tests::Sandbox;
use serde_json::json;

/// How many of `tries` requests for `url` were answered with success.
fn fetched(sandbox: &Sandbox, url: &str, tries: usize) -> usize {
    let line =
        format!("for n in $(seq {tries}); do wget -q -O /dev/null {url} && echo; done; true");
    let ran = sandbox.run(json!({ "shell": line }));
    assert_eq!(ran["exit_code"], 0, "{ran:#}");
    caisson_guest_tests::text(&ran["stdout"]).len()
}
