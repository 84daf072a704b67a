//! Why the VMM could not do something.

use std::fmt::Display;

use caisson_vmm_protocol::Refusal;

/// A failure, in words for whoever runs the sandbox.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The memory was saved on a processor, or in a format, that this host cannot run.
    #[error("the snapshot's memory cannot run here: {0}; its disk can still be booted")]
    Incompatible(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { incompatible: matches!(error, Error::Incompatible(_)), message: error.to_string() }
    }
}

/// Names what was being tried when a call failed.
pub(crate) trait Attempt<T> {
    /// `action` completes "cannot ...".
    fn to(self, action: &str) -> Result<T>;
}

impl<T, E: Display> Attempt<T> for Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("cannot {action}: {error}")))
    }
}
