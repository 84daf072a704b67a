//! One host of a fleet.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use serde_json::Value;

use crate::{Daemon, Ran, World, items};

/// All that a host starts with.
#[allow(missing_docs, reason = "the others are as in `[fleet]`")]
pub struct HostSetup {
    /// Has its data folder.
    pub world: World,
    /// Its configuration, less `[fleet]`.
    pub config: String,
    /// Those that lead to the bucket, and any more.
    pub variables: Vec<(String, String)>,
    /// The content of its key file.
    pub key: String,
    /// The operator's token.
    pub token: String,
    pub name: String,
    pub database: String,
    pub bucket: String,
    pub advertise: String,
    pub lease_seconds: u64,
}

/// A running host, which is killed when this is dropped. Its folder is then deleted.
pub struct Host {
    daemon: Daemon,
    /// Has its data folder.
    pub world: World,
    /// Its name in the fleet.
    pub name: String,
}

impl HostSetup {
    /// Writes its configuration, and gives the command to which `serve` is added.
    pub fn command(&self) -> Command {
        let Self { world, config, name, database, bucket, advertise, lease_seconds, .. } = self;
        let key_file = world.write("fleet.key", &self.key);
        let fleet = format!(
            "[fleet]\nname = '{name}'\ndatabase = '{database}'\nbucket = '{bucket}'\n\
             key_file = {key_file:?}\nadvertise = '{advertise}'\nlease_seconds = {lease_seconds}\n"
        );
        world.write("config.toml", format!("{config}\n{fleet}"));
        let mut command = world.command(&[]);
        command.envs(self.variables.clone()).env("CAISSON_TOKEN", &self.token);
        command
    }

    /// Starts it, and waits only until it listens.
    pub fn spawn(self) -> Host {
        let daemon = Daemon::spawn(&self.world, &mut self.command());
        Host { daemon, world: self.world, name: self.name }
    }

    /// Starts these together, and waits until all are healthy.
    pub fn start_all<const N: usize>(setups: [Self; N]) -> [Host; N] {
        let hosts = setups.map(Self::spawn);
        hosts.iter().for_each(|host| host.await_health());
        hosts
    }
}

impl Host {
    /// What this host lists for `other`, or null.
    #[track_caller]
    pub fn view_of(&self, other: &str) -> Value {
        let hosts = items(&self.get("/hosts").json(200));
        hosts.into_iter().find(|host| host["name"] == other).unwrap_or_default()
    }

    /// The binary as a client of this host, with these arguments.
    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.command(arguments);
        command.env_remove("CAISSON_CONFIG").env_remove("CAISSON_DATA_DIR");
        command.env("CAISSON_URL", &self.url).env("CAISSON_TOKEN", &self.token);
        command
    }

    /// Runs that client to its end.
    pub fn cli(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.client(arguments), b"")
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.daemon
    }
}

impl Deref for Host {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}
