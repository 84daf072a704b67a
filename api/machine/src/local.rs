//! The real platform: jailed VMMs on this host's KVM, or on an emulated host.

use std::collections::HashMap;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use caisson_folder::Folder;
use caisson_launch::{
    Accel, Deadline, EmulatedStatus, JailConfig, JailLayer, Launcher, Process, ProcessUsage,
};
use caisson_model::{Code, Error, MachineId, Result, Size};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::memory::{MemoryGauge, resident_mib};
use crate::platform::{Memory, Platform, Spawned};
use crate::prestart::Prestarter;
use crate::spawner::Spawner;

#[derive(Debug)]
pub struct Local {
    folder: Arc<Folder>,
    accel: Accel,
    jail: JailConfig,
    cpu_percent: Option<u32>,
    launcher: OnceCell<Arc<Launcher>>,
    /// Only a daemon on KVM has one.
    prestarter: OnceLock<Prestarter>,
    processes: Mutex<HashMap<MachineId, Arc<Process>>>,
    memory: MemoryGauge,
}

impl Platform for Local {
    fn prepare(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { self.launcher().await.map(drop) })
    }

    fn spawn<'a>(
        &'a self,
        id: &'a MachineId,
        size: Size,
        adoptable: bool,
        deadline: Deadline,
    ) -> BoxFuture<'a, Result<Spawned>> {
        Box::pin(async move {
            let started = self.start(id, size, adoptable, deadline).await;
            let (link, process) = started.inspect_err(|_| self.remove_socket(id))?;
            let identity = process.identity().map(|identity| serde_json::json!(identity));
            self.processes.lock().insert(id.clone(), process.into());
            Ok(Spawned { link, process: identity })
        })
    }

    fn left_running(&self) -> Result<Vec<MachineId>> {
        self.folder.machines()
    }

    fn adopt(&self, id: &MachineId, process: Option<&Value>) -> Option<UnixStream> {
        if let Some(identity) = process {
            let process = Process::adopt(&serde_json::from_value(identity.clone()).ok()?)?;
            self.processes.lock().insert(id.clone(), process.into());
        }
        UnixStream::connect(self.folder.socket_address(id)).ok()
    }

    fn wait<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, String> {
        Box::pin(async {
            match self.process(id) {
                Some(process) => process.wait().await,
                None => "it was stopped".into(),
            }
        })
    }

    fn kill<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, ()> {
        Box::pin(async {
            if let Some(process) = self.process(id) {
                process.kill().await;
            }
            self.processes.lock().remove(&**id);
            self.remove_socket(id);
        })
    }

    fn resident_mib(&self, id: &MachineId) -> Option<u64> {
        resident_mib(self.process(id)?.identity()?.pid)
    }

    fn usage<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, Option<ProcessUsage>> {
        Box::pin(async { self.process(id)?.usage().await })
    }

    fn memory(&self) -> Memory {
        self.memory.read()
    }

    fn boot_time(&self) -> Duration {
        caisson_launch::boot_time()
    }

    fn emulated_status(&self) -> Option<EmulatedStatus> {
        self.launcher.get()?.emulated_status()
    }

    fn jail(&self) -> Option<Vec<JailLayer>> {
        let launcher = self.launcher.get()?;
        Some(launcher.qemu_jail().map_or_else(|| launcher.jail(), <[_]>::to_vec))
    }

    fn shutdown(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(prestarter) = self.prestarter.get() {
                prestarter.close().await;
            }
            if let Some(launcher) = self.launcher.get() {
                launcher.shutdown().await;
            }
        })
    }
}

impl Local {
    pub fn new(
        folder: Arc<Folder>,
        accel: Accel,
        jail: JailConfig,
        cpu_percent: Option<u32>,
    ) -> Self {
        let (launcher, prestarter, processes) = Default::default();
        let memory = MemoryGauge::new(Path::new("/"));
        Self { folder, accel, jail, cpu_percent, launcher, prestarter, processes, memory }
    }

    async fn start(
        &self,
        id: &MachineId,
        size: Size,
        adoptable: bool,
        deadline: Deadline,
    ) -> Result<(UnixStream, Process)> {
        let (launcher, mut listener) = (self.launcher().await?.clone(), None);
        let spawner =
            Spawner { launcher, scratch_dir: self.folder.run(), cpu_percent: self.cpu_percent };
        if adoptable && spawner.launcher.emulated().is_none() {
            let new = || Prestarter::new(spawner.clone());
            let address = self.folder.socket_address(id);
            match self.prestarter.get_or_init(new).take(size, &address)? {
                Some(prestarted) => return Ok(prestarted),
                None => listener = Some(UnixListener::bind(address)?),
            }
        }
        spawner.spawn(size, listener, deadline).await
    }

    fn process(&self, id: &MachineId) -> Option<Arc<Process>> {
        self.processes.lock().get(id).cloned()
    }

    fn remove_socket(&self, id: &MachineId) {
        match std::fs::remove_file(self.folder.socket(id)) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                tracing::warn!(%error, "cannot remove a VMM's socket");
            }
            _ => {}
        }
    }

    /// The first call decides between KVM and emulation, and whether the jail there is as strong as
    /// the configuration demands.
    async fn launcher(&self) -> Result<&Arc<Launcher>> {
        self.launcher.get_or_try_init(async || self.start_launcher().await.map(Arc::new)).await
    }

    async fn start_launcher(&self) -> Result<Launcher> {
        let programs = caisson_assets::programs()?;
        let launcher = Launcher::start(self.accel, programs, &self.folder.layers()).await;
        let launcher = launcher.map_err(|error| Error::new(Code::Unavailable, error))?;
        if let Err(error) = self.check_jail(&launcher) {
            launcher.shutdown().await;
            return Err(error);
        }
        if let Some(why) = launcher.emulated() {
            tracing::warn!(
                "emulating a KVM host in QEMU ({why}); this is slow, and only for trying and testing"
            );
        }
        let qemu = launcher.qemu_jail().unwrap_or_default();
        for (whose, layers) in [("the VMM's", &*launcher.jail()), ("QEMU's", qemu)] {
            for layer in layers.iter().filter(|layer| !layer.active) {
                tracing::info!("{whose} jail lacks {}: {}", layer.name, layer.detail);
            }
        }
        Ok(launcher)
    }

    fn check_jail(&self, launcher: &Launcher) -> Result<()> {
        self.jail.check(launcher).map_err(|error| Error::new(Code::Unavailable, error))?;
        let layers = launcher.jail();
        match layers.iter().find(|layer| layer.name == JailLayer::CPU_LIMIT && !layer.active) {
            Some(layer) if self.cpu_percent.is_some() => {
                let message = format!(
                    "limits.cpu_percent needs a delegated cgroup: {}; or remove the limit",
                    layer.detail
                );
                Err(Error::new(Code::Unavailable, message))
            }
            _ => Ok(()),
        }
    }
}
