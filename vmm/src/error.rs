//! Why the VMM could not do something.

use std::fmt::Display;

use caisson_vmm_protocol::Refusal;

/// A failure, in words for whoever runs the sandbox.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// This host lacks the processor's features that were asked for, or that saved memory needs, or
    /// cannot read that memory's format.
    #[error("{0}")]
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
pub(crate) trait Context<T> {
    /// `action` completes "cannot ...".
    fn to(self, action: &str) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn to(self, action: &str) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("cannot {action}: {error}")))
    }
}
