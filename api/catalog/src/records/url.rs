//! A URL of a sandbox.

use caisson_model::{Time, UrlId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UrlRecord {
    pub id: UrlId,
    /// The part of its host name that cannot be guessed.
    pub secret: String,
    pub port: u16,
    pub public: bool,
    pub content_security_policy: bool,
    pub keep_host: bool,
    pub created_at: Time,
    pub expires_at: Option<Time>,
}

impl UrlRecord {
    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| end <= Time::now())
    }
}
