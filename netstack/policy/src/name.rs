//! Names and addresses, each with one spelling, so that comparing them is comparing bytes.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::PolicyError;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A DNS name in lower-case ASCII, with no trailing dot. No resolver reads it as an address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl HostName {
    /// Reads a name as it travels in DNS, TLS and HTTP, where it is always ASCII.
    pub fn from_ascii(text: &str) -> Result<Self, PolicyError> {
        let name = text.strip_suffix('.').unwrap_or(text);
        match flaw(name) {
            None => Ok(Self(name.to_ascii_lowercase())),
            Some(flaw) => Err(PolicyError::new(format!(
                "`{}` is not a host name: {flaw}",
                crate::text::shown(text)
            ))),
        }
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The names above this one, nearest first: `b.c` and `c` for `a.b.c`.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('.').map(|(dot, _)| &self.0[dot + 1..])
    }
}

fn flaw(name: &str) -> Option<&'static str> {
    let last = name.rsplit('.').next().unwrap_or(name).to_ascii_lowercase();
    // `inet_aton` reads `2130706433`, `127.1` and `0x7f.0x1` as addresses.
    let numeric = match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    };
    if name.is_empty() {
        Some("it is empty")
    } else if name.len() > MAX_NAME {
        Some("it is longer than 253 characters")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        Some("a name holds only letters, digits, `-`, `_` and dots")
    } else if name.split('.').any(|label| label.is_empty() || label.len() > MAX_LABEL) {
        Some("each part between dots has 1 to 63 characters")
    } else if numeric {
        Some("it ends in a number, as only an address does")
    } else {
        None
    }
}

impl FromStr for HostName {
    type Err = PolicyError;

    /// With the feature `authoring`, an international name becomes its `xn--` form.
    fn from_str(text: &str) -> Result<Self, PolicyError> {
        #[cfg(feature = "authoring")]
        if !text.is_ascii()
            && text.len() <= 4 * MAX_NAME
            && let Ok(ascii) = idna::domain_to_ascii(text)
        {
            return Self::from_ascii(&ascii);
        }
        Self::from_ascii(text)
    }
}

impl TryFrom<String> for HostName {
    type Error = PolicyError;

    fn try_from(text: String) -> Result<Self, PolicyError> {
        text.parse()
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What a guest asked to reach.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Host {
    /// A name, which the host resolves.
    Name(HostName),
    /// An address, which only a rule that names it allows.
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = PolicyError;

    /// An IPv6 address may be in brackets. An IPv4-mapped one becomes its IPv4 address.
    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let address = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) => inner.parse().map(IpAddr::V6),
            None => text.parse(),
        };
        match address {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => text.parse().map(Self::Name),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = PolicyError;

    fn try_from(text: String) -> Result<Self, PolicyError> {
        text.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// A host and a TCP port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The host.
    pub host: Host,
    /// The port.
    pub port: u16,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}
