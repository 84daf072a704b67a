//! A version 2 cgroup for each VMM, where this process has been given a subtree to manage.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, geteuid, test_kill_process};

use crate::{Limits, SPARE_MEMORY_MIB, SPARE_THREADS, clone};

pub(crate) const REMEDY: &str =
    "for cgroup limits, start caisson with `systemd-run --user --scope -p Delegate=yes`";

const MOUNT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// A cgroup that limits its children cannot hold a process itself, so the daemon moves into this.
const DAEMON: &str = "caisson-daemon";
/// Followed by the pid of the process that made the cgroup, and a random number.
const VMM_PREFIX: &str = "caisson-vmm-";
const CPU_PERIOD_US: u64 = 100_000;

/// The cgroup under which those of VMMs are made.
#[derive(Debug)]
pub(crate) struct Cgroups(PathBuf);

/// One VMM's cgroup. Dropping it removes it, unless a process is still inside.
#[derive(Debug)]
pub(crate) struct Cgroup(PathBuf);

impl Cgroups {
    /// Takes charge of this process's cgroup if it is delegated, and clears what a crash left.
    pub fn find() -> io::Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let own = membership.lines().find_map(|line| line.strip_prefix("0::/"));
        let Some(own) = own.filter(|_| Path::new(MOUNT).join("cgroup.controllers").exists()) else {
            return Err(io::Error::other(format!("{MOUNT} is not a version 2 cgroup")));
        };
        let mut base = Path::new(MOUNT).join(own);
        if base.ends_with(DAEMON) {
            base.pop();
        }
        let refuse = |cause: &str| io::Error::other(format!("{} {cause}", base.display()));
        if !is_delegated(&base) {
            return Err(refuse("is not delegated to this user"));
        }
        let offered = fs::read_to_string(base.join("cgroup.controllers"))?;
        if !CONTROLLERS.iter().all(|name| offered.split_whitespace().any(|found| found == *name)) {
            return Err(refuse("lacks one of the controllers cpu, memory and pids"));
        }

        // Only the machine's root cgroup has no type, and it alone may hold both.
        if base.join("cgroup.type").exists() {
            let pid = std::process::id().to_string();
            if fs::read_to_string(base.join("cgroup.procs"))?.lines().any(|other| other != pid) {
                return Err(refuse("is shared with other processes"));
            }
            fs::create_dir_all(base.join(DAEMON))?;
            write(&base.join(DAEMON), "cgroup.procs", &pid)?;
        }
        write(&base, "cgroup.subtree_control", "+cpu +memory +pids")?;
        sweep(&base)?;
        Ok(Self(base))
    }

    pub fn create(&self, limits: Limits) -> io::Result<Cgroup> {
        let name = format!("{VMM_PREFIX}{}-{:08x}", std::process::id(), clone::random()?);
        let path = self.0.join(name);
        fs::create_dir(&path).map_err(|error| naming(&path, &error))?;
        let cgroup = Cgroup(path);
        let memory = (u64::from(limits.memory_mib) + SPARE_MEMORY_MIB) << 20;
        write(&cgroup.0, "memory.max", &memory.to_string())?;
        write(&cgroup.0, "pids.max", &(u64::from(limits.vcpus) + SPARE_THREADS).to_string())?;
        if let Some(percent) = limits.cpu_percent {
            let quota = u64::from(percent.max(1)) * CPU_PERIOD_US / 100;
            write(&cgroup.0, "cpu.max", &format!("{quota} {CPU_PERIOD_US}"))?;
        }
        Ok(cgroup)
    }
}

impl Cgroup {
    /// The cgroup of a running VMM, if one was made for it.
    pub fn of(pid: i32) -> Option<Self> {
        let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let path = Path::new(MOUNT).join(membership.lines().find_map(|l| l.strip_prefix("0::/"))?);
        path.file_name()?.to_str()?.starts_with(VMM_PREFIX).then(|| Self(path))
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(&self.0)
    }

    /// Whether the kernel has killed a process here for want of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        let events = fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        events.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }

    /// Removes the cgroup of a process that has ended. Its last threads may take a moment to go.
    pub async fn remove(self) {
        for pause in 0..10 {
            match fs::remove_dir(&self.0) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                _ => return,
            }
            tokio::time::sleep(Duration::from_millis(1 << pause)).await;
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Root can write anywhere, but under systemd may manage only what is marked as handed over.
fn is_delegated(cgroup: &Path) -> bool {
    let user = geteuid();
    let marked = |name| rustix::fs::getxattr(cgroup, name, &mut [0; 8]).is_ok();
    let is_top = cgroup == Path::new(MOUNT) && !Path::new("/run/systemd/system").exists();
    fs::metadata(cgroup).is_ok_and(|metadata| metadata.uid() == user.as_raw())
        && (!user.is_root() || is_top || marked("trusted.delegate") || marked("user.delegate"))
}

/// Removes the empty cgroups of makers that are gone. A living one may be about to fill its own.
fn sweep(base: &Path) -> io::Result<()> {
    for entry in fs::read_dir(base)?.flatten() {
        let maker = entry.file_name().to_str().and_then(|name| {
            let (pid, _) = name.strip_prefix(VMM_PREFIX)?.split_once('-')?;
            Pid::from_raw(pid.parse().ok()?)
        });
        if maker.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
            drop(Cgroup(entry.path()));
        }
    }
    Ok(())
}

fn write(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    let path = cgroup.join(file);
    fs::write(&path, value).map_err(|error| naming(&path, &error))
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
