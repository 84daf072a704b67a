//! The operator's settings: `--config`, or what an embedding program sets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use caisson_egress::UpstreamConfig;
use caisson_folder::Folder;
pub use caisson_launch::Accel;
use caisson_launch::JailConfig;
use caisson_machine::Platform;
use caisson_model::{ConfiguredSecret, Error, Limits, Pool, Result, text};
use caisson_policy::{Grants, PolicySpec};
use caisson_registries::RegistryConfig;
use caisson_vmm_protocol::CpuModel;
use serde::Deserialize;

use crate::fleet_settings::FleetSettings;

/// How caisson runs on this host. Every field has a default.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where records, layers, secrets and the CA live. See [`Config::data_dir`].
    pub data_dir: Option<PathBuf>,
    /// Whether VMMs run on this host's KVM or on an emulated host.
    pub accel: Accel,
    /// The processor features that a guest gets when it boots.
    pub cpu_model: CpuModel,
    /// The layers of the jail that the host must give.
    pub jail: JailConfig,
    /// How the host reaches upstreams.
    pub upstream: UpstreamConfig,
    /// What each grant means here.
    pub registries: RegistryConfig,
    /// A folder of further grants; `grants` in the data folder by default.
    pub grants_dir: Option<PathBuf>,
    /// Secrets that programs of this host print.
    pub secrets: BTreeMap<String, ConfiguredSecret>,
    /// Sandboxes to keep ready.
    pub pools: Vec<Pool>,
    /// What the host gives at most.
    pub limits: Limits,
    /// How the daemon protects its API.
    pub api: ApiConfig,
    /// What sandboxes get that are made through E2B's API.
    pub e2b: E2bConfig,
    /// A file of keys, under which secrets and the CA are stored.
    pub key_file: Option<PathBuf>,
    /// Makes the daemon one host of a fleet.
    pub fleet: Option<FleetSettings>,
    /// The audit's server, which then takes the place of every upstream.
    #[doc(hidden)]
    #[serde(skip)]
    pub stand_in: Option<caisson_egress::StandIn>,
    /// A test's machines, which then take the place of every VMM.
    #[doc(hidden)]
    #[serde(skip)]
    pub platform: Option<Arc<dyn Platform>>,
    /// Where a test's spans go, in place of the environment's collector.
    #[doc(hidden)]
    #[serde(skip)]
    pub telemetry: Option<caisson_telemetry::Telemetry>,
}

/// How the daemon protects its API.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApiConfig {
    /// Serves HTTPS with the certificate chain in this PEM file.
    pub tls_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM.
    pub tls_key: Option<PathBuf>,
    /// Permits listening beyond loopback without TLS.
    pub allow_plain_http: bool,
    /// The domain under which each URL of a sandbox has its host name; `localhost` by default. Behind
    /// a proxy, give its scheme and any port too.
    pub url_domain: Option<String>,
}

/// The `[e2b]` table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct E2bConfig {
    /// What stands for "the internet", which E2B's sandboxes reach by default. Nothing, until set.
    pub default_policy: PolicySpec,
    /// False lets the pages behind `get_host` load from, and send to, any site. True by default.
    pub content_security_policy: Option<bool>,
}

impl Config {
    /// Reads a TOML file. Paths in it are relative to its folder.
    pub fn load(path: &Path) -> Result<Self> {
        let shown = path.display();
        let bytes = std::fs::read(path)
            .map_err(|error| Error::invalid(format!("cannot read {shown}: {error}")))?;
        let source = text::decode(&bytes).map_err(|error| error.during(&shown))?;
        let mut config: Self = toml::from_str(&source).map_err(|error| {
            let before = error.span().and_then(|span| source.get(..span.start)).unwrap_or("");
            let line = before.matches('\n').count() + 1;
            Error::invalid(format!("{shown}:{line}: {}", text::suggest(error.message())))
        })?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let paths = config.upstream.ca_files.iter_mut();
        let paths = paths.chain(&mut config.api.tls_cert).chain(&mut config.api.tls_key);
        let fleets = config.fleet.iter_mut().flat_map(|fleet| &mut fleet.key_file);
        let paths = paths.chain(&mut config.key_file).chain(fleets);
        for path in paths.chain(&mut config.data_dir).chain(&mut config.grants_dir) {
            *path = folder.join(&path);
        }
        for program in config.secrets.values_mut().filter_map(|it| it.command.argv.first_mut()) {
            if program.contains('/') {
                *program = folder.join(&program).to_string_lossy().into();
            }
        }
        // Memory can only move to a processor that has all the guest's features.
        let names_model =
            source.parse::<toml::Table>().is_ok_and(|it| it.contains_key("cpu_model"));
        if config.fleet.is_some() && !names_model {
            config.cpu_model = CpuModel::V3;
        }
        Ok(config)
    }

    /// The data folder: the field, else `CAISSON_DATA_DIR`, else `~/.local/share/caisson`.
    pub fn data_dir(&self) -> Result<PathBuf> {
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let folder = (self.data_dir.clone())
            .or_else(|| variable("CAISSON_DATA_DIR"))
            .or_else(|| variable("XDG_DATA_HOME").map(|data| data.join("caisson")))
            .or_else(|| variable("HOME").map(|home| home.join(".local/share/caisson")))
            .ok_or_else(|| Error::invalid("HOME is not set; set it, or CAISSON_DATA_DIR"))?;
        Ok(std::path::absolute(folder)?)
    }

    /// Whether the daemon of its data folder is a host of a fleet.
    #[doc(hidden)]
    pub fn is_fleets(&self) -> Result<bool> {
        Ok(self.fleet.is_some() || Folder::is_fleets(&self.data_dir()?))
    }

    /// The built-in grants, with those in `grants_dir`.
    #[doc(hidden)]
    pub fn load_grants(&self) -> Result<Grants> {
        let default = self.data_dir().ok().map(|folder| folder.join("grants"));
        match self.grants_dir.clone().or(default.filter(|folder| folder.is_dir())) {
            Some(folder) => Grants::load(&folder).map_err(Error::policy),
            None => Ok(Grants::builtin()),
        }
    }

    /// The URL of the daemon that is using the data folder, if one is.
    #[doc(hidden)]
    pub fn daemon_url(&self) -> Result<Option<String>> {
        Ok(Folder::daemon_url(&self.data_dir()?))
    }
}
