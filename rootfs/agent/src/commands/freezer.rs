//! Stops every process but the agent, so that a snapshot holds them still.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::CWD;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::process::Pid;

use super::cgroup::{self, PARENT, ROOT};
use super::mark::{MAX_SEARCHES, session_of};
use crate::fault::{Result, log_failure};
use crate::lock::Lock;

/// Takes the processes that were moved into the root cgroup, which cannot be frozen.
const STRAYS: &str = "/sys/fs/cgroup/strays";
/// A process that takes longer is stuck in the kernel, and freezes before it runs its own code.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Freezer {
    commands: OwnedFd,
    /// Has an event, which is never read, once anyone has written to the root cgroup or made a
    /// cgroup in it. Until then every process is in `commands`.
    root_changes: OwnedFd,
    /// The cgroups to thaw.
    frozen: Lock<Vec<OwnedFd>>,
}

impl Freezer {
    /// Call it once the agent has made its own changes to the root cgroup.
    pub fn new() -> Result<Self> {
        let root_changes = inotify::init(CreateFlags::CLOEXEC)?;
        let changes = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::ONESHOT;
        inotify::add_watch(&root_changes, ROOT, changes)?;
        Ok(Self { commands: cgroup::open(CWD, PARENT)?, root_changes, frozen: Lock::default() })
    }

    pub fn freeze(&self) -> Result {
        let mut frozen = self.frozen.lock();
        let mut cgroups = vec![self.commands.try_clone()?];
        if rustix::io::ioctl_fionread(&self.root_changes)? > 0 {
            cgroups.extend(log_failure(other_cgroups()).unwrap_or_default());
        }
        for cgroup in cgroups {
            cgroup::write(&cgroup, "cgroup.freeze", "1")?;
            frozen.push(cgroup);
        }
        let deadline = Instant::now() + FREEZE_TIMEOUT;
        for events in frozen.iter().filter_map(|it| cgroup::open(it, "cgroup.events").ok()) {
            while cgroup::counter(&events, "frozen") == 0 {
                let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
                let left = Timespec::try_from(left).unwrap_or_default();
                let _ = poll(&mut [PollFd::new(&events, PollFlags::PRI)], Some(&left));
            }
        }
        Ok(())
    }

    pub fn thaw(&self) {
        for cgroup in self.frozen.lock().drain(..) {
            // One that is gone holds no process.
            log_failure(cgroup::write(&cgroup, "cgroup.freeze", "0"));
        }
    }
}

/// Leaves the agent alone in the root cgroup, and opens the cgroups below that which the guest
/// has not frozen itself.
fn other_cgroups() -> Result<Vec<OwnedFd>> {
    // Container engines move every process out of the root, the agent too.
    cgroup::write(&cgroup::open(CWD, ROOT)?, "cgroup.procs", "1")?;
    fs::create_dir_all(STRAYS)?;
    let strays = cgroup::open(CWD, STRAYS)?;
    for _ in 0..MAX_SEARCHES {
        let listed = fs::read_to_string(Path::new(ROOT).join("cgroup.procs"))?;
        let is_stray = |pid: &&str| pid.parse().ok().and_then(Pid::from_raw).and_then(session_of);
        let found = listed.lines().filter(|pid| is_stray(pid).is_some());
        if found.filter(|pid| cgroup::write(&strays, "cgroup.procs", pid).is_ok()).count() == 0 {
            break;
        }
    }
    let is_thawed =
        |path: &Path| fs::read(path.join("cgroup.freeze")).is_ok_and(|state| state == b"0\n");
    let paths = fs::read_dir(ROOT)?.flatten().map(|entry| entry.path());
    let others = paths.filter(|path| path != PARENT && is_thawed(path));
    Ok(others.filter_map(|path| Some(fs::File::open(path).ok()?.into())).collect())
}
