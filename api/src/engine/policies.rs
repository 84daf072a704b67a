//! Turns a policy as a caller wrote it into one that a gateway can enforce.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use caisson_policy::{Grants, Policy, PolicySpec, REGISTRY_SECRET_PREFIX, Secret};

use super::Engine;
use super::secrets::MAX_VALUE;
use crate::caller::Caller;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model;
use crate::store::records::Expanded;

/// The rules in force in one sandbox, as JSON.
const MAX_POLICY_BYTES: usize = 8 << 20;
/// The different secrets that they inject.
const MAX_INJECTED: usize = 256;
// In JSON a secret takes at most two bytes for each of its own, and its name far fewer.
const _: () =
    assert!(MAX_POLICY_BYTES + MAX_INJECTED * 3 * MAX_VALUE < caisson_wire::MAX_DAEMON_HEAD);

pub(crate) fn load_grants(config: &Config, data_dir: &Path) -> Result<Grants> {
    let default = Some(data_dir.join("grants")).filter(|folder| folder.is_dir());
    match config.grants_dir.clone().or(default) {
        Some(folder) => Grants::load(&folder).map_err(Error::policy),
        None => Ok(Grants::builtin()),
    }
}

/// Compiles a policy, if it and its secrets fit the one message that takes them to a gateway.
pub(crate) fn compile_within_limits(spec: &PolicySpec) -> Result<Policy> {
    let bytes = serde_json::to_vec(spec)?.len();
    if bytes > MAX_POLICY_BYTES {
        return Err(Error::policy(format!(
            "with its grants written out, the policy is {bytes} bytes of JSON, and at most {} MiB \
             are allowed; cover several paths with a glob",
            MAX_POLICY_BYTES >> 20
        )));
    }
    let policy = Policy::compile(spec).map_err(Error::policy)?;
    // Each user name gives a secret another form that must be masked.
    let injected = spec.allow.iter().flat_map(|rule| &rule.inject);
    let secrets = injected.map(|it| (&it.secret, &it.basic_user)).collect::<HashSet<_>>().len();
    if secrets > MAX_INJECTED {
        return Err(Error::policy(format!(
            "the policy injects {secrets} different secrets, and at most {MAX_INJECTED} are allowed"
        )));
    }
    Ok(policy)
}

impl Engine {
    /// Checks that `caller` may have this policy, and writes out its grants. Nothing is stored.
    pub async fn expand(&self, caller: &Caller, spec: &PolicySpec) -> Result<(Expanded, Policy)> {
        self.resolve(caller, spec).await.map(|(expanded, policy, _)| (expanded, policy))
    }

    /// The same, with the credentials of the registries that the grants stand for.
    async fn resolve(
        &self,
        caller: &Caller,
        spec: &PolicySpec,
    ) -> Result<(Expanded, Policy, BTreeMap<String, Secret>)> {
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
        let policy = compile_within_limits(&expansion.policy)?;
        let mut env = policy.placeholders();
        env.extend(expansion.env);
        model::check_env(&env)
            .map_err(|error| Error::policy(error).during("the variables that the policy sets"))?;
        Ok((
            Expanded { policy: expansion.policy, env, files: expansion.files },
            policy,
            found.secrets,
        ))
    }

    /// Like `expand`, and checks that `owner` has each secret for the hosts that it would go to.
    pub async fn admit(&self, caller: &Caller, owner: &str, spec: &PolicySpec) -> Result<Expanded> {
        let (expanded, policy, logins) = self.resolve(caller, spec).await?;
        for (name, value) in &logins {
            self.secrets.put_registry(name, value, &policy)?;
        }
        match self.secrets.gather(owner, &policy).1.pop() {
            Some(error) => Err(Error::policy(error)),
            None => Ok(expanded),
        }
    }
}
