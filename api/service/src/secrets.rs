//! Secrets: storing, sharing and removing them.

use caisson_credentials::token_service;
use caisson_model::{NewSecret, Result, SecretInfo, SecretSharing};
use caisson_policy::{PolicySpec, RuleSpec};

use crate::caisson::Caisson;
use crate::ceiling;
use crate::peers::Change;

impl Caisson {
    /// Stores a secret. Running sandboxes use the new value from their next request.
    pub async fn set_secret(&self, name: &str, secret: NewSecret) -> Result<()> {
        // The daemon sends there what the key has written, as a sandbox of the key could not.
        if let Some(ceiling) = &self.caller.ceiling
            && let Some(service) = token_service(&secret)?
        {
            let policy = PolicySpec::of_rules(vec![RuleSpec::new(service.host.into())], Vec::new());
            let checked = ceiling::check(ceiling, &policy, &self.shared.grants);
            checked.map_err(|error| error.during("its token service"))?;
        }
        let name = name.to_owned();
        self.detach(async move |this| {
            this.host().resources.credentials.put(this.owner(), &name, secret).await?;
            this.spread_secrets().await
        })
        .await
    }

    /// Replaces which keys may inject one of the operator's secrets, in running sandboxes too.
    pub async fn share_secret(&self, name: &str, sharing: SecretSharing) -> Result<()> {
        let name = name.to_owned();
        self.detach(async move |this| {
            this.host().resources.credentials.share(this.owner(), &name, sharing).await?;
            this.spread_secrets().await
        })
        .await
    }

    /// Removes a secret. Requests that need it fail from now on.
    pub async fn delete_secret(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.detach(async move |this| {
            this.host().resources.credentials.remove(this.owner(), &name).await?;
            this.spread_secrets().await
        })
        .await
    }

    /// The names and hosts of the caller's secrets, and of those that are shared with it.
    pub async fn secrets(&self) -> Result<Vec<SecretInfo>> {
        self.host().resources.credentials.list(self.owner()).await
    }

    async fn spread_secrets(&self) -> Result<()> {
        tokio::join!(self.host().refresh_secrets(), self.announce(Change::Secrets));
        Ok(())
    }
}
