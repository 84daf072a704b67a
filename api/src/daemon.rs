//! The daemon, inside an embedding program.

use std::net::SocketAddr;

use caisson_model::Result;
use caisson_service::Config;

use crate::caisson::Caisson;

/// Serves the HTTP API. A data folder has one, and its sandboxes outlive it.
#[derive(Debug)]
pub struct Daemon(caisson_daemon::Daemon, Caisson);

impl Daemon {
    /// Claims the address and the data folder, and adopts what an earlier daemon left there.
    pub async fn start(config: Config, listen: SocketAddr) -> Result<Self> {
        let daemon = caisson_daemon::Daemon::start(config, listen).await?;
        let caisson = Caisson(daemon.caisson().clone());
        Ok(Self(daemon, caisson))
    }

    /// The address on which it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        self.0.address()
    }

    /// The handle to its sandboxes.
    pub fn caisson(&self) -> &Caisson {
        &self.1
    }

    /// Serves until `stop` completes, and then suspends every sandbox.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        self.0.serve(stop).await
    }
}
