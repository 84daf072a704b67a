//! Decides where VMMs run, and whether the jail there is as strong as the configuration demands.

use caisson_launch::{EmulatedStatus, JailLayer, Launcher};

use super::Engine;
use crate::assets;
use crate::error::{Code, Error, Result};

impl Engine {
    /// The launcher. The first call decides between KVM and emulation.
    pub async fn launcher(&self) -> Result<&Launcher> {
        self.launcher.get_or_try_init(|| self.start_launcher()).await
    }

    /// How the emulated host is, if VMMs have been moved to one.
    pub fn emulated_status(&self) -> Option<EmulatedStatus> {
        self.launcher.get()?.emulated_status()
    }

    async fn start_launcher(&self) -> Result<Launcher> {
        let (accel, layers) = (self.config.accel, self.folder.layers());
        let launcher = Launcher::start(accel, assets::programs()?, &layers).await;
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
        self.config.jail.check(launcher).map_err(|error| Error::new(Code::Unavailable, error))?;
        let layers = launcher.jail();
        match layers.iter().find(|layer| layer.name == JailLayer::CPU_LIMIT && !layer.active) {
            Some(layer) if self.config.limits.cpu_percent.is_some() => {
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
