//! A rule written as a string.

use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::table::{Derived, SplitHost, Table, TableVisitor};
use crate::text::shown;
use crate::{BudgetSpec, PolicyError, PolicySpec, RuleSpec};

impl FromStr for RuleSpec {
    type Err = PolicyError;

    /// Reads `HOST`, `HOST:PORT`, or an `http` or `https` URL with no path, as `allow` takes them.
    /// For `deny` there is [`RuleSpec::parse_denied`].
    fn from_str(text: &str) -> Result<Self, PolicyError> {
        Self::parse_short(text, true)
    }
}

impl RuleSpec {
    /// Reads the short form of a rule in `deny`, where a URL closes every port unless it names one.
    pub fn parse_denied(text: &str) -> Result<Self, PolicyError> {
        Self::parse_short(text, false)
    }

    /// All that a short form says.
    pub(super) fn into_host(self) -> SplitHost {
        (self.host.to_string(), self.ports.and_then(|mut ports| ports.pop()))
    }

    fn parse_short(text: &str, scheme_sets_port: bool) -> Result<Self, PolicyError> {
        let text = text.trim();
        let (authority, mut port) = match text.split_once("://") {
            Some((scheme, rest)) => bare_url(scheme, rest)?,
            None => (text, None),
        };
        port = port.filter(|_| scheme_sets_port);
        let mut host = authority;
        // The colons of an IPv6 address that is not in brackets do not start a port.
        if let Some((before, after)) = authority.rsplit_once(':')
            && (!before.contains(':') || before.ends_with(']'))
        {
            host = before;
            port = Some(after.trim().parse().ok().filter(|port| *port != 0).ok_or_else(|| {
                PolicyError::new(format!(
                    "what follows `{}:` is not a port; write a number from 1 to 65535",
                    shown(before)
                ))
            })?);
        }
        Ok(Self { ports: port.map(|port| vec![port]), ..Self::new(host.parse()?) })
    }
}

/// The authority and default port of a URL. One with a path is refused: it could mean that page,
/// all below it, or the whole site.
fn bare_url<'a>(scheme: &str, rest: &'a str) -> Result<(&'a str, Option<u16>), PolicyError> {
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = shown(authority.split(':').next().unwrap_or(authority));
    let advice = match scheme.to_ascii_lowercase().as_str() {
        _ if authority.contains('@') => {
            "a rule holds no credentials; store a secret, and name it in `inject`".to_owned()
        }
        "http" | "https" if !matches!(path, "" | "/") => format!(
            "write \"{}\" for the whole site, or {{ host = \"{host}\", paths = [\"{}/**\"] }}",
            shown(authority),
            shown(path.split(['?', '#']).next().unwrap_or(path).trim_end_matches(['/', '*']))
        ),
        "http" => return Ok((authority, Some(80))),
        "https" => return Ok((authority, Some(443))),
        "ws" | "wss" => format!("write {{ host = \"{host}\", websocket = true }}"),
        _ => format!("write {{ host = \"{host}\", ports = [PORT], mode = \"tcp\" }}"),
    };
    Err(PolicyError::new(format!("this is a URL, where a host belongs; {advice}")))
}

/// Reads the list `deny`.
pub(crate) fn denied<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<RuleSpec>, D::Error> {
    Ok(Vec::<Denied>::deserialize(from)?.into_iter().map(|rule| rule.0).collect())
}

/// A rule in `deny`, which differs only in its short form.
struct Denied(RuleSpec);

impl Table for Denied {
    const EXPECTED: &'static str = RuleSpec::EXPECTED;

    fn from_short(text: &str) -> Option<Result<Self, PolicyError>> {
        Some(RuleSpec::parse_denied(text).map(Self))
    }

    fn split_host(text: &str) -> Result<SplitHost, PolicyError> {
        RuleSpec::parse_denied(text).map(RuleSpec::into_host)
    }

    fn with_port(self, port: u16) -> Result<Self, PolicyError> {
        self.0.with_port(port).map(Self)
    }

    fn finish(self) -> Result<Self, PolicyError> {
        self.0.finish().map(Self)
    }
}

impl Derived for Denied {
    fn from_fields<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        RuleSpec::from_fields(from).map(Self)
    }
}

impl<'de> Deserialize<'de> for Denied {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TableVisitor(PhantomData))
    }
}

/// Writes a policy for a VMM, which reads no short form and no grant.
pub(crate) fn without_short_forms<S: Serializer>(
    spec: &PolicySpec,
    to: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Rule<'a>(#[serde(serialize_with = "RuleSpec::serialize")] &'a RuleSpec);

    #[derive(Serialize)]
    struct Policy<'a> {
        allow: Vec<Rule<'a>>,
        deny: Vec<Rule<'a>>,
        budget: &'a Option<BudgetSpec>,
    }

    let [allow, deny] = [&spec.allow, &spec.deny].map(|rules| rules.iter().map(Rule).collect());
    Policy { allow, deny, budget: &spec.budget }.serialize(to)
}
