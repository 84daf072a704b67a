//! Writes the narrowest policy that would allow again what a trace shows was allowed.
//!
//! The names and paths in a trace are a guest's. They become literals, never wildcards, and what
//! was denied never becomes a rule.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use http::{HeaderMap, Method};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::named::Named;
use super::{Grants, admission, grant_index, looks_private};
use crate::authoring::limits::{MAX_LIST, MAX_TEXT};
use crate::enforce::Glob;
use crate::text::shown;
use crate::{
    Attempt, Facts, InjectSpec, Mode, Passage, Permit, Policy, PolicySpec, Record, RequestHead,
    RuleSpec, Target, Verdict,
};

/// Different denials that are listed. The rest are counted.
const MAX_REFUSED: usize = 1000;
/// A record keeps about this much of a path.
const MAX_WHOLE_PATH: usize = 1020;
/// What would be special in a glob, or be trimmed from it.
const GLOB_SPECIAL: &AsciiSet = &CONTROLS.add(b'*').add(b' ').add(b'?').add(b'#');

/// What a trace teaches.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Learned {
    /// Covers what was allowed.
    pub policy: PolicySpec,
    /// What was denied, for a person to decide.
    pub denied: Vec<Refused>,
    /// Where the policy is wider than the trace, or rests on a guess.
    pub notes: Vec<String>,
}

/// Something that was denied.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Refused {
    /// What it was, in printable ASCII.
    pub attempt: String,
    /// The reason that the trace gives.
    pub reason: String,
    /// How many times.
    pub count: u64,
}

impl Learned {
    /// The policy as a file, with the rest as comments.
    pub fn to_toml(&self) -> String {
        let comment = |text: &str| format!("# {}\n", text.replace(char::is_control, " "));
        let mut text = comment("The narrowest policy that covers the trace.");
        text.extend(self.notes.iter().map(|note| comment(note)));
        text += &self.policy.to_toml();
        if !self.denied.is_empty() {
            text += "\n# Denied, and left out. Add a rule only for what the task should do.\n";
        }
        let line =
            |it: &Refused| comment(&format!("  {} x {} ({})", it.count, it.attempt, it.reason));
        text + &self.denied.iter().map(line).collect::<String>()
    }
}

/// Learns from `records` alone. [`learn_under`] does better where the policy is known.
pub fn learn(records: impl IntoIterator<Item = impl Borrow<Record>>) -> Learned {
    learn_under(records, &PolicySpec::default(), &Grants::builtin())
}

/// Learns from `records`, made under `in_force` (with its grants not expanded). Each rule keeps what
/// a trace does not show of the rule that it narrows, such as how a secret is sent, and each grant
/// that was used is kept, narrowed to the packages seen.
pub fn learn_under(
    records: impl IntoIterator<Item = impl Borrow<Record>>,
    in_force: &PolicySpec,
    grants: &Grants,
) -> Learned {
    let rules = PolicySpec { grants: Vec::new(), ..in_force.clone() };
    let policy = Policy::compile(&rules).unwrap_or_default();
    let mut seen = Observations::default();
    for record in records {
        let Record { kind, verdict, count, facts, .. } = record.borrow();
        let grant = facts.rule.as_deref().and_then(grant_index);
        match (verdict, grant.and_then(|index| Some((index, in_force.grants.get(index)?)))) {
            (Verdict::Deny, _) => seen.refuse(facts, *count),
            (Verdict::Allow, _) if *kind == Attempt::Dns => {}
            (Verdict::Allow, _) if *kind == Attempt::Request && facts.path.is_none() => {
                let note =
                    "The trace has only a count of some requests, which may need more rules.";
                seen.notes.insert(note.to_owned());
            }
            (Verdict::Allow, Some((index, grant))) => {
                let package = grants.package_in(&grant.tool, facts);
                seen.packages.entry(index).or_default().extend(package);
                seen.named_by_grant.entry(index).or_default().add(facts);
            }
            (Verdict::Allow, None) => drop(seen.allow(*kind, facts, &policy)),
        }
    }
    seen.finish(rules, in_force, grants)
}

#[derive(Default)]
struct Observations {
    groups: BTreeMap<Target, Vec<RequestGroup>>,
    packages: BTreeMap<usize, BTreeSet<String>>,
    /// By the rule's position. Its GET carries the answers to its POSTs, so they are narrowed alike.
    named: BTreeMap<(Target, usize), Named>,
    named_by_grant: BTreeMap<usize, Named>,
    refused: BTreeMap<(String, String), u64>,
    unlisted: u64,
    notes: BTreeSet<String>,
}

/// Requests with one method that were treated alike.
struct RequestGroup {
    /// Where the rule that allowed them stands in the policy in force.
    position: usize,
    /// With no `paths`.
    rule: RuleSpec,
    /// `None` stands for a path that no glob can match.
    paths: BTreeSet<Option<String>>,
}

impl Observations {
    fn refuse(&mut self, facts: &Facts, count: u64) {
        let text = |part: &Option<String>| shown(part.as_deref().unwrap_or_default());
        let port = facts.port.map(|port| format!(":{port}")).unwrap_or_default();
        let what = facts.method.as_deref().or(facts.protocol.as_deref()).unwrap_or("lookup");
        let attempt = format!("{} {}{port}{}", shown(what), text(&facts.host), text(&facts.path));
        let key = (attempt, text(&facts.reason));
        let total = match self.refused.len() < MAX_REFUSED || self.refused.contains_key(&key) {
            true => self.refused.entry(key).or_default(),
            false => &mut self.unlisted,
        };
        *total = total.saturating_add(count);
    }

    fn allow(&mut self, kind: Attempt, facts: &Facts, policy: &Policy) -> Option<()> {
        let target = Target { host: facts.host.as_ref()?.parse().ok()?, port: facts.port? };
        let (position, mut base) = match rule_in_force(kind, facts, &target, policy) {
            Some(permit) => (permit.position(), permit.spec().clone()),
            None => (usize::MAX, self.guess(kind, facts, &target)?),
        };
        if let Some(budget) = &mut base.budget {
            // The rules that are made of one rule share its budget.
            budget.account.get_or_insert_with(|| format!("allow[{position}] {}", base.host));
        }
        // A rule's methods are upper case, so it cannot name one that is not.
        let plain = |it: &String| it.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
        let rule = RuleSpec {
            host: target.host.clone().into(),
            ports: Some(vec![target.port]),
            name: None,
            methods: facts.method.clone().filter(plain).map(|method| vec![method]),
            paths: None,
            path_pattern: None,
            ..base
        };
        if rule.reads_content() {
            self.named.entry((target.clone(), position)).or_default().add(facts);
        }
        let groups = self.groups.entry(target).or_default();
        let index = groups.iter().position(|it| it.rule == rule).unwrap_or_else(|| {
            groups.push(RequestGroup { position, rule, paths: BTreeSet::new() });
            groups.len() - 1
        });
        groups[index].paths.extend(facts.path.as_deref().map(literal_glob));
        Some(())
    }

    /// What the record alone says of the rule that allowed it.
    fn guess(&mut self, kind: Attempt, facts: &Facts, target: &Target) -> Option<RuleSpec> {
        let mode = match (kind, facts.protocol.as_deref()) {
            (Attempt::Request, _) => Mode::Http,
            // A failed handshake is no sign that the rule was in `tls` mode.
            (_, _) if facts.reason.is_some() && facts.address.is_none() => return None,
            (_, Some("tls")) => Mode::Tls,
            (_, Some("tcp")) => Mode::Tcp,
            _ => return None,
        };
        let secrets = facts.secret.iter().flat_map(|names| names.split(','));
        let inject =
            secrets.map(|it| InjectSpec { secret: it.to_owned(), ..InjectSpec::default() });
        if facts.secret.is_some() {
            let note =
                format!("The trace does not say how {target} takes its secret; check `inject`.");
            self.notes.insert(note);
        }
        let address = facts.address.as_ref().and_then(|it| it.parse::<SocketAddr>().ok());
        Some(RuleSpec {
            mode,
            private: address.is_some_and(|address| looks_private(address.ip())),
            websocket: facts.status == Some(101),
            inject: inject.collect(),
            ..RuleSpec::new(target.host.clone().into())
        })
    }

    fn finish(mut self, rules: PolicySpec, in_force: &PolicySpec, grants: &Grants) -> Learned {
        let mut policy = PolicySpec { allow: Vec::new(), ..rules };
        for (target, mut groups) in self.groups {
            // One rule on paths would make the gateway refuse the unclear path under every rule.
            let has_unmatchable_path = groups.iter().any(|it| it.paths.contains(&None));
            if has_unmatchable_path {
                self.notes.insert(format!("{target} was sent a path that no glob can match."));
            }
            let start = policy.allow.len();
            // A rule that was widened to `**` must not come before one that restricts a part of it.
            groups.sort_by_key(|it| it.position);
            for RequestGroup { mut rule, paths, position } in groups {
                if let Some(named) = self.named.get(&(target.clone(), position)) {
                    named.narrow(&mut rule);
                }
                if rule.mode == Mode::Http && !has_unmatchable_path {
                    if paths.len() > MAX_LIST {
                        self.notes.insert(format!("{target} was sent too many paths to list."));
                    }
                    rule.paths = Some(fold_paths(paths.into_iter().flatten().collect()));
                }
                add_merged(&mut policy.allow, start, rule);
            }
        }
        for host in admission::remove_flawed(&mut policy) {
            self.notes.insert(format!("A rule for {host} is left out, as it could never match."));
        }
        for (index, names) in self.packages {
            let mut grant = grants.narrowed(&in_force.grants[index], names);
            if grants.takes_models(&grant.tool) {
                self.named_by_grant[&index].narrow_grant(&mut grant);
            }
            policy.grants.push(grant);
        }
        if self.unlisted > 0 {
            self.notes.insert(format!("{} more denials are not listed.", self.unlisted));
        }
        let refused = |((attempt, reason), count)| Refused { attempt, reason, count };
        let denied = self.refused.into_iter().map(refused).collect();
        Learned { policy, denied, notes: self.notes.into_iter().collect() }
    }
}

/// Judged again rather than looked up by name, since the policy may have changed meanwhile.
fn rule_in_force(kind: Attempt, facts: &Facts, target: &Target, policy: &Policy) -> Option<Permit> {
    let judge = |tainted| match (kind, policy.judge_connection(target, tainted).ok()?) {
        (Attempt::Connect, Passage::Tls(permit) | Passage::Tcp(permit)) => Some(permit),
        (Attempt::Request, Passage::Http) => {
            let head = RequestHead {
                target,
                secure: facts.protocol.as_deref() != Some("http"),
                method: &Method::from_bytes(facts.method.as_ref()?.as_bytes()).ok()?,
                uri: &facts.path.as_ref()?.parse().ok()?,
                headers: &HeaderMap::new(),
                websocket: facts.status == Some(101),
            };
            policy.judge(&head, tainted).ok()
        }
        _ => None,
    };
    let permits: Vec<_> = [false, true].into_iter().filter_map(judge).collect();
    let named = permits.iter().find(|permit| Some(permit.rule()) == facts.rule.as_deref());
    named.or(permits.first()).cloned()
}

/// The glob that matches `path` and nothing else; or if the trace may have cut it short, its folder.
pub(super) fn literal_glob(path: &str) -> Option<String> {
    let glob = match path.rsplit_once('/').filter(|_| path.len() >= MAX_WHOLE_PATH) {
        Some((folder, _)) => format!("{}/**", utf8_percent_encode(folder, GLOB_SPECIAL)),
        None => utf8_percent_encode(path, GLOB_SPECIAL).to_string(),
    };
    (glob.len() <= MAX_TEXT && Glob::new(&glob).is_ok()).then_some(glob)
}

/// `paths`, with the deepest folded into `**` until one rule can hold them.
fn fold_paths(mut paths: BTreeSet<String>) -> Vec<String> {
    let mut depth = paths.iter().map(|path| path.matches('/').count()).max().unwrap_or(0);
    while paths.len() > MAX_LIST && depth > 0 {
        depth -= 1;
        let fold = |path: String| match path.match_indices('/').nth(depth) {
            Some((slash, _)) => format!("{}/**", &path[..slash]),
            None => path,
        };
        paths = paths.into_iter().map(fold).collect();
    }
    paths.into_iter().collect()
}

/// Adds `rule`, or only its methods if one from `start` on differs in nothing else.
fn add_merged(rules: &mut Vec<RuleSpec>, start: usize, rule: RuleSpec) {
    let alike =
        |it: &&mut RuleSpec| RuleSpec { methods: rule.methods.clone(), ..(*it).clone() } == rule;
    match (rules[start..].iter_mut().find(alike).and_then(|it| it.methods.as_mut()), &rule.methods)
    {
        (Some(methods), Some(more)) => methods.extend(more.iter().cloned()),
        _ => rules.push(rule),
    }
}
