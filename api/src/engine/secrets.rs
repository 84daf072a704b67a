//! Stores secrets, and hands a policy those that it may inject.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use caisson_policy::{HostPattern, Policy, REGISTRY_SECRET_PREFIX, Secret};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::Engine;
use crate::caller::{Caller, SHARED};
use crate::error::{Error, Result};
use crate::model::{NewSecret, SecretInfo};
use crate::store::Store;
use crate::store::secrets::{self, SecretRecord, Source};
use crate::{id, text};

pub(super) const MAX_VALUE: usize = 8192;
const MAX_HOSTS: usize = 256;

pub(crate) struct Secrets {
    pub(super) store: Store,
    /// The registries' credentials of a process that is not the daemon. Its sandboxes end with it,
    /// and its settings must not change what the daemon's sandboxes send.
    own_logins: Option<Mutex<HashMap<String, SecretRecord>>>,
    /// The files that values were read from, and when each had last changed.
    watched: Mutex<HashMap<PathBuf, Option<SystemTime>>>,
    data_version: AtomicI64,
}

impl Secrets {
    pub(super) fn new(store: Store, is_daemon: bool) -> Result<Self> {
        Ok(Self {
            data_version: store.read(secrets::data_version)?.into(),
            own_logins: (!is_daemon).then(Mutex::default),
            watched: Mutex::default(),
            store,
        })
    }

    pub fn put(&self, caller: &Caller, name: &str, new: NewSecret) -> Result<()> {
        id::check_name("a secret", name)?;
        let source = match (new.value, new.file, new.env) {
            (Some(value), None, None) => Source::Value(value),
            (None, Some(path), None) => {
                Source::File(std::path::absolute(path).map_err(Error::invalid)?)
            }
            (None, None, Some(variable)) => Source::Env(variable),
            _ => return Err(Error::invalid("give one of `value`, `file` and `env`")),
        };
        if !matches!(source, Source::Value(_)) {
            caller.require_operator("a secret from the host's files or environment")?;
        }
        if !(1..=MAX_HOSTS).contains(&new.hosts.len()) {
            let message =
                format!("`hosts` must name 1 to {MAX_HOSTS} hosts that may get the secret");
            return Err(Error::invalid(message));
        }
        let parse =
            |host: &String| host.parse().map_err(|error| Error::invalid(error).during("`hosts`"));
        let hosts = new.hosts.iter().map(parse).collect::<Result<_>>()?;
        self.value(&source)?;
        let record = SecretRecord { name: name.into(), hosts, source };
        self.store.write(|db| secrets::put(db, caller.owner(), &record))
    }

    /// Keeps a registry's credential, if `policy` injects it. Every policy that does sends it to the
    /// registry's own host, so none can change what another finds here.
    pub(super) fn put_registry(&self, name: &str, value: &Secret, policy: &Policy) -> Result<()> {
        let Some((host, _)) = policy.injections().find(|(_, secret)| *secret == name) else {
            return Ok(());
        };
        let source = Source::Value(value.expose().into());
        let record = SecretRecord { name: name.into(), hosts: vec![host.clone()], source };
        if let Some(logins) = &self.own_logins {
            logins.lock().insert(name.into(), record);
        } else if self.find(SHARED, name)?.as_ref() != Some(&record) {
            self.store.write(|db| secrets::put(db, SHARED, &record))?;
        }
        Ok(())
    }

    fn find(&self, owner: &str, name: &str) -> Result<Option<SecretRecord>> {
        let owner = if name.starts_with(REGISTRY_SECRET_PREFIX) { SHARED } else { owner };
        match &self.own_logins {
            Some(logins) if owner == SHARED => Ok(logins.lock().get(name).cloned()),
            _ => self.store.read(|db| secrets::get(db, owner, name)),
        }
    }

    pub fn list(&self, owner: &str) -> Result<Vec<SecretInfo>> {
        let describe = |record: SecretRecord| SecretInfo {
            name: record.name,
            hosts: record.hosts.iter().map(HostPattern::to_string).collect(),
            source: match record.source {
                Source::Value(_) => "value".into(),
                Source::File(_) => "file".into(),
                Source::Env(_) => "env".into(),
            },
        };
        Ok(self.store.read(|db| secrets::list(db, owner))?.into_iter().map(describe).collect())
    }

    pub fn remove(&self, owner: &str, name: &str) -> Result<()> {
        let removed = self.store.write(|db| secrets::remove(db, owner, name))?;
        removed.then_some(()).ok_or_else(|| Error::not_found("secret", name))
    }

    /// The value of `owner`'s secret, if it may be sent to `host`.
    pub fn get(&self, owner: &str, name: &str, host: &HostPattern) -> Result<Secret> {
        let record = self.find(owner, name)?.ok_or_else(|| {
            Error::policy(format!(
                "there is no secret {name:?}; add it with `caisson secret set {name} --host {host}`"
            ))
        })?;
        if !record.hosts.iter().any(|bound| bound.covers(host)) {
            let bound: Vec<_> = record.hosts.iter().map(HostPattern::to_string).collect();
            return Err(Error::policy(format!(
                "secret {name:?} is bound to {}, and cannot be sent to {host}",
                bound.join(", ")
            )));
        }
        self.value(&record.source).map_err(|error| error.during(format_args!("secret {name:?}")))
    }

    /// The secrets that `policy` injects, and why any cannot be had. One that is refused for any
    /// of its hosts is left out for all, as the gateway knows secrets by name alone.
    pub fn gather(&self, owner: &str, policy: &Policy) -> (BTreeMap<String, Secret>, Vec<Error>) {
        let (mut found, mut refused) = (BTreeMap::new(), BTreeMap::new());
        let mut seen = HashSet::new();
        for (host, name) in
            policy.injections().filter(|(host, name)| seen.insert((host.to_string(), *name)))
        {
            match self.get(owner, name, host) {
                Ok(secret) => drop(found.insert(name.to_owned(), secret)),
                Err(error) => drop(refused.insert(name, error)),
            }
        }
        found.retain(|name, _| !refused.contains_key(name.as_str()));
        (found, refused.into_values().collect())
    }

    /// Whether another process, or an editor, has changed a secret since the last call.
    pub(super) fn changed_elsewhere(&self) -> bool {
        let version = self.store.read(secrets::data_version);
        let mut changed =
            version.is_ok_and(|now| self.data_version.swap(now, Ordering::Relaxed) != now);
        for (path, seen) in self.watched.lock().iter_mut() {
            changed |= std::mem::replace(seen, modified(path)) != *seen;
        }
        changed
    }

    fn value(&self, source: &Source) -> Result<Secret> {
        let value = match source {
            Source::Value(value) => value.clone(),
            Source::Env(name) => std::env::var_os(name)
                .and_then(|value| value.into_string().ok())
                .ok_or_else(|| Error::invalid(format!("caisson's environment has no {name:?}")))?,
            Source::File(path) => {
                self.watched.lock().entry(path.clone()).or_insert_with(|| modified(path));
                read(path).map_err(|error| Error::invalid(error).during(path.display()))?
            }
        };
        let value = value.trim();
        if value.is_empty() || value.len() > MAX_VALUE || value.contains(char::is_control) {
            return Err(Error::invalid(format!("a secret is one line of 1 to {MAX_VALUE} bytes")));
        }
        Ok(Secret::new(value.into()))
    }
}

impl Engine {
    /// Gives each sandbox that injects secrets their present values.
    pub async fn refresh_secrets(&self) {
        let cells = self.all_cells();
        // A gateway that cannot be told is ended, which its own sandbox reports.
        join_all(cells.iter().filter(|cell| cell.injects()).map(|cell| cell.enforce())).await;
    }
}

fn read(path: &Path) -> Result<String> {
    if !std::fs::metadata(path)?.is_file() {
        return Err(Error::invalid("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(4 * MAX_VALUE as u64).read_to_end(&mut bytes)?;
    text::decode(&bytes)
}

fn modified(path: &Path) -> Option<SystemTime> {
    std::fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}
