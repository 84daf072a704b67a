//! The narrowest change to a policy that would let a denied attempt pass.
//!
//! The guest chose the attempt, so this is only ever shown: a person decides.

use super::change::PolicyChange;
use super::file::inline;
use super::grants::Grants;
use super::learn::literal_glob;
use crate::{BudgetSpec, Facts, GrantSpec, Hosts, Mode, PolicySpec, RuleSpec, WhenTainted};

/// The least that a limit on bytes is raised to.
const MIN_BYTES: u64 = 1 << 20;

/// None where the client must change, or where only the policy's author can choose. The denial's
/// `detail` then says what to do.
pub fn remedy(policy: &PolicySpec, grants: &Grants, denial: &Facts) -> Option<PolicyChange> {
    let (host, detail) = (denial.host.as_ref()?.parse().ok()?, denial.detail.as_deref()?);
    let case = Case { policy, denial, host, detail };
    let reason = denial.reason.as_deref()?;
    if reason == "budget_spent" && detail.starts_with("the budget of the sandbox ") {
        return case.raised_budget("budget", policy.budget.as_ref()?);
    }
    let label = denial.rule.as_deref();
    match label.and_then(super::grant_index) {
        Some(index) => case.under_grant(reason, index, grants),
        None => match case.rule(label) {
            Some((index, rule)) => case.under_rule(reason, index, rule),
            // A rule in `deny` is the author's own word.
            None if label.is_some() => None,
            None => case.under_nothing(reason),
        },
    }
}

struct Case<'a> {
    policy: &'a PolicySpec,
    denial: &'a Facts,
    host: Hosts,
    detail: &'a str,
}

impl Case<'_> {
    /// The rule in `allow` with this label, or else the first for the host and port. The policy may
    /// have been replaced since the denial, so it must cover the host.
    fn rule(&self, label: Option<&str>) -> Option<(usize, &RuleSpec)> {
        self.policy.allow.iter().enumerate().find(|(index, rule)| {
            let is_named = match label {
                Some(label) => rule.name.clone().unwrap_or(format!("allow[{index}]")) == label,
                None => self.denial.port.is_some_and(|port| rule.allowed_ports().contains(&port)),
            };
            is_named
                && match (&rule.host, &self.host) {
                    (Hosts::Names(wide), Hosts::Names(name)) => wide.covers(name),
                    (Hosts::Addresses(wide), Hosts::Addresses(address)) => wide.contains(address),
                    _ => false,
                }
        })
    }

    fn under_nothing(&self, reason: &str) -> Option<PolicyChange> {
        let is_unknown = matches!(reason, "host_not_allowed" | "direct_address");
        (is_unknown && self.detail.starts_with("no rule ")).then(|| adding(self.whole_port()))
    }

    fn under_grant(&self, reason: &str, index: usize, grants: &Grants) -> Option<PolicyChange> {
        let (grant, label) = (self.policy.grants.get(index)?, format!("grants[{index}]"));
        match reason {
            "path_not_allowed" if grant.packages.is_some() => {
                let package = grants.package_in(&grant.tool, self.denial)?;
                let mut packages = grant.packages.clone().filter(|all| !all.contains(&package))?;
                let is_first = |it: &GrantSpec| it.tool == grant.tool && it.packages.is_some();
                if self.policy.grants.iter().position(is_first) != Some(index) {
                    packages.push(package);
                    return setting(format!("{label}.packages={}", inline(&packages)));
                }
                let more =
                    GrantSpec { packages: Some(vec![package]), ..GrantSpec::new(&grant.tool) };
                Some(PolicyChange { grants: vec![more], ..PolicyChange::default() })
            }
            "path_not_allowed" | "method_not_allowed" | "host_not_allowed" => {
                let taints = grant.taints;
                self.one_request(RuleSpec { taints, ..self.whole_port() }).map(adding)
            }
            "port_not_allowed" if self.denial.port != Some(80) => Some(adding(self.whole_port())),
            "private_address" => setting(format!("{label}.private=true")),
            "tainted" => setting(format!("{label}.when_tainted=keep")),
            "budget_spent" => {
                self.raised_budget(&format!("{label}.budget"), grant.budget.as_ref()?)
            }
            _ => None,
        }
    }

    fn under_rule(&self, reason: &str, index: usize, rule: &RuleSpec) -> Option<PolicyChange> {
        let (label, port) = (format!("allow[{index}]"), self.denial.port.map(|port| vec![port]));
        // A copy would have a budget of its own, beside the rule's.
        let copy = RuleSpec { host: self.host.clone(), name: None, ..rule.clone() };
        let copy = Some(copy).filter(|it| it.budget.as_ref().is_none_or(|it| it.account.is_some()));
        // A field that is set holds for every host of the rule.
        let is_exact = rule.host == self.host;
        let is_one_port = is_exact && rule.ports == port && rule.mode == Mode::Http;
        match reason {
            "port_not_allowed" if self.denial.port == Some(80) && !rule.inject.is_empty() => None,
            "port_not_allowed" => {
                Some(adding(RuleSpec { ports: port, inject: Vec::new(), ..copy? }))
            }
            "path_not_allowed" | "method_not_allowed" => self.one_request(copy?).map(adding),
            "upgrade_not_allowed" => {
                self.one_request(RuleSpec { websocket: true, ..copy? }).map(adding)
            }
            "tainted" => Some(adding(RuleSpec { when_tainted: WhenTainted::Keep, ..copy? })),
            "private_address" if is_exact => setting(format!("{label}.private=true")),
            "protocol_not_allowed" if is_one_port => setting(format!("{label}.mode=tcp")),
            "bad_request" if is_one_port && self.detail.ends_with("need mode = \"tcp\"") => {
                setting(format!("{label}.mode=tcp"))
            }
            "handshake_failed" if is_one_port => setting(format!("{label}.mode=tls")),
            "body_too_large" => {
                setting(format!("{label}.max_body={}", doubled(rule.max_body?).max(MIN_BYTES)))
            }
            "budget_spent" => self.raised_budget(&format!("{label}.budget"), rule.budget.as_ref()?),
            _ => None,
        }
    }

    /// A lookup has no port, and gets the web's two.
    fn whole_port(&self) -> RuleSpec {
        RuleSpec {
            ports: self.denial.port.map(|port| vec![port]),
            ..RuleSpec::new(self.host.clone())
        }
    }

    /// `rule`, for just this method and path. None if the request itself is at fault.
    fn one_request(&self, rule: RuleSpec) -> Option<RuleSpec> {
        let is_a_miss = self.detail.starts_with("no rule allows ");
        let path = self.denial.path.as_ref().filter(|_| is_a_miss)?;
        Some(RuleSpec {
            ports: Some(vec![self.denial.port?]),
            methods: Some(vec![self.denial.method.clone()?]),
            paths: Some(vec![literal_glob(path).filter(|glob| !glob.contains('*'))?]),
            path_pattern: None,
            ..rule
        })
    }

    fn raised_budget(&self, path: &str, budget: &BudgetSpec) -> Option<PolicyChange> {
        setting(match self.detail.ends_with("`requests`") {
            true => format!("{path}.requests={}", doubled(budget.requests?)),
            false => format!("{path}.bytes_out={}", doubled(budget.bytes_out?).max(MIN_BYTES)),
        })
    }
}

/// TOML's numbers are signed.
fn doubled(limit: u64) -> u64 {
    limit.saturating_mul(2).clamp(1, i64::MAX.cast_unsigned())
}

fn adding(rule: RuleSpec) -> PolicyChange {
    PolicyChange { allow: vec![rule], ..PolicyChange::default() }
}

fn setting(field: String) -> Option<PolicyChange> {
    Some(PolicyChange { set: vec![field], ..PolicyChange::default() })
}
