//! Refuses a new policy whose rules would not restrict as they say.
//!
//! [`Policy::compile`] accepts such a policy, since a sandbox that was stored with one must wake.

use std::collections::HashSet;
use std::sync::Arc;

use super::grant_index;
use super::shadows::ShadowSearch;
use crate::authoring::limits::{MAX_ACCOUNT_NAMES, MAX_SHADOW_STEPS};
use crate::enforce::Rule;
use crate::text::shown;
use crate::{
    GrantSpec, Hosts, Policy, PolicyError, PolicySpec, QuerySpec, REGISTRY_SECRET_PREFIX, RuleSpec,
};

/// Why one rule is refused.
pub(super) struct Flaw<'a> {
    pub rule: &'a Rule,
    /// As a [`Finding`](crate::Finding) has it.
    pub code: &'static str,
    pub message: String,
}

/// Checks the rules that `grants` were expanded to, for their place after those of `base`, which is
/// in force and has no grants left.
pub fn check_addition(
    base: &PolicySpec,
    grants: &[GrantSpec],
    expanded: &PolicySpec,
) -> Result<(), PolicyError> {
    let mut spec = PolicySpec::of_rules(base.allow.clone(), Vec::new());
    // It stays last, and is there to ask about what all other rules leave.
    spec.take_last_asking();
    let start = spec.allow.len();
    spec.allow.extend(expanded.allow.iter().cloned());
    admit(&Policy::compile(&spec)?, grants, start)
}

/// The first of [`flaws`], as an error.
pub(super) fn admit(
    policy: &Policy,
    grants: &[GrantSpec],
    start: usize,
) -> Result<(), PolicyError> {
    match flaws(policy, grants, start).into_iter().next() {
        Some(flaw) => Err(PolicyError::new(flaw.message).at(shown(&flaw.rule.label))),
        None => Ok(()),
    }
}

/// Takes the rules that can never match out of `spec`, and gives their hosts.
pub(super) fn remove_flawed(spec: &mut PolicySpec) -> Vec<Hosts> {
    let never_matches = |rule: &mut RuleSpec| matches_nothing(rule).is_some();
    let mut removed: Vec<_> = spec.deny.extract_if(.., never_matches).collect();
    let policy = Policy::compile(spec).unwrap_or_default();
    let flaws = flaws(&policy, &[], 0);
    for flaw in flaws.iter().rev().filter(|flaw| flaw.code != "invalid") {
        removed.push(spec.allow.remove(flaw.rule.position));
    }
    removed.into_iter().map(|rule| rule.host).collect()
}

/// What is wrong with `allow` from the rule `start` on, and then with `deny`. `grants` are those
/// that were expanded into it, if they are known.
pub(super) fn flaws<'a>(policy: &'a Policy, grants: &[GrantSpec], start: usize) -> Vec<Flaw<'a>> {
    let (search, mut flaws) = (ShadowSearch::default(), Vec::new());
    let empty_match_flaw = |rule: &'a Rule| {
        Some(Flaw { rule, code: "never_matches", message: matches_nothing(&rule.spec)? })
    };
    let of_one_grant =
        |a: &Arc<Rule>, b: &Arc<Rule>| a.label == b.label && grant_index(&a.label).is_some();
    for rules in policy.allow_rules()[start..].chunk_by(of_one_grant) {
        let flaw = rules.iter().find_map(|rule| empty_match_flaw(rule));
        flaws.extend(flaw.or_else(|| shadowed(rules, policy, grants, &search)));
        if search.is_exhausted() {
            let message = format!(
                "it takes more than {MAX_SHADOW_STEPS} steps to compare the rules up to this one; \
                 give the rules of one host fewer `ports`, `methods` and `paths`"
            );
            flaws.push(Flaw { rule: &rules[0], code: "invalid", message });
            break;
        }
    }
    flaws.extend(policy.deny_rules().iter().filter_map(|rule| empty_match_flaw(rule)));
    flaws.extend(oversized_account_names(policy, start));
    flaws
}

/// Why `rule` matches nothing whatever the other rules are, and how to write what was meant.
fn matches_nothing(rule: &RuleSpec) -> Option<String> {
    let is_empty = |list: &Option<Vec<String>>| list.as_ref().is_some_and(Vec::is_empty);
    let lists = [
        ("ports", rule.ports.as_ref().is_some_and(Vec::is_empty), "for the usual ones"),
        ("methods", is_empty(&rule.methods), "for every method"),
        ("paths", is_empty(&rule.paths), "for every path"),
        ("push", is_empty(&rule.push), "for any body"),
    ];
    if let Some((field, _, all)) = lists.into_iter().find(|(_, is_empty, _)| *is_empty) {
        return Some(format!(
            "`{field}` is empty, so the rule matches nothing; list some, leave `{field}` out \
             {all}, or remove the rule"
        ));
    }
    let pattern = rule.path_pattern.as_deref().filter(|pattern| !pattern.contains('|'))?;
    let pattern = pattern.trim_start_matches('^');
    let lacks_slash = match pattern.as_bytes() {
        [_, b'?' | b'*' | b'{', ..] => false,
        [first, ..] => first.is_ascii_alphanumeric() || b"_- ".contains(first),
        [] => true,
    };
    lacks_slash.then(|| {
        format!(
            "`path_pattern` matches nothing, since it must match the whole path, which starts \
             with `/`; write '/{0}', or '.*{0}.*' to find it anywhere",
            shown(pattern.trim())
        )
    })
}

/// A restriction that is lost on one port, since another rule decides there.
struct LostRestriction<'a> {
    rule: &'a Rule,
    field: &'static str,
    port: u16,
    shadowing: &'a Rule,
}

/// The flaw of one rule, or of all the `rules` of one grant, if earlier ones undo a restriction.
fn shadowed<'a>(
    rules: &'a [Arc<Rule>],
    policy: &'a Policy,
    grants: &[GrantSpec],
    search: &ShadowSearch,
) -> Option<Flaw<'a>> {
    let grant = grant_index(&rules[0].label);
    let has_packages = grant.and_then(|it| grants.get(it)).is_some_and(|it| it.packages.is_some());
    let all_lost = rules.iter().filter_map(|rule| {
        let fields = match grant {
            Some(_) => requested_restrictions(&rule.spec, has_packages),
            None => rule.spec.restrictions().collect(),
        };
        lost_restriction(rule, &fields, policy, search)
    });
    let all_lost: Vec<_> = all_lost.collect();
    // A grant to push may follow one to fetch, and then binds only what it adds.
    let LostRestriction { rule, field, port, shadowing } = *all_lost.iter().find(|lost| {
        all_lost.len() == rules.iter().filter(|rule| !rule.spec.is_reserved()).count()
            || matches!(lost.field, "taints" | "json")
            || grant_index(&lost.shadowing.label).is_none()
    })?;
    let (first, host) = (shown(&shadowing.label), &rule.spec.host);
    let remedy = match (grant, grant_index(&shadowing.label)) {
        (Some(_), None) => format!(
            "narrow {first}, or put the grant's rules before it (`caisson policy expand` writes \
             them out for a policy that has only the grant)"
        ),
        (Some(_), Some(_)) => format!("put this grant before {first}, or remove one of the two"),
        (None, _) => format!("put this rule before {first}, or remove one of the two"),
    };
    let message = format!(
        "its `{field}` would have no effect, since {first} comes first and matches all that it \
         does on port {port} of {host}; {remedy}"
    );
    Some(Flaw { rule, code: "shadowed", message })
}

/// The restrictions on a grant's `rule` that the policy's author asked for, by the names of the
/// grant's fields. The rest only keep the grant narrow, and a wider rule beside it is no mistake.
fn requested_restrictions(rule: &RuleSpec, has_packages: bool) -> Vec<&'static str> {
    let has_secret = rule.inject.iter().any(|it| !it.secret.starts_with(REGISTRY_SECRET_PREFIX));
    let own = [("packages", has_packages), ("secret", has_secret)];
    let own = own.into_iter().filter_map(|(field, given)| given.then_some(field));
    rule.restrictions()
        .filter(|it| ["taints", "budget", "push", "json", "mcp", "graphql"].contains(it))
        .chain(own)
        .collect()
}

fn lost_restriction<'a>(
    rule: &'a Rule,
    fields: &[&'static str],
    policy: &'a Policy,
    search: &ShadowSearch,
) -> Option<LostRestriction<'a>> {
    if fields.is_empty() {
        return None;
    }
    let earlier = policy.before(rule);
    let lost_on = |port, fields: &[&'static str], tainted| {
        search.shadowing_rules(rule, port, &earlier, tainted)?.into_iter().find_map(|shadowing| {
            let field = *fields.iter().find(|field| !keeps(shadowing, rule, field))?;
            Some(LostRestriction { rule, field, port, shadowing })
        })
    };
    rule.spec.allowed_ports().iter().find_map(|port| {
        // A rule that matches only once the sandbox is tainted cannot be what taints it.
        let taints_too_late = rule.spec.taints && rule.applies(true);
        lost_on(*port, fields, rule.applies(true))
            .or_else(|| taints_too_late.then(|| lost_on(*port, &["taints"], false))?)
    })
}

/// Whether `shadowing` binds its traffic at least as `field` of `rule` would.
fn keeps(shadowing: &Rule, rule: &Rule, field: &str) -> bool {
    let (theirs, own) = (&shadowing.spec, &rule.spec);
    match field {
        "ask" => theirs.ask,
        "taints" => theirs.taints,
        "budget" => shadowing.account == rule.account,
        "max_body" => theirs.max_body.is_some() && theirs.max_body <= own.max_body,
        "query" => theirs.query == own.query || theirs.query == QuerySpec::Whole(false),
        "headers" => theirs.headers == own.headers,
        "header_patterns" => theirs.header_patterns == own.header_patterns,
        "set_headers" => theirs.set_headers == own.set_headers,
        "json" => theirs.json == own.json,
        "mcp" => theirs.mcp == own.mcp,
        "graphql" => theirs.graphql == own.graphql,
        "push" => theirs.push == own.push,
        "inject" | "secret" => theirs.inject == own.inject,
        "packages" => theirs.path_pattern == own.path_pattern,
        _ => false,
    }
}

/// The first rule from `start` on with which the names of the budgets' accounts are too long.
fn oversized_account_names(policy: &Policy, start: usize) -> Option<Flaw<'_>> {
    let (mut seen, mut bytes) = (HashSet::new(), 0);
    let rule = policy.allow_rules().iter().find(|rule| {
        let name = rule.account.as_ref().filter(|name| seen.insert(*name));
        bytes += name.map_or(0, String::len);
        name.is_some() && bytes > MAX_ACCOUNT_NAMES && rule.position >= start
    })?;
    let message = format!(
        "a budget is kept under its rule's `host` and `paths`, and with this rule those come to \
         more than {MAX_ACCOUNT_NAMES} bytes; give each budget a short name, as in \
         budget = {{ requests = 100, account = \"NAME\" }}"
    );
    Some(Flaw { rule, code: "invalid", message })
}
