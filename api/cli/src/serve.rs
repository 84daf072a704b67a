//! `caisson serve`.

use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use caisson_daemon::Daemon;
use caisson_model::{Error, Result};
use caisson_service::Config;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::host::Host;
use crate::print;
use crate::signals::Signals;
use crate::stdin::read_stdin;

/// Serve the HTTP API
#[derive(clap::Args)]
#[command(after_help = "Example:\n  caisson serve --listen 127.0.0.1:7575 --config caisson.toml")]
pub(crate) struct Serve {
    /// The address and port to listen on
    #[arg(long, default_value = "127.0.0.1:7575", value_name = "ADDRESS", value_parser = address)]
    listen: SocketAddr,
    /// Serve HTTPS with the certificate chain in this PEM file, read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, so that tokens travel in the clear
    #[arg(long)]
    allow_plain_http: bool,
    /// Serve only the program that starts this: print the URL, and when stdin ends, delete every
    /// sandbox and exit. Any number of these may share a data folder
    #[arg(long, conflicts_with_all = ["tls_cert", "tls_key", "allow_plain_http"])]
    private: bool,
    /// What to log, such as `debug` or `caisson=debug`
    #[arg(long, default_value = "caisson=info", value_name = "FILTER", env = "CAISSON_LOG")]
    log: String,
}

impl Serve {
    /// Logs to stderr: for people on a terminal, and else as one JSON object a line.
    pub fn start_logging(&self) -> Result<()> {
        let filter: Targets =
            self.log.parse().map_err(|error| Error::invalid(error).during("--log"))?;
        let logs = tracing_subscriber::registry().with(filter);
        let lines =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        // A log that cannot be written must not stop the daemon.
        let lines = lines.log_internal_errors(false);
        if std::io::stderr().is_terminal() {
            logs.with(lines).init();
        } else {
            logs.with(lines.json().flatten_event(true)).init();
        }
        Ok(())
    }

    pub async fn perform(self, host: &Host) -> Result<()> {
        let mut signals = Signals::listen()?;
        let mut config = host.config()?;
        if self.private {
            return serve_privately(config, self.listen, signals).await;
        }
        config.api.tls_cert = self.tls_cert.or(config.api.tls_cert);
        config.api.tls_key = self.tls_key.or(config.api.tls_key);
        config.api.allow_plain_http |= self.allow_plain_http;
        let daemon = Daemon::start(config, self.listen).await?;
        tracing::info!(address = %daemon.address()?, "listening");
        let stop = async {
            signals.next().await;
        };
        daemon.serve(stop).await
    }
}

/// The kernel ends stdin however the program at its other end dies.
async fn serve_privately(
    mut config: Config,
    listen: SocketAddr,
    mut signals: Signals,
) -> Result<()> {
    // A certificate and a domain for URLs are those of the data folder's own daemon.
    (config.api.tls_cert, config.api.tls_key, config.api.url_domain) = (None, None, None);
    let daemon = Daemon::start_private(config, listen).await?;
    print::line(&format!("http://{}", daemon.address()?));
    let mut input = read_stdin();
    let ended = async move { while input.recv().await.is_some() {} };
    let stop = async {
        tokio::select! {
            _ = signals.next() => {}
            () = ended => {}
        }
    };
    daemon.serve(stop).await
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.parse::<u16>().is_ok() { format!("127.0.0.1:{text}") } else { text.into() };
    let found = full.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "give an address and a port, such as 127.0.0.1:7575".into())
}
