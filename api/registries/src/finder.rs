//! Puts together each granted tool's registry, and remembers it for a while.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use caisson_egress::Dialer;
use caisson_policy::{Grants, PolicySpec, REGISTRY_SECRET_PREFIX, Registries, Registry, Secret};

use crate::entry::Entry;
use crate::tools::Tools;
use crate::{RegistryConfig, RegistryError, downloads};

/// How long an answer is used.
const FRESH: Duration = Duration::from_secs(600);
/// How long a failure is, so that a registry that is down does not delay every sandbox.
const FRESH_FAILURE: Duration = Duration::from_secs(30);
/// Answers that a cache holds.
const MAX_CACHED: usize = 256;

/// Finds registries. One serves all sandboxes.
pub struct Finder {
    config: RegistryConfig,
    dialer: Arc<Dialer>,
    tools: Tools,
    /// By tool.
    indexes: Cache<String>,
    /// By index, and the package that it was asked about.
    downloads: Cache<(url::Url, Option<String>)>,
}

/// What a policy's grants need from this host.
#[derive(Debug, Default)]
pub struct Found {
    /// What to expand them with.
    pub registries: Registries,
    /// The credentials of configured URLs, under the names that the expanded rules inject.
    pub secrets: BTreeMap<String, Secret>,
    /// Each index that did not say where its files are. Its grant works only as far as it has them
    /// itself, so show these to the operator.
    pub warnings: Vec<String>,
}

impl Finder {
    /// A finder for `config`, which falls back on the tools and variables of this process.
    pub fn new(config: RegistryConfig, dialer: Arc<Dialer>) -> Self {
        Self::with_environment(config, dialer, std::env::vars_os())
    }

    /// The same, with these variables in place of the process's.
    pub fn with_environment(
        config: RegistryConfig,
        dialer: Arc<Dialer>,
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let tools = Tools(environment.into_iter().map(|(k, v)| (k.into(), v.into())).collect());
        Self { config, dialer, tools, indexes: Cache::new(), downloads: Cache::new() }
    }

    /// The registries of the tools that `spec` grants, and of no other.
    pub async fn find(&self, spec: &PolicySpec, grants: &Grants) -> Result<Found, RegistryError> {
        let mut wanted = BTreeMap::new();
        for (index, grant) in spec.grants.iter().enumerate() {
            let tool =
                grants.registry_of(grant).map_err(|error| RegistryError::Grant { index, error })?;
            // It goes into a URL, and has not been checked yet.
            let plain = |name: &&String| {
                name.starts_with(|it: char| it.is_ascii_alphanumeric())
                    && name.len() <= 100
                    && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
            };
            let package = grant.packages.iter().flatten().find(plain);
            wanted.extend(tool.map(|tool| (tool, package.filter(|_| tool == "pip"))));
        }
        let mut found = Found::default();
        for (tool, package) in wanted {
            // A mistyped key must not send a guest to the public registry instead.
            self.config.check(grants)?;
            let (indexes, mut downloads) = self.configured(tool, grants).await?;
            if downloads.is_empty() {
                for index in &indexes {
                    match self.downloads(tool, index, package).await {
                        Ok(more) => downloads.extend(more),
                        Err(why) => found.warnings.push(format!(
                            "{} did not say where its files are: {why}; name their host after it, \
                             in {tool} = [\"{0}\", \"https://HOST/\"] under [registries]",
                            index.url
                        )),
                    }
                }
            }
            found.add(tool, &indexes, &downloads);
        }
        Ok(found)
    }

    /// The indexes of `tool`, and such download hosts as are configured.
    async fn configured(
        &self,
        tool: &str,
        grants: &Grants,
    ) -> Result<(Vec<Entry>, Vec<Entry>), RegistryError> {
        if let Some(mut indexes) = self.config.entries(tool, grants) {
            let count = if grants.has_only_indexes(tool) { indexes.len() } else { 1 };
            let downloads = indexes.split_off(count);
            return Ok((indexes, downloads));
        }
        let ask = async {
            let urls = self.tools.indexes(tool).await;
            let entries: Vec<_> = urls.iter().map(|url| usable(url)).collect();
            // apt can do without any one archive. No other tool can without its main index.
            let spare = grants.has_only_indexes(tool) && entries.iter().any(Result::is_ok);
            match entries.first() {
                None => Err(format!("the host has no {tool} that names one")),
                Some(Err(why)) if !spare => Err(format!("the host's own cannot be used ({why})")),
                Some(_) => Ok(entries.into_iter().flatten().collect()),
            }
        };
        let indexes = self.indexes.get(tool.to_owned(), ask).await;
        let indexes =
            indexes.map_err(|why| RegistryError::NotFound { tool: tool.to_owned(), why })?;
        Ok((indexes, Vec::new()))
    }

    async fn downloads(&self, tool: &str, index: &Entry, package: Option<&String>) -> Answer {
        let ask = async {
            let entries =
                downloads::of(&self.dialer, tool, index, package.map(String::as_str)).await?;
            entries.iter().map(|entry| usable(entry.url.as_str())).collect()
        };
        self.downloads.get((index.url.clone(), package.cloned()), ask).await
    }
}

fn usable(url: &str) -> Result<Entry, String> {
    let entry = Entry::parse(url)?;
    entry.site("").0.check().map_err(|error| error.to_string())?;
    Ok(entry)
}

impl Found {
    fn add(&mut self, tool: &str, indexes: &[Entry], downloads: &[Entry]) {
        let sites = indexes.iter().chain(downloads).enumerate().map(|(position, entry)| {
            let name =
                format!("{REGISTRY_SECRET_PREFIX}{tool}:{position}:{}", entry.url.authority());
            let (site, secret) = entry.site(&name);
            self.secrets.extend(secret.map(|secret| (name, secret)));
            site
        });
        let mut indexes_first: Vec<_> = sites.collect();
        let downloads = indexes_first.split_off(indexes.len());
        self.registries.insert(tool.to_owned(), Registry { indexes: indexes_first, downloads });
    }
}

type Answer = Result<Vec<Entry>, String>;
type Slot = Arc<tokio::sync::Mutex<Option<(Instant, Answer)>>>;

/// Those who want one answer at once wait for one asking; other answers do not wait for it.
struct Cache<K>(Mutex<HashMap<K, Slot>>);

impl<K: Hash + Eq> Cache<K> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get(&self, key: K, ask: impl Future<Output = Answer>) -> Answer {
        let slot = {
            let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if slots.len() >= MAX_CACHED && !slots.contains_key(&key) {
                slots.clear();
            }
            Arc::clone(slots.entry(key).or_default())
        };
        let mut slot = slot.lock().await;
        if let Some((_, answer)) = slot.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return answer.clone();
        }
        let answer = ask.await;
        let fresh = if answer.is_ok() { FRESH } else { FRESH_FAILURE };
        *slot = Some((Instant::now() + fresh, answer.clone()));
        answer
    }
}
