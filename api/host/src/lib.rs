//! This machine's sandboxes, pools and builds.
//!
//! It knows nothing of HTTP or of keys, and trusts its caller to have decided who may do what. It
//! trusts no VMM: what one asks for is judged here again. In a fleet it keeps this host's lease, and
//! knows other hosts only as rows in the catalog.
//!
//! Each module uses only those before it: `membership`, `resources`, `vm`, then `images`,
//! `snapshots` and `sandbox`, then `host` and what it does in the background.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod admission;
mod bases;
mod builder;
pub mod builds;
mod create;
mod disk;
mod fleet;
mod fork;
mod host;
pub mod images;
mod janitor;
mod lock;
mod membership;
mod metrics;
mod new_images;
mod open;
mod pools;
mod pressure;
mod purge;
mod recover;
mod resources;
pub mod sandbox;
mod shutdown;
pub mod snapshots;
mod spares;
mod vm;
pub mod volumes;

pub use admission::Room;
pub use create::{Creation, Extras};
pub use fork::Forking;
pub use host::Host;
pub use images::DEFAULT_MEMORY_MIB;
pub use lock::Lock;
pub use membership::{FleetConfig, Membership, Peer};
pub use new_images::{Additions, server};
pub use open::open;
pub use recover::stored_record;
pub use resources::{GUESTS_AUTHORITY, HostConfig, Resources, detached};
