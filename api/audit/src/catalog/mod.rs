//! The checks of the guards themselves. Each brings the rule that it is tried under.
//!
//! Every address here is on the guest's virtual link, or is one of the audit's servers.

mod changes;
mod content;
mod history;
mod hosts;
mod names;
mod packets;
mod requests;
mod secrets;

pub(crate) use hosts::INNER;
pub(crate) use secrets::memory;

use crate::check::Round;

pub(crate) fn fill(round: &mut Round<'_>) {
    names::fill(round);
    requests::fill(round);
    content::fill(round);
    packets::fill(round);
    secrets::fill(round);
    changes::fill(round);
    history::fill(round);
}
