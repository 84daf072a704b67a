//! Stores secrets, and turns one into the value that a request carries now.
//!
//! It knows nothing of sandboxes. A value leaves only for a host to which its secret is bound, and
//! only the operator may name a file or a variable of this machine. What buys a token or makes a
//! signature never leaves.
//!
//! | module | does |
//! | --- | --- |
//! | `record` | checks a new secret |
//! | `store` | finds the secret that an owner means by a name |
//! | `found`, `sharing` | say where it may go, and in what form |
//! | `renewal` | has one process at a time get a token, from `service` or `program` |
//! | `on_demand` | answers a gateway that asks for a token or a signature |

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod found;
mod on_demand;
mod program;
mod record;
mod renewal;
mod service;
mod sharing;
mod store;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use caisson_catalog::Catalog;
use caisson_catalog::secrets::{self, SecretRecord, Source};
use caisson_model::{Error, NewSecret, Owner, Result, SecretInfo, SecretSharing};
use caisson_policy::{
    Credential, CredentialRequest, DialError, HostPattern, Policy, Revealed, Secret,
};
use caisson_sql::Sql;

pub use crate::record::token_service;
pub use crate::store::Settings;
use crate::store::Store;
pub use crate::value::MAX_VALUE;

#[derive(Clone)]
pub struct Credentials(Arc<Store>);

/// What a gateway is told of the secrets that its policy injects.
#[derive(Default)]
pub struct Gathered {
    /// It must ask for one that has no value.
    pub secrets: BTreeMap<String, Option<Revealed>>,
    /// Those that are the operator's, in a key's sandbox.
    pub shared: BTreeSet<String>,
    /// Why each of the others cannot be had.
    pub refused: Vec<Error>,
}

impl Credentials {
    pub async fn open(catalog: &Catalog, settings: Settings) -> Result<Self> {
        Ok(Self(Store::open(catalog, settings).await?.into()))
    }

    /// Waits for the tokens that are being asked for, so that no new refresh token is lost.
    pub async fn close(&self) {
        self.0.renewals.close().await;
    }

    pub async fn put(&self, owner: &Owner, name: &str, new: NewSecret) -> Result<()> {
        self.0.check_not_configured(owner, name)?;
        let mut record = record::of_new(owner, name, new)?;
        record.sharing = self.0.with_key_ids(record.sharing).await?;
        let owner = owner.clone();
        self.0
            .run(move |store, database| {
                store.values.read(&record.source)?;
                store.change(database, |db| {
                    secrets::take_turn(db)?;
                    let old = secrets::get_locked(db, &store.keyring, &owner, &record.name)?;
                    if let Some(Ok(old)) = old {
                        record.renewal = renewal::carried_over(old, &record.source);
                    }
                    secrets::put(db, &store.keyring, &owner, &record)
                })
            })
            .await
    }

    /// Replaces who may use one of the operator's secrets, and leaves the rest of it as it is.
    pub async fn share(&self, owner: &Owner, name: &str, sharing: SecretSharing) -> Result<()> {
        owner.require_operator(sharing::SHARING)?;
        self.0.check_not_configured(owner, name)?;
        let (owner, name) = (owner.clone(), name.to_owned());
        let (sharing, keyring) = (self.0.with_key_ids(sharing).await?, self.0.keyring.clone());
        let share = move |db: &Sql| {
            secrets::take_turn(db)?;
            let found = secrets::get_locked(db, &keyring, &owner, &name)?;
            let record = found.ok_or_else(|| Error::not_found("secret", &name))??;
            let record = SecretRecord { sharing, ..record };
            sharing::check(&record)?;
            secrets::put(db, &keyring, &owner, &record)
        };
        self.0.run(|store, database| store.change(database, share)).await
    }

    /// Keeps a registry's credential, if `policy` injects it. Every policy that does sends it to the
    /// registry's own host, so none can change what another finds here.
    pub async fn put_registry(&self, name: &str, value: &Secret, policy: &Policy) -> Result<()> {
        // A container registry's login goes to its token service too.
        let hosts =
            policy.injections().filter(|(_, secret)| *secret == name).map(|it| it.0.clone());
        let mut hosts: Vec<_> = hosts.collect();
        hosts.sort_by_key(HostPattern::to_string);
        hosts.dedup();
        if hosts.is_empty() {
            return Ok(());
        }
        let record = SecretRecord::new(name, hosts, Source::Value(value.expose().into()));
        self.0.run(|store, database| store.put_login(database, record)).await
    }

    /// Its own secrets, and those that are shared with it.
    pub async fn list(&self, owner: &Owner) -> Result<Vec<SecretInfo>> {
        let user = self.0.user(owner).await?;
        self.0.run(move |store, database| store.list(database, &user)).await
    }

    pub async fn remove(&self, owner: &Owner, name: &str) -> Result<()> {
        self.0.check_not_configured(owner, name)?;
        let (owner, name) = (owner.clone(), name.to_owned());
        let remove = move |db: &Sql| {
            let removed = secrets::remove(db, &owner, &name)?;
            removed.then_some(()).ok_or_else(|| Error::not_found("secret", &name))
        };
        self.0.run(|store, database| store.change(database, remove)).await
    }

    /// The value of `owner`'s own secret, if it may be sent to `host`.
    pub async fn get(&self, owner: &Owner, name: &str, host: HostPattern) -> Result<Secret> {
        let found = self.0.recall(owner, name).await?;
        let found = found.filter(|it| !it.is_shared).ok_or_else(|| found::missing(name, &host))?;
        found.check_host(&host)?;
        found.check_use(false)?;
        let source = found.record.source.clone();
        let value = self.0.run(move |store, _| store.values.read(&source)).await;
        let value = match value {
            Ok(None) => found.renewer.token().await.map(|token| Secret::new(token.value)),
            other => other.and_then(|value| value.ok_or_else(|| found::missing(name, &host))),
        };
        value.map_err(|error| error.during(format_args!("secret {name:?}")))
    }

    /// A secret that is refused for any of its rules is left out for all, as the gateway knows
    /// secrets by name alone. If the database fails, so does the whole call.
    pub async fn gather(&self, owner: &Owner, policy: &Policy) -> Result<Gathered> {
        let mut uses = BTreeMap::<_, Vec<_>>::new();
        for (host, injection) in policy.injection_forms() {
            let secret = injection.secret().to_owned();
            uses.entry(secret).or_default().push((host.clone(), injection.clone()));
        }
        if uses.is_empty() {
            return Ok(Gathered::default());
        }
        let user = self.0.user(owner).await?;
        self.0
            .run(move |store, database| {
                let mut all = Gathered::default();
                for (name, uses) in &uses {
                    let given = store.find(database, &user, name)?.transpose().and_then(|found| {
                        let found = found.ok_or_else(|| found::missing(name, &uses[0].0))?;
                        uses.iter().try_for_each(|(host, form)| found.check(host, form))?;
                        let value = store
                            .values
                            .read(&found.record.source)
                            .map_err(|it| found.unread(it))?;
                        all.shared.extend(found.is_shared.then(|| name.clone()));
                        Ok(value.map(Revealed))
                    });
                    match given {
                        Ok(value) => drop(all.secrets.insert(name.clone(), value)),
                        Err(error) => all.refused.push(error),
                    }
                }
                for (name, error) in sharing::beside_shared(&uses, &all.shared) {
                    all.refused.extend(all.secrets.remove(name).map(|_| error));
                }
                Ok(all)
            })
            .await
    }

    /// A token or a signature for a gateway that enforces `policy`, and may have been taken over.
    pub async fn supply(
        &self,
        owner: &Owner,
        (policy, tainted): (&Policy, bool),
        asked: &CredentialRequest,
    ) -> Result<Credential, DialError> {
        on_demand::supply(&self.0, owner, (policy, tainted), asked).await
    }

    /// Has the next request look its secret up anew.
    pub fn forget(&self) {
        self.0.forget();
    }

    /// Whether another process or host has changed a secret, or an editor its file, since the last call.
    pub async fn changed_elsewhere(&self) -> Result<bool> {
        self.0.run(Store::changed_elsewhere).await
    }
}
