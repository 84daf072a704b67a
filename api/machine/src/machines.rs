//! Starts and adopts machines, and sees to it that none is left behind.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use caisson_folder::Space;
use caisson_model::{Code, Error, MachineId, Result, Size};
use caisson_vmm_protocol::Order;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::RwLock;
use tokio::time::Instant;

use crate::health::Health;
use crate::lease::{HostLease, MachineLease};
use crate::link::{LEASE_LOST, Link};
use crate::machine::{Machine, Processes};
use crate::platform::{Platform, Spawned};

#[derive(Debug)]
pub struct Machines {
    processes: Arc<Processes>,
    space: Arc<Space>,
    timeout: Duration,
    /// Read for as long as a process is being started or adopted.
    is_closed: RwLock<bool>,
}

impl Machines {
    pub fn new(platform: Arc<dyn Platform>, space: Arc<Space>, timeout: Duration) -> Arc<Self> {
        let lease = HostLease::new(platform.clone());
        let processes = Arc::new(Processes { platform, live: Default::default(), lease });
        Arc::new(Self { processes, space, timeout, is_closed: RwLock::new(false) })
    }

    pub fn platform(&self) -> &dyn Platform {
        &*self.processes.platform
    }

    /// A VMM that waits for `Start`, and how much of the host's disk it may take before it asks.
    pub async fn spawn(self: &Arc<Self>, size: Size, adoptable: bool) -> Result<(Machine, u64)> {
        let (machines, lease) = (self.clone(), self.processes.lease.for_machine());
        // If the caller goes away, the machine is still made, and so dropped and ended.
        tokio::spawn(async move {
            let (is_closed, id) = (machines.is_closed.read().await, MachineId::random()?);
            if *is_closed {
                return Err(Error::new(Code::Unavailable, "caisson is shutting down"));
            }
            if lease.is_revoked() {
                return Err(Error::new(Code::Unavailable, LEASE_LOST).during("cannot start a VMM"));
            }
            let spawned = machines.platform().spawn(&id, size, adoptable, lease.deadline());
            let Spawned { link, process } = spawned.await?;
            machines.link(id, process, link, Some(lease), false).await
        })
        .await?
    }

    /// Takes over a VMM that an earlier daemon started, if it still runs. Nothing is read from it
    /// until it has a handler, but it gets this host's deadline at once.
    pub async fn adopt(&self, id: &MachineId, process: &Option<Value>) -> Option<Machine> {
        let _adopting = self.is_closed.read().await;
        let lease = self.processes.lease.for_machine();
        let link = process.as_ref().and_then(|process| self.platform().adopt(id, Some(process)));
        let Some(link) = link else {
            self.dismiss(id).await;
            return None;
        };
        Some(self.link(id.clone(), process.clone(), link, Some(lease), true).await.ok()?.0)
    }

    /// Ends a VMM that an earlier daemon started and no record names.
    pub async fn dismiss(&self, id: &MachineId) {
        if let Some(link) = self.platform().adopt(id, None)
            && let Ok((machine, _)) = self.link(id.clone(), None, link, None, false).await
        {
            let _ = tokio::time::timeout(self.timeout, machine.send(Order::Exit, Vec::new())).await;
        }
        self.processes.kill(id).await;
    }

    /// Ends every VMM that was not left running on purpose, and starts no more.
    pub async fn close(&self) {
        *self.is_closed.write().await = true;
        self.kill_live().await;
        self.platform().shutdown().await;
    }

    /// Lets every guest, now and later, run until `until` and no longer. It replaces the last time.
    pub fn extend_lease(&self, until: Instant) {
        self.processes.lease.extend(until);
    }

    /// Whether guests may run now. They always may on a host that never had a lease.
    pub fn has_lease(&self) -> bool {
        !self.processes.lease.for_machine().has_lapsed()
    }

    /// Ends every VMM that exists or is being started, those of earlier daemons too. From its first
    /// poll on, [`Self::extend_lease`] reaches none of them. Later ones start as usual.
    pub async fn kill_all(&self) {
        self.processes.lease.revoke();
        let _none_is_starting = self.is_closed.write().await;
        self.kill_live().await;
        match self.platform().left_running() {
            Ok(left) => drop(join_all(left.iter().map(|id| self.dismiss(id))).await),
            Err(error) => tracing::warn!(%error, "cannot list the VMMs of earlier daemons"),
        }
    }

    async fn kill_live(&self) {
        let live = self.processes.live.lock().clone();
        join_all(live.iter().map(|id| self.processes.kill(id))).await;
    }

    async fn link(
        &self,
        id: MachineId,
        process: Option<Value>,
        socket: UnixStream,
        lease: Option<MachineLease>,
        await_handler: bool,
    ) -> Result<(Machine, u64)> {
        self.processes.live.lock().insert(id.clone());
        let (health, (space, leased)) = (Health::new(self.timeout, lease), self.space.lease());
        let (processes, spare) = (self.processes.clone(), Default::default());
        match Link::open(socket, health.clone(), space, await_handler) {
            Ok(link) => Ok((Machine { id, process, link, health, processes, spare }, leased)),
            Err(error) => {
                processes.kill(&id).await;
                Err(error.into())
            }
        }
    }
}
