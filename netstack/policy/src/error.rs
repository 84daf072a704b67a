//! What is wrong with a policy. It is always the author's to mend.

use std::fmt::Display;

/// A fault in a policy, with where it is and how to mend it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(String);

impl PolicyError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// The same fault, placed: in `allow[2]`, or at `policy.toml:4`.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}
