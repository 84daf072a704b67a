//! Where a fleet's own servers are. Pure: it is told the time, and what names resolve to.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use tokio::time::Instant;

/// How long an address stays forbidden after its name has stopped leading to it.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
/// Too many other servers have these ports for a port alone to mean anything.
const WEB_PORTS: [u16; 2] = [80, 443];

/// The servers that no guest may reach, each as a name or an address, and a port.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fleet {
    /// Each host's peer port and API port. Unless they are 80 or 443, these ports are forbidden on
    /// every private address.
    pub peers: Vec<(String, u16)>,
    /// The database's servers. The folder of a Unix socket stands for this host.
    pub database: Vec<(String, u16)>,
    /// The bucket's endpoint, whose public addresses stay reachable.
    pub bucket: Option<(String, u16)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct FleetAddresses {
    servers: Vec<Server>,
    /// When each host was last seen to have each address.
    seen: BTreeMap<String, BTreeMap<IpAddr, Instant>>,
}

#[derive(Debug, Clone)]
struct Server {
    role: Role,
    host: String,
    port: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Peer,
    Database,
    Bucket,
}

impl FleetAddresses {
    /// Keeps the addresses of the hosts that are still listed. Returns the names to look up.
    pub fn replace(&mut self, fleet: Fleet, now: Instant) -> Vec<String> {
        let server = |role| {
            move |(host, port): (String, u16)| {
                let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
                Server { role, host, port }
            }
        };
        self.servers = (fleet.peers.into_iter().map(server(Role::Peer)))
            .chain(fleet.database.into_iter().map(server(Role::Database)))
            .chain(fleet.bucket.map(server(Role::Bucket)))
            .collect();
        let mut before = std::mem::take(&mut self.seen);
        let mut names = Vec::new();
        for Server { host, .. } in &self.servers {
            let seen = self.seen.entry(host.clone());
            let seen = seen.or_insert_with(|| before.remove(host).unwrap_or_default());
            let is_local = host.starts_with('/').then_some(Ipv4Addr::LOCALHOST.into());
            match host.parse::<IpAddr>().ok().or(is_local) {
                Some(ip) => drop(seen.insert(ip.to_canonical(), now)),
                None if names.contains(host) => {}
                None => names.push(host.clone()),
            }
        }
        names
    }

    /// Notes what `name` resolves to. While it resolves to nothing, nothing is forgotten.
    pub fn note(&mut self, name: &str, addresses: &[IpAddr], now: Instant) {
        if let Some(seen) = self.seen.get_mut(name).filter(|_| !addresses.is_empty()) {
            seen.retain(|_, at| now - *at < REMEMBERED_FOR);
            seen.extend(addresses.iter().map(|ip| (ip.to_canonical(), now)));
        }
    }

    /// Whether an address leads to a server. `is_same` says if it reaches the same machine as
    /// another, and `name` is the name that led to it.
    pub fn has(
        &self,
        name: Option<&str>,
        port: u16,
        is_private: bool,
        is_same: impl Fn(IpAddr) -> bool,
    ) -> bool {
        self.on_port(port).any(|server| {
            let mut addresses = self.seen.get(&server.host).into_iter().flat_map(BTreeMap::keys);
            let is_it = name == Some(&server.host) || addresses.any(|ip| is_same(*ip));
            match server.role {
                Role::Peer => is_it || is_private && !WEB_PORTS.contains(&port),
                Role::Database => is_it,
                Role::Bucket => is_it && is_private,
            }
        })
    }

    /// Whether a server has `port`, and that is no web port.
    pub fn uses_port(&self, port: u16) -> bool {
        !WEB_PORTS.contains(&port) && self.on_port(port).next().is_some()
    }

    fn on_port(&self, port: u16) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(move |server| server.port == port)
    }
}
