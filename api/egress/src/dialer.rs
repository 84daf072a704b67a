//! The only code that connects to an upstream on a sandbox's behalf.
//!
//! A dial has two steps. [`Dialer::route`] resolves the name once and judges every address. Then
//! those very addresses are connected to, so a second answer from DNS can change nothing.
//!
//! A proxy is asked for those addresses too. Only one that the operator trusts to judge addresses is
//! given the name, and then a name that this host knows to be private is still refused.

mod route;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use caisson_policy::{Denial, DialError, HostName, Reason, Target};
use tokio::net::TcpStream;
use tokio::time::timeout;

use self::route::{Leave, Route};
use crate::proxy::Proxy;
use crate::reach::{Cleared, Refusal, Surroundings};
use crate::resolver::Resolver;
use crate::roots::Roots;
use crate::{ConfigError, HostEntry, StandIn, UpstreamConfig, connect};

/// The longest that a dial takes, from the lookup to the proxy's answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// A proxy that has not reached one address in this time is asked for the next as well.
const TUNNEL_HEAD_START: Duration = Duration::from_secs(2);

/// Resolves, judges and connects. One serves all sandboxes.
pub struct Dialer {
    pinned: BTreeMap<HostName, HostEntry>,
    /// An unusable `HTTPS_PROXY` fails the dials that need it, not sandboxes that need no network.
    proxy: Option<Result<Proxy, String>>,
    /// Loopback means this host, so only a proxy that the operator put on it is asked for that.
    proxy_serves_loopback: bool,
    proxy_judges_addresses: bool,
    no_proxy: String,
    daemon_ports: Mutex<Vec<u16>>,
    resolver: Resolver,
    roots: Roots,
    patience: Duration,
    stand_in: Option<StandIn>,
}

impl Dialer {
    /// A dialer for `config` and this process's `HTTPS_PROXY`, `NO_PROXY` and `SSL_CERT_FILE`.
    pub fn new(config: &UpstreamConfig) -> Result<Self, ConfigError> {
        Self::with_environment(config, |name| std::env::var(name).ok())
    }

    /// The same, with the variables taken from `environment`.
    pub fn with_environment(
        config: &UpstreamConfig,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let set = |name: &str| environment(name).filter(|value| !value.trim().is_empty());
        let either_case = |name: &str| set(name).or_else(|| set(&name.to_ascii_lowercase()));
        let configured = config.proxy.as_deref().map(Proxy::parse);
        let configured = configured.transpose().map_err(ConfigError::Proxy)?;
        Ok(Self {
            pinned: config.hosts.clone(),
            proxy_serves_loopback: configured.as_ref().is_some_and(Proxy::is_on_loopback),
            proxy: configured.map(Ok).or_else(|| Some(Proxy::parse(&either_case("HTTPS_PROXY")?))),
            proxy_judges_addresses: config.proxy_judges_addresses,
            no_proxy: either_case("NO_PROXY").unwrap_or_default(),
            daemon_ports: Mutex::default(),
            resolver: Resolver::new("/etc/hosts".into(), "/etc/resolv.conf".into()),
            roots: Roots::new(&config.ca_files, set("SSL_CERT_FILE").map(Into::into))?,
            patience: DIAL_TIMEOUT,
            stand_in: None,
        })
    }

    /// A dialer that judges as any other, but uses no resolver and no proxy, and connects to
    /// nothing but `stand_in`.
    pub fn confined(config: &UpstreamConfig, stand_in: StandIn) -> Result<Self, ConfigError> {
        let direct = UpstreamConfig { proxy: None, ..config.clone() };
        Ok(Self { stand_in: Some(stand_in), ..Self::with_environment(&direct, |_| None)? })
    }

    /// Makes `port` unreachable on each of the host's own addresses, whatever a rule says.
    pub fn forbid_port(&self, port: u16) {
        self.daemon_ports.lock().unwrap_or_else(PoisonError::into_inner).push(port);
    }

    /// The certificates that upstreams are verified against, in DER.
    pub fn roots(&self) -> Arc<Vec<Vec<u8>>> {
        Arc::clone(self.roots.all())
    }

    /// A TLS client that trusts [`Self::roots`] and offers no ALPN, for the daemon's own requests.
    pub fn tls_config(&self) -> Arc<rustls::ClientConfig> {
        Arc::clone(self.roots.tls_config())
    }

    /// Connects to `target`, and says which address was dialled, as `ADDRESS` or `ADDRESS via
    /// PROXY`. Without `private`, that must be a public one, unless the operator listed the name.
    pub async fn dial(
        &self,
        target: &Target,
        private: bool,
    ) -> Result<(TcpStream, String), DialError> {
        self.dial_unless(target, private, |_| Ok(())).await
    }

    /// The same, but `veto` sees each address before any packet goes to it. This is how a policy's
    /// `deny` ranges bind the names that resolve into them.
    pub async fn dial_unless(
        &self,
        target: &Target,
        private: bool,
        veto: impl Fn(SocketAddr) -> Result<(), Denial>,
    ) -> Result<(TcpStream, String), DialError> {
        self.connect(target, Leave { private, by_operator: true }, veto).await
    }

    /// The same for a sandbox or a pull that a key owns. A listed name whose entry names no ports
    /// leads it only to 80 and 443, unless it has `private`, which only the operator can give.
    pub async fn dial_for_key(
        &self,
        target: &Target,
        private: bool,
        veto: impl Fn(SocketAddr) -> Result<(), Denial>,
    ) -> Result<(TcpStream, String), DialError> {
        self.connect(target, Leave { private, by_operator: private }, veto).await
    }

    async fn connect(
        &self,
        target: &Target,
        leave: Leave,
        veto: impl Fn(SocketAddr) -> Result<(), Denial>,
    ) -> Result<(TcpStream, String), DialError> {
        self.stand_in.iter().for_each(|stand_in| stand_in.note(target));
        let addresses = |cleared: Vec<Cleared>| -> Vec<_> {
            match &self.stand_in {
                Some(stand_in) => vec![stand_in.address()],
                None => cleared.into_iter().map(Cleared::address).collect(),
            }
        };
        let dial = async {
            match self.route(target, leave, veto).await? {
                Route::Direct(cleared) => {
                    let connected = connect::first(&addresses(cleared)).await;
                    let (stream, address) = connected.map_err(|error| failed(target, error))?;
                    Ok((stream, address.to_string()))
                }
                Route::Tunnel(proxy, cleared) => {
                    let at = self.locate(proxy, target).await?;
                    let open = |to: SocketAddr| tunnel(proxy, &at, to.to_string());
                    let opened = connect::race(&addresses(cleared), TUNNEL_HEAD_START, open).await;
                    Ok(opened.map_err(|why| proxy_failed(proxy, target, why))?.0)
                }
                Route::TunnelByName(proxy) => {
                    let at = self.locate(proxy, target).await?;
                    let opened = tunnel(proxy, &at, target.to_string()).await;
                    opened.map_err(|why| proxy_failed(proxy, target, why))
                }
            }
        };
        timeout(self.patience, dial).await.unwrap_or_else(|_| {
            let message = format!("cannot reach {target}: no answer in {:?}", self.patience);
            Err(DialError { reason: Reason::UpstreamTimeout, message })
        })
    }

    /// The proxy is the operator's choice, so its own address is not judged.
    async fn locate(&self, proxy: &Proxy, target: &Target) -> Result<Vec<SocketAddr>, DialError> {
        let pinned = || Some(self.pinned.get(&proxy.host.parse::<HostName>().ok()?)?.address);
        let ips = match proxy.host.parse().ok().or_else(pinned) {
            Some(ip) => vec![ip],
            None => {
                let found = self.resolver.lookup(&proxy.host, true).await;
                found.map_err(|why| proxy_failed(proxy, target, why))?
            }
        };
        // A proxy on this host could resolve any name to the daemon.
        let host = self.surroundings().map_err(|error| failed(target, error))?;
        if host.daemon_ports.contains(&target.port) && ips.iter().any(|ip| host.is_own(*ip)) {
            return Err(refused(target, Refusal::Daemon));
        }
        Ok(ips.iter().map(|ip| SocketAddr::new(*ip, proxy.port)).collect())
    }

    /// Read for each dial, since interfaces come and go.
    fn surroundings(&self) -> Result<Surroundings, String> {
        let interfaces = if_addrs::get_if_addrs()
            .map_err(|error| format!("cannot list the host's own addresses: {error}"))?;
        Ok(Surroundings {
            own: interfaces.iter().map(if_addrs::Interface::ip).collect(),
            daemon_ports: self.daemon_ports.lock().unwrap_or_else(PoisonError::into_inner).clone(),
        })
    }
}

/// Has `proxy`, which is `at` one of these addresses, connect to `destination`.
async fn tunnel(
    proxy: &Proxy,
    at: &[SocketAddr],
    destination: String,
) -> io::Result<(TcpStream, String)> {
    let (mut stream, address) = connect::first(at).await?;
    proxy.tunnel(&mut stream, &destination).await.map_err(io::Error::other)?;
    Ok((stream, format!("{destination} via {address}")))
}

fn proxy_failed(proxy: &Proxy, target: &Target, why: impl std::fmt::Display) -> DialError {
    failed(target, format!("the proxy {}:{}: {why}", proxy.host, proxy.port))
}

fn failed(target: &Target, why: impl std::fmt::Display) -> DialError {
    let message = format!("cannot reach {target}: {why}");
    DialError { reason: Reason::UpstreamUnreachable, message }
}

/// The guest reads this, so it does not say which inner address the name has.
fn refused(target: &Target, why: Refusal) -> DialError {
    let reason = match why {
        Refusal::LinkLocal | Refusal::Daemon => Reason::ForbiddenAddress,
        Refusal::Own | Refusal::NotGlobal => Reason::PrivateAddress,
    };
    DialError { reason, message: format!("{target} is {why}") }
}

#[cfg(test)]
mod tests;
