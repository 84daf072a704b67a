//! The root file system: mounting it, growing it to the device's size, and readying it to be saved.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{MountFlags, OpenTreeFlags, mount, mount_move, mount_remount, open_tree};
use rustix::process::{chdir, chroot, fchdir};

use super::{memory, mounts};
use crate::fault::{About, Result};
use crate::lock::Lock;

const DEVICE: &str = "/dev/vda";
const NEW_ROOT: &str = "/disk";
const BLOCK: u64 = 4096;
const FLAGS: MountFlags = MountFlags::NOATIME;
const EXT4_IOC_RESIZE_FS: libc::Ioctl = 0x4008_6610;
const FIFREEZE: libc::Ioctl = 0xc004_5877;
const FITHAW: libc::Ioctl = 0xc004_5878;
const FITRIM: libc::Ioctl = 0xc018_5879;
const EXT4_IOC_CHECKPOINT: libc::Ioctl = 0x4004_662b;
const CHECKPOINT_AND_DISCARD: u64 = 1;

pub struct Disk {
    root: File,
    frozen: Lock<bool>,
}

impl Disk {
    pub fn become_root() -> Result<Self> {
        mount("dev", "/dev", "devtmpfs", MountFlags::NOSUID, c"mode=755").about("/dev")?;
        fs::create_dir_all(NEW_ROOT)?;
        // Nothing may read or write in the background: a new disk is zeros already.
        let options = c"discard,noinit_itable,no_prefetch_block_bitmaps";
        mount(DEVICE, NEW_ROOT, "ext4", FLAGS, options).about(DEVICE)?;
        let disk = Self { root: File::open(NEW_ROOT)?, frozen: Lock::new(false) };
        disk.grow().about("cannot grow the file system")?;

        let alone = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let beneath = open_tree(CWD, NEW_ROOT, alone)?;
        chdir(NEW_ROOT)?;
        mounts::make_mount_point("./dev".as_ref())?;
        mount_move("/dev", "dev")?;
        // Moved, and not only entered: the kernel refuses user namespaces inside a mere chroot.
        mount_move(".", "/")?;
        chroot(".")?;
        fchdir(&beneath)?;
        // Closing the descriptor would unmount the view.
        std::mem::forget(beneath);
        Ok(disk)
    }

    /// The disk's root with nothing mounted on it. It is the agent's working directory, which is
    /// why every path from a request is made absolute.
    pub fn beneath_mounts(&self) -> &'static Path {
        Path::new(".")
    }

    /// Writes out all that was written before this call, and holds up no writer.
    pub fn flush(&self) -> Result {
        rustix::fs::syncfs(&self.root).about("cannot flush the disk")
    }

    /// Erases what deleted files left in the journal, in free blocks and in the kernel's caches.
    pub fn scrub(&self) -> Result {
        self.thaw()?;
        // First, since a block is free only once its release is committed.
        self.flush()?;
        self.control(EXT4_IOC_CHECKPOINT, [CHECKPOINT_AND_DISCARD, 0, 0])
            .about("cannot erase the journal")?;
        self.control(FITRIM, [0, u64::MAX, 0]).about("cannot erase the free blocks")?;
        memory::scrub().about("cannot erase the kernel's caches")
    }

    /// Flushes the file system and holds every write, so that the device is consistent.
    pub fn freeze(&self) -> Result {
        self.set_frozen(true, FIFREEZE).about("cannot freeze the disk")
    }

    pub fn thaw(&self) -> Result {
        self.set_frozen(false, FITHAW).about("cannot thaw the disk")
    }

    fn set_frozen(&self, wanted: bool, request: libc::Ioctl) -> io::Result<()> {
        let mut frozen = self.frozen.lock();
        if *frozen != wanted {
            match self.control(request, [0; 3]) {
                // Root in the guest got there first.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EINVAL)) => {}
                other => other?,
            }
            *frozen = wanted;
        }
        Ok(())
    }

    fn grow(&self) -> Result {
        let mut device = File::open(DEVICE)?;
        let blocks = device.seek(SeekFrom::End(0))? / BLOCK;
        if blocks <= blocks_in_use(&device)? {
            return Ok(());
        }
        // With noinit_itable, ext4 would zero every new inode table while it grows. Without, it
        // leaves that to a thread, which the second remount dismisses.
        mount_remount(NEW_ROOT, FLAGS, "init_itable")?;
        self.control(EXT4_IOC_RESIZE_FS, [blocks, 0, 0])?;
        Ok(mount_remount(NEW_ROOT, FLAGS, "noinit_itable")?)
    }

    fn control(&self, request: libc::Ioctl, mut argument: [u64; 3]) -> io::Result<()> {
        // SAFETY: each of this file's requests reads or writes at most three u64s through the pointer.
        match unsafe { libc::ioctl(self.root.as_raw_fd(), request, &raw mut argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// The file system's size, from the two halves of the superblock's `s_blocks_count`.
fn blocks_in_use(device: &File) -> io::Result<u64> {
    let mut count = [0; 8];
    device.read_exact_at(&mut count[..4], 1024 + 0x4)?;
    device.read_exact_at(&mut count[4..], 1024 + 0x150)?;
    Ok(u64::from_le_bytes(count))
}
