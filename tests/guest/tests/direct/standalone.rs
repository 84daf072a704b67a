//! The binary is the whole installation.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};

use caisson_guest_tests::{Ran, binary};

/// This network namespace's interfaces, addresses and routes, and any firewall tables.
fn host_network() -> String {
    let show = "ip -o link; ip -o address | cut -d ' ' -f 1-7; ip route show table all; \
                cat /proc/net/ip*_tables_names 2>/dev/null; nft list ruleset 2>/dev/null; true";
    Ran::of(Command::new("sh").args(["-c", show]), b"").ok()
}

#[test]
fn alone_in_a_folder_it_runs_a_task_for_an_ordinary_user_and_leaves_the_hosts_network_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let copy = folder.path().join("caisson");
    assert!(fs::copy(binary(), &copy).unwrap() < 60_000_000);
    let linkage = Ran::of(Command::new("ldd").arg(&copy), b"");
    assert!(
        [&linkage.stdout, &linkage.stderr].iter().any(|said| said.contains("statically linked")),
        "{linkage:?}"
    );

    let mut command = Command::new("env");
    if rustix::process::geteuid().is_root() {
        let kvm = fs::metadata("/dev/kvm").map(|kvm| kvm.gid()).ok().filter(|&group| group != 0);
        let groups = kvm.map_or("--clear-groups".into(), |group| format!("--groups={group}"));
        command.args(["setpriv", "--reuid=65534", "--regid=65534", &groups]);
    }
    let task = "uname -r; id -u; read -r line; wget -q -O- http://example.test/; \
                nc -w 5 198.18.7.7 80 </dev/null && echo reached; echo $line; exit 3";
    command.args(["./caisson", "run", "--", "sh", "-c", task]);
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", folder.path())
        .current_dir(&folder);

    let before = host_network();
    assert!(before.contains("lo:"), "{before}");
    let mut run = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdout = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
    let kernel = stdout.next();
    assert_eq!(host_network(), before, "while the guest runs");
    let _ = run.stdin.take().unwrap().write_all(b"typed\n");
    let rest: Vec<_> = stdout.collect();
    let ended = run.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&ended.stderr);

    assert!(kernel.is_some_and(|kernel| kernel.starts_with("6.12.")), "{stderr}");
    assert_eq!(
        (rest, ended.status.code()),
        (vec!["0".into(), "typed".into()], Some(3)),
        "{stderr}"
    );
    assert!(
        stderr.contains("(host_not_allowed); allow it with --allow example.test\n"),
        "{stderr}"
    );
    assert!(stderr.contains("198.18.7.7:80 (direct_address)"), "{stderr}");
}
