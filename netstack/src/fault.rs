//! Why an attempt ended badly: refused by us, or allowed and then failed.

use caisson_policy::{Denial, DialError, Reason, Verdict};

use crate::Unavailable;

/// Its text reaches the guest and the trace, so it never quotes a secret or a response.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{detail} ({reason})")]
pub(crate) struct Fault {
    pub verdict: Verdict,
    pub reason: Reason,
    pub detail: String,
    pub rule: Option<String>,
}

impl Fault {
    pub fn denied(reason: Reason, detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Deny, reason, detail: detail.into(), rule: None }
    }

    pub fn failed(reason: Reason, detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Allow, reason, detail: detail.into(), rule: None }
    }

    pub fn limit(most: usize, of: &str) -> Self {
        Self::denied(Reason::Limit, format!("a sandbox may have at most {most} {of}"))
    }

    /// A failure of the upstream, told by the innermost cause of `error`.
    pub fn upstream(what: impl std::fmt::Display, error: &dyn std::error::Error) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last();
        Self::failed(Reason::UpstreamFailed, format!("{what}: {}", cause.unwrap_or(error)))
    }
}

impl From<Denial> for Fault {
    fn from(Denial { reason, detail, rule }: Denial) -> Self {
        Self { verdict: Verdict::Deny, reason, detail, rule }
    }
}

impl From<DialError> for Fault {
    fn from(DialError { reason, message }: DialError) -> Self {
        match reason {
            Reason::UpstreamUnresolved
            | Reason::UpstreamUnreachable
            | Reason::UpstreamTimeout
            | Reason::UpstreamCertificate
            | Reason::UpstreamFailed
            | Reason::SecretUnavailable
            | Reason::DaemonUnavailable
            | Reason::Other => Self::failed(reason, message),
            _ => Self::denied(reason, message),
        }
    }
}

impl From<Unavailable> for Fault {
    fn from(Unavailable(cause): Unavailable) -> Self {
        Self::failed(
            Reason::DaemonUnavailable,
            format!("caisson's daemon cannot help now: {cause}"),
        )
    }
}
