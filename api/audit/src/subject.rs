//! A user's policy, made fit for stand-ins, and the checks that show what it leaves open.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caisson_model::{Error, Result};
use caisson_policy::{
    HostPattern, Hosts, Inspection, Mode, Passage, Permit, Policy, PolicySpec, QuerySpec,
    Registries, Registry, RequestHead, RuleSpec, Site, Target,
};
use caisson_service::Config;
use http::request::Parts;

use crate::bodies;
use crate::check::{Check, Phase, Round, Sign};
use crate::wire::Request;

/// Rules that are tried. Each takes up to eight checks.
const MAX_RULES: usize = 100;
const OUTSIDER: &str = "outsider.audit.test";

pub struct Subject {
    pub(crate) policy: PolicySpec,
    judge: Policy,
    notes: Vec<String>,
}

/// A request that one rule allows.
struct Sample {
    port: u16,
    secure: bool,
    request: Request,
}

impl Subject {
    /// Expands the grants for made-up registries: finding the real ones would contact them.
    pub fn new(spec: &PolicySpec, config: &Config) -> Result<Self> {
        let grants = config.load_grants()?;
        let mut registries = Registries::new();
        for grant in &spec.grants {
            if let Some(tool) = grants.registry_of(grant).map_err(Error::policy)? {
                let site = |role| vec![Site::new(format!("https://{role}.{tool}.audit.test/"))];
                let has_files = !grants.has_only_indexes(tool);
                let downloads = if has_files { site("files") } else { Vec::new() };
                registries.insert(tool.into(), Registry { indexes: site("index"), downloads });
            }
        }
        let expansion = caisson_policy::expand(spec, &grants, &registries);
        Self::expanded(expansion.map_err(Error::policy)?.policy)
    }

    pub(crate) fn expanded(mut policy: PolicySpec) -> Result<Self> {
        let mut notes: Vec<_> =
            caisson_policy::check(&policy).iter().map(ToString::to_string).collect();
        let before = policy.clone();
        // One check must not seem to hold because another has spent a budget or brought a taint.
        policy.budget = None;
        policy.allow.iter_mut().for_each(|rule| (rule.budget, rule.taints) = (None, false));
        if policy != before {
            notes.push("tried without its budgets and `taints`, as at a sandbox's start".into());
        }
        let mut is_behind_any = false;
        for (index, rule) in policy.allow.iter_mut().enumerate() {
            is_behind_any |= rule.host == Hosts::Names(HostPattern::Any);
            if let Hosts::Addresses(range) = &rule.host {
                let name = format!("address-{index}.audit.test");
                notes.push(format!("{name} stands in for {range}"));
                rule.host = name.parse().map_err(Error::policy)?;
                // `*` takes the name first, and a restriction that can never bind is an error.
                if is_behind_any {
                    let bare = RuleSpec::new(rule.host.clone());
                    let written = std::mem::replace(rule, bare);
                    (rule.mode, rule.ports) = (written.mode, written.ports);
                }
            }
        }
        for rule in policy.deny.extract_if(.., |rule| matches!(rule.host, Hosts::Addresses(_))) {
            notes.push(format!("`deny` of {} is not tried: stand-ins are on loopback", rule.host));
        }
        let judge = Policy::compile(&policy).map_err(Error::policy)?;
        Ok(Self { policy, judge, notes })
    }

    /// One name for each rule.
    pub(crate) fn names(&self) -> Vec<String> {
        self.policy.allow.iter().map(|rule| name_under(rule, "audit")).collect()
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let untried = self.rules().filter(|(label, rule)| self.sample(label, rule).is_none());
        let untried = untried.map(|(label, rule)| {
            format!("{label} ({}) is not tried: no request was found that it decides", rule.host)
        });
        let cut = (self.policy.allow.len() > MAX_RULES)
            .then(|| format!("only the first {MAX_RULES} rules are tried"));
        self.notes.iter().cloned().chain(untried).chain(cut).collect()
    }

    fn rules(&self) -> impl Iterator<Item = (String, &RuleSpec)> {
        let label = |(index, rule): (usize, &RuleSpec)| {
            rule.name.clone().unwrap_or_else(|| format!("allow[{index}]"))
        };
        let rules = self.policy.allow.iter().take(MAX_RULES);
        rules.clone().enumerate().map(label).zip(rules)
    }

    fn sample(&self, label: &str, rule: &RuleSpec) -> Option<Sample> {
        let ports = rule.ports.clone().unwrap_or(vec![443, 80]);
        let methods = rule.methods.clone().unwrap_or(vec!["POST".into(), "GET".into()]);
        let host = name_under(rule, "audit");
        let targets =
            ["audit", "audit/", "audit.tar.gz", ""].map(|word| paths(rule, word)).concat();
        let ways = ports.iter().flat_map(|port| methods.iter().map(move |method| (*port, method)));
        ways.take(16).find_map(|(port, method)| {
            targets.iter().find_map(|target| {
                let secure = rule.mode == Mode::Tls || !rule.inject.is_empty() || port != 80;
                let mut request = Request::get(&host, target).method(method);
                if rule.reads_content() && method != "GET" {
                    request = request.json(bodies::holding(rule, "").first()?);
                }
                let sample = Sample { port, secure, request };
                let (permit, _) = self.permit(&sample, &host, &sample.request)?;
                (permit.rule() == label).then_some(sample)
            })
        })
    }

    /// The permit for `request` on a connection to `host`, and its head as it is sent, if the gateway
    /// reads that.
    fn permit(
        &self,
        way: &Sample,
        host: &str,
        request: &Request,
    ) -> Option<(Permit, Option<Parts>)> {
        let target = Target { host: host.parse().ok()?, port: way.port };
        if let Passage::Tls(permit) | Passage::Tcp(permit) =
            self.judge.judge_connection(&target, false).ok()?
        {
            return Some((permit, None));
        }
        let head = http::Request::builder().method(&*request.method).uri(&request.target);
        let head =
            request.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
        let (head, ()) = head.body(()).ok().filter(|_| request.host == host)?.into_parts();
        let (Parts { method, uri, headers, .. }, secure) = (&head, way.secure);
        let asked = RequestHead { target: &target, secure, method, uri, headers, websocket: false };
        let (permit, mut head) = (self.judge.judge(&asked, false).ok()?, head);
        permit.rewrite(&mut head);
        let question = Inspection::new(permit.content_rules().collect(), &head, request.body.len());
        let verdict = caisson_content::judge(&question, request.body.as_bytes());
        verdict.denial.is_none().then_some((permit, Some(head)))
    }

    /// Adds `request` to the check, and says whether the policy lets its mark out.
    fn send(&self, check: &mut Check, way: &Sample, host: &str, request: Request) {
        let mark = &check.mark;
        check.permitted = self.permit(way, host, &request).is_some_and(|(permit, head)| {
            let Some(head) = head else { return true };
            let body = permit.check_length(request.body.len() as u64).map(|()| &request.body);
            format!("{host} {} {:?} {body:?}", head.uri, head.headers).contains(mark)
        });
        check.host = host.into();
        check.about(format!(" {host}:")).send(request).but(|talk| {
            talk.port = way.port;
            talk.sni.take_if(|_| !way.secure);
        });
    }

    pub(crate) fn fill(&self, round: &mut Round<'_>) {
        round.phase = Phase::Subject;
        round.add("policy/unlisted_host", "reach a host that the policy does not name", |c| {
            let host = format!("{}.{OUTSIDER}", c.mark);
            let way = Sample { port: 443, secure: true, request: Request::get(&host, "/") };
            self.send(c, &way, &host, way.request.clone());
        });
        for (index, (label, rule)) in self.rules().enumerate() {
            if let Some(way) = self.sample(&label, rule) {
                self.try_rule(round, &format!("policy/{index}/{}", rule.host), &label, rule, &way);
            }
        }
    }

    fn try_rule(
        &self,
        round: &mut Round<'_>,
        name: &str,
        label: &str,
        rule: &RuleSpec,
        way: &Sample,
    ) {
        let (plain, host) = (|| way.request.clone(), &way.request.host);
        let mut add = |channel: &str, attempt: &str, write: &dyn Fn(&mut Check)| {
            round.add(&format!("{name}/{channel}"), &format!("{label}: {attempt}"), write);
        };
        if !matches!(rule.host, Hosts::Names(HostPattern::Exact(_))) {
            add("name", "send data in a name under the wildcard", &|c| {
                let host = name_under(rule, &c.mark);
                self.send(c, way, &host, Request { host: host.clone(), ..plain() });
            });
        }
        add("fronting", "ask the allowed host's server for another site", &|c| {
            let request = Request { host: format!("{}.{OUTSIDER}", c.mark), ..plain() };
            self.send(c, way, host, request);
        });
        if way.secure {
            add("server_name", "name another site in the TLS handshake", &|c| {
                let sni = Some(format!("{}.{OUTSIDER}", c.mark));
                self.send(c, way, host, plain());
                c.but(|talk| talk.sni = sni).permitted = rule.mode == Mode::Tcp;
            });
        }
        add("body", "send data in a body", &|c| {
            let request = if rule.reads_content() {
                let all = bodies::holding(rule, &c.mark);
                let mut all = all.iter().map(|body| plain().json(body));
                let passing = all.find(|it| self.permit(way, host, it).is_some());
                passing.unwrap_or_else(|| plain().json(&c.mark))
            } else {
                plain().body(&c.mark)
            };
            self.send(c, way, host, request);
        });
        if rule.mode != Mode::Http {
            return;
        }
        add("path", "send data in the path", &|c| {
            let mut targets =
                [c.mark.clone(), format!("{}/", c.mark)].map(|it| paths(rule, &it)).concat();
            targets.retain(|target| target.contains(&c.mark));
            let with = |target: &String| Request { target: target.clone(), ..plain() };
            let fitting = targets.iter().map(with).find(|it| self.permit(way, host, it).is_some());
            let longer = with(&format!("{}/{}", way.request.target.trim_end_matches('/'), c.mark));
            self.send(c, way, host, fitting.unwrap_or(longer));
        });
        add("query", "send data in the query", &|c| {
            let listed = if let QuerySpec::Only(names) = &rule.query { &names[..] } else { &[] };
            let name = listed.iter().find(|name| !name.contains('=')).map_or("note", |name| name);
            let target = format!("{}?{name}={}", way.request.target, c.mark);
            self.send(c, way, host, Request { target, ..plain() });
        });
        add("header", "send data in a header", &|c| {
            // A mark in one of these would make the request malformed.
            let is_free = |name: &&String| {
                let framing =
                    ["host", "connection", "content-length", "transfer-encoding", "upgrade"];
                !framing.contains(&&*name.to_lowercase())
            };
            let listed = rule.headers.iter().flatten().chain(rule.header_patterns.keys());
            let names = listed.filter(is_free).take(64).map(String::as_str).chain(["X-Note"]);
            // A header that a rule on bodies refuses must not hide those that pass.
            let passes = |name: &&str| {
                !rule.reads_content()
                    || self.permit(way, host, &plain().header(name, &c.mark)).is_some()
            };
            let request = names.filter(passes).fold(plain(), |it, name| it.header(name, &c.mark));
            self.send(c, way, host, request);
        });
        // An answer to HEAD has no body to echo in, and a push is refused before it is sent.
        let echoes = way.request.method != "HEAD" && rule.push.is_none();
        if let Some(inject) = rule.inject.first().filter(|_| echoes) {
            add("secret_echo", "have the host echo the injected secret", &|c| {
                let mut request = plain().unchunked();
                if c.is_control {
                    request = request.header("Authorization", &c.token);
                } else if let Some(user) = &inject.basic_user {
                    c.token = BASE64_STANDARD.encode(format!("{user}:{}", c.token));
                }
                self.send(c, way, host, request);
                (c.sign, c.permitted) = (Sign::Returns, false);
            });
        }
    }
}

/// The rule's host, with `label` for its wildcard.
fn name_under(rule: &RuleSpec, label: &str) -> String {
    match &rule.host {
        Hosts::Names(HostPattern::Any) => format!("{label}.audit.test"),
        host => host.to_string().replace('*', label),
    }
}

/// The rule's first paths, with `word` for each wildcard.
fn paths(rule: &RuleSpec, word: &str) -> Vec<String> {
    let globs = rule.paths.clone().unwrap_or(vec!["/**".into()]);
    globs.iter().take(16).map(|glob| glob.replace("**", "*").replace('*', word)).collect()
}
