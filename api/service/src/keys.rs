//! Scoped API keys: issuing them, recognising their tokens, and revoking them.
//!
//! A token is 256 random bits, so a plain digest keeps it as safe as a slow hash would.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::records::KeyRecord;
use caisson_catalog::{build_cache, builds, images, keys, replies, volumes};
use caisson_host::Host;
use caisson_host::sandbox::LiveSandbox;
use caisson_model::{
    Code, Error, IssuedKey, KeyId, KeyInfo, NewKey, Owner, Result, Time, check_name, digest,
    random_hex,
};
use caisson_sql::Sql;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::caisson::Caisson;
use crate::caller::Caller;
use crate::peers::Change;
use crate::{approver, ceiling};

const MANAGING: &str = "managing keys";
/// How often to look for keys that another process has revoked.
const RECHECK: Duration = Duration::from_secs(2);

type Admitted = Arc<Mutex<HashMap<KeyId, CancellationToken>>>;

impl Caisson {
    /// Creates a key for the HTTP API. Its token cannot be had again.
    pub async fn create_key(&self, new: NewKey) -> Result<IssuedKey> {
        let NewKey { name, quota, ceiling, approves } = new;
        self.owner().require_operator(MANAGING)?;
        if let Some(id) = self.made_before().first().cloned().map(KeyId::from) {
            let find =
                move |db: &Sql| keys::get(db, &id)?.ok_or_else(|| Error::not_found("key", &id));
            return Ok(IssuedKey {
                info: self.records().read(find).await?.into(),
                token: String::new(),
            });
        }
        name.iter().try_for_each(|name| check_name("a key", name))?;
        let ceiling = ceiling.map(|it| ceiling::tidied(it, &self.shared.grants)).transpose()?;
        let mut key = KeyRecord {
            id: KeyId::random()?,
            name,
            quota,
            ceiling,
            approves,
            created_at: Time::now(),
        };
        let token = random_hex::<32>()?;
        let (digest, receipt) = (digest(token.as_bytes()), self.receipt());
        let add = move |db: &Sql| {
            key.approves = approver::resolved(db, &key.approves)?;
            keys::add(db, &digest, &key)?;
            replies::put_made(db, &receipt, &[&key.id]).map(|()| key)
        };
        let info = KeyInfo::from(self.records().write(add).await?);
        tracing::info!(key = %info.id, "key created");
        Ok(IssuedKey { info, token })
    }

    /// The keys, oldest first.
    pub async fn keys(&self) -> Result<Vec<KeyInfo>> {
        self.owner().require_operator(MANAGING)?;
        Ok(self.records().read(keys::list).await?.into_iter().map(Into::into).collect())
    }

    /// Revokes the key with this id or name, ends its open requests, and removes its secrets,
    /// images and volumes. Its sandboxes lose their network for good, and are suspended. They and its snapshots
    /// stay, for the operator to look at and delete.
    ///
    /// One transaction decides it. The rest follows from the key's absence, so the next start does
    /// what a crash has left undone.
    pub async fn revoke_key(&self, key: &str) -> Result<()> {
        self.owner().require_operator(MANAGING)?;
        let key = key.to_owned();
        let remove = move |db: &Sql| {
            let id = keys::find(db, &key)?.ok_or_else(|| Error::not_found("key", &key))?;
            keys::lock(db, &id)?;
            let owner = Owner::from(id.clone());
            for image in images::list(db, &owner)? {
                images::remove(db, &owner, &image.info.name)?;
            }
            builds::remove_all(db, &owner)?;
            build_cache::trim(db, &owner, 0)?;
            volumes::remove_all(db, &owner)?;
            keys::remove(db, &id).map(|()| id)
        };
        self.detach(async |this| {
            let (id, host) = (this.records().write(remove).await?, this.host());
            tracing::info!(key = %id, "key revoked");
            host.resources.layers.note_garbage();
            let enforced = enforce_revocations(host, &this.shared.admitted);
            let (stops, ()) = tokio::join!(enforced, this.announce(Change::Keys));
            let wiped = host.resources.catalog.wipe_leftovers().await;
            join_all(stops?).await;
            wiped
        })
        .await
    }

    /// The handle of whoever holds the key whose token has this digest.
    pub async fn key_holder(&self, digest: &str) -> Result<Self> {
        let digest = digest.to_owned();
        self.holder(move |db| keys::with_digest(db, &digest)).await
    }

    /// The handle of this owner, for whom a signature has vouched.
    pub(crate) async fn as_owner(&self, owner: &Owner) -> Result<Self> {
        match owner.key() {
            Some(id) => self.holder(move |db| keys::get(db, &id)).await,
            None => Ok(Self { caller: Caller::operator().into(), ..self.clone() }),
        }
    }

    async fn holder(
        &self,
        find: impl FnOnce(&Sql) -> Result<Option<KeyRecord>> + Send + 'static,
    ) -> Result<Self> {
        let admitted = self.shared.admitted.clone();
        // On SQLite's one thread, no revocation can slip in before the signal exists. In a fleet,
        // the next look for revoked keys finds one that has.
        let admit = move |db: &Sql| {
            let wrong = || Error::new(Code::Unauthorized, "the token is wrong or revoked");
            let KeyRecord { id, ceiling, approves, .. } = find(db)?.ok_or_else(wrong)?;
            let revoked = Some(admitted.lock().entry(id.clone()).or_default().clone());
            Ok(Caller { owner: id.into(), ceiling, approves, revoked })
        };
        Ok(Self { caller: self.records().read(admit).await?.into(), ..self.clone() })
    }
}

pub async fn watch_revocations(host: Arc<Host>, admitted: Admitted) {
    loop {
        tokio::time::sleep(RECHECK).await;
        match enforce_revocations(&host, &admitted).await {
            // The loop that renews the lease tells of an outage.
            Err(error) if error.code() != Code::Unavailable => {
                tracing::warn!(%error, "cannot look for revoked keys");
            }
            _ => {}
        }
    }
}

/// Ends the open requests and the network of keys that are revoked, by this process or by another.
/// Each task that is returned suspends one of their sandboxes.
pub async fn enforce_revocations(host: &Host, admitted: &Admitted) -> Result<Vec<JoinHandle<()>>> {
    // A sandbox's key is stored before it is, so the keys must be read after the sandboxes.
    let (mut sandboxes, admitted) = (host.sandboxes.all(), admitted.clone());
    let cancel = move |db: &Sql| {
        let earlier: HashSet<_> = admitted.lock().keys().cloned().collect();
        let live: HashSet<_> = keys::ids(db)?.into_iter().collect();
        let is_revoked = |id: &KeyId, _: &mut _| earlier.contains(id) && !live.contains(id);
        admitted.lock().extract_if(is_revoked).for_each(|(_, it)| it.cancel());
        Ok(live)
    };
    let live = host.resources.records().read(cancel).await?;
    sandboxes.retain(|sandbox| sandbox.owner.key().is_some_and(|key| !live.contains(&key)));
    let revoke = async |sandbox: Arc<LiveSandbox>| {
        sandbox.revoke().await.then(|| {
            tokio::spawn(async move {
                if let Err(error) = sandbox.stop().await {
                    tracing::warn!(sandbox = %sandbox.id, %error, "cannot suspend a revoked key's sandbox");
                }
            })
        })
    };
    let revoked: Vec<_> = sandboxes.into_iter().map(revoke).collect();
    Ok(join_all(revoked).await.into_iter().flatten().collect())
}
