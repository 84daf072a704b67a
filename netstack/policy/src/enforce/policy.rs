//! Compiles a policy, and tells the daemon what it holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::index::Index;
use super::pattern::Patterns;
use super::permit::Injection;
use super::rewrite::Placeholders;
use super::rule::Rule;
use crate::{BudgetSpec, HostPattern, Hosts, PolicyError, PolicySpec, Spend};

/// The account of the sandbox's own budget.
pub(crate) const SANDBOX_ACCOUNT: &str = "";
/// What a guest finds in place of a secret, unless the rule chooses.
const PLACEHOLDER: &str = "caisson-placeholder-not-a-secret";

/// A policy, checked and indexed. The default denies everything.
#[derive(Debug, Default)]
pub struct Policy {
    pub(crate) allow: Index,
    pub(crate) deny: Index,
    pub(crate) budgets: BTreeMap<String, Spend>,
    pub(super) placeholders: Arc<Placeholders>,
}

impl Policy {
    /// Checks `spec`, whose grants must have been expanded. A VMM only indexes it: the daemon has
    /// compiled the same rules before it sends them.
    pub fn compile(spec: &PolicySpec) -> Result<Self, PolicyError> {
        #[cfg(feature = "authoring")]
        spec.check_outline()?;
        let mut policy = Self::default();
        let mut patterns = Patterns::default();
        if let Some(budget) = &spec.budget {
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
            #[cfg(feature = "authoring")]
            rule.check_as_deny().map_err(|error| error.at(&position))?;
            Rule::compile(rule, ("deny", index), &mut patterns)
                .and_then(|rule| policy.deny.push(rule))
                .map_err(|error| error.at(position))?;
        }
        let values = policy.placeholders().into_values().chain([PLACEHOLDER.to_owned()]);
        policy.placeholders = Arc::new(values.collect());
        Ok(policy)
    }

    fn add_allow(&mut self, rule: Rule) -> Result<(), PolicyError> {
        #[cfg(feature = "authoring")]
        self.check_one_mode(&rule)?;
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

    /// Each secret that a rule injects, in the form in which it is sent, and the hosts that it would go to.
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
}
