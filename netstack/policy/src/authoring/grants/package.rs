//! The names of a tool's packages, as people write them and as paths have them.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::PolicyError;
use crate::authoring::limits::MAX_LIST;
use crate::authoring::spec::table::{Table, tables};
use crate::text::shown;

/// How a tool spells the names of packages in paths.
#[derive(Debug, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct Package {
    /// A regular expression for any name, as a path has it.
    any: String,
    /// Characters that stand for each other.
    #[serde(default)]
    alike: String,
    #[serde(default)]
    any_case: bool,
    #[serde(default)]
    spelling: Spelling,
    /// A regular expression for what a final `/*` stands for. Without it, no name has a star.
    star: Option<String>,
    /// A name, for the error about one that is none.
    example: Option<String>,
    /// Regular expressions whose first group finds the name in a path.
    #[serde(default)]
    learn: Vec<String>,
    #[serde(skip)]
    compiled: OnceLock<Vec<Regex>>,
}

/// How a name becomes part of a path.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Spelling {
    #[default]
    Plain,
    /// `A` is `!a`.
    Go,
    /// `com.example:lib` is `com/example/lib`.
    Maven,
}

impl Spelling {
    fn in_path(self, name: &str) -> Option<String> {
        let escaped = |it: char| match it.is_ascii_uppercase() {
            true => format!("!{}", it.to_ascii_lowercase()),
            false => it.to_string(),
        };
        match self {
            Self::Plain => Some(name.to_owned()),
            Self::Go => Some(name.chars().map(escaped).collect()),
            Self::Maven => {
                let (group, artifact) = name.split_once(':')?;
                Some(format!("{}/{artifact}", group.replace('.', "/")))
            }
        }
    }

    fn as_written(self, in_path: &str) -> Option<String> {
        match self {
            Self::Plain => Some(in_path.to_owned()),
            Self::Go => {
                let mut parts = in_path.split('!');
                let mut name = parts.next()?.to_owned();
                for part in parts {
                    let (letter, rest) = part.split_at_checked(1)?;
                    name.extend([&letter.to_ascii_uppercase(), rest]);
                }
                Some(name)
            }
            Self::Maven => None,
        }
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
        let expression = |name: String| match self.star.as_ref().zip(name.strip_suffix("/*")) {
            Some((star, start)) => {
                format!("{}/(?:{star})", String::from_iter(start.chars().map(spell)))
            }
            None => name.chars().map(spell).collect(),
        };
        let each: Vec<_> =
            names.iter().filter_map(|it| self.spelling.in_path(it)).map(expression).collect();
        format!("(?{}:{})", if self.any_case { "i" } else { "" }, each.join("|"))
    }

    /// A regular expression for the folders above `names`. It is empty if there are none.
    pub fn parents(&self, names: &[String]) -> String {
        let paths: Vec<_> = names.iter().filter_map(|name| self.spelling.in_path(name)).collect();
        let above =
            paths.iter().flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..at]));
        let each: Vec<_> = BTreeSet::from_iter(above).into_iter().map(regex_lite::escape).collect();
        if each.is_empty() { String::new() } else { format!("(?:{})", each.join("|")) }
    }

    pub fn check(&self, names: &[String]) -> Result<(), PolicyError> {
        if names.is_empty() || names.len() > MAX_LIST {
            let message = format!("`packages` takes 1 to {MAX_LIST} names; leave it out for all");
            return Err(PolicyError::new(message));
        }
        let any = regex(&format!("^(?:{})$", self.any))?;
        let is_name = |name: &String| {
            let path = self.spelling.in_path(name).unwrap_or_default();
            let start = path.strip_suffix("/*").filter(|_| self.star.is_some());
            any.is_match(&start.map_or(path.clone(), |start| format!("{start}/x")))
        };
        let Some(name) = names.iter().find(|name| !is_name(name)) else { return Ok(()) };
        let example = self.example.as_ref().map(|it| format!(", as in `{it}`")).unwrap_or_default();
        Err(PolicyError::new(format!(
            "`{}` is not a package's name; write each name alone, with no version{example}",
            shown(name)
        )))
    }

    /// Those of `seen` that are among `names`, or that are names at all.
    pub fn among(&self, names: Option<&[String]>, seen: BTreeSet<String>) -> Vec<String> {
        let names: Option<Vec<_>> = names.map(|names| names.iter().map(String::as_str).collect());
        let Ok(known) = regex(&format!("^{}$", self.pattern(names.as_deref()))) else {
            return Vec::new();
        };
        seen.into_iter()
            .filter(|name| self.spelling.in_path(name).is_some_and(|it| known.is_match(&it)))
            .collect()
    }

    pub fn found_in(&self, path: &str) -> Option<String> {
        let learn =
            self.compiled.get_or_init(|| self.learn.iter().flat_map(|it| regex(it)).collect());
        let path = percent_decode_str(path).decode_utf8().ok()?;
        let name = learn.iter().find_map(|regex| regex.captures(&path)?.get(1))?.as_str();
        // One spelling, so that a project and its files count as one package.
        let name = name.replace(|it| self.alike.contains(it), self.alike.get(..1).unwrap_or(""));
        self.spelling.as_written(&if self.any_case { name.to_ascii_lowercase() } else { name })
    }
}

fn regex(text: &str) -> Result<Regex, PolicyError> {
    Regex::new(text).map_err(|error| {
        PolicyError::new(format!("`{}` is not a regular expression: {error}", shown(text)))
    })
}

impl Table for Package {
    const EXPECTED: &'static str = "a table such as { any = '[a-z]+' }";

    fn finish(self) -> Result<Self, PolicyError> {
        self.learn.iter().chain(&self.star).try_for_each(|text| regex(text).map(drop))?;
        Ok(self)
    }
}

tables!(Package);
