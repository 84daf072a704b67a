//! Compiles a policy, and tells the daemon what it holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::index::Index;
use super::pattern::Patterns;
use super::permit::Injection;
use super::rewrite::Placeholders;
use super::rule::Rule;
use crate::limits::MAX_RULES;
use crate::{BudgetSpec, HostPattern, Hosts, PolicyError, PolicySpec, Spend};

/// The account of the sandbox's own budget.
pub(super) const SANDBOX_ACCOUNT: &str = "";
/// What a guest finds in place of a secret, unless the rule chooses.
const PLACEHOLDER: &str = "caisson-placeholder-not-a-secret";

/// A policy, checked and indexed. The default denies everything.
#[derive(Debug, Default)]
pub struct Policy {
    pub(super) allow: Index,
    pub(super) deny: Index,
    pub(super) budgets: BTreeMap<String, Spend>,
    pub(super) placeholders: Arc<Placeholders>,
    needs_operator: Option<String>,
}

impl Policy {
    /// Checks `spec`, whose grants must have been expanded.
    pub fn compile(spec: &PolicySpec) -> Result<Self, PolicyError> {
        if !spec.grants.is_empty() {
            return Err(PolicyError::new("grants must be expanded before a policy is compiled"));
        } else if spec.allow.len() + spec.deny.len() > MAX_RULES {
            return Err(PolicyError::new(format!(
                "the policy has more than {MAX_RULES} rules; cover several hosts with a wildcard"
            )));
        }
        let mut policy = Self { needs_operator: spec.needs_operator(), ..Self::default() };
        let mut patterns = Patterns::default();
        if let Some(budget) = &spec.budget {
            if budget.account.is_some() {
                return Err(PolicyError::new("budget: only a rule's budget takes an `account`"));
            }
            policy.limit(SANDBOX_ACCOUNT, budget);
        }
        for (index, rule) in spec.allow.iter().enumerate() {
            let position = format!("allow[{index}]");
            Rule::compile(rule, ("allow", index), &mut patterns)
                .and_then(|rule| policy.add_allow(rule))
                .map_err(|error| error.at(rule.name.as_ref().unwrap_or(&position)))?;
        }
        for (index, rule) in spec.deny.iter().enumerate() {
            let position = format!("deny[{index}]");
            rule.check_as_deny()
                .and_then(|()| Rule::compile(rule, ("deny", index), &mut patterns))
                .and_then(|rule| policy.deny.push(rule))
                .map_err(|error| error.at(position))?;
        }
        let values = policy.placeholders().into_values().chain([PLACEHOLDER.to_owned()]);
        policy.placeholders = Arc::new(values.collect());
        Ok(policy)
    }

    fn add_allow(&mut self, rule: Rule) -> Result<(), PolicyError> {
        let earlier = self.allow.covering(&rule.spec.host);
        if earlier.iter().any(|other| other.spec.mode != rule.spec.mode) {
            for port in rule.spec.allowed_ports() {
                if let Some(first) = earlier.iter().find(|other| other.allows_port(*port))
                    && first.spec.mode != rule.spec.mode
                {
                    return Err(PolicyError::new(format!(
                        "{} already puts port {port} of {} in `{}` mode, and a host and port have \
                         one mode; remove one rule, or put an exception before its wildcard",
                        first.label, rule.spec.host, first.spec.mode
                    )));
                }
            }
        }
        if let (Some(account), Some(budget)) = (&rule.account, &rule.spec.budget) {
            self.limit(account, budget);
        }
        self.allow.push(rule)
    }

    /// Where rules share an account, the lowest limit binds.
    fn limit(&mut self, account: &str, budget: &BudgetSpec) {
        let unlimited = Spend { requests: u64::MAX, bytes_out: u64::MAX };
        let limit = self.budgets.entry(account.to_owned()).or_insert(unlimited);
        limit.requests = limit.requests.min(budget.requests.unwrap_or(u64::MAX));
        limit.bytes_out = limit.bytes_out.min(budget.bytes_out.unwrap_or(u64::MAX));
    }

    /// The limit of each account, with `u64::MAX` for what is not limited. The sandbox's account,
    /// if it has a budget, is `""`. A rule's keeps its name from one policy to the next.
    pub fn budgets(&self) -> BTreeMap<String, Spend> {
        self.budgets.clone()
    }

    /// The name of each secret that a rule injects, and the hosts that it would go to.
    pub fn injections(&self) -> impl Iterator<Item = (&HostPattern, &str)> {
        self.injection_forms().map(|(hosts, injection)| (hosts, injection.secret()))
    }

    /// The same, with the form in which each is sent.
    pub fn injection_forms(&self) -> impl Iterator<Item = (&HostPattern, &Injection)> {
        let named = self.allow.rules.iter().filter_map(|rule| match &rule.spec.host {
            Hosts::Names(hosts) => Some((hosts, &rule.injections)),
            Hosts::Addresses(_) => None,
        });
        named.flat_map(|(hosts, all)| all.iter().map(move |injection| (hosts, injection)))
    }

    /// The variables that stand in for secrets in the guest. The first rule to name one sets it.
    pub fn placeholders(&self) -> BTreeMap<String, String> {
        let injections = self.allow.rules.iter().flat_map(|rule| &rule.spec.inject).rev();
        let variable = |it: &crate::InjectSpec| {
            Some((it.env.clone()?, it.placeholder.as_deref().unwrap_or(PLACEHOLDER).to_owned()))
        };
        injections.filter_map(variable).collect()
    }

    /// [`PolicySpec::needs_operator`] of the rules that were compiled, a registry's among them.
    pub fn needs_operator(&self) -> Option<String> {
        self.needs_operator.clone()
    }
}

#[cfg(feature = "authoring")]
impl Policy {
    pub(crate) fn allow_rules(&self) -> &[Arc<Rule>] {
        &self.allow.rules
    }

    pub(crate) fn deny_rules(&self) -> &[Arc<Rule>] {
        &self.deny.rules
    }

    /// The `allow` rules before `rule` that name all its hosts.
    pub(crate) fn before(&self, rule: &Rule) -> Vec<&Rule> {
        let covering = self.allow.covering(&rule.spec.host).into_iter().map(|it| &**it);
        covering.take_while(|other| !std::ptr::eq(*other, rule)).collect()
    }

    /// The `deny` rules that name all its hosts.
    pub(crate) fn against(&self, rule: &Rule) -> Vec<&Rule> {
        self.deny.covering(&rule.spec.host).into_iter().map(|it| &**it).collect()
    }
}
