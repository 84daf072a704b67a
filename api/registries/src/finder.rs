//! Puts together each granted tool's registry, and remembers it for a while.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use caisson_egress::Dialer;
use caisson_policy::{Grants, PolicySpec, REGISTRY_SECRET_PREFIX, Registries, Registry, Secret};

use crate::config::RegistryConfig;
use crate::downloads;
use crate::downloads::DiscoveryError;
use crate::error::RegistryError;
use crate::registry_url::RegistryUrl;
use crate::tools::HostTools;

/// How long an answer is used.
const CACHE_TTL: Duration = Duration::from_secs(600);
/// How long a failure is, so that a registry that is down does not delay every sandbox.
const FAILURE_CACHE_TTL: Duration = Duration::from_secs(30);
/// Answers that a cache holds.
const MAX_CACHED: usize = 256;

type IndexesAndDownloads = (Vec<RegistryUrl>, Vec<RegistryUrl>);

/// Finds registries. One serves all sandboxes.
pub struct Finder {
    config: RegistryConfig,
    dialer: Arc<Dialer>,
    tools: HostTools,
    /// By tool, and its default registry.
    indexes: Cache<(String, Vec<String>), IndexesAndDownloads, String>,
    /// By index, and the package that it was asked about.
    downloads: Cache<(url::Url, Option<String>), Vec<RegistryUrl>, DiscoveryError>,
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
        let tools = HostTools(environment.into_iter().map(|(k, v)| (k.into(), v.into())).collect());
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
                let has_secret = spec.grants.iter().any(|grant| {
                    grant.secret.is_some() && grants.registry_of(grant) == Ok(Some(tool))
                });
                for (position, index) in indexes.iter().enumerate() {
                    match self.downloads(tool, index, package).await {
                        Ok(more) => downloads.extend(more),
                        // Only the sandbox's own requests carry a grant's secret, to the first index.
                        Err(it) if it.may_need_login && has_secret && position == 0 => {}
                        Err(DiscoveryError { why, .. }) => found.warnings.push(format!(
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
    ) -> Result<IndexesAndDownloads, RegistryError> {
        let index_count =
            |urls: usize| if grants.has_only_indexes(tool) { urls } else { urls.min(1) };
        if let Some(mut indexes) = self.config.entries(tool, grants) {
            let downloads = indexes.split_off(index_count(indexes.len()));
            return Ok((indexes, downloads));
        }
        let default = grants.default_registry(tool);
        let (default_indexes, default_downloads) = default.split_at(index_count(default.len()));
        let ask = async {
            let urls = self.tools.indexes(tool, default_indexes).await?;
            let entries: Vec<_> = urls.iter().map(|url| parse_reachable(url)).collect();
            // apt can do without any one archive. No other tool can without its main index.
            let has_usable_archive =
                grants.has_only_indexes(tool) && entries.iter().any(Result::is_ok);
            match entries.first() {
                None => Err(format!("the host has no {tool} that names one")),
                Some(Err(why)) if !has_usable_archive => {
                    Err(format!("the host's own cannot be used ({why})"))
                }
                Some(_) => {
                    // A host that uses a mirror does not get the default's download hosts.
                    let main = urls[0].trim_end_matches('/');
                    let is_default =
                        default.first().is_some_and(|it| it.trim_end_matches('/') == main);
                    let downloads = if is_default { default_downloads } else { &[] };
                    let downloads = downloads.iter().flat_map(|url| parse_reachable(url)).collect();
                    Ok((entries.into_iter().flatten().collect(), downloads))
                }
            }
        };
        let found = self.indexes.get((tool.to_owned(), default.to_vec()), ask).await;
        found.map_err(|why| RegistryError::NotFound { tool: tool.to_owned(), why })
    }

    async fn downloads(
        &self,
        tool: &str,
        index: &RegistryUrl,
        package: Option<&String>,
    ) -> Result<Vec<RegistryUrl>, DiscoveryError> {
        let ask = async {
            let entries =
                downloads::discover(&self.dialer, tool, index, package.map(String::as_str)).await?;
            entries.iter().map(|entry| Ok(parse_reachable(entry.url.as_str())?)).collect()
        };
        self.downloads.get((index.url.clone(), package.cloned()), ask).await
    }
}

fn parse_reachable(url: &str) -> Result<RegistryUrl, String> {
    let entry = RegistryUrl::parse(url)?;
    entry.site("").0.check().map_err(|error| error.to_string())?;
    Ok(entry)
}

impl Found {
    fn add(&mut self, tool: &str, indexes: &[RegistryUrl], downloads: &[RegistryUrl]) {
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

type Slot<T, E> = Arc<tokio::sync::Mutex<Option<(Instant, Result<T, E>)>>>;

/// Those who want one answer at once wait for one asking; other answers do not wait for it.
struct Cache<K, T, E>(Mutex<HashMap<K, Slot<T, E>>>);

impl<K: Hash + Eq, T: Clone, E: Clone> Cache<K, T, E> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get(&self, key: K, ask: impl Future<Output = Result<T, E>>) -> Result<T, E> {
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
        let ttl = if answer.is_ok() { CACHE_TTL } else { FAILURE_CACHE_TTL };
        *slot = Some((Instant::now() + ttl, answer.clone()));
        answer
    }
}
