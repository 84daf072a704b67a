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
mod code;
mod command;
mod config;
mod disk;
pub mod doctor;
pub mod e2b;
mod e2b_tokens;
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
mod other_hosts;
mod patch;
mod paths;
mod peers;
mod placement;
mod policies;
mod rule_secrets;
mod sandbox;
mod sandboxes;
mod secrets;
mod sessions;
mod signing;
mod sites;
mod snapshot;
mod telemetry;
pub mod tls;
pub mod uploads;
mod url_domain;
mod urls;
mod usage;
mod volumes;

pub use approvals::ApprovalChange;
pub use auth::{Authenticator, token_from_environment};
pub use builds::{Build, StartedBuild};
pub use caisson::Caisson;
pub use code::{CodeRun, ContextAction};
pub use command::{Command, Process};
pub use config::{Accel, ApiConfig, Config, E2bConfig};
pub use files::{FileEvent, FileEventKind, Files};
pub use fleet_settings::{FleetSettings, Stores};
pub use idempotency::{Attempt, FirstAttempt, Remembered};
pub use sandbox::{GuestUsage, Sandbox};
pub use signing::is_same_secret;
pub use sites::{Proofs, Site};
pub use snapshot::Snapshot;
pub use url_domain::UrlDomain;
pub use urls::TICKET_PARAMETER;
