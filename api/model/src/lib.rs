//! What callers send and get back: ids, requests, replies and the one error. The HTTP API uses
//! these same shapes as JSON.
//!
//! It does no I/O, and trusts no request before the check that goes with it.

#![forbid(unsafe_code)]

mod approval;
mod build;
mod checks;
mod code;
mod command;
mod disk;
mod error;
mod event;
mod event_text;
mod file;
mod host;
mod id;
mod image;
mod image_config;
pub mod image_source;
mod key;
mod keyed;
mod limits;
mod owner;
mod page;
mod sandbox;
mod secret;
mod session;
mod snapshot;
pub mod text;
mod time;
mod url;
mod usage;
mod volume;
pub mod wire;

pub use approval::{Approval, ApprovalAnswer, ApprovalFilter, ApprovalScope, Decision};
pub use build::{BuildInfo, BuildState, LogPiece, NewBuild};
pub use checks::{check_env, check_labels, check_name, check_seconds, check_stored_env};
pub use code::{CodeError, CodeEvent, CodeResult, ContextInfo, Display, Language, NewCode};
pub use command::{CommandInfo, CommandState, NewCommand, Output, Stream, TerminalSize};
pub use disk::{
    DiskKind, DiskPart, DiskUsage, HostDisk, Prune, Pruned, PrunedItem, PrunedKind, UnknownFile,
};
pub use error::{Cause, Code, Error, Result};
pub use event::{Attribution, Event, EventKind, TraceFilter};
pub use file::{ByteStream, Change, ChangeKind, FileInfo, FileKind};
pub use host::{HostInfo, HostState};
pub use id::{
    ApprovalId, BuildId, CommandId, KeyId, LayerId, MachineId, SandboxId, SnapshotId, UrlId,
    VariablesId, VolumeId, digest, random, random_hex,
};
pub use image::{ImageInfo, ImageState, ImageUpdate, NewImage};
pub use image_config::{Healthcheck, ImageConfig};
pub use key::{Ceiling, IssuedKey, KeyInfo, NewKey, Quota};
pub use keyed::KeyedLock;
pub use limits::{Limits, Pool};
pub use owner::Owner;
pub use page::{ListFilter, Page};
pub use sandbox::{
    EndReason, Fork, NewSandbox, SandboxInfo, SandboxState, SandboxUpdate, Size, Spent,
};
pub use secret::{
    AwsKeys, ConfiguredSecret, GitHubApp, GitHubId, NewSecret, OAuth2Client, SecretCommand,
    SecretInfo, SecretSharing,
};
pub use session::{Session, SignInCode};
pub use snapshot::{NewSnapshot, SnapshotInfo, SnapshotKind, SnapshotUpdate};
pub use time::Time;
pub use url::{NewUrl, UrlInfo};
pub use usage::{OwnerUsage, Usage};
pub use volume::{MAX_VOLUMES, NewVolume, VolumeInfo, VolumeMount, check_volumes};
