//! Starts a VMM with this host's limits.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;

use caisson_launch::{Deadline, Launcher, Process, Spawn};
use caisson_model::{Code, Error, Result, Size};

#[derive(Clone)]
pub struct Spawner {
    pub launcher: Arc<Launcher>,
    pub scratch_dir: PathBuf,
    pub cpu_percent: Option<u32>,
}

impl Spawner {
    pub async fn spawn(
        &self,
        Size { vcpus, memory_mib, disk_mib }: Size,
        listener: Option<UnixListener>,
        deadline: Deadline,
    ) -> Result<(UnixStream, Process)> {
        let Self { launcher, scratch_dir, cpu_percent } = self.clone();
        let spawn =
            Spawn { scratch_dir, listener, memory_mib, disk_mib, vcpus, cpu_percent, deadline };
        launcher.spawn(spawn).await.map_err(|error| Error::new(Code::Unavailable, error))
    }
}
