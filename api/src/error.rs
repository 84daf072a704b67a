//! The library's one error: a stable code for programs, and a message for people.

use std::io;

use serde::{Deserialize, Serialize};

/// What each fallible call returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names its cause and, where there is one, the remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
}

/// The kind of an [`Error`]. The HTTP API shows it as a problem's `code`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The request is malformed, or asks for the impossible.
    InvalidRequest,
    /// The policy is malformed, or names a secret or grant that it cannot have.
    InvalidPolicy,
    /// The key is missing, wrong or revoked.
    Unauthorized,
    /// The key may not do this.
    Forbidden,
    /// There is no such thing, or it belongs to someone else.
    NotFound,
    /// The route does not take this method.
    MethodNotAllowed,
    /// The thing's present state rules this out.
    Conflict,
    /// The sandbox's guest has crashed or stopped answering.
    SandboxFailed,
    /// The snapshot's memory cannot run on this host.
    Incompatible,
    /// The output asked for is past its retention.
    Gone,
    /// The request is over a size limit.
    TooLarge,
    /// A layer or an archive is damaged, or is from a newer version.
    Corrupt,
    /// A limit on sandboxes, memory or commands is reached.
    LimitReached,
    /// The host's disk, or the guest's, is full.
    DiskFull,
    /// A registry, or a server in the guest, failed.
    UpstreamFailed,
    /// The host cannot run sandboxes now.
    Unavailable,
    /// Caisson does not do this.
    Unsupported,
    /// A fault of caisson or of its host.
    #[serde(other)]
    Internal,
}

impl Error {
    /// Makes an error.
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    /// The kind of failure.
    pub fn code(&self) -> Code {
        self.code
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    pub(crate) fn policy(message: impl ToString) -> Self {
        Self::new(Code::InvalidPolicy, message)
    }

    pub(crate) fn internal(message: impl ToString) -> Self {
        Self::new(Code::Internal, message)
    }

    pub(crate) fn not_found(what: &str, name: &str) -> Self {
        Self::new(Code::NotFound, format!("{what} {name:?} was not found"))
    }

    /// Says what was being done.
    pub(crate) fn during(self, work: impl std::fmt::Display) -> Self {
        Self { code: self.code, message: format!("{work}: {}", self.message) }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => disk_full(),
            _ => error.downcast().unwrap_or_else(Self::internal),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => disk_full(),
            _ => Self::internal(format!("the data folder's database failed: {error}")),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(format!("a stored record is unreadable: {error}"))
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

fn disk_full() -> Error {
    Error::new(Code::DiskFull, "the data folder's disk is full; delete snapshots or make room")
}
