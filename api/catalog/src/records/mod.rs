//! The shapes that are stored as JSON. A later release must read them: only add defaulted fields.
//!
//! They are not the API's shapes, so either can change without the other.

mod build;
mod host;
mod image;
mod key;
mod parts;
mod sandbox;
mod secret;
mod snapshot;
mod url;
mod usage;
mod volume;

pub use build::{BuildRecord, CachedDisk};
pub use host::HostRecord;
pub use image::{BaseRecord, ImageFields, ImageRecord, OwnedPolicy};
pub use key::KeyRecord;
pub use parts::{Account, Accounts, Chains, Ledger, Mounted, Server, Settings, Variables};
pub use sandbox::{
    CommandGrant, E2bState, E2bUrls, Expanded, MachineRecord, RestorePoint, SandboxFields,
    SandboxRecord,
};
pub use secret::{Failure, Renewal, SecretRecord, Source, Token};
pub use snapshot::{SnapshotFields, SnapshotRecord};
pub use url::UrlRecord;
pub use usage::UsageRecord;
pub use volume::{Attachment, VolumeRecord};
