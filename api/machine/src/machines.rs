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

use crate::health::Health;
use crate::link::Link;
use crate::machine::{Machine, Processes};
use crate::platform::{Platform, Spawned};

#[derive(Debug)]
pub struct Machines {
    processes: Arc<Processes>,
    space: Arc<Space>,
    timeout: Duration,
    /// Read for as long as a process is being started.
    is_closed: RwLock<bool>,
}

impl Machines {
    pub fn new(platform: Arc<dyn Platform>, space: Arc<Space>, timeout: Duration) -> Arc<Self> {
        let processes = Arc::new(Processes { platform, live: Default::default() });
        Arc::new(Self { processes, space, timeout, is_closed: RwLock::new(false) })
    }

    pub fn platform(&self) -> &dyn Platform {
        &*self.processes.platform
    }

    /// A VMM that waits for `Start`, and how much of the host's disk it may take before it asks.
    pub async fn spawn(self: &Arc<Self>, size: Size, adoptable: bool) -> Result<(Machine, u64)> {
        let machines = self.clone();
        // If the caller goes away, the machine is still made, and so dropped and ended.
        tokio::spawn(async move {
            let (is_closed, id) = (machines.is_closed.read().await, MachineId::random()?);
            if *is_closed {
                return Err(Error::new(Code::Unavailable, "caisson is shutting down"));
            }
            let Spawned { link, process } = machines.platform().spawn(&id, size, adoptable).await?;
            machines.link(id, process, link, false).await
        })
        .await?
    }

    /// Takes over a VMM that an earlier daemon started, if it still runs. Nothing is read from it
    /// until it has a handler.
    pub async fn adopt(&self, id: &MachineId, process: &Option<Value>) -> Option<Machine> {
        let link = process.as_ref().and_then(|process| self.platform().adopt(id, Some(process)));
        let Some(link) = link else {
            self.dismiss(id).await;
            return None;
        };
        Some(self.link(id.clone(), process.clone(), link, true).await.ok()?.0)
    }

    /// Ends a VMM that an earlier daemon started and no record names.
    pub async fn dismiss(&self, id: &MachineId) {
        if let Some(link) = self.platform().adopt(id, None)
            && let Ok((machine, _)) = self.link(id.clone(), None, link, false).await
        {
            let _ = tokio::time::timeout(self.timeout, machine.send(Order::Exit, Vec::new())).await;
        }
        self.processes.kill(id).await;
    }

    /// Ends every VMM that was not left running on purpose, and starts no more.
    pub async fn close(&self) {
        *self.is_closed.write().await = true;
        let live = self.processes.live.lock().clone();
        join_all(live.iter().map(|id| self.processes.kill(id))).await;
        self.platform().shutdown().await;
    }

    async fn link(
        &self,
        id: MachineId,
        process: Option<Value>,
        socket: UnixStream,
        await_handler: bool,
    ) -> Result<(Machine, u64)> {
        self.processes.live.lock().insert(id.clone());
        let (health, (lease, leased)) = (Health::new(self.timeout), self.space.lease());
        let (processes, spare) = (self.processes.clone(), Default::default());
        match Link::open(socket, health.clone(), lease, await_handler) {
            Ok(link) => Ok((Machine { id, process, link, health, processes, spare }, leased)),
            Err(error) => {
                processes.kill(&id).await;
                Err(error.into())
            }
        }
    }
}
