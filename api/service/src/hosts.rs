//! Lists and drains hosts, and serves the calls of peers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::holders;
use caisson_host::{Peer, detached};
use caisson_model::{Code, Error, HostInfo, HostState, Result, SandboxId};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::approvals::{answer_here, list_here};
use crate::caisson::Caisson;
use crate::fleet::{place_due, take};
use crate::keys::enforce_revocations;
use crate::peers::{Call, Change, Peers};

const MANAGING: &str = "managing hosts";
/// How many sandboxes a drain moves at once.
const PARALLEL_MOVES: usize = 8;
const PAUSE: Duration = Duration::from_millis(100);
/// How long a drain goes on while the host comes to hold no fewer.
const STALL: Duration = Duration::from_secs(60);
/// For how many leases a host that is stopping tries to drain.
const STOP_LEASES: u32 = 4;

impl Caisson {
    /// The fleet's hosts by name, or this one alone.
    pub async fn hosts(&self) -> Result<Vec<HostInfo>> {
        self.owner().require_operator(MANAGING)?;
        let (host, resources) = (self.host(), &self.host().resources);
        let Some(fleet) = &resources.fleet else {
            return Ok(vec![HostInfo {
                name: resources.config.name.clone(),
                state: HostState::Ready,
                sandboxes: host.sandboxes.all().len() as u64,
                free_memory_mib: resources.room().free_mib,
                version: env!("CARGO_PKG_VERSION").into(),
            }]);
        };
        let hosts = fleet.read_peers().await?;
        let counts: HashMap<_, _> =
            self.records().read(holders::counts).await?.into_iter().collect();
        let describe = |peer: Peer| HostInfo {
            name: peer.name().into(),
            state: peer.row.state,
            sandboxes: counts.get(&peer.row.id).copied().unwrap_or(0),
            free_memory_mib: match peer.row.state {
                HostState::Lost => 0,
                _ => peer.row.record.free_memory_mib,
            },
            version: peer.row.record.version,
        };
        Ok(hosts.into_iter().map(describe).collect())
    }

    /// Has a host take no more work, and returns once it holds no sandbox. With `is_draining` false,
    /// it takes work again.
    pub async fn set_draining(&self, name: &str, is_draining: bool) -> Result<HostInfo> {
        self.owner().require_operator(MANAGING)?;
        let (Some(peer), Some(peers)) = (self.named_host(name).await?, &self.shared.peers) else {
            return Err(Error::conflict("this host is in no fleet, so its sandboxes cannot move"));
        };
        let host = peer.row.id.clone();
        match (peer.row.state, is_draining) {
            (HostState::Lost, true) => {}
            (HostState::Lost, false) => {
                return Err(Error::conflict(format!("host {name} is lost; start it again")));
            }
            _ if peers.is_self(&peer) => set_draining(peers.clone(), is_draining).await?,
            (_, true) => peers.remote(peer).call(Call::Drain { host }).await?,
            (_, false) => peers.remote(peer).call(Call::Undrain { host }).await?,
        }
        let listed = self.hosts().await?.into_iter().find(|host| host.name == name);
        listed.ok_or_else(|| Error::not_found("host", name))
    }

    /// In a fleet, drains this host before it stops. It outwaits a short outage of a store.
    pub async fn drain_to_stop(&self) {
        let (Some(peers), Some(lease)) = (&self.shared.peers, self.lease()) else { return };
        let end = Instant::now() + lease * STOP_LEASES;
        while let Err(error) = set_draining(peers.clone(), true).await {
            tracing::error!(%error, "cannot drain");
            if Instant::now() > end {
                return;
            }
            sleep(lease / 6).await;
        }
    }

    /// Answers a host that has shown the fleet's certificate.
    pub async fn serve_peer(&self, call: &[u8]) -> Result<Value> {
        let peers =
            self.shared.peers.as_ref().ok_or_else(|| Error::internal("there is no fleet"))?;
        let unknown = |error| Error::new(Code::Unsupported, error).during("a peer's call");
        let (host, fleet) = (self.host(), peers.membership()?);
        match serde_json::from_slice(call).map_err(unknown)? {
            Call::Offer { layers } => return Ok(json!(peers.offer(&layers))),
            Call::Take { sandbox } => take(peers, &sandbox).await?,
            Call::Approvals { approver, filter } => {
                return Ok(json!(list_here(host, &approver, &filter)?));
            }
            Call::Answer { approver, id, answer } => {
                answer_here(host, approver, &id, answer).await?
            }
            Call::Disk => return Ok(json!(host.disk().await?)),
            Call::PruneDownloads(wanted) => return Ok(json!(host.prune_downloads(&wanted).await?)),
            Call::Changed(Change::Hosts) => {
                fleet.read_peers().await?;
                host.forbid_fleet().await;
            }
            Call::Changed(Change::Secrets) => host.refresh_secrets().await,
            Call::Changed(Change::Keys) => {
                drop(enforce_revocations(host, &self.shared.admitted).await?)
            }
            Call::Drain { host } | Call::Undrain { host } if host != fleet.id => {
                return Err(Error::new(Code::Unavailable, "another host has its address now"));
            }
            Call::Drain { .. } => set_draining(peers.clone(), true).await?,
            Call::Undrain { .. } => set_draining(peers.clone(), false).await?,
        }
        Ok(Value::Null)
    }
}

async fn set_draining(peers: Arc<Peers>, is_draining: bool) -> Result<()> {
    detached(async move {
        peers.host.set_draining(is_draining).await?;
        peers.announce(Change::Hosts).await;
        if is_draining { hand_over_all(&peers).await } else { Ok(()) }
    })
    .await
}

async fn hand_over_all(peers: &Arc<Peers>) -> Result<()> {
    let fleet = peers.membership()?;
    let hand_over = async |id: SandboxId| {
        if fleet.state() == HostState::Draining && peers.host.hand_over(&id).await? {
            place_due(peers, &id).await;
        }
        Ok::<_, Error>(())
    };
    let (mut fewest, mut since) = (usize::MAX, Instant::now());
    while fleet.state() == HostState::Draining {
        let held = peers.host.held().await?;
        if held.is_empty() {
            return Ok(());
        } else if held.len() < fewest {
            (fewest, since) = (held.len(), Instant::now());
        } else if since.elapsed() > STALL {
            let message = format!("the host still holds {}; its log says why", held.join(", "));
            return Err(Error::new(Code::Unavailable, caisson_model::text::clip(message, 1024)));
        } else {
            sleep(PAUSE).await;
        }
        let moves: Vec<_> = held.into_iter().map(hand_over).collect();
        let moved: Vec<_> = stream::iter(moves).buffer_unordered(PARALLEL_MOVES).collect().await;
        moved.into_iter().collect::<Result<()>>()?;
    }
    Err(Error::conflict("the host was told to take work again"))
}
