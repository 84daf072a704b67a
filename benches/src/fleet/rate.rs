//! Lifecycles a second, with stand-in machines, so that only the daemons and their stores work.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;
use std::{env, io, thread};

use caisson_guest_tests::{Daemon, items, until};

use super::client::Client;
use super::costs::Meter;
use super::hosts;
use super::stores::Stores;
use crate::figures::{Comparison, Round};
use crate::machine::cpu_in_folders;
use crate::rounds::{ROUNDS, compare};

const HOSTS: [&str; 3] = ["a", "b", "c"];
const CLIENTS: usize = 48;
/// In one round.
const LIFECYCLES: u32 = 720;

pub fn rate() -> io::Result<Vec<Comparison>> {
    let (stores, program) = (Stores::start()?, env::current_exe()?);
    let fleet = hosts::fleet(&program, HOSTS, &stores);
    let (world, single) = hosts::single(&program);
    for host in &fleet {
        let known = || items(&host.get("/hosts").json(200)).len();
        until("the hosts to know each other", || known() == HOSTS.len());
    }
    let our_clients = clients(&fleet.each_ref().map(|host| &**host));
    let its_clients = clients(&[&single]);
    let daemons = fleet.each_ref().map(|host| host.world.path(""));
    let (our_folders, its_folders) = ([&daemons[..], &stores.folders()].concat(), [world.path("")]);

    let meter = Meter::start(&stores, &daemons, &its_folders)?;
    // What a host does after its answer to a delete is part of the lifecycle.
    let ours = || round(&our_folders, || run(&our_clients).map(|()| stores.await_releases()));
    let comparison = compare(
        "create, command and delete",
        "lifecycles/s",
        ROUNDS,
        ("three hosts, PostgreSQL and S3", &ours),
        ("a single host, SQLite", &|| round(&its_folders, || run(&its_clients))),
    )?;
    let costs = meter.finish(LIFECYCLES * (1 + ROUNDS))?;
    Ok([comparison].into_iter().chain(costs).collect())
}

fn clients<'a>(hosts: &[&'a Daemon]) -> Vec<Client<'a>> {
    hosts.iter().cycle().take(CLIENTS).map(|host| Client::new(host)).collect()
}

/// The rate of `work`, and the load of the programs that run in these folders.
fn round(folders: &[PathBuf], work: impl FnOnce() -> io::Result<()>) -> io::Result<Round> {
    let (cpu, start) = (cpu_in_folders(folders)?, Instant::now());
    work()?;
    let seconds = start.elapsed().as_secs_f64();
    let cpu = cpu_in_folders(folders)?.saturating_sub(cpu).as_secs_f64();
    Ok(Round { value: f64::from(LIFECYCLES) / seconds, cpu: Some(100.0 * cpu / seconds) })
}

fn run(clients: &[Client]) -> io::Result<()> {
    let begun = AtomicU32::new(0);
    let work = |client: &Client| {
        while begun.fetch_add(1, Ordering::Relaxed) < LIFECYCLES {
            client.lifecycle()?;
        }
        Ok(())
    };
    thread::scope(|threads| {
        let running: Vec<_> = clients.iter().map(|it| threads.spawn(move || work(it))).collect();
        let panicked = |_| Err(io::Error::other("see the message above"));
        running.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(panicked))
    })
}
