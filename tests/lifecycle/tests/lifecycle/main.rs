//! The daemon's logic, on stand-in machines.

#![allow(clippy::unwrap_used, clippy::panic)]

mod approvals;
mod builds;
mod checkpoints;
mod console;
mod disk;
mod fleet;
mod full_host;
mod model;
mod owners;
mod races;
mod records;
mod registry_logins;
mod restarts;
mod seeds;
mod telemetry;
mod volumes;

use caisson_model::{NewCommand, NewSandbox};
use caisson_policy::PolicySpec;
use caisson_service::{Caisson, Sandbox};
use serde_json::{Value, json};

const HOST: &str = "allowed.test";

async fn create(caisson: &Caisson, body: Value) -> Sandbox {
    caisson.create(serde_json::from_value::<NewSandbox>(body).unwrap()).await.unwrap()
}

/// A sandbox that may reach [`HOST`].
async fn create_online(caisson: &Caisson, name: &str) -> Sandbox {
    create(caisson, json!({ "name": name, "policy": { "allow": [HOST] } })).await
}

fn policy(policy: Value) -> PolicySpec {
    serde_json::from_value(policy).unwrap()
}

async fn stdout(sandbox: &Sandbox, line: &str) -> String {
    sandbox.run(NewCommand::shell(line)).await.unwrap().stdout
}

fn background(line: &str) -> NewCommand {
    NewCommand { background: true, ..NewCommand::shell(line) }
}
