//! Who may answer an approval. It is a right of its own, which no key has over its own sandboxes.

use caisson_catalog::keys;
use caisson_model::{Code, Error, Owner, Result};
use caisson_sql::Sql;
use serde::{Deserialize, Serialize};

/// In a key's `approves`, every sandbox but its own.
const ALL: &str = "*";
const MAX_ENTRIES: usize = 1024;

/// A caller, as far as approvals go. Hosts of a fleet pass it on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Approver {
    pub owner: Owner,
    pub approves: Vec<String>,
}

impl Approver {
    /// Whether it sees what the sandboxes of `owner` wait for.
    pub fn sees(&self, owner: &Owner) -> bool {
        self.owner.sees(owner) || self.approves.iter().any(|it| it == ALL || **it == **owner)
    }

    /// Refuses to let it answer for the sandboxes of `owner`.
    pub fn check(&self, owner: &Owner) -> Result<()> {
        if self.sees(owner) && self.owner.scope() != Some(owner) {
            return Ok(());
        }
        let message = "a key cannot answer for its own sandboxes; that needs the operator's token, \
                       or another key with this one in its `approves`";
        Err(Error::new(Code::Forbidden, message))
    }
}

/// A new key's `approves`, with ids for names, so that a later key of the same name is not meant.
pub fn resolved(db: &Sql, approves: &[String]) -> Result<Vec<String>> {
    if approves.len() > MAX_ENTRIES {
        return Err(Error::invalid(format!("`approves` has at most {MAX_ENTRIES} entries")));
    }
    let id = |entry: &String| match entry.trim() {
        ALL => Ok(ALL.to_owned()),
        key => keys::find(db, key)?.map(Into::into).ok_or_else(|| {
            Error::invalid(Error::not_found("key", key).to_string()).during("approves")
        }),
    };
    approves.iter().map(id).collect()
}
