//! The verdicts: on a name, on a connection, and on a request.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::CONTENT_LENGTH;

use super::path::Path;
use super::policy::SANDBOX_ACCOUNT;
use super::refusal::{self, Miss};
use super::rule::Rule;
use super::{Permit, Policy, RequestHead, TokenRequest};
use crate::{Denial, Host, HostName, Mode, Target};

/// How an allowed connection is treated.
#[derive(Debug, Clone)]
pub enum Passage {
    /// Nothing may be dialled yet: each request needs a permit of its own.
    Http,
    /// Its bytes may pass once the TLS server name is seen to agree.
    Tls(Permit),
    /// Its bytes may pass.
    Tcp(Permit),
}

impl Passage {
    /// The mode of the rule that decided.
    pub fn mode(&self) -> Mode {
        match self {
            Self::Http => Mode::Http,
            Self::Tls(_) => Mode::Tls,
            Self::Tcp(_) => Mode::Tcp,
        }
    }
}

/// Who chose a request.
#[derive(Clone, Copy)]
pub(super) enum Asker<'a> {
    /// If responses gave its exact URL, these are the rules that they came under.
    Guest { redirected_by: &'a [&'a str] },
    /// The gateway, which wants a token for the request that has this permit.
    Gateway(&'a Permit),
}

impl Asker<'_> {
    fn may_use(self, rule: &Rule) -> bool {
        match (self, &rule.spec.tokens_for) {
            (Self::Guest { redirected_by }, None) => {
                !rule.spec.only_redirects || redirected_by.contains(&&*rule.label)
            }
            // So a registry gets no token of another's, and a rule none of another login's.
            (Self::Gateway(pull), Some(registry)) => {
                pull.registry_login()
                    && *registry == pull.target.to_string()
                    && rule.spec.inject == pull.rule.spec.inject
            }
            _ => false,
        }
    }
}

/// The rules for one host and port.
pub(crate) struct Route<'a> {
    /// The first of `allow` that taint has left. It sets the mode.
    first: &'a Arc<Rule>,
    pub allow: Vec<&'a Arc<Rule>>,
    /// Those that deny only some requests.
    deny: Vec<&'a Arc<Rule>>,
}

impl Policy {
    /// Whether the guest may look `name` up.
    pub fn judge_name(&self, name: &HostName, tainted: bool) -> Result<(), Denial> {
        let whole = |rule: &&Arc<Rule>| rule.spec.ports.is_none() && !rule.reads_requests();
        if let Some(rule) = self.deny.of_name(name).into_iter().find(whole) {
            return Err(refusal::denied_host(name, rule));
        }
        match &self.allow.of_name(name)[..] {
            [] => Err(refusal::unknown_name(name, None)),
            rules if rules.iter().any(|rule| rule.applies(tainted)) => Ok(()),
            [rule, ..] => Err(refusal::tainted(name, rule)),
        }
    }

    /// Whether the guest may connect to `target`, and how the connection is treated.
    pub fn judge_connection(&self, target: &Target, tainted: bool) -> Result<Passage, Denial> {
        let rule = self.route(target, tainted)?.first;
        Ok(match rule.spec.mode {
            Mode::Http => Passage::Http,
            Mode::Tls => Passage::Tls(self.permit(rule, target)),
            Mode::Tcp => Passage::Tcp(self.permit(rule, target)),
        })
    }

    /// Whether a request may be sent.
    pub fn judge(&self, request: &RequestHead<'_>, tainted: bool) -> Result<Permit, Denial> {
        self.judge_request(request, tainted, Asker::Guest { redirected_by: &[] })
    }

    /// Whether the gateway may ask for a token.
    pub fn judge_token(&self, request: &TokenRequest, tainted: bool) -> Result<Permit, Denial> {
        let (head, pull) = (request.head(), &request.pull);
        let verdict = self.judge_request(&head, tainted, Asker::Gateway(pull));
        verdict.map_err(|denial| refusal::token_service(denial, head.target, pull))
    }

    /// The daemon's own check of a VMM's request to dial: whether any rule could have led to it.
    pub fn judge_dial(&self, target: &Target, private: bool, tainted: bool) -> Result<(), Denial> {
        let route = self.route(target, tainted)?;
        if private && !route.allow.iter().any(|rule| rule.spec.private && rule.applies(tainted)) {
            return Err(refusal::not_private(target, route.first));
        }
        Ok(())
    }

    /// Whether `deny` lets a connection go to the `address` that an allowed name resolved to.
    pub fn judge_address(&self, address: SocketAddr) -> Result<(), Denial> {
        let rules = self.deny.of(&Host::Address(address.ip()));
        match rules.iter().find(|rule| rule.denies_port(address.port()) && !rule.reads_requests()) {
            // The guest reads this, and must not learn the host's inner addresses.
            Some(rule) => Err(refusal::denied_host("the address that this leads to", rule)),
            None => Ok(()),
        }
    }

    /// The same for a connection to `target`. Requests are judged by the name that they go to, so
    /// a `deny` of some requests to an address closes it to every name.
    pub fn judge_resolved(&self, target: &Target, address: SocketAddr) -> Result<(), Denial> {
        self.judge_address(address)?;
        let rules = self.deny.of(&Host::Address(address.ip()));
        match (&target.host, rules.iter().find(|rule| rule.denies_port(address.port()))) {
            (Host::Name(_), Some(rule)) => Err(refusal::denied_range(target, rule)),
            _ => Ok(()),
        }
    }

    /// Whether the gateway could have to terminate TLS for `name`, and so needs a certificate.
    pub fn may_certify(&self, name: &HostName, tainted: bool) -> bool {
        let terminates = |rule: &&Arc<Rule>| rule.spec.mode == Mode::Http && rule.applies(tainted);
        self.judge_name(name, tainted).is_ok() && self.allow.of_name(name).iter().any(terminates)
    }

    pub(crate) fn route(&self, target: &Target, tainted: bool) -> Result<Route<'_>, Denial> {
        let mut deny = self.deny.of(&target.host);
        deny.retain(|rule| rule.denies_port(target.port));
        if let Some(rule) = deny.iter().find(|rule| !rule.reads_requests()) {
            return Err(refusal::denied_host(target, rule));
        }
        let mut allow = self.allow.of(&target.host);
        let nearest = *allow.first().ok_or_else(|| refusal::unknown_host(target))?;
        allow.retain(|rule| rule.allows_port(target.port));
        // The mode is chosen before taint is looked at, or taint could uncover a laxer one.
        let chosen = *allow.first().ok_or_else(|| refusal::unknown_port(target, nearest))?;
        allow.retain(|rule| rule.spec.mode == chosen.spec.mode);
        if let Some(rule) = deny.first().filter(|_| chosen.spec.mode != Mode::Http) {
            return Err(refusal::unenforceable(target, rule, chosen));
        }
        let first = allow.iter().find(|rule| rule.applies(tainted));
        let first = *first.ok_or_else(|| refusal::tainted(target, chosen))?;
        Ok(Route { first, allow, deny })
    }

    pub(super) fn judge_request(
        &self,
        request: &RequestHead<'_>,
        tainted: bool,
        asker: Asker<'_>,
    ) -> Result<Permit, Denial> {
        let redirected = matches!(asker, Asker::Guest { redirected_by: [_, ..] });
        let mut route = self.route(request.target, tainted)?;
        route.allow.retain(|rule| asker.may_use(rule));
        if route.first.spec.mode != Mode::Http {
            return Err(refusal::not_http(request, route.first));
        } else if request.method.as_str().eq_ignore_ascii_case("CONNECT") && !request.websocket {
            return Err(refusal::tunnel(request));
        } else if route.allow.is_empty() {
            return Err(refusal::reserved(request, route.first));
        }
        let reads_paths = route.allow.iter().chain(&route.deny).any(|rule| rule.reads_paths());
        let path = reads_paths.then(|| request.path()).transpose();
        let path = path.map_err(|flaw| refusal::unclear_path(request, flaw, route.first))?;
        let (path, methods) = (path.as_ref(), request.methods());
        let upper: Vec<_> = methods.iter().map(|method| method.to_ascii_uppercase()).collect();
        // Whether some server could take the request for one of the rule's.
        let touches = |rule: &Rule| {
            upper.iter().any(|method| rule.has_method(method))
                && path.is_none_or(|path| rule.touches(path))
        };

        if let Some(rule) = route.deny.iter().find(|rule| touches(rule)) {
            return Err(refusal::denied_request(request, rule));
        }
        let mut permit = match first_match(&route.allow, request, &methods, path, tainted) {
            Ok(rule) => self.permit(rule, request.target),
            Err((miss, nearest)) => {
                let follows = |rule: &&&Arc<Rule>| {
                    redirected
                        && rule.spec.redirects
                        && rule.applies(tainted)
                        && methods.iter().all(|method| rule.has_method(method))
                };
                let rule = route.allow.iter().find(follows);
                let rule = rule.ok_or_else(|| refusal::missed(request, miss, nearest))?;
                // No rule names this path, so no secret goes to it.
                Permit { injects: false, ..self.permit(rule, request.target) }
            }
        };
        permit.whole_query = redirected && permit.rule.spec.redirects;

        // Another spelling of a path or a method must not shed what an earlier rule restricts.
        for rule in route.allow.iter().take_while(|rule| !Arc::ptr_eq(rule, &permit.rule)) {
            if rule.restricts && rule.applies(tainted) && touches(rule) {
                permit.taints |= rule.spec.taints;
                permit.asking = permit.asking.or_else(|| rule.spec.ask.then(|| Arc::clone(rule)));
                permit.accounts.extend(rule.account.clone());
                if rule.rewrite.refused_parameter(request.uri).is_none()
                    && (!request.websocket || rule.matches_websockets())
                {
                    permit.evaded.push(Arc::clone(rule));
                }
            }
        }
        permit.accounts.sort();
        permit.accounts.dedup();
        admit(request, &upper, &permit)?;
        Ok(permit)
    }

    fn permit(&self, rule: &Arc<Rule>, target: &Target) -> Permit {
        let sandbox =
            self.budgets.contains_key(SANDBOX_ACCOUNT).then(|| SANDBOX_ACCOUNT.to_owned());
        Permit {
            rule: Arc::clone(rule),
            evaded: Vec::new(),
            placeholders: Arc::clone(&self.placeholders),
            target: target.clone(),
            taints: rule.spec.taints,
            asking: rule.spec.ask.then(|| Arc::clone(rule)),
            accounts: sandbox.into_iter().chain(rule.account.clone()).collect(),
            injects: true,
            whole_query: false,
        }
    }
}

/// The first of `rules`, which are not empty, that matches; or the one that came nearest.
fn first_match<'a>(
    rules: &[&'a Arc<Rule>],
    request: &RequestHead<'_>,
    methods: &[String],
    path: Option<&Path>,
    tainted: bool,
) -> Result<&'a Arc<Rule>, (Miss, &'a Rule)> {
    let mut nearest = (Miss::MethodAndPath, &**rules[0]);
    for rule in rules {
        let method = methods.iter().all(|method| rule.has_method(method));
        let miss = match (method, path.is_none_or(|path| rule.holds(path))) {
            (false, false) => Miss::MethodAndPath,
            (true, false) => Miss::Path,
            (false, true) => Miss::Method,
            _ if rule.rewrite.refused_parameter(request.uri).is_some() => Miss::Query,
            _ if request.websocket && !rule.matches_websockets() => Miss::Upgrade,
            _ if !rule.applies(tainted) => Miss::Tainted,
            _ => return Ok(rule),
        };
        if miss > nearest.0 {
            nearest = (miss, rule);
        }
    }
    Err(nearest)
}

/// What the rule that matched still asks of the request. No later rule gets a second try.
/// `methods` are in upper case.
fn admit(request: &RequestHead<'_>, methods: &[String], permit: &Permit) -> Result<(), Denial> {
    let rule = &*permit.rule;
    if !rule.injections.is_empty() {
        // The answer to these methods is the request, with its secret.
        let echoes = |method: &String| matches!(&**method, "TRACE" | "TRACK");
        if !request.secure {
            return Err(refusal::plain_http(request, rule));
        } else if methods.iter().any(echoes) {
            return Err(refusal::echo(request, rule));
        }
    }
    for rule in permit.rules().filter(|_| !permit.whole_query) {
        if let Some(name) = rule.rewrite.own_credential(request.uri, &permit.placeholders) {
            return Err(refusal::own_credential(request, name, rule));
        }
    }
    if let Some(rule) = permit.rules().find(|it| request.websocket && it.spec.reads_content()) {
        return Err(refusal::unread_messages(request, rule));
    }
    let declared =
        request.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    permit.check_length(declared.unwrap_or(0))?;
    Ok(())
}
