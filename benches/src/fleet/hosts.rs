//! Daemons on fresh data folders, alone or as a fleet, with the same settings.

use std::path::Path;

use caisson_guest_tests::{Daemon, Host, HostSetup, World};

use super::stores::Stores;

/// A fleet's default `cpu_model` differs from a single host's, and not every processor has it.
const SETTINGS: &str = "cpu_model = 'host'\n[limits]\nmemory_mib = 131072\n";
/// The product's default. The tests' harness has a longer one.
const LEASE_SECONDS: u64 = 30;

pub fn single(binary: &Path) -> (World, Daemon) {
    let mut world = World::empty();
    world.binary = binary.into();
    world.write("config.toml", SETTINGS);
    let daemon = world.serve();
    (world, daemon)
}

pub fn fleet<const N: usize>(binary: &Path, names: [&str; N], stores: &Stores) -> [Host; N] {
    HostSetup::start_all(names.map(|name| {
        let mut setup = stores.fleet.setup(name);
        setup.world.binary = binary.into();
        let database = stores.fleet.database.tls_url();
        HostSetup { config: SETTINGS.into(), database, lease_seconds: LEASE_SECONDS, ..setup }
    }))
}
