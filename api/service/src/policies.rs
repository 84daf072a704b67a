//! Turns a policy as a caller wrote it into one that a gateway can enforce.

use std::collections::BTreeMap;

use caisson_catalog::records::Expanded;
use caisson_host::sandbox::compile_within_limits;
use caisson_model::{Error, Owner, Result, TraceFilter, check_env};
use caisson_policy::{
    Body, Explanation, Policy, PolicyChange, PolicySpec, REGISTRY_SECRET_PREFIX, Secret, Verdict,
};

use crate::caisson::Caisson;
use crate::sandbox::Sandbox;

impl Caisson {
    /// The policy with its grants written out as rules, as they are on this host.
    pub async fn expand(&self, policy: &PolicySpec) -> Result<PolicySpec> {
        Ok(self.resolve(policy).await?.0.policy)
    }

    /// Whether a request would pass the policy, and by which rule.
    pub async fn explain(
        &self,
        policy: &PolicySpec,
        method: &str,
        url: &str,
        tainted: bool,
    ) -> Result<Explanation> {
        self.explain_body(policy, method, url, None, tainted).await
    }

    /// The same for a request with a `body`, which is taken to be sent as `application/json`.
    pub async fn explain_body(
        &self,
        policy: &PolicySpec,
        method: &str,
        url: &str,
        body: Option<String>,
        tainted: bool,
    ) -> Result<Explanation> {
        let (_, policy, _) = self.resolve(policy).await?;
        let (method, url) = (method.to_owned(), url.to_owned());
        let explaining = caisson_content::on_thread(move || {
            let body =
                Body { bytes: body.as_deref().map(str::as_bytes), judge: caisson_content::judge };
            caisson_policy::explain_body(&policy, &url, &method, tainted, Some(body))
        });
        explaining.await?.map_err(Error::invalid)
    }

    /// Checks that the caller may have this policy, and writes out its grants. It also gives the
    /// credentials of the registries that they stand for. Nothing is stored.
    async fn resolve(
        &self,
        spec: &PolicySpec,
    ) -> Result<(Expanded, Policy, BTreeMap<String, Secret>)> {
        self.caller.check_policy(spec, &self.shared.grants)?;
        let injected = spec.allow.iter().flat_map(|rule| &rule.inject).map(|inject| &inject.secret);
        let mut named = injected.chain(spec.grants.iter().flat_map(|grant| &grant.secret));
        if let Some(name) = named.find(|name| name.starts_with(REGISTRY_SECRET_PREFIX)) {
            return Err(Error::policy(format!("secret {name:?} serves only its own grant")));
        }

        let found =
            self.shared.finder.find(spec, &self.shared.grants).await.map_err(Error::policy)?;
        found.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let expansion = caisson_policy::expand(spec, &self.shared.grants, &found.registries);
        let expansion = expansion.map_err(Error::policy)?;
        let policy = compile_within_limits(&expansion.policy)?;
        let mut env = policy.aws_variables();
        env.extend(policy.placeholders());
        env.extend(expansion.env);
        check_env(&env)
            .map_err(|error| Error::policy(error).during("the variables that the policy sets"))?;
        Ok((
            Expanded { policy: expansion.policy, env, files: expansion.files },
            policy,
            found.secrets,
        ))
    }

    /// Like `resolve`, and checks that `owner` has each secret for the hosts that it would go to.
    pub(crate) async fn admit(&self, owner: &Owner, spec: &PolicySpec) -> Result<Expanded> {
        let (expanded, policy, logins) = self.resolve(spec).await?;
        let credentials = &self.host().resources.credentials;
        for (name, value) in &logins {
            credentials.put_registry(name, value, &policy).await?;
        }
        match credentials.gather(owner, &policy).await?.refused.pop() {
            Some(error) => Err(Error::policy(error)),
            None => Ok(expanded),
        }
    }
}

impl Sandbox {
    /// Adds to its policy, unless another caller replaces that meanwhile.
    pub async fn change_policy(&self, change: &PolicyChange) -> Result<()> {
        let before = self.policy()?;
        let after = change.applied_to(before.clone()).map_err(Error::policy)?;
        self.set_policy_with(after, move |record| match record.policy == before {
            true => Ok(()),
            false => Err(Error::conflict("the sandbox's policy was replaced meanwhile; try again")),
        })
        .await
    }

    /// The narrowest change that would allow what this event of its trace denied, if a change would.
    pub async fn remedy(&self, seq: u64) -> Result<Option<PolicyChange>> {
        let filter =
            TraceFilter { after: seq.checked_sub(1), limit: Some(1), ..TraceFilter::default() };
        let event = self.journal()?.trace.list(&filter).await?.items.pop();
        let event = event.filter(|event| event.seq == seq && event.verdict == Some(Verdict::Deny));
        let event = event.ok_or_else(|| Error::not_found("denial", &seq.to_string()))?;
        Ok(caisson_policy::remedy(&self.policy()?, &self.caisson.shared.grants, &event.facts))
    }
}
