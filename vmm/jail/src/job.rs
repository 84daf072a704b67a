//! A program to run in the jail, prepared so that the child can start it without allocating.

use std::ffi::{CString, OsStr, c_char};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;

use crate::view::View;

pub(crate) struct Job<'a> {
    pub program: Program<'a>,
    pub arguments: Strings,
    pub environment: Strings,
    pub bounds: Bounds,
}

#[derive(Clone, Copy)]
pub(crate) enum Program<'a> {
    /// A static executable in a memfd. It sees no file, and outlives this process.
    InMemory(BorrowedFd<'a>),
    /// One of the host's programs. It sees the view, and ends with the thread that starts it.
    Installed(&'a View),
}

/// The most that a jailed process may use.
#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    /// Memory, which needs the `cgroup` layer.
    pub memory_mib: u64,
    /// Threads, which need that layer or a user id of its own.
    pub threads: u64,
    /// Processor time, where 100 is one core. It needs the `cpu limit` layer.
    pub cpu_percent: Option<u32>,
    /// The size of a file that it writes.
    pub file_mib: u64,
    /// Open descriptors.
    pub descriptors: u64,
}

/// A list of strings as `exec` takes it.
pub(crate) struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    pub fn new(all: impl IntoIterator<Item: AsRef<OsStr>>) -> io::Result<Self> {
        let owned: Vec<_> = all.into_iter().map(c_string).collect::<io::Result<_>>()?;
        let pointers = owned.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { pointers, _owned: owned })
    }

    pub fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}
