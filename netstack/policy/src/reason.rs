//! Why something was refused or failed, in words that programs may rely on.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! reasons {
    ($($(#[$attribute:meta])* $variant:ident = $word:literal,)*) => {
        /// A stable word for a denial or a failure.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(utoipa::ToSchema), schema(rename_all = "snake_case"))]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$attribute])* #[serde(rename = $word)] $variant,)*
        }

        impl Reason {
            /// The word, as it appears in the trace and in `Caisson-Denied`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }
    };
}

reasons! {
    /// No rule allows the name, or a `deny` rule names it.
    HostNotAllowed = "host_not_allowed",
    /// The host is allowed, but not on this port.
    PortNotAllowed = "port_not_allowed",
    /// The method is not allowed there.
    MethodNotAllowed = "method_not_allowed",
    /// The path is not allowed, or servers would not agree on what it names.
    PathNotAllowed = "path_not_allowed",
    /// A parameter of the query has a value that the rule does not list.
    QueryNotAllowed = "query_not_allowed",
    /// The body is longer than the rule's `max_body`, or too large to be judged.
    BodyTooLarge = "body_too_large",
    /// The body fails the rule's `json`, `mcp` or `graphql`, or two parsers could read it differently.
    BodyNotAllowed = "body_not_allowed",
    /// A git push would delete a ref, or write one that the rule does not list.
    PushNotAllowed = "push_not_allowed",
    /// The request asks to change protocol, and its rule does not say `websocket`.
    UpgradeNotAllowed = "upgrade_not_allowed",
    /// The rule injects a secret, and the request came without TLS.
    TlsRequired = "tls_required",
    /// The rule signs for AWS, and the request is of a kind that is never signed.
    SigningRefused = "signing_refused",
    /// Not TCP, or not what the rule's mode carries.
    ProtocolNotAllowed = "protocol_not_allowed",
    /// The guest used an address that it was not given and that no rule names.
    DirectAddress = "direct_address",
    /// The name looked up, the TLS server name and the request's host do not agree.
    NameMismatch = "name_mismatch",
    /// The upstream's address is not public, and the rule does not say `private`.
    PrivateAddress = "private_address",
    /// The upstream's address is one that no rule can open.
    ForbiddenAddress = "forbidden_address",
    /// Only a rule that taint has closed would allow it.
    Tainted = "tainted",
    /// Its rule says `ask`, and the answer was no, or none came in time.
    NotApproved = "not_approved",
    /// The sandbox's budget, or the rule's, is used up.
    BudgetSpent = "budget_spent",
    /// The request's rule became stricter before all of the request was sent.
    RuleChanged = "rule_changed",
    /// The request is malformed, or two parsers could read it differently.
    BadRequest = "bad_request",
    /// One of the gateway's limits was reached.
    Limit = "limit",
    /// The guest's TLS handshake failed, as when a client does not trust the sandbox's CA.
    HandshakeFailed = "handshake_failed",
    /// The secret to inject is missing, its token cannot be had, or no header can hold it.
    SecretUnavailable = "secret_unavailable",
    /// The upstream's name has no address.
    UpstreamUnresolved = "upstream_unresolved",
    /// The upstream, or the proxy before it, took no connection.
    UpstreamUnreachable = "upstream_unreachable",
    /// The upstream took too long.
    UpstreamTimeout = "upstream_timeout",
    /// The upstream's certificate is not valid for its name.
    UpstreamCertificate = "upstream_certificate",
    /// The upstream broke the protocol or the connection.
    UpstreamFailed = "upstream_failed",
    /// No daemon is running to dial, sign or lease.
    DaemonUnavailable = "daemon_unavailable",
    /// A word from a newer version.
    #[serde(other)]
    Other = "other",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The policy's refusal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail} ({reason})")]
pub struct Denial {
    /// Why, for a program.
    pub reason: Reason,
    /// What was refused and how to allow it: one line of printable ASCII, of bounded length.
    pub detail: String,
    /// The rule that refused, or that came nearest to allowing it.
    pub rule: Option<String>,
}

/// Why the daemon made no connection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct DialError {
    /// Why, for a program.
    pub reason: Reason,
    /// The same for a person.
    pub message: String,
}

impl From<Denial> for DialError {
    fn from(denial: Denial) -> Self {
        Self { reason: denial.reason, message: denial.detail }
    }
}
