//! What a dialer knows before any dial: listed names, proxies, roots, and what no rule can allow.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use caisson_policy::HostName;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use crate::config::{ConfigError, UpstreamConfig};
use crate::fleet::{Fleet, FleetAddresses};
use crate::hosts::HostEntry;
use crate::proxy::Proxy;
use crate::reach::HostNetwork;
use crate::resolver::Resolver;
use crate::roots::Roots;
use crate::stand_in::StandIn;

/// The longest that a dial takes, from the lookup to the proxy's answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the lookup of a name of the fleet's may take.
const FLEET_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Resolves, judges and connects. One serves all sandboxes.
pub struct Dialer {
    pub(super) pinned: BTreeMap<HostName, HostEntry>,
    /// An unusable `HTTPS_PROXY` fails the dials that need it, not sandboxes that need no network.
    pub(super) proxy: Option<Result<Proxy, String>>,
    /// Likewise `HTTP_PROXY`.
    pub(super) plain_proxy: Option<Result<Proxy, String>>,
    /// Loopback means this host, so only a proxy that the operator put on it is asked for that.
    pub(super) proxy_serves_loopback: bool,
    pub(super) proxy_judges_addresses: bool,
    pub(super) no_proxy: String,
    pub(super) daemon_ports: Mutex<Vec<u16>>,
    fleet: Mutex<Arc<FleetAddresses>>,
    pub(super) resolver: Resolver,
    pub(super) roots: Roots,
    pub(super) dial_timeout: Duration,
    pub(super) stand_in: Option<StandIn>,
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
            fleet: Mutex::default(),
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

    /// Makes the servers of `fleet` unreachable, whatever a rule says, in place of those of the last
    /// call. Call it often: the addresses of their names are looked up here.
    pub async fn forbid_fleet(&self, fleet: Fleet) {
        let names = Arc::make_mut(&mut self.fleet()).replace(fleet, Instant::now());
        let look_up = |name: String| async move {
            let found = timeout(FLEET_LOOKUP_TIMEOUT, self.resolver.lookup(&name, true)).await;
            let found = found.ok().and_then(Result::ok).unwrap_or_default();
            Arc::make_mut(&mut self.fleet()).note(&name, &found, Instant::now());
        };
        join_all(names.into_iter().map(look_up)).await;
    }

    fn fleet(&self) -> MutexGuard<'_, Arc<FleetAddresses>> {
        self.fleet.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The certificates that upstreams are verified against, in DER.
    pub fn roots(&self) -> Arc<Vec<Vec<u8>>> {
        Arc::clone(self.roots.all())
    }

    /// A TLS client that trusts [`Self::roots`] and offers no ALPN, for the daemon's own requests.
    pub fn tls_config(&self) -> Arc<rustls::ClientConfig> {
        Arc::clone(self.roots.tls_config())
    }

    /// Read for each dial, since interfaces come and go.
    pub(super) fn host_network(&self) -> Result<HostNetwork, String> {
        let interfaces = if_addrs::get_if_addrs()
            .map_err(|error| format!("cannot list the host's own addresses: {error}"))?;
        Ok(HostNetwork {
            own: interfaces.iter().map(if_addrs::Interface::ip).collect(),
            daemon_ports: self.daemon_ports.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            fleet: self.fleet().clone(),
        })
    }
}
