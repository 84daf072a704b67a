//! The files that an installed program sees: its own, and one folder that it is to read.
//!
//! With a mount namespace they are all that its root holds. Landlock allows the same files, so
//! either layer hides the others.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, mkdir, mknodat, open};
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::{chdir, getegid, geteuid, umask};

use crate::child::{Failure, at, last_error};
use crate::job::{Bounds, Job, Program, Strings, c_string};
use crate::plan::Plan;
use crate::trial::empty_program;

/// Where the shared folder is in the new root.
const SHARED: &CStr = c"shared";
const PROC: &CStr = c"proc";

#[derive(Debug)]
pub(crate) struct View {
    pub executable: CString,
    shared: CString,
    /// What to make in the new root, parents first.
    folders: BTreeSet<CString>,
    mounts: Vec<Mount>,
    /// Files to write in a new user namespace, where an unmapped user can make no folder.
    id_maps: [(&'static CStr, String); 3],
}

#[derive(Debug)]
struct Mount {
    source: CString,
    target: CString,
    is_file: bool,
}

impl View {
    /// `readable` holds absolute paths that exist, none inside another.
    pub fn new(executable: &Path, readable: &[PathBuf], shared: &Path) -> io::Result<Self> {
        let (mut folders, mut mounts) = (BTreeSet::from([SHARED.into(), PROC.into()]), Vec::new());
        for source in readable {
            let target = source.strip_prefix("/").map_err(io::Error::other)?;
            let is_file = source.is_file();
            for folder in target.ancestors().skip(is_file.into()) {
                folders.insert(c_string(folder)?);
            }
            mounts.push(Mount { source: c_string(source)?, target: c_string(target)?, is_file });
        }
        folders.remove(c"");
        let id_maps = [
            (c"/proc/self/setgroups", "deny".into()),
            (c"/proc/self/uid_map", format!("{0} {0} 1", geteuid().as_raw())),
            (c"/proc/self/gid_map", format!("{0} {0} 1", getegid().as_raw())),
        ];
        let (executable, shared) = (c_string(executable)?, c_string(shared)?);
        Ok(Self { executable, shared, folders, mounts, id_maps })
    }

    /// Builds the new root, and leaves it as the working folder. This runs in the child.
    pub fn mount(&self, plan: &Plan, owner: Option<BorrowedFd>) -> Result<(), Failure> {
        if plan.namespaces & libc::CLONE_NEWUSER != 0 {
            for (path, text) in &self.id_maps {
                open(*path, OFlags::WRONLY, Mode::empty())
                    .and_then(|file| rustix::io::write(file, text.as_bytes()))
                    .map_err(at("map the user"))?;
            }
        }
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        // This covers a folder that is sure to exist, and to hold none of the sources.
        mount::mount(c"jail", c"/proc", c"tmpfs", flags, c"mode=0755").map_err(at("mount"))?;
        chdir(c"/proc").map_err(at("chdir"))?;
        umask(Mode::empty());
        for folder in &self.folders {
            mkdir(&**folder, Mode::from_raw_mode(0o755)).map_err(at("mkdir"))?;
        }
        for Mount { source, target, is_file } in &self.mounts {
            if *is_file {
                mknodat(CWD, &**target, FileType::RegularFile, Mode::RUSR, 0)
                    .map_err(at("mknod"))?;
            }
            bind(source, target, None)?;
        }
        bind(&self.shared, SHARED, owner)?;
        // A program opens the files that it was given as /proc/self/fd/N.
        let flags = flags | MountFlags::RDONLY;
        mount::mount(PROC, PROC, PROC, flags, c"subset=pid,hidepid=invisible")
            .map_err(at("mount /proc"))?;
        mount::mount_remount(c".", flags, c"").map_err(at("make the root read-only"))
    }

    /// The shared folder, as the child finds it.
    pub fn working_folder(&self, plan: &Plan) -> &CStr {
        if plan.namespaces & libc::CLONE_NEWNS == 0 { &self.shared } else { SHARED }
    }
}

/// Mounts `source` read-only. With `owner`, its files' ids are mapped by that user namespace.
fn bind(source: &CStr, target: &CStr, owner: Option<BorrowedFd>) -> Result<(), Failure> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(CWD, source, flags).map_err(at("open_tree"))?;
    let restrictions = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    // This is a `struct mount_attr`.
    let change: [u64; 4] = match owner {
        Some(owner) => {
            [restrictions | libc::MOUNT_ATTR_IDMAP, 0, 0, owner.as_raw_fd().cast_unsigned().into()]
        }
        None => [restrictions, 0, 0, 0],
    };
    let (number, flags) = (libc::SYS_mount_setattr, libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    let (fd, path, size) = (tree.as_raw_fd(), c"".as_ptr(), size_of_val(&change));
    // SAFETY: the kernel reads a C string at `path`, and `size` bytes of `change`.
    if unsafe { libc::syscall(number, fd, path, flags, change.as_ptr(), size) } != 0 {
        return Err(last_error("mount_setattr"));
    }
    mount::move_mount(&tree, c"", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .map_err(at("move_mount"))
}

/// A user namespace for [`View::mount`], by which this user's private files become those of `id`.
pub(crate) fn owner_namespace(id: u32, bounds: Bounds) -> io::Result<OwnedFd> {
    let program = empty_program()?;
    let job = Job {
        program: Program::InMemory(program.as_fd()),
        arguments: Strings::new(["caisson"])?,
        environment: Strings::new([""; 0])?,
        bounds,
    };
    let plan = Plan { namespaces: libc::CLONE_NEWUSER, ..Plan::default() };
    // The child keeps its namespace until it is reaped.
    let (child, _) = plan.start(&job, &[])?;
    let proc = PathBuf::from(format!("/proc/{}", child.pid.as_raw_pid()));
    let namespace = fs::write(proc.join("uid_map"), format!("{} {id} 1", geteuid().as_raw()))
        .and_then(|()| fs::write(proc.join("gid_map"), format!("{} {id} 1", getegid().as_raw())))
        .and_then(|()| File::open(proc.join("ns/user")));
    child.wait()?;
    Ok(namespace?.into())
}
