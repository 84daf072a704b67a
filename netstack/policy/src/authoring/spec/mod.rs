//! A policy as its author writes it, the same in a request and in a file.

mod content;
mod grant;
mod hosts;
mod rule;
mod short;
pub(crate) mod table;
mod tidy;

pub use content::{GraphqlSpec, JsonTest, McpKind, McpSpec, is_git_ref, matches_stars};
pub use grant::GrantSpec;
pub(crate) use hosts::advise;
pub(crate) use short::{denied, without_short_forms};
use table::{Table, tables};

use crate::{BudgetSpec, Hosts, InjectSpec, PolicySpec, RuleSpec};

/// How the names of secrets begin that the daemon takes from a registry's configured URL.
pub const REGISTRY_SECRET_PREFIX: &str = "registry:";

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

impl Table for BudgetSpec {
    const EXPECTED: &'static str = "a budget, such as { requests = 5000, bytes_out = 1048576 }";
}

impl Table for crate::SigV4Spec {
    const EXPECTED: &'static str = "a table such as { service = \"s3\", region = \"us-east-1\" }";
}

tables!(crate::SigV4Spec);
tables!(PolicySpec, BudgetSpec, RuleSpec, InjectSpec, GrantSpec);

#[cfg(feature = "schema")]
#[doc(hidden)]
#[allow(missing_docs, reason = "these only describe the short forms to OpenAPI")]
pub mod forms {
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
