//! A sandbox for AI agents. Each task gets root in its own microVM, whose network ends in a
//! gateway that enforces an allowlist and adds credentials that the guest never holds.
//!
//! ```no_run
//! use caisson::{Caisson, Config, NewCommand, NewSandbox};
//!
//! # async fn example() -> caisson::Result<()> {
//! let caisson = Caisson::open(Config::default()).await?;
//! let sandbox = caisson.create(NewSandbox::default()).await?;
//! let result = sandbox.run(NewCommand::shell("uname -r")).await?;
//! print!("{}", result.stdout);
//! caisson.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! [`Caisson`] runs sandboxes in the calling process. [`Daemon`] serves the same calls over HTTP,
//! for sandboxes that outlive their callers. Requests gain fields, so end each with
//! `..Default::default()`.

#![forbid(unsafe_code)]

mod caisson;
mod command;
mod daemon;
mod sandbox;
mod snapshot;

pub use caisson_model::{AwsKeys, GitHubApp, GitHubId, OAuth2Client, SecretSharing};
pub use caisson_model::{
    ByteStream, Code, CommandInfo, Error, Event, Fork, ImageInfo, IssuedKey, KeyInfo, NewBuild,
    NewCommand, NewImage, NewKey, NewSandbox, NewSecret, NewSnapshot, NewVolume, Output, Result,
    SandboxInfo, SandboxState, SnapshotInfo, SnapshotKind, Stream, VolumeInfo, VolumeMount,
};
pub use caisson_policy::PolicySpec;
pub use caisson_service::Config;

pub use crate::caisson::Caisson;
pub use crate::command::Command;
pub use crate::daemon::Daemon;
pub use crate::sandbox::Sandbox;
pub use crate::snapshot::Snapshot;
