//! One command's cgroup: the files through which it is counted and killed.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use rustix::fs::{Mode, OFlags, mkdirat, openat};

use crate::fault::{About, Result};
use crate::usage::figure;

pub const ROOT: &str = "/sys/fs/cgroup";
/// The cgroup that holds those of all commands.
pub const PARENT: &str = "/sys/fs/cgroup/commands";

pub struct Cgroup {
    pub name: String,
    /// What BPF calls it: the inode number of its folder.
    pub id: u64,
    folder: OwnedFd,
    pub events: OwnedFd,
    pub pids_events: OwnedFd,
    memory_events: OwnedFd,
    cpu_stat: OwnedFd,
    /// A write resets the peak, for reads through this descriptor alone.
    memory_peak: OwnedFd,
    /// What the earlier commands in it had used, and had left cached.
    cpu_before_us: AtomicU64,
    memory_before: AtomicU64,
    killed: AtomicBool,
}

impl Cgroup {
    pub fn create(parent: &OwnedFd, name: String, max_processes: u64) -> Result<Self> {
        mkdirat(parent, &name, Mode::from_raw_mode(0o755))?;
        let folder = open(parent, &name)?;
        write(&folder, "pids.max", &max_processes.to_string())?;
        Ok(Self {
            name,
            id: rustix::fs::fstat(&folder)?.st_ino,
            events: open(&folder, "cgroup.events")?,
            pids_events: open(&folder, "pids.events")?,
            memory_events: open(&folder, "memory.events")?,
            cpu_stat: open(&folder, "cpu.stat")?,
            memory_peak: openat(
                &folder,
                "memory.peak",
                OFlags::RDWR | OFlags::CLOEXEC,
                Mode::empty(),
            )?,
            cpu_before_us: AtomicU64::new(0),
            memory_before: AtomicU64::new(0),
            folder,
            killed: AtomicBool::new(false),
        })
    }

    pub fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }

    /// Kills every process in it or below it, also one that is being forked.
    pub fn kill(&self) -> Result {
        self.killed.store(true, SeqCst);
        write(&self.folder, "cgroup.kill", "1")
    }

    pub fn was_killed(&self) -> bool {
        self.killed.load(SeqCst)
    }

    pub fn is_populated(&self) -> bool {
        counter(&self.events, "populated") > 0
    }

    pub fn is_frozen(&self) -> bool {
        counter(&self.events, "frozen") > 0
    }

    /// Whether one of its threads runs, or waits for a processor or the disk.
    pub fn is_busy(&self) -> bool {
        let Ok(threads) = open(&self.folder, "cgroup.threads") else { return false };
        io::read_to_string(File::from(threads)).unwrap_or_default().lines().any(|thread| {
            let stat = fs::read(format!("/proc/{thread}/task/{thread}/stat")).unwrap_or_default();
            // The state follows the name, which may hold any byte.
            matches!(stat.rsplit(|&byte| byte == b')').next(), Some([b' ', b'R' | b'D', ..]))
        })
    }

    /// Counts use from now on, for the next command.
    pub fn reset_usage(&self) {
        let _ = rustix::io::write(&self.memory_peak, b"reset");
        self.memory_before.store(self.memory_peak(), SeqCst);
        self.cpu_before_us.store(counter(&self.cpu_stat, "usage_usec"), SeqCst);
    }

    pub fn cpu_us(&self) -> u64 {
        counter(&self.cpu_stat, "usage_usec").saturating_sub(self.cpu_before_us.load(SeqCst))
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        self.memory_peak().saturating_sub(self.memory_before.load(SeqCst))
    }

    fn memory_peak(&self) -> u64 {
        let mut text = [0; 24];
        let length = rustix::io::pread(&self.memory_peak, &mut text, 0).unwrap_or(0);
        str::from_utf8(&text[..length]).ok().and_then(|it| it.trim().parse().ok()).unwrap_or(0)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        counter(&self.memory_events, "oom_kill") > 0
    }

    pub fn ran_out_of_processes(&self) -> bool {
        counter(&self.pids_events, "max") > 0
    }
}

pub fn open(folder: impl AsFd, name: &str) -> Result<OwnedFd> {
    openat(folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).about(name)
}

pub fn write(folder: &OwnedFd, name: &str, value: &str) -> Result {
    let file = openat(folder, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()).about(name)?;
    rustix::io::write(file, value.as_bytes()).map(drop).about(name)
}

/// Reads a counter of an events file, which also makes the file wait for its next change. A
/// cgroup that is gone counts zero.
pub fn counter(file: &OwnedFd, name: &str) -> u64 {
    let mut text = [0; 256];
    let length = rustix::io::pread(file, &mut text, 0).unwrap_or(0);
    figure(str::from_utf8(&text[..length]).unwrap_or_default(), name)
}
