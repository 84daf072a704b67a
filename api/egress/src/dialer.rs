//! The only code that connects to an upstream on a sandbox's behalf.
//!
//! A dial has two steps. [`Dialer::route`] resolves the name once and judges every address. Then
//! those very addresses are connected to, so a second answer from DNS can change nothing.
//!
//! A proxy is asked for those addresses too. Only one that the operator trusts to judge addresses is
//! given the name, and then a name that this host knows to be private is still refused.

mod proxied;
mod route;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use caisson_policy::{Denial, DialError, HostName, Reason, Target};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use self::route::Route;
use crate::proxy::{MAX_RELAYS, Proxy, Relay, Relays};
use crate::reach::{AllowedAddress, HostNetwork, Refusal};
use crate::resolver::Resolver;
use crate::roots::Roots;
use crate::{ConfigError, HostEntry, StandIn, UpstreamConfig, connect};

/// The longest that a dial takes, from the lookup to the proxy's answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(20);

/// Whom a connection is for, and what it will carry.
#[derive(Clone, Copy, Default)]
pub struct Purpose<'a> {
    /// The address need not be a public one.
    pub private: bool,
    /// A key owns it. A listed name whose entry names no ports then leads only to 80 and 443, unless
    /// there is `private`, which only the operator can give.
    pub for_key: bool,
    /// It will carry HTTP, with or without TLS. If that takes a relay, it is one of these.
    pub http: Option<&'a Relays>,
}

impl Purpose<'_> {
    fn may_be_plain_http(self, target: &Target) -> bool {
        self.http.is_some() && target.port != 443
    }
}

/// A way to an upstream.
#[derive(Debug)]
pub enum Connection {
    /// Its bytes reach the upstream as they are, perhaps through a proxy's tunnel.
    Tcp(TcpStream),
    /// It takes plain HTTP/1, which a task of this process hands to a proxy.
    Relayed(UnixStream),
}

impl Connection {
    /// The socket, for another process or runtime.
    pub fn into_fd(self) -> io::Result<OwnedFd> {
        match self {
            Self::Tcp(stream) => stream.into_std().map(Into::into),
            Self::Relayed(stream) => stream.into_std().map(Into::into),
        }
    }
}

struct Dialled {
    stream: TcpStream,
    address: String,
    /// If set, `stream` ends at a proxy, and only this may write to it.
    relay: Option<Relay>,
}

/// Resolves, judges and connects. One serves all sandboxes.
pub struct Dialer {
    pinned: BTreeMap<HostName, HostEntry>,
    /// An unusable `HTTPS_PROXY` fails the dials that need it, not sandboxes that need no network.
    proxy: Option<Result<Proxy, String>>,
    /// Likewise `HTTP_PROXY`.
    plain_proxy: Option<Result<Proxy, String>>,
    /// Loopback means this host, so only a proxy that the operator put on it is asked for that.
    proxy_serves_loopback: bool,
    proxy_judges_addresses: bool,
    no_proxy: String,
    daemon_ports: Mutex<Vec<u16>>,
    resolver: Resolver,
    roots: Roots,
    dial_timeout: Duration,
    stand_in: Option<StandIn>,
}

impl Dialer {
    /// A dialer for `config` and this process's proxy variables and `SSL_CERT_FILE`.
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
        let named_by = |variable: &str| {
            Some(Proxy::parse(&either_case(variable)?).map_err(|why| format!("{variable}: {why}")))
        };
        Ok(Self {
            pinned: config.hosts.clone(),
            proxy_serves_loopback: configured.as_ref().is_some_and(Proxy::is_on_loopback),
            plain_proxy: named_by("HTTP_PROXY").filter(|_| configured.is_none()),
            proxy: configured.map(Ok).or_else(|| named_by("HTTPS_PROXY")),
            proxy_judges_addresses: config.proxy_judges_addresses,
            no_proxy: either_case("NO_PROXY").unwrap_or_default(),
            daemon_ports: Mutex::default(),
            resolver: Resolver::new("/etc/hosts".into(), "/etc/resolv.conf".into()),
            roots: Roots::new(&config.ca_files, set("SSL_CERT_FILE").map(Into::into))?,
            dial_timeout: DIAL_TIMEOUT,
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
        let purpose = Purpose { private, ..Purpose::default() };
        self.connect(target, purpose, |_| Ok(())).await.map(|it| (it.stream, it.address))
    }

    /// The same for a pull that a key owns. `veto` sees each address before any packet goes to it.
    /// This is how a policy's `deny` ranges bind the names that resolve into them.
    pub async fn dial_for_key(
        &self,
        target: &Target,
        private: bool,
        veto: impl Fn(SocketAddr) -> Result<(), Denial>,
    ) -> Result<(TcpStream, String), DialError> {
        let purpose = Purpose { private, for_key: true, http: None };
        self.connect(target, purpose, veto).await.map(|it| (it.stream, it.address))
    }

    /// The same for any [`Purpose`].
    pub async fn open(
        &self,
        target: &Target,
        purpose: Purpose<'_>,
        veto: impl Fn(SocketAddr) -> Result<(), Denial>,
    ) -> Result<(Connection, String), DialError> {
        let Dialled { stream, address, relay } = self.connect(target, purpose, veto).await?;
        let Some((relays, relay)) = purpose.http.zip(relay) else {
            return Ok((Connection::Tcp(stream), address));
        };
        let near = relays.start(stream, relay).map_err(|error| failed(target, error))?;
        let near = near.ok_or_else(|| DialError {
            reason: Reason::Limit,
            message: format!("{MAX_RELAYS} connections carry plain HTTP to the proxy; close some"),
        })?;
        Ok((Connection::Relayed(near), address))
    }

    async fn connect(
        &self,
        target: &Target,
        purpose: Purpose<'_>,
        veto: impl Fn(SocketAddr) -> Result<(), Denial>,
    ) -> Result<Dialled, DialError> {
        self.stand_in.iter().for_each(|stand_in| stand_in.report_dial(target));
        let addresses = |allowed: Vec<AllowedAddress>| -> Vec<_> {
            match &self.stand_in {
                Some(stand_in) => vec![stand_in.address()],
                None => allowed.into_iter().map(AllowedAddress::address).collect(),
            }
        };
        let plain = purpose.may_be_plain_http(target);
        let dial = async {
            match self.route(target, purpose, veto).await? {
                Route::Direct(allowed) => {
                    let connected = connect::first(&addresses(allowed)).await;
                    let (stream, address) = connected.map_err(|error| failed(target, error))?;
                    Ok(Dialled { stream, address: address.to_string(), relay: None })
                }
                Route::Tunnel(proxy, allowed) => {
                    self.by_address(proxy, target, &addresses(allowed), plain).await
                }
                Route::TunnelByName(proxy) => self.by_name(proxy, target, plain).await,
            }
        };
        timeout(self.dial_timeout, dial).await.unwrap_or_else(|_| {
            let message = format!("cannot reach {target}: no answer in {:?}", self.dial_timeout);
            Err(DialError { reason: Reason::UpstreamTimeout, message })
        })
    }

    /// Read for each dial, since interfaces come and go.
    fn host_network(&self) -> Result<HostNetwork, String> {
        let interfaces = if_addrs::get_if_addrs()
            .map_err(|error| format!("cannot list the host's own addresses: {error}"))?;
        Ok(HostNetwork {
            own: interfaces.iter().map(if_addrs::Interface::ip).collect(),
            daemon_ports: self.daemon_ports.lock().unwrap_or_else(PoisonError::into_inner).clone(),
        })
    }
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
