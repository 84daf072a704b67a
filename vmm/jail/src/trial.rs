//! Runs a program to its end inside a jail, to learn whether this host allows that jail.
//!
//! Building the jail is not enough. Ubuntu's AppArmor lets a process make a user namespace, and
//! only then refuses to run a memfd in it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use crate::job::Job;
use crate::plan::Plan;
use crate::process::{read_stderr_tail, stderr_tail};

/// Succeeds if `job` exits with status 0 in the jail that `plan` describes.
pub(crate) fn trial_run(plan: &Plan, job: &Job) -> io::Result<()> {
    let (null, words) = (File::open("/dev/null")?, stderr_tail()?);
    let descriptors = [(0, null.as_fd()), (1, words.as_fd()), (2, words.as_fd())];
    let (child, _cgroup) = plan.start(job, &descriptors)?;
    // There is no status in a program that has its children reaped for it.
    match (child.wait().ok().filter(|status| !status.success()), read_stderr_tail(&words)) {
        (None, _) => Ok(()),
        (Some(status), said) if said.is_empty() => Err(io::Error::other(status.to_string())),
        (Some(status), said) => Err(io::Error::other(format!("{status}: {said}"))),
    }
}

/// The smallest executable that exits with status 0, as a memfd. The fields are those of `elf(5)`.
pub(crate) fn empty_program() -> io::Result<File> {
    const ADDRESS: u64 = 0x40_0000;
    const HEADER: u64 = 64;
    const SEGMENT: u64 = 56;
    /// `mov eax, 231; xor edi, edi; syscall`, which is `exit_group(0)`.
    const CODE: [u8; 9] = [0xb8, 231, 0, 0, 0, 0x31, 0xff, 0x0f, 0x05];
    const LENGTH: u64 = HEADER + SEGMENT + CODE.len() as u64;

    // Each is a width and a value.
    let header = [
        (2, 2),  // an executable
        (2, 62), // for x86-64
        (4, 1),  // version
        (8, ADDRESS + HEADER + SEGMENT),
        (8, HEADER), // where the segment is described
        (8, 0),      // no sections
        (4, 0),      // no flags
        (2, HEADER),
        (2, SEGMENT),
        (2, 1), // one segment
        (6, 0),
    ];
    // Load the whole file, to be read and executed.
    let segment =
        [(4, 1), (4, 5), (8, 0), (8, ADDRESS), (8, 0), (8, LENGTH), (8, LENGTH), (8, 4096)];

    let mut bytes = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    for (width, value) in header.into_iter().chain(segment) {
        bytes.extend(&u64::to_le_bytes(value)[..width]);
    }
    bytes.extend(CODE);
    crate::sealed(c"caisson-trial", &bytes)
}
