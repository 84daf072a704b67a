//! A small change to a policy. It only adds rules and sets fields.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::file::inline;
use crate::text::shown;
use crate::{GrantSpec, PolicyError, PolicySpec, RuleSpec};

/// What to add to a policy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct PolicyChange {
    /// Rules to add, after the others.
    #[cfg_attr(feature = "schema", schema(value_type = Vec<crate::RuleOrHost>))]
    pub allow: Vec<RuleSpec>,
    /// Grants to add. One that only lists packages adds those to the tool's grant.
    #[cfg_attr(feature = "schema", schema(value_type = Vec<crate::GrantOrTool>))]
    pub grants: Vec<GrantSpec>,
    /// Fields to set, each with its value in TOML: `allow[0].private=true`, `budget.requests=200`.
    pub set: Vec<String>,
}

impl PolicyChange {
    /// Reads `HOST[:PORT]`, or a whole rule as an inline table of TOML.
    pub fn parse_rule(text: &str) -> Result<RuleSpec, PolicyError> {
        if !text.trim_start().starts_with('{') {
            return text.parse();
        }
        serde_json::from_value(toml_value(text)?)
            .map_err(|error| PolicyError::new(error.to_string()))
    }

    /// The policy with this change.
    pub fn applied_to(&self, mut policy: PolicySpec) -> Result<PolicySpec, PolicyError> {
        for rule in &self.allow {
            if !policy.allow.contains(rule) {
                policy.add_rules([rule.clone()]);
            }
        }
        self.grants.iter().for_each(|grant| add_grant(&mut policy.grants, grant));
        self.set.iter().try_fold(policy, |policy, setting| {
            set(&policy, setting).map_err(|error| error.at(shown(setting)))
        })
    }

    /// Each flag of the command line that makes this change, with its value.
    pub fn flags(&self) -> Vec<(&'static str, String)> {
        let rule = |rule: &RuleSpec| {
            let port = rule.ports.iter().flatten().map(|port| format!(":{port}"));
            let short = format!("{}{}", rule.host, port.collect::<String>());
            if short.parse().is_ok_and(|it: RuleSpec| it == *rule) { short } else { inline(rule) }
        };
        let grant = |grant: &GrantSpec| match &grant.packages {
            Some(packages) => format!("{}={}", grant.tool, packages.join(",")),
            None => grant.tool.clone(),
        };
        let rules = self.allow.iter().map(|it| ("--allow", rule(it)));
        let grants = self.grants.iter().map(|it| ("--grant", grant(it)));
        rules.chain(grants).chain(self.set.iter().map(|it| ("--set", it.clone()))).collect()
    }
}

fn add_grant(grants: &mut Vec<GrantSpec>, new: &GrantSpec) {
    let only_packages = GrantSpec { packages: None, ..new.clone() } == GrantSpec::new(&new.tool);
    let of_tool = grants.iter_mut().filter(|grant| only_packages && grant.tool == new.tool);
    if let Some((listed, more)) =
        of_tool.flat_map(|it| &mut it.packages).next().zip(new.packages.as_ref())
    {
        let more: Vec<_> = more.iter().filter(|name| !listed.contains(name)).cloned().collect();
        listed.extend(more);
    } else if !grants.contains(new) {
        grants.push(new.clone());
    }
}

fn set(policy: &PolicySpec, setting: &str) -> Result<PolicySpec, PolicyError> {
    let wrong = |why: &str| PolicyError::new(format!("{why}; write it as allow[0].private=true"));
    let (path, value) = setting.split_once('=').ok_or_else(|| wrong("it has no value"))?;
    let mut whole = json!(policy);
    let mut place = &mut whole;
    for part in path.trim().split('.') {
        let (name, index) = match part.strip_suffix(']').and_then(|it| it.split_once('[')) {
            Some((name, index)) => (name, Some(index.parse().unwrap_or(usize::MAX))),
            None => (part, None),
        };
        if !place.is_object() && !place.is_null() {
            return Err(wrong("that field has no fields of its own"));
        }
        place = &mut place[name];
        if let Some(index) = index {
            place = place.get_mut(index).ok_or_else(|| wrong("the policy has no such rule"))?;
            if let Some(short) = place.as_str() {
                *place = json!({ if name == "grants" { "tool" } else { "host" }: short });
            }
        }
    }
    // A shell takes the quotes from `mode="tls"`.
    *place = toml_value(value).unwrap_or_else(|_| value.trim().into());
    serde_json::from_value(whole).map_err(|error| PolicyError::new(error.to_string()))
}

fn toml_value(text: &str) -> Result<Value, PolicyError> {
    let value = text.trim().parse::<toml::Value>();
    Ok(json!(value.map_err(|error| PolicyError::new(error.message().to_owned()))?))
}
