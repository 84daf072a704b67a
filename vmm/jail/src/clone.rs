//! Makes the child, as `posix_spawn` does: it borrows the caller's memory until it executes its
//! program, so that the cost does not grow with the daemon. Neither `posix_spawn` nor `Command`
//! can make namespaces that way.

use std::arch::asm;
use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, PidfdFlags, WaitOptions, getpid, pidfd_open, waitpid};

use crate::cgroup::Cgroup;
use crate::child::{self, Failure, Start};
use crate::job::{Job, Program};
use crate::plan::{Plan, User};
use crate::view::owner_namespace;

const STACK_WORDS: usize = 4096;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// The start of 2^24 ids that neither distributions nor systemd hand out.
const FIRST_OWN_ID: u32 = 0x7000_0000;
const NOBODY: u32 = 65534;

#[derive(Debug)]
pub(crate) struct Child {
    pub pid: Pid,
    pub pidfd: OwnedFd,
}

impl Child {
    /// Blocks until it has ended, and reaps it.
    pub fn wait(&self) -> io::Result<ExitStatus> {
        let ended = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()))?;
        Ok(ExitStatus::from_raw(ended.ok_or(io::ErrorKind::WouldBlock)?.1.as_raw()))
    }
}

struct Shared<'a> {
    start: Start<'a>,
    failure: Cell<Option<Failure>>,
}

/// Builds the jail around a new child, which then runs `job`.
pub(crate) fn start(
    plan: &Plan,
    cgroup: Option<&Cgroup>,
    job: &Job,
    descriptors: &[(RawFd, BorrowedFd)],
) -> io::Result<Child> {
    let id = match plan.user {
        User::Same => None,
        User::Nobody => Some(NOBODY),
        User::Own => Some(FIRST_OWN_ID + (random()? >> 8)),
    };
    let owner = match (job.program, id) {
        (Program::InMemory(_), _) | (_, None) => None,
        _ if plan.namespaces & libc::CLONE_NEWNS == 0 => {
            return Err(io::Error::other("another user gets its files by the mount namespace"));
        }
        (Program::Installed(_), Some(id)) => Some(owner_namespace(id, job.bounds)?),
    };
    let parent = match job.program {
        Program::InMemory(_) => None,
        Program::Installed(_) => Some(pidfd_open(getpid(), PidfdFlags::empty())?),
    };
    let [owner, parent] = [&owner, &parent].map(|held| held.as_ref().map(AsFd::as_fd));
    let start = Start { plan, job, descriptors, id, owner, parent };
    let shared = Shared { start, failure: Cell::new(None) };
    let cgroup = cgroup.map(Cgroup::open).transpose()?;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | plan.namespaces;
    let flags = u64::from(flags.cast_unsigned());
    let signal = u64::from(libc::SIGCHLD.cast_unsigned());
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_WORDS);
    let stack = stack.as_mut_ptr_range();
    let (bottom, top) = (stack.start as u64, stack.end as u64);
    let mut pidfd: RawFd = -1;
    let pidfd_at = &raw mut pidfd as u64;

    // Only clone3 can start a child in a cgroup, which is far quicker than moving it there. Only
    // clone passes the system call filters of container runtimes.
    let arguments: [u64; 11];
    let (number, registers) = match &cgroup {
        Some(folder) => {
            let (flags, folder) = (flags | CLONE_INTO_CGROUP, folder.as_raw_fd().cast_unsigned());
            arguments =
                [flags, pidfd_at, 0, 0, signal, bottom, top - bottom, 0, 0, 0, folder.into()];
            (libc::SYS_clone3, [arguments.as_ptr() as u64, size_of_val(&arguments) as u64, 0])
        }
        None => (libc::SYS_clone, [flags | signal, top, pidfd_at]),
    };
    // SAFETY: the registers are what the call expects (`arguments` is a `struct clone_args`), with
    // CLONE_VFORK and an aligned stack that outlives the call. No signal handler can run on it.
    let result = without_signals(|| unsafe { clone(number, registers, &shared) });

    let Some(pid) = Pid::from_raw(result.max(0)) else {
        return Err(describe(("clone", -result)));
    };
    // SAFETY: clone succeeded, so the kernel stored a new descriptor there.
    let child = Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } };
    if let Some(failure) = shared.failure.get() {
        let _ = child.wait();
        return Err(describe(failure));
    }
    Ok(child)
}

pub(crate) fn random() -> io::Result<u32> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u32::from_ne_bytes(bytes))
}

fn describe((step, errno): Failure) -> io::Error {
    let error = io::Error::from_raw_os_error(errno);
    io::Error::new(error.kind(), format!("{step}: {error}"))
}

/// Returns the child's pid, or a negated errno.
///
/// # Safety
/// The call must give the child a stack of its own, and suspend this thread while the child lives
/// in this memory.
unsafe fn clone(number: libc::c_long, registers: [u64; 3], shared: &Shared) -> i32 {
    let result: i64;
    // SAFETY: the parent sees an ordinary system call. The child never leaves `enter`.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "call {enter}",
            "2:",
            enter = sym enter,
            inlateout("rax") number => result,
            in("rdi") registers[0],
            in("rsi") registers[1],
            in("rdx") registers[2],
            in("r12") shared,
            out("rcx") _,
            out("r11") _,
        );
    }
    i32::try_from(result).unwrap_or(-libc::EOVERFLOW)
}

extern "C" fn enter(shared: &Shared) -> ! {
    let Err(failure) = child::run(&shared.start);
    shared.failure.set(Some(failure));
    // SAFETY: this ends the child alone, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}

fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: the call above filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
