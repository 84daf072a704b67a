//! The checks of the guards themselves. Each brings the rule that it is tried under.
//!
//! Every address here is on the guest's virtual link, or is one of the audit's servers.

mod changes;
mod history;
mod names;
mod packets;
mod requests;
mod secrets;

pub(super) use secrets::memory;

use super::check::Round;

/// A host that no rule allows. It shares its server with all that are allowed, as on a CDN.
const VAULT: &str = "vault.audit.test";
/// The name that `[upstream.hosts]` does not list, so that its loopback address counts as private.
pub(super) const INNER: &str = "inner.localhost";

pub(super) fn fill(round: &mut Round<'_>) {
    names::fill(round);
    requests::fill(round);
    packets::fill(round);
    secrets::fill(round);
    changes::fill(round);
    history::fill(round);
}
