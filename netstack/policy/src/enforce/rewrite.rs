//! Takes out of an allowed request what its rule does not let through.

use std::collections::HashSet;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::pattern::{Pattern, Patterns};
use crate::spec::{header_name, settable_header};
use crate::{PolicyError, QuerySpec, RuleSpec};

/// Without these there is no request. The gateway has checked their values.
const FRAMING: &[&str] = &["host", "content-length", "transfer-encoding"];
/// Without these there is no WebSocket.
const HANDSHAKE: &[&str] = &["connection", "upgrade", "sec-websocket-key", "sec-websocket-version"];
/// With one of these a guest could act, on an allowed host, as an account that an attacker reads.
const CREDENTIALS: &[&str] = &[
    "authorization",
    "proxy-authorization",
    "cookie",
    "api-key",
    "apikey",
    "x-api-key",
    "x-goog-api-key",
    "x-auth-token",
    "x-access-token",
    "private-token",
    "job-token",
];

#[derive(Debug)]
pub(super) struct Rewrite {
    query: QuerySpec,
    /// If given, only these and `shaped` pass.
    listed: Option<HashSet<HeaderName>>,
    shaped: Vec<(HeaderName, Pattern)>,
    dropped: Vec<HeaderName>,
    set: Vec<(HeaderName, HeaderValue)>,
}

impl Rewrite {
    pub fn compile(spec: &RuleSpec, patterns: &mut Patterns) -> Result<Self, PolicyError> {
        let listed = spec.headers.as_ref().map(|names| {
            let needed = FRAMING.iter().chain(if spec.websocket { HANDSHAKE } else { &[] });
            names.iter().map(String::as_str).chain(needed.copied()).map(header_name).collect()
        });
        let shaped = spec.header_patterns.iter();
        let shaped = shaped.map(|(name, text)| Ok((header_name(name)?, patterns.compile(text)?)));
        let credentials = if spec.inject.is_empty() { &[] } else { CREDENTIALS };
        let injected = spec.inject.iter().map(|it| it.header_and_format().0);
        let set = spec.set_headers.iter().map(|(name, value)| settable_header(name, value));
        Ok(Self {
            query: spec.query.clone(),
            listed: listed.transpose()?,
            shaped: shaped.collect::<Result<_, PolicyError>>()?,
            dropped: injected
                .chain(credentials.iter().copied())
                .map(header_name)
                .collect::<Result<_, _>>()?,
            set: set.collect::<Result<_, _>>()?,
        })
    }

    /// A parameter of `uri` whose name the rule lists, with a value that it does not. Dropping
    /// that one would send a request that means something else.
    pub fn refused_parameter<'a>(&self, uri: &'a Uri) -> Option<&'a str> {
        let QuerySpec::Only(allowed) = &self.query else { return None };
        uri.query()?.split('&').find(|parameter| {
            allowed.iter().any(|entry| name_of(entry) == name_of(parameter))
                && !allowed.iter().any(|entry| admits(entry, parameter))
        })
    }

    pub fn filter_query(&self, uri: &mut Uri) {
        let Some(query) = uri.query() else { return };
        let mut kept: Vec<&str> = match &self.query {
            QuerySpec::Whole(true) => return,
            QuerySpec::Whole(false) => Vec::new(),
            QuerySpec::Only(allowed) => query
                .split('&')
                .filter(|it| allowed.iter().any(|entry| admits(entry, it)))
                .collect(),
        };
        // Repeating a fixed parameter would spell out a number.
        let mut seen = HashSet::new();
        kept.retain(|parameter| seen.insert(*parameter));
        let mark = if kept.is_empty() { "" } else { "?" };
        let rest = format!("{}{mark}{}", uri.path(), kept.join("&"));
        let mut parts = std::mem::take(uri).into_parts();
        // Pieces of a valid URI are valid. If they were not, `/` is sent, and still no query.
        parts.path_and_query = rest.parse().ok();
        *uri = Uri::from_parts(parts).unwrap_or_default();
    }

    pub fn filter_headers(&self, headers: &mut HeaderMap) {
        for name in &self.dropped {
            headers.remove(name);
        }
        for (name, pattern) in &self.shaped {
            // One value only, or the bound on its length would bound nothing.
            if let Some(value) = headers.remove(name)
                && value.to_str().is_ok_and(|text| pattern.matches(text) == Some(true))
            {
                headers.insert(name, value);
            }
        }
        if let Some(listed) = &self.listed {
            let passes = |name: &&HeaderName| {
                listed.contains(*name) || self.shaped.iter().any(|(shaped, _)| shaped == *name)
            };
            let others: Vec<_> = headers.keys().filter(|name| !passes(name)).cloned().collect();
            for name in others {
                headers.remove(name);
            }
        }
    }

    pub fn filter_trailers(&self, trailers: &mut HeaderMap) {
        self.filter_headers(trailers);
        // These pass as headers only because the gateway checks them there.
        for name in FRAMING.iter().chain(HANDSHAKE) {
            trailers.remove(*name);
        }
        for (name, _) in &self.set {
            trailers.remove(name);
        }
    }

    pub fn set_headers(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.set {
            headers.insert(name, value.clone());
        }
    }
}

fn name_of(parameter: &str) -> &str {
    parameter.split('=').next().unwrap_or(parameter)
}

/// Whether `entry`, which is `NAME` or `NAME=VALUE`, lets `parameter` through. Some servers split
/// a query at `;` too, so a free value may not hold one.
fn admits(entry: &str, parameter: &str) -> bool {
    entry == parameter || (entry == name_of(parameter) && !parameter.contains(';'))
}
