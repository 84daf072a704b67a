//! Finds the layers that this host gives, by building the jail around children that run nothing.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{WaitId, WaitIdOptions, geteuid, waitid};

use crate::cgroup::{Cgroup, Cgroups};
use crate::{JailLayer, Limits, clone, landlock};

const NAMESPACES: [(&str, i32, &str); 5] = [
    ("mount namespace", libc::CLONE_NEWNS, "the root is an empty, read-only folder"),
    ("network namespace", libc::CLONE_NEWNET, "there is no interface that is up"),
    ("pid namespace", libc::CLONE_NEWPID, "no other process can be named"),
    ("ipc namespace", libc::CLONE_NEWIPC, "no shared memory or queue can be named"),
    ("uts namespace", libc::CLONE_NEWUTS, "the host's name is hidden"),
];

const NAMESPACE_REMEDY: &str = "allow unprivileged user namespaces (user.max_user_namespaces, \
    kernel.apparmor_restrict_unprivileged_userns), or run as root with CAP_SYS_ADMIN";

/// Whom a VMM runs as.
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
}

impl Plan {
    pub fn discover() -> io::Result<(Self, Vec<JailLayer>)> {
        // Most hosts give everything, which one child shows. Otherwise each layer takes one.
        let (plan, layers) = Self::build(|_| Ok(()));
        if plan.rehearse(None).is_ok() {
            return Ok((plan, layers));
        }
        Self::default().rehearse(None).map_err(|error| {
            let cause = format!("{error}; caisson needs Linux 5.10 or later");
            io::Error::new(error.kind(), cause)
        })?;
        Ok(Self::build(|plan| plan.rehearse(None)))
    }

    /// Shows that a child can be started in a cgroup under `cgroups`.
    pub fn try_in(cgroups: &Cgroups) -> io::Result<()> {
        let limits = Limits { memory_mib: 0, disk_mib: 0, vcpus: 1, cpu_percent: Some(100) };
        Self::default().rehearse(Some(&cgroups.create(limits)?))
    }

    /// Adds each layer with which `check` passes.
    fn build(check: impl Fn(&Self) -> io::Result<()>) -> (Self, Vec<JailLayer>) {
        let mut plan = Self::default();
        let mut layers = vec![
            layer("no capabilities", Ok("every set is empty")),
            layer("no new privileges", Ok("no program that it runs gains any")),
            layer("resource limits", Ok("file size and descriptors are limited; no core dumps")),
        ];

        let root = geteuid().is_root();
        let user = if root {
            let mut attempt = |user, detail| {
                plan.user = user;
                check(&plan).map(|()| detail).inspect_err(|_| plan.user = User::Same)
            };
            attempt(User::Own, "each VMM has a user id of its own")
                .or_else(|_| attempt(User::Nobody, "VMMs run as nobody"))
                .map_err(|error| format!("{error}; run as an ordinary user, or with CAP_SETUID"))
        } else {
            Ok("VMMs run as the ordinary user who started them")
        };
        layers.push(layer("unprivileged user", user));

        let mut add = |flag: i32| {
            plan.namespaces |= flag;
            check(&plan).inspect_err(|_| plan.namespaces &= !flag)
        };
        // Root needs no user namespace, and is safer without one. If an ordinary user cannot have
        // one, that is why the others are missing.
        let entry = if root { Ok(()) } else { add(libc::CLONE_NEWUSER) };
        for (name, flag, detail) in NAMESPACES {
            let result = match &entry {
                Ok(()) => add(flag).map_err(|error| format!("{error}; {NAMESPACE_REMEDY}")),
                Err(error) => Err(format!("no user namespace: {error}; {NAMESPACE_REMEDY}")),
            };
            layers.push(layer(name, result.map(|()| detail)));
        }

        let landlock = landlock::deny_all().and_then(|(ruleset, detail)| {
            plan.landlock = Some(ruleset);
            check(&plan).map(|()| detail).inspect_err(|_| plan.landlock = None)
        });
        let remedy = "it needs Linux 5.13 or later, with landlock among the boot option lsm=";
        layers.push(layer("landlock", landlock.map_err(|error| format!("{error}; {remedy}"))));
        (plan, layers)
    }

    fn rehearse(&self, cgroup: Option<&Cgroup>) -> io::Result<()> {
        let child = clone::start(self, cgroup, None)?;
        // This fails only in a program that has its children reaped for it.
        let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(child.pid), WaitIdOptions::EXITED));
        Ok(())
    }
}

fn layer(name: &str, result: Result<&str, String>) -> JailLayer {
    let active = result.is_ok();
    JailLayer { name: name.into(), active, detail: result.map_or_else(|cause| cause, Into::into) }
}
