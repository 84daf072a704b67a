//! A running VMM: known by a pidfd, so that no signal can reach a stranger who got its pid.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid,
};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

use crate::cgroup::Cgroup;
use crate::clone::Child;

use crate::usage::ProcessUsage;

/// The most that a VMM can write to its standard error.
const MAX_STDERR_TAIL: usize = 16 << 10;

/// Names one process for all time, so that a later daemon can find it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Its process id.
    pub pid: i32,
    /// When it started, in clock ticks since the boot.
    pub start_time: u64,
    /// Which boot of the host that was.
    pub boot_id: String,
}

/// How a VMM ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    /// It exited with status 0.
    pub success: bool,
    /// The status or the signal, in words that follow "the VMM".
    pub how: String,
    /// What it wrote to its standard error, on one line and without control characters.
    pub stderr_tail: String,
}

/// A VMM process. Dropping this leaves it running; it is still reaped when it ends.
#[derive(Debug, Clone)]
pub struct Jailed {
    pidfd: Arc<OwnedFd>,
    identity: Option<Identity>,
    ending: watch::Receiver<Option<Ending>>,
}

impl Jailed {
    /// Takes over a VMM that another process started, if it still runs. This must be called within
    /// a tokio runtime.
    pub fn adopt(identity: &Identity) -> Option<Self> {
        let pidfd = pidfd_open(Pid::from_raw(identity.pid.max(0))?, PidfdFlags::empty()).ok()?;
        // Checked after the pidfd is open, so that both are of the same process.
        (Identity::of(identity.pid).as_ref() == Some(identity))
            .then(|| Self::new(pidfd, Some(identity.clone()), None, Cgroup::of(identity.pid)))
    }

    pub(crate) fn watch(child: Child, stderr: File, cgroup: Option<Cgroup>) -> Self {
        Self::new(child.pidfd, Identity::of(child.pid.as_raw_pid()), Some(stderr), cgroup)
    }

    fn new(
        pidfd: OwnedFd,
        identity: Option<Identity>,
        stderr: Option<File>,
        cgroup: Option<Cgroup>,
    ) -> Self {
        let pidfd = Arc::new(pidfd);
        let (sender, ending) = watch::channel(None);
        let reaping = reap(pidfd.clone(), stderr, cgroup);
        tokio::spawn(async move { sender.send_replace(Some(reaping.await)) });
        Self { pidfd, identity, ending }
    }

    /// What [`Jailed::adopt`] needs. There is none if the process ended as soon as it began.
    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    /// What it has used, unless it has ended.
    pub fn usage(&self) -> Option<ProcessUsage> {
        // Once it has ended, its id may be another's.
        ProcessUsage::of(self.identity()?.pid).filter(|_| self.ending.borrow().is_none())
    }

    /// Sends SIGKILL, unless the process has ended.
    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    /// Waits until the process has ended and nothing of it is left.
    pub async fn wait(&self) -> Ending {
        let mut ending = self.ending.clone();
        let found = ending.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        found.unwrap_or_else(|| Ending::unknown("outlived the runtime that watched it".into()))
    }
}

impl Identity {
    fn of(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The second field is the program's name, which may hold anything.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| *state != "Z")?;
        let start_time = fields.nth(18)?.parse().ok()?;
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into();
        Some(Self { pid, start_time, boot_id })
    }
}

impl Ending {
    fn unknown(how: String) -> Self {
        Self { success: false, how, stderr_tail: String::new() }
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let colon = if self.stderr_tail.is_empty() { "" } else { ": " };
        write!(out, "the VMM {}{colon}{}", self.how, self.stderr_tail)
    }
}

async fn reap(pidfd: Arc<OwnedFd>, stderr: Option<File>, cgroup: Option<Cgroup>) -> Ending {
    let ended = async {
        // SAFETY: the `Arc` keeps the descriptor open and the same.
        let watched = unsafe { AsyncFd::register_with_interest(pidfd.clone(), Interest::READABLE) };
        watched?.readable().await.map(drop)
    };
    if let Err(error) = ended.await {
        let _ = pidfd_send_signal(&pidfd, Signal::KILL);
        return Ending::unknown(format!("could not be watched, and was killed: {error}"));
    }
    // Only its parent learns the status of a process.
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
    let status = waitid(WaitId::PidFd(pidfd.as_fd()), options).ok().flatten();
    let code = status.and_then(|status| status.exit_status());
    let how = match (code, status.and_then(|status| status.terminating_signal())) {
        (Some(code), _) => format!("exited with status {code}"),
        _ if cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory) => "ran out of memory".into(),
        (_, Some(libc::SIGSYS)) => "was killed for a system call that its filter forbids".into(),
        (_, Some(signal)) => format!("was killed by signal {signal}"),
        (None, None) => "ended".into(),
    };
    if let Some(cgroup) = cgroup {
        cgroup.remove().await;
    }
    let stderr_tail = stderr.as_ref().map(read_stderr_tail).unwrap_or_default();
    Ending { success: code == Some(0), how, stderr_tail }
}

/// A VMM's standard error. Unlike a pipe it needs no reader, so it also serves while no daemon runs.
pub(crate) fn stderr_tail() -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create(c"caisson-stderr", flags)?);
    file.set_len(MAX_STDERR_TAIL as u64)?;
    fcntl_add_seals(&file, SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

pub(crate) fn read_stderr_tail(file: &File) -> String {
    let mut written = vec![0; MAX_STDERR_TAIL];
    let length = file.read_at(&mut written, 0).unwrap_or(0);
    one_line(&written[..length])
}

/// Makes a jailed program's words fit for a log or a terminal.
pub fn one_line(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let words = text.split(|c: char| c.is_control() || c.is_whitespace());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
