//! Folds floods of records into counts.
//!
//! Records form a tree: by reason, then command, domain, host, and last all their facts. A node
//! has only so many children, and what finds no place is counted in the node above. So a flood of
//! paths cannot hide another host, nor a flood of names another domain, command or reason.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use caisson_policy::{Facts, Record, Verdict};

use crate::limits;

/// Records that are exactly alike and still pass one by one, until the next [`Folds::clear`].
const MAX_DUPLICATES: u32 = 10;
/// Children of a node of denials.
const DENIED_CHILDREN: u32 = 128;
/// Children of a node of allowed attempts. A policy is learnt from these, and installs are quick.
const ALLOWED_CHILDREN: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Hash)]
enum Level {
    Reason,
    Command,
    Domain,
    Host,
    Exact,
}

#[derive(Default)]
pub(super) struct Folds {
    /// By a keyed hash, which a guest cannot make collide.
    nodes: HashMap<u64, Node>,
    hasher: RandomState,
}

#[derive(Default)]
struct Node {
    children: u32,
    passed: u32,
    folded: Option<Box<Record>>,
}

impl Folds {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Gives `record` back if `may_pass` and it is not part of a flood, and else counts it.
    pub fn admit(&mut self, mut record: Record, may_pass: bool) -> Option<Record> {
        let (level, key) = self.place(&record);
        let node = self.nodes.entry(key).or_default();
        if level == Level::Exact && may_pass && node.passed < MAX_DUPLICATES {
            node.passed += 1;
            return Some(record);
        }
        if let Some(folded) = &mut node.folded {
            let add = |sum: Option<u64>, more: Option<u64>| {
                sum.into_iter().chain(more).reduce(u64::saturating_add)
            };
            folded.count += record.count;
            folded.facts.bytes_out = add(folded.facts.bytes_out, record.facts.bytes_out);
            folded.facts.bytes_in = add(folded.facts.bytes_in, record.facts.bytes_in);
            folded.facts.masked_bytes = add(folded.facts.masked_bytes, record.facts.masked_bytes);
        } else {
            generalize(&mut record, level);
            node.folded = Some(Box::new(record));
        }
        None
    }

    /// Takes out the counts, oldest first.
    pub fn counts(&mut self) -> Vec<Record> {
        let folded = self.nodes.values_mut().filter_map(|node| node.folded.take());
        let mut records: Vec<_> = folded.map(|record| *record).collect();
        records.sort_by_key(|record| record.time_ms);
        records
    }

    /// Takes out the counts, and forgets what was seen.
    pub fn clear(&mut self) -> Vec<Record> {
        let records = self.counts();
        self.nodes = HashMap::new();
        records
    }

    /// The finest node that `record` has or can be given.
    fn place(&mut self, record: &Record) -> (Level, u64) {
        let exact = self.key(record, Level::Exact);
        if self.nodes.contains_key(&exact) {
            return (Level::Exact, exact);
        }
        let most = if record.verdict == Verdict::Deny { DENIED_CHILDREN } else { ALLOWED_CHILDREN };
        let mut parent = (Level::Reason, self.key(record, Level::Reason));
        for level in [Level::Command, Level::Domain, Level::Host, Level::Exact] {
            let key = self.key(record, level);
            if !self.nodes.contains_key(&key) {
                // Allowed attempts leave a quarter of the nodes to denials.
                let kept = if record.verdict == Verdict::Deny { 0 } else { limits::FOLDS / 4 };
                let is_full = self.nodes.len() + kept >= limits::FOLDS;
                let node = self.nodes.entry(parent.1).or_default();
                if is_full || node.children >= most {
                    break;
                }
                node.children += 1;
                self.nodes.insert(key, Node::default());
            }
            parent = (level, key);
        }
        parent
    }

    fn key(&self, record: &Record, level: Level) -> u64 {
        let Facts { reason, detail, host, port, protocol, method, path, rule, .. } = &record.facts;
        let Facts { address, status, secret, masked_bytes, subject, .. } = &record.facts;
        let base = (level, record.kind, record.verdict, reason);
        let place = (host, port, protocol, rule);
        match level {
            Level::Reason => self.hasher.hash_one(base),
            Level::Command => self.hasher.hash_one((base, record.tag)),
            Level::Domain => self.hasher.hash_one((base, record.tag, host.as_deref().map(domain))),
            Level::Host => self.hasher.hash_one((base, record.tag, place)),
            Level::Exact => {
                let rest = (detail, method, path, address, status, secret, masked_bytes.is_some());
                self.hasher.hash_one((base, record.tag, place, rest, subject))
            }
        }
    }
}

/// The last two labels of a name. All addresses are one domain.
fn domain(host: &str) -> &str {
    if host.parse::<std::net::IpAddr>().is_ok() {
        return "";
    }
    host.rmatch_indices('.').nth(1).and_then(|(dot, _)| host.get(dot + 1..)).unwrap_or(host)
}

/// Leaves in `record` only what everything in a node of `level` has in common.
fn generalize(record: &mut Record, level: Level) {
    let Facts { reason, host, port, protocol, rule, bytes_out, bytes_in, masked_bytes, .. } =
        record.facts.clone();
    let detail = Some("too many to list one by one".to_owned());
    let common = Facts { reason, detail, bytes_out, bytes_in, masked_bytes, ..Facts::default() };
    record.facts = match level {
        Level::Exact => return,
        Level::Host => Facts { host, port, protocol, rule, ..common },
        Level::Domain => {
            let domain = host.as_deref().map(domain).filter(|domain| !domain.is_empty());
            Facts { host: domain.map(|domain| format!("*.{domain}")), ..common }
        }
        Level::Command | Level::Reason => common,
    };
    if level == Level::Reason {
        record.tag = 0;
    }
}
