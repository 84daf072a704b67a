//! Starts jailed VMM processes: on this host if its KVM works, else inside a machine that QEMU
//! emulates. The link to a VMM behaves the same either way. See `docs/jail.md`.

mod accel;
mod direct;
mod emulated;
mod error;
mod process;
mod require;

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

pub use accel::Accel;
use caisson_jail::Limits;
pub use caisson_jail::{Identity, JailLayer, ProcessUsage, sealed};
pub use caisson_tunnel::{Deadline, boot_time};
pub use emulated::{EmulatedStatus, find_qemu, mark_upstream};
pub use error::{KvmFault, LaunchError};
pub use process::Process;
pub use require::JailConfig;

use crate::direct::Direct;
use crate::emulated::Emulated;

/// The programs that the binary carries.
#[derive(Clone, Copy)]
pub struct Programs {
    /// The VMM, a static executable.
    pub vmm: &'static [u8],
    /// The kernel as ELF, compressed. Only the emulated host needs it.
    pub vmlinux_zst: &'static [u8],
    /// An initramfs with the relay as `/init`, compressed. Only the emulated host needs it.
    pub relay_cpio_zst: &'static [u8],
}

/// What one VMM needs.
#[derive(Debug)]
pub struct Spawn {
    /// Where the nameless file for the disk's changes is made. The emulated host has its own.
    pub scratch_dir: PathBuf,
    /// Where a later daemon adopts the VMM. Ignored when emulated.
    pub listener: Option<UnixListener>,
    /// The guest's memory.
    pub memory_mib: u32,
    /// The guest's disk.
    pub disk_mib: u32,
    /// The guest's processors.
    pub vcpus: u8,
    /// The most processor time, where 100 is one core. It needs the jail's `cpu limit` layer.
    pub cpu_percent: Option<u32>,
    /// When emulated, what the VMM sends to an [upstream](mark_upstream) waits while this has passed.
    pub deadline: Deadline,
}

/// Starts VMMs. Dropping it ends the emulated host, and leaves VMMs on this host running.
#[derive(Debug)]
pub struct Launcher(Host);

#[derive(Debug)]
enum Host {
    Direct(Direct),
    Emulated { machine: Emulated, why: String },
}

impl Launcher {
    /// Chooses where VMMs will run, and makes that ready. Files under `layers_dir` reach an
    /// emulated host without being copied, and its nameless disk is made there.
    pub async fn start(
        accel: Accel,
        programs: Programs,
        layers_dir: &Path,
    ) -> Result<Self, LaunchError> {
        let fault = match accel {
            Accel::Emulated => None,
            Accel::Auto | Accel::Kvm => match Direct::start(programs.vmm).await {
                Ok(direct) => return Ok(Self(Host::Direct(direct))),
                Err(LaunchError::NoKvm(fault)) if accel == Accel::Auto => Some(fault),
                Err(error) => return Err(error),
            },
        };
        match (Emulated::start(programs, layers_dir).await, fault) {
            (Ok(machine), fault) => {
                let why = fault.map_or_else(|| "it was asked for".into(), |fault| fault.cause);
                Ok(Self(Host::Emulated { machine, why }))
            }
            (Err(LaunchError::NoQemu), Some(fault)) => Err(LaunchError::NoKvmOrQemu(fault)),
            (Err(error), _) => Err(error),
        }
    }

    /// Why VMMs run on an emulated host, if they do.
    pub fn emulated(&self) -> Option<&str> {
        match &self.0 {
            Host::Direct(_) => None,
            Host::Emulated { why, .. } => Some(why),
        }
    }

    /// The layers of the jail where VMMs run: which hold, and why the others do not.
    pub fn jail(&self) -> Vec<JailLayer> {
        match &self.0 {
            Host::Direct(direct) => direct.layers().to_vec(),
            Host::Emulated { machine, .. } => machine.layers().to_vec(),
        }
    }

    /// The layers of the jail around QEMU, if VMMs run on an emulated host.
    pub fn qemu_jail(&self) -> Option<&[JailLayer]> {
        match &self.0 {
            Host::Direct(_) => None,
            Host::Emulated { machine, .. } => Some(machine.qemu_layers()),
        }
    }

    /// How the emulated host is, if VMMs run on one. When it ends, another is started.
    pub fn emulated_status(&self) -> Option<EmulatedStatus> {
        match &self.0 {
            Host::Direct(_) => None,
            Host::Emulated { machine, .. } => Some(machine.status()),
        }
    }

    /// Starts a VMM, and returns the link to it. When emulated this waits for a host that is
    /// booting, but not for the VMM: if that fails, the link closes and [`Process::wait`] says why.
    pub async fn spawn(&self, spawn: Spawn) -> Result<(UnixStream, Process), LaunchError> {
        let Spawn { scratch_dir, listener, memory_mib, disk_mib, vcpus, cpu_percent, deadline } =
            spawn;
        let limits = Limits { memory_mib, disk_mib, vcpus, cpu_percent };
        let (link, far_end) = UnixStream::pair().map_err(LaunchError::Spawn)?;
        let process = match &self.0 {
            Host::Direct(direct) => {
                direct.spawn(far_end, scratch_dir, listener, limits).await?.into()
            }
            Host::Emulated { machine, .. } => {
                machine.spawn(far_end, limits, deadline).await?.into()
            }
        };
        Ok((link, process))
    }

    /// Ends the emulated host, if there is one, with every VMM in it, and waits for that.
    pub async fn shutdown(&self) {
        if let Host::Emulated { machine, .. } = &self.0 {
            machine.shutdown().await;
        }
    }
}

/// Has the VMM run a few guest instructions on this host's KVM. The error says why it could not.
pub async fn probe_kvm(programs: &Programs) -> Result<(), LaunchError> {
    Direct::start(programs.vmm).await.map(drop)
}

/// The layers of the jail that this host itself gives. This starts no VMM, and blocks briefly.
pub fn probe_jail() -> Result<Vec<JailLayer>, LaunchError> {
    Ok(caisson_jail::Jail::new(&[]).map_err(LaunchError::Spawn)?.layers().to_vec())
}

/// Runs work that blocks on a thread where that does no harm.
async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
