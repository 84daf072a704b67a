//! Grants of a model's API: their `models`, and the `features` that open only when asked for.

use std::collections::BTreeMap;

use toml::Value;

use super::definition::{Definition, Kind};
use crate::authoring::spelling::suggestion;
use crate::text::shown;
use crate::{GrantSpec, PolicyError};

const BETAS: &str = "betas";

pub(super) fn check_fields(grant: &GrantSpec, definition: &Definition) -> Result<(), PolicyError> {
    let (tool, is_service) = (&grant.tool, definition.kind == Kind::Service);
    let unknown = grant.features.iter().find(|name| !definition.features.contains_key(*name));
    let message = if grant.models.is_some() && !is_service {
        format!("{tool} takes no `models`")
    } else if !grant.betas.is_empty() && !definition.lists.contains_key(BETAS) {
        format!("{tool} takes no `betas`")
    } else if unknown.is_some() && definition.features.is_empty() {
        format!("{tool} takes no `features`")
    } else if let Some(name) = unknown {
        let known: Vec<_> = definition.features.keys().map(String::as_str).collect();
        format!("unknown feature `{}`; {}", shown(name), suggestion(name, &known))
    } else if grant.models.as_ref().is_some_and(Vec::is_empty) {
        "`models` is empty; list some, or leave it out for all".to_owned()
    } else if is_service
        && (grant.packages.is_some() || grant.secret.is_none() && grant.url.is_none())
    {
        format!(
            "{tool} takes a stored key and its models, in a policy: \
             {{ tool = \"{tool}\", secret = \"NAME\", models = [\"MODEL\"] }}"
        )
    } else {
        return Ok(());
    };
    Err(PolicyError::new(message))
}

/// The definition's lists, with what the grant adds to them.
pub(super) fn lists(grant: &GrantSpec, definition: &Definition) -> BTreeMap<String, Vec<Value>> {
    let mut lists = definition.lists.clone();
    let betas = (BETAS.to_owned(), grant.betas.iter().cloned().map(Value::String).collect());
    let opened = grant.features.iter().filter_map(|name| definition.features.get(name));
    for (name, entries) in opened.flat_map(Clone::clone).chain([betas]) {
        let list = lists.entry(name).or_default();
        for entry in entries {
            list.extend((!list.contains(&entry)).then_some(entry));
        }
    }
    lists
}

/// A regular expression for the grant's models.
pub(super) fn models(grant: &GrantSpec) -> String {
    let spell = |it: char| match it {
        '*' => ".*".to_owned(),
        '-' => it.to_string(),
        _ => regex_lite::escape(&it.to_string()),
    };
    let each = |name: &String| name.chars().map(spell).collect::<String>();
    grant
        .models
        .as_ref()
        .map_or(".+".to_owned(), |all| all.iter().map(each).collect::<Vec<_>>().join("|"))
}
