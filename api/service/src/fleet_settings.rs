//! The `[fleet]` table, and the stores that it names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use caisson_bucket::Bucket;
use caisson_catalog::{Catalog, objects};
use caisson_keyring::Keyring;
use caisson_model::{Error, Result, random_hex};
use caisson_peers::{Identity, Transport};
use caisson_sql::Database;
use serde::Deserialize;
use tokio::task::spawn_blocking;

const LEASE_SECONDS: std::ops::RangeInclusive<u64> = 2..=3600;
/// As for a name in DNS.
const MAX_NAME: usize = 253;

/// Makes a daemon one host of a fleet.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FleetSettings {
    /// PostgreSQL, in one of libpq's forms.
    pub database: String,
    /// `s3://BUCKET/PREFIX` or `file:///FOLDER`.
    pub bucket: String,
    /// The same keys on each host. By default, the `key_file` at the top.
    pub key_file: Option<PathBuf>,
    /// Where peers reach this host, as `HOST:PORT`. By default, `CAISSON_ADVERTISE`.
    pub advertise: Option<String>,
    /// By default `CAISSON_HOST_NAME`, or else the computer's name.
    pub name: Option<String>,
    /// How long a host may be silent before others take its sandboxes.
    #[serde(default = "default_lease")]
    pub lease_seconds: u64,
    /// The layers that are kept on this host beyond those in use; half its disk by default.
    pub cache_mib: Option<u64>,
    /// A test's stores and network, which then take the place of those above.
    #[doc(hidden)]
    #[serde(skip)]
    pub stand_in: Option<Stores>,
}

fn default_lease() -> u64 {
    30
}

/// What the hosts of a fleet share.
#[derive(Clone)]
pub struct Stores {
    pub catalog: Catalog,
    /// A connection of its own to the catalog.
    pub leases: Database,
    pub bucket: Bucket,
    pub transport: Arc<dyn Transport>,
    pub identity: Option<Arc<Identity>>,
}

impl FleetSettings {
    /// The address on which this host listens for its peers.
    pub fn address(&self) -> Result<String> {
        let address = self.advertise.clone().or_else(|| variable("CAISSON_ADVERTISE"));
        address.map(|address| address.trim().into()).ok_or_else(|| {
            Error::invalid("set fleet.advertise to the HOST:PORT at which peers reach this host")
        })
    }

    /// Connects to the database and the bucket, and refuses those of another fleet.
    pub(crate) async fn open(&self, top_key_file: Option<&Path>) -> Result<Stores> {
        if !LEASE_SECONDS.contains(&self.lease_seconds) {
            let (least, most) = LEASE_SECONDS.into_inner();
            return Err(Error::invalid(format!("fleet.lease_seconds must be {least} to {most}")));
        }
        if let Some(stores) = &self.stand_in {
            return Ok(stores.clone());
        }
        let key_file = self.key_file.as_deref().or(top_key_file).ok_or_else(|| {
            Error::invalid("set fleet.key_file; `openssl rand -hex 32 >fleet.key` makes one")
        })?;
        let (keyring, url) = (Keyring::load(key_file)?, self.database.trim().to_owned());
        let bucket = Bucket::open(self.bucket.trim())?;
        let connect = move || {
            let catalog = Catalog::connect(&url, keyring)?;
            let id = catalog.shared_value("fleet's id", random_hex::<16>)?;
            let authority =
                catalog.shared_value("peers' authority", Identity::generate_authority)?;
            Ok::<_, Error>((catalog, Database::connect(&url, 1)?, id, Identity::new(&authority)?))
        };
        let (catalog, leases, id, identity) = spawn_blocking(connect).await??;
        bucket.check(&id, catalog.records.read(objects::any).await?).await?;
        let (transport, identity) = (identity.client(), Some(identity.into()));
        Ok(Stores { catalog, leases, bucket, transport, identity })
    }
}

pub(crate) fn host_name(fleet: Option<&FleetSettings>) -> Result<String> {
    let computer = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    let Some(fleet) = fleet else { return Ok(computer()) };
    let name = fleet.name.clone().or_else(|| variable("CAISSON_HOST_NAME"));
    let name = name.unwrap_or_else(computer).trim().to_owned();
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    if !name.starts_with(|it: char| it.is_ascii_alphanumeric())
        || name.len() > MAX_NAME
        || !name.chars().all(is_plain)
    {
        return Err(Error::invalid(format!(
            "fleet.name is {name:?}, and must be 1 to {MAX_NAME} letters, digits, `.`, `_` or `-`"
        )));
    }
    Ok(name)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The database's address may hold its password.
impl std::fmt::Debug for FleetSettings {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("FleetSettings").field("bucket", &self.bucket).finish_non_exhaustive()
    }
}
