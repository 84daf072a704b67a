//! Finds the layers that this host gives, by running a program inside each.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};

use rustix::process::geteuid;

use crate::JailLayer;
use crate::cgroup::{self, Cgroup, Cgroups};
use crate::clone::{self, Child};
use crate::job::{Job, Program};
use crate::trial::trial_run;

/// The mount namespace is last, because a view's `/proc` needs the PID namespace.
const NAMESPACES: [(&str, i32, &str); 5] = [
    ("network namespace", libc::CLONE_NEWNET, "there is no interface that is up"),
    ("pid namespace", libc::CLONE_NEWPID, "no other process can be named"),
    ("ipc namespace", libc::CLONE_NEWIPC, "no shared memory or queue can be named"),
    ("uts namespace", libc::CLONE_NEWUTS, "the host's name is hidden"),
    ("mount namespace", libc::CLONE_NEWNS, "the root is read-only, with only the files it needs"),
];

/// Ubuntu sets this to 1 from 24.04.
const APPARMOR_RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// Whom a jailed process runs as.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum User {
    /// Whoever started it.
    #[default]
    Same,
    /// `nobody`, in containers that map only the first 65,536 ids.
    Nobody,
    /// An id that no account and no other VMM has.
    Own,
}

/// The layers to build.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// `CLONE_NEW*` flags.
    pub namespaces: i32,
    pub user: User,
    pub landlock: Option<OwnedFd>,
    pub cgroups: Option<Cgroups>,
}

/// Makes a Landlock ruleset, and says what it denies.
type Ruleset<'a> = &'a dyn Fn() -> io::Result<(OwnedFd, String)>;

impl Plan {
    /// Finds the layers inside which `trial` succeeds. It fails if `trial` does with none of them.
    pub fn discover(trial: &Job, ruleset: Ruleset) -> io::Result<(Self, Vec<JailLayer>)> {
        // Most hosts give everything, which one child shows. Otherwise each layer takes one.
        let found = Self::build(trial, ruleset, |_| Ok(()));
        if trial_run(&found.0, trial).is_ok() {
            return Ok(found);
        }
        trial_run(&Self::default(), trial)?;
        Ok(Self::build(trial, ruleset, |plan| trial_run(plan, trial)))
    }

    /// Starts `job` inside these layers, with `descriptors` at their numbers and no others.
    pub fn start(
        &self,
        job: &Job,
        descriptors: &[(RawFd, BorrowedFd)],
    ) -> io::Result<(Child, Option<Cgroup>)> {
        let cgroup = self.cgroups.as_ref().map(|cgroups| cgroups.create(job.bounds)).transpose()?;
        Ok((clone::start(self, cgroup.as_ref(), job, descriptors)?, cgroup))
    }

    /// Adds each layer with which `check` passes.
    fn build(
        trial: &Job,
        ruleset: Ruleset,
        check: impl Fn(&Self) -> io::Result<()>,
    ) -> (Self, Vec<JailLayer>) {
        let mut plan = Self::default();
        let mut layers = vec![
            JailLayer::new("seccomp", Ok("the process filters its own system calls, or ends")),
            JailLayer::new("no capabilities", Ok("every set is empty")),
            JailLayer::new("no new privileges", Ok("no program that it runs gains any")),
            JailLayer::new("resource limits", Ok("file size and descriptors; no core dumps")),
        ];
        layers.extend(plan.add_namespaces(&check));
        layers.push(plan.add_user(trial.program, &check));
        layers.push(plan.add_landlock(ruleset, &check));
        layers.extend(plan.add_cgroups(&check));
        layers.sort_by_key(|layer| JailLayer::NAMES.iter().position(|name| *name == layer.name));
        (plan, layers)
    }

    fn add_namespaces(&mut self, check: impl Fn(&Self) -> io::Result<()>) -> [JailLayer; 5] {
        let root = geteuid().is_root();
        let restricted = std::fs::read(APPARMOR_RESTRICTION).is_ok_and(|value| value == b"1\n");
        let remedy = namespace_remedy(root, restricted);
        let mut add = |flag: i32| {
            self.namespaces |= flag;
            check(self).inspect_err(|_| self.namespaces &= !flag)
        };
        // Root needs no user namespace, and is safer without one. If an ordinary user cannot have
        // one, that is why the others are missing.
        let entry = if root { Ok(()) } else { add(libc::CLONE_NEWUSER) };
        NAMESPACES.map(|(name, flag, detail)| {
            let outcome = match &entry {
                Ok(()) => add(flag).map_err(|error| format!("{error}; {remedy}")),
                Err(error) => Err(format!("no user namespace: {error}; {remedy}")),
            };
            JailLayer::new(name, outcome.map(|()| detail))
        })
    }

    fn add_user(&mut self, program: Program, check: impl Fn(&Self) -> io::Result<()>) -> JailLayer {
        let remedy = match program {
            Program::InMemory(_) => "run as an ordinary user, or with CAP_SETUID",
            Program::Installed(_) => "run as an ordinary user, or where mounts can be id-mapped",
        };
        let mut attempt = |user, detail| {
            self.user = user;
            check(self).map(|()| detail).inspect_err(|_| self.user = User::Same)
        };
        let outcome = if geteuid().is_root() {
            attempt(User::Own, "each process has a user id of its own")
                .or_else(|_| attempt(User::Nobody, "each process runs as nobody"))
                .map_err(|error| format!("{error}; {remedy}"))
        } else {
            Ok("each process runs as the ordinary user who started it")
        };
        JailLayer::new("unprivileged user", outcome)
    }

    fn add_landlock(
        &mut self,
        ruleset: Ruleset,
        check: impl Fn(&Self) -> io::Result<()>,
    ) -> JailLayer {
        let outcome = ruleset().and_then(|(ruleset, detail)| {
            self.landlock = Some(ruleset);
            check(self).map(|()| detail).inspect_err(|_| self.landlock = None)
        });
        let remedy = "it needs Linux 5.13 or later, with landlock among the boot option lsm=";
        JailLayer::new("landlock", outcome.as_deref().map_err(|error| format!("{error}; {remedy}")))
    }

    fn add_cgroups(&mut self, check: impl Fn(&Self) -> io::Result<()>) -> [JailLayer; 2] {
        let found = Cgroups::find().and_then(|cgroups| {
            self.cgroups = Some(cgroups.clone());
            check(self).map(|()| cgroups).inspect_err(|_| self.cgroups = None)
        });
        let layer = |name, controllers: &[&str], detail| {
            let outcome = match &found {
                Ok(cgroups) => cgroups.require(controllers),
                Err(cause) => Err(format!("{cause}; {}", cgroup::REMEDY)),
            };
            JailLayer::new(name, outcome.map(|()| detail))
        };
        [
            layer("cgroup", &["memory", "pids"], "memory and threads are limited"),
            layer(JailLayer::CPU_LIMIT, &["cpu"], "processor time can be limited"),
        ]
    }
}

fn namespace_remedy(root: bool, restricted_by_apparmor: bool) -> &'static str {
    match (root, restricted_by_apparmor) {
        (true, _) => "root needs CAP_SYS_ADMIN for this, which containers often lack",
        (false, true) => "AppArmor restricts user namespaces here: install docs/caisson.apparmor",
        (false, false) => {
            "allow unprivileged user namespaces (user.max_user_namespaces, \
             kernel.unprivileged_userns_clone), or run as root with CAP_SYS_ADMIN"
        }
    }
}
