//! How a dial ends.

use caisson_policy::{DialError, Reason, Target};
use tokio::net::TcpStream;

use crate::proxy::Relay;
use crate::reach::Refusal;

pub(super) struct Dialled {
    pub(super) stream: TcpStream,
    pub(super) address: String,
    /// If set, `stream` ends at a proxy, and only this may write to it.
    pub(super) relay: Option<Relay>,
}

pub(super) fn failed(target: &Target, why: impl std::fmt::Display) -> DialError {
    let message = format!("cannot reach {target}: {why}");
    DialError { reason: Reason::UpstreamUnreachable, message }
}

/// The guest reads this, so it does not say which inner address the name has.
pub(super) fn refused(target: &Target, why: Refusal) -> DialError {
    let reason = match why {
        Refusal::LinkLocal | Refusal::Daemon | Refusal::Fleet => Reason::ForbiddenAddress,
        Refusal::Own | Refusal::NotGlobal => Reason::PrivateAddress,
    };
    DialError { reason, message: format!("{target} is {why}") }
}
