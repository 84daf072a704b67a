//! Puts a folder on a file system of its own, which a test can fill or stall.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::Ran;

/// A mount that this thread and the programs which it starts can see. It ends on drop.
pub struct Mount(PathBuf);

/// While this lives, each write to a file system waits.
pub struct Stall<'a>(&'a Mount);

impl Mount {
    /// Moves a folder's files onto a tmpfs.
    pub fn tmpfs(folder: &Path) -> Self {
        let old = folder.with_extension("old");
        fs::rename(folder, &old).unwrap();
        let mount = Self::new(&["-t", "tmpfs"], Path::new("tmpfs"), folder);
        Ran::of(Command::new("cp").arg("-aT").arg(old).arg(folder), b"").ok();
        mount
    }

    /// Copies a folder's files onto ext4 in the file `image`, and mounts that in its place.
    pub fn ext4(folder: &Path, image: &Path, options: &str) -> Self {
        let mut format = Command::new("/sbin/mkfs.ext4");
        format.args(["-q", "-E", "lazy_itable_init=1,lazy_journal_init=1", "-d"]).arg(folder);
        Ran::of(format.arg(image).arg("4G"), b"").ok();
        Self::new(&["-t", "ext4", "-o", options], image, folder)
    }

    /// Runs `mount` with these flags.
    pub fn new(flags: &[&str], source: &Path, folder: &Path) -> Self {
        // Mounts in this thread's own namespace end with the test, even if it is killed.
        // SAFETY: only unsharing the table of descriptors is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.expect("a mount needs root");
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        fs::create_dir_all(folder).unwrap();
        Ran::of(Command::new("mount").args(flags).arg(source).arg(folder), b"").ok();
        Self(folder.into())
    }

    /// Freezes the file system.
    pub fn stall(&self) -> Stall<'_> {
        Ran::of(Command::new("/sbin/fsfreeze").arg("--freeze").arg(&self.0), b"").ok();
        Stall(self)
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        Ran::of(Command::new("/sbin/fsfreeze").arg("--unfreeze").arg(&self.0.0), b"").ok();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // A process that was just killed may still have a file open.
        let unmounted = unmount(&self.0, UnmountFlags::DETACH);
        assert!(unmounted.is_ok() || std::thread::panicking(), "{unmounted:?}");
    }
}
