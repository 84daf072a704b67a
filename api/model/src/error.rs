//! The library's one error: a stable code for programs, and a message for people.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// What each fallible call returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names its cause and, where there is one, the remedy.
#[derive(Debug, Clone)]
pub struct Error {
    code: Code,
    message: String,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// A message, or another error, which is then kept as the source.
pub trait Cause: Into<Box<dyn std::error::Error + Send + Sync>> + Any {}

impl<T: Into<Box<dyn std::error::Error + Send + Sync>> + Any> Cause for T {}

/// The kind of an [`Error`]. The HTTP API shows it as a problem's `code`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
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

/// The cause of an error that another host of the fleet can mend.
#[derive(Debug)]
struct Moved;

impl fmt::Display for Moved {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("the sandbox is moving to another host; try again")
    }
}

impl std::error::Error for Moved {}

impl Error {
    /// Makes an error.
    pub fn new(code: Code, cause: impl Cause) -> Self {
        let is_text = (&cause as &dyn Any).is::<String>() || (&cause as &dyn Any).is::<&str>();
        let cause = cause.into();
        Self { code, message: cause.to_string(), cause: (!is_text).then(|| cause.into()) }
    }

    /// The kind of failure.
    pub fn code(&self) -> Code {
        self.code
    }

    /// An error of [`Code::InvalidRequest`].
    pub fn invalid(cause: impl Cause) -> Self {
        Self::new(Code::InvalidRequest, cause)
    }

    /// An error of [`Code::InvalidPolicy`].
    pub fn policy(cause: impl Cause) -> Self {
        Self::new(Code::InvalidPolicy, cause)
    }

    /// An error of [`Code::Conflict`].
    pub fn conflict(cause: impl Cause) -> Self {
        Self::new(Code::Conflict, cause)
    }

    /// An error of [`Code::Internal`].
    pub fn internal(cause: impl Cause) -> Self {
        Self::new(Code::Internal, cause)
    }

    /// An error of [`Code::NotFound`].
    pub fn not_found(what: &str, name: &str) -> Self {
        Self::new(Code::NotFound, format!("{what} {name:?} was not found"))
    }

    /// An error of [`Code::DiskFull`], for a write that the host's disk refused.
    pub fn disk_full(cause: impl Cause) -> Self {
        Self::new(Code::DiskFull, cause)
            .reworded("the data folder's disk is full; delete snapshots or make room")
    }

    /// An error of [`Code::Unavailable`], for a call that another host of the fleet must take.
    #[doc(hidden)]
    pub fn moved() -> Self {
        Self::new(Code::Unavailable, Moved)
    }

    /// Whether [`Error::moved`] made it.
    #[doc(hidden)]
    pub fn is_moved(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.is::<Moved>())
    }

    /// Says what was being done.
    pub fn during(self, work: impl fmt::Display) -> Self {
        Self { message: format!("{work}: {}", self.message), ..self }
    }

    /// The same failure, in other words.
    pub fn reworded(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&**self.cause.as_ref()?)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::disk_full(error),
            _ => error.downcast().unwrap_or_else(Self::internal),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(error).during("a stored record is unreadable")
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn an_error_keeps_its_cause_through_other_words() {
        let error = Error::from(io::Error::from_raw_os_error(28)).during("saving");
        assert!(error.to_string().starts_with("saving: the data folder's disk is full"));
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        assert_eq!(cause.and_then(io::Error::raw_os_error), Some(28));
        assert!(Error::invalid("only words").source().is_none());
    }
}
