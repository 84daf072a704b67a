//! The only code that connects to an upstream on a sandbox's behalf.
//!
//! A dial has two steps. [`Dialer::route`] resolves the name once and judges every address. Then
//! those very addresses are connected to, so a second answer from DNS can change nothing.
//!
//! A proxy is asked for those addresses too. Only one that the operator trusts to judge addresses is
//! given the name, and then a name that this host knows to be private is still refused.

mod outcome;
mod proxied;
mod route;
mod settings;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use caisson_policy::{Denial, DialError, Reason, Target};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use self::outcome::{Dialled, failed};
pub use self::route::Purpose;
use self::route::Route;
pub use self::settings::Dialer;
use crate::connect;
use crate::proxy::MAX_RELAYS;
use crate::reach::AllowedAddress;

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

impl Dialer {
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
}

#[cfg(test)]
mod tests;
