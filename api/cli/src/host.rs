//! The flags that every command takes, and the way from them to a daemon or to the library.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use caisson_client::{Client, daemon_url, endpoint};
use caisson_model::{Code, Error, Result};
use caisson_service::tls::client_config;
use caisson_service::{Accel, Caisson, Config};
use http::Uri;
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::print;

/// How often, and how many times, a daemon is looked for: 2 seconds in all.
const STARTING_POLL: Duration = Duration::from_millis(50);
const STARTING_POLLS: u32 = 40;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Host {
    /// Print data as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Where records, layers, secrets and the CA live [default: $CAISSON_DATA_DIR, or ~/.local/share/caisson]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A TOML file of upstreams, registries, pools and limits
    #[arg(long, global = true, value_name = "FILE", env = "CAISSON_CONFIG")]
    config: Option<PathBuf>,
    /// Where VMMs run: auto, kvm or emulated [default: auto]
    #[arg(long, global = true, value_name = "HOW", env = "CAISSON_ACCEL")]
    accel: Option<Accel>,
    #[arg(skip)]
    embedded: OnceCell<Caisson>,
}

impl Host {
    pub fn config(&self) -> Result<Config> {
        let mut config =
            self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
        config.data_dir = self.data_dir.clone().or(config.data_dir);
        config.accel = self.accel.unwrap_or(config.accel);
        Ok(config)
    }

    /// The library in this process, whose sandboxes end with it.
    pub async fn embedded(&self) -> Result<&Caisson> {
        self.embedded.get_or_try_init(async || Caisson::open(self.config()?).await).await
    }

    pub async fn own(&self) -> Result<Client> {
        Ok(in_process(self.embedded().await?))
    }

    /// It waits a moment for one that is only starting, as after `caisson serve &`.
    pub fn daemon(&self) -> Result<Client> {
        for _ in 0..STARTING_POLLS {
            match self.find_daemon()? {
                Some(daemon) => return Ok(daemon),
                None => std::thread::sleep(STARTING_POLL),
            }
        }
        self.find_daemon()?.ok_or_else(|| {
            let message =
                "no daemon is running; start one with `caisson serve`, or set CAISSON_URL";
            Error::new(Code::Unavailable, message)
        })
    }

    /// The daemon if there is one, and else the library in this process, for what only needs the
    /// data folder.
    pub async fn any(&self) -> Result<Client> {
        match self.find_daemon()? {
            Some(daemon) => Ok(daemon),
            // What went into the folder would never reach the fleet.
            None if self.config()?.is_fleets()? => self.daemon(),
            None => self.own().await,
        }
    }

    fn find_daemon(&self) -> Result<Option<Client>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let given = variable("CAISSON_URL").map(|url| daemon_url(url.trim())).transpose()?;
        let token = variable("CAISSON_TOKEN");
        if let (Some(url), Some(token)) = (&given, &token) {
            return Client::remote(url.clone(), None, token.trim(), client_config).map(Some);
        }
        let (config, folder) =
            self.config().and_then(|it| it.data_dir().map(|folder| (it, folder)))?;
        let own = config.daemon_url()?.map(|url| daemon_url(&url)).transpose()?;
        let (url, pinned) = match (given, own) {
            (None, None) => return Ok(None),
            (None, Some(own)) => (own, None),
            (Some(url), own) => {
                let address = own.and_then(|own| address_of(&own, &url)).ok_or_else(|| {
                    let message = format!(
                        "CAISSON_URL ({url}) is not a running daemon of {}, so it does not get \
                         that folder's token; set CAISSON_TOKEN, or start `caisson serve` there",
                        folder.display()
                    );
                    Error::new(Code::Unauthorized, message)
                })?;
                (url, Some(address))
            }
        };
        let token = match token {
            Some(token) => token,
            None => std::fs::read_to_string(folder.join("token")).map_err(|error| {
                let message =
                    format!("cannot read the data folder's token ({error}); set CAISSON_TOKEN");
                Error::new(Code::Unauthorized, message)
            })?,
        };
        Client::remote(url, pinned, token.trim(), client_config).map(Some)
    }

    /// Prints `data` as JSON if that was asked for, and else calls `plainly`.
    pub fn show<T: Serialize>(&self, data: &T, plainly: impl FnOnce(&T)) -> Result<()> {
        if self.json {
            print::line(&serde_json::to_string_pretty(data)?);
        } else {
            plainly(data);
        }
        Ok(())
    }

    pub async fn close(&self) {
        if let Some(embedded) = self.embedded.get() {
            embedded.clone().close().await;
        }
    }
}

/// A client that acts as `caisson`, over connections in memory.
pub(crate) fn in_process(caisson: &Caisson) -> Client {
    let caisson = caisson.clone();
    Client::Own(Arc::new(move |stream| {
        tokio::spawn(caisson_http::serve_connection(caisson.clone(), stream));
    }))
}

/// The address of `url` on which the daemon that published `own` listens, if it has one. A name may
/// have others too: `localhost` is also `::1`, where any user of this host can take the same port.
fn address_of(own: &Uri, url: &Uri) -> Option<SocketAddr> {
    let listening = endpoint(own).to_socket_addrs().ok()?.next()?;
    endpoint(url).to_socket_addrs().ok()?.find(|&address| accepts(listening, address))
}

fn accepts(listening: SocketAddr, address: SocketAddr) -> bool {
    let (bound, ip) = (listening.ip().to_canonical(), address.ip().to_canonical());
    let dual_stack = || {
        std::fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|it| it.trim() == "0")
    };
    let family_fits = || bound.is_ipv4() == ip.is_ipv4() || bound.is_ipv6() && dual_stack();
    listening.port() == address.port()
        && (bound == ip || bound.is_unspecified() && family_fits() && is_local(bound, address))
}

/// The route to one of this host's addresses starts at that address. Asking sends no packet.
fn is_local(wildcard: IpAddr, address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let source = || {
        let socket = UdpSocket::bind((wildcard, 0))?;
        socket.connect(address).and_then(|()| socket.local_addr())
    };
    ip.is_loopback() || source().is_ok_and(|source| source.ip().to_canonical() == ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_the_daemon_has_bound_is_its_own() {
        for (own, url, found) in [
            ("127.0.0.1:7575", "http://127.0.0.1:7575/", Some("127.0.0.1:7575")),
            ("127.0.0.1:7575", "localhost:7575", Some("127.0.0.1:7575")),
            ("127.0.0.1:7575", "127.0.0.1:7576", None),
            ("127.0.0.1:7575", "127.0.0.2:7575", None),
            ("127.0.0.1:7575", "[::1]:7575", None),
            ("https://0.0.0.0:443", "https://127.0.0.2", Some("127.0.0.2:443")),
            ("https://0.0.0.0:443", "https://[::1]", None),
            ("https://[::]:443", "https://[::1]", Some("[::1]:443")),
        ] {
            let address = address_of(&daemon_url(own).unwrap(), &daemon_url(url).unwrap());
            assert_eq!(address, found.map(|found| found.parse().unwrap()), "{own} {url}");
        }
    }
}
