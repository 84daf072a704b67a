//! Finds the secret that an owner means by a name: its own, or else one that is shared with it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use caisson_catalog::secrets::{self, SecretRecord, Source};
use caisson_catalog::{Catalog, keys};
use caisson_egress::Dialer;
use caisson_keyring::Keyring;
use caisson_model::{ConfiguredSecret, Error, Owner, Result, SecretInfo, SecretSharing};
use caisson_policy::{HostPattern, REGISTRY_SECRET_PREFIX};
use caisson_sql::{Blocking, Database, Pending, Sql};
use parking_lot::Mutex;

use crate::found::Found;
use crate::record;
use crate::renewal::{Renewals, Renewer};
use crate::sharing::{self, EVERY_KEY, MAX_KEYS};
use crate::value::Values;

pub struct Settings {
    pub is_daemon: bool,
    /// Other hosts have the same catalog.
    pub is_fleets: bool,
    /// The way to token services.
    pub dialer: Arc<Dialer>,
    pub configured: BTreeMap<String, ConfiguredSecret>,
}

pub(crate) struct Store {
    pub keyring: Keyring,
    pub values: Values,
    pub renewals: Arc<Renewals>,
    database: Database,
    /// Has the keys. No job of `database` may wait for it.
    records: Database,
    /// The operator's secrets from the configuration, which hide stored ones of their names.
    configured: BTreeMap<String, (SecretRecord, Arc<Renewer>)>,
    /// The registries' credentials of a process that is not the daemon. Its sandboxes end with it,
    /// and its settings must not change what the daemon's sandboxes send.
    own_logins: Option<Mutex<HashMap<String, SecretRecord>>>,
    /// The last version of the secrets that this process knows of.
    version: Mutex<u64>,
    recalled: Mutex<Arc<Recalled>>,
}

/// What was found since the last change.
type Recalled = Mutex<HashMap<(Owner, String), Arc<Found>>>;

/// An owner, with the name by which the configuration may know its key.
pub(crate) struct User {
    owner: Owner,
    key_name: Option<String>,
}

impl User {
    fn is_among(&self, sharing: &SecretSharing) -> bool {
        let is_user = |key: &String| *key == *self.owner || Some(key) == self.key_name.as_ref();
        self.owner.key().is_some() && sharing.keys.iter().any(|it| it == EVERY_KEY || is_user(it))
    }
}

impl Store {
    pub async fn open(catalog: &Catalog, settings: Settings) -> Result<Self> {
        let renewals = Renewals::new(catalog, settings.dialer);
        let configure = |(name, secret): (String, ConfiguredSecret)| {
            let record = record::of_configured(&name, secret);
            let record = record.map_err(|error| error.during(format_args!("[secrets.{name}]")))?;
            let renewer = renewals.of_command(&record, settings.is_fleets);
            Ok((name, (record, renewer)))
        };
        let configured = settings.configured.into_iter().map(configure).collect::<Result<_>>()?;
        Ok(Self {
            keyring: catalog.keyring.clone(),
            values: Values::default(),
            renewals,
            database: catalog.secrets.clone(),
            records: catalog.records.clone(),
            configured,
            own_logins: (!settings.is_daemon).then(Mutex::default),
            version: catalog.secrets.read(secrets::version).await?.into(),
            recalled: Mutex::default(),
        })
    }

    /// Runs `work` on the database's thread, where it may read files too.
    pub fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, Blocking) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let this = self.clone();
        self.database.run(move |database| work(&this, database))
    }

    /// Makes one change, which then does not count as made elsewhere.
    pub fn change(&self, database: Blocking, work: impl FnOnce(&Sql) -> Result<()>) -> Result<()> {
        let version = database.write(|db| work(db).and_then(|()| secrets::version(db)))?;
        self.forget();
        let mut known = self.version.lock();
        if *known + 1 == version {
            *known = version;
        }
        Ok(())
    }

    pub fn changed_elsewhere(&self, database: Blocking) -> Result<bool> {
        let now = database.read(secrets::version)?;
        let changed = std::mem::replace(&mut *self.version.lock(), now) != now;
        if changed {
            self.forget();
        }
        Ok(changed | self.values.have_changed())
    }

    pub fn forget(&self) {
        *self.recalled.lock() = Arc::default();
    }

    pub fn put_login(&self, database: Blocking, record: SecretRecord) -> Result<()> {
        if let Some(logins) = &self.own_logins {
            logins.lock().insert(record.name.clone(), record);
            return Ok(());
        }
        match database.read(|db| secrets::get(db, &self.keyring, &Owner::SHARED, &record.name))? {
            Some(Ok(stored)) if stored == record => Ok(()),
            _ => {
                self.change(database, |db| secrets::put(db, &self.keyring, &Owner::SHARED, &record))
            }
        }
    }

    pub fn check_not_configured(&self, owner: &Owner, name: &str) -> Result<()> {
        if owner.scope().is_none() && self.configured.contains_key(name) {
            let message = format!("secret {name:?} is in the configuration; change it there");
            return Err(Error::conflict(message));
        }
        Ok(())
    }

    pub async fn with_key_ids(&self, mut sharing: SecretSharing) -> Result<SecretSharing> {
        if sharing.keys.is_empty() {
            return Ok(sharing);
        } else if sharing.keys.len() > MAX_KEYS {
            return Err(Error::invalid(format!("`keys` has over {MAX_KEYS} entries; use [\"*\"]")));
        }
        let find_all = move |db: &Sql| {
            for key in &mut sharing.keys {
                let unknown = || Error::invalid(format!("`keys`: there is no key {key:?}"));
                *key = match key.trim() {
                    EVERY_KEY => EVERY_KEY.into(),
                    text if text.contains('\0') => return Err(unknown()),
                    text => keys::find(db, text)?.ok_or_else(unknown)?.into(),
                };
            }
            sharing.keys.sort();
            sharing.keys.dedup();
            Ok(sharing)
        };
        self.records.read(find_all).await
    }

    pub async fn user(&self, owner: &Owner) -> Result<User> {
        let is_asked = self.configured.values().any(|(record, _)| !record.sharing.keys.is_empty());
        let key = match owner.key().filter(|_| is_asked) {
            Some(id) => self.records.read(move |db| keys::get(db, &id)).await?,
            None => None,
        };
        Ok(User { owner: owner.clone(), key_name: key.and_then(|key| key.name) })
    }

    /// The outer error is the database's, and the inner one is this secret's alone.
    pub fn find(
        &self,
        database: Blocking,
        user: &User,
        name: &str,
    ) -> Result<Option<Result<Found>>> {
        let stored =
            |owner: &Owner| database.read(|db| secrets::get(db, &self.keyring, owner, name));
        let own = |owner: &Owner, record: SecretRecord| Found {
            renewer: self.renewals.of_stored(owner, &record),
            record,
            is_shared: user.owner.scope().is_some_and(|key| key != owner),
            forms: None,
        };
        if name.starts_with(REGISTRY_SECRET_PREFIX) {
            let record = match &self.own_logins {
                Some(logins) => logins.lock().get(name).cloned().map(Ok),
                None => stored(&Owner::SHARED)?,
            };
            return Ok(record.map(|record| Ok(own(&Owner::SHARED, record?))));
        }
        if let Some(key) = user.owner.scope()
            && let Some(record) = stored(key)?
        {
            return Ok(Some(record.map(|record| own(key, record))));
        }
        let operator = Owner::operator();
        let found = match self.configured.get(name).cloned() {
            Some((record, renewer)) => {
                Some(Ok(Found { record, renewer, is_shared: user.owner != operator, forms: None }))
            }
            None => stored(&operator)?.map(|record| Ok(own(&operator, record?))),
        };
        if user.owner == operator {
            return Ok(found);
        }
        let shared = found.and_then(Result::ok).filter(|it| user.is_among(&it.record.sharing));
        Ok(shared.map(|it| Ok(Found { forms: Some(sharing::forms(&it.record.sharing)?), ..it })))
    }

    /// The same, and from memory until a secret changes.
    pub async fn recall(self: &Arc<Self>, owner: &Owner, name: &str) -> Result<Option<Arc<Found>>> {
        // What is read before a change goes to the map that the change drops.
        let (recalled, key) = (self.recalled.lock().clone(), (owner.clone(), name.to_owned()));
        if let Some(found) = recalled.lock().get(&key) {
            return Ok(Some(found.clone()));
        }
        let (user, name) = (self.user(owner).await?, name.to_owned());
        let found = self.run(move |store, database| store.find(database, &user, &name)).await?;
        Ok(found
            .transpose()?
            .map(|found| recalled.lock().entry(key).or_insert(found.into()).clone()))
    }

    pub fn list(&self, database: Blocking, user: &User) -> Result<Vec<SecretInfo>> {
        let stored = |owner: &Owner| database.read(|db| secrets::list(db, &self.keyring, owner));
        let by_name = |record: SecretRecord| (record.name.clone(), record);
        let configured = self.configured.values().map(|(record, _)| record.clone());
        let operators = stored(&Owner::operator())?.into_iter().chain(configured);
        let mut all: BTreeMap<_, _> = operators.map(by_name).collect();
        if let Some(key) = user.owner.scope() {
            all.retain(|_, record| user.is_among(&record.sharing));
            all.values_mut().for_each(|record| record.sharing.keys = vec![key.to_string()]);
            all.extend(stored(key)?.into_iter().map(by_name));
        }
        Ok(all.into_values().map(describe).collect())
    }
}

fn describe(record: SecretRecord) -> SecretInfo {
    let source = match record.source {
        Source::Value(_) => "value",
        Source::File(_) => "file",
        Source::Env(_) => "env",
        Source::Oauth2(_) => "oauth2",
        Source::GithubApp(_) => "github_app",
        Source::Aws(_) => "aws",
        Source::Command(_) => "command",
    };
    SecretInfo {
        name: record.name,
        hosts: record.hosts.iter().map(HostPattern::to_string).collect(),
        source: source.into(),
        sharing: Some(record.sharing).filter(|sharing| !sharing.keys.is_empty()),
    }
}
