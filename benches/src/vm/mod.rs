//! The rows that need KVM. Our side is the built binary, called through its HTTP API.

mod agent;
mod beside;
mod counts;
mod crowd;
pub mod firecracker;
mod first_start;
mod growth;
mod in_guest;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

pub use beside::{
    create, create_pooled, create_unprepared, create_vs_boot, fork, resume, snapshot_pause,
};
use caisson_guest_tests::{Daemon, Ran, Sandbox, World, binary, root, text, until};
pub use counts::{exits, faults};
pub use crowd::{density, idle_memory};
pub use first_start::first_start;
pub use growth::growth;
pub use in_guest::{guest_disk, guest_https, guest_requests, guest_tcp};
use serde_json::{Value, json};

use self::crowd::Crowd;
use self::firecracker::Firecracker;
use crate::figures::Round;
use crate::report::Finding;
use crate::rounds::timed;
use crate::rows::{Row, caught};

/// Makes this program run only the parts that need KVM, and write their findings to a file.
pub const FLAG: &str = "--on-kvm";

const MEMORY_MIB: u64 = 512;
const DISK_MIB: u64 = 2048;
const COMMAND: [&str; 2] = ["echo", "ok"];
/// How long a daemon must have started no VMM to count as quiet.
const QUIET: Duration = Duration::from_millis(400);

pub type Findings = BTreeMap<String, Finding>;

/// What the rows share.
#[derive(Default)]
pub struct Host {
    peer: OnceCell<Firecracker>,
    crowd: OnceCell<Crowd>,
}

impl Host {
    fn peer(&self) -> io::Result<&Firecracker> {
        shared(&self.peer, || Firecracker::prepare(&caisson_rig::TestCa::new().pem()))
    }

    fn crowd(&self) -> io::Result<&Crowd> {
        shared(&self.crowd, Crowd::measure)
    }
}

fn shared<T>(cell: &OnceCell<T>, make: impl FnOnce() -> io::Result<T>) -> io::Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

pub fn is_emulated() -> io::Result<bool> {
    let folder = tempfile::tempdir()?;
    let mut doctor = Command::new(binary());
    doctor.args(["doctor", "--accel", "kvm", "--data-dir"]).arg(folder.path());
    doctor.output().map(|it| !it.status.success()).map_err(|error| {
        io::Error::other(format!("cannot run {}: {error}; run `make build`", binary().display()))
    })
}

/// Runs `rows` in another copy of this program, inside `tests/kvm-host` if `is_emulated`.
pub fn delegate(rows: &[&Row], is_emulated: bool) -> io::Result<Findings> {
    if rows.is_empty() {
        return Ok(Findings::new());
    }
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("findings.json");
    let mut command = Command::new("env");
    if is_emulated {
        command.arg(root().join("tests/kvm-host")).args(["env", "TMPDIR=/scratch"]);
        command.env("KVM_HOST_OUT", folder.path()).env("KVM_HOST_TIMEOUT", "7200");
    }
    command.args(
        firecracker::program().map(|path| {
            OsString::from_iter([Path::new("FIRECRACKER="), &path].map(Path::as_os_str))
        }),
    );
    command.arg(env::current_exe()?).arg(FLAG).arg(&file).args(rows.iter().map(|row| row.name));
    match command.status()? {
        status if status.success() => Ok(serde_json::from_slice(&fs::read(file)?)?),
        status => Err(io::Error::other(format!("the rows on KVM ended with {status}"))),
    }
}

/// What that copy does.
pub fn measure(rows: &[&Row], file: &str) -> io::Result<()> {
    let host = Host::default();
    let mut findings = Findings::new();
    for (name, run) in rows.iter().filter_map(|row| Some((row.name, row.on_kvm?))) {
        eprintln!("measuring {name}");
        let finding = Finding::from(caught(|| run(&host)));
        eprint!("{finding}");
        findings.insert(name.into(), finding);
    }
    fs::write(file, serde_json::to_vec(&findings)?)
}

/// A daemon on a fresh data folder, with `settings` in its configuration.
fn serve(settings: &str) -> (World, Daemon) {
    let world = World::new();
    world.configure(&format!("[limits]\nmemory_mib = 524288\nsandboxes = 1000\n{settings}"));
    // Nothing that the copy of the folder wrote may be flushed during a round.
    Ran::of(&mut Command::new("sync"), b"").ok();
    let daemon = world.serve();
    (world, daemon)
}

/// Waits until the daemon has replaced the VMMs that it used, so that no round pays for another's.
fn await_prestart(world: &World) {
    until("the daemon to start its next VMMs", || {
        let before = world.prestarted_vmms();
        std::thread::sleep(QUIET);
        !before.is_empty() && before == world.prestarted_vmms()
    });
}

pub fn check(output: &str) -> io::Result<()> {
    (output == "ok\n").then_some(()).ok_or_else(|| io::Error::other(format!("it said {output:?}")))
}

fn command(sandbox: &Sandbox) -> io::Result<()> {
    check(text(&sandbox.run(json!({ "argv": COMMAND }))["stdout"]))
}

/// Creates a sandbox as `body` says, and runs the command in it.
pub fn start<'a>(daemon: &'a Daemon, body: &Value) -> io::Result<Sandbox<'a>> {
    let sandbox = daemon.create(body.clone());
    command(&sandbox).map(|()| sandbox)
}

/// How long that takes.
pub fn time_start(daemon: &Daemon, body: &Value) -> io::Result<Round> {
    let (round, sandbox) = timed(|| start(daemon, body))?;
    sandbox.delete();
    Ok(round)
}

pub fn usual() -> Value {
    json!({ "vcpus": 1, "memory_mib": MEMORY_MIB, "disk_mib": DISK_MIB })
}
