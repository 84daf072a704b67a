//! The file that defines a grant.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::oci::PublicRegistry;
use crate::authoring::file;
use crate::authoring::limits::MAX_LIST;
use crate::authoring::spec::table::{Table, tables};
use crate::text::shown;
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

/// How a tool spells the names of packages in paths.
#[derive(Debug, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct Package {
    /// A regular expression for any name.
    any: String,
    /// Characters that stand for each other.
    #[serde(default)]
    alike: String,
    #[serde(default)]
    any_case: bool,
    /// Regular expressions whose first group finds the name in a path.
    #[serde(default)]
    learn: Vec<String>,
    #[serde(skip)]
    compiled: OnceLock<Vec<Regex>>,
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

impl Package {
    /// A regular expression for `names`, or for any name.
    pub fn pattern(&self, names: Option<&[&str]>) -> String {
        let Some(names) = names else { return format!("(?:{})", self.any) };
        let alike = format!("[{}]", regex_lite::escape(&self.alike));
        let spell = |it: char| match self.alike.contains(it) {
            true => alike.clone(),
            false => regex_lite::escape(&it.to_string()),
        };
        let each: Vec<String> =
            names.iter().map(|name| name.chars().map(spell).collect()).collect();
        format!("(?{}:{})", if self.any_case { "i" } else { "" }, each.join("|"))
    }

    pub fn check(&self, names: &[String]) -> Result<(), PolicyError> {
        if names.is_empty() || names.len() > MAX_LIST {
            let message = format!("`packages` takes 1 to {MAX_LIST} names; leave it out for all");
            return Err(PolicyError::new(message));
        }
        let any = regex(&format!("^(?:{})$", self.any))?;
        match names.iter().find(|name| !any.is_match(name)) {
            Some(name) => Err(PolicyError::new(format!(
                "`{}` is not a package's name; write each name alone, with no version",
                shown(name)
            ))),
            None => Ok(()),
        }
    }

    /// Those of `seen` that are among `names`, or that are names at all.
    pub fn among(&self, names: Option<&[String]>, seen: BTreeSet<String>) -> Vec<String> {
        let names: Option<Vec<_>> = names.map(|names| names.iter().map(String::as_str).collect());
        let Ok(known) = regex(&format!("^{}$", self.pattern(names.as_deref()))) else {
            return Vec::new();
        };
        seen.into_iter().filter(|name| known.is_match(name)).collect()
    }

    pub fn found_in(&self, path: &str) -> Option<String> {
        let learn =
            self.compiled.get_or_init(|| self.learn.iter().flat_map(|it| regex(it)).collect());
        let path = percent_decode_str(path).decode_utf8().ok()?;
        let name = learn.iter().find_map(|regex| regex.captures(&path)?.get(1))?.as_str();
        // One spelling, so that a project and its files count as one package.
        let name = name.replace(|it| self.alike.contains(it), self.alike.get(..1).unwrap_or(""));
        Some(if self.any_case { name.to_ascii_lowercase() } else { name })
    }
}

fn regex(text: &str) -> Result<Regex, PolicyError> {
    Regex::new(text).map_err(|error| {
        PolicyError::new(format!("`{}` is not a regular expression: {error}", shown(text)))
    })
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

impl Table for Package {
    const EXPECTED: &'static str = "a table such as { any = '[a-z]+' }";

    fn finish(self) -> Result<Self, PolicyError> {
        self.learn.iter().try_for_each(|text| regex(text).map(drop))?;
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

tables!(Definition, Package, GuestFile);
