//! The one interface that each front calls. It decides who may do what: owners, keys, ceilings,
//! names and idempotency. In a fleet it also decides which host serves a call. It knows no client's
//! wire format, and leaves the work to the host.
//!
//! It trusts nothing in a request. A [`Caisson`] stands for one caller, and every handle that it
//! gives acts as that caller.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod approvals;
mod approver;
mod auth;
mod builds;
mod caisson;
mod caller;
mod ceiling;
mod command;
mod config;
pub mod doctor;
pub mod e2b;
mod files;
pub mod fleet;
mod fleet_settings;
mod hosts;
mod idempotency;
mod images;
pub mod join;
mod keys;
mod learn;
mod lookup;
mod open;
mod paths;
mod peers;
mod placement;
mod policies;
mod sandbox;
mod sandboxes;
mod secrets;
mod snapshot;
pub mod tls;
pub mod uploads;
mod volumes;

pub use approvals::ApprovalChange;
pub use auth::{Authenticator, token_from_environment};
pub use builds::{Build, StartedBuild};
pub use caisson::Caisson;
pub use command::{Command, Process};
pub use config::{Accel, ApiConfig, Config, E2bConfig};
pub use files::{FileEvent, FileEventKind, Files};
pub use fleet_settings::{FleetSettings, Stores};
pub use idempotency::{Attempt, FirstAttempt, Remembered};
pub use sandbox::{Sandbox, Usage};
pub use snapshot::Snapshot;
