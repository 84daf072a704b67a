//! The values of the headers in E2B's network `rules`. They are credentials, so each is a secret, which
//! is removed when no sandbox's policy names it any more.

use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::{sandboxes, secrets};
use caisson_host::Host;
use caisson_model::{NewSecret, Owner, Result, Time, random_hex};

use crate::caisson::Caisson;

const PREFIX: &str = "e2b-rule-";
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// One that no record has ever named may be waiting for its sandbox's image.
const UNNAMED_LIFE: Duration = Duration::from_secs(3600);

impl Caisson {
    /// Stores a value for one host, and gives the secret's name.
    pub async fn store_rule_secret(&self, host: &str, value: &str) -> Result<String> {
        let name = format!("{PREFIX}{}-{}", Time::now().unix_ms(), random_hex::<8>()?);
        let new = NewSecret {
            value: Some(value.into()),
            hosts: vec![host.into()],
            ..NewSecret::default()
        };
        self.set_secret(&name, new).await.map(|()| name)
    }
}

pub async fn sweep(host: Arc<Host>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let stored =
            host.resources.catalog.secrets.read(|db| secrets::starting_with(db, PREFIX)).await;
        for (owner, name) in stored.unwrap_or_default() {
            // The next sweep tries again.
            let _ = remove_if_unused(&host, owner, name).await;
        }
    }
}

async fn remove_if_unused(host: &Host, owner: Owner, name: String) -> Result<()> {
    let made = name[PREFIX.len()..].split_once('-').and_then(|(time, _)| time.parse().ok());
    let Some(made) = made.map(Time::from_unix_ms) else { return Ok(()) };
    let (whose, text) = (owner.clone(), name.clone());
    let (in_live, in_deleted) =
        host.resources.records().read(move |db| sandboxes::mention(db, &whose, &text)).await?;
    if !in_live && (in_deleted || Time::now().since(made) > UNNAMED_LIFE) {
        host.resources.credentials.remove(&owner, &name).await?;
    }
    Ok(())
}
