//! The sets of hosts that a rule or a secret can name.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use crate::{Host, HostName, PolicyError};

/// A set of names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum HostPattern {
    /// `example.com`: that name alone.
    Exact(HostName),
    /// `*.example.com`: every name below it, at any depth, but not the name itself.
    Below(HostName),
    /// `*`: every name.
    Any,
}

impl HostPattern {
    /// Whether `name` is in the set.
    pub fn matches(&self, name: &HostName) -> bool {
        match self {
            Self::Exact(own) => own == name,
            Self::Below(own) => name.parents().any(|parent| parent == own.as_str()),
            Self::Any => true,
        }
    }
}

impl FromStr for HostPattern {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let text = text.trim();
        if text == "*" {
            return Ok(Self::Any);
        }
        let below = text.strip_prefix("*.");
        let name = below.unwrap_or(text);
        #[cfg(feature = "authoring")]
        crate::authoring::spec::advise(text, name)?;
        name.parse().map(if below.is_some() { Self::Below } else { Self::Exact })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => name.fmt(f),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::Any => f.write_str("*"),
        }
    }
}

/// What a rule's `host` names. Names never cover an address, nor a range a name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Hosts {
    /// A name or a wildcard.
    Names(HostPattern),
    /// An address or a CIDR range.
    Addresses(IpNet),
}

impl From<Host> for Hosts {
    fn from(host: Host) -> Self {
        match host {
            Host::Name(name) => Self::Names(HostPattern::Exact(name)),
            Host::Address(address) => Self::Addresses(address.to_canonical().into()),
        }
    }
}

impl FromStr for Hosts {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let text = text.trim();
        if let Ok(address @ Host::Address(_)) = text.parse() {
            return Ok(address.into());
        }
        match text.parse::<IpNet>() {
            Ok(range) if range == range.trunc() => Ok(Self::Addresses(unmapped(range))),
            Ok(range) => Err(PolicyError::new(format!(
                "`{range}` is neither one address nor a range; write `{}` or `{}`",
                range.addr(),
                range.trunc()
            ))),
            Err(_) => text.parse().map(Self::Names),
        }
    }
}

/// Addresses are judged in their IPv4 form, so a range of IPv4-mapped ones must have it too.
fn unmapped(range: IpNet) -> IpNet {
    match (range.addr().to_canonical(), range.prefix_len().checked_sub(96)) {
        (IpAddr::V4(address), Some(bits)) => Ipv4Net::new(address, bits).map_or(range, IpNet::V4),
        _ => range,
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Names(names) => names.fmt(f),
            Self::Addresses(one) if one.prefix_len() == one.max_prefix_len() => one.addr().fmt(f),
            Self::Addresses(range) => range.fmt(f),
        }
    }
}

macro_rules! written_as_text {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = PolicyError;

            fn try_from(text: String) -> Result<Self, PolicyError> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    )*};
}
written_as_text!(HostPattern, Hosts);
