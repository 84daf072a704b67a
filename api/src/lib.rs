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
//! for sandboxes that outlive their callers.

#![forbid(unsafe_code)]

mod assets;
mod audit;
mod caisson;
mod caller;
#[doc(hidden)]
pub mod cli;
mod config;
#[cfg(test)]
mod contracts;
mod e2b;
mod engine;
mod error;
mod files;
mod http;
mod id;
mod image;
mod keyed;
mod keys;
mod machine;
mod model;
mod sandbox;
mod snapshot;
mod store;
mod text;

pub use caisson_egress::UpstreamConfig;
pub use caisson_launch::{Accel, JailConfig};
pub use caisson_policy::{
    Explanation, Facts, GrantSpec, HostPattern, Learned, Mode, PolicySpec, RuleSpec, Verdict,
};
pub use caisson_registries::RegistryConfig;
pub use caisson_vmm_protocol::CpuModel;

pub use crate::caisson::Caisson;
pub use crate::config::{ApiConfig, Config, Limits, Pool};
pub use crate::e2b::E2bConfig;
pub use crate::error::{Code, Error, Result};
pub use crate::files::Files;
pub use crate::http::Daemon;
pub use crate::machine::ByteStream;
pub use crate::model::*;
pub use crate::sandbox::{Command, FileOptions, Sandbox};
pub use crate::snapshot::Snapshot;
