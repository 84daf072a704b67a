//! Holds the command line and the HTTP API to their pinned descriptions. An addition passes, and a
//! break fails. `CAISSON_PIN=1` writes the descriptions anew, for review.

#![allow(clippy::unwrap_used)]

mod help;
mod openapi;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// What an interface gives its callers, and what it asks of them.
#[derive(Default)]
struct Contract {
    /// None of these may go.
    offers: BTreeSet<String>,
    /// Each with the offer to which it belongs. Only a new offer may bring a new one.
    demands: BTreeSet<(String, String)>,
}

impl Contract {
    /// What a caller of this contract would miss in `new`.
    fn breaks(&self, new: &Self) -> Vec<String> {
        let gone = self.offers.difference(&new.offers).map(|offer| format!("gone: {offer}"));
        let added = new.demands.difference(&self.demands);
        let added = added.filter(|(offer, _)| self.offers.contains(offer));
        gone.chain(added.map(|(offer, demand)| format!("new: {offer} {demand}"))).collect()
    }
}

/// Fails if `current` breaks what the file `name` describes.
fn assert_kept(name: &str, current: &str, read: fn(&str) -> Contract) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/contracts").join(name);
    if std::env::var_os("CAISSON_PIN").is_some() {
        fs::write(&path, current).unwrap();
    }
    let breaks = read(&fs::read_to_string(&path).unwrap()).breaks(&read(current));
    assert!(breaks.is_empty(), "this breaks {name}; see CONTRIBUTING.md:\n{}", breaks.join("\n"));
}
