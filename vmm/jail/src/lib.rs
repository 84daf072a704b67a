//! Starts a VMM inside everything that this host offers to confine it. `docs/jail.md` lists the
//! layers. The daemon uses this directly, and so does the emulated host's relay.
//!
//! Which layers a host gives is found once, by trying them. From then on each of them is required:
//! a VMM that cannot be given one does not start.

mod cgroup;
mod child;
mod clone;
mod landlock;
mod plan;
mod process;

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use caisson_vmm_protocol::{KVM_FD, LINK_FD, LISTENER_FD, SCRATCH_FD};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroups;
use crate::child::Job;
use crate::plan::Plan;
pub use crate::process::{Ending, Identity, Jailed, one_line};

/// A VMM's only variable. By default glibc 2.36 copies 2 KiB and more with `rep movsb`, which on
/// AMD's Zen 3 takes half of the gateway's time in a download.
pub const ENVIRONMENT: &CStr = c"GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x100000";

/// Threads that a VMM may have beside its vCPUs.
const SPARE_THREADS: u64 = 32;
/// Memory that a VMM may use beside its guest's.
const SPARE_MEMORY_MIB: u64 = 512;
/// How far the scratch file may grow past the disk's capacity.
const SPARE_SCRATCH_MIB: u64 = 64;
/// The most descriptors that a VMM may hold.
const MAX_DESCRIPTORS: u64 = 16384;
/// The most that a VMM can write to its standard error.
const MAX_LAST_WORDS: usize = 16 << 10;

/// One layer of the jail, and whether this host gives it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JailLayer {
    /// A stable name, such as `landlock` or `mount namespace`.
    pub name: String,
    /// Every VMM gets this layer.
    pub active: bool,
    /// What the layer does, or why it is missing and how to get it.
    pub detail: String,
}

/// The size of the machine that a VMM will run, from which its limits follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The guest's memory.
    pub memory_mib: u32,
    /// The guest's disk.
    pub disk_mib: u32,
    /// The guest's processors.
    pub vcpus: u8,
    /// The most processor time, where 100 is one core. It needs the `cgroup` layer.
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
    cgroups: Option<Cgroups>,
    layers: Vec<JailLayer>,
}

impl Jail {
    /// Finds the layers that hold here. `program` is a static executable. This blocks briefly.
    pub fn new(program: &[u8]) -> io::Result<Self> {
        let (plan, mut layers) = Plan::discover()?;
        let cgroups = Cgroups::find().and_then(|cgroups| Plan::try_in(&cgroups).map(|()| cgroups));
        layers.push(JailLayer {
            name: "cgroup".into(),
            active: cgroups.is_ok(),
            detail: match &cgroups {
                Ok(_) => "memory, processor time and threads are limited".into(),
                Err(cause) => format!("{cause}; {}", cgroup::REMEDY),
            },
        });
        Ok(Self {
            program: sealed(c"caisson-vmm", program)?,
            null: File::options().read(true).write(true).open("/dev/null")?,
            plan,
            cgroups: cgroups.ok(),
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
        let last_words = last_words()?;
        let mut descriptors: Vec<(RawFd, BorrowedFd)> =
            vec![(0, self.null.as_fd()), (1, self.null.as_fd()), (2, last_words.as_fd())];
        for (number, descriptor) in [
            (LINK_FD, &given.link),
            (KVM_FD, &given.kvm),
            (SCRATCH_FD, &given.scratch),
            (LISTENER_FD, &given.listener),
        ] {
            descriptors.extend(descriptor.as_ref().map(|descriptor| (number, descriptor.as_fd())));
        }
        let cgroup = self.cgroups.as_ref().map(|cgroups| cgroups.create(limits)).transpose()?;
        let job = Job { program: self.program.as_fd(), argument, descriptors, limits };
        let child = clone::start(&self.plan, cgroup.as_ref(), Some(&job))?;
        Ok(Jailed::watch(child, last_words, cgroup))
    }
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

/// A VMM's standard error. Unlike a pipe it needs no reader, so it also serves while no daemon runs.
fn last_words() -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create(c"caisson-stderr", flags)?);
    file.set_len(MAX_LAST_WORDS as u64)?;
    fcntl_add_seals(&file, SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}
