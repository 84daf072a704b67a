//! What the targets of the rules on bodies share.

use caisson_policy::{ContentRule, Inspected, Inspection, PolicySpec, RuleSpec};

/// The rule that has these fields.
pub fn rule(fields: &str) -> Option<ContentRule> {
    let file = format!("[[allow]]\nhost = 'a.test'\n{fields}");
    let mut spec = PolicySpec::parse(file.as_bytes(), "policy.toml").ok()?;
    let RuleSpec { json, mcp, graphql, push, .. } = spec.allow.pop()?;
    Some(ContentRule { label: "rule".into(), json, mcp, graphql, push })
}

/// The verdict on a POST of `body`, or with no body on a GET. A denial must be safe to show.
pub fn judge(rule: &ContentRule, query: &str, body: &[u8]) -> Inspected {
    let head = Inspection {
        rules: vec![rule.clone()],
        method: if body.is_empty() { "GET" } else { "POST" }.into(),
        query: query.into(),
        headers: vec![("content-type".into(), "application/json".into())],
        length: body.len(),
    };
    let verdict = caisson_content::judge(&head, body);
    let said = verdict.denial.iter().flat_map(|denial| denial.detail.bytes());
    assert!(said.into_iter().all(|byte| (b' '..=b'~').contains(&byte)), "{verdict:?}");
    verdict
}
