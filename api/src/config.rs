//! The operator's settings: `--config`, or what an embedding program sets.

use std::path::{Path, PathBuf};

use caisson_egress::UpstreamConfig;
use caisson_launch::{Accel, JailConfig};
use caisson_registries::RegistryConfig;
use caisson_vmm_protocol::CpuModel;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::text;

/// How caisson runs on this host. Every field has a default.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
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
    /// Sandboxes to keep ready.
    pub pools: Vec<Pool>,
    /// What the host gives at most.
    pub limits: Limits,
    /// How the daemon protects its API.
    pub api: ApiConfig,
    /// What sandboxes get that are made through E2B's API.
    pub e2b: crate::E2bConfig,
    /// The audit's server, which then takes the place of every upstream.
    #[serde(skip)]
    pub(crate) stand_in: Option<caisson_egress::StandIn>,
}

/// How the daemon protects its API.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ApiConfig {
    /// Serves HTTPS with the certificate chain in this PEM file.
    pub tls_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM.
    pub tls_key: Option<PathBuf>,
    /// Permits listening beyond loopback without TLS.
    pub allow_plain_http: bool,
}

/// Restored, unclaimed sandboxes of one image and size.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Pool {
    /// Their image; `busybox` by default.
    pub image: Option<String>,
    /// How many to keep.
    pub size: usize,
    /// Their processors, if not the default.
    pub vcpus: Option<u32>,
    /// Their memory, if not the default.
    pub memory_mib: Option<u32>,
    /// Their disk, if not the default.
    pub disk_mib: Option<u32>,
}

/// What the host gives at most.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Sandboxes, in any state.
    pub sandboxes: usize,
    /// The memory of all sandboxes that have a process. A guest holds only what it has written,
    /// so the default is four times the host's.
    pub memory_mib: Option<u64>,
    /// All layers together; no limit by default.
    pub disk_mib: Option<u64>,
    /// What to leave free on the data folder's disk.
    pub free_disk_mib: u64,
    /// The disk onto which one OCI image is unpacked.
    pub image_mib: u32,
    /// The downloaded layers that are kept for later pulls.
    pub blob_cache_mib: u64,
    /// The stored output of one sandbox.
    pub output_mib: u64,
    /// How long the trace and output of a deleted sandbox are kept.
    pub retention_seconds: u64,
    /// How long a guest may take to boot, or to answer, before it counts as failed.
    pub guest_timeout_seconds: u64,
    /// One sandbox's share of the processors, where 100 is one core. Needs delegated cgroups.
    pub cpu_percent: Option<u32>,
    /// One sandbox's disk traffic.
    pub disk_mib_per_second: Option<u64>,
    /// One sandbox's network traffic, each way.
    pub network_mib_per_second: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sandboxes: 1024,
            memory_mib: None,
            disk_mib: None,
            free_disk_mib: 256,
            image_mib: 65_536,
            blob_cache_mib: 8192,
            output_mib: 1024,
            retention_seconds: 7 * 86_400,
            guest_timeout_seconds: 120,
            cpu_percent: None,
            disk_mib_per_second: None,
            network_mib_per_second: None,
        }
    }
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
        for path in paths.chain(&mut config.data_dir).chain(&mut config.grants_dir) {
            *path = folder.join(&path);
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
}
