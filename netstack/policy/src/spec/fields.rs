//! What a rule's fields are for, and the headers that they may name.

use http::{HeaderName, HeaderValue};

use super::{InjectSpec, QuerySpec, RuleSpec};
use crate::text::shown;
use crate::{HostPattern, Hosts, Mode, PolicyError};

/// Headers that say where a request goes and where it ends, which only the gateway writes.
const RESERVED: &[&str] =
    &["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer"];

impl RuleSpec {
    /// Whether it asks about every host, port and request.
    pub fn asks_about_everything(&self) -> bool {
        self.ask
            && self.host == Hosts::Names(HostPattern::Any)
            && (self.mode, &self.ports) == (Mode::Http, &None)
            && self.request_fields().next().is_none()
    }

    /// The fields given that choose among a host's requests.
    pub(crate) fn request_fields(&self) -> impl Iterator<Item = &'static str> {
        given([
            ("methods", self.methods.is_some()),
            ("paths", self.paths.is_some()),
            ("path_pattern", self.path_pattern.is_some()),
        ])
    }

    /// The fields given that say what happens to an allowed request.
    pub(crate) fn treatment_fields(&self) -> impl Iterator<Item = &'static str> {
        given([
            ("query", self.query != QuerySpec::Whole(true)),
            ("headers", self.headers.is_some()),
            ("header_patterns", !self.header_patterns.is_empty()),
            ("set_headers", !self.set_headers.is_empty()),
            ("max_body", self.max_body.is_some()),
            ("push", self.push.is_some()),
            ("json", self.json.is_some()),
            ("mcp", self.mcp.is_some()),
            ("graphql", self.graphql.is_some()),
            ("redirects", self.redirects),
            ("only_redirects", self.only_redirects),
            ("registry_login", self.registry_login),
            ("tokens_for", self.tokens_for.is_some()),
            ("websocket", self.websocket),
            ("inject", !self.inject.is_empty()),
        ])
    }

    /// The fields given that bind the traffic which the rule matches.
    pub(crate) fn restrictions(&self) -> impl Iterator<Item = &'static str> {
        let others = ["redirects", "only_redirects", "registry_login", "tokens_for", "websocket"];
        let treatment = self.treatment_fields().filter(move |it| !others.contains(it));
        given([("ask", self.ask), ("taints", self.taints), ("budget", self.budget.is_some())])
            .chain(treatment)
    }
}

pub(crate) fn given<const N: usize>(
    fields: [(&'static str, bool); N],
) -> impl Iterator<Item = &'static str> {
    fields.into_iter().filter_map(|(name, given)| given.then_some(name))
}

pub(crate) fn header_name(name: &str) -> Result<HeaderName, PolicyError> {
    match name.trim().parse() {
        Ok(parsed) if !name.contains('*') => Ok(parsed),
        _ => Err(PolicyError::new(format!(
            "`{}` is not a header's name; write it as in `Accept`",
            shown(name)
        ))),
    }
}

pub(crate) fn settable_header(
    name: &str,
    value: &str,
) -> Result<(HeaderName, HeaderValue), PolicyError> {
    let name = header_name(name)?;
    match value.parse() {
        _ if RESERVED.contains(&name.as_str()) => Err(PolicyError::new(format!(
            "the gateway writes `{name}` itself; a rule cannot set it"
        ))),
        Ok(value) => Ok((name, value)),
        Err(_) => {
            Err(PolicyError::new(format!("the value for `{name}` cannot be sent in a header")))
        }
    }
}

impl InjectSpec {
    /// The header to set, and its format unless that is Basic.
    pub(crate) fn header_and_format(&self) -> (&str, &str) {
        let default = if self.header.is_some() { "{}" } else { "Bearer {}" };
        (
            self.header.as_deref().unwrap_or("Authorization"),
            self.format.as_deref().unwrap_or(default),
        )
    }
}
