//! The operator's word on where packages come from: the `[registries]` table.

use std::collections::BTreeMap;
use std::fmt;

use caisson_policy::{GrantSpec, Grants};
use serde::{Deserialize, Serialize};

use crate::error::RegistryError;
use crate::registry_url::RegistryUrl;

/// For each tool, its index and then its download hosts. For apt, each archive.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RegistryConfig(BTreeMap<String, Urls>);

/// At least one URL, each of which parses.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "RawUrls")]
struct Urls(Vec<String>);

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a list of URLs, such as [\"https://mirror.example/simple/\"]"
)]
enum RawUrls {
    One(String),
    Many(Vec<String>),
}

impl TryFrom<RawUrls> for Urls {
    type Error = &'static str;

    fn try_from(raw: RawUrls) -> Result<Self, Self::Error> {
        let urls = match raw {
            RawUrls::One(url) => vec![url],
            RawUrls::Many(urls) => urls,
        };
        if urls.is_empty() {
            return Err("the list is empty; give the index's URL, or remove the line");
        }
        urls.iter().try_for_each(|url| RegistryUrl::parse(url).map(drop))?;
        Ok(Self(urls))
    }
}

impl RegistryConfig {
    /// Refuses a key that no grant would ever look at, such as a mistyped one.
    pub fn check(&self, grants: &Grants) -> Result<(), RegistryError> {
        self.0.keys().try_for_each(|key| tool_of(key, grants).map(drop))
    }

    /// What is configured for `tool`, under any of its names.
    pub(crate) fn entries(&self, tool: &str, grants: &Grants) -> Option<Vec<RegistryUrl>> {
        let (_, urls) =
            self.0.iter().find(|(key, _)| tool_of(key, grants).is_ok_and(|it| it == tool))?;
        Some(urls.0.iter().flat_map(|url| RegistryUrl::parse(url)).collect())
    }
}

fn tool_of<'a>(key: &str, grants: &'a Grants) -> Result<&'a str, RegistryError> {
    let unused = |why: String| RegistryError::Config { key: key.escape_debug().to_string(), why };
    let grant = GrantSpec::new(key);
    let tool = grants.registry_of(&grant).map_err(|error| unused(error.to_string()))?;
    tool.ok_or_else(|| unused("that tool has no registry; each grant gives its `url`".to_owned()))
}

impl fmt::Debug for RegistryConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A URL may hold a password.
        f.debug_set().entries(self.0.keys()).finish()
    }
}
