//! Compares sets of hosts, and says how to write one that is written wrongly.

use crate::text::shown;
use crate::{HostPattern, Hosts, PolicyError};

impl HostPattern {
    /// Whether every name of `other` is in the set.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (_, Self::Exact(name)) => self.matches(name),
            (Self::Below(own), Self::Below(name)) => own == name || self.matches(name),
            _ => false,
        }
    }
}

impl Hosts {
    /// Whether every host of `other` is in the set.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Names(own), Self::Names(other)) => own.covers(other),
            (Self::Addresses(own), Self::Addresses(other)) => own.contains(other),
            _ => false,
        }
    }
}

/// Refuses the usual slips in a pattern. `name` is `text` without its `*.`.
pub(crate) fn advise(text: &str, name: &str) -> Result<(), PolicyError> {
    let advice = if let Some((_, rest)) = text.split_once("://") {
        // Only the host is repeated: a URL may hold a password.
        let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
        let host = authority.rsplit('@').next().unwrap_or(authority);
        let host = shown(host.split(':').next().unwrap_or(host));
        return Err(PolicyError::new(format!(
            "this is a URL, where a host belongs; write `{host}` \
                 (a rule takes a port in `ports` and a path in `paths`)"
        )));
    } else if name.contains('*') {
        "a `*` stands only for the whole start of a name, as in `*.example.com`".to_owned()
    } else if let Some(rest) = text.strip_prefix('.') {
        format!("write `*.{}` for its subdomains", shown(rest))
    } else if name.contains([':', '/']) {
        "write the name alone (a rule takes a port in `ports` and a path in `paths`)".to_owned()
    } else {
        return Ok(());
    };
    Err(PolicyError::new(format!("`{}` is not a host name: {advice}", shown(text))))
}
