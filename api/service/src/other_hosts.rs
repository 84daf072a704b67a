//! Makes one call of every other host of a fleet.

use std::time::Duration;

use caisson_host::Peer;
use caisson_model::{Code, Error, HostState, Result};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::caisson::Caisson;
use crate::peers::Call;

impl Caisson {
    /// Each gives a host's name and its answer. Those that are lost are not asked.
    pub(crate) async fn call_others<T: DeserializeOwned>(
        &self,
        call: impl Fn() -> Call,
        within: Duration,
    ) -> Vec<impl Future<Output = (String, Result<T>)>> {
        let (Some(peers), Some(fleet)) = (&self.shared.peers, &self.host().resources.fleet) else {
            return Vec::new();
        };
        let mut others = fleet.read_peers().await.unwrap_or_else(|_| fleet.peers());
        others.retain(|peer| !peers.is_self(peer) && peer.row.state != HostState::Lost);
        let each = |peer: Peer| {
            let (name, remote, call) = (peer.name().to_owned(), peers.remote(peer), call());
            let silent = Error::new(Code::Unavailable, format!("host {name} does not answer"));
            async move { (name, timeout(within, remote.call(call)).await.unwrap_or(Err(silent))) }
        };
        others.into_iter().map(each).collect()
    }
}
