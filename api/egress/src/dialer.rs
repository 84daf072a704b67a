//! The only code that connects to an upstream on a sandbox's behalf.
//!
//! A dial has two steps. [`Dialer::route`] resolves the name once and judges every address. Then
//! those very addresses are connected to, so a second answer from DNS can change nothing.
//!
//! A proxy resolves names itself, and what it connects to cannot be seen from here. A name that this
//! host knows to be private is still refused; the rest is up to the proxy's own rules.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use caisson_policy::{Denial, DialError, Host, HostName, Reason, Target};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::proxy::{self, Proxy};
use crate::reach::{Cleared, Refusal, Surroundings};
use crate::resolver::Resolver;
use crate::roots::Roots;
use crate::{ConfigError, StandIn, UpstreamConfig, connect};

/// The longest that a dial takes, from the lookup to the proxy's answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// Behind a proxy, DNS often does not answer for outside names. It gets only this long.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Resolves, judges and connects. One serves all sandboxes.
pub struct Dialer {
    pinned: BTreeMap<HostName, IpAddr>,
    /// An unusable `HTTPS_PROXY` fails the dials that need it, not sandboxes that need no network.
    proxy: Option<Result<Proxy, String>>,
    /// Loopback means this host, so only a proxy that the operator put on it is asked for that.
    proxy_serves_loopback: bool,
    no_proxy: String,
    daemon_ports: Mutex<Vec<u16>>,
    resolver: Resolver,
    roots: Roots,
    patience: Duration,
    stand_in: Option<StandIn>,
}

enum Route<'a> {
    Direct(Vec<Cleared>),
    /// Through this proxy, to this host and port.
    Tunnel(&'a Proxy, String),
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

    /// Connects to `target`, and says which address was dialled. Without `private`, that must be a
    /// public one, unless the operator listed the name.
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
        self.stand_in.iter().for_each(|stand_in| stand_in.note(target));
        let dial = async {
            match self.route(target, private, veto).await? {
                Route::Direct(cleared) => {
                    let addresses: Vec<_> = match &self.stand_in {
                        Some(stand_in) => vec![stand_in.address()],
                        None => cleared.into_iter().map(Cleared::address).collect(),
                    };
                    let connected = connect::first(&addresses).await;
                    let (stream, address) = connected.map_err(|error| failed(target, error))?;
                    Ok((stream, address.to_string()))
                }
                Route::Tunnel(proxy, destination) => self.tunnel(proxy, &destination, target).await,
            }
        };
        timeout(self.patience, dial).await.unwrap_or_else(|_| {
            let message = format!("cannot reach {target}: no answer in {:?}", self.patience);
            Err(DialError { reason: Reason::UpstreamTimeout, message })
        })
    }

    async fn route(
        &self,
        target: &Target,
        private: bool,
        veto: impl Fn(SocketAddr) -> Result<(), Denial>,
    ) -> Result<Route<'_>, DialError> {
        let proxy = self.proxy.as_ref().filter(|_| !proxy::exempts(&self.no_proxy, target));
        let (addresses, fixed) = match &target.host {
            Host::Address(ip) => (vec![*ip], true),
            Host::Name(name) => match self.pinned.get(name) {
                Some(ip) => (vec![*ip], true),
                None if self.stand_in.is_some() => (vec![StandIn::IP], false),
                None if proxy.is_some() => {
                    let lookup = self.resolver.lookup(name.as_str(), private);
                    let found = timeout(PROXIED_LOOKUP_TIMEOUT, lookup).await;
                    (found.ok().and_then(Result::ok).unwrap_or_default(), false)
                }
                None => {
                    let found = self.resolver.lookup(name.as_str(), private).await;
                    let reason = Reason::UpstreamUnresolved;
                    (found.map_err(|error| DialError { reason, ..failed(target, error) })?, false)
                }
            },
        };
        let private = private || (fixed && matches!(target.host, Host::Name(_)));

        let host = self.surroundings().map_err(|error| failed(target, error))?;
        let (mut cleared, mut refusal) = (Vec::new(), None);
        for ip in addresses {
            let judged = host.judge(SocketAddr::new(ip, target.port), private);
            match judged.map(|address| (address, veto(address.address()))) {
                Ok((address, Ok(()))) => cleared.push(address),
                Ok((_, Err(denial))) => refusal = refusal.or(Some(denial.into())),
                Err(why) => refusal = refusal.or(Some(refused(target, why))),
            }
        }
        let on_loopback = cleared.iter().any(|address| address.address().ip().is_loopback());
        let proxy = proxy.filter(|_| !on_loopback || self.proxy_serves_loopback);
        match (proxy, refusal) {
            (None, Some(refusal)) if cleared.is_empty() => Err(refusal),
            (None, _) => Ok(Route::Direct(cleared)),
            // The proxy may pick any of the name's addresses, so all must pass.
            (Some(_), Some(refusal)) => Err(refusal),
            (Some(Err(problem)), None) => Err(failed(target, format!("HTTPS_PROXY: {problem}"))),
            (Some(Ok(proxy)), None) => {
                let address = cleared.first().filter(|_| fixed).map(|ip| ip.address().to_string());
                Ok(Route::Tunnel(proxy, address.unwrap_or_else(|| target.to_string())))
            }
        }
    }

    /// The proxy is the operator's choice, so its own address is not judged.
    async fn tunnel(
        &self,
        proxy: &Proxy,
        destination: &str,
        target: &Target,
    ) -> Result<(TcpStream, String), DialError> {
        let fault = |why| failed(target, format!("the proxy {}:{}: {why}", proxy.host, proxy.port));
        let pinned = || self.pinned.get(&proxy.host.parse::<HostName>().ok()?).copied();
        let ips = match proxy.host.parse().ok().or_else(pinned) {
            Some(ip) => vec![ip],
            None => self.resolver.lookup(&proxy.host, true).await.map_err(fault)?,
        };
        // A proxy on this host could resolve any name to the daemon.
        let host = self.surroundings().map_err(|error| failed(target, error))?;
        if host.daemon_ports.contains(&target.port) && ips.iter().any(|ip| host.is_own(*ip)) {
            return Err(refused(target, Refusal::Daemon));
        }
        let addresses: Vec<_> = ips.iter().map(|ip| SocketAddr::new(*ip, proxy.port)).collect();
        let connected = connect::first(&addresses).await;
        let (mut stream, address) = connected.map_err(|error| fault(error.to_string()))?;
        proxy.tunnel(&mut stream, destination).await.map_err(fault)?;
        Ok((stream, format!("{destination} via {address}")))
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
