//! What the child does between `clone` and `exec`: it builds the jail around itself.
//!
//! It runs in the daemon's memory while the daemon's other threads go on. So nothing here may
//! allocate, lock or panic, and ids are changed by raw system calls, which bind this task alone.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::ptr::null;

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{self, Gid, Resource, Rlimit, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::plan::{Plan, User};
use crate::{Limits, MAX_DESCRIPTORS, SPARE_SCRATCH_MIB, SPARE_THREADS, landlock};

/// Where the program waits to be executed: just past every descriptor that it is given.
const PROGRAM_FD: RawFd = 7;
const _: () = assert!(caisson_vmm_protocol::LISTENER_FD < PROGRAM_FD);

/// The step that failed, and its errno.
pub(crate) type Failure = (&'static str, i32);

/// A program to run in the jail.
pub(crate) struct Job<'a> {
    pub program: BorrowedFd<'a>,
    pub argument: Option<&'a CStr>,
    pub descriptors: Vec<(RawFd, BorrowedFd<'a>)>,
    pub limits: Limits,
}

/// Returns only if there is no job, or on failure. `id` is the user and group to become.
pub(crate) fn run(plan: &Plan, id: Option<u32>, job: Option<&Job>) -> Result<(), Failure> {
    process::setsid().map_err(at("setsid"))?;
    if plan.namespaces & libc::CLONE_NEWNS != 0 {
        empty_the_root()?;
    }
    if plan.namespaces & libc::CLONE_NEWUTS != 0 {
        rustix::system::sethostname(b"caisson").map_err(at("sethostname"))?;
    }
    process::chdir(c"/").map_err(at("chdir"))?;
    drop_privileges(id)?;
    if let Some(ruleset) = &plan.landlock {
        landlock::restrict(ruleset.as_fd())
            .map_err(|error| ("landlock", error.raw_os_error().unwrap_or(0)))?;
    }
    let Some(job) = job else { return close_from(0) };
    arrange_descriptors(job)?;
    limit_resources(job.limits, plan.user)?;
    reset_signals();
    Err(execute(job.argument))
}

fn empty_the_root() -> Result<(), Failure> {
    // Or the unmounting below would reach the host.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change(c"/", private).map_err(at("make mounts private"))?;
    // Any folder that is sure to exist will do.
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount(c"jail", c"/dev", c"tmpfs", flags, c"mode=0555").map_err(at("mount"))?;
    process::chdir(c"/dev").map_err(at("chdir"))?;
    process::pivot_root(c".", c".").map_err(at("pivot_root"))?;
    mount::unmount(c".", UnmountFlags::DETACH).map_err(at("unmount the old root"))
}

fn drop_privileges(id: Option<u32>) -> Result<(), Failure> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            Ok(()) => {}
            // Past the last capability; or with no right to drop one, and under no_new_privs with
            // no way to gain one either.
            Err(Errno::INVAL | Errno::PERM) => break,
            Err(errno) => return Err(at("drop the bounding set")(errno)),
        }
    }
    if let Some(id) = id {
        // The kernel now marks the shared memory as not dumpable, for the daemon too. That stays:
        // it is what keeps this user from tracing a child that is still inside the daemon.
        let (uid, gid) = (Uid::from_raw_unchecked(id), Gid::from_raw_unchecked(id));
        thread::set_thread_groups(&[]).map_err(at("setgroups"))?;
        thread::set_thread_res_gid(gid, gid, gid).map_err(at("setgid"))?;
        thread::set_thread_res_uid(uid, uid, uid).map_err(at("setuid"))?;
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, sets).map_err(at("capset"))?;
    thread::set_no_new_privs(true).map_err(at("no_new_privs"))
}

/// Leaves the job's descriptors at their numbers, the program at [`PROGRAM_FD`], and no others.
fn arrange_descriptors(job: &Job) -> Result<(), Failure> {
    // Each is first copied out of the way, since one may sit where another must go.
    let mut copies = [None; PROGRAM_FD as usize + 1];
    for &(number, descriptor) in job.descriptors.iter().chain(&[(PROGRAM_FD, job.program)]) {
        let copy = fcntl_dupfd_cloexec(descriptor.as_fd(), PROGRAM_FD + 1).map_err(at("dup"))?;
        let slot = usize::try_from(number).ok().and_then(|number| copies.get_mut(number));
        *slot.ok_or(("dup", libc::EBADF))? = Some(copy.into_raw_fd());
    }
    for (number, copy) in (0..).zip(copies) {
        let flags = if number == PROGRAM_FD { libc::O_CLOEXEC } else { 0 };
        // SAFETY: the child has its own table of descriptors, and uses none of the old ones again.
        unsafe {
            match copy {
                Some(copy) if libc::dup3(copy.as_raw_fd(), number, flags) < 0 => {
                    return Err(last_error("dup3"));
                }
                Some(_) => {}
                None => _ = libc::close(number),
            }
        }
    }
    close_from(PROGRAM_FD + 1)
}

fn close_from(first: RawFd) -> Result<(), Failure> {
    // SAFETY: as in `arrange_descriptors`.
    match unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) } {
        0 => Ok(()),
        _ => Err(last_error("close_range")),
    }
}

fn limit_resources(limits: Limits, user: User) -> Result<(), Failure> {
    // The kernel counts threads by user, so that limit needs a user who has no others.
    let threads = u64::from(limits.vcpus) + SPARE_THREADS;
    let threads = (user == User::Own).then_some((Resource::Nproc, threads));
    let others = [
        (Resource::Core, 0),
        (Resource::Fsize, (u64::from(limits.disk_mib) + SPARE_SCRATCH_MIB) << 20),
        (Resource::Nofile, MAX_DESCRIPTORS),
        (Resource::Memlock, 0),
        (Resource::Msgqueue, 0),
        (Resource::Rtprio, 0),
    ];
    for (resource, wanted) in others.into_iter().chain(threads) {
        let most = Some(process::getrlimit(resource).maximum.map_or(wanted, |m| m.min(wanted)));
        process::setrlimit(resource, Rlimit { current: most, maximum: most })
            .map_err(at("setrlimit"))?;
    }
    Ok(())
}

/// Ignored and blocked signals would survive `exec`, and the daemon's handlers must not run here.
fn reset_signals() {
    // SAFETY: the child has its own handlers and mask, and an empty set is all zeros.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
}

fn execute(argument: Option<&CStr>) -> Failure {
    let arguments = [c"caisson-vmm".as_ptr(), argument.map_or(null(), CStr::as_ptr), null()];
    let environment = [crate::ENVIRONMENT.as_ptr(), null()];
    // SAFETY: both lists hold C strings, and end with a null pointer.
    unsafe {
        let (path, argv, envp) = (c"".as_ptr(), arguments.as_ptr(), environment.as_ptr());
        libc::syscall(libc::SYS_execveat, PROGRAM_FD, path, argv, envp, libc::AT_EMPTY_PATH);
    }
    last_error("exec")
}

fn at(step: &'static str) -> impl Fn(Errno) -> Failure {
    move |errno| (step, errno.raw_os_error())
}

fn last_error(step: &'static str) -> Failure {
    (step, io::Error::last_os_error().raw_os_error().unwrap_or(0))
}
