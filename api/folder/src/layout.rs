//! Where each thing lives in the data folder, and this process's claim on it.
//!
//! One daemon and any number of embedding processes (`caisson run` is one) may share a folder. Each
//! is a *runtime*, and holds a lock in `run/` for as long as it lives.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use caisson_model::{Code, Error, MachineId, Result, SandboxId, random_hex};
use rustix::fs::{FsWord, NFS_SUPER_MAGIC, statfs};

use crate::modes;
use crate::space::Space;

pub const DAEMON: &str = "daemon";
pub(crate) const DOWNLOADS: &str = "blobs";
/// Each by the number that `statfs` gives. On these a file that is open only for reading cannot be
/// locked, and SQLite's write-ahead log can be damaged.
const NETWORK_FILE_SYSTEMS: [(FsWord, &str); 3] =
    [(NFS_SUPER_MAGIC, "NFS"), (0xff53_4d42, "SMB"), (0xfe53_4d42, "SMB")];

#[derive(Debug)]
pub struct Folder {
    root: PathBuf,
    runtime: String,
    run: File,
    lock: File,
    space: Arc<Space>,
}

impl Folder {
    /// Also gives a lock that keeps other processes from opening the folder until it is dropped.
    pub fn open(root: PathBuf, daemon: bool, reserve_mib: u64) -> Result<(Self, File)> {
        let unusable = |error: io::Error| {
            Error::invalid(format!(
                "cannot use {} as the data folder: {error}; choose another with --data-dir",
                root.display()
            ))
        };
        refuse_network_file_system(&root).map_err(unusable)?;
        for part in ["layers", "output", "run"] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(root.join(part))
                .map_err(unusable)?;
        }
        modes::make_private(&root).map_err(unusable)?;
        let space = Space::open(&root.join("run"), reserve_mib).map_err(unusable)?;
        space.release_ballast();
        let opening = File::open(root.join("run")).map_err(unusable)?;
        opening.lock().map_err(unusable)?;
        let runtime = if daemon { DAEMON.into() } else { format!("run_{}", random_hex::<10>()?) };
        let path = root.join("run").join(&runtime).with_extension("lock");
        // A lock that others could see before it is taken would look abandoned.
        let first = if daemon { path.clone() } else { path.with_extension("new") };
        let mut lock = File::options().create(true).append(true).open(&first).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => fs::rename(first, &path)?,
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
            Err(TryLockError::WouldBlock) => {
                let message = format!(
                    "another daemon (process {}) is using {}; stop it, or choose another --data-dir",
                    fs::read_to_string(&path)?.lines().next().unwrap_or("unknown"),
                    root.display()
                );
                return Err(Error::new(Code::Conflict, message));
            }
        }
        lock.set_len(0)?;
        writeln!(lock, "{}", std::process::id())?;
        Ok((Self { run: File::open(root.join("run"))?, root, runtime, lock, space }, opening))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn space(&self) -> &Arc<Space> {
        &self.space
    }

    pub fn runtime(&self) -> &str {
        &self.runtime
    }

    pub fn is_daemon(&self) -> bool {
        self.runtime == DAEMON
    }

    /// Whether a host of a fleet has used the folder at `root`.
    pub fn is_fleets(root: &Path) -> bool {
        root.join("journal.db").exists()
    }

    /// The file by which `caisson fleet join` keeps others out, while it is locked or has content.
    pub fn joining(root: &Path) -> PathBuf {
        root.join("joining")
    }

    /// Refuses a folder whose records are on their way into a fleet, or may have got there.
    pub fn check_not_joining(&self) -> Result<()> {
        let file = match File::open(Self::joining(&self.root)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        let problem = match file.try_lock() {
            Ok(()) if file.metadata()?.len() == 0 => return Ok(()),
            Ok(()) => {
                "was joining a fleet, and that was broken off; run `caisson fleet join` again"
            }
            Err(_) => "is joining a fleet; wait for `caisson fleet join` to end",
        };
        Err(Error::conflict(format!("{} {problem}", self.root.display())))
    }

    pub fn layers(&self) -> PathBuf {
        self.root.join("layers")
    }

    /// What pulls have fetched from registries.
    pub fn downloads(&self) -> PathBuf {
        self.root.join(DOWNLOADS)
    }

    pub fn output(&self, sandbox: &SandboxId) -> PathBuf {
        self.root.join("output").join(&**sandbox)
    }

    pub fn run(&self) -> PathBuf {
        self.root.join("run")
    }

    pub fn socket(&self, machine: &MachineId) -> PathBuf {
        self.run().join(&**machine).with_extension("sock")
    }

    /// The same socket, by a path that fits in `sockaddr_un` however deep the folder is.
    pub fn socket_address(&self, machine: &MachineId) -> PathBuf {
        format!("/proc/self/fd/{}/{machine}.sock", self.run.as_raw_fd()).into()
    }

    /// The VMMs that have a socket here.
    pub fn machines(&self) -> Result<Vec<MachineId>> {
        Ok(self.stems("sock")?.into_iter().map(Into::into).collect())
    }

    /// The embedding processes that ended without clearing up.
    pub fn dead_runtimes(&self) -> Result<Vec<String>> {
        let mut runtimes = self.stems("lock")?;
        runtimes.retain(|runtime| {
            runtime != DAEMON
                && File::open(self.lock_path(runtime)).is_ok_and(|lock| lock.try_lock().is_ok())
        });
        Ok(runtimes)
    }

    /// Whether another process has the folder open. Ask only while none can be opening it.
    pub fn has_other_users(&self) -> Result<bool> {
        let is_held = |runtime: &String| {
            File::open(self.lock_path(runtime)).is_ok_and(|lock| lock.try_lock().is_err())
        };
        Ok(self.stems("lock")?.iter().filter(|&runtime| *runtime != self.runtime).any(is_held))
    }

    /// Removes the lock of an embedding process whose records are cleared.
    pub fn forget(&self, runtime: &str) {
        let _ = fs::remove_file(self.lock_path(runtime));
    }

    /// Says where this daemon listens, for commands that know only the folder.
    pub fn publish(&self, url: &str) -> Result<()> {
        Ok(writeln!(&self.lock, "{url}")?)
    }

    /// The URL of the daemon that is using the folder at `root`, if one is.
    pub fn daemon_url(root: &Path) -> Option<String> {
        let lock = root.join("run").join(DAEMON).with_extension("lock").canonicalize().ok()?;
        let text = fs::read_to_string(&lock).ok()?;
        let (process, url) = text.trim().split_once('\n')?;
        // Trying the lock would turn away a daemon that starts at that moment.
        let mut open = fs::read_dir(format!("/proc/{process}/fd")).ok()?.flatten();
        open.any(|file| fs::read_link(file.path()).is_ok_and(|path| path == lock))
            .then(|| url.into())
    }

    /// Gives up this process's claim.
    pub fn release(&self) {
        if !self.is_daemon() {
            self.forget(&self.runtime);
        }
        let _ = self.lock.unlock();
    }

    fn lock_path(&self, runtime: &str) -> PathBuf {
        self.run().join(runtime).with_extension("lock")
    }

    fn stems(&self, extension: &str) -> Result<Vec<String>> {
        let mut stems = Vec::new();
        for entry in fs::read_dir(self.run())? {
            let path = entry?.path();
            if path.extension().is_some_and(|found| found == extension) {
                stems.extend(path.file_stem().and_then(|stem| stem.to_str()).map(String::from));
            }
        }
        Ok(stems)
    }
}

/// `root` need not exist yet.
fn refuse_network_file_system(root: &Path) -> io::Result<()> {
    let found = root.ancestors().find_map(|folder| statfs(folder).ok()).map(|found| found.f_type);
    match NETWORK_FILE_SYSTEMS.iter().find(|(kind, _)| Some(*kind) == found) {
        None => Ok(()),
        Some((_, name)) => Err(io::Error::other(format!(
            "it is on {name}, where locks and the database are unsafe, and must be on a local disk"
        ))),
    }
}
