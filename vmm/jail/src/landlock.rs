//! A Landlock ruleset that permits only what is added to it. Open descriptors keep working.
//!
//! The `landlock` crate would allocate while it restricts, which the child may not do.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

const ASK_VERSION: u32 = 1;
const RULE_PATH_BENEATH: u32 = 1;
const EXECUTE: u64 = 1;
const WRITE_FILE: u64 = 2;
const READ_FILE: u64 = 4;
const READ_DIR: u64 = 8;

/// What may be done with a file, or with all that is beneath a folder.
#[derive(Debug, Clone, Copy)]
#[repr(u64)]
pub(crate) enum Access {
    Run = READ_FILE | EXECUTE,
    RunBeneath = READ_FILE | EXECUTE | READ_DIR,
    ReadBeneath = READ_FILE | READ_DIR,
    Write = READ_FILE | WRITE_FILE,
}

/// `struct landlock_path_beneath_attr`.
#[repr(C, packed)]
struct Rule {
    access: u64,
    file: RawFd,
}

/// `struct landlock_ruleset_attr`. An older kernel takes it if the fields that it lacks are zero.
#[repr(C)]
struct Handled {
    files: u64,
    network: u64,
    scopes: u64,
}

/// Makes the ruleset, and says what this kernel's version of it denies beside files.
pub(crate) fn deny_all() -> io::Result<(OwnedFd, &'static str)> {
    let version = create(None, ASK_VERSION)?;
    let file_rights = match version {
        1 => 13,
        2 => 14,
        3 | 4 => 15,
        _ => 16,
    };
    let (network, scopes, detail) = match version {
        ..=3 => (0, 0, ""),
        4 | 5 => (0b11, 0, ", and TCP ports"),
        _ => (0b11, 0b11, ", TCP ports, abstract sockets and outside signals"),
    };
    let ruleset = create(Some(&Handled { files: (1 << file_rights) - 1, network, scopes }), 0)?;
    // SAFETY: the kernel has just returned this descriptor, and nothing else holds it.
    Ok((unsafe { OwnedFd::from_raw_fd(ruleset) }, detail))
}

pub(crate) fn allow(ruleset: BorrowedFd, file: BorrowedFd, access: Access) -> io::Result<()> {
    let (ruleset, rule) =
        (ruleset.as_raw_fd(), Rule { access: access as u64, file: file.as_raw_fd() });
    let number = libc::SYS_landlock_add_rule;
    // SAFETY: the kernel reads one rule of the kind that is named.
    match unsafe { libc::syscall(number, ruleset, RULE_PATH_BENEATH, &raw const rule, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Binds the calling thread, and whatever it starts, for good.
pub(crate) fn restrict(ruleset: BorrowedFd) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn create(handled: Option<&Handled>, flags: u32) -> io::Result<RawFd> {
    let pointer = handled.map_or(std::ptr::null(), std::ptr::from_ref);
    let size = handled.map_or(0, size_of_val);
    // SAFETY: the kernel reads `size` bytes at `pointer`, which is that long.
    let result = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, pointer, size, flags) };
    RawFd::try_from(result).ok().filter(|result| *result >= 0).ok_or_else(io::Error::last_os_error)
}
