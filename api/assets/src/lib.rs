//! The assets that the binary embeds: the VMM, the guest's kernel and agent, and the busybox image.
//! `build.rs` makes them from this repository, so they are trusted as the daemon is.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use caisson_launch::{Programs, sealed};

macro_rules! asset {
    ($name:literal) => {
        include_bytes!(concat!(env!("CAISSON_ASSETS"), "/", $name))
    };
}

static VMM_ZST: &[u8] = asset!("vmm.zst");
static RELAY_ZST: &[u8] = asset!("relay.cpio.zst");
static VMLINUX_ZST: &[u8] = asset!("vmlinux.zst");
static INITRAMFS_ZST: &[u8] = asset!("agent.cpio.zst");
pub static EMPTY_DISK_ZST: &[u8] = asset!("empty-disk.zst");
pub static SMALL_DISK_ZST: &[u8] = asset!("small-disk.zst");
pub static BUSYBOX_TAR_ZST: &[u8] = asset!("busybox.tar.zst");
pub static PROBE_ZST: &[u8] = asset!("probe.zst");
/// A layer over the packages of the image `docker`.
pub static DOCKER_TAR_ZST: &[u8] = asset!("docker.tar.zst");
/// Writes the packages of `base`, or of the image that its argument names, to its stdout, as a tar.
pub static BASE_SCRIPT: &str = include_str!("../../../rootfs/base");
/// The programs that run code in contexts, by their names.
pub static CODE_FILES: [(&str, &str); 4] = [
    ("call.py", include_str!("../../../rootfs/code/call.py")),
    ("python_kernel.py", include_str!("../../../rootfs/code/python_kernel.py")),
    ("node_kernel.js", include_str!("../../../rootfs/code/node_kernel.js")),
    ("bash_kernel.bash", include_str!("../../../rootfs/code/bash_kernel.bash")),
];

/// Changes whenever an asset does, so that a new release boots its own base snapshots.
pub const FINGERPRINT: &str = env!("CAISSON_ASSETS_FINGERPRINT");

pub fn programs() -> io::Result<Programs> {
    static VMM: OnceLock<Vec<u8>> = OnceLock::new();
    let vmm = match VMM.get() {
        Some(vmm) => vmm,
        None => zstd::decode_all(VMM_ZST).map(|vmm| VMM.get_or_init(|| vmm))?,
    };
    Ok(Programs { vmm, vmlinux_zst: VMLINUX_ZST, relay_cpio_zst: RELAY_ZST })
}

/// The guest's kernel and its initramfs. The first call unpacks them, and blocks.
pub fn boot_files() -> io::Result<Vec<File>> {
    static FILES: OnceLock<[File; 2]> = OnceLock::new();
    let unpack = |name, packed| sealed(name, &zstd::decode_all(packed)?);
    let files = match FILES.get() {
        Some(files) => files,
        None => {
            let files = [unpack(c"vmlinux", VMLINUX_ZST)?, unpack(c"initramfs", INITRAMFS_ZST)?];
            FILES.get_or_init(|| files)
        }
    };
    // A copy of a descriptor would share its file position with every other VMM's.
    files.iter().map(|file| File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))).collect()
}
