//! The emulated host, booted for real. A boot takes seconds, so each test checks many things.

#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use caisson_host_tests::{
    Attempt, Link, ProcessInfo, Task, Way, refuse_memfds_in_user_namespaces, soon,
};
use caisson_launch::{
    Accel, JailConfig, LaunchError, Launcher, Process, Programs, Spawn, boot_time, mark_upstream,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Makes a test the child of itself, and names the folder with its programs.
const OWNER: &str = "CAISSON_TEST_OWNER";

fn programs() -> Programs {
    let build = concat!(env!("CARGO_MANIFEST_DIR"), "/../../guest-kernel/build");
    let built = Command::new(build).stderr(Stdio::inherit()).output().unwrap();
    let kernel = Path::new(str::from_utf8(&built.stdout).unwrap().trim()).join("vmlinux");

    let init = fs::read(env!("CARGO_BIN_EXE_test-relay")).unwrap();
    let fields = [0, 0o100755, 0, 0, 1, 0, init.len(), 0, 0, 0, 0, 5, 0];
    let header = format!("070701{}init\0\0", fields.map(|field| format!("{field:08x}")).concat());
    let compress = |bytes: Vec<u8>| &*zstd::encode_all(&bytes[..], -10).unwrap().leak();
    Programs {
        vmm: fs::read(env!("CARGO_BIN_EXE_stand-in")).unwrap().leak(),
        vmlinux_zst: compress(fs::read(kernel).unwrap()),
        relay_cpio_zst: compress([header.into_bytes(), init].concat()),
    }
}

fn request() -> Spawn {
    let scratch_dir = "/unused".into();
    Spawn {
        scratch_dir,
        listener: None,
        memory_mib: 8,
        disk_mib: 8192,
        vcpus: 1,
        cpu_percent: None,
        deadline: Default::default(),
    }
}

async fn spawn(launcher: &Launcher) -> (Link, Process) {
    let (link, process) = launcher.spawn(request()).await.unwrap();
    (Link::new(link), process)
}

fn noise(length: usize, seed: u8) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..=250).map(|byte| byte ^ seed).collect();
    bytes = bytes.repeat(length.div_ceil(bytes.len()));
    bytes.truncate(length);
    bytes
}

fn store(path: &Path, bytes: &[u8]) -> OwnedFd {
    let _ = fs::remove_file(path);
    fs::write(path, bytes).unwrap();
    File::open(path).unwrap().into()
}

/// The QEMU that the process `owner` started to share `folder`.
fn qemu_of(owner: u32, folder: &Path) -> OwnedFd {
    pidfd_open(pid_of_qemu(owner, folder), PidfdFlags::empty()).unwrap()
}

fn pid_of_qemu(owner: u32, folder: &Path) -> Pid {
    let name = folder.file_name().unwrap().to_str().unwrap().replace(',', ",,");
    let pid = fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        status.contains(&format!("\nPPid:\t{owner}\n")).then_some(())?;
        fs::read_to_string(entry.path().join("cmdline")).ok()?.contains(&name).then_some(())?;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
    });
    pid.unwrap()
}

/// Checks QEMU's jail from outside, by what the kernel shows.
fn assert_qemu_is_jailed(owner: u32, folder: &Path) {
    let proc = PathBuf::from(format!("/proc/{}", pid_of_qemu(owner, folder).as_raw_pid()));
    let read = |name| fs::read_to_string(proc.join(name)).unwrap();
    for namespace in ["ns/mnt", "ns/net", "ns/pid", "ns/ipc", "ns/uts"] {
        let own = fs::read_link(Path::new("/proc/self").join(namespace)).unwrap();
        assert_ne!(fs::read_link(proc.join(namespace)).unwrap(), own);
    }
    let status = read("status");
    let wanted = ["CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"];
    assert!(wanted.iter().all(|line| status.contains(line)), "{status}");
    assert!(!status.contains("Uid:\t0\t"), "{status}");
    assert!(!read("environ").contains("CAISSON") && !read("environ").contains("CARGO"));
    let is_read_only = |mount: &str| mount.split(' ').nth(5).unwrap().starts_with("ro,");
    assert!(read("mountinfo").lines().all(is_read_only), "{}", read("mountinfo"));
    assert!(!proc.join("root/etc/passwd").exists() && proc.join("root/usr/lib").exists());
}

#[tokio::test]
async fn a_link_to_an_emulated_vmm_acts_like_a_direct_one() {
    let layers = tempfile::Builder::new().prefix("layers, with a comma").tempdir().unwrap();
    let launcher = Launcher::start(Accel::Emulated, programs(), layers.path()).await.unwrap();
    assert!(launcher.emulated().is_some());
    assert_qemu_is_jailed(std::process::id(), layers.path());
    let (mut link, process) = spawn(&launcher).await;
    assert_eq!(process.identity(), None);

    the_whole_jail_holds(&launcher, &mut link, layers.path()).await;
    files_arrive_whatever_happens_to_their_names(&mut link, layers.path()).await;
    sockets_half_close_and_a_stalled_one_holds_up_no_other(&mut link).await;
    only_upstreams_wait_for_a_later_deadline(&launcher).await;
    scratch_files_take_and_free_the_real_disk_at_once(&launcher, layers.path()).await;
    each_end_of_a_vmm_is_reported(&launcher).await;

    pidfd_send_signal(qemu_of(std::process::id(), layers.path()), Signal::KILL).unwrap();
    assert!(link.ask::<Attempt>(Task::Keep, &[]).await.is_none());
    let ending = soon(process.wait()).await;
    assert!(
        ending.contains("the emulated host has ended") && ending.contains("SIGKILL"),
        "{ending}"
    );

    // A VMM that is asked for meanwhile waits for the next machine.
    let status = || launcher.emulated_status().map(|it| (it.running, it.restarts)).unwrap();
    assert_eq!(status(), (false, 0));
    let (mut link, _process) = soon(spawn(&launcher)).await;
    assert_eq!(status(), (true, 1));
    assert_qemu_is_jailed(std::process::id(), layers.path());
    the_whole_jail_holds(&launcher, &mut link, layers.path()).await;

    soon(launcher.shutdown()).await;
    assert!(matches!(launcher.spawn(request()).await, Err(LaunchError::HostEnded(_))));
    assert_eq!(status(), (false, 1));
}

async fn the_whole_jail_holds(launcher: &Launcher, link: &mut Link, layers: &Path) {
    assert!(launcher.jail().iter().all(|layer| layer.active), "{:#?}", launcher.jail());
    let found: ProcessInfo = link.ask(Task::Describe, &[]).await.unwrap();
    assert_eq!(found.descriptors_at_start, [0, 1, 2, 3, 4, 5]);
    assert_eq!((found.pid, found.capabilities, found.entries_in_root), (1, 0, 0));
    assert!(found.uid != 0 && !found.may_use_first_processor, "{found:?}");

    let layer = [store(&layers.join("jailed"), b"layer")];
    assert!(!link.succeeds(Task::Open("/layers/jailed".into()), &[]).await);
    for way in [Way::Write, Way::Truncate, Way::Map, Way::Reopen, Way::Chmod] {
        assert!(!link.succeeds(Task::Change(way), &layer).await, "{way:?}");
    }
    assert!(link.succeeds(Task::WriteScratch(8000), &[]).await);
    assert!(!link.succeeds(Task::WriteScratch(9000), &[]).await);
}

async fn files_arrive_whatever_happens_to_their_names(link: &mut Link, layers: &Path) {
    let contents = [1, 2, 3, 4].map(|seed| noise(700_000, seed));
    let sums = contents.each_ref().map(|bytes| crc32fast::hash(bytes));
    fs::create_dir(layers.join("new")).unwrap();
    let (shared, nameless) = (layers.join("new/shared"), layers.join("nameless"));
    let files = [
        store(&shared, &contents[0]),
        store(&nameless, &contents[1]),
        caisson_jail::sealed(c"kernel", &contents[2]).unwrap().into(),
    ];
    fs::remove_file(nameless).unwrap();
    assert!(link.succeeds(Task::Keep, &files).await);
    fs::remove_file(&shared).unwrap();
    assert_eq!(link.ask(Task::Sum, &[]).await, Some(sums[..3].to_vec()));

    // A name that is used again, and the memfd that was copied before.
    let [_, _, memfd] = files;
    assert!(link.succeeds(Task::Keep, &[store(&shared, &contents[3]), memfd]).await);
    assert_eq!(link.ask(Task::Sum, &[]).await, Some([sums[3], sums[2]]));

    // A layer is shared and not copied: this one is larger than the machine's disk could be.
    let huge = layers.join("huge");
    File::create(&huge).unwrap().set_len(600 << 30).unwrap();
    assert!(link.succeeds(Task::Keep, &[File::open(huge).unwrap().into()]).await);
}

async fn sockets_half_close_and_a_stalled_one_holds_up_no_other(link: &mut Link) {
    // Nobody reads this one's echo, so it backs up all the way to its writer.
    let (stalled, far) = UnixStream::pair().unwrap();
    assert!(link.succeeds(Task::Echo, &[far.into()]).await);
    let flood = std::thread::spawn({
        let mut stalled = stalled.try_clone().unwrap();
        move || stalled.write_all(&vec![0; 64 << 20])
    });

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let far = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (near, _) = listener.accept().unwrap();
    assert!(link.succeeds(Task::Echo, &[far.into()]).await);
    let exchange = tokio::task::spawn_blocking(move || {
        let (sent, mut echoed) = (noise(6 << 20, 9), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| (&near).write_all(&sent).and_then(|()| near.shutdown(Shutdown::Write)));
            (&near).read_to_end(&mut echoed).unwrap();
        });
        echoed.strip_suffix(b"bye") == Some(&sent)
    });
    assert!(soon(exchange).await.unwrap());
    assert!(!flood.is_finished());
    stalled.shutdown(Shutdown::Both).unwrap();
    assert!(flood.join().unwrap().is_err());
}

async fn only_upstreams_wait_for_a_later_deadline(launcher: &Launcher) {
    let (deadline, times) = tokio::sync::watch::channel(Some(boot_time()));
    let spawned = launcher.spawn(Spawn { deadline: times.into(), ..request() }).await;
    let (link, _process) = spawned.unwrap();
    let mut link = Link::new(link);
    let [(mut upstream, marked), (mut other, plain)] =
        [(); 2].map(|()| tokio::net::UnixStream::pair().unwrap());
    mark_upstream(&marked).unwrap();
    for far in [marked, plain] {
        let far = far.into_std().unwrap();
        far.set_nonblocking(false).unwrap();
        assert!(link.succeeds(Task::Echo, &[far.into()]).await);
    }
    upstream.write_u8(7).await.unwrap();
    for byte in 0..20 {
        other.write_u8(byte).await.unwrap();
        assert_eq!(soon(other.read_u8()).await.unwrap(), byte);
    }
    assert_eq!(rustix::io::ioctl_fionread(&upstream).unwrap(), 0);
    deadline.send_replace(None);
    assert_eq!(soon(upstream.read_u8()).await.unwrap(), 7);
}

async fn scratch_files_take_and_free_the_real_disk_at_once(launcher: &Launcher, layers: &Path) {
    let qemu = pid_of_qemu(std::process::id(), layers).as_raw_pid();
    let mut files = fs::read_dir(format!("/proc/{qemu}/fd")).unwrap().map(|it| it.unwrap().path());
    let is_disk = |it: fs::Metadata| it.nlink() == 0 && it.len() >= 4 << 30;
    let disk = files.find(|path| fs::metadata(path).is_ok_and(is_disk)).unwrap();
    let taken_mib = || fs::metadata(&disk).unwrap().blocks() >> 11;

    let (before, (mut link, _process)) = (taken_mib(), spawn(launcher).await);
    assert!(link.succeeds(Task::Fill(96), &[]).await);
    assert!(taken_mib() >= before + 96 - 40, "{before} MiB, then {}", taken_mib());
    assert!(link.succeeds(Task::Trim(96), &[]).await);
    assert!(taken_mib() <= before + 8, "{before} MiB, then {}", taken_mib());
}

async fn each_end_of_a_vmm_is_reported(launcher: &Launcher) {
    let (mut link, process) = spawn(launcher).await;
    assert!(link.ask::<Attempt>(Task::Quit("a\x1b\nb".into()), &[]).await.is_none());
    assert_eq!(soon(process.wait()).await, "the VMM exited with status 7: a b");

    let (link, process) = spawn(launcher).await;
    drop(link);
    assert_eq!(soon(process.wait()).await, "the VMM exited with status 0");

    let (mut link, process) = spawn(launcher).await;
    soon(process.kill()).await;
    assert_eq!(process.wait().await, "the VMM was killed by signal 9");
    assert!(link.ask::<Attempt>(Task::Keep, &[]).await.is_none());

    let (mut link, process) = spawn(launcher).await;
    assert!(link.succeeds(Task::StartThreads(20), &[]).await);
    assert!(!link.succeeds(Task::StartThreads(20), &[]).await);
    assert!(link.succeeds(Task::UseMemory(16), &[]).await);
    assert!(link.ask::<Attempt>(Task::UseMemory(600), &[]).await.is_none());
    assert_eq!(soon(process.wait()).await, "the VMM ran out of memory");
}

/// Runs `test` again, as an ordinary user, in a folder that holds the programs and `layers`.
fn owner(test: &str, programs: Programs) -> (Command, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::write(at("vmm"), programs.vmm).unwrap();
    fs::write(at("kernel"), programs.vmlinux_zst).unwrap();
    fs::write(at("relay"), programs.relay_cpio_zst).unwrap();
    // Copied by another process: a file that a fork of this one has open cannot be executed.
    let mut copy = Command::new("cp");
    assert!(copy.arg(std::env::current_exe().unwrap()).arg(at("test")).status().unwrap().success());
    fs::create_dir(at("layers")).unwrap();
    for name in [".", "vmm", "kernel", "relay", "test", "layers"] {
        fs::set_permissions(at(name), fs::Permissions::from_mode(0o777)).unwrap();
    }
    let mut command = Command::new(at("test"));
    command.args(["--exact", test, "--nocapture"]).env(OWNER, folder.path());
    command.env("TMPDIR", at("layers")).current_dir(folder.path());
    if geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    (command, folder)
}

async fn start_as_owner(accel: Accel) -> Option<Result<Launcher, LaunchError>> {
    let folder = PathBuf::from(std::env::var_os(OWNER)?);
    let read = |name| &*fs::read(folder.join(name)).unwrap().leak();
    let programs =
        Programs { vmm: read("vmm"), vmlinux_zst: read("kernel"), relay_cpio_zst: read("relay") };
    Some(Launcher::start(accel, programs, &folder.join("layers")).await)
}

#[tokio::test]
async fn an_ordinary_users_machine_ends_with_its_killed_owner_and_leaves_no_file() {
    if let Some(launcher) = start_as_owner(Accel::Emulated).await {
        let launcher = launcher.unwrap();
        let (mut link, _process) = spawn(&launcher).await;
        assert!(link.succeeds(Task::WriteScratch(0), &[]).await);
        println!("\nrunning a VMM");
        return drop(std::io::stdin().read_line(&mut String::new()));
    }
    let test = "an_ordinary_users_machine_ends_with_its_killed_owner_and_leaves_no_file";
    let (mut command, folder) = owner(test, programs());
    let mut owner = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "running a VMM"));
    assert_ne!(fs::metadata(format!("/proc/{}", owner.id())).unwrap().uid(), 0);

    assert_qemu_is_jailed(owner.id(), folder.path());

    // Stopped, so that it cannot end by noticing that its tunnel has closed.
    let qemu = qemu_of(owner.id(), folder.path());
    pidfd_send_signal(&qemu, Signal::STOP).unwrap();
    owner.kill().unwrap();
    owner.wait().unwrap();
    let time_limit = Timespec { tv_sec: 120, tv_nsec: 0 };
    let ended = poll(&mut [PollFd::new(&qemu, PollFlags::IN)], Some(&time_limit));
    let _ = pidfd_send_signal(&qemu, Signal::KILL);
    assert_eq!(ended, Ok(1));
    assert_eq!(fs::read_dir(folder.path().join("layers")).unwrap().count(), 0);
}

#[tokio::test]
async fn where_apparmor_refuses_mounts_qemu_runs_without_them_unless_they_are_required() {
    if let Some(launcher) = start_as_owner(Accel::Emulated).await {
        let launcher = launcher.unwrap();
        assert!(spawn(&launcher).await.0.succeeds(Task::WriteScratch(0), &[]).await);
        let check = |layer| JailConfig::requiring([layer]).unwrap().check(&launcher);
        check("landlock").unwrap();
        let error = check("mount namespace").unwrap_err().to_string();
        return assert!(error.contains("mount namespace around QEMU (make mounts"), "{error}");
    }
    let test = "where_apparmor_refuses_mounts_qemu_runs_without_them_unless_they_are_required";
    let (mut command, _folder) = owner(test, programs());
    let restricted = std::thread::spawn(move || {
        refuse_memfds_in_user_namespaces();
        command.stderr(Stdio::inherit()).output().unwrap().stdout
    });
    let said = String::from_utf8(restricted.join().unwrap()).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

#[tokio::test]
async fn without_kvm_or_qemu_one_error_names_both_and_the_remedy() {
    if let Some(automatic) = start_as_owner(Accel::Auto).await {
        println!("{}", automatic.unwrap_err());
        return println!("{}", start_as_owner(Accel::Kvm).await.unwrap().unwrap_err());
    }
    // Given no link, as a probe is, the stand-in fails whatever KVM this machine has.
    let vmm = fs::read(env!("CARGO_BIN_EXE_stand-in")).unwrap().leak();
    let programs = Programs { vmm, vmlinux_zst: &[], relay_cpio_zst: &[] };
    let (mut command, folder) =
        owner("without_kvm_or_qemu_one_error_names_both_and_the_remedy", programs);
    let said = String::from_utf8(command.env("PATH", folder.path()).output().unwrap().stdout);
    let said = said.unwrap();
    assert_eq!(said.matches("KVM is not usable here (").count(), 2, "{said}");
    assert!(
        said.contains("install qemu-system-x86") && said.contains("--accel emulated"),
        "{said}"
    );
}

#[tokio::test]
async fn a_qemu_that_fails_at_once_is_quoted() {
    let layers = tempfile::tempdir().unwrap();
    let junk = zstd::encode_all(&b"no kernel"[..], 1).unwrap().leak();
    let programs = Programs { vmm: &[], vmlinux_zst: junk, relay_cpio_zst: junk };
    let error = Launcher::start(Accel::Emulated, programs, layers.path()).await.unwrap_err();
    let error = error.to_string();
    assert!(error.contains("did not start") && error.contains("saying: qemu"), "{error}");
}
