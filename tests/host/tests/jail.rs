//! The jail on this machine, for whoever runs the tests and for an ordinary user. Every attempt is
//! aimed at something that the test made, and first shown to succeed outside the jail.

#![allow(clippy::unwrap_used, clippy::panic)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use caisson_host_tests::{
    Attempt, Link, ProcessInfo, Task, Way, refuse_memfds_in_user_namespaces, soon,
};
use caisson_jail::{Descriptors, Identity, Jail, Jailed, Limits, sealed};
use caisson_vmm::seccomp::Role;
use caisson_vmm_protocol::{KVM_FD, LINK_FD, LISTENER_FD, SCRATCH_FD};
use rustix::process::{Gid, Pid, Resource, Rlimit, Signal, Uid, geteuid, kill_process, setrlimit};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// Makes a test the child of itself, and names its part.
const ROLE: &str = "CAISSON_TEST_ROLE";
const NOBODY: u32 = 65534;
const LIMITS: Limits = Limits { memory_mib: 64, disk_mib: 1, vcpus: 2, cpu_percent: Some(150) };

fn stand_in() -> Vec<u8> {
    fs::read(env!("CARGO_BIN_EXE_stand-in")).unwrap()
}

fn jailed(jail: &Jail) -> (Link, Jailed) {
    let (link, far) = UnixStream::pair().unwrap();
    let process = start(jail, far);
    (Link::new(link), process)
}

fn start(jail: &Jail, link: UnixStream) -> Jailed {
    let file = || Some(tempfile::tempfile().unwrap().into());
    let given =
        Descriptors { link: Some(link.into()), kvm: file(), scratch: file(), listener: None };
    jail.start(None, &given, LIMITS).unwrap()
}

/// The control: the same program as a plain child, which ends when its link is dropped.
fn free(program: &[u8]) -> Link {
    let (link, far) = UnixStream::pair().unwrap();
    let program = sealed(c"stand-in", program).unwrap();
    let program = rustix::io::fcntl_dupfd_cloexec(program, 10).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command.stdin(OwnedFd::from(far));
    // SAFETY: this makes only system calls.
    unsafe {
        command.pre_exec(|| {
            libc::dup2(0, LINK_FD);
            Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
        })
    };
    let mut child = command.spawn().unwrap();
    std::thread::spawn(move || child.wait());
    Link::new(link)
}

fn again(test: &str, role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(ROLE, role);
    command
}

/// Runs `work` on a thread of its own which, if this is root, is an ordinary user's.
fn as_ordinary_user(work: impl AsyncFnOnce(&[u8]) + Send) {
    let program = stand_in();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if geteuid().is_root() {
                let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
                set_thread_groups(&[]).unwrap();
                set_thread_res_gid(gid, gid, gid).unwrap();
                set_thread_res_uid(uid, uid, uid).unwrap();
            }
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(work(&program));
        });
    });
}

/// Whether the stand-in did it. One that the attempt got killed did not.
async fn does(mut link: Link, task: Task, passed: &[OwnedFd]) -> bool {
    assert!(link.succeeds(Task::Keep, &[]).await);
    matches!(link.ask::<Attempt>(task, passed).await, Some(Ok(())))
}

/// Makes each attempt with a stand-in from `start`, and checks its effect.
async fn attempts(start: impl AsyncFn() -> Link, succeed: bool) {
    // Open to all, so that no mere file mode stops an attempt.
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_permissions(fs::Permissions::from_mode(0o666)).unwrap();
    assert_eq!(does(start().await, Task::Open(file.path().into()), &[]).await, succeed);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(!succeed).unwrap();
    let port = listener.local_addr().unwrap().port();
    assert_eq!(does(start().await, Task::Connect(port), &[]).await, succeed);
    let refusal = listener.accept().err().map(|error| error.kind());
    assert_eq!(refusal, (!succeed).then_some(ErrorKind::WouldBlock));

    let mut victim = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let _open_input = victim.stdin.take();
    let pid = Pid::from_child(&victim);
    assert_eq!(does(start().await, Task::Kill(pid.as_raw_pid()), &[]).await, succeed);
    kill_process(pid, Signal::TERM).unwrap();
    let expected = if succeed { libc::SIGKILL } else { libc::SIGTERM };
    assert_eq!(victim.wait().unwrap().signal(), Some(expected));

    for way in [Way::Write, Way::Truncate, Way::Map, Way::Reopen] {
        fs::write(file.path(), "layer").unwrap();
        // Only reopening gets a free process past a read-only descriptor.
        let writable = succeed && !matches!(way, Way::Reopen);
        let layer = File::options().read(true).write(writable).open(file.path()).unwrap();
        assert_eq!(
            does(start().await, Task::Change(way), &[layer.into()]).await,
            succeed,
            "{way:?}"
        );
        assert_eq!(fs::read(file.path()).unwrap() != b"layer", succeed, "{way:?}");
    }
}

async fn the_jail_holds(program: &[u8]) {
    attempts(async || free(program), true).await;
    let jail = Jail::new(program).unwrap();
    attempts(async || jailed(&jail).0, false).await;

    let _leaked = rustix::io::dup(std::io::stdin()).unwrap();
    let (mut link, process) = jailed(&jail);
    let found: ProcessInfo = link.ask(Task::Describe, &[]).await.unwrap();
    assert_eq!(found.descriptors_at_start, [0, 1, 2, 3, 4, 5]);
    assert_eq!((&*found.variables.concat(), found.entries_in_root), ("GLIBC_TUNABLES", 0));
    assert_eq!((found.pid, found.capabilities, &*found.host_name), (1, 0, "caisson"));
    assert!(found.leads_session && found.no_new_privs && found.uid != 0, "{found:?}");
    assert!(link.succeeds(Task::WriteScratch(1), &[]).await);
    assert!(!link.succeeds(Task::WriteScratch(100), &[]).await);

    let proc = Path::new("/proc").join(process.identity().unwrap().pid.to_string());
    for namespace in ["ns/mnt", "ns/net", "ns/pid", "ns/ipc", "ns/uts"] {
        let own = fs::read_link(Path::new("/proc/self").join(namespace)).unwrap();
        assert_ne!(fs::read_link(proc.join(namespace)).unwrap(), own);
    }
    assert_eq!(fs::read_to_string(proc.join("mountinfo")).unwrap().lines().count(), 1);
    assert!(fs::read_to_string(proc.join("status")).unwrap().contains("CapBnd:\t0000000000000000"));
}

#[tokio::test]
async fn a_jailed_program_reaches_no_file_listener_process_or_layer() {
    the_jail_holds(&stand_in()).await;
}

#[test]
fn an_ordinary_user_gets_the_same_jail() {
    as_ordinary_user(the_jail_holds);
}

#[test]
fn a_host_that_gives_a_user_namespace_and_runs_no_memfd_in_it_still_runs_a_vmm() {
    let restricted = std::thread::spawn(|| {
        refuse_memfds_in_user_namespaces();
        as_ordinary_user(async |program| {
            let jail = Jail::new(program).unwrap();
            attempts(async || jailed(&jail).0, false).await;
            let namespaces = jail.layers().iter().filter(|it| it.name.ends_with("namespace"));
            let refused = namespaces.filter(|it| it.detail.contains("exec: Permission denied"));
            assert_eq!(refused.filter(|it| !it.active).count(), 5, "{:#?}", jail.layers());
        });
    });
    restricted.join().unwrap();
}

/// An ordinary user owns the layers, so only seccomp can keep a VMM from changing their modes.
#[test]
fn each_of_the_vmms_filters_stops_every_attempt_in_the_jail_and_even_without_it() {
    as_ordinary_user(async |program| {
        let jail = Jail::new(program).unwrap();
        let layer = tempfile::NamedTempFile::new().unwrap();
        let passed = [File::open(layer.path()).unwrap().into()];
        let is_changed = || layer.path().metadata().unwrap().permissions().mode() & 0o100 != 0;
        for role in 0..Role::ALL.len() {
            let confine = async |mut link: Link| {
                assert!(link.succeeds(Task::Confine(role), &[]).await);
                link
            };
            attempts(async || confine(free(program)).await, false).await;
            attempts(async || confine(jailed(&jail).0).await, false).await;

            let (link, process) = jailed(&jail);
            assert!(!does(confine(link).await, Task::Change(Way::Chmod), &passed).await);
            assert!(soon(process.wait()).await.how.contains("its filter forbids"));
        }
        assert!(!is_changed());
        assert!(does(free(program), Task::Change(Way::Chmod), &passed).await && is_changed());
    });
}

#[tokio::test]
async fn each_descriptor_arrives_under_the_protocols_number() {
    let files = [(); 3].map(|()| tempfile::NamedTempFile::new().unwrap());
    let [kvm, scratch, listener] = files.each_ref().map(|file| Some(file.reopen().unwrap().into()));
    let (_link, far) = UnixStream::pair().unwrap();
    let given = Descriptors { link: Some(far.into()), kvm, scratch, listener };
    let process = Jail::new(&stand_in()).unwrap().start(None, &given, LIMITS).unwrap();
    let pid = process.identity().unwrap().pid;
    let found = [KVM_FD, SCRATCH_FD, LISTENER_FD].map(|number| format!("/proc/{pid}/fd/{number}"));
    let expected = files.each_ref().map(|file| file.path().canonicalize().unwrap());
    assert_eq!(found.map(|link| fs::read_link(link).unwrap()), expected);
}

#[tokio::test]
async fn a_step_that_fails_in_the_child_is_named() {
    let error = Jail::new(b"text").unwrap().start(None, &Descriptors::default(), LIMITS);
    assert!(error.unwrap_err().to_string().starts_with("exec: "));
}

/// The part of a daemon: starts a stand-in on the link that is its input, and waits to be killed.
async fn act_as_daemon() {
    let link = rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), 0).unwrap();
    let process = start(&Jail::new(&stand_in()).unwrap(), link.into());
    println!("\n{}", serde_json::to_string(process.identity().unwrap()).unwrap());
    process.wait().await;
}

fn orphan(test: &str) -> (Link, Identity) {
    let (link, far) = UnixStream::pair().unwrap();
    let mut command = again(test, "daemon");
    let mut daemon: Child =
        command.stdin(OwnedFd::from(far)).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(daemon.stdout.take().unwrap()).lines();
    let identity = lines.find_map(|line| serde_json::from_str(&line.unwrap()).ok());
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    (Link::new(link), identity.unwrap())
}

#[tokio::test]
async fn a_vmm_outlives_a_killed_daemon_and_is_adopted_by_its_identity_alone() {
    if std::env::var_os(ROLE).is_some() {
        return act_as_daemon().await;
    }
    let (mut link, identity) =
        orphan("a_vmm_outlives_a_killed_daemon_and_is_adopted_by_its_identity_alone");
    assert!(link.succeeds(Task::Keep, &[]).await);
    let start_time = identity.start_time + 1;
    assert!(Jailed::adopt(&Identity { start_time, ..identity.clone() }).is_none());
    assert!(Jailed::adopt(&Identity { boot_id: "another".into(), ..identity.clone() }).is_none());

    let adopted = Jailed::adopt(&identity).unwrap();
    adopted.kill();
    soon(adopted.wait()).await;
    assert!(link.ask::<Attempt>(Task::Keep, &[]).await.is_none());
    assert!(Jailed::adopt(&identity).is_none());
}

fn vmm_cgroups(under: &Path) -> Vec<std::path::PathBuf> {
    let all = fs::read_dir(under).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| path.to_str().unwrap().contains("caisson-vmm-")).collect()
}

fn missing(jail: &Jail) -> Vec<&str> {
    jail.layers().iter().filter(|layer| !layer.active).map(|layer| &*layer.name).collect()
}

/// This changes the settings of a machine, so it runs on a throwaway one.
#[tokio::test]
async fn cgroups_are_cleaned_up_and_missing_layers_are_named() {
    let test = "cgroups_are_cleaned_up_and_missing_layers_are_named";
    match std::env::var(ROLE).as_deref() {
        Ok("daemon") => return act_as_daemon().await,
        Ok("inside") => assert!(Path::new("/run/job").exists(), "this is not under kvm-host"),
        _ => {
            let inner = again(test, "inside");
            let mut machine = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../kvm-host"));
            machine.arg(inner.get_program()).args(inner.get_args()).env(ROLE, "inside");
            let output = machine.env("KVM_HOST_MIB", "1024").stderr(Stdio::inherit()).output();
            let said = String::from_utf8(output.unwrap().stdout).unwrap();
            return assert!(said.contains("ok. 1 passed"), "{said}");
        }
    }

    // A VMM that ends while no daemon runs leaves its cgroup to the next one.
    let top = Path::new("/sys/fs/cgroup");
    let ((_link, kept), (link, lost)) = (orphan(test), orphan(test));
    let ended = rustix::process::pidfd_open(
        Pid::from_raw(lost.pid).unwrap(),
        rustix::process::PidfdFlags::empty(),
    );
    drop(link);
    let ended = caisson_tunnel::register(ended.unwrap()).unwrap();
    drop(soon(ended.readable()).await.unwrap());
    assert_eq!(vmm_cgroups(top).len(), 2);
    // As docs/caisson.service does before systemd 254. The limits must come back.
    fs::write(top.join("cgroup.subtree_control"), "-cpu -memory -pids").unwrap();
    assert_eq!(missing(&Jail::new(&[]).unwrap()), [""; 0]);
    let [cgroup] = &vmm_cgroups(top)[..] else { panic!("{:?}", vmm_cgroups(top)) };
    let limits = ["cpu.max", "memory.max", "pids.max"].map(|f| fs::read_to_string(cgroup.join(f)));
    assert_eq!(limits.map(Result::unwrap), ["150000 100000\n", "603979776\n", "34\n"]);
    let adopted = Jailed::adopt(&kept).unwrap();
    adopted.kill();
    soon(adopted.wait()).await;
    assert!(vmm_cgroups(top).is_empty());

    as_ordinary_user(async |_| {
        assert_eq!(missing(&Jail::new(&[]).unwrap()), ["cgroup", "cpu limit"])
    });

    // What systemd does for Delegate=yes.
    let delegated = top.join("delegated");
    fs::create_dir(&delegated).unwrap();
    for name in [".", "cgroup.procs", "cgroup.subtree_control"] {
        std::os::unix::fs::chown(delegated.join(name), Some(NOBODY), None).unwrap();
    }
    fs::write(delegated.join("cgroup.procs"), "0").unwrap();
    // A user's session is often given no `cpu`.
    for (change, lacking) in [("-cpu", &["cpu limit"][..]), ("+cpu", &[])] {
        fs::write(top.join("cgroup.subtree_control"), change).unwrap();
        as_ordinary_user(async |program| {
            let jail = Jail::new(program).unwrap();
            let (mut link, process) = jailed(&jail);
            let [cgroup] = &vmm_cgroups(&delegated)[..] else { panic!("{:#?}", jail.layers()) };
            assert_eq!(missing(&jail), lacking);
            assert_eq!(fs::read_to_string(cgroup.join("memory.max")).unwrap(), "603979776\n");
            assert_eq!(cgroup.join("cpu.max").exists(), lacking.is_empty());
            assert!(link.succeeds(Task::StartThreads(20), &[]).await);
            assert!(!link.succeeds(Task::StartThreads(20), &[]).await);
            drop(link);
            assert!(soon(process.wait()).await.success);
            assert!(vmm_cgroups(&delegated).is_empty());
        });
    }

    // With no namespace at all, Landlock alone still stops every attempt.
    fs::write("/proc/sys/user/max_user_namespaces", "0").unwrap();
    as_ordinary_user(async |program| {
        let jail = Jail::new(program).unwrap();
        let kinds = ["mount", "network", "pid", "ipc", "uts"];
        assert_eq!(missing(&jail), kinds.map(|kind| format!("{kind} namespace")));
        assert!(jail.layers().iter().all(|it| it.active || it.detail.contains("max_user_name")));
        attempts(async || free(program), true).await;
        attempts(async || jailed(&jail).0, false).await;
    });
}
