//! Judges a request by its host's name, with the real policy, and spends leased budget on it.

use std::collections::BTreeMap;

use caisson_model::Time;
use caisson_policy::{Attempt, Facts, GatewayConfig, Policy, Record, Spend, Verdict};

/// The sandbox's own budget.
pub const ACCOUNT: &str = "";

#[derive(Debug, Default)]
pub struct Gateway {
    pub config: GatewayConfig,
    policy: Policy,
    pub is_untraceable: bool,
    pub leased_requests: u64,
}

pub enum Decision {
    Send(Box<Record>),
    Refuse,
    NeedsLease,
}

impl Gateway {
    pub fn enforce(&mut self, config: GatewayConfig) {
        (self.policy, self.config) = (Policy::compile(&config.policy).unwrap(), config);
    }

    pub fn decide(&mut self, host: &str) -> Decision {
        let judged = self.policy.judge_name(&host.parse().unwrap(), self.config.tainted);
        if judged.is_err() || self.is_untraceable {
            return Decision::Refuse;
        }
        if self.policy.budgets().contains_key(ACCOUNT) {
            let Some(left) = self.leased_requests.checked_sub(1) else {
                return Decision::NeedsLease;
            };
            self.leased_requests = left;
        }
        Decision::Send(Box::new(Record {
            time_ms: Time::now().unix_ms(),
            tag: 0,
            kind: Attempt::Request,
            verdict: Verdict::Allow,
            count: 1,
            facts: Facts { host: Some(host.into()), ..Facts::default() },
        }))
    }

    pub fn settle(&mut self) -> BTreeMap<String, Spend> {
        let requests = std::mem::take(&mut self.leased_requests);
        [(ACCOUNT.into(), Spend { requests, bytes_out: 0 })].into()
    }
}
