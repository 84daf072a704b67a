//! Decides whether an address may be dialled. Pure: it is told what the host's addresses are.
//!
//! The ranges are those that IANA's special-purpose registries mark as not globally reachable.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use ipnet::{Ipv4Net, Ipv6Net};

use crate::fleet::FleetAddresses;

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(a: u16, b: u16, c: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), prefix)
}

const NOT_GLOBAL_V4: [Ipv4Net; 14] = [
    v4(0, 0, 0, 0, 8),
    v4(10, 0, 0, 0, 8),
    v4(100, 64, 0, 0, 10),
    v4(127, 0, 0, 0, 8),
    // Azure's platform endpoint looks global, but each machine has its own.
    v4(168, 63, 129, 16, 32),
    v4(172, 16, 0, 0, 12),
    v4(192, 0, 0, 0, 24),
    v4(192, 0, 2, 0, 24),
    v4(192, 88, 99, 0, 24),
    v4(192, 168, 0, 0, 16),
    v4(198, 18, 0, 0, 15),
    v4(198, 51, 100, 0, 24),
    v4(203, 0, 113, 0, 24),
    v4(224, 0, 0, 0, 3),
];
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 0, 3);
/// Within [`GLOBAL_V6`]: protocol assignments (Teredo among them) and documentation.
const NOT_GLOBAL_V6: [Ipv6Net; 3] =
    [v6(0x2001, 0, 0, 23), v6(0x2001, 0xdb8, 0, 32), v6(0x3fff, 0, 0, 20)];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 0, 96);

/// Metadata services that lie outside the link-local ranges: Alibaba's, Amazon's and Google's.
const METADATA: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// An address that may be dialled. Only [`HostNetwork::judge`] makes one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct AllowedAddress(SocketAddr);

impl AllowedAddress {
    pub(crate) fn address(self) -> SocketAddr {
        self.0
    }

    /// The address, and the IPv4 address that it stands for, if any.
    pub(crate) fn forms(self) -> impl Iterator<Item = SocketAddr> {
        let inner = embedded_ipv4(self.0.ip()).map(|ip| SocketAddr::new(ip.into(), self.0.port()));
        [self.0].into_iter().chain(inner)
    }
}

/// Why an address may not be dialled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("a link-local or metadata address, which no rule can allow")]
    LinkLocal,
    #[error("the daemon's own port, which no rule can allow")]
    Daemon,
    #[error("a host, the database or the bucket of caisson's fleet, which no rule can allow")]
    Fleet,
    #[error("an address of the host itself; if that is meant, set `private = true` on its rule")]
    Own,
    #[error("not a public address; if that is meant, set `private = true` on its rule")]
    NotGlobal,
}

/// What the decision needs to know of the host.
#[derive(Debug, Default)]
pub(crate) struct HostNetwork {
    /// The addresses of its interfaces.
    pub(crate) own: Vec<IpAddr>,
    /// The ports that the daemon listens on.
    pub(crate) daemon_ports: Vec<u16>,
    pub(crate) fleet: Arc<FleetAddresses>,
}

impl HostNetwork {
    /// Judges `address`, and the IPv4 address that it stands for, if any. `name` led to it.
    pub(crate) fn judge(
        &self,
        name: Option<&str>,
        address: SocketAddr,
        private: bool,
    ) -> Result<AllowedAddress, Refusal> {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let forms = [Some(ip), embedded_ipv4(ip).map(IpAddr::V4)];
        let any = |test: &dyn Fn(IpAddr) -> bool| forms.into_iter().flatten().any(test);
        let own = any(&|ip| self.is_own(ip));
        let is_global = !any(&|ip| !is_global(ip));
        // A server may listen on all of its machine's addresses. Through a proxy, the unspecified
        // address is the proxy's machine, which may be any.
        let is_same = |server: IpAddr| {
            any(&|ip| ip == server || ip.is_unspecified()) || own && self.is_own(server)
        };
        if any(&is_link_local) {
            Err(Refusal::LinkLocal)
        } else if own && self.daemon_ports.contains(&port) {
            Err(Refusal::Daemon)
        } else if self.fleet.has(name, port, own || !is_global, is_same) {
            Err(Refusal::Fleet)
        } else if own && !private {
            Err(Refusal::Own)
        } else if !is_global && !private {
            Err(Refusal::NotGlobal)
        } else {
            Ok(AllowedAddress(SocketAddr::new(ip, port)))
        }
    }

    /// Linux takes the unspecified address to mean this machine.
    pub(crate) fn is_own(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || ip.is_unspecified() || self.own.contains(&ip)
    }
}

/// The IPv4 address to which a translator or a tunnel would take packets for `ip`.
fn embedded_ipv4(ip: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(ip) = ip else { return None };
    let join = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match ip.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => None,
        // IPv4-compatible, IPv4-translated, NAT64 and its local prefix, and 6to4.
        [0, 0, 0, 0, 0 | 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0 | 1, _, _, _, high, low]
        | [0x2002, high, low, ..] => Some(join(high, low)),
        // Teredo.
        [0x2001, 0, .., high, low] => Some(join(!high, !low)),
        _ => None,
    }
}

fn is_link_local(ip: IpAddr) -> bool {
    METADATA.contains(&ip)
        || match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
}

fn is_global(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !NOT_GLOBAL_V4.iter().any(|range| range.contains(&ip)),
        IpAddr::V6(ip) if NAT64.contains(&ip) => true,
        IpAddr::V6(ip) => {
            GLOBAL_V6.contains(&ip) && !NOT_GLOBAL_V6.iter().any(|range| range.contains(&ip))
        }
    }
}

#[cfg(test)]
mod tests;
