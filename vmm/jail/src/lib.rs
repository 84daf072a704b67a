//! Starts a VMM inside everything that this host offers to confine it. `docs/jail.md` lists the
//! layers. The daemon uses this directly, and so does the emulated host's relay.
//!
//! Which layers a host gives is found once, by running a program inside them. From then on each of
//! them is required: a VMM that cannot be given one does not start.

mod cgroup;
mod child;
mod clone;
mod emulator;
mod job;
mod landlock;
mod layer;
mod plan;
mod process;
mod trial;
mod usage;
mod view;

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use caisson_wire::descriptors::{KVM_FD, LINK_FD, LISTENER_FD, SCRATCH_FD};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub use crate::emulator::{Emulator, EmulatorJail, Installation};
pub use crate::job::Bounds;
use crate::job::{Job, Program, Strings};
pub use crate::layer::JailLayer;
use crate::plan::Plan;
pub use crate::process::{Ending, Identity, Jailed, one_line};
pub use crate::usage::ProcessUsage;

/// A VMM's only variable. By default glibc 2.36 copies 2 KiB and more with `rep movsb`, which on
/// AMD's Zen 3 takes half of the gateway's time in a download. And it keeps only 7 freed blocks of
/// each size at hand, which a few requests at once use up.
pub const ENVIRONMENT: &CStr =
    c"GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x100000:glibc.malloc.tcache_count=64";

/// Threads that a VMM may have beside its vCPUs.
const SPARE_THREADS: u64 = 32;
/// Memory that a VMM may use beside its guest's.
const SPARE_MEMORY_MIB: u64 = 512;
/// How far the scratch file may grow past the disk's capacity.
const SPARE_SCRATCH_MIB: u64 = 64;
/// The most descriptors that a VMM may hold.
const MAX_DESCRIPTORS: u64 = 16384;

/// The size of the machine that a VMM will run, from which its limits follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The guest's memory.
    pub memory_mib: u32,
    /// The guest's disk.
    pub disk_mib: u32,
    /// The guest's processors.
    pub vcpus: u8,
    /// The most processor time, where 100 is one core. It needs the `cpu limit` layer.
    pub cpu_percent: Option<u32>,
}

/// All that a VMM is given. Each arrives under the number that the VMM's protocol has for it.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "the protocol describes them")]
pub struct Descriptors {
    pub link: Option<OwnedFd>,
    pub kvm: Option<OwnedFd>,
    pub scratch: Option<OwnedFd>,
    pub listener: Option<OwnedFd>,
}

/// A program, and the layers that this host can put around it.
#[derive(Debug)]
pub struct Jail {
    program: File,
    null: File,
    plan: Plan,
    layers: Vec<JailLayer>,
}

impl Jail {
    /// Finds the layers that hold here. `program` is a static executable. This blocks briefly.
    pub fn new(program: &[u8]) -> io::Result<Self> {
        let limits = Limits { memory_mib: 0, disk_mib: 0, vcpus: 1, cpu_percent: Some(100) };
        let trial = trial::empty_program()?;
        let ruleset = || {
            let (ruleset, others) = landlock::deny_all()?;
            Ok((ruleset, format!("denies every file{others}")))
        };
        let (plan, layers) =
            Plan::discover(&job(&trial, None, limits)?, &ruleset).map_err(|error| {
                let remedy = match error.kind() {
                    io::ErrorKind::PermissionDenied => {
                        "let caisson run a memfd, in its SELinux, AppArmor or seccomp policy"
                    }
                    _ => "caisson needs Linux 5.10 or later",
                };
                io::Error::new(error.kind(), format!("{error}; {remedy}"))
            })?;
        Ok(Self {
            program: sealed(c"caisson-vmm", program)?,
            null: File::options().read(true).write(true).open("/dev/null")?,
            plan,
            layers,
        })
    }

    /// Each layer, and whether it holds.
    pub fn layers(&self) -> &[JailLayer] {
        &self.layers
    }

    /// Starts the program, with only [`ENVIRONMENT`], in a session of its own. It outlives this
    /// process. This blocks until the program runs, and must be called within a tokio runtime.
    pub fn start(
        &self,
        argument: Option<&CStr>,
        given: &Descriptors,
        limits: Limits,
    ) -> io::Result<Jailed> {
        let stderr_tail = process::stderr_tail()?;
        let mut descriptors: Vec<(RawFd, BorrowedFd)> =
            vec![(0, self.null.as_fd()), (1, self.null.as_fd()), (2, stderr_tail.as_fd())];
        for (number, descriptor) in [
            (LINK_FD, &given.link),
            (KVM_FD, &given.kvm),
            (SCRATCH_FD, &given.scratch),
            (LISTENER_FD, &given.listener),
        ] {
            descriptors.extend(descriptor.as_ref().map(|descriptor| (number, descriptor.as_fd())));
        }
        let job = job(&self.program, argument, limits)?;
        let (child, cgroup) = self.plan.start(&job, &descriptors)?;
        Ok(Jailed::watch(child, stderr_tail, cgroup))
    }
}

fn job<'a>(program: &'a File, argument: Option<&CStr>, limits: Limits) -> io::Result<Job<'a>> {
    let arguments = [c"caisson-vmm"].into_iter().chain(argument);
    Ok(Job {
        program: Program::InMemory(program.as_fd()),
        arguments: Strings::new(arguments.map(|text| OsStr::from_bytes(text.to_bytes())))?,
        environment: Strings::new([OsStr::from_bytes(ENVIRONMENT.to_bytes())])?,
        bounds: Bounds {
            memory_mib: u64::from(limits.memory_mib) + SPARE_MEMORY_MIB,
            threads: u64::from(limits.vcpus) + SPARE_THREADS,
            cpu_percent: limits.cpu_percent,
            file_mib: u64::from(limits.disk_mib) + SPARE_SCRATCH_MIB,
            descriptors: MAX_DESCRIPTORS,
        },
    })
}

/// A file in memory that holds `bytes`, that can be executed, and that nobody can change.
pub fn sealed(name: &CStr, bytes: &[u8]) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Linux before 6.3 does not know the flag, and needs none.
    let mut file = File::from(match memfd_create(name, flags | MemfdFlags::EXEC) {
        Err(Errno::INVAL) => memfd_create(name, flags)?,
        Err(Errno::ACCESS) => {
            let cause = "this host runs no programs from memory; set vm.memfd_noexec to 0 or 1";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        other => other?,
    });
    file.write_all(bytes)?;
    let all = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL;
    fcntl_add_seals(&file, all)?;
    Ok(file)
}
