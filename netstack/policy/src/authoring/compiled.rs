//! What the daemon checks as it compiles a policy, and what it asks of one afterwards.

use std::sync::Arc;

use crate::authoring::limits::MAX_RULES;
use crate::enforce::{Rule, SANDBOX_ACCOUNT};
use crate::{BudgetSpec, HostPattern, Policy, PolicyError, PolicySpec};

impl PolicySpec {
    pub(crate) fn check_outline(&self) -> Result<(), PolicyError> {
        if !self.grants.is_empty() {
            return Err(PolicyError::new("grants must be expanded before a policy is compiled"));
        } else if self.allow.len() + self.deny.len() > MAX_RULES {
            return Err(PolicyError::new(format!(
                "the policy has more than {MAX_RULES} rules; cover several hosts with a wildcard"
            )));
        } else if self.budget.as_ref().is_some_and(|budget| budget.account.is_some()) {
            return Err(PolicyError::new("budget: only a rule's budget takes an `account`"));
        }
        Ok(())
    }
}

impl Policy {
    /// The rules that were compiled, each in its one spelling. A gateway is given these.
    pub fn spec(&self) -> PolicySpec {
        let [allow, deny] =
            [&self.allow, &self.deny].map(|it| it.rules.iter().map(|it| it.spec.clone()).collect());
        let limit = |most| Some(most).filter(|most| *most != u64::MAX);
        let budget = self.budgets.get(SANDBOX_ACCOUNT).map(|most| BudgetSpec {
            requests: limit(most.requests),
            bytes_out: limit(most.bytes_out),
            account: None,
        });
        PolicySpec { budget, ..PolicySpec::of_rules(allow, deny) }
    }

    /// The name of each secret that a rule injects, and the hosts that it would go to.
    pub fn injections(&self) -> impl Iterator<Item = (&HostPattern, &str)> {
        self.injection_forms().map(|(hosts, injection)| (hosts, injection.secret()))
    }

    /// [`PolicySpec::needs_operator`] of the rules that were compiled, a registry's among them.
    pub fn needs_operator(&self) -> Option<String> {
        self.spec().needs_operator()
    }

    pub(crate) fn check_one_mode(&self, rule: &Rule) -> Result<(), PolicyError> {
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
        Ok(())
    }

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

    /// The `allow` rules that name all the hosts of `rule`.
    pub(crate) fn covering(&self, rule: &Rule) -> impl Iterator<Item = &Arc<Rule>> {
        self.allow.covering(&rule.spec.host).into_iter()
    }

    /// The `deny` rules that name all its hosts.
    pub(crate) fn against(&self, rule: &Rule) -> Vec<&Rule> {
        self.deny.covering(&rule.spec.host).into_iter().map(|it| &**it).collect()
    }
}
