//! Helps people write a policy: files, grants, and advice. None of it runs in a VMM.
//!
//! Nothing here can allow what the rules it writes do not: a grant is expanded to plain rules, and
//! only those are enforced.

mod admission;
mod ask;
mod change;
mod check;
mod compiled;
mod explain;
mod file;
mod grants;
mod learn;
mod limits;
mod named;
mod remedy;
mod shadows;
mod sigv4;
pub(crate) mod spec;
mod spelling;
mod subject;
mod url;

pub use admission::check_addition;
pub use ask::MAX_ASK_SECONDS;
pub use change::PolicyChange;
pub use check::{Finding, Level, check};
pub use explain::{Body, Explanation, explain, explain_body};
pub use file::{DecodedText, decode_text};
pub use grants::{Expansion, Grants, Registries, Registry, Site, expand};
pub use learn::{Learned, Refused, learn, learn_under};
pub use remedy::remedy;
pub use sigv4::SigningPermit;
#[cfg(feature = "schema")]
pub use spec::forms::{GrantOrTool, RuleOrHost};
pub use spec::{
    GrantSpec, GraphqlSpec, JsonTest, McpKind, McpSpec, REGISTRY_SECRET_PREFIX, is_git_ref,
    matches_stars,
};
pub use spelling::nearest;
pub use subject::Subject;

use std::net::IpAddr;

/// The position of the grant that a rule with this label was expanded from.
fn grant_index(label: &str) -> Option<usize> {
    label.strip_prefix("grants[")?.strip_suffix(']')?.parse().ok()
}

/// Whether `address` is plainly not a public one. This is for advice: the dialer has the last word.
fn looks_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let shared = matches!(v4.octets(), [100, 64..128, ..]);
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || shared
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}

/// Whether a guest takes `host` to mean itself, so that its traffic never comes to the gateway.
fn is_guest_loopback(host: &crate::Host) -> bool {
    match host {
        crate::Host::Name(name) => name.as_str().rsplit('.').next() == Some("localhost"),
        crate::Host::Address(address) => address.is_loopback() || address.is_unspecified(),
    }
}
