//! Who is asking. Every record has an owner, and a caller sees only its own.

use caisson_policy::{Grants, PolicySpec};
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, Result};
use crate::model::{Ceiling, KeyInfo};

/// Owns what belongs to the host and serves everyone: built-in images, registries' credentials.
pub(crate) const SHARED: &str = "";
const OPERATOR: &str = "operator";

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    owner: String,
    ceiling: Option<Ceiling>,
    revoked: Option<CancellationToken>,
}

impl Caller {
    /// The holder of the daemon's token, or an embedding program.
    pub fn operator() -> Self {
        Self { owner: OPERATOR.into(), ceiling: None, revoked: None }
    }

    /// The holder of a scoped key.
    pub fn holding(key: KeyInfo, revoked: CancellationToken) -> Self {
        Self { owner: key.id, ceiling: key.ceiling, revoked: Some(revoked) }
    }

    /// Fires when this caller's key is revoked. The operator has none.
    pub fn revoked(&self) -> Option<&CancellationToken> {
        self.revoked.as_ref()
    }

    /// Refuses a policy that this caller may not put in force.
    pub fn check_policy(&self, policy: &PolicySpec, grants: &Grants) -> Result<()> {
        if let Some(what) = policy.needs_operator() {
            self.require_operator(&what)?;
        }
        self.ceiling.iter().try_for_each(|ceiling| ceiling.check(policy, grants))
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
