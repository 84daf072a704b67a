//! The computer on which stand-in machines run.

use std::collections::HashMap;
use std::future::ready;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use caisson_launch::{Deadline, EmulatedStatus, JailLayer, ProcessUsage};
use caisson_machine::{Memory, Platform, Spawned};
use caisson_model::{MachineId, Result, Size};
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::clock::Clock;
use super::orders;
use super::vmm::{Conditions, State, Vmm};

/// Takes the place of this computer's VMMs.
#[derive(Debug, Default)]
pub struct StandIn {
    vmms: Mutex<HashMap<MachineId, Arc<Vmm>>>,
    conditions: Arc<Mutex<Conditions>>,
    clock: Clock,
}

impl StandIn {
    /// How it behaves from now on.
    pub fn conditions(&self) -> MutexGuard<'_, Conditions> {
        self.conditions.lock()
    }

    /// The VMMs that have not ended.
    pub fn vmms(&self) -> Vec<Arc<Vmm>> {
        self.vmms.lock().values().filter(|vmm| !vmm.exited.is_cancelled()).cloned().collect()
    }

    /// The VMM whose guest is set up as this sandbox.
    pub fn vmm_of(&self, sandbox: &str) -> Option<Arc<Vmm>> {
        let is_its = |vmm: &Arc<Vmm>| vmm.read(|state| state.sandbox.as_deref() == Some(sandbox));
        self.vmms().into_iter().find(is_its)
    }

    /// Has a sandbox's guest make a request, if it runs, and says whether that was sent.
    pub async fn request(&self, sandbox: &str, host: &str) -> bool {
        let Some(vmm) = self.vmm_of(sandbox) else { return false };
        vmm.request(host).await
    }

    fn find(&self, id: &MachineId) -> Option<Arc<Vmm>> {
        self.vmms.lock().get(id).filter(|vmm| !vmm.exited.is_cancelled()).cloned()
    }
}

impl Platform for StandIn {
    fn prepare(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(ready(Ok(())))
    }

    fn spawn<'a>(
        &'a self,
        id: &'a MachineId,
        _: Size,
        _: bool,
        _: Deadline,
    ) -> BoxFuture<'a, Result<Spawned>> {
        let vmm = Vmm::new(self.conditions.clone(), self.clock);
        let link = orders::link(&vmm);
        self.vmms.lock().insert(id.clone(), vmm);
        Box::pin(ready(Ok(Spawned { link, process: Some(true.into()) })))
    }

    fn left_running(&self) -> Result<Vec<MachineId>> {
        Ok(self.vmms.lock().keys().cloned().collect())
    }

    fn adopt(&self, id: &MachineId, _: Option<&Value>) -> Option<UnixStream> {
        self.find(id).as_ref().map(orders::link)
    }

    fn wait<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, String> {
        Box::pin(async {
            if let Some(vmm) = self.find(id) {
                vmm.exited.cancelled().await;
            }
            "it was killed".into()
        })
    }

    fn kill<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, ()> {
        Box::pin(async { self.vmms.lock().remove(&**id).into_iter().for_each(|vmm| vmm.kill()) })
    }

    fn resident_mib(&self, id: &MachineId) -> Option<u64> {
        Some(self.find(id)?.read(|state| state.guest.resident_mib))
    }

    fn usage<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, Option<ProcessUsage>> {
        let usage = |state: &State| ProcessUsage {
            cpu_ms: state.cpu_ms,
            peak_memory_kib: state.guest.resident_mib << 10,
        };
        Box::pin(ready(self.find(id).map(|vmm| vmm.read(usage))))
    }

    fn memory(&self) -> Memory {
        let used = self.vmms().iter().map(|vmm| vmm.read(|it| it.guest.resident_mib)).sum();
        let total_mib = self.conditions().memory_mib;
        Memory { total_mib, available_mib: total_mib.saturating_sub(used) }
    }

    fn boot_time(&self) -> Duration {
        self.clock.now()
    }

    fn emulated_status(&self) -> Option<EmulatedStatus> {
        None
    }

    fn jail(&self) -> Option<Vec<JailLayer>> {
        None
    }

    fn shutdown(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}
