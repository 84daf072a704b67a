//! Proof that the policy allowed something, and what the gateway must do in return.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use super::BodyGuard;
use super::rule::Rule;
use crate::spec::header_name;
use crate::{InjectSpec, PolicyError, Secret, Target};

/// Proof that the policy allowed one request, or one connection in `tls` or `tcp` mode.
///
/// Only [`Policy`](crate::Policy) can make one.
#[derive(Debug, Clone)]
pub struct Permit {
    pub(super) rule: Arc<Rule>,
    pub(super) target: Target,
    pub(super) taints: bool,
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

    /// Whether the request may become a WebSocket.
    pub fn websocket(&self) -> bool {
        self.rule.spec.websocket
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
        if !self.whole_query {
            self.rule.rewrite.filter_query(&mut request.uri);
        }
        self.rule.rewrite.filter_headers(&mut request.headers);
        self.rule.rewrite.set_headers(&mut request.headers);
    }

    /// Drops the request's trailers that the rule would not pass as headers.
    pub fn filter_trailers(&self, trailers: &mut HeaderMap) {
        self.rule.rewrite.filter_trailers(trailers);
    }

    /// The rule as it was written.
    #[cfg(feature = "authoring")]
    pub(crate) fn spec(&self) -> &crate::RuleSpec {
        &self.rule.spec
    }

    /// What the request's body must be fed through.
    pub fn body_guard(&self) -> BodyGuard {
        BodyGuard::new(Arc::clone(&self.rule), self.target.clone())
    }
}

/// How one secret is put into a request.
#[derive(Debug, Clone)]
pub struct Injection {
    secret: String,
    header: HeaderName,
    format: String,
    basic_user: Option<String>,
}

impl Injection {
    pub(super) fn new(spec: &InjectSpec) -> Result<Self, PolicyError> {
        let (header, format) = spec.header_and_format();
        Ok(Self {
            secret: spec.secret.clone(),
            header: header_name(header)?,
            format: format.to_owned(),
            basic_user: spec.basic_user.clone(),
        })
    }

    /// The secret's name.
    pub fn secret(&self) -> &str {
        &self.secret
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
        let user = self.basic_user.as_ref()?;
        Some(STANDARD.encode(format!("{user}:{}", secret.expose())))
    }
}
