//! Why VMMs cannot be started.

use std::io;
use std::path::PathBuf;

const GET_QEMU: &str = "install qemu-system-x86 (Debian, Ubuntu, Fedora), \
    or put qemu-system-x86_64 on PATH";

/// Why this host's KVM cannot be used.
#[derive(Debug)]
pub struct KvmFault {
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: &'static str,
}

/// Why VMMs cannot be started, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// The text names no [`Accel`](crate::Accel).
    #[error("unknown accelerator {0:?}; use auto, kvm or emulated")]
    UnknownAccel(String),
    /// KVM was asked for, and does not work.
    #[error(
        "KVM is not usable here ({}); {}; to run without it, slowly, use --accel emulated",
        .0.cause,
        .0.remedy
    )]
    NoKvm(KvmFault),
    /// Emulation was asked for, and there is no emulator.
    #[error("QEMU was not found; {GET_QEMU}")]
    NoQemu,
    /// KVM does not work, and there is no emulator to fall back on.
    #[error(
        "KVM is not usable here ({}), and QEMU was not found to emulate it; {}; or {GET_QEMU}",
        .0.cause,
        .0.remedy
    )]
    NoKvmOrQemu(KvmFault),
    /// The emulated host did not start, for this cause.
    #[error(
        "the emulated host did not start: {0}; it needs QEMU 7.2 or later with 9p and seccomp, \
         and 1 GiB of free memory"
    )]
    HostDidNotStart(String),
    /// The emulated host has ended, for this cause.
    #[error("the emulated host has ended ({0})")]
    HostEnded(String),
    /// The host lacks layers of the jail that the configuration requires, for these causes.
    #[error("jail.require names layers that this host does not give: {0}")]
    MissingLayers(String),
    /// The file for a disk's changes could not be made.
    #[error("cannot make a scratch file in {}: {source}", folder.display())]
    Scratch {
        /// Where it was to be.
        folder: PathBuf,
        /// Why it is not.
        source: io::Error,
    },
    /// The process or its jail could not be made.
    #[error("cannot start a VMM: {0}")]
    Spawn(io::Error),
}
