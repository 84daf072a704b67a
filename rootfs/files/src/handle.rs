//! Reaches files from an open folder. A handle (`O_PATH`) names a file without opening it.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, fstatfs, openat};

/// tmpfs, ramfs and FUSE, which may report no size and still store files.
const SIZELESS_STORES: [u32; 3] = [0x0102_1994, 0x8584_58f6, 0x6573_5546];

/// A handle of the folder at `path`, through any links.
pub fn open_folder(path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// A handle of what has this name in `folder`, and its description. A link is not followed.
pub fn open_handle(folder: &File, name: &OsStr) -> io::Result<(File, Metadata)> {
    open(folder, name, OFlags::PATH)
}

/// Like [`open_handle`], where the name may be free.
pub fn look_up(folder: &File, name: &OsStr) -> io::Result<Option<(File, Metadata)>> {
    match open_handle(folder, name) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Opens a file for reading. It refuses a link, and a pipe or a device, which might never end.
pub fn open_regular(folder: &File, name: &OsStr) -> io::Result<(File, Metadata)> {
    let (file, metadata) = open(folder, name, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
    require_regular(&metadata)?;
    Ok((file, metadata))
}

fn open(folder: &File, name: &OsStr, flags: OFlags) -> io::Result<(File, Metadata)> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    Ok((file, metadata))
}

/// Fails for all but a regular file.
pub fn require_regular(metadata: &Metadata) -> io::Result<()> {
    let cause = match metadata.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => "this is a folder, not a file",
        _ => "this is a device, a pipe or a socket, not a regular file",
    };
    Err(io::Error::new(ErrorKind::InvalidInput, cause))
}

/// A path that leads to this very file, for the calls that take no handle.
pub fn handle_path(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// Whether the kernel makes this file up as it is read, as in `/proc`. Its size then means nothing.
pub fn is_kernel_made(handle: &File) -> io::Result<bool> {
    let system = fstatfs(handle)?;
    let stores = u32::try_from(system.f_type).is_ok_and(|kind| SIZELESS_STORES.contains(&kind));
    Ok(system.f_blocks == 0 && !stores)
}
