//! This machine's sandboxes, pools and builds.
//!
//! It knows nothing of HTTP, of keys or of other hosts, and trusts its caller to have decided who
//! may do what. It trusts no VMM: what one asks for is judged here again.
//!
//! Each module uses only those before it: `resources`, `vm`, then `images`, `snapshots` and
//! `sandbox`, then `host` and what it does in the background.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod admission;
mod create;
mod fork;
mod host;
pub mod images;
mod janitor;
mod keyed;
mod metrics;
mod pools;
mod pressure;
mod recover;
mod resources;
pub mod sandbox;
mod shutdown;
pub mod snapshots;
mod spares;
mod vm;

pub use create::{Creation, Extras};
pub use fork::Forking;
pub use host::Host;
pub use keyed::KeyedLock;
pub use recover::open;
pub use resources::{HostConfig, Resources, detached};
