//! Why VMMs cannot be started.

use std::io;
use std::path::PathBuf;

const GET_QEMU: &str = "install qemu-system-x86 (Debian, Ubuntu, Fedora), \
    or put qemu-system-x86_64 on PATH";

/// Why VMMs cannot be started, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// The text names no [`Accel`](crate::Accel).
    #[error("unknown accelerator {0:?}; use auto, kvm or emulated")]
    UnknownAccel(String),
    /// KVM was asked for, and does not work, for this cause.
    #[error("KVM is not usable here ({0}); to run without it, slowly, use --accel emulated")]
    NoKvm(String),
    /// Emulation was asked for, and there is no emulator.
    #[error("QEMU was not found; {GET_QEMU}")]
    NoQemu,
    /// KVM does not work, for this cause, and there is no emulator to fall back on.
    #[error("KVM is not usable here ({0}), and QEMU was not found to emulate it; {GET_QEMU}")]
    NoKvmOrQemu(String),
    /// The emulated host did not start, for this cause.
    #[error(
        "the emulated host did not start: {0}; it needs QEMU 7.2 or later with 9p and seccomp, \
         and 1 GiB of free memory"
    )]
    HostDidNotStart(String),
    /// The emulated host has ended, for this cause.
    #[error("the emulated host has ended ({0}); restart caisson to get another")]
    HostEnded(String),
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
