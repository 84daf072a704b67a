//! An API key, without its token.

use caisson_model::{Ceiling, KeyId, KeyInfo, Quota, Time};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyRecord {
    pub id: KeyId,
    pub name: Option<String>,
    pub quota: Quota,
    pub ceiling: Option<Ceiling>,
    #[serde(default)]
    pub approves: Vec<String>,
    pub created_at: Time,
}

impl From<KeyRecord> for KeyInfo {
    fn from(stored: KeyRecord) -> Self {
        let KeyRecord { id, name, quota, ceiling, approves, created_at } = stored;
        Self { id, name, quota, ceiling, approves, created_at }
    }
}
