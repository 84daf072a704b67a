//! Who is asking. Every record has an owner, and a caller sees only its own.

use crate::error::{Code, Error, Result};

/// Owns what belongs to the host and serves everyone: built-in images, registries' credentials.
pub(crate) const SHARED: &str = "";
const OPERATOR: &str = "operator";

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    owner: String,
}

impl Caller {
    /// The holder of the daemon's token, or an embedding program.
    pub fn operator() -> Self {
        Self { owner: OPERATOR.into() }
    }

    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The one owner whose sandboxes and snapshots this caller sees; the operator sees all.
    pub fn scope(&self) -> Option<&str> {
        Some(self.owner()).filter(|&owner| owner != OPERATOR)
    }

    pub fn sees(&self, owner: &str) -> bool {
        self.scope().is_none_or(|own| own == owner)
    }

    pub fn require_operator(&self, what: &str) -> Result<()> {
        match self.scope() {
            None => Ok(()),
            Some(_) => {
                Err(Error::new(Code::Forbidden, format!("{what} needs the operator's token")))
            }
        }
    }
}
