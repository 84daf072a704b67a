//! The fields `json`, `mcp` and `graphql`, which say what a request's body may hold.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::table::{Table, tables};
use crate::authoring::limits::{MAX_CONTENT_RULE, MAX_LIST, MAX_POINTER_SEGMENTS, MAX_TEXT};
use crate::authoring::spelling::suggestion;
use crate::enforce::Patterns;
use crate::spec::{given, header_name, is_default};
use crate::text::shown;
use crate::{PolicyError, RuleSpec};

const OPERATIONS: [&str; 3] = ["query", "mutation", "subscription"];

fn refuse<T>(message: impl Into<String>) -> Result<T, PolicyError> {
    Err(PolicyError::new(message))
}

/// Tests of the values at one place in a JSON body. A value must be of a type that one of them is
/// for, and pass each that is for its type.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(remote = "Self", default)]
#[non_exhaustive]
pub struct JsonTest {
    /// A JSON Pointer, in which `*` is every element or member, and `**` any depth.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<String>,
    /// In place of `at`: each item of this header, as commas part them.
    #[serde(skip_serializing_if = "is_default")]
    pub header: Option<String>,
    /// The value is one of these strings, numbers or booleans.
    #[serde(skip_serializing_if = "is_default")]
    pub one_of: Option<Vec<Value>>,
    /// A regular expression that the whole string matches.
    #[serde(skip_serializing_if = "is_default")]
    pub pattern: Option<String>,
    /// A regular expression that the whole string does not match.
    #[serde(skip_serializing_if = "is_default")]
    pub not_pattern: Option<String>,
    /// How the string starts.
    #[serde(skip_serializing_if = "is_default")]
    pub starts_with: Option<String>,
    /// The least that the number may be.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "schema", schema(value_type = Option<f64>))]
    pub min: Option<Number>,
    /// The most that it may be.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "schema", schema(value_type = Option<f64>))]
    pub max: Option<Number>,
    /// The keys that the object may have.
    #[serde(skip_serializing_if = "is_default")]
    pub only_keys: Option<Vec<String>>,
    /// The value must not be there.
    #[serde(skip_serializing_if = "is_default")]
    pub absent: bool,
    /// The value may be missing, or null.
    #[serde(skip_serializing_if = "is_default")]
    pub optional: bool,
}

impl Table for JsonTest {
    const EXPECTED: &'static str = "a test such as { at = \"/model\", one_of = [\"small\"] }";

    fn finish(mut self) -> Result<Self, PolicyError> {
        tidy_texts(self.at.iter_mut().chain(&mut self.header))?;
        match (&self.at, &self.header) {
            (Some(at), None) => check_pointer(at)?,
            (None, Some(name)) => drop(header_name(name)?),
            _ => return refuse("a test needs either `at`, as in at = \"/model\", or `header`"),
        }
        for pattern in self.pattern.iter().chain(&self.not_pattern) {
            Patterns::default().compile(pattern)?;
        }
        let is_scalar = |it: &Value| it.is_string() || it.is_number() || it.is_boolean();
        let bounds = self.min.as_ref().zip(self.max.as_ref());
        let bare = Self { absent: true, optional: self.optional, ..Self::default() };
        if self.one_of.as_ref().is_some_and(|all| all.is_empty() || !all.iter().all(is_scalar)) {
            refuse("`one_of` takes one or more strings, numbers or booleans")
        } else if self.absent && (Self { at: None, header: None, ..self.clone() }) != bare {
            refuse(
                "a value that is `absent` can pass no other test; for one that may be missing, write optional = true",
            )
        } else if bounds.is_some_and(|(min, max)| min.as_f64() > max.as_f64()) {
            refuse("`min` is above `max`, so no number passes")
        } else if self.header.is_some()
            && (self.min.is_some() || self.max.is_some() || self.only_keys.is_some())
        {
            refuse("a header's items are strings, so it takes no `min`, `max` or `only_keys`")
        } else {
            Ok(self)
        }
    }
}

fn check_pointer(at: &str) -> Result<(), PolicyError> {
    let is_partly_star = |segment: &str| segment.contains('*') && !matches!(segment, "*" | "**");
    let why = if !at.is_empty() && !at.starts_with('/') {
        let meant = at.trim_start_matches(['$', '.', '#', '/']).replace(['.', '['], "/");
        format!("must start with `/`, as in \"/{}\"", shown(&meant.replace(']', "")))
    } else if at.ends_with('/') || at.contains("//") {
        "has an empty segment; for the whole body, write at = \"\"".to_owned()
    } else if at.split('/').any(is_partly_star) {
        "may have `*` and `**` only as whole segments, as in \"/tools/*/type\"".to_owned()
    } else if at.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
        "must write `~` as `~0`, and a key's `/` as `~1`".to_owned()
    } else if at.matches('/').count() > MAX_POINTER_SEGMENTS {
        format!("has more than {MAX_POINTER_SEGMENTS} segments")
    } else {
        return Ok(());
    };
    refuse(format!("the pointer `{}` {why}", shown(at)))
}

/// What may be used of an MCP server. In each entry `*` is any text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(remote = "Self", default)]
#[non_exhaustive]
pub struct McpSpec {
    /// The names of the tools that may be called.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Vec<String>,
    /// The URIs of the resources that may be read.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Vec<String>,
    /// The names of the prompts that may be got.
    #[serde(skip_serializing_if = "is_default")]
    pub prompts: Vec<String>,
}

/// What an MCP server offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "these are MCP's own words")]
pub enum McpKind {
    Tool,
    Resource,
    Prompt,
}

impl McpKind {
    pub(crate) const ALL: [Self; 3] = [Self::Tool, Self::Resource, Self::Prompt];
}

impl fmt::Display for McpKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["tool", "resource", "prompt"][*self as usize])
    }
}

impl McpSpec {
    /// The entries for `kind`.
    pub fn list(&self, kind: McpKind) -> &[String] {
        [&self.tools, &self.resources, &self.prompts][kind as usize]
    }
}

impl Table for McpSpec {
    const EXPECTED: &'static str = "a table such as { tools = [\"search_*\"] }";

    fn finish(mut self) -> Result<Self, PolicyError> {
        [&mut self.tools, &mut self.resources, &mut self.prompts]
            .into_iter()
            .try_for_each(|it| tidy_names(it))?;
        Ok(self)
    }
}

/// What may be asked of a GraphQL server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(remote = "Self", default)]
#[non_exhaustive]
pub struct GraphqlSpec {
    /// Of `query`, `mutation` and `subscription`. By default only `query`.
    pub operations: Vec<String>,
    /// The fields that an operation may have at its root; `*` is any text. By default, any.
    #[serde(skip_serializing_if = "is_default")]
    pub fields: Option<Vec<String>>,
}

impl Default for GraphqlSpec {
    fn default() -> Self {
        Self { operations: vec!["query".to_owned()], fields: None }
    }
}

impl Table for GraphqlSpec {
    const EXPECTED: &'static str =
        "a table such as { operations = [\"query\"], fields = [\"viewer\"] }";

    fn finish(mut self) -> Result<Self, PolicyError> {
        [&mut self.operations]
            .into_iter()
            .chain(&mut self.fields)
            .try_for_each(|it| tidy_names(it))?;
        self.operations.iter_mut().for_each(|it| it.make_ascii_lowercase());
        let is_name =
            |it: &&String| it.bytes().all(|it| it.is_ascii_alphanumeric() || b"_*".contains(&it));
        if self.operations.is_empty() {
            refuse("`operations` is empty; list some, or leave it out for queries")
        } else if let Some(word) =
            self.operations.iter().find(|it| !OPERATIONS.contains(&it.as_str()))
        {
            refuse(format!(
                "unknown operation `{}`; {}",
                shown(word),
                suggestion(word, &OPERATIONS)
            ))
        } else if let Some(name) = self.fields.iter().flatten().find(|it| !is_name(it)) {
            refuse(format!(
                "`{}` is not a field's name; list only fields at an operation's root",
                shown(name)
            ))
        } else {
            Ok(self)
        }
    }
}

tables!(JsonTest, McpSpec, GraphqlSpec);

fn tidy_texts<'a>(texts: impl Iterator<Item = &'a mut String>) -> Result<(), PolicyError> {
    for text in texts {
        *text = text.trim().to_owned();
        if text.len() > MAX_TEXT {
            return refuse(format!("`{}` is longer than {MAX_TEXT} bytes", shown(text)));
        } else if text.contains(char::is_control) {
            return refuse(format!("`{}` holds a control character", shown(text)));
        }
    }
    Ok(())
}

pub(super) fn tidy_names(names: &mut [String]) -> Result<(), PolicyError> {
    tidy_texts(names.iter_mut())?;
    if names.len() > MAX_LIST {
        refuse(format!("a list has more than {MAX_LIST} entries; cover several with a `*`"))
    } else if names.iter().any(String::is_empty) {
        refuse("a list has an empty name; remove it")
    } else {
        Ok(())
    }
}

impl RuleSpec {
    pub(super) fn tidy_content(&mut self) -> Result<(), PolicyError> {
        let content = [
            ("json", self.json.is_some()),
            ("mcp", self.mcp.is_some()),
            ("graphql", self.graphql.is_some()),
        ];
        let Some(field) = given(content).last() else { return Ok(()) };
        let json = self.json.take().map(|all| all.into_iter().map(Table::finish).collect());
        self.json = json.transpose()?;
        self.mcp = self.mcp.take().map(Table::finish).transpose()?;
        self.graphql = self.graphql.take().map(Table::finish).transpose()?;

        let size =
            serde_json::to_vec(&(&self.json, &self.mcp, &self.graphql)).map_or(0, |it| it.len());
        let mut others = given([
            ("mcp", self.mcp.is_some() && self.graphql.is_some()),
            ("push", self.push.is_some()),
            ("registry_login", self.registry_login),
            ("tokens_for", self.tokens_for.is_some()),
        ]);
        if let Some(other) = others.next() {
            refuse(format!("`{field}` and `{other}` each need a rule of their own"))
        } else if self.websocket {
            refuse(format!("`{field}` cannot judge a WebSocket's messages; remove `websocket`"))
        } else if size > MAX_CONTENT_RULE {
            refuse(format!(
                "`{field}` is longer than {MAX_CONTENT_RULE} bytes as JSON; split the rule"
            ))
        } else {
            Ok(())
        }
    }
}

/// Whether `text` matches `glob`, in which `*` is any text. The time is linear.
pub fn matches_stars(glob: &str, text: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else { return glob == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|it| it.strip_suffix(end));
    let after = |rest, part| str::split_once(rest, part).map(|(_, after)| after);
    between.and_then(|between| middle.split('*').try_fold(between, after)).is_some()
}

/// Whether `name` is a full ref as `git check-ref-format` has it, so that no name can climb out of its prefix.
pub fn is_git_ref(name: &str) -> bool {
    let part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.starts_with("refs/")
        && name.split('/').all(part)
        && !name.contains(|it: char| it.is_control() || " ~^:?*[\\".contains(it))
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}
