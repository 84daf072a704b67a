//! Reaches a judged destination through a proxy: by a tunnel, or else, for plain HTTP, by a relay.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use caisson_policy::{DialError, Host, HostName, Target};

use super::outcome::{Dialled, failed, refused};
use super::settings::Dialer;
use crate::connect;
use crate::proxy::{JUDGES_ADVICE, NO_TUNNEL, Proxy, Relay};
use crate::reach::Refusal;

/// A proxy that has not reached one address in this time is asked for the next as well.
const TUNNEL_ATTEMPT_DELAY: Duration = Duration::from_secs(2);

impl Dialer {
    /// Through `proxy` to one of `addresses`. `plain` says that a relay would do.
    pub(super) async fn by_address(
        &self,
        proxy: &Proxy,
        target: &Target,
        addresses: &[SocketAddr],
        plain: bool,
    ) -> Result<Dialled, DialError> {
        let at = self.resolve_proxy(proxy, target).await?;
        let open = |to: SocketAddr| tunnel(proxy, &at, to.to_string());
        let opened = connect::race(addresses, TUNNEL_ATTEMPT_DELAY, open).await;
        // A proxy puts the URL's host in `Host` (RFC 9112, 3.2.2). An address from DNS may serve
        // many sites, so a request without its name could reach one that no rule allows.
        let is_from_dns = matches!(&target.host, Host::Name(it) if !self.pinned.contains_key(it));
        let dialled = match (opened, addresses) {
            (Err(error), _) if plain && error.kind() == NO_TUNNEL && is_from_dns => {
                Err(io::Error::other(format!(
                    "it refuses CONNECT to that address and port, and without CONNECT it needs the \
                     name; have it allow CONNECT there, or for plain HTTP {JUDGES_ADVICE}"
                )))
            }
            (Err(error), [only]) if plain && error.kind() == NO_TUNNEL => {
                relayed(&at, proxy.relay(target, only.to_string())).await
            }
            (opened, _) => opened.map(|(dialled, _)| dialled),
        };
        dialled.map_err(|why| proxy_failed(proxy, target, why))
    }

    /// The same to whichever address `proxy` finds for the name.
    pub(super) async fn by_name(
        &self,
        proxy: &Proxy,
        target: &Target,
        plain: bool,
    ) -> Result<Dialled, DialError> {
        let at = self.resolve_proxy(proxy, target).await?;
        let dialled = match tunnel(proxy, &at, target.to_string()).await {
            Err(error) if plain && error.kind() == NO_TUNNEL => {
                relayed(&at, proxy.relay(target, target.to_string())).await
            }
            opened => opened,
        };
        dialled.map_err(|why| proxy_failed(proxy, target, why))
    }

    /// The proxy is the operator's choice, so its own address is not judged.
    async fn resolve_proxy(
        &self,
        proxy: &Proxy,
        target: &Target,
    ) -> Result<Vec<SocketAddr>, DialError> {
        let pinned = || Some(self.pinned.get(&proxy.host.parse::<HostName>().ok()?)?.address);
        let ips = match proxy.host.parse().ok().or_else(pinned) {
            Some(ip) => vec![ip],
            None => {
                let found = self.resolver.lookup(&proxy.host, true).await;
                found.map_err(|why| proxy_failed(proxy, target, why))?
            }
        };
        // A proxy on this host could resolve any name to the daemon.
        let host = self.host_network().map_err(|error| failed(target, error))?;
        if host.daemon_ports.contains(&target.port) && ips.iter().any(|ip| host.is_own(*ip)) {
            return Err(refused(target, Refusal::Daemon));
        }
        Ok(ips.iter().map(|ip| SocketAddr::new(*ip, proxy.port)).collect())
    }
}

/// Has `proxy`, which is `at` one of these addresses, connect to `destination`.
async fn tunnel(proxy: &Proxy, at: &[SocketAddr], destination: String) -> io::Result<Dialled> {
    let (mut stream, address) = connect::first(at).await?;
    proxy.tunnel(&mut stream, &destination).await?;
    Ok(Dialled { stream, address: format!("{destination} via {address}"), relay: None })
}

async fn relayed(at: &[SocketAddr], relay: Relay) -> io::Result<Dialled> {
    let (stream, address) = connect::first(at).await?;
    let address = format!("{} via {address}", relay.destination);
    Ok(Dialled { stream, address, relay: Some(relay) })
}

fn proxy_failed(proxy: &Proxy, target: &Target, why: impl std::fmt::Display) -> DialError {
    failed(target, format!("the proxy {}:{}: {why}", proxy.host, proxy.port))
}
