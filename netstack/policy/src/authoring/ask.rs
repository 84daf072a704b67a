//! Rules with `ask`: their place in a policy, and the daemon's own check of a VMM under them.

use crate::{
    Denial, HostPattern, Hosts, Policy, PolicyError, PolicySpec, Reason, RuleSpec, Target,
};

/// The longest that a request may wait for an approval.
pub const MAX_ASK_SECONDS: u32 = 3600;

impl RuleSpec {
    /// The rule of `--ask`.
    pub fn asking() -> Self {
        Self { ask: true, websocket: true, ..Self::new(Hosts::Names(HostPattern::Any)) }
    }

    pub(crate) fn check_ask(&self) -> Result<(), PolicyError> {
        let flaw = match self.ask_seconds {
            Some(_) if !self.ask => "`ask_seconds` needs ask = true".to_owned(),
            Some(seconds) if !(1..=MAX_ASK_SECONDS).contains(&seconds) => {
                format!("`ask_seconds` must be 1 to {MAX_ASK_SECONDS}, not {seconds}")
            }
            _ if self.ask && self.tokens_for.is_some() => {
                "`tokens_for` matches no request of the guest; put `ask` on the registry's rule"
                    .to_owned()
            }
            _ => return Ok(()),
        };
        Err(PolicyError::new(flaw))
    }
}

impl PolicySpec {
    /// Adds `rules` to the end of `allow`. A last rule that asks about everything stays last.
    pub fn add_rules(&mut self, rules: impl IntoIterator<Item = RuleSpec>) {
        let last = self.take_last_asking();
        self.allow.extend(rules.into_iter().chain(last));
    }

    pub(super) fn take_last_asking(&mut self) -> Option<RuleSpec> {
        self.allow.pop_if(|rule| rule.asks_about_everything())
    }
}

impl Policy {
    /// Whether a rule could have led a gateway to ask about `target`.
    pub fn judge_question(&self, target: &Target, tainted: bool) -> Result<(), Denial> {
        let rules = self.route(target, tainted)?.allow;
        if rules.iter().any(|rule| rule.applies(tainted) && rule.spec.ask) {
            return Ok(());
        }
        let detail = format!("no rule asks about {target} now; try again");
        Err(Denial { reason: Reason::NotApproved, detail, rule: None })
    }

    /// Whether each rule that could lead to this dial asks first.
    pub fn dial_needs_approval(&self, target: &Target, private: bool, tainted: bool) -> bool {
        let rules = self.route(target, tainted).map(|route| route.allow).unwrap_or_default();
        let mut usable =
            rules.iter().filter(|it| it.applies(tainted) && (it.spec.private || !private));
        usable.all(|rule| rule.spec.ask)
    }
}
