//! Takes out of an allowed request what its rule does not let through.

use std::collections::HashSet;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::credentials::{self, ALWAYS_DROPPED, letters};
use super::pattern::{Pattern, Patterns};
use crate::spec::{header_name, settable_header};
use crate::{PolicyError, QuerySpec, RuleSpec, escape_target};

/// Without these there is no request. The gateway has checked their values.
const FRAMING: &[&str] = &["host", "content-length", "transfer-encoding"];
/// Without these there is no WebSocket.
const HANDSHAKE: &[&str] = &["connection", "upgrade", "sec-websocket-key", "sec-websocket-version"];

/// The worthless values that a guest finds in place of secrets.
pub(super) type Placeholders = HashSet<String>;

#[derive(Debug)]
pub(super) struct Rewrite {
    query: QuerySpec,
    /// If given, only these and `shaped` pass.
    listed: Option<HashSet<HeaderName>>,
    shaped: Vec<(HeaderName, Pattern)>,
    dropped: Vec<HeaderName>,
    /// The [`letters`] of each header that a secret is put in.
    injected: Vec<String>,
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
        let credentials = if spec.inject.is_empty() { &[] } else { ALWAYS_DROPPED };
        let injected = spec.inject.iter().map(|it| it.header_and_format().0);
        let set = spec.set_headers.iter().map(|(name, value)| settable_header(name, value));
        let mut query = spec.query.clone();
        if let QuerySpec::Only(entries) = &mut query {
            // As a request that holds them has been.
            let escape = |entry: &str| escape_target(format!("?{entry}").as_bytes());
            let escaped: Vec<_> = entries.iter().filter_map(|entry| escape(entry)).collect();
            entries.extend(escaped.iter().map(|it| it[1..].to_owned()));
        }
        Ok(Self {
            query,
            listed: listed.transpose()?,
            shaped: shaped.collect::<Result<_, PolicyError>>()?,
            injected: injected.clone().map(letters).collect(),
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

    /// The name of a parameter of `uri` that would bring the guest's own credential beside the
    /// injected one. It may be an ordinary parameter, so it cannot just be dropped.
    pub fn own_credential<'a>(&self, uri: &'a Uri, placeholders: &Placeholders) -> Option<&'a str> {
        if self.injected.is_empty() || self.query != QuerySpec::Whole(true) {
            return None;
        }
        let sent = uri.query()?.split('&').filter(|it| !self.is_placeholder(it, placeholders));
        sent.flat_map(|it| it.split(';')).map(name_of).find(|name| self.names_credential(name))
    }

    fn names_credential(&self, parameter: &str) -> bool {
        let letters = letters(parameter);
        credentials::is_parameter(&letters) || self.injected.contains(&letters)
    }

    fn is_placeholder(&self, parameter: &str, placeholders: &Placeholders) -> bool {
        parameter.split_once('=').is_some_and(|(name, value)| {
            placeholders.contains(&*percent_decode_str(value).decode_utf8_lossy())
                && self.names_credential(name)
        })
    }

    pub fn filter_query(&self, uri: &mut Uri, placeholders: &Placeholders) {
        let Some(query) = uri.query() else { return };
        let (all, mut seen) = (query.split('&'), HashSet::new());
        let is_placeholder =
            |it: &&str| !self.injected.is_empty() && self.is_placeholder(it, placeholders);
        let kept: Vec<&str> = match &self.query {
            QuerySpec::Whole(true) if !all.clone().any(|it| is_placeholder(&it)) => return,
            QuerySpec::Whole(true) => all.filter(|it| !is_placeholder(it)).collect(),
            QuerySpec::Whole(false) => Vec::new(),
            // Repeating a fixed parameter would spell out a number.
            QuerySpec::Only(allowed) => all
                .filter(|it| allowed.iter().any(|entry| admits(entry, it)) && seen.insert(*it))
                .collect(),
        };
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
        let others: Vec<_> = headers.keys().filter(|name| !self.passes(name)).cloned().collect();
        for name in others {
            headers.remove(name);
        }
    }

    fn passes(&self, name: &HeaderName) -> bool {
        if self.shaped.iter().any(|(shaped, _)| shaped == name) {
            return true;
        } else if let Some(listed) = &self.listed {
            return listed.contains(name);
        }
        let is_credential = || {
            let letters = letters(name.as_str());
            credentials::is_header(&letters) || self.injected.contains(&letters)
        };
        let mut bound = self.shaped.iter().map(|it| &it.0).chain(self.set.iter().map(|it| &it.0));
        !bound.any(|bound| is_spelling_of(name, bound.as_str()))
            && (self.injected.is_empty() || !is_credential())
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

/// Whether a server could take `name` for `header`, which is in lower case. CGI and its heirs
/// read `_` and `-` alike, and PHP `.` too.
pub(super) fn is_spelling_of(name: &HeaderName, header: &str) -> bool {
    let dashed = |byte| if matches!(byte, b'_' | b'.') { b'-' } else { byte };
    name.as_str().len() == header.len()
        && name.as_str().bytes().map(dashed).eq(header.bytes().map(dashed))
}

fn name_of(parameter: &str) -> &str {
    parameter.split('=').next().unwrap_or(parameter)
}

/// Whether `entry`, which is `NAME` or `NAME=VALUE`, lets `parameter` through. Some servers split
/// a query at `;` too, so a free value may not hold one.
fn admits(entry: &str, parameter: &str) -> bool {
    entry == parameter || (entry == name_of(parameter) && !parameter.contains(';'))
}
