//! The rows that take turns with Firecracker.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use caisson_guest_tests::{Daemon, World, text, until};
use serde_json::json;

use super::agent::Agent;
use super::firecracker::Vm;
use super::{COMMAND, Host, await_prestart, check, command, serve, start, time_start, usual};
use crate::figures::{Comparison, Round};
use crate::rounds::{FEW_ROUNDS, MANY_ROUNDS, ROUNDS, compare, timed};

const FORKS: usize = 20;
/// For the rows whose rounds are longest.
const FEWEST_ROUNDS: u32 = 3;
/// Writes 32 MiB that are not zeros to the guest's memory.
const WRITE: &str = "cd /dev/shm; [ -e one ] || head -c 1048576 /dev/urandom >one; \
    cat $(yes one | head -n 32) >many";

/// Leaves 128 MiB of the guest's memory in use.
const FILL: &str = "cd /dev/shm; head -c 1048576 /dev/urandom >one; \
    cat $(yes one | head -n 127) >many";

type Measured = io::Result<Vec<Comparison>>;
type Work<'a> = &'a dyn Fn() -> io::Result<Round>;

pub fn create(host: &Host) -> Measured {
    let (peer, (world, daemon)) = (host.peer()?, serve(""));
    let restore = || Ok(timed(|| answering(peer.restore("base")?))?.0);
    let ours = || time_start(&daemon, &usual());
    beside(&world, "restore and command", MANY_ROUNDS, &ours, &restore)
}

pub fn create_unprepared(host: &Host) -> Measured {
    let (peer, (world, daemon)) = (host.peer()?, serve(""));
    let restore = || Ok(timed(|| answering(peer.restore("base")?))?.0);
    let ours = || {
        world.kill_prestarted_vmms();
        // The kernel goes on clearing their namespaces away.
        std::thread::sleep(super::QUIET);
        time_start(&daemon, &usual())
    };
    beside(&world, "with no VMM started ahead", ROUNDS, &ours, &restore)
}

pub fn create_vs_boot(host: &Host) -> Measured {
    let (peer, (world, daemon)) = (host.peer()?, serve(""));
    let boot = || {
        peer.copy("clean-disk", "boot-disk");
        Ok(timed(|| answering(peer.boot("boot-disk", None)?))?.0)
    };
    beside(&world, "our restore, its boot", FEWEST_ROUNDS, &|| time_start(&daemon, &usual()), &boot)
}

pub fn create_pooled(host: &Host) -> Measured {
    let (peer, (world, daemon)) = (host.peer()?, serve("[[pools]]\nsize = 1\n"));
    // Neither side is measured while the pool refills.
    let claim = || {
        let round = time_start(&daemon, &usual());
        await_pool(&daemon);
        round
    };
    let restore = || Ok(timed(|| answering(peer.restore("base")?))?.0);
    await_pool(&daemon);
    beside(&world, "our pool, its restore", MANY_ROUNDS, &claim, &restore)
}

pub fn resume(host: &Host) -> Measured {
    let (peer, (world, daemon)) = (host.peer()?, serve(""));
    peer.copy("base.memory", "suspended.memory");
    let (mut vm, mut agent) = peer.restore("base")?;
    agent.run(&["sh", "-c", FILL])?;
    peer.snapshot(&mut vm, "suspended")?;
    drop(vm);
    let sandbox = start(&daemon, &usual())?;
    sandbox.sh(FILL);
    sandbox.change("suspend");
    let ours = || {
        let (round, ()) = timed(|| command(&sandbox))?;
        sandbox.change("suspend");
        Ok(round)
    };
    let theirs = || Ok(timed(|| answering(peer.restore("suspended")?))?.0);
    beside(&world, "128 MiB in use, to a result", ROUNDS, &ours, &theirs)
}

pub fn snapshot_pause(host: &Host) -> Measured {
    let (peer, (world, daemon)) = (host.peer()?, serve(""));
    let (sandbox, vm) = (start(&daemon, &usual())?, RefCell::new(peer.restore("base")?.0));
    let ours = || {
        sandbox.sh(WRITE);
        let snapshot = sandbox.snapshot(json!({}));
        daemon.call("DELETE", &format!("/snapshots/{}", text(&snapshot["id"])), "").bytes(204);
        let paused = snapshot["paused_us"].as_f64().ok_or(io::ErrorKind::InvalidData)?;
        Ok((paused / 1e3).into())
    };
    let theirs = || {
        let vm = &mut vm.borrow_mut();
        vm.agent(Duration::from_millis(1))?.run(&["sh", "-c", WRITE])?;
        let (round, ()) = timed(|| peer.snapshot(vm, "diff"))?;
        peer.remove("diff").map(|()| round)
    };
    beside(&world, "a diff after 32 MiB", FEW_ROUNDS, &ours, &theirs)
}

pub fn fork(host: &Host) -> Measured {
    let (peer, (world, daemon)) = (host.peer()?, serve(""));
    peer.copy("base", "parent");
    peer.copy("base.memory", "parent.memory");
    let parent = start(&daemon, &usual())?;
    let vm = RefCell::new(answering(peer.restore("parent")?)?);
    let ours = || {
        let (round, forks) = timed(|| {
            let forks = parent.fork(json!({ "count": FORKS }));
            at_once(|index| command(&forks[index])).map(|_| forks)
        })?;
        forks.iter().for_each(|fork| fork.delete());
        Ok(round)
    };
    let theirs = || {
        let forked = timed(|| {
            peer.snapshot(&mut vm.borrow_mut(), "parent")?;
            at_once(|_| answering(peer.restore("parent")?))
        });
        Ok(forked?.0)
    };
    beside(&world, "20 forks and commands", FEWEST_ROUNDS, &ours, &theirs)
}

/// Each side's rounds begin when the daemon is quiet.
fn beside(world: &World, work: &str, rounds: u32, ours: Work, peer: Work) -> Measured {
    let ours = || ours().inspect(|_| await_prestart(world));
    Ok(vec![compare(work, "ms", rounds, ("caisson", &ours), ("Firecracker", peer))?])
}

pub fn answering((vm, mut agent): (Vm, Agent)) -> io::Result<Vm> {
    check(&agent.run(&COMMAND)?).map(|()| vm)
}

fn at_once<T: Send>(work: impl Fn(usize) -> io::Result<T> + Sync) -> io::Result<Vec<T>> {
    let work = &work;
    std::thread::scope(|threads| {
        let running: Vec<_> = (0..FORKS).map(|index| threads.spawn(move || work(index))).collect();
        let panicked = |_| Err(io::Error::other("see the message above"));
        running.into_iter().map(|thread| thread.join().unwrap_or_else(panicked)).collect()
    })
}

fn await_pool(daemon: &Daemon) {
    let bearer = format!("Bearer {}", daemon.token);
    until("the pool to fill", || {
        let reply = daemon.try_send("GET", "/metrics", &[("authorization", &bearer)], b"");
        reply.is_some_and(|it| String::from_utf8_lossy(&it.body).contains("caisson_pool_ready 1\n"))
    });
}
