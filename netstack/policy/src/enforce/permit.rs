//! Proof that the policy allowed something, and what the gateway must do in return.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use super::refusal;
use super::rewrite::Placeholders;
use super::rule::Rule;
use crate::limits::ASK_SECONDS;
use crate::spec::header_name;
use crate::{
    ContentRule, Denial, InjectSpec, PolicyError, QuerySpec, RuleSpec, Secret, SigV4Spec, Target,
};

/// Proof that the policy allowed one request, or one connection in `tls` or `tcp` mode.
///
/// Only [`Policy`](crate::Policy) can make one.
#[derive(Debug, Clone)]
pub struct Permit {
    pub(super) rule: Arc<Rule>,
    /// Earlier rules that the request missed only by its spelling. Their limits bind it too.
    pub(super) evaded: Vec<Arc<Rule>>,
    pub(super) placeholders: Arc<Placeholders>,
    pub(super) target: Target,
    pub(super) taints: bool,
    /// The rule that decided if it says `ask`, or else an earlier one that was evaded and does.
    pub(super) asking: Option<Arc<Rule>>,
    pub(super) accounts: Vec<String>,
    pub(super) injects: bool,
    /// The upstream wrote the query, in a redirect, so it holds nothing of the guest's.
    pub(super) whole_query: bool,
}

impl Permit {
    /// What may be dialled.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Whether its address may be one that is not public.
    pub fn private(&self) -> bool {
        self.rule.spec.private
    }

    /// The rule that decided, as the trace names it.
    pub fn rule(&self) -> &str {
        &self.rule.label
    }

    /// Whether taint must be stored before the guest sees a byte of the response.
    pub fn taints(&self) -> bool {
        self.taints
    }

    /// The rule that wants an approval first, if one does, and how many seconds it waits for that.
    pub fn asks(&self) -> Option<(&str, u32)> {
        self.asking.as_ref().map(|it| (&*it.label, it.spec.ask_seconds.unwrap_or(ASK_SECONDS)))
    }

    /// Whether the request may become a WebSocket.
    pub fn websocket(&self) -> bool {
        self.rule.spec.websocket
    }

    /// Whether the gateway answers the host's challenges, and sends the secrets only if it asks.
    pub fn registry_login(&self) -> bool {
        self.rule.spec.registry_login && self.injects
    }

    /// Whether a URL that the response gives may then be read.
    pub fn follows_redirects(&self) -> bool {
        self.rule.spec.redirects
    }

    /// The budgets to charge, as [`Policy::budgets`](crate::Policy::budgets) names them.
    pub fn accounts(&self) -> &[String] {
        &self.accounts
    }

    /// The secrets to add, after [`rewrite`](Self::rewrite).
    pub fn injections(&self) -> &[Injection] {
        if self.injects { &self.rule.injections } else { &[] }
    }

    /// Drops the parts of the query and the headers that the rule does not pass, and the guest's
    /// own credentials if it injects; then sets its fixed headers.
    pub fn rewrite(&self, request: &mut Parts) {
        for rule in self.rules() {
            if !self.whole_query {
                rule.rewrite.filter_query(&mut request.uri, &self.placeholders);
            }
            rule.rewrite.filter_headers(&mut request.headers);
        }
        self.rules().for_each(|rule| rule.rewrite.set_headers(&mut request.headers));
    }

    /// The rule that decided, and then those that were evaded.
    pub(super) fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        [&self.rule].into_iter().chain(&self.evaded)
    }

    /// Drops the request's trailers that the rule would not pass as headers.
    pub fn filter_trailers(&self, trailers: &mut HeaderMap) {
        self.rules().for_each(|rule| rule.rewrite.filter_trailers(trailers));
    }

    /// Whether a request that was made ready under `old` could hold something that this would not
    /// send.
    pub fn is_stricter_than(&self, old: &Self) -> bool {
        let adds_to = |new: &RuleSpec, was: &RuleSpec| {
            (new.query != was.query && new.query != QuerySpec::Whole(true))
                || (new.headers != was.headers && new.headers.is_some())
                || (new.header_patterns != was.header_patterns && !new.header_patterns.is_empty())
                || (new.set_headers != was.set_headers && !new.set_headers.is_empty())
                || (new.push != was.push && new.push.is_some())
                || ((&new.json, &new.mcp, &new.graphql) != (&was.json, &was.mcp, &was.graphql)
                    && new.reads_content())
                || new.max_body.unwrap_or(u64::MAX) < was.max_body.unwrap_or(u64::MAX)
        };
        self.rules().any(|new| old.rules().all(|was| adds_to(&new.spec, &was.spec)))
            || (&self.rule.spec.inject, self.injects) != (&old.rule.spec.inject, old.injects)
    }

    /// The rule as it was written.
    #[cfg(feature = "authoring")]
    pub(crate) fn spec(&self) -> &RuleSpec {
        &self.rule.spec
    }

    /// Where the rule stands in `allow`.
    #[cfg(feature = "authoring")]
    pub(crate) fn position(&self) -> usize {
        self.rule.position
    }

    /// Whether the whole body must be judged.
    pub fn reads_content(&self) -> bool {
        self.rules().any(|rule| rule.spec.reads_content())
    }

    /// Whether the start of the body must be, as that of a git push.
    pub fn reads_push(&self) -> bool {
        self.rules().any(|rule| rule.spec.push.is_some())
    }

    /// The rules that the request's body must pass before any of it is sent.
    pub fn content_rules(&self) -> impl Iterator<Item = ContentRule> {
        self.rules().filter(|it| it.spec.reads_content() || it.spec.push.is_some()).map(|rule| {
            let RuleSpec { json, mcp, graphql, push, .. } = rule.spec.clone();
            ContentRule { label: rule.label.clone(), json, mcp, graphql, push }
        })
    }

    /// Refuses a body that has reached `length`, if that is above `max_body`.
    pub fn check_length(&self, length: u64) -> Result<(), Denial> {
        let exceeded = self.rules().find(|it| it.spec.max_body.is_some_and(|most| length > most));
        exceeded.map_or(Ok(()), |rule| Err(refusal::long_body(&self.target, rule)))
    }
}

/// How one secret is put into a request.
#[derive(Debug, Clone)]
pub struct Injection {
    secret: String,
    header: HeaderName,
    format: String,
    /// What comes before the secret in a Basic login.
    basic_start: Option<String>,
    sigv4: Option<SigV4Spec>,
}

impl Injection {
    pub(super) fn new(spec: &InjectSpec) -> Result<Self, PolicyError> {
        let (header, format) = spec.header_and_format();
        Ok(Self {
            secret: spec.secret.clone(),
            header: header_name(header)?,
            format: format.to_owned(),
            basic_start: (spec.basic_user.as_ref().map(|user| format!("{user}:")))
                .or(spec.basic.then(String::new)),
            sigv4: spec.sigv4.clone(),
        })
    }

    /// The secret's name.
    pub fn secret(&self) -> &str {
        &self.secret
    }

    /// What the request is signed for, if the secret signs it. No header then holds the secret.
    pub fn sigv4(&self) -> Option<&SigV4Spec> {
        self.sigv4.as_ref()
    }

    /// The header to set.
    pub fn header(&self) -> &HeaderName {
        &self.header
    }

    /// The header's whole value, which is as secret as `secret`.
    pub fn value(&self, secret: &Secret) -> String {
        match self.encoded(secret) {
            Some(encoded) => format!("Basic {encoded}"),
            None => self.format.replacen("{}", secret.expose(), 1),
        }
    }

    /// The form in which `secret` is sent, if that is not the form in which it is stored.
    pub fn encoded(&self, secret: &Secret) -> Option<String> {
        let start = self.basic_start.as_ref()?;
        Some(STANDARD.encode(format!("{start}{}", secret.expose())))
    }

    /// Whether the secret must be `USER:PASSWORD`.
    pub fn is_whole_login(&self) -> bool {
        self.basic_start.as_ref().is_some_and(String::is_empty)
    }
}
