//! The parts that the binary carries. `build.rs` makes them.

use std::io;
use std::sync::OnceLock;

use caisson_launch::Programs;

macro_rules! asset {
    ($name:literal) => {
        include_bytes!(concat!(env!("CAISSON_ASSETS"), "/", $name))
    };
}

static VMM_ZST: &[u8] = asset!("vmm.zst");
static RELAY_ZST: &[u8] = asset!("relay.cpio.zst");
pub(crate) static VMLINUX_ZST: &[u8] = asset!("vmlinux.zst");
pub(crate) static INITRAMFS_ZST: &[u8] = asset!("agent.cpio.zst");
pub(crate) static EMPTY_DISK_ZST: &[u8] = asset!("empty-disk.zst");
pub(crate) static BUSYBOX_TAR_ZST: &[u8] = asset!("busybox.tar.zst");
pub(crate) static PROBE_ZST: &[u8] = asset!("probe.zst");
/// Writes the `base` image to its stdout, as a tar.
pub(crate) static BASE_SCRIPT: &str = include_str!("../../rootfs/base");
/// Changes whenever a carried part does, so that a new release boots its own base snapshots.
pub(crate) const FINGERPRINT: &str = env!("CAISSON_ASSETS_FINGERPRINT");

pub(crate) fn programs() -> io::Result<Programs> {
    static VMM: OnceLock<Vec<u8>> = OnceLock::new();
    let vmm = match VMM.get() {
        Some(vmm) => vmm,
        None => zstd::decode_all(VMM_ZST).map(|vmm| VMM.get_or_init(|| vmm))?,
    };
    Ok(Programs { vmm, vmlinux_zst: VMLINUX_ZST, relay_cpio_zst: RELAY_ZST })
}
