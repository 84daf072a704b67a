//! What the tests say to `stand-in`, a program that takes the VMM's place and does as it is told.

#![allow(clippy::unwrap_used, reason = "only tests use this")]

mod apparmor;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

pub use apparmor::refuse_memfds_in_user_namespaces;
use caisson_wire::stream::{Receiver, send};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::unix::OwnedWriteHalf;

/// Something for the stand-in to do. Unless another is named, the answer is an [`Attempt`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Task {
    /// Answered by a [`ProcessInfo`].
    Describe,
    /// Reads this file.
    Open(PathBuf),
    /// Writes this file.
    Overwrite(PathBuf),
    /// Connects to this Unix socket.
    Dial(PathBuf),
    /// Connects to this TCP port on loopback.
    Connect(u16),
    /// Kills the process with this pid.
    Kill(i32),
    /// Changes the file passed.
    Change(Way),
    /// Makes later attempts on a thread that has the VMM's seccomp filter for the role with this
    /// index.
    Confine(usize),
    /// Keeps the files passed, in place of those kept before, and reads none of them.
    Keep,
    /// Answered by the CRC-32 of each file kept, read through a private mapping.
    Sum,
    /// From now on, sends back what the socket passed receives, and after its end, `bye`.
    Echo,
    /// Writes one MiB to the scratch file, this many MiB from its start.
    WriteScratch(u64),
    /// Writes this many MiB to the start of the scratch file, with no sync, as the VMM does.
    Fill(u64),
    /// Makes a hole of this many MiB at the start of the scratch file.
    Trim(u64),
    /// Uses this many MiB of memory.
    UseMemory(usize),
    /// Starts this many threads.
    StartThreads(usize),
    /// Writes this to standard error, and exits with status 7.
    Quit(String),
}

/// A way to change a file, given a descriptor of it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Way {
    /// `pwrite`.
    Write,
    /// `ftruncate`.
    Truncate,
    /// A shared mapping, made writable afterwards.
    Map,
    /// Opens `/proc/self/fd/N` for writing.
    Reopen,
    /// `fchmod`.
    Chmod,
}

/// Success, or the text of the error.
pub type Attempt = Result<(), String>;

/// How the stand-in finds itself.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ProcessInfo {
    pub descriptors_at_start: Vec<i32>,
    pub variables: Vec<String>,
    pub pid: i32,
    pub leads_session: bool,
    pub uid: u32,
    pub capabilities: u64,
    pub no_new_privs: bool,
    pub host_name: String,
    pub entries_in_root: usize,
    pub may_use_first_processor: bool,
}

/// The daemon's end of a link.
#[derive(Debug)]
pub struct Link(Receiver, OwnedWriteHalf);

impl Link {
    /// Takes over `socket`.
    pub fn new(socket: UnixStream) -> Self {
        socket.set_nonblocking(true).unwrap();
        let (input, output) = tokio::net::UnixStream::from_std(socket).unwrap().into_split();
        Self(Receiver::new(input), output)
    }

    /// Gives a task. There is no answer if the stand-in ends first.
    pub async fn ask<T: DeserializeOwned>(&mut self, task: Task, passed: &[OwnedFd]) -> Option<T> {
        send(&mut self.1, &task, &[], passed).await.ok()?;
        Some(soon(self.0.receive()).await.ok()?.0)
    }

    /// Gives a task, and says whether the stand-in managed it.
    pub async fn succeeds(&mut self, task: Task, passed: &[OwnedFd]) -> bool {
        self.ask::<Attempt>(task, passed).await.unwrap().is_ok()
    }
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(240), work).await.unwrap()
}
