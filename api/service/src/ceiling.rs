//! Decides whether a policy stays under a key's ceiling.

use caisson_model::{Ceiling, Code, Error, Result};
use caisson_policy::{GrantSpec, Grants, HostPattern, Hosts, PolicySpec, Registries, RuleSpec};

/// The entries of one ceiling, each of which every rule is compared with.
const MAX_ENTRIES: usize = 4096;

/// `ceiling`, with each tool known to be real and called by its first name.
pub fn tidied(mut ceiling: Ceiling, grants: &Grants) -> Result<Ceiling> {
    if ceiling.hosts.len() + ceiling.ask.len() + ceiling.modes.len() + ceiling.grants.len()
        > MAX_ENTRIES
    {
        return Err(Error::invalid(format!("a ceiling has at most {MAX_ENTRIES} entries")));
    }
    for tool in &mut ceiling.grants {
        *tool = first_name(tool, grants).map_err(|error| error.during("ceiling.grants"))?;
    }
    Ok(ceiling)
}

/// Refuses a policy that allows more. This asks no registry, so it can come before all else.
pub fn check(ceiling: &Ceiling, policy: &PolicySpec, grants: &Grants) -> Result<()> {
    policy.allow.iter().try_for_each(|rule| check_rule(ceiling, rule))?;
    for grant in &policy.grants {
        if !ceiling.grants.contains(&first_name(&grant.tool, grants)?) {
            return Err(above("grant", &grant.tool, &ceiling.grants));
        }
        // The host's own registries are the operator's choice. Any other is the caller's.
        // So is a service that is opened further, since it then reaches other hosts for the guest.
        let is_widened = !grant.features.is_empty() || !grant.betas.is_empty();
        if grant.url.is_some() || !grant.downloads.is_empty() || is_widened {
            let mut alone = PolicySpec::default();
            alone.grants.push(grant.clone());
            let rules = caisson_policy::expand(&alone, grants, &Registries::default());
            let rules = rules.map_err(Error::policy)?.policy.allow;
            rules.iter().try_for_each(|rule| check_rule(ceiling, rule))?;
        }
    }
    Ok(())
}

fn check_rule(ceiling: &Ceiling, rule: &RuleSpec) -> Result<()> {
    let is_in = |hosts: &[HostPattern]| matches!(&rule.host, Hosts::Names(names) if hosts.iter().any(|it| it.covers(names)));
    if !is_in(&ceiling.hosts) && is_in(&ceiling.ask) {
        if !rule.ask {
            let message = format!(
                "the key's ceiling allows {} only with an approval; add ask = true to its rule",
                rule.host
            );
            return Err(Error::new(Code::Forbidden, message));
        }
    } else if !is_in(&ceiling.hosts) {
        return Err(above("host", &rule.host, &ceiling.hosts));
    }
    if !ceiling.modes.contains(&rule.mode) {
        return Err(above("mode", &rule.mode, &ceiling.modes));
    }
    Ok(())
}

/// A tool's name in place of its alias, such as `pip` for `uv`.
fn first_name(tool: &str, grants: &Grants) -> Result<String> {
    let grant = GrantSpec::new(tool);
    Ok(grants.registry_of(&grant).map_err(Error::policy)?.unwrap_or(&grant.tool).into())
}

fn above<T: ToString>(what: &str, asked: &impl ToString, allowed: &[T]) -> Error {
    const SHOWN: usize = 16;
    let mut shown: Vec<_> = allowed.iter().take(SHOWN).map(T::to_string).collect();
    shown.extend((allowed.len() > SHOWN).then(|| "and more".into()));
    let (asked, shown) = (asked.to_string(), shown.join(", "));
    let message = format!(
        "the {what} {asked} is above the key's ceiling, whose {what}s are [{shown}]; \
         narrow the policy, or ask the operator for another key"
    );
    Error::new(Code::Forbidden, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(policy: &str) -> Result<(), Code> {
        let ceiling = r#"{"hosts": ["*.a.test", "b.test"], "grants": [" UV", "git", "openai"]}"#;
        let grants = Grants::builtin();
        let ceiling = tidied(serde_json::from_str(ceiling).unwrap(), &grants).unwrap();
        let policy = PolicySpec::parse(policy.as_bytes(), "policy.toml").unwrap();
        check(&ceiling, &policy, &grants).map_err(|error| error.code())
    }

    #[test]
    fn a_policy_under_the_ceiling_passes() {
        for policy in [
            r#"allow = ["x.a.test", "*.x.a.test", "*.a.test", "B.test:8443"]"#,
            r#"deny = ["c.test"]"#,
            r#"grants = [{ tool = "openai", secret = "key", models = ["small"] }]"#,
            r#"grants = ["pip", "uv", { tool = "git", url = "https://b.test/app" }]"#,
        ] {
            assert_eq!(verdict(policy), Ok(()), "{policy}");
        }
    }

    #[test]
    fn no_host_mode_tool_or_grants_url_passes_the_ceiling() {
        for policy in [
            r#"allow = ["a.test"]"#,
            r#"allow = ["b.test", "*.b.test"]"#,
            r#"allow = ["*"]"#,
            r#"allow = ["127.0.0.1"]"#,
            r#"allow = [{ host = "b.test", ports = [22], mode = "tcp" }]"#,
            r#"grants = ["npm"]"#,
            r#"grants = [{ tool = "openai", secret = "key", features = ["web_search"] }]"#,
            r#"grants = [{ tool = "git", url = "https://c.test/app" }]"#,
            r#"grants = [{ tool = "pip", url = "https://b.test/", downloads = ["https://c.test/"] }]"#,
        ] {
            assert_eq!(verdict(policy), Err(Code::Forbidden), "{policy}");
        }
    }
}
