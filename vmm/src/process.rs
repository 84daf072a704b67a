//! The start of the process: takes up its descriptors, and confines and starts its threads.

use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::thread;

use caisson_vmm_protocol::{KVM_FD, LINK_FD, LISTENER_FD, SCRATCH_FD};
use kvm_ioctls::Kvm;
use rustix::process::{Resource, getrlimit};

use crate::bus::DeviceLoop;
use crate::error::{Context, Error, Result};
use crate::machine::PreparedVm;
use crate::seccomp::{self, Role};
use crate::{control, cpu, link};

/// Room for the gateway's connections and the agent's.
const DESCRIPTORS: u64 = 4096;

/// Runs one sandbox, until the daemon ends it.
///
/// # Safety
///
/// The process has one thread, and nothing in it owns the descriptors that the protocol names.
pub unsafe fn run() -> Result<(), Error> {
    // SAFETY: the caller's promise. These come first, before any descriptor is made.
    let (socket, kvm, scratch, listener) = unsafe {
        (inherit(LINK_FD)?, inherit_kvm()?, inherit(SCRATCH_FD)?, inherit(LISTENER_FD).ok())
    };
    configure_process(&socket);
    cpu::protect_process();
    cpu::install_kick_handler()?;
    seccomp::report_violations()?;

    let (control, jobs) = control::channel();
    let (ended, endings) = tokio::sync::mpsc::unbounded_channel();
    let endings = (ended.clone(), endings);
    spawn("network", move || link::serve(socket, listener, control, endings))?;
    let (device_loop, serve_devices) = DeviceLoop::new();
    spawn("devices", serve_devices)?;
    seccomp::confine(Role::Starter)?;

    jobs.serve(PreparedVm::new(&kvm, File::from(scratch), device_loop, ended));
    Ok(())
}

/// Takes up `/dev/kvm`.
///
/// # Safety
///
/// Nothing else owns [`KVM_FD`].
pub(crate) unsafe fn inherit_kvm() -> Result<Kvm> {
    // SAFETY: the caller's promise, and `inherit` gives up its ownership.
    unsafe { Ok(Kvm::from_raw_fd(std::os::fd::IntoRawFd::into_raw_fd(inherit(KVM_FD)?))) }
}

/// # Safety
///
/// Nothing else owns `descriptor`.
unsafe fn inherit(descriptor: RawFd) -> Result<OwnedFd> {
    // SAFETY: this only asks whether the descriptor is open.
    if unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0 {
        let message = format!("descriptor {descriptor} is not open; start sandboxes with caisson");
        return Err(Error::Failed(message));
    }
    // SAFETY: it is open, and the caller promises the rest.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn configure_process(any_descriptor: &OwnedFd) {
    // SAFETY: these change settings of the process, and none runs code of ours.
    unsafe {
        // The daemon may go at any moment, and the scratch file's size may be limited.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        // With more arenas, glibc reads files under /proc and /sys.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // A huge page would make 2 MiB resident for one byte that a guest wrote.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    // Once there are threads, each growth of the descriptor table waits for an RCU grace period.
    let room = getrlimit(Resource::Nofile).current.unwrap_or(DESCRIPTORS).min(DESCRIPTORS);
    let _ = rustix::io::fcntl_dupfd_cloexec(any_descriptor, RawFd::try_from(room).unwrap_or(1) - 1);
}

/// Starts a thread without which the process cannot go on.
fn spawn(name: &str, body: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let run_to_the_end = || {
        let failure = body().inspect_err(|error| eprintln!("{error}"));
        // SAFETY: ends the process, and runs no handlers under the feet of its other threads.
        unsafe { libc::_exit(failure.is_err().into()) }
    };
    thread::Builder::new().name(name.into()).spawn(run_to_the_end).map(drop).to("start a thread")
}
