//! Moves a single host's data folder into the fleet that its configuration names.

use caisson_host::GUESTS_AUTHORITY;
use caisson_join::{Fleet, Settings, Source};
pub use caisson_join::{Joined, Progress};
use caisson_keyring::Keyring;
use caisson_model::{Error, Result};
use tokio::task::spawn_blocking;

use crate::config::Config;
use crate::fleet_settings::Stores;

/// Afterwards a daemon with this configuration starts on the folder as a host of the fleet. If this
/// is broken off, call it again.
pub async fn join_fleet(config: &Config, report: &(dyn Fn(Progress) + Sync)) -> Result<Joined> {
    let fleet = config.fleet.as_ref().ok_or_else(|| {
        Error::invalid("give --config a file whose [fleet] names the fleet; see docs/fleet.md")
    })?;
    let key_file = config.key_file.as_deref();
    let settings = Settings {
        data_dir: config.data_dir()?,
        keyring: key_file.map(Keyring::load).transpose()?.unwrap_or_default(),
        limits: config.limits.clone(),
        platform: config.platform.clone(),
    };
    let Some(source) = Source::claim(settings).await? else {
        return Ok(Joined { already_joined: true, ..Joined::default() });
    };
    let Stores { catalog, bucket, .. } = fleet.open(key_file).await?;
    let (opened, missing) = (catalog.clone(), || Err(Error::internal("the fleet has no id")));
    let id = spawn_blocking(move || opened.shared_value("fleet's id", missing)).await??;
    let fleet = Fleet { id, catalog, bucket, authority_name: GUESTS_AUTHORITY };
    caisson_join::join(source, &fleet, report).await
}
