//! Which host of a fleet serves a call. A front asks before it calls, and passes the request on if
//! the answer is another host.

use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::{holders, sandboxes};
use caisson_host::Peer;
use caisson_host::sandbox::{Counted, LiveSandbox};
use caisson_model::{Code, Error, HostState, Result, SandboxId, Time};
pub use caisson_peers::SendError;
use caisson_sql::Sql;
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::caisson::Caisson;
pub use crate::peers::{CALL_PATH, Remote};
use crate::peers::{Call, Peers};
use crate::placement::Need;

/// How often each host looks for sandboxes that are due, and how soon one is tried again.
const DUE_TICK: Duration = Duration::from_secs(1);
const DUE_RETRY_SECONDS: u64 = 5;
/// How long an answer waits for its sandbox's release, which goes on without it.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a call is about.
#[derive(Clone)]
pub enum Subject {
    /// The sandbox with this id or name.
    Sandbox(String),
    Create(Wish),
}

/// The fields of a create that bear on its place, in caisson's words or E2B's.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Wish {
    host: Option<String>,
    #[serde(alias = "templateID")]
    snapshot: Option<String>,
    #[serde(alias = "memoryMB")]
    memory_mib: Option<u32>,
}

pub enum Route {
    Here(Visit),
    There(Remote),
}

/// Keeps a sandbox on this host during a call.
#[derive(Default)]
pub struct Visit(Option<(Arc<LiveSandbox>, Counted)>);

impl Visit {
    fn of(sandbox: Option<Arc<LiveSandbox>>) -> Self {
        Self(sandbox.map(|sandbox| (sandbox.clone(), sandbox.keep_here())))
    }

    /// Releases a sandbox that has no machine, so that once a suspend is answered, the loss of this
    /// host costs it no wait.
    pub async fn end(self) {
        let Some((sandbox, kept)) = self.0 else { return };
        drop(kept);
        if sandbox.is_unused() {
            let release = tokio::spawn(async move { sandbox.release_if_unused().await });
            let _ = timeout(RELEASE_TIMEOUT, release).await;
        }
    }
}

impl Caisson {
    /// How long a silent host keeps its sandboxes, if this is a fleet.
    pub fn lease(&self) -> Option<Duration> {
        self.host().resources.fleet.as_ref().map(|fleet| fleet.lease())
    }

    /// A call that a peer has passed on is served here, or fails as moved.
    pub async fn route(&self, subject: &Subject, is_from_peer: bool) -> Result<Route> {
        let Some(peers) = &self.shared.peers else { return Ok(Route::Here(Visit::default())) };
        let route = match subject {
            Subject::Sandbox(key) => match self.local(key) {
                Some(sandbox) if self.owner().sees(&sandbox.owner) => {
                    Route::Here(Visit::of(Some(sandbox)))
                }
                _ => route_sandbox(peers, &self.find(key).await?, is_from_peer).await?,
            },
            Subject::Create(_) if is_from_peer => Route::Here(Visit::default()),
            Subject::Create(wish) => match self.place(peers, wish).await? {
                Some(peer) if !peers.is_self(&peer) => Route::There(peers.remote(peer)),
                _ => Route::Here(Visit::default()),
            },
        };
        if matches!(route, Route::Here(_)) && !self.host().resources.machines.has_lease() {
            let message = format!(
                "host {} cannot reach the database, and its sandboxes stand still; try again",
                self.host().resources.config.name
            );
            return Err(Error::new(Code::Unavailable, message));
        }
        Ok(route)
    }

    /// Whether a call that has failed as moved can still find a host.
    pub async fn has_ready_host(&self) -> bool {
        let Some(fleet) = &self.host().resources.fleet else { return false };
        let hosts = fleet.read_peers().await.unwrap_or_default();
        hosts.iter().any(|peer| peer.row.state == HostState::Ready)
    }

    /// Shakes hands with a peer. Anyone else gets nothing.
    pub async fn accept_peer(
        &self,
        stream: TcpStream,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let identity = self.shared.peers.as_ref().and_then(|it| it.stores.identity.as_ref());
        identity.ok_or_else(|| Error::internal("this host has no peers"))?.accept(stream).await
    }

    async fn place(&self, peers: &Arc<Peers>, wish: &Wish) -> Result<Option<Peer>> {
        if let Some(name) = &wish.host {
            self.owner().require_operator("choosing a `host`")?;
            let is_ready = |peer: &Peer| peer.row.state == HostState::Ready;
            let known = peers.ready()?.into_iter().find(|peer| peer.name() == name);
            return match known {
                None => self.named_host(name).await?.filter(is_ready).map(Some).ok_or_else(|| {
                    Error::conflict(format!("host {name} is draining or lost; choose another"))
                }),
                known => Ok(known),
            };
        }
        let mut need =
            Need { memory_mib: caisson_host::DEFAULT_MEMORY_MIB.into(), ..Need::default() };
        if let Some(key) = &wish.snapshot
            && let Ok(snapshot) = self.snapshot(key).await
        {
            let record = snapshot.record;
            need.memory_mib = record.info.machine.memory_mib.into();
            need.processor = record.processor.filter(|_| !record.chains.memory.is_empty());
            need.layers = record.chains.layers().cloned().collect();
        }
        need.memory_mib = wish.memory_mib.map_or(need.memory_mib, Into::into);
        peers.place(&need).await
    }

    /// The fleet's host of this name. None if this host is alone, and has it.
    pub(crate) async fn named_host(&self, name: &str) -> Result<Option<Peer>> {
        let (resources, unknown) = (&self.host().resources, || Error::not_found("host", name));
        match &resources.fleet {
            Some(fleet) => {
                let mut hosts = fleet.read_peers().await?.into_iter();
                hosts.find(|peer| peer.name() == name).map(Some).ok_or_else(unknown)
            }
            None if resources.config.name == name => Ok(None),
            None => Err(unknown()),
        }
    }
}

async fn route_sandbox(peers: &Arc<Peers>, id: &SandboxId, is_from_peer: bool) -> Result<Route> {
    match choose(peers, id, is_from_peer).await? {
        Some(peer) if !peers.is_self(&peer) => match is_from_peer {
            true => Err(Error::moved()),
            false => Ok(Route::There(peers.remote(peer))),
        },
        _ => Ok(Route::Here(Visit::of(peers.host.take(id).await?))),
    }
}

/// The host that holds a sandbox, or else the best one to take it, unless that `is_placed` already.
async fn choose(peers: &Arc<Peers>, id: &SandboxId, is_placed: bool) -> Result<Option<Peer>> {
    let (fleet, wanted) = (peers.membership()?, id.clone());
    let read = move |db: &Sql| {
        let location = holders::locate(db, &wanted)?;
        let location = location.ok_or_else(|| Error::not_found("sandbox", &wanted))?;
        let is_free = location.holder.is_none() && !location.is_deleted && !is_placed;
        Ok((location.holder, if is_free { sandboxes::row(db, &wanted)? } else { None }))
    };
    match peers.host.resources.records().read(read).await? {
        (Some(holder), _) => {
            let holds = |peer: &Peer| peer.row.id == holder.runtime && !peer.lost.is_cancelled();
            let peer = match fleet.peers().into_iter().find(holds) {
                None => fleet.read_peers().await?.into_iter().find(holds),
                known => known,
            };
            peer.map(Some).ok_or_else(Error::moved)
        }
        (None, Some(row)) => {
            peers.place(&row.record.as_ref().map(Need::of).unwrap_or_default()).await
        }
        (None, None) => Ok(None),
    }
}

/// Has the best host take a sandbox that none holds, and wake it if it must. With no such host, it
/// stays due.
pub(crate) async fn place_due(peers: &Arc<Peers>, id: &SandboxId) {
    let placed = async {
        match choose(peers, id, false).await? {
            Some(peer) if peers.is_self(&peer) => take(peers, id).await,
            Some(peer) => peers.remote(peer).call(Call::Take { sandbox: id.clone() }).await,
            None => Ok(()),
        }
    };
    if let Err(error) = placed.await {
        tracing::debug!(sandbox = %id, %error, "no host takes a sandbox that is due");
    }
}

pub(crate) async fn take(peers: &Peers, id: &SandboxId) -> Result<()> {
    if let Some(sandbox) = peers.host.take(id).await? {
        sandbox.await_job().await;
    }
    Ok(())
}

/// So a TTL ends, a lost host's sandbox fails or goes back, and a moved one wakes, with no caller.
pub(crate) async fn take_due(peers: Arc<Peers>) {
    loop {
        let retry = Time::after_seconds(DUE_RETRY_SECONDS);
        let records = peers.host.resources.records();
        let due = records.write_lazily(move |db| holders::take_due(db, Time::now(), retry)).await;
        match due.unwrap_or_default() {
            due if due.is_empty() => sleep(DUE_TICK).await,
            due => drop(join_all(due.iter().map(|id| place_due(&peers, id))).await),
        }
    }
}
