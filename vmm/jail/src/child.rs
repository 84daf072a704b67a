//! What the child does between `clone` and `exec`: it builds the jail around itself.
//!
//! It runs in the daemon's memory while the daemon's other threads go on. So nothing here may
//! allocate, lock or panic, and ids are changed by raw system calls, which bind this task alone.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{self, Gid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::job::{Bounds, Job, Program};
use crate::landlock;
use crate::plan::{Plan, User};

/// Where the program waits to be executed: just past every descriptor that it is given.
const PROGRAM_FD: RawFd = 7;
const _: () = assert!(caisson_wire::descriptors::LISTENER_FD < PROGRAM_FD);

/// The step that failed, and its errno.
pub(crate) type Failure = (&'static str, i32);

/// All that the child needs.
pub(crate) struct Start<'a> {
    pub plan: &'a Plan,
    pub job: &'a Job<'a>,
    pub descriptors: &'a [(RawFd, BorrowedFd<'a>)],
    /// The user and group to become.
    pub id: Option<u32>,
    /// The user namespace by which that user owns a view's shared folder.
    pub owner: Option<BorrowedFd<'a>>,
    /// A pidfd of the parent, if the child is to end with it.
    pub parent: Option<BorrowedFd<'a>>,
}

/// Returns only on failure.
pub(crate) fn run(start: &Start) -> Result<Infallible, Failure> {
    let Start { plan, job, .. } = *start;
    process::setsid().map_err(at("setsid"))?;
    if plan.namespaces & libc::CLONE_NEWNS != 0 {
        replace_the_root(start)?;
    }
    if plan.namespaces & libc::CLONE_NEWUTS != 0 {
        rustix::system::sethostname(b"caisson").map_err(at("sethostname"))?;
    }
    let folder = match job.program {
        Program::InMemory(_) => c"/",
        Program::Installed(view) => view.working_folder(plan),
    };
    process::chdir(folder).map_err(at("chdir"))?;
    drop_privileges(start.id)?;
    if let Some(ruleset) = &plan.landlock {
        landlock::restrict(ruleset.as_fd())
            .map_err(|error| ("landlock", error.raw_os_error().unwrap_or(0)))?;
    }
    if let Program::Installed(_) = job.program {
        rustix::fs::open(c".", OFlags::DIRECTORY, Mode::empty())
            .map_err(at("open the shared folder, which must be this user's"))?;
    }
    start.parent.map_or(Ok(()), end_with)?;
    arrange_descriptors(start)?;
    limit_resources(job.bounds, plan.user)?;
    reset_signals();
    Err(execute(job))
}

fn replace_the_root(start: &Start) -> Result<(), Failure> {
    // Or the unmounting below would reach the host.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change(c"/", private).map_err(at("make mounts private"))?;
    match start.job.program {
        Program::InMemory(_) => mount_an_empty_root()?,
        Program::Installed(view) => view.mount(start.plan, start.owner)?,
    }
    process::pivot_root(c".", c".").map_err(at("pivot_root"))?;
    mount::unmount(c".", UnmountFlags::DETACH).map_err(at("unmount the old root"))
}

fn mount_an_empty_root() -> Result<(), Failure> {
    // Any folder that is sure to exist will do.
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount(c"jail", c"/dev", c"tmpfs", flags, c"mode=0555").map_err(at("mount"))?;
    process::chdir(c"/dev").map_err(at("chdir"))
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

/// A change of user would undo this.
fn end_with(parent: BorrowedFd) -> Result<(), Failure> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(at("pdeathsig"))?;
    // It may have ended already, and in a PID namespace `getppid` would not tell.
    match poll(&mut [PollFd::new(&parent, PollFlags::IN)], Some(&Timespec::default())) {
        Ok(0) => Ok(()),
        _ => Err(("pdeathsig", libc::ESRCH)),
    }
}

/// Leaves the job's descriptors at their numbers, a memfd at [`PROGRAM_FD`], and no others.
fn arrange_descriptors(start: &Start) -> Result<(), Failure> {
    let program = match start.job.program {
        Program::InMemory(program) => Some((PROGRAM_FD, program)),
        Program::Installed(_) => None,
    };
    // Each is first copied out of the way, since one may sit where another must go.
    let mut copies = [None; PROGRAM_FD as usize + 1];
    for &(number, descriptor) in start.descriptors.iter().chain(&program) {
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

fn limit_resources(bounds: Bounds, user: User) -> Result<(), Failure> {
    // The kernel counts threads by user, so that limit needs a user who has no others.
    let threads = (user == User::Own).then_some((Resource::Nproc, bounds.threads));
    let others = [
        (Resource::Core, 0),
        (Resource::Fsize, bounds.file_mib << 20),
        (Resource::Nofile, bounds.descriptors),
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

fn execute(job: &Job) -> Failure {
    let (folder, path) = match job.program {
        Program::InMemory(_) => (PROGRAM_FD, c""),
        Program::Installed(view) => (libc::AT_FDCWD, &*view.executable),
    };
    let (argv, envp) = (job.arguments.as_ptr(), job.environment.as_ptr());
    // SAFETY: both lists hold C strings, and end with a null pointer.
    unsafe {
        libc::syscall(libc::SYS_execveat, folder, path.as_ptr(), argv, envp, libc::AT_EMPTY_PATH)
    };
    last_error("exec")
}

pub(crate) fn at(step: &'static str) -> impl Fn(Errno) -> Failure {
    move |errno| (step, errno.raw_os_error())
}

pub(crate) fn last_error(step: &'static str) -> Failure {
    (step, io::Error::last_os_error().raw_os_error().unwrap_or(0))
}
