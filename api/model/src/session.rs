//! Signing in to the console.

use serde::{Deserialize, Serialize};

use crate::id::KeyId;
use crate::time::Time;

/// Starts one session, as the key that asked for it.
#[derive(Serialize, Deserialize)]
pub struct SignInCode {
    /// The code itself.
    pub code: String,
    /// When it is too late to use it.
    pub expires_at: Time,
}

/// A browser tab that has signed in.
#[derive(Serialize, Deserialize)]
pub struct Session {
    /// Its bearer token, which has the rights of its key.
    pub token: String,
    /// That key's id. The operator has none.
    pub key: Option<KeyId>,
    /// That key's name.
    pub key_name: Option<String>,
    /// When it ends.
    pub expires_at: Time,
}
