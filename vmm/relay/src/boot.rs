//! Readies the emulated host: mounts what the relay needs, and sets the clock.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::time::{Duration, UNIX_EPOCH};

use caisson_tunnel::LAYERS_TAG;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, mount_move};
use rustix::process::{Resource, Rlimit, chdir, chroot, setrlimit};

/// The daemon's folder of layers.
pub(crate) const LAYERS: &str = "/layers";
const SCRATCH: &str = "/scratch";
/// The most that the kernel allows by default. The relay holds one for each socket of each VMM.
const MAX_DESCRIPTORS: Option<u64> = Some(1 << 20);
/// The most that is written to all scratch files, and is not yet on the real disk.
const MAX_DIRTY_BYTES: u64 = 32 << 20;

pub(crate) fn prepare() -> io::Result<()> {
    // The jail needs pivot_root, which the kernel refuses on the initramfs.
    let none = MountFlags::empty();
    mount("root", "/next", "tmpfs", none, c"mode=0755")?;
    chdir("/next")?;
    mount_move(".", "/")?;
    chroot(".")?;

    mount("dev", "/dev", "devtmpfs", none, c"")?;
    mount("proc", "/proc", "proc", none, c"")?;
    mount("cgroup", "/sys/fs/cgroup", "cgroup2", none, c"")?;
    // Layers never change, so all VMMs can share one cached copy of each page.
    let options = c"trans=virtio,version=9p2000.L,msize=512000,cache=loose,access=any";
    mount(LAYERS_TAG, LAYERS, "9p", MountFlags::RDONLY | MountFlags::NODEV, options)?;
    let options = c"discard,nobarrier,noblock_validity,no_prefetch_block_bitmaps";
    mount("/dev/vda", SCRATCH, "ext4", MountFlags::NOATIME, options)?;

    // The daemon leases its disk by what is free there, so it must see the scratch files' writes.
    // By default a fifth of this machine's memory could wait in the cache, unseen.
    fs::write("/proc/sys/vm/dirty_background_bytes", (MAX_DIRTY_BYTES / 4).to_string())?;
    fs::write("/proc/sys/vm/dirty_bytes", MAX_DIRTY_BYTES.to_string())?;
    // A guest may be larger than this machine, as long as it does not use it all.
    fs::write("/proc/sys/vm/overcommit_memory", "1")?;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: MAX_DESCRIPTORS, maximum: MAX_DESCRIPTORS })?)
}

/// An empty, nameless file on the throwaway disk.
pub(crate) fn scratch_file() -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    Ok(rustix::fs::open(SCRATCH, flags, Mode::RUSR)?.into())
}

fn mount(source: &str, at: &str, kind: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(at)?;
    rustix::mount::mount(source, at, kind, flags, options)
        .map_err(|error| io::Error::other(format!("cannot mount {kind} on {at}: {error}")))
}

/// Brings the wall clock up to the daemon's. The kernel read it in whole seconds, early in a slow
/// boot, and it stands still while the real host sleeps. A message that came late turns nothing back.
pub fn advance_clock(now: Duration) {
    if UNIX_EPOCH.elapsed().is_ok_and(|ours| ours < now)
        && let Ok(now) = now.try_into()
    {
        let _ = rustix::time::clock_settime(rustix::time::ClockId::Realtime, now);
    }
}
