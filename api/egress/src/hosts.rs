//! One entry of `[upstream.hosts]`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The ports of an entry that names none, for those who may not reach private addresses.
const WEB_PORTS: [u16; 2] = [80, 443];

/// Where a listed name leads: `"ADDRESS"`, `"ADDRESS:PORT"` or `{ address, ports }`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "RawHostEntry")]
pub struct HostEntry {
    pub(crate) address: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    ports: Option<Vec<u16>>,
}

impl HostEntry {
    /// The ports that may be dialled, if not all may. `trusted` says that the operator chose the port.
    pub(crate) fn ports(&self, trusted: bool) -> Option<&[u16]> {
        self.ports.as_deref().or((!trusted).then_some(&WEB_PORTS))
    }
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected \"ADDRESS\", \"ADDRESS:PORT\" or { address = \"ADDRESS\", ports = [PORT] }, \
                 with ports from 1 to 65535, under a name in quotes"
)]
enum RawHostEntry {
    Short(String),
    Table { address: IpAddr, ports: Option<Vec<NonZeroU16>> },
}

impl TryFrom<RawHostEntry> for HostEntry {
    type Error = &'static str;

    fn try_from(raw: RawHostEntry) -> Result<Self, Self::Error> {
        match raw {
            RawHostEntry::Short(text) => text.parse(),
            RawHostEntry::Table { ports: Some(ports), .. } if ports.is_empty() => {
                Err("`ports` is empty; list some, or remove the entry")
            }
            RawHostEntry::Table { address, ports } => {
                let ports = ports.map(|ports| ports.into_iter().map(u16::from).collect());
                Ok(Self { address, ports })
            }
        }
    }
}

impl FromStr for HostEntry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.trim().parse::<IpAddr>(), text.trim().parse::<SocketAddr>()) {
            (Ok(address), _) => Ok(address.into()),
            (_, Ok(both)) if both.port() != 0 => {
                Ok(Self { address: both.ip(), ports: Some(vec![both.port()]) })
            }
            _ => Err("write an IP address, with a port if you like, as in \"127.0.0.1:9200\""),
        }
    }
}

macro_rules! from_address {
    ($($type:ty),*) => {$(
        impl From<$type> for HostEntry {
            fn from(address: $type) -> Self {
                Self { address: address.into(), ports: None }
            }
        }
    )*};
}
from_address!(IpAddr, Ipv4Addr, Ipv6Addr);
