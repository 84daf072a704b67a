//! Who is asking. Every record has an owner, and a caller sees only its own.

use caisson_model::{Ceiling, Owner, Result};
use caisson_policy::{Grants, PolicySpec};
use tokio_util::sync::CancellationToken;

use crate::approver::Approver;
use crate::ceiling;

#[derive(Debug)]
pub struct Caller {
    pub owner: Owner,
    pub ceiling: Option<Ceiling>,
    pub approves: Vec<String>,
    /// Fires when its key is revoked. The operator has none.
    pub revoked: Option<CancellationToken>,
}

impl Caller {
    /// The holder of the daemon's token, or an embedding program.
    pub fn operator() -> Self {
        Self { owner: Owner::operator(), ceiling: None, approves: Vec::new(), revoked: None }
    }

    pub fn approver(&self) -> Approver {
        Approver { owner: self.owner.clone(), approves: self.approves.clone() }
    }

    /// Refuses a policy that this caller may not put in force.
    pub fn check_policy(&self, policy: &PolicySpec, grants: &Grants) -> Result<()> {
        if let Some(what) = policy.needs_operator() {
            self.owner.require_operator(&what)?;
        }
        self.ceiling.iter().try_for_each(|it| ceiling::check(it, policy, grants))
    }
}
