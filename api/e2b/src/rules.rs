//! E2B's network `rules`, which set headers on HTTPS requests to a domain. They open nothing, so each
//! becomes a copy of the rules that already allow its domain, with the values injected as secrets.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use caisson_model::{Error, Result};
use caisson_policy::{HostPattern, Hosts, InjectSpec, Mode, PolicySpec, RuleSpec};
use caisson_service::Caisson;
use serde::Deserialize;

use crate::errors::unsupported;

const MAX_HEADERS: usize = 64;

#[derive(Deserialize)]
pub(crate) struct Rules(BTreeMap<String, Vec<Rule>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    transform: Option<Transform>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Transform {
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

impl Rules {
    pub async fn added_to(&self, mut policy: PolicySpec, caisson: &Caisson) -> Result<PolicySpec> {
        let (mut domains, mut count) = (Vec::new(), 0);
        for (domain, rules) in &self.0 {
            let pattern: HostPattern =
                domain.parse().map_err(|error| Error::policy(error).during("`rules`"))?;
            let headers = rules.iter().flat_map(|rule| &rule.transform).flat_map(|it| &it.headers);
            let headers: BTreeMap<_, _> =
                headers.map(|(name, it)| (name.to_lowercase(), it)).collect();
            count += headers.len();
            if pattern == HostPattern::Any || count > MAX_HEADERS {
                let message =
                    format!("`rules` name domains, not `*`, and set at most {MAX_HEADERS} headers");
                return Err(Error::policy(message));
            } else if headers.values().any(|value| value.contains("${e2b.")) {
                return Err(unsupported("E2B's own secrets and identities in `rules`"));
            }
            domains.push((pattern, headers));
        }
        // Only the most exact domain applies.
        domains.sort_by_cached_key(|(it, _)| {
            (it.to_string().starts_with('*'), Reverse(it.to_string().len()))
        });
        let mut injections = Vec::new();
        for (pattern, headers) in domains {
            let mut inject = Vec::new();
            for (name, value) in headers {
                // An answer that echoes only the token must have that masked too.
                let token = value.trim().strip_prefix("Bearer ");
                let mut one = InjectSpec::default();
                one.secret =
                    caisson.store_rule_secret(&pattern.to_string(), token.unwrap_or(value)).await?;
                (one.header, one.format) = (Some(name), token.map(|_| "Bearer {}".into()));
                inject.push(one);
            }
            injections.push((pattern, inject));
        }
        policy.allow = with_injections(policy.allow, &injections);
        Ok(policy)
    }
}

/// Each rule, after its copies for the domains that it shares names with.
fn with_injections(
    rules: Vec<RuleSpec>,
    domains: &[(HostPattern, Vec<InjectSpec>)],
) -> Vec<RuleSpec> {
    let mut all: Vec<RuleSpec> = Vec::new();
    for rule in rules {
        let mut is_needed = true;
        for (domain, inject) in domains {
            let Some(mut copy) = for_domain(&rule, domain) else { continue };
            // A rule that restricts and can never match is an error.
            if !all.iter().any(|earlier| takes_all_of(earlier, &copy)) {
                let has_plain_http =
                    rule.ports.as_ref().map_or(rule.inject.is_empty(), |it| it.contains(&80));
                is_needed &= copy.host != rule.host || has_plain_http;
                copy.inject.extend(inject.iter().cloned());
                all.push(copy);
            }
        }
        all.extend(is_needed.then_some(rule));
    }
    all
}

fn for_domain(rule: &RuleSpec, domain: &HostPattern) -> Option<RuleSpec> {
    let (Hosts::Names(names), Mode::Http) = (&rule.host, rule.mode) else { return None };
    let shared =
        if names.covers(domain) { domain } else { Some(names).filter(|it| domain.covers(it))? };
    let mut copy = rule.clone();
    copy.host = Hosts::Names(shared.clone());
    let ports = copy.ports.get_or_insert(vec![443]);
    ports.retain(|port| *port != 80);
    (!ports.is_empty()).then_some(copy)
}

fn takes_all_of(earlier: &RuleSpec, later: &RuleSpec) -> bool {
    let (Hosts::Names(wide), Hosts::Names(narrow)) = (&earlier.host, &later.host) else {
        return false;
    };
    let ports = |rule: &RuleSpec| rule.ports.clone().unwrap_or(vec![443]);
    let same_requests =
        |rule: &RuleSpec| (rule.methods.clone(), rule.paths.clone(), rule.path_pattern.clone());
    wide.covers(narrow)
        && ports(later).iter().all(|port| ports(earlier).contains(port))
        && (same_requests(earlier) == (None, None, None)
            || same_requests(earlier) == same_requests(later))
}

#[cfg(test)]
mod tests {
    use caisson_policy::{Grants, Registries, expand};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_exact_domain_is_injected_and_none_opens_anything() {
        let domains = ["api.a.test", "closed.test", "*.a.test"].map(|domain| {
            let inject = serde_json::from_value(
                json!([{ "secret": domain.replace('*', "all"), "header": "k" }]),
            );
            (domain.parse().unwrap(), inject.unwrap())
        });
        let rules = serde_json::from_value(json!([
            "api.a.test",
            "*.a.test",
            "b.a.test:8443",
            "other.test"
        ]));
        let policy = PolicySpec::of_rules(with_injections(rules.unwrap(), &domains), Vec::new());
        let policy = expand(&policy, &Grants::builtin(), &Registries::default()).unwrap().policy;
        let policy = caisson_policy::Policy::compile(&policy).unwrap();
        for (url, wanted) in [
            ("https://api.a.test", "secret `api.a.test`"),
            ("https://www.a.test", "secret `all.a.test`"),
            ("https://b.a.test:8443", "secret `all.a.test`"),
            ("http://api.a.test", "allows the request"),
            ("https://closed.test", "no rule allows"),
        ] {
            let said = caisson_policy::explain(&policy, url, "GET", false).unwrap().detail;
            assert!(
                said.contains(wanted) && said.contains("secret") == wanted.contains("secret"),
                "{url}: {said}"
            );
        }
    }
}
