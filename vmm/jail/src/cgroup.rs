//! A version 2 cgroup for each VMM, where this process has been given a subtree to manage.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;
use rustix::process::{Pid, geteuid, test_kill_process};

use crate::{Bounds, clone};

pub(crate) const REMEDY: &str =
    "for cgroup limits, start caisson with `systemd-run --user --scope -p Delegate=yes`";

const MOUNT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// A cgroup that limits its children cannot hold a process itself, so the daemon moves into this.
const DAEMON: &str = "caisson-daemon";
/// Followed by the pid of the process that made the cgroup, and a random number.
const VMM_PREFIX: &str = "caisson-vmm-";
/// Followed by a controller's name, the attribute in which a cgroup keeps a copy of that limit.
const SAVED_LIMIT: &str = "user.caisson.";
const CPU_PERIOD_US: u64 = 100_000;

/// The cgroup under which those of VMMs are made.
#[derive(Debug, Clone)]
pub(crate) struct Cgroups {
    base: PathBuf,
    /// Those that are delegated. A user's session often lacks `cpu`.
    controllers: Vec<&'static str>,
}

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
        let mut controllers = CONTROLLERS.to_vec();
        controllers.retain(|name| offered.split_whitespace().any(|found| found == *name));
        if controllers.is_empty() {
            return Err(refuse("has none of the controllers cpu, memory and pids"));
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
        // One may be offered and still be refused, as `cpu` is beside real-time processes.
        controllers
            .retain(|name| write(&base, "cgroup.subtree_control", &format!("+{name}")).is_ok());
        let cgroups = Self { base, controllers };
        cgroups.recover()?;
        Ok(cgroups)
    }

    /// Says which of these controllers is missing, and how to get it.
    pub fn require(&self, controllers: &[&str]) -> Result<(), String> {
        match controllers.iter().find(|name| !self.controllers.contains(name)) {
            None => Ok(()),
            Some(name) => Err(format!(
                "{} lacks the controller {name}; for a user's session, set \
                 `Delegate=cpu memory pids` with `systemctl edit user@.service`",
                self.base.display()
            )),
        }
    }

    pub fn create(&self, bounds: Bounds) -> io::Result<Cgroup> {
        let name = format!("{VMM_PREFIX}{}-{:08x}", std::process::id(), clone::random()?);
        let path = self.base.join(name);
        fs::create_dir(&path).map_err(|error| with_path(&path, &error))?;
        let cgroup = Cgroup(path);
        let quota = |percent: u32| u64::from(percent.max(1)) * CPU_PERIOD_US / 100;
        for (controller, limit) in [
            ("cpu", bounds.cpu_percent.map(|it| format!("{} {CPU_PERIOD_US}", quota(it)))),
            ("memory", Some((bounds.memory_mib << 20).to_string())),
            ("pids", Some(bounds.threads.to_string())),
        ] {
            if let Some(limit) = limit.filter(|_| self.controllers.contains(&controller)) {
                write(&cgroup.0, &format!("{controller}.max"), &limit)?;
                let name = format!("{SAVED_LIMIT}{controller}");
                setxattr(&cgroup.0, name, limit.as_bytes(), XattrFlags::empty())?;
            }
        }
        Ok(cgroup)
    }

    /// Removes the empty cgroups of makers that are gone, and gives the others their limits back.
    /// Before systemd 254 a service must turn its controllers off to restart, which drops those.
    fn recover(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.base)?.flatten() {
            let maker = entry.file_name().to_str().and_then(|name| {
                let (pid, _) = name.strip_prefix(VMM_PREFIX)?.split_once('-')?;
                Pid::from_raw(pid.parse().ok()?)
            });
            // A living maker may be about to fill its own.
            if maker.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
                let cgroup = Cgroup(entry.path());
                self.controllers.iter().for_each(|controller| cgroup.restore_limit(controller));
            }
        }
        Ok(())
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

    /// This fails for a limit that was never set, and for a cgroup that has just been removed.
    fn restore_limit(&self, controller: &str) {
        let mut limit = [0; 64];
        if let Ok(length) = getxattr(&self.0, format!("{SAVED_LIMIT}{controller}"), &mut limit) {
            let _ = fs::write(self.0.join(format!("{controller}.max")), &limit[..length]);
        }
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
    let marked = |name| getxattr(cgroup, name, &mut [0; 8]).is_ok();
    let is_top = cgroup == Path::new(MOUNT) && !Path::new("/run/systemd/system").exists();
    fs::metadata(cgroup).is_ok_and(|metadata| metadata.uid() == user.as_raw())
        && (!user.is_root() || is_top || marked("trusted.delegate") || marked("user.delegate"))
}

fn write(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    let path = cgroup.join(file);
    fs::write(&path, value).map_err(|error| with_path(&path, &error))
}

fn with_path(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
