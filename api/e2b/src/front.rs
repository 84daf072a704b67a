//! What the handlers share.

use std::sync::Arc;

use caisson_model::KeyedLock;
use caisson_service::{Authenticator, Caisson};

use crate::memo::Memos;

#[derive(Clone)]
pub struct Front {
    /// The operator's handle. It only finds sandboxes: a request acts with its own key's.
    pub host: Caisson,
    pub authenticator: Authenticator,
    pub memos: Memos,
    /// One call at a time mounts each volume.
    pub volume_turns: Arc<KeyedLock>,
}
