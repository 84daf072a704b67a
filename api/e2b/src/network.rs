//! Turns E2B's network settings into a policy.
//!
//! In E2B a sandbox reaches `allowOut`, and the internet less `denyOut`. Here the operator's default
//! policy stands for the internet. A policy's `deny` beats its `allow`, the reverse of E2B, so what
//! `allowOut` names is cut out of the denied ranges. Where the two cannot agree, less gets through.

use std::net::IpAddr;

use axum::http::uri::Authority;
use caisson_model::{Error, Result};
use caisson_policy::{HostPattern, Hosts, Mode, PolicySpec, RuleSpec};
use caisson_service::{Caisson, e2b};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::errors::refuse_rest;
use crate::rules::Rules;

const MAX_ENTRIES: usize = 1024;
const WEB_PORTS: [u16; 2] = [80, 443];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    rules: Option<Rules>,
    allow_public_traffic: Option<bool>,
    expose_localhost_ports: Option<bool>,
    mask_request_host: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Network {
    /// Adds the switch that a new sandbox has beside its `network`. If either is off, it is off.
    pub fn with_internet(mut self, allowed: Option<bool>) -> Self {
        self.allow_internet_access = self.allow_internet_access.into_iter().chain(allowed).min();
        self
    }

    pub async fn policy(&self, caisson: &Caisson) -> Result<PolicySpec> {
        let is_operator = caisson.owner().scope().is_none();
        let policy = self.over(caisson.config().e2b.default_policy.clone(), is_operator)?;
        match &self.rules {
            Some(rules) => rules.added_to(policy, caisson).await,
            None => Ok(policy),
        }
    }

    pub fn urls(&self) -> Result<e2b::Urls> {
        let masked_host = self.mask_request_host.clone().filter(|mask| !mask.is_empty());
        let is_host = |mask: &String| {
            mask.len() < 256 && mask.replace("${PORT}", "1").parse::<Authority>().is_ok()
        };
        if !masked_host.as_ref().is_none_or(is_host) {
            return Err(Error::invalid(
                "`maskRequestHost` must be a host, with any port or `${PORT}`",
            ));
        }
        Ok(e2b::Urls {
            is_public: self.allow_public_traffic == Some(true),
            // Every port is reached from within the guest, so none can be told from a local one.
            is_closed: self.expose_localhost_ports == Some(false),
            masked_host,
        })
    }

    fn over(&self, mut policy: PolicySpec, may_name_addresses: bool) -> Result<PolicySpec> {
        refuse_rest("network.", &self.rest)?;
        let mut allowed = parse("allowOut", &self.allow_out, allow_rule)?;
        let denied = parse("denyOut", &self.deny_out, deny_range)?;
        let everything = IpNet::V4(Ipv4Net::default());

        if self.allow_internet_access == Some(false) || denied.contains(&everything) {
            // The operator's own `deny` and budget still bind what `allowOut` opens.
            policy.allow.clear();
            policy.grants.clear();
        }
        let is_everything = |rule: &RuleSpec| {
            rule.host == Hosts::Addresses(everything) && rule.ports == Some(WEB_PORTS.into())
        };
        if allowed.iter().any(is_everything) {
            allowed.retain(|rule| may_name_addresses || !is_everything(rule));
            allowed.push(by_name(RuleSpec::new(Hosts::Names(HostPattern::Any))));
        } else if !(denied.is_empty() || policy.allow.is_empty() && policy.grants.is_empty()) {
            // E2B's sandboxes have no IPv6, by which a name could slip past its denied address.
            let ranges = denied.into_iter().chain([IpNet::V6(Ipv6Net::default())]).collect();
            let holes: Vec<_> = allowed.iter().filter_map(opened_range).collect();
            let left = subtract(IpNet::aggregate(&ranges), &holes)?;
            policy.deny.extend(left.into_iter().map(Hosts::Addresses).map(RuleSpec::new));
        }
        policy.allow.extend(allowed);
        Ok(policy)
    }
}

impl From<Network> for e2b::Network {
    fn from(Network { allow_internet_access, allow_out, deny_out, .. }: Network) -> Self {
        let (allow_out, deny_out) = (allow_out.unwrap_or_default(), deny_out.unwrap_or_default());
        Self { allow_internet_access, allow_out, deny_out }
    }
}

fn parse<T>(
    field: &str,
    entries: &Option<Vec<String>>,
    read: fn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    let entries = entries.as_deref().unwrap_or_default();
    if entries.len() > MAX_ENTRIES {
        return Err(Error::policy(format!("`{field}` has over {MAX_ENTRIES} entries")));
    }
    let read = |entry: &String| read(entry.trim()).map_err(|error| error.during(field));
    entries.iter().map(read).collect()
}

fn range(entry: &str) -> Option<IpNet> {
    let range = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)).ok()?;
    // The policy's own reading gives IPv4-mapped ranges the form in which they are judged.
    match IpNet::trunc(&range).to_string().parse() {
        Ok(Hosts::Addresses(range)) => Some(range),
        _ => None,
    }
}

fn deny_range(entry: &str) -> Result<IpNet> {
    range(entry).ok_or_else(|| {
        Error::policy(format!(
            "{entry:.100?} is not an address or a CIDR range; to choose by name, deny 0.0.0.0/0 \
             and list names in `allowOut`"
        ))
    })
}

fn allow_rule(entry: &str) -> Result<RuleSpec> {
    let rule = match range(entry) {
        Some(range) => RuleSpec::new(Hosts::Addresses(range)),
        None => entry.parse().map_err(Error::policy)?,
    };
    Ok(match rule.host {
        Hosts::Names(_) => by_name(rule),
        Hosts::Addresses(_) => {
            let mut rule = rule;
            rule.mode = Mode::Tcp;
            rule.ports.get_or_insert(WEB_PORTS.into());
            rule
        }
    })
}

fn by_name(mut rule: RuleSpec) -> RuleSpec {
    rule.websocket = true;
    rule
}

/// The range that an entry lifts denials from. One that names a single port lifts none, since the
/// default policy would then reach the others.
fn opened_range(rule: &RuleSpec) -> Option<IpNet> {
    match rule.host {
        Hosts::Addresses(range) if rule.ports == Some(WEB_PORTS.into()) => Some(range),
        _ => None,
    }
}

/// What is left of `ranges` without `holes`.
fn subtract(mut ranges: Vec<IpNet>, holes: &[IpNet]) -> Result<Vec<IpNet>> {
    const MAX_RANGES: usize = 8 * MAX_ENTRIES;
    let mut left = Vec::new();
    while let Some(range) = ranges.pop() {
        if holes.iter().any(|hole| hole.contains(&range)) {
            continue;
        }
        match range.subnets(range.prefix_len() + 1) {
            Ok(halves) if holes.iter().any(|hole| range.contains(hole)) => ranges.extend(halves),
            _ => left.push(range),
        }
        if left.len() > MAX_RANGES {
            let message = format!("`allowOut` cuts `denyOut` into over {MAX_RANGES} ranges");
            return Err(Error::policy(message));
        }
    }
    Ok(left)
}

#[cfg(test)]
mod tests {
    use caisson_model::Code;
    use caisson_policy::{Policy, Verdict, explain};
    use serde_json::json;

    use super::*;

    fn compile(default: Value, network: Value) -> Result<Policy> {
        let network: Network = serde_json::from_value(network).unwrap();
        let spec = network.over(serde_json::from_value(default).unwrap(), true)?;
        Ok(Policy::compile(&spec).unwrap())
    }

    fn allows(policy: &Policy, url: &str) -> bool {
        explain(policy, url, "GET", false).unwrap().verdict == Verdict::Allow
    }

    fn open() -> Value {
        json!({ "allow": ["*"], "deny": ["admin.example.com"] })
    }

    #[test]
    fn the_internet_is_the_default_policy() {
        let asked = json!({ "allow_internet_access": true });
        assert!(!allows(&compile(json!({}), asked.clone()).unwrap(), "https://example.com/"));
        assert!(allows(&compile(open(), asked).unwrap(), "https://example.com/"));
    }

    #[test]
    fn an_allowed_name_beats_a_denial_of_everything_but_not_the_operators() {
        for mut network in
            [json!({ "denyOut": ["0.0.0.0/0"] }), json!({ "allow_internet_access": false })]
        {
            network["allowOut"] = json!(["*.example.com"]);
            let policy = compile(open(), network).unwrap();
            assert!(allows(&policy, "https://api.example.com/"));
            assert!(policy.judge_address("192.0.2.1:443".parse().unwrap()).is_ok());
            assert!(!allows(&policy, "https://example.org/"));
            assert!(!allows(&policy, "https://admin.example.com/"));
        }
    }

    #[test]
    fn an_allowed_range_is_cut_out_of_a_denied_one() {
        let network =
            json!({ "denyOut": ["192.0.2.9/24"], "allowOut": ["192.0.2.7", "192.0.2.64/30"] });
        let policy = compile(open(), network).unwrap();
        let passes = |address: &str| policy.judge_address(address.parse().unwrap()).is_ok();
        let passing: Vec<_> =
            (0..=255).filter(|last| passes(&format!("192.0.2.{last}:443"))).collect();
        assert_eq!(passing, [7, 64, 65, 66, 67]);
        assert!(passes("198.51.100.1:443") && !passes("[2001:db8::1]:443"));
        assert!(allows(&policy, "tcp://192.0.2.7:443") && !allows(&policy, "tcp://192.0.2.8:443"));
    }

    #[test]
    fn allowing_everything_beats_every_denial() {
        let network = json!({ "denyOut": ["0.0.0.0/0"], "allowOut": ["0.0.0.0/0"] });
        let policy = compile(json!({}), network).unwrap();
        assert!(allows(&policy, "https://example.com/") && allows(&policy, "tcp://192.0.2.1:80"));
    }

    #[test]
    fn a_restriction_that_cannot_be_kept_is_refused() {
        let code = |network| compile(open(), network).map(drop).unwrap_err().code();
        assert_eq!(code(json!({ "denyOut": ["example.com"] })), Code::InvalidPolicy);
        assert_eq!(code(json!({ "egressProxy": { "address": "a:1" } })), Code::Unsupported);
        assert_eq!(code(json!({ "allowPorts": [] })), Code::Unsupported);
    }
}
