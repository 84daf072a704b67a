//! The same jail around the emulator, which is one of the host's programs and needs some files.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use crate::cgroup::Cgroup;
use crate::clone::Child;
use crate::job::{Job, Program, Strings};
use crate::landlock::{self, Access};
use crate::plan::Plan;
use crate::view::View;
use crate::{Bounds, JailLayer};

/// An installed program, and all that it may reach.
#[derive(Debug)]
pub struct Installation {
    /// The program.
    pub executable: PathBuf,
    /// An argument with which it loads its libraries and exits with status 0.
    pub trial_argument: &'static str,
    /// Its variables, as `NAME=VALUE`.
    pub environment: Vec<OsString>,
    /// Its libraries and data, by absolute paths. Those that do not exist are left out.
    pub readable: Vec<PathBuf>,
    /// Its working folder, which it can read even if that is private to this user.
    pub shared: PathBuf,
    /// A nameless file that it may open for writing, as `/proc/self/fd/N`.
    pub disk: File,
    /// The most that it may use.
    pub bounds: Bounds,
}

/// An installed program, and the layers that this host can put around it.
#[derive(Debug)]
pub struct EmulatorJail {
    installation: Installation,
    view: View,
    plan: Plan,
    layers: Vec<JailLayer>,
}

/// A process that [`EmulatorJail::start`] started.
#[derive(Debug)]
pub struct Emulator {
    child: Child,
    _cgroup: Option<Cgroup>,
}

impl EmulatorJail {
    /// Finds the layers inside which the program runs. This blocks briefly.
    pub fn new(installation: Installation) -> io::Result<Self> {
        let Installation { executable, shared, disk, .. } = &installation;
        let executable = executable.canonicalize()?;
        let mut readable: Vec<_> = installation.readable.clone();
        readable.push(executable.clone());
        readable.retain(|path| path.exists());
        readable.sort();
        readable.dedup_by(|inner, outer| inner.starts_with(outer));
        let view = View::new(&executable, &readable, shared)?;
        // The program may run as another user. With no name, only a holder can open the file.
        disk.set_permissions(Permissions::from_mode(0o666))?;

        let ruleset = || {
            let (ruleset, others) = landlock::deny_all()?;
            let allow = |path: &Path, access| {
                landlock::allow(ruleset.as_fd(), File::open(path)?.as_fd(), access)
            };
            for path in &readable {
                allow(path, if path.is_dir() { Access::RunBeneath } else { Access::Run })?;
            }
            allow(shared, Access::ReadBeneath)?;
            landlock::allow(ruleset.as_fd(), disk.as_fd(), Access::Write)?;
            Ok((ruleset, format!("denies every file but those it needs{others}")))
        };
        let trial = job(&installation, &view, &[installation.trial_argument.into()])?;
        let (plan, layers) = Plan::discover(&trial, &ruleset)?;
        Ok(Self { installation, view, plan, layers })
    }

    /// Each layer, and whether it holds.
    pub fn layers(&self) -> &[JailLayer] {
        &self.layers
    }

    /// The file that the program may write.
    pub fn disk(&self) -> &File {
        &self.installation.disk
    }

    /// Starts the program with `descriptors` at their numbers, which are below 7. The kernel kills
    /// it when the calling thread ends.
    pub fn start(
        &self,
        arguments: &[OsString],
        descriptors: &[(RawFd, BorrowedFd)],
    ) -> io::Result<Emulator> {
        let job = job(&self.installation, &self.view, arguments)?;
        let (child, _cgroup) = self.plan.start(&job, descriptors)?;
        Ok(Emulator { child, _cgroup })
    }
}

impl Emulator {
    /// A descriptor by which to signal it.
    pub fn pidfd(&self) -> io::Result<OwnedFd> {
        self.child.pidfd.try_clone()
    }

    /// Blocks until it has ended.
    pub fn wait(self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

fn job<'a>(of: &Installation, view: &'a View, arguments: &[OsString]) -> io::Result<Job<'a>> {
    let name = OsString::from(&of.executable);
    Ok(Job {
        program: Program::Installed(view),
        arguments: Strings::new([&name].into_iter().chain(arguments))?,
        environment: Strings::new(&of.environment)?,
        bounds: of.bounds,
    })
}
