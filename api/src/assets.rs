//! The parts that the binary carries. `build.rs` makes them.

use caisson_launch::Programs;

macro_rules! asset {
    ($name:literal) => {
        include_bytes!(concat!(env!("CAISSON_ASSETS"), "/", $name))
    };
}

pub(crate) static PROGRAMS: Programs = Programs {
    vmm: asset!("vmm"),
    vmlinux_zst: asset!("vmlinux.zst"),
    relay_cpio_zst: asset!("relay.cpio.zst"),
};
pub(crate) static INITRAMFS: &[u8] = asset!("agent.cpio");
pub(crate) static EMPTY_DISK_ZST: &[u8] = asset!("empty-disk.zst");
pub(crate) static BUSYBOX_TAR_ZST: &[u8] = asset!("busybox.tar.zst");
pub(crate) static PROBE_ZST: &[u8] = asset!("probe.zst");
/// Writes the `base` image to its stdout, as a tar.
pub(crate) static BASE_SCRIPT: &str = include_str!("../../rootfs/base");
/// Changes whenever a carried part does, so that a new release boots its own base snapshots.
pub(crate) const FINGERPRINT: &str = env!("CAISSON_ASSETS_FINGERPRINT");
