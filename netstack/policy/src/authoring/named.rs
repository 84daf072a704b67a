//! Narrows `json`, `mcp`, `graphql` and a grant's `models` to what a trace shows was named.

use std::collections::BTreeSet;

use super::limits::{MAX_LIST, MAX_TEXT};
use crate::{
    Facts, GrantSpec, GraphqlSpec, JsonTest, McpKind, McpSpec, RuleSpec, Subject, matches_stars,
};

const MODEL: &str = "/model";
/// Different subjects that are kept for one rule.
const MAX_SUBJECTS: usize = 4 * MAX_LIST;

/// What the requests under one rule or grant were about.
#[derive(Default)]
pub(super) struct Named {
    subjects: BTreeSet<Subject>,
    /// Some request may have named what the trace does not show.
    has_unknown: bool,
    /// Some request named nothing, as a GET does.
    has_unnamed: bool,
}

impl Named {
    pub fn add(&mut self, facts: &Facts) {
        match facts.subject.as_deref().map(Subject::split) {
            Some(Some(named)) if self.subjects.len() < MAX_SUBJECTS => self.subjects.extend(named),
            None if matches!(facts.method.as_deref(), Some("GET" | "DELETE")) => {
                self.has_unnamed = true
            }
            // It ended, or was reported, before its body was judged.
            None if facts.bytes_out.is_none() => {}
            _ => self.has_unknown = true,
        }
    }

    /// `rule`, for no more than was named. It never gains a name.
    pub fn narrow(&self, rule: &mut RuleSpec) {
        let mut narrowed = rule.clone();
        if let Some(spec) = &rule.mcp {
            let [tools, resources, prompts] = McpKind::ALL.map(|kind| {
                let seen = self.names(|it| match it {
                    Subject::Mcp(of, name) if *of == kind => std::slice::from_ref(name),
                    _ => &[],
                });
                // A list that was only asked for would be refused if it were emptied.
                let listing = format!("{kind}s/");
                let is_asked = |it: &Subject| matches!(it, Subject::Method(name) if name.starts_with(&listing));
                let must_stay = kind != McpKind::Tool && self.subjects.iter().any(is_asked);
                let seen = seen.map(|seen| among(seen, spec.list(kind)));
                seen.filter(|seen| !seen.is_empty() || !must_stay).unwrap_or_else(|| spec.list(kind).to_vec())
            });
            narrowed.mcp = Some(McpSpec { tools, resources, prompts });
        } else if let Some(spec) = &rule.graphql {
            let seen = |part: fn(&Subject) -> &[String], allowed: &[String]| {
                self.names(part).map(|seen| among(seen, allowed))
            };
            let operations =
                seen(kind_of, &spec.operations).unwrap_or_else(|| spec.operations.clone());
            let fields = seen(fields_of, spec.fields.as_deref().unwrap_or(&["*".to_owned()]));
            narrowed.graphql =
                Some(GraphqlSpec { operations, fields: fields.or_else(|| spec.fields.clone()) });
        } else if let (Some(tests), Some(models)) = (&mut narrowed.json, self.models()) {
            let mut models: Vec<_> = models.into_iter().map(serde_json::Value::from).collect();
            match tests.iter_mut().find(|it| it.at.as_deref() == Some(MODEL) && !it.absent) {
                Some(test) => {
                    models.retain(|it| test.one_of.as_ref().is_none_or(|all| all.contains(it)));
                    test.one_of = Some(models);
                }
                None => tests.push(JsonTest {
                    at: Some(MODEL.to_owned()),
                    one_of: Some(models),
                    optional: self.has_unnamed,
                    ..JsonTest::default()
                }),
            }
        }
        // What is left of a list may be too long, or empty where that is an error.
        if let Ok(narrowed) = narrowed.tidied() {
            *rule = narrowed;
        }
    }

    pub fn narrow_grant(&self, grant: &mut GrantSpec) {
        let allowed = grant.models.clone().unwrap_or_else(|| vec!["*".to_owned()]);
        let models = self.models().map(|seen| among(seen, &allowed));
        grant.models =
            models.filter(|it| (1..=MAX_LIST).contains(&it.len())).or(grant.models.take());
    }

    fn models(&self) -> Option<BTreeSet<String>> {
        let seen = self.names(|it| match it {
            Subject::Model(name) => std::slice::from_ref(name),
            _ => &[],
        });
        seen.filter(|seen| !seen.is_empty())
    }

    /// That `part` of each subject, if all are known and each can be written as a literal.
    fn names(&self, part: impl Fn(&Subject) -> &[String]) -> Option<BTreeSet<String>> {
        let names: BTreeSet<_> = self.subjects.iter().flat_map(part).cloned().collect();
        let is_literal = |name: &String| {
            (1..=MAX_TEXT).contains(&name.len())
                && name.trim() == name
                && !name.contains(|it: char| it == '*' || it.is_control())
        };
        (!self.has_unknown && names.iter().all(is_literal)).then_some(names)
    }
}

fn kind_of(subject: &Subject) -> &[String] {
    if let Subject::Operation { kind, .. } = subject { std::slice::from_ref(kind) } else { &[] }
}

fn fields_of(subject: &Subject) -> &[String] {
    if let Subject::Operation { fields, .. } = subject { fields } else { &[] }
}

/// The policy may have changed since the trace was made.
fn among(seen: BTreeSet<String>, allowed: &[String]) -> Vec<String> {
    seen.into_iter().filter(|name| allowed.iter().any(|glob| matches_stars(glob, name))).collect()
}
