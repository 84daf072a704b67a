//! VMMs on this host's own KVM.

use std::fs::File;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use caisson_jail::{Descriptors, Jail, JailLayer, Jailed, Limits};

use crate::{KvmFault, LaunchError, run_blocking};

/// The probe takes milliseconds. This ends one that hangs, as KVM can inside some hypervisors.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(crate) struct Direct {
    jail: Arc<Jail>,
    kvm: Arc<File>,
}

impl Direct {
    /// Succeeds once a jailed VMM has run guest instructions. That `/dev/kvm` opens proves little.
    pub async fn start(vmm: &'static [u8]) -> Result<Self, LaunchError> {
        let kvm = Arc::new(open_kvm().map_err(LaunchError::NoKvm)?);
        let start = move || {
            let direct = Self { jail: Arc::new(Jail::new(vmm)?), kvm };
            let kvm = Some(direct.kvm.try_clone()?.into());
            let limits = Limits { memory_mib: 16, disk_mib: 0, vcpus: 1, cpu_percent: None };
            let given = Descriptors { kvm, ..Descriptors::default() };
            Ok((direct.jail.start(Some(c"--probe"), &given, limits)?, direct))
        };
        let (probe, direct) = run_blocking(start).await.map_err(LaunchError::Spawn)?;
        let cause = match tokio::time::timeout(PROBE_TIMEOUT, probe.wait()).await {
            Ok(ending) if ending.success => return Ok(direct),
            Ok(ending) if !ending.stderr_tail.is_empty() => ending.stderr_tail,
            Ok(ending) => ending.to_string(),
            Err(_) => {
                probe.kill();
                format!("a test guest did not finish in {} s", PROBE_TIMEOUT.as_secs())
            }
        };
        let remedy = "stop any other hypervisor, and look in `dmesg` for what kvm says; \
            inside a virtual machine, use a type that has nested virtualization";
        Err(LaunchError::NoKvm(KvmFault { cause, remedy }))
    }

    pub fn layers(&self) -> &[JailLayer] {
        self.jail.layers()
    }

    pub async fn spawn(
        &self,
        link: UnixStream,
        folder: PathBuf,
        listener: Option<UnixListener>,
        limits: Limits,
    ) -> Result<Jailed, LaunchError> {
        let Self { jail, kvm } = self.clone();
        let start = move || {
            let scratch = match tempfile::tempfile_in(&folder) {
                Ok(scratch) => scratch,
                Err(source) => return Ok(Err(LaunchError::Scratch { folder, source })),
            };
            let given = Descriptors {
                link: Some(link.into()),
                kvm: Some(kvm.try_clone()?.into()),
                scratch: Some(scratch.into()),
                listener: listener.map(Into::into),
            };
            jail.start(None, &given, limits).map(Ok)
        };
        run_blocking(start).await.map_err(LaunchError::Spawn)?
    }
}

fn open_kvm() -> Result<File, KvmFault> {
    File::options().read(true).write(true).open("/dev/kvm").map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => KvmFault {
            cause: "this user may not open /dev/kvm".into(),
            remedy: "join the group kvm with `sudo usermod -aG kvm $USER`, and log in again",
        },
        kind => KvmFault {
            cause: match kind {
                io::ErrorKind::NotFound => "there is no /dev/kvm".into(),
                _ => format!("/dev/kvm does not open: {error}"),
            },
            remedy: "turn virtualization on in the firmware and load kvm_intel or kvm_amd; \
                a virtual machine needs nested virtualization, and a container --device /dev/kvm",
        },
    })
}
