//! Whose a record is.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result};
use crate::id::KeyId;

const OPERATOR: &str = "operator";

/// The operator, an API key, or the host itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Owner(String);

impl Owner {
    /// Has what serves everyone: built-in images, and registries' credentials.
    pub const SHARED: Self = Self(String::new());

    /// The holder of the daemon's token, or an embedding program.
    pub fn operator() -> Self {
        Self(OPERATOR.into())
    }

    /// In a fleet, has the image that is embedded in the binaries with these assets.
    pub fn release(assets: &str) -> Self {
        Self(format!("release_{assets}"))
    }

    /// The key, if it is one.
    pub fn key(&self) -> Option<KeyId> {
        self.0.starts_with(KeyId::PREFIX).then(|| self.0.clone().into())
    }

    /// The one owner whose sandboxes and snapshots this one sees; the operator sees all.
    pub fn scope(&self) -> Option<&Self> {
        Some(self).filter(|owner| owner.0 != OPERATOR)
    }

    /// Whether it sees what `other` has.
    pub fn sees(&self, other: &Self) -> bool {
        self.scope().is_none_or(|own| own == other)
    }

    /// Refuses `what` to anyone but the operator.
    pub fn require_operator(&self, what: &str) -> Result<()> {
        match self.scope() {
            None => Ok(()),
            Some(_) => {
                Err(Error::new(Code::Forbidden, format!("{what} needs the operator's token")))
            }
        }
    }
}

impl From<KeyId> for Owner {
    fn from(key: KeyId) -> Self {
        Self(key.into())
    }
}

impl From<String> for Owner {
    fn from(stored: String) -> Self {
        Self(stored)
    }
}

impl Deref for Owner {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}
