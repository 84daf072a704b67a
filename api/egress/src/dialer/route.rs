//! Resolves a target and judges each of its addresses. Nothing here connects.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use caisson_policy::{Denial, DialError, Host, HostName, Reason, Target};
use tokio::time::timeout;

use super::outcome::{failed, refused};
use super::settings::Dialer;
use crate::proxy::{self, JUDGES_ADVICE, Proxy, Relays};
use crate::reach::{AllowedAddress, Refusal};
use crate::stand_in::StandIn;

/// Behind a proxy, DNS often does not answer for outside names. It gets only this long.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(12);
/// And only this long where the dial can go on without its answer.
const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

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
    pub(super) fn may_be_plain_http(self, target: &Target) -> bool {
        self.http.is_some() && target.port != 443
    }
}

pub(super) enum Route<'a> {
    Direct(Vec<AllowedAddress>),
    Tunnel(&'a Proxy, Vec<AllowedAddress>),
    /// The proxy resolves the name, and judges what it finds.
    TunnelByName(&'a Proxy),
}

impl Dialer {
    pub(super) async fn route(
        &self,
        target: &Target,
        purpose: Purpose<'_>,
        veto: impl Fn(SocketAddr) -> Result<(), Denial>,
    ) -> Result<Route<'_>, DialError> {
        let proxy = self.proxy_for(target, purpose);
        let (addresses, private, by_name) = match &target.host {
            Host::Address(ip) => (vec![*ip], purpose.private, false),
            Host::Name(name) => match self.pinned.get(name) {
                Some(entry) => match entry.ports(purpose.private || !purpose.for_key) {
                    Some(ports) if !ports.contains(&target.port) => {
                        return Err(unlisted_port(target, ports));
                    }
                    _ => (vec![entry.address], true, false),
                },
                None => {
                    let found = self.resolve(name, purpose.private, proxy.is_some()).await;
                    let reason = Reason::UpstreamUnresolved;
                    let found = found.map_err(|why| DialError { reason, ..failed(target, why) })?;
                    (found, purpose.private, self.proxy_judges_addresses)
                }
            },
        };

        let host = self.host_network().map_err(|error| failed(target, error))?;
        let name = match &target.host {
            Host::Name(name) => Some(name.as_str()),
            Host::Address(_) => None,
        };
        // A proxy is not left to choose an address where that could be one of the fleet's.
        let by_name = by_name && !host.fleet.uses_port(target.port);
        if addresses.is_empty()
            && (!by_name || host.fleet.has(name, target.port, private, |_| false))
        {
            return Err(refused(target, Refusal::Fleet));
        }
        let (mut allowed, mut refusal) = (Vec::new(), None);
        for ip in addresses {
            let judged = host.judge(name, SocketAddr::new(ip, target.port), private);
            match judged.map(|address| (address, address.forms().try_for_each(&veto))) {
                Ok((address, Ok(()))) => allowed.push(address),
                Ok((_, Err(denial))) => refusal = refusal.or(Some(denial.into())),
                Err(why) => refusal = refusal.or(Some(refused(target, why))),
            }
        }
        let on_loopback = allowed.iter().any(|address| address.address().ip().is_loopback());
        let proxy = proxy.filter(|_| !on_loopback || self.proxy_serves_loopback);
        match (proxy, refusal) {
            (_, Some(refusal)) if allowed.is_empty() => Err(refusal),
            (None, _) => Ok(Route::Direct(allowed)),
            // The proxy may pick any of the name's addresses, so all must pass.
            (Some(_), Some(refusal)) if by_name => Err(refusal),
            (Some(Err(problem)), _) => Err(failed(target, problem)),
            (Some(Ok(proxy)), _) if by_name => Ok(Route::TunnelByName(proxy)),
            (Some(Ok(proxy)), _) => {
                // Few proxies have IPv6.
                allowed.sort_by_key(|address| address.address().is_ipv6());
                Ok(Route::Tunnel(proxy, allowed))
            }
        }
    }

    /// Whether HTTP will come with TLS is not known here, so the port chooses between two proxies.
    fn proxy_for(&self, target: &Target, purpose: Purpose<'_>) -> Option<&Result<Proxy, String>> {
        let plain = self.plain_proxy.as_ref().filter(|_| purpose.may_be_plain_http(target));
        let proxy = plain.filter(|_| target.port == 80).or(self.proxy.as_ref()).or(plain);
        proxy.filter(|_| !proxy::exempts(&self.no_proxy, target))
    }

    /// The addresses of a name that is not listed. There may be none only if the proxy judges.
    async fn resolve(
        &self,
        name: &HostName,
        search: bool,
        proxied: bool,
    ) -> Result<Vec<IpAddr>, String> {
        let lookup = self.resolver.lookup(name.as_str(), search);
        if self.stand_in.is_some() {
            Ok(vec![StandIn::IP])
        } else if !proxied {
            lookup.await
        } else if self.proxy_judges_addresses {
            let found = timeout(OPTIONAL_LOOKUP_TIMEOUT, lookup).await;
            Ok(found.ok().and_then(Result::ok).unwrap_or_default())
        } else {
            let found = timeout(PROXIED_LOOKUP_TIMEOUT, lookup).await;
            found.unwrap_or_else(|_| Err("DNS does not answer".into())).map_err(|why| {
                format!(
                    "{why}, so its address cannot be judged; if only the proxy resolves such \
                     names, {JUDGES_ADVICE}"
                )
            })
        }
    }
}

/// The guest reads this, so it does not say which address the name has.
fn unlisted_port(target: &Target, ports: &[u16]) -> DialError {
    let Target { host, port } = target;
    let message = format!(
        "{target} is not among the ports {ports:?} to which [upstream.hosts] leads that name; the \
         operator can list it there, as in \"{host}\" = {{ address = \"ADDRESS\", ports = [{port}] }}"
    );
    DialError { reason: Reason::PortNotAllowed, message }
}
