//! Finds the rules for a host by look-up, so that other hosts' rules cost nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ipnet::IpNet;

use super::rule::Rule;
use crate::limits::MAX_RULES_PER_HOST;
use crate::{Host, HostName, HostPattern, Hosts, PolicyError};

/// A list of rules, in order.
#[derive(Debug, Default)]
pub(crate) struct Index {
    pub rules: Vec<Arc<Rule>>,
    exact: HashMap<String, Vec<usize>>,
    below: HashMap<String, Vec<usize>>,
    any: Vec<usize>,
    ranges: HashMap<IpNet, Vec<usize>>,
    prefix_lengths: BTreeSet<u8>,
}

impl Index {
    pub fn push(&mut self, rule: Rule) -> Result<(), PolicyError> {
        let positions = match &rule.spec.host {
            Hosts::Names(HostPattern::Exact(name)) => {
                self.exact.entry(name.to_string()).or_default()
            }
            Hosts::Names(HostPattern::Below(name)) => {
                self.below.entry(name.to_string()).or_default()
            }
            Hosts::Names(HostPattern::Any) => &mut self.any,
            Hosts::Addresses(range) => {
                self.prefix_lengths.insert(range.prefix_len());
                self.ranges.entry(range.trunc()).or_default()
            }
        };
        if positions.len() == MAX_RULES_PER_HOST {
            return Err(PolicyError::new(format!(
                "more than {MAX_RULES_PER_HOST} rules name {}; list several `paths` in one rule",
                rule.spec.host
            )));
        }
        positions.push(self.rules.len());
        self.rules.push(Arc::new(rule));
        Ok(())
    }

    /// The rules that name `host`, in order.
    pub fn of(&self, host: &Host) -> Vec<&Arc<Rule>> {
        match host {
            Host::Name(name) => self.of_name(name),
            Host::Address(address) => self.of_range(address.to_canonical().into()),
        }
    }

    pub fn of_name(&self, name: &HostName) -> Vec<&Arc<Rule>> {
        self.in_order(self.exact.get(name.as_str()).into_iter().chain(self.above(name)))
    }

    /// The rules that name every one of `hosts`, in order.
    #[cfg(feature = "authoring")]
    pub fn covering(&self, hosts: &Hosts) -> Vec<&Arc<Rule>> {
        match hosts {
            Hosts::Names(HostPattern::Exact(name)) => self.of_name(name),
            Hosts::Names(HostPattern::Below(name)) => {
                self.in_order(self.below.get(name.as_str()).into_iter().chain(self.above(name)))
            }
            Hosts::Names(HostPattern::Any) => self.in_order([&self.any].into_iter()),
            Hosts::Addresses(range) => self.of_range(*range),
        }
    }

    fn of_range(&self, range: IpNet) -> Vec<&Arc<Rule>> {
        let lengths = self.prefix_lengths.range(..=range.prefix_len());
        let wider = lengths.flat_map(|length| IpNet::new(range.addr(), *length));
        self.in_order(wider.filter_map(|wider| self.ranges.get(&wider.trunc())))
    }

    fn above<'a>(&'a self, name: &'a HostName) -> impl Iterator<Item = &'a Vec<usize>> {
        name.parents().filter_map(|parent| self.below.get(parent)).chain([&self.any])
    }

    fn in_order<'a>(&self, lists: impl Iterator<Item = &'a Vec<usize>>) -> Vec<&Arc<Rule>> {
        let mut positions: Vec<usize> = lists.flatten().copied().collect();
        positions.sort_unstable();
        positions.into_iter().map(|position| &self.rules[position]).collect()
    }
}
