//! What the kernel tells of the hardware, its load, and the CPU time of threads.

use std::env::temp_dir;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs, io};

use serde::Serialize;

/// The unit of the times in `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Serialize)]
pub struct Machine {
    cpu: String,
    cores: usize,
    kernel: String,
    /// Where the data folders are. A sync costs nothing on tmpfs.
    file_system: String,
    /// The commit that was measured, or else the release.
    version: String,
    nice: i32,
    load_at_start: f64,
    /// The rows that need KVM ran inside `tests/kvm-host`.
    kvm_is_emulated: bool,
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, cores, kernel, file_system, version, nice, load_at_start, kvm_is_emulated } =
            self;
        let kvm = if *kvm_is_emulated { "emulated" } else { "real" };
        writeln!(out, "caisson {version}")?;
        write!(out, "{cpu}, {cores} cores, Linux {kernel}, {kvm} KVM, {file_system}, ")?;
        write!(out, "nice {nice}, load {load_at_start} before")
    }
}

pub fn describe(kvm_is_emulated: bool) -> io::Result<Machine> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(Machine {
        cpu: model.map_or("unknown CPU", |(_, model)| model).into(),
        cores: std::thread::available_parallelism()?.get(),
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        file_system: output_of(
            Command::new("findmnt").args(["-no", "FSTYPE", "-T"]).arg(temp_dir()),
        )
        .unwrap_or_else(|| "an unknown file system".into()),
        version: output_of(Command::new("git").args(["describe", "--always", "--dirty"]))
            .unwrap_or_else(|| env!("CARGO_PKG_VERSION").into()),
        nice: rustix::process::getpriority_process(None)?,
        load_at_start: first_number(Path::new("/proc/loadavg"))?,
        kvm_is_emulated,
    })
}

fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// The CPU time, in user and kernel mode, of this process's threads that have this name.
pub fn cpu_of_thread(name: &str) -> io::Result<Duration> {
    let is_named =
        |it: &PathBuf| fs::read_to_string(it.join("comm")).is_ok_and(|it| it.trim() == name);
    cpu_of(entries(Path::new("/proc/self/task")).filter(is_named))
}

/// The same for every thread in a process group.
pub fn cpu_of_group(group: u32) -> io::Result<Duration> {
    let is_member = |process: &PathBuf| {
        let stat = fs::read_to_string(process.join("stat")).unwrap_or_default();
        // After the name come the state, the parent and the group.
        stat.rsplit_once(") ").and_then(|it| it.1.split(' ').nth(2)?.parse().ok()) == Some(group)
    };
    let members = entries(Path::new("/proc")).filter(is_member);
    cpu_of(members.flat_map(|process| entries(&process.join("task"))))
}

/// The same for the processes that run in these folders, with their threads and children that have
/// ended. It is exact only to a tick.
pub fn cpu_in_folders(folders: &[PathBuf]) -> io::Result<Duration> {
    let folders = folders.iter().map(fs::canonicalize).collect::<io::Result<Vec<_>>>()?;
    let runs_there = |process: &PathBuf| {
        let folder = fs::read_link(process.join("cwd")).unwrap_or_default();
        folders.iter().any(|it| folder.starts_with(it))
    };
    let ticks = |process: PathBuf| {
        let stat = fs::read_to_string(process.join("stat")).ok()?;
        // User and kernel mode, of itself and then of its children.
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4);
        times.map(|it| it.parse::<u32>().ok()).sum::<Option<u32>>()
    };
    match entries(Path::new("/proc")).filter(runs_there).filter_map(ticks).reduce(|a, b| a + b) {
        Some(ticks) => Ok(TICK * ticks),
        None => Err(io::Error::other(format!("no process runs in {folders:?}; has it ended?"))),
    }
}

/// What the present threads of a process have done.
pub struct Activity {
    pub cpu: Duration,
    /// How often one of them was given a processor.
    pub wake_ups: u64,
}

pub fn activity_of(process: i32) -> io::Result<Activity> {
    let mut sum = Activity { cpu: Duration::ZERO, wake_ups: 0 };
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        // A thread may end meanwhile.
        let Ok(text) = fs::read_to_string(thread?.path().join("schedstat")) else { continue };
        let numbers = text.split_whitespace().map(|word| word.parse().map_err(io::Error::other));
        let [running, _waiting, runs] = numbers.collect::<io::Result<Vec<u64>>>()?[..] else {
            return Err(io::Error::other(format!("schedstat says {text:?}")));
        };
        sum.cpu += Duration::from_nanos(running);
        sum.wake_ups += runs;
    }
    Ok(sum)
}

/// `schedstat` counts nanoseconds, where `stat` has only ticks of 10 ms.
fn cpu_of(threads: impl Iterator<Item = PathBuf>) -> io::Result<Duration> {
    let times = threads.map(|thread| first_number::<u64>(&thread.join("schedstat")));
    match times.sum::<io::Result<u64>>()? {
        0 => Err(io::Error::other("the kernel shows no CPU time for it; has it ended?")),
        nanoseconds => Ok(Duration::from_nanos(nanoseconds)),
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn first_number<T: std::str::FromStr>(file: &Path) -> io::Result<T> {
    let text = fs::read_to_string(file).unwrap_or_default();
    let number = text.split(' ').next().and_then(|word| word.parse().ok());
    number.ok_or_else(|| io::Error::other(format!("cannot read a number from {}", file.display())))
}
