//! Finds what a policy's author probably did not mean, and where data can leave.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shadows::ShadowSearch;
use super::{admission, is_guest_loopback, looks_private};
use crate::enforce::Rule;
use crate::text::shown;
use crate::{Host, HostPattern, Hosts, Mode, Policy, PolicySpec, QuerySpec, RuleSpec};

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// The policy would be refused.
    Error,
    /// The policy works, but perhaps not as meant.
    Warning,
}

/// One remark on a policy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Finding {
    /// How much it matters.
    pub level: Level,
    /// `invalid`, `never_matches`, `shadowed`, `domain_fronting`, `unjudged` or `data_out`.
    pub code: String,
    /// The rule that it is about.
    pub rule: Option<String>,
    /// What is the matter, and what to do.
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.level == Level::Error { "error: " } else { "warning: " })?;
        if let Some(rule) = &self.rule {
            write!(f, "{}: ", shown(rule))?;
        }
        f.write_str(&self.message)
    }
}

/// The findings on `spec`, errors first and at most one for each rule. Grants are looked at only once expanded.
pub fn check(spec: &PolicySpec) -> Vec<Finding> {
    let policy = match Policy::compile(&PolicySpec { grants: Vec::new(), ..spec.clone() }) {
        Ok(policy) => policy,
        Err(error) => {
            let (code, message) = ("invalid".to_owned(), error.to_string());
            return vec![Finding { level: Level::Error, code, rule: None, message }];
        }
    };
    let finding = |level, rule: &Rule, (code, message): (&str, String)| Finding {
        level,
        code: code.to_owned(),
        rule: Some(rule.label.clone()),
        message,
    };
    let flaws = admission::flaws(&policy, &[], 0);
    let mut findings: Vec<_> = (flaws.iter())
        .map(|flaw| finding(Level::Error, flaw.rule, (flaw.code, flaw.message.clone())))
        .collect();
    let flawed: HashSet<_> = flaws.iter().map(|flaw| &flaw.rule.label).collect();
    let search = ShadowSearch::default();
    for rule in policy.allow_rules().iter().filter(|rule| !flawed.contains(&rule.label)) {
        let never = |why| ("never_matches", format!("it can never match: {why}"));
        let remark =
            (unreachable(&rule.spec).or_else(|| denied(rule, &policy, &search)).map(never))
                .or_else(|| shadowed(rule, &policy, &search))
                .or_else(|| unjudged(rule, &policy))
                .or_else(|| exfiltration_risk(&rule.spec));
        findings.extend(remark.map(|remark| finding(Level::Warning, rule, remark)));
    }
    for rule in policy.deny_rules().iter().filter(|rule| !flawed.contains(&rule.label)) {
        let remark = misses_subdomains(&rule.spec, spec).map(|message| ("never_matches", message));
        findings.extend(remark.map(|remark| finding(Level::Warning, rule, remark)));
    }
    // The rules of one grant share a name, and often a finding.
    findings.dedup();
    findings
}

fn unreachable(rule: &RuleSpec) -> Option<String> {
    let ends = match &rule.host {
        Hosts::Addresses(range) => vec![range.network(), range.broadcast()],
        Hosts::Names(_) => Vec::new(),
    };
    let all = |test: fn(IpAddr) -> bool| !ends.is_empty() && ends.iter().copied().all(test);
    let own = matches!(&rule.host, Hosts::Names(HostPattern::Exact(name))
        if is_guest_loopback(&Host::Name(name.clone())));
    let refused = |method: &String| {
        (method == "CONNECT" && !rule.websocket) || (method == "TRACE" && !rule.inject.is_empty())
    };
    let why = if own || all(|address| address.is_loopback()) {
        "in a guest that means the guest itself; name the host's service under [upstream.hosts]"
    } else if all(|address| address.is_ipv6()) {
        "a guest has no IPv6; allow a name, whose upstream may have such an address"
    } else if all(|address| matches!(address, IpAddr::V4(v4) if v4.is_link_local())) {
        "link-local addresses are never reachable"
    } else if all(|it| matches!(it, IpAddr::V4(v4) if matches!(v4.octets(), [198, 18 | 19, ..]))) {
        "198.18.0.0/15 holds the addresses that stand for names; allow the name"
    } else if all(looks_private) && !rule.private {
        "the address is not public; add private = true"
    } else if !rule.inject.is_empty() && rule.allowed_ports() == [80] {
        "a secret is never sent over plain HTTP; use port 443"
    } else if rule.methods.as_ref().is_some_and(|methods| methods.iter().all(refused)) {
        "CONNECT is always refused, and so is TRACE where a secret is injected"
    } else {
        return None;
    };
    Some(why.to_owned())
}

/// A rule that takes over from `rule`, if on each of its ports some do.
fn on_every_port<'a>(
    rule: &Rule,
    shadowing_rules: impl Fn(u16) -> Option<Vec<&'a Rule>>,
) -> Option<&'a Rule> {
    let each = rule.spec.allowed_ports().iter().map(|port| shadowing_rules(*port)?.pop());
    each.collect::<Option<Vec<_>>>()?.pop()
}

fn denied(rule: &Rule, policy: &Policy, search: &ShadowSearch) -> Option<String> {
    let deny = policy.against(rule);
    let other = on_every_port(rule, |port| search.denying_rules(rule, port, &deny))?;
    Some(format!("{} denies all that it allows, and `deny` beats all", shown(&other.label)))
}

fn shadowed(rule: &Rule, policy: &Policy, search: &ShadowSearch) -> Option<(&'static str, String)> {
    let earlier = policy.before(rule);
    let other = on_every_port(rule, |port| {
        search.shadowing_rules(rule, port, &earlier, rule.applies(true))
    })?;
    let message = format!(
        "it is shadowed: {} comes first and matches all that it does; put the narrower rule first",
        shown(&other.label)
    );
    Some(("shadowed", message))
}

/// `deny = ["example.com"]` beside `allow = ["*.example.com"]` denies nothing.
fn misses_subdomains(deny: &RuleSpec, spec: &PolicySpec) -> Option<String> {
    let Hosts::Names(HostPattern::Exact(name)) = &deny.host else { return None };
    let below = Hosts::Names(HostPattern::Below(name.clone()));
    let useless = !spec.allow.iter().any(|rule| rule.host.covers(&deny.host))
        && spec.allow.iter().any(|rule| below.covers(&rule.host))
        && !spec.deny.iter().any(|rule| rule.host.covers(&below));
    useless.then(|| format!("no rule allows {name} itself; to deny its subdomains, write {below}"))
}

/// Where a request can do what a rule on bodies is meant to stop, without meeting its tests.
fn unjudged(rule: &Rule, policy: &Policy) -> Option<(&'static str, String)> {
    let spec = &rule.spec;
    let has_paths = spec.paths.is_some() || spec.path_pattern.is_some();
    let is_wider = |other: &&Arc<Rule>| {
        other.position > rule.position
            && spec.allowed_ports().iter().any(|port| other.allows_port(*port))
            && !(other.reads_requests() || other.spec.reads_content() || other.spec.ask)
            && !other.spec.is_reserved()
    };
    let message = if !spec.reads_content() {
        return None;
    } else if !has_paths && (spec.mcp.is_some() || spec.graphql.is_some()) {
        let (host, protocol) = (&spec.host, if spec.mcp.is_some() { "MCP" } else { "GraphQL" });
        format!(
            "it allows every path of {host}, and only the server's endpoint reads a request as \
             {protocol}; name that in `paths`"
        )
    } else {
        let wider = policy.covering(rule).find(is_wider).filter(|_| rule.reads_requests())?;
        format!(
            "{} allows any body on the other paths and methods of {}, which may do the same; \
             narrow that rule",
            shown(&wider.label),
            spec.host
        )
    };
    Some(("unjudged", message))
}

fn exfiltration_risk(rule: &RuleSpec) -> Option<(&'static str, String)> {
    let host = &rule.host;
    if rule.tokens_for.is_some() || (rule.ask && rule.mode == Mode::Http) {
        return None;
    } else if rule.mode != Mode::Http {
        let message = format!(
            "in `{}` mode no request is read, so any data can leave for {host}, and by domain \
             fronting for any site that shares its address; prefer `http` mode",
            rule.mode
        );
        return Some(("domain_fronting", message));
    }
    let wildcard = matches!(host, Hosts::Names(HostPattern::Below(_) | HostPattern::Any))
        && !rule.only_redirects;
    let body = match (rule.max_body, &rule.push) {
        (_, Some(_)) => Some("the commits pushed".to_owned()),
        (None | Some(1..), _) if rule.mcp.is_some() => {
            Some("the arguments of the calls that `mcp` allows".to_owned())
        }
        (None | Some(1..), _) if rule.graphql.is_some() => {
            Some("the operations that `graphql` allows".to_owned())
        }
        (None | Some(1..), _) if rule.json.is_some() => {
            Some("the values that `json` leaves free".to_owned())
        }
        (None, _) => Some("bodies (set `max_body`)".to_owned()),
        (Some(0), _) => None,
        (Some(most), _) => Some(format!("bodies of up to {most} bytes")),
    };
    let others = [
        (rule.query == QuerySpec::Whole(true), "queries (set `query`)"),
        (rule.headers.is_none(), "headers (list `headers`)"),
        (rule.websocket, "WebSocket messages"),
        (wildcard, "the names themselves, which anyone may own"),
    ];
    let others = others.into_iter().filter(|(open, _)| *open).map(|(_, way)| way.to_owned());
    let ways: Vec<_> = body.into_iter().chain(others).collect();
    let when =
        if rule.when_tainted == crate::WhenTainted::Keep { ", even when tainted," } else { "" };
    let message = format!("it lets data out to {host}{when} in {}", ways.join(", "));
    (!ways.is_empty()).then_some(("data_out", message))
}
