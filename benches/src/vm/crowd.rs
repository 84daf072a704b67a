//! What idle sandboxes cost, and how a create fares among them.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use caisson_guest_tests::{Daemon, World};

use super::{Host, command, serve, start, time_start, usual};
use crate::figures::{Comparison, Figures, Round};
use crate::machine;
use crate::rounds::{MANY_ROUNDS, ROUNDS, alone};

const MEMORY_LIMIT_MIB: f64 = 2.5;
const FEW: usize = 50;
const MANY: usize = 500;
/// A guest that has just run a command still has timers to finish: its kernel writes back after 30 s.
const SETTLING: Duration = Duration::from_secs(35);
/// Time for the daemon to replace a VMM. To look for the new one among 500 would disturb the next round.
const PRESTARTING: Duration = Duration::from_millis(800);
const WATCHING: Duration = Duration::from_secs(10);

/// One host, as it fills with sandboxes that have each run a command. Two rows report on it.
pub struct Crowd {
    creates: [Vec<Round>; 2],
    /// What each further sandbox costs, and in which unit.
    costs: Vec<(&'static str, &'static str, f64)>,
}

pub fn idle_memory(_: &Host) -> io::Result<Vec<Comparison>> {
    let (world, daemon) = serve("");
    (0..ROUNDS).try_for_each(|_| start(&daemon, &usual()).map(drop))?;
    std::thread::sleep(WATCHING);
    let held = world.vmms().into_iter().map(|process| Ok((held_kib(process)? / 1024.0).into()));
    let ours = Figures::of("caisson", held.collect::<io::Result<_>>()?);
    let limit = Figures::of("the limit", vec![MEMORY_LIMIT_MIB.into()]);
    Ok(vec![Comparison::new("private dirty and page tables", "MiB", ours, Some(limit))])
}

pub fn density(host: &Host) -> io::Result<Vec<Comparison>> {
    let describe = |&(what, unit, value): &(&str, &str, f64)| {
        Comparison::new(what, unit, Figures::of("for each of 500", vec![value.into()]), None)
    };
    Ok(host.crowd()?.costs.iter().map(describe).collect())
}

impl Crowd {
    pub fn measure() -> io::Result<Self> {
        let ((world, daemon), mut sandboxes) = (serve(""), Vec::new());
        let mut fill = |count| {
            for _ in sandboxes.len()..count {
                sandboxes.push(start(&daemon, &usual())?);
            }
            std::thread::sleep(SETTLING);
            let create =
                || time_start(&daemon, &usual()).inspect(|_| std::thread::sleep(PRESTARTING));
            let held = held_by(daemon.pid().as_raw_pid())?;
            Ok::<_, io::Error>((held, alone(MANY_ROUNDS, ("", &create))?.rounds))
        };
        let ((before, among_few), (after, among_many)) = (fill(FEW)?, fill(MANY)?);
        let added = |index: usize| (after[index] - before[index]) / (MANY - FEW) as f64;
        let mut costs = vec![
            ("the daemon's memory", "KiB", added(0)),
            ("the daemon's descriptors", "count", added(1)),
        ];
        costs.extend(watch(&world, &daemon)?);
        sandboxes.iter().step_by(MANY / FEW).try_for_each(command)?;
        Ok(Self { creates: [among_many, among_few], costs })
    }

    pub fn creates(&self) -> Comparison {
        let [many, few] = self.creates.clone();
        let (many, few) = (Figures::of("among 500 sandboxes", many), Figures::of("among 50", few));
        Comparison::new("create and command", "ms", many, Some(few))
    }
}

/// What the daemon and the VMMs do while nobody asks for anything, for each sandbox.
fn watch(world: &World, daemon: &Daemon) -> io::Result<Vec<(&'static str, &'static str, f64)>> {
    let (daemon, vmms) = (vec![daemon.pid().as_raw_pid()], world.vmms());
    let read = |processes: &[i32]| {
        let each = processes.iter().map(|it| machine::activity_of(*it));
        Ok::<_, io::Error>((each.collect::<io::Result<Vec<_>>>()?, Instant::now()))
    };
    let rates = |processes: &[i32]| {
        let (before, start) = read(processes)?;
        std::thread::sleep(WATCHING);
        let (after, end) = read(processes)?;
        let (mut cpu, mut wake_ups) = (0.0, 0.0);
        for (before, after) in before.iter().zip(after) {
            cpu += after.cpu.saturating_sub(before.cpu).as_secs_f64();
            wake_ups += after.wake_ups.saturating_sub(before.wake_ups) as f64;
        }
        let seconds = (end - start).as_secs_f64() * MANY as f64;
        Ok::<_, io::Error>((100.0 * cpu / seconds, 60.0 * wake_ups / seconds))
    };
    let (daemon, machines) = (rates(&daemon)?, rates(&vmms)?);
    let held = vmms.iter().map(|it| held_kib(*it)).sum::<io::Result<f64>>()?;
    Ok(vec![
        ("the daemon's wake-ups", "a minute", daemon.1),
        ("a VMM's memory", "KiB", held / MANY as f64),
        ("a VMM's wake-ups", "a minute", machines.1),
        ("CPU time, with the daemon's", "% of a core", daemon.0 + machines.0),
    ])
}

/// A process's memory in KiB, and its descriptors.
fn held_by(process: i32) -> io::Result<[f64; 2]> {
    Ok([held_kib(process)?, fs::read_dir(format!("/proc/{process}/fd"))?.count() as f64])
}

fn held_kib(process: i32) -> io::Result<f64> {
    Ok(kib(process, "smaps_rollup", "Private_Dirty:")? + kib(process, "status", "VmPTE:")?)
}

fn kib(process: i32, file: &str, key: &str) -> io::Result<f64> {
    let text = fs::read_to_string(Path::new("/proc").join(process.to_string()).join(file))?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    value.and_then(|it| it.parse().ok()).ok_or_else(|| io::Error::other(format!("no {key}")))
}
