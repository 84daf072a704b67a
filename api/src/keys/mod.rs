//! Scoped API keys: issuing them, recognising their tokens, and revoking them.
//!
//! A token is 256 random bits, so a plain digest keeps it as safe as a slow hash would.

mod ceiling;

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::caller::Caller;
use crate::engine::{Engine, detached};
use crate::error::{Code, Error, Result};
use crate::model::{IssuedKey, KeyInfo, NewKey, Time};
use crate::store::images;
use crate::store::keys::{self, More};
use crate::{Caisson, id};

const MANAGING: &str = "managing keys";

/// For each key that this process has let in, the signal that ends its open requests.
#[derive(Debug, Default)]
pub(crate) struct Admitted(Mutex<HashMap<String, CancellationToken>>);

impl Caisson {
    /// Creates a key for the HTTP API. Its token cannot be had again.
    pub fn create_key(&self, key: NewKey) -> Result<IssuedKey> {
        self.caller.require_operator(MANAGING)?;
        let NewKey { name, quota, ceiling } = key;
        name.iter().try_for_each(|name| id::check_name("a key", name))?;
        let ceiling = ceiling.map(|ceiling| ceiling.tidied(&self.engine.grants)).transpose()?;
        let info = KeyInfo { id: id::new("key")?, name, quota, ceiling, created_at: Time::now() };
        let token = id::hex(&id::random::<32>()?);
        let digest = id::digest(token.as_bytes());
        self.engine.store.write(|db| keys::add(db, &digest, &info))?;
        tracing::info!(key = info.id, "key created");
        Ok(IssuedKey { info, token })
    }

    /// The keys, oldest first.
    pub fn keys(&self) -> Result<Vec<KeyInfo>> {
        self.caller.require_operator(MANAGING)?;
        self.engine.store.read(keys::list)
    }

    /// Revokes the key with this id or name, ends its open requests, and removes its secrets and
    /// images. Its sandboxes lose their network for good, and are suspended. They and its snapshots
    /// stay, for the operator to look at and delete.
    pub async fn revoke_key(&self, key: &str) -> Result<()> {
        self.caller.require_operator(MANAGING)?;
        let engine = self.engine.clone();
        let id = engine.store.write(|db| {
            let id = keys::find(db, key)?.ok_or_else(|| Error::not_found("key", key))?.id;
            for image in images::list(db, &id)? {
                images::remove(db, &id, &image.info.name)?;
            }
            keys::remove(db, &id).map(|()| id)
        })?;
        tracing::info!(key = id, "key revoked");
        engine.layers.note_litter();
        detached(async move {
            let stops = engine.enforce_revocations();
            let wiped = engine.wipe_leftovers();
            join_all(stops?).await;
            wiped
        })
        .await
    }
}

impl Engine {
    /// The holder of the key whose token has this digest.
    pub fn key_holder(&self, digest: &str) -> Result<Caller> {
        // Held across the lookup, so that a revocation cannot slip in before the signal exists.
        let mut admitted = self.admitted.0.lock();
        let key = self.store.read(|db| keys::with_digest(db, digest))?;
        let key =
            key.ok_or_else(|| Error::new(Code::Unauthorized, "the token is wrong or revoked"))?;
        let revoked = admitted.entry(key.id.clone()).or_default().clone();
        Ok(Caller::holding(key, revoked))
    }

    /// Ends the open requests and the network of keys that are revoked, by this process or by
    /// another. Each task that is returned suspends one of their sandboxes.
    pub fn enforce_revocations(&self) -> Result<Vec<JoinHandle<()>>> {
        // A sandbox's key is stored before it is, so the keys must be read after the sandboxes.
        let (cells, mut admitted) = (self.all_cells(), self.admitted.0.lock());
        let live: HashSet<_> = self.store.read(keys::ids)?.into_iter().collect();
        admitted.extract_if(|id, _| !live.contains(id)).for_each(|(_, signal)| signal.cancel());
        drop(admitted);
        Ok(cells.iter().filter_map(|cell| cell.revoke_unless(|key| live.contains(key))).collect())
    }

    /// Refuses, before work is spent on it, what the store would refuse in the end.
    pub fn check_quota(&self, owner: &str, more: More) -> Result<()> {
        self.store.read(|db| keys::check_quota(db, owner, more))
    }
}
