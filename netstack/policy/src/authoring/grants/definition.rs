//! The file that defines a grant.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::oci::PublicRegistry;
use super::package::Package;
use crate::authoring::file;
use crate::authoring::spec::table::{Table, tables};
use crate::{PolicyError, Site};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct Definition {
    version: u32,
    #[serde(default)]
    pub aliases: Vec<String>,
    #[serde(default)]
    pub kind: Kind,
    /// The URLs to use where the host configures none, in the order of `[registries]`.
    pub default_registry: Option<Vec<String>>,
    /// For the kind `service`, the URL of a grant that gives none.
    pub default_url: Option<String>,
    /// How a grant's `secret` is sent: an entry of `inject`, without its `secret`.
    #[serde(default)]
    pub credential: toml::Table,
    pub package: Option<Package>,
    /// Entries that stand in a rule's list in place of `"${NAME}"`.
    #[serde(default)]
    pub lists: BTreeMap<String, Vec<toml::Value>>,
    /// What each of a grant's `features` adds to those.
    #[serde(default)]
    pub features: BTreeMap<String, BTreeMap<String, Vec<toml::Value>>>,
    /// Fields that each rule has unless it gives its own.
    #[serde(default)]
    pub every_rule: toml::Table,
    /// Rules with `on` and `when` in place of `host` and `ports`.
    pub rule: Vec<toml::Table>,
    /// For the kind `oci`.
    #[serde(default)]
    pub public: Vec<PublicRegistry>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub file: Vec<GuestFile>,
}

/// Where a grant's URLs come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// `[registries]` gives an index, and then its download hosts.
    #[default]
    Registry,
    /// `[registries]` gives indexes, each of which holds its own files.
    Archives,
    /// Each grant gives its `url`.
    Repository,
    /// `[registries]` gives a container registry, and then its other hosts.
    Oci,
    /// A model's API, at the grant's `url` or else at `default_url`.
    Service,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct GuestFile {
    /// A variable that must not be empty.
    pub when: Option<String>,
    pub path: String,
    pub text: String,
}

impl Definition {
    pub fn only_redirects_to_downloads(&self) -> bool {
        let is_download = |rule: &&toml::Table| rule.get("on") == Some(&"downloads".into());
        self.rule
            .iter()
            .filter(is_download)
            .all(|it| it.get("only_redirects") == Some(&true.into()))
    }

    pub fn parse(bytes: &[u8], file_name: &str) -> Result<Self, PolicyError> {
        /// Read first, since a newer file may have fields that would be called mistakes.
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let Versioned { version } = file::read(bytes, file_name)?;
        if version != VERSION {
            let message = format!("version {version} is not known; this caisson reads {VERSION}");
            return Err(PolicyError::new(message).at(file_name));
        }
        file::read(bytes, file_name)
    }
}

impl Table for Definition {
    const EXPECTED: &'static str = "the definition of a grant";

    fn finish(self) -> Result<Self, PolicyError> {
        for url in self.default_registry.iter().flatten() {
            Site::new(url).check().map_err(|error| error.at("default_registry"))?;
        }
        Ok(self)
    }
}

impl Table for GuestFile {
    const EXPECTED: &'static str = "a table with `path` and `text`";

    fn finish(self) -> Result<Self, PolicyError> {
        match self.path.starts_with('/') {
            true => Ok(self),
            false => Err(PolicyError::new("a file's `path` must start with `/`")),
        }
    }
}

tables!(Definition, GuestFile);
