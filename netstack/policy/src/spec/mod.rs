//! A policy as its author writes it, the same in a request and in a file.

mod grant;
mod rule;
mod short;
pub(crate) mod table;
mod tidy;

use serde::{Deserialize, Serialize};

pub use grant::GrantSpec;
pub use rule::{InjectSpec, Mode, QuerySpec, RuleSpec, WhenTainted};
use table::{Table, tables};
pub(crate) use tidy::{header_name, settable_header};

use crate::Hosts;

/// How the names of secrets begin that the daemon takes from a registry's configured URL.
pub const REGISTRY_SECRET_PREFIX: &str = "registry:";

/// What a sandbox may reach. `deny` beats all; then the first rule that matches decides, with
/// `allow` before `grants`. The empty policy allows nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(remote = "Self", default)]
#[non_exhaustive]
pub struct PolicySpec {
    /// What may be reached.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schema(value_type = Vec<forms::RuleOrHost>))]
    pub allow: Vec<RuleSpec>,
    /// What may not, whatever else allows it.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "short::denied")]
    #[cfg_attr(feature = "schema", schema(value_type = Vec<forms::RuleOrHost>))]
    pub deny: Vec<RuleSpec>,
    /// Tools that may work. Each expands to rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schema(value_type = Vec<forms::GrantOrTool>))]
    pub grants: Vec<GrantSpec>,
    /// The most that the sandbox may send in its whole life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetSpec>,
}

impl PolicySpec {
    /// The policy that has just these rules.
    pub fn of_rules(allow: Vec<RuleSpec>, deny: Vec<RuleSpec>) -> Self {
        Self { allow, deny, ..Self::default() }
    }

    /// Why only the operator may set this policy, if that is so. Ask before grants are expanded:
    /// a registry's rules are private by the operator's own setting.
    pub fn needs_operator(&self) -> Option<String> {
        let rule = self.allow.iter().enumerate().find_map(|(index, rule)| {
            let why = if rule.private {
                "is `private`"
            } else if matches!(rule.host, Hosts::Addresses(_)) {
                "names an address"
            } else if rule.inject.iter().any(|it| it.secret.starts_with(REGISTRY_SECRET_PREFIX)) {
                "injects a registry's credential"
            } else {
                return None;
            };
            Some(format!("allow[{index}] ({}) {why}", rule.host))
        });
        rule.or_else(|| {
            self.grants.iter().enumerate().find_map(|(index, grant)| {
                Some(format!("grants[{index}] ({}) {}", grant.tool, grant.needs_operator()?))
            })
        })
    }
}

impl Table for PolicySpec {
    const EXPECTED: &'static str = "a policy: a table with `allow`, `deny`, `grants` or `budget`";
}

/// A limit on what is sent. What is left out is not limited.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(remote = "Self", default)]
#[non_exhaustive]
pub struct BudgetSpec {
    /// Requests, and connections in the modes `tls` and `tcp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// Bytes sent, with names, paths and headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_out: Option<u64>,
    /// Rules that name the same account share one budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
}

impl Table for BudgetSpec {
    const EXPECTED: &'static str = "a budget, such as { requests = 5000, bytes_out = 1048576 }";
}

tables!(PolicySpec, BudgetSpec, RuleSpec, InjectSpec, GrantSpec);

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(feature = "schema")]
#[allow(dead_code, reason = "these only describe the short forms to OpenAPI")]
mod forms {
    /// A rule, or `HOST[:PORT]` for short.
    #[derive(serde::Serialize, utoipa::ToSchema)]
    #[serde(untagged)]
    pub enum RuleOrHost {
        Host(String),
        Rule(Box<super::RuleSpec>),
    }

    /// A grant, or the name of its tool for short.
    #[derive(serde::Serialize, utoipa::ToSchema)]
    #[serde(untagged)]
    pub enum GrantOrTool {
        Tool(String),
        Grant(Box<super::GrantSpec>),
    }
}
