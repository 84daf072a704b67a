//! Finds a command's processes wherever they are, as root can move them out of its cgroup.
//!
//! Each inherits the command's mark across `fork`, `exec` and `setsid`. The mark is the soft limit
//! on file locks, which Linux stores and has not enforced since 2.4.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, ptr};

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

/// Far above any limit that a program sets for itself.
static NEXT_MARK: AtomicU64 = AtomicU64::new(1 << 40);
/// How often the processes are searched for those that were forked during the last search.
pub const MAX_SEARCHES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub struct Mark(u64);

impl Mark {
    pub fn unique() -> Self {
        Self(NEXT_MARK.fetch_add(1, Relaxed))
    }

    /// Marks the calling process, and all that it starts.
    pub fn apply(self) -> Result<(), Errno> {
        setrlimit(Resource::Locks, Rlimit { current: Some(self.0), maximum: None })
    }

    /// Kills `leader`, its session, and every process with this mark.
    pub fn kill(self, leader: Option<Pid>) {
        if let Some(leader) = leader {
            let _ = kill_process(leader, Signal::KILL);
        }
        // `sudo` resets limits, and stays in the session.
        let is_ours = |pid: &Pid| {
            Self::of(*pid) == Some(self) || leader.is_some_and(|it| session_of(*pid) == Some(it))
        };
        let mut killed = BTreeSet::new();
        for _ in 0..MAX_SEARCHES {
            let before = killed.len();
            for pid in processes().filter(is_ours) {
                let _ = kill_process(pid, Signal::KILL);
                killed.insert(pid.as_raw_pid());
            }
            if killed.len() == before {
                break;
            }
        }
    }

    fn of(pid: Pid) -> Option<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call writes only `limit`. rustix's form cannot read without also setting.
        let result =
            unsafe { libc::prlimit(pid.as_raw_pid(), libc::RLIMIT_LOCKS, ptr::null(), &mut limit) };
        (result == 0).then_some(Self(limit.rlim_cur))
    }
}

/// The leader of a process's session. The agent and the kernel's threads have none.
pub fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: `getsid` takes a plain number. rustix's form assumes that there is a session.
    Pid::from_raw(unsafe { libc::getsid(pid.as_raw_pid()) }.max(0))
}

fn processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}
