//! The other hosts of a fleet, and the few calls that hosts make of each other. A client's request is
//! passed on as it is: see [`Remote::send`].

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{Request, Response};
use caisson_host::{Host, Membership, Peer};
use caisson_model::wire::Problem;
use caisson_model::{
    ApprovalAnswer, ApprovalFilter, Code, Error, HostState, LayerId, Prune, Result, SandboxId,
};
use caisson_peers::SendError;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::approver::Approver;
use crate::fleet_settings::Stores;

/// The path, on a host's address for peers, that takes a [`Call`].
pub const CALL_PATH: &str = "/peer/v1";
const MAX_ANSWER: usize = 1 << 20;
/// How long a host gets to act on a change.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_secs(3);

/// Two releases run side by side, so this only gains variants and defaulted fields.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// What the host can give a sandbox that has these layers.
    Offer {
        layers: Vec<LayerId>,
    },
    /// Takes a sandbox that is due, and returns once any wake is over.
    Take {
        sandbox: SandboxId,
    },
    Changed(Change),
    /// Its part of a page of approvals.
    Approvals {
        approver: Approver,
        filter: ApprovalFilter,
    },
    /// Answers an approval, if that waits there.
    Answer {
        approver: Approver,
        id: String,
        answer: ApprovalAnswer,
    },
    /// `host` is its id, as another may have got its address.
    Drain {
        host: String,
    },
    Undrain {
        host: String,
    },
    /// What its data folder holds.
    Disk,
    /// Its part of a prune.
    PruneDownloads(Prune),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Hosts,
    Secrets,
    Keys,
}

pub struct Peers {
    pub host: Arc<Host>,
    pub stores: Stores,
    /// This host has shown that it can make a sandbox.
    pub is_prepared: AtomicBool,
}

/// Another host.
pub struct Remote {
    peers: Arc<Peers>,
    pub(crate) peer: Peer,
}

impl Peers {
    pub fn new(host: Arc<Host>, stores: Stores) -> Arc<Self> {
        Arc::new(Self { host, stores, is_prepared: false.into() })
    }

    pub fn membership(&self) -> Result<&Membership> {
        self.host.resources.fleet.as_ref().ok_or_else(|| Error::internal("this host is alone"))
    }

    pub fn remote(self: &Arc<Self>, peer: Peer) -> Remote {
        Remote { peers: self.clone(), peer }
    }

    pub fn is_self(&self, peer: &Peer) -> bool {
        peer.row.id == self.host.resources.runtime()
    }

    pub async fn announce(self: &Arc<Self>, change: Change) {
        let Ok(fleet) = self.membership() else { return };
        let mut others = fleet.read_peers().await.unwrap_or_else(|_| fleet.peers());
        others.retain(|peer| !self.is_self(peer) && peer.row.state != HostState::Lost);
        let tell = async |peer| {
            let _ = timeout(ANNOUNCE_TIMEOUT, self.remote(peer).call::<()>(Call::Changed(change)))
                .await;
        };
        join_all(others.into_iter().map(tell)).await;
    }
}

impl Remote {
    pub fn id(&self) -> &str {
        &self.peer.row.id
    }

    /// Fires once the host is known to be lost. A host that is frozen closes no connection.
    pub fn lost(&self) -> &CancellationToken {
        &self.peer.lost
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let (name, address) = (self.peer.name(), &self.peer.row.record.address);
        let sent = self.peers.stores.transport.send(address, request);
        let lost = || Err(SendError::Broken(Error::new(Code::Unavailable, "it is lost")));
        let silent = |error: Error| error.during(format_args!("host {name} does not answer"));
        self.lost().run_until_cancelled(sent).await.unwrap_or_else(lost).map_err(|it| match it {
            SendError::NotSent(error) => SendError::NotSent(silent(error)),
            SendError::Broken(error) => SendError::Broken(silent(error)),
        })
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let request = Request::post(CALL_PATH).header("host", "peer");
        let request = request.body(serde_json::to_vec(&call)?.into()).map_err(Error::internal)?;
        let answer = self.send(request).await;
        let answer = answer.map_err(|(SendError::NotSent(it) | SendError::Broken(it))| it)?;
        let is_done = answer.status().is_success();
        let body = to_bytes(answer.into_body(), MAX_ANSWER).await;
        let body = body.map_err(|error| Error::new(Code::Unavailable, error))?;
        match is_done {
            true => serde_json::from_slice(&body).map_err(Error::internal),
            false => Err(serde_json::from_slice::<Problem>(&body).map_err(Error::internal)?.into()),
        }
    }
}
