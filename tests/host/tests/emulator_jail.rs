//! QEMU's jail, with the stand-in in QEMU's place. Each attempt is aimed at something that the test
//! made, and is also shown to succeed outside the jail.

#![allow(clippy::unwrap_used)]

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use caisson_host_tests::{Link, Task};
use caisson_jail::{Bounds, EmulatorJail, Installation};
use caisson_vmm_protocol::LINK_FD;

const STAND_IN: &str = env!("CARGO_BIN_EXE_stand-in");

fn installation(executable: &Path, shared: &Path) -> Installation {
    Installation {
        executable: executable.into(),
        trial_argument: "-version",
        environment: Vec::new(),
        readable: Vec::new(),
        shared: shared.into(),
        disk: tempfile::tempfile().unwrap(),
        bounds: Bounds {
            memory_mib: 64,
            threads: 8,
            cpu_percent: None,
            file_mib: 1,
            descriptors: 64,
        },
    }
}

#[tokio::test]
async fn the_emulator_reads_the_private_layers_and_reaches_nothing_else() {
    let data = tempfile::tempdir().unwrap();
    let at = |name| data.path().join(name);
    fs::create_dir(at("layers")).unwrap();
    fs::write(at("layers/layer"), "layer").unwrap();
    fs::write(at("token"), "token").unwrap();
    let _socket = UnixListener::bind(at("socket")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    // What is forbidden is open to all, so that no mere file mode stops an attempt.
    for (name, mode) in [
        (".", 0o777),
        ("token", 0o666),
        ("socket", 0o666),
        ("layers", 0o700),
        ("layers/layer", 0o600),
    ] {
        fs::set_permissions(at(name), Permissions::from_mode(mode)).unwrap();
    }

    let jail = EmulatorJail::new(installation(STAND_IN.as_ref(), &at("layers"))).unwrap();
    let mut missing = jail.layers().iter().filter(|layer| !layer.active);
    assert!(missing.all(|it| ["cgroup", "cpu limit"].contains(&&*it.name)), "{:#?}", jail.layers());
    let (link, far) = UnixStream::pair().unwrap();
    let null = fs::File::open("/dev/null").unwrap();
    let mut descriptors = vec![(LINK_FD, far.as_fd()), (4, jail.disk().as_fd())];
    descriptors.extend((0..3).map(|number| (number, null.as_fd())));
    let emulator = jail.start(&[], &descriptors).unwrap();
    let mut jailed = Link::new(link);
    assert!(jailed.succeeds(Task::Open("layer".into()), &[]).await);

    let (link, far) = UnixStream::pair().unwrap();
    let mut command = Command::new(STAND_IN);
    command.current_dir(at("layers")).stdin(OwnedFd::from(far));
    // SAFETY: this makes only a system call.
    unsafe {
        command.pre_exec(|| {
            libc::dup2(0, LINK_FD);
            Ok(())
        })
    };
    let (mut child, mut free) = (command.spawn().unwrap(), Link::new(link));
    for task in [
        Task::Open(at("token")),
        Task::Open("../token".into()),
        Task::Open("/proc/self/cwd/../token".into()),
        Task::Overwrite("layer".into()),
        Task::Overwrite("new".into()),
        Task::Dial(at("socket")),
        Task::Connect(listener.local_addr().unwrap().port()),
    ] {
        assert!(!jailed.succeeds(task.clone(), &[]).await, "{task:?}");
        assert!(free.succeeds(task.clone(), &[]).await, "{task:?}");
    }
    drop((jailed, free));
    assert!(emulator.wait().unwrap().success() && child.wait().unwrap().success());
}

/// The shell and its libraries are not among the files that it is given.
#[test]
fn an_emulator_that_needs_other_files_goes_without_the_layers_that_hide_them() {
    let folder = tempfile::tempdir().unwrap();
    let jail = |name: &str, status: u8| {
        let script = folder.path().join(name);
        // Written by another process: a file that a fork of this one has open cannot be executed.
        let write = format!("printf '#!/bin/sh\\necho words\\nexit {status}' >$0 && chmod +x $0");
        assert!(Command::new("sh").args(["-c", &write]).arg(&script).status().unwrap().success());
        EmulatorJail::new(installation(&script, folder.path()))
    };
    let wrapper = jail("wrapper", 0).unwrap();
    let holds = |name| wrapper.layers().iter().any(|layer| layer.name == name && layer.active);
    assert_eq!(
        ["mount namespace", "landlock", "network namespace"].map(holds),
        [false, false, true]
    );
    assert_eq!(jail("broken", 3).unwrap_err().to_string(), "exit status: 3: words");
}
