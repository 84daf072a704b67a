//! Reads one rule as people write it.

use std::collections::BTreeMap;

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer};

use super::table::{SplitHost, Table, Word};
use crate::{Hosts, InjectSpec, Mode, PolicyError, QuerySpec, RuleSpec, WhenTainted};

impl RuleSpec {
    /// The rule that says nothing but `host`.
    pub fn new(host: Hosts) -> Self {
        Self {
            host,
            name: None,
            ports: None,
            mode: Mode::Http,
            private: false,
            methods: None,
            paths: None,
            path_pattern: None,
            query: QuerySpec::default(),
            headers: None,
            header_patterns: BTreeMap::new(),
            set_headers: BTreeMap::new(),
            max_body: None,
            push: None,
            json: None,
            mcp: None,
            graphql: None,
            redirects: false,
            only_redirects: false,
            registry_login: false,
            tokens_for: None,
            websocket: false,
            inject: Vec::new(),
            ask: false,
            ask_seconds: None,
            taints: false,
            when_tainted: WhenTainted::Drop,
            budget: None,
        }
    }

    /// Whether the guest cannot choose what is asked under it.
    pub(crate) fn is_reserved(&self) -> bool {
        self.only_redirects || self.tokens_for.is_some()
    }
}

impl Table for RuleSpec {
    const EXPECTED: &'static str = "a host, or a rule such as { host = \"example.com\" }";

    fn from_short(text: &str) -> Option<Result<Self, PolicyError>> {
        Some(text.parse())
    }

    fn to_short(&self) -> Option<String> {
        (*self == Self::new(self.host.clone())).then(|| self.host.to_string())
    }

    fn split_host(text: &str) -> Result<SplitHost, PolicyError> {
        text.parse().map(Self::into_host)
    }

    fn with_port(self, port: u16) -> Result<Self, PolicyError> {
        if self.ports.as_ref().is_some_and(|ports| *ports != [port]) {
            return Err(PolicyError::new(format!(
                "`host` names port {port}, and `ports` says otherwise; write `host = \"{}\"`, \
                 and list each port in `ports`",
                self.host
            )));
        }
        Ok(Self { ports: Some(vec![port]), ..self })
    }

    fn finish(self) -> Result<Self, PolicyError> {
        self.tidied()
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let index = Word { kind: "mode", known: Self::WORDS }.deserialize(from)?;
        Ok([Self::Http, Self::Tls, Self::Tcp][index])
    }
}

impl<'de> Deserialize<'de> for WhenTainted {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let index = Word { kind: "value", known: &["drop", "keep"] }.deserialize(from)?;
        Ok([Self::Drop, Self::Keep][index])
    }
}

impl Table for InjectSpec {
    const EXPECTED: &'static str = "a table such as { secret = \"name\", header = \"X-Api-Key\" }";
}
