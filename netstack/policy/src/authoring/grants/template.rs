//! Fills the `${name}` variables of a grant's definition.

use std::collections::BTreeMap;

use toml::Value;

use crate::PolicyError;
use crate::authoring::spelling::suggestion;
use crate::text::shown;

/// Regular expressions for the values of the headers that most tools need.
const HEADER_PATTERNS: [(&str, &str); 4] = [
    ("date", r"[A-Z][a-z]{2}, \d\d [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d GMT"),
    ("encodings", r"((gzip|deflate|br|zstd|identity)(, ?)?){1,5}"),
    ("etag", r#"(W/)?"[\w.+/=:-]{1,80}""#),
    ("range", r"bytes=\d{0,12}-\d{0,12}"),
];

/// A list with this as an entry gets the grant's refs in its place.
const REFS: &str = "${push}";

#[derive(Debug, Clone)]
pub(super) struct Variables {
    values: BTreeMap<&'static str, String>,
    refs: Vec<String>,
}

impl Variables {
    pub fn new(refs: &[String]) -> Self {
        let patterns = HEADER_PATTERNS.map(|(name, pattern)| (name, format!("(?:{pattern})")));
        Self { values: patterns.into(), refs: refs.to_vec() }.with("push", refs.join(" "))
    }

    pub fn with(mut self, name: &'static str, value: String) -> Self {
        self.values.insert(name, value);
        self
    }

    pub fn get(&self, name: &str) -> Result<&str, PolicyError> {
        self.values.get(name).map(String::as_str).ok_or_else(|| {
            let advice = suggestion(name, &self.values.keys().copied().collect::<Vec<_>>());
            PolicyError::new(format!("unknown variable `{}`; {advice}", shown(name)))
        })
    }

    /// In one pass, so that nothing in a value is taken for a variable.
    pub fn fill(&self, mut text: &str) -> Result<String, PolicyError> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let (name, after) = rest.split_once('}').unwrap_or((rest, ""));
            filled.extend([before, self.get(name)?]);
            text = after;
        }
        Ok(filled + text)
    }

    pub fn fill_value(&self, value: &mut Value) -> Result<(), PolicyError> {
        match value {
            Value::String(text) => *text = self.fill(text)?,
            Value::Table(table) => table.iter_mut().try_for_each(|(_, it)| self.fill_value(it))?,
            Value::Array(items) => {
                for mut item in std::mem::take(items) {
                    if item.as_str() == Some(REFS) {
                        items.extend(self.refs.iter().cloned().map(Value::String));
                    } else {
                        self.fill_value(&mut item)?;
                        items.push(item);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
