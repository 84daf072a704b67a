//! Turns a policy as a caller wrote it into one that a gateway can enforce.

use std::path::Path;

use caisson_policy::{Grants, Policy, PolicySpec, REGISTRY_SECRET_PREFIX};

use super::Engine;
use crate::caller::Caller;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::store::records::Expanded;

pub(crate) fn load_grants(config: &Config, data_dir: &Path) -> Result<Grants> {
    let default = Some(data_dir.join("grants")).filter(|folder| folder.is_dir());
    match config.grants_dir.clone().or(default) {
        Some(folder) => Grants::load(&folder).map_err(Error::policy),
        None => Ok(Grants::builtin()),
    }
}

impl Engine {
    /// Checks that `caller` may have this policy, and writes out its grants.
    pub async fn expand(&self, caller: &Caller, spec: &PolicySpec) -> Result<(Expanded, Policy)> {
        caller.check_policy(spec, &self.grants)?;
        let injected = spec.allow.iter().flat_map(|rule| &rule.inject).map(|inject| &inject.secret);
        let mut named = injected.chain(spec.grants.iter().flat_map(|grant| &grant.secret));
        if let Some(name) = named.find(|name| name.starts_with(REGISTRY_SECRET_PREFIX)) {
            return Err(Error::policy(format!("secret {name:?} serves only its own grant")));
        }

        let found = self.finder.find(spec, &self.grants).await.map_err(Error::policy)?;
        found.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let expansion = caisson_policy::expand(spec, &self.grants, &found.registries);
        let expansion = expansion.map_err(Error::policy)?;
        let policy = Policy::compile(&expansion.policy).map_err(Error::policy)?;
        for (name, value) in &found.secrets {
            self.secrets.put_registry(name, value, &policy)?;
        }
        let mut env = policy.placeholders();
        env.extend(expansion.env);
        Ok((Expanded { policy: expansion.policy, env, files: expansion.files }, policy))
    }

    /// Like `expand`, and checks that `owner` has each secret for the hosts that it would go to.
    pub async fn admit(&self, caller: &Caller, owner: &str, spec: &PolicySpec) -> Result<Expanded> {
        let (expanded, policy) = self.expand(caller, spec).await?;
        match self.secrets.gather(owner, &policy).1.pop() {
            Some(error) => Err(Error::policy(error)),
            None => Ok(expanded),
        }
    }
}
