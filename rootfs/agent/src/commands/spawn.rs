//! Starts a process directly inside a cgroup.
//!
//! Moving a process into a cgroup waits for an RCU grace period, and a fork would make every page
//! of the agent dirty again. `clone3` as a vfork does neither, but no library offers it. The child
//! borrows the caller's memory and stack until it execs, so it must not allocate, lock or return.

use std::arch::asm;
use std::ffi::{CString, c_char};
use std::io::IoSlice;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{iter, ptr};

use rustix::fs::{Gid, Uid};
use rustix::io::Errno;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::command::Command;
use super::mark::Mark;
use super::program::Program;
use super::stdio::ChildEnds;
use crate::users::User;

const CLONE_VM: u64 = 0x100;
const CLONE_VFORK: u64 = 0x4000;
const CLONE_PARENT_SETTID: u64 = 0x10_0000;
const CLONE_INTO_CGROUP: u64 = 0x2_0000_0000;

/// The statuses with which a shell says that it could not run a program.
const NOT_FOUND: i32 = 127;
pub const NOT_RUNNABLE: i32 = 126;

/// All that the child needs, made beforehand.
struct Child<'a> {
    program: &'a Program,
    stdio: &'a ChildEnds,
    user: &'a User,
    groups: Vec<Gid>,
    mark: Mark,
    /// A shell's name, then the arguments: from the second on, it is the program's own `argv`.
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
}

/// Returns once the child has called `execve` or ended. The kernel stores its id in `command`
/// before it runs, so whoever reaps it can always tell whose it was.
pub fn spawn(
    program: &Program,
    stdio: &ChildEnds,
    user: &User,
    cgroup: BorrowedFd<'_>,
    command: &Command,
) -> Result<(), Errno> {
    let mut child = Child {
        program,
        stdio,
        user,
        groups: user.groups.iter().copied().map(Gid::from_raw).collect(),
        mark: command.mark,
        arguments: iter::once(c"sh".as_ptr()).chain(pointers(&program.arguments)).collect(),
        environment: pointers(&program.environment).collect(),
    };
    // SAFETY: `clone_args` is all numbers.
    let mut arguments: libc::clone_args = unsafe { std::mem::zeroed() };
    arguments.flags = CLONE_VM | CLONE_VFORK | CLONE_PARENT_SETTID | CLONE_INTO_CGROUP;
    arguments.parent_tid = command.live_pid.as_ptr() as u64;
    arguments.exit_signal = libc::SIGCHLD.cast_unsigned().into();
    arguments.cgroup = cgroup.as_raw_fd().cast_unsigned().into();

    let result: i64;
    // SAFETY: this thread sleeps until the child has left its memory. The child uses only the
    // stack below this frame, which is free and aligned for a call in a block without `nostack`,
    // and never comes back from `exec_program`. The syscall keeps r12 for it.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "call {exec_program}",
            "2:",
            exec_program = sym exec_program,
            inout("rax") libc::SYS_clone3 => result,
            in("rdi") &raw const arguments,
            in("rsi") size_of::<libc::clone_args>(),
            in("r12") &raw mut child,
            out("rcx") _,
            out("r11") _,
        );
    }
    match i32::try_from(-result) {
        Ok(errno @ 1..) => Err(Errno::from_raw_os_error(errno)),
        _ => Ok(()),
    }
}

fn pointers(strings: &[CString]) -> impl Iterator<Item = *const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()])
}

extern "C" fn exec_program(child: &mut Child<'_>) -> ! {
    let (status, cause) = match child.enter().map(|()| child.exec()) {
        Err(_) => (NOT_RUNNABLE, "cannot take on the user or the working directory"),
        Ok(Errno::NOENT) => (NOT_FOUND, "command not found"),
        Ok(Errno::ACCESS | Errno::PERM) => (NOT_RUNNABLE, "permission denied"),
        Ok(Errno::NOEXEC) => (NOT_RUNNABLE, "not a program for this machine"),
        Ok(Errno::TOOBIG) => (NOT_RUNNABLE, "an argument or a variable is too long"),
        Ok(Errno::NOMEM) => (NOT_RUNNABLE, "out of memory"),
        Ok(_) => (NOT_RUNNABLE, "cannot be run"),
    };
    // The agent reads the pipe only after this child has gone, so the line must fit in it.
    let name = child.program.arguments.first().map_or(&[][..], |name| name.as_bytes());
    let line = [&name[..name.len().min(1024)], b": ", cause.as_bytes(), b"\n"].map(IoSlice::new);
    let (ChildEnds::Pipes([_, _, stderr]) | ChildEnds::Terminal(stderr)) = child.stdio;
    let _ = rustix::io::writev(stderr, &line);
    // SAFETY: `_exit` touches none of the shared memory.
    unsafe { libc::_exit(status) }
}

impl Child<'_> {
    fn enter(&self) -> Result<(), Errno> {
        rustix::process::setsid()?;
        self.mark.apply()?;
        let [stdin, stdout, stderr] = match self.stdio {
            ChildEnds::Pipes(pipes) => pipes.each_ref(),
            ChildEnds::Terminal(terminal) => {
                rustix::process::ioctl_tiocsctty(terminal)?;
                [terminal; 3]
            }
        };
        dup2_stdin(stdin)?;
        dup2_stdout(stdout)?;
        dup2_stderr(stderr)?;
        rustix::process::chdir(self.program.folder.as_c_str())?;
        if (self.user.uid, self.user.gid) != (0, 0) {
            // libc's versions would signal the agent's threads to change too.
            let (uid, gid) = (Uid::from_raw(self.user.uid), Gid::from_raw(self.user.gid));
            set_thread_groups(&self.groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
        }
        // SAFETY: a `sigset_t` of zeros is the empty set, and the call only reads it.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), ptr::null_mut()) };
        Ok(())
    }

    /// Tries each candidate as `execvp` does, and returns why none ran.
    fn exec(&mut self) -> Errno {
        let mut cause = Errno::NOENT;
        for candidate in &self.program.candidates {
            match self.execve(candidate.as_ptr(), 1) {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS => cause = Errno::ACCESS,
                Errno::NOEXEC => {
                    // A script with no `#!` line.
                    self.arguments[1] = candidate.as_ptr();
                    self.execve(c"/bin/sh".as_ptr(), 0);
                    return Errno::NOEXEC;
                }
                other => return other,
            }
        }
        cause
    }

    fn execve(&self, file: *const c_char, first_argument: usize) -> Errno {
        // SAFETY: both lists end with null, and point into `program`, as `file` does if it is not
        // static. errno belongs to the sleeping thread.
        unsafe {
            libc::execve(
                file,
                self.arguments[first_argument..].as_ptr(),
                self.environment.as_ptr(),
            );
            Errno::from_raw_os_error(*libc::__errno_location())
        }
    }
}
