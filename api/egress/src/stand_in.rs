//! One server on loopback in the place of every upstream, so that an audit reaches nothing else,
//! whatever its policy says and whichever guard is broken.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use caisson_policy::Target;

/// What a [confined](crate::Dialer::confined) dialer connects to.
#[derive(Clone)]
pub struct StandIn {
    port: u16,
    on_dial: Arc<dyn Fn(&Target) + Send + Sync>,
}

impl StandIn {
    /// What each name resolves to that `[upstream.hosts]` does not list.
    pub(crate) const IP: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    /// The server on this port of 127.0.0.1. `on_dial` is told of each target that the dialer is
    /// asked for, and so of each name that a real resolver could have heard.
    pub fn new(port: u16, on_dial: impl Fn(&Target) + Send + Sync + 'static) -> Self {
        Self { port, on_dial: Arc::new(on_dial) }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        SocketAddr::new(Self::IP, self.port)
    }

    pub(crate) fn report_dial(&self, target: &Target) {
        (self.on_dial)(target);
    }
}

impl fmt::Debug for StandIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StandIn").field(&self.address()).finish()
    }
}
