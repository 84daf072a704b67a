//! A policy's fields. A VMM gets each rule whole and tidied, and reads it as serde does. The forms
//! that people may write, and their checks, are in `authoring/spec`.

mod fields;
mod rule;

use serde::{Deserialize, Serialize};

#[cfg(feature = "authoring")]
pub(crate) use fields::given;
pub(crate) use fields::{header_name, settable_header};
pub use rule::{InjectSpec, Mode, QuerySpec, RuleSpec, SigV4Spec, WhenTainted};

#[cfg(feature = "schema")]
use crate::authoring::spec::forms;

/// What a sandbox may reach. `deny` beats all; then the first rule that matches decides, with
/// `allow` before `grants`. The empty policy allows nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "authoring", serde(remote = "Self"))]
#[cfg_attr(not(feature = "authoring"), serde(deny_unknown_fields))]
#[serde(default)]
#[non_exhaustive]
pub struct PolicySpec {
    /// What may be reached.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schema(value_type = Vec<forms::RuleOrHost>))]
    pub allow: Vec<RuleSpec>,
    /// What may not, whatever else allows it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "authoring", serde(deserialize_with = "crate::authoring::spec::denied"))]
    #[cfg_attr(feature = "schema", schema(value_type = Vec<forms::RuleOrHost>))]
    pub deny: Vec<RuleSpec>,
    /// Tools that may work. Each expands to rules.
    #[cfg(feature = "authoring")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schema(value_type = Vec<forms::GrantOrTool>))]
    pub grants: Vec<crate::GrantSpec>,
    /// The most that the sandbox may send in its whole life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetSpec>,
}

/// A limit on what is sent. What is left out is not limited.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "authoring", serde(remote = "Self"))]
#[cfg_attr(not(feature = "authoring"), serde(deny_unknown_fields))]
#[serde(default)]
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

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
