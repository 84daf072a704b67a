//! This program as a daemon whose machines are the lifecycle tests' stand-ins.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, future, io};

use caisson_daemon::Daemon;
use caisson_service::Config;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::stand_in::StandIn;

/// The tests' harness starts this program as it would the built binary.
pub const COMMAND: &str = "serve";

/// Serves on a free port, until it is killed.
pub fn serve() -> io::Result<()> {
    // The built binary's log, which costs time too.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let filter = Targets::new().with_target("caisson", LevelFilter::INFO);
    tracing_subscriber::registry().with(filter).with(lines.json().flatten_event(true)).init();

    let path = env::var("CAISSON_CONFIG").map_err(io::Error::other)?;
    // A stand-in's tasks must share one thread.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let machines = Arc::new(StandIn::default());
        machines.conditions().start = Duration::ZERO;
        let config = Config { platform: Some(machines), ..Config::load(Path::new(&path))? };
        let daemon = Daemon::start(config, (Ipv4Addr::LOCALHOST, 0).into()).await?;
        tracing::info!(address = %daemon.address()?, "listening");
        daemon.serve(future::pending()).await
    });
    served.map_err(io::Error::other)
}
