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

/// An entry of a list that has this key is left out if the grant has one of those features.
const UNLESS: &str = "unless";

#[derive(Debug, Clone)]
pub(super) struct Variables {
    values: BTreeMap<&'static str, String>,
    /// A list that has `"${NAME}"` as an entry gets these in its place.
    lists: BTreeMap<String, Vec<Value>>,
    refs: Vec<String>,
    features: Vec<String>,
}

impl Variables {
    pub fn new(refs: &[String]) -> Self {
        let patterns = HEADER_PATTERNS.map(|(name, pattern)| (name, format!("(?:{pattern})")));
        let (lists, features) = Default::default();
        Self { values: patterns.into(), lists, refs: refs.to_vec(), features }
            .with("push", refs.join(" "))
    }

    pub fn with(mut self, name: &'static str, value: String) -> Self {
        self.values.insert(name, value);
        self
    }

    pub fn with_lists(self, lists: BTreeMap<String, Vec<Value>>, features: &[String]) -> Self {
        Self { lists, features: features.to_vec(), ..self }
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
                for item in std::mem::take(items) {
                    let name =
                        item.as_str().and_then(|it| it.strip_prefix("${")?.strip_suffix('}'));
                    if name == Some("push") {
                        items.extend(self.refs.iter().cloned().map(Value::String));
                    } else if let Some((name, list)) =
                        name.and_then(|it| self.lists.get_key_value(it))
                    {
                        // A list cannot hold itself, and a string in one may be a grant's own text.
                        let mut inner = self.clone();
                        inner.lists.remove(name);
                        for entry in list.iter().cloned() {
                            items.extend(if entry.is_str() {
                                Some(entry)
                            } else {
                                inner.entry(entry)?
                            });
                        }
                    } else {
                        items.extend(self.entry(item)?);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// An entry of a list, filled, unless a feature takes it out.
    fn entry(&self, mut entry: Value) -> Result<Option<Value>, PolicyError> {
        if let Some(unless) = entry.as_table_mut().and_then(|table| table.remove(UNLESS)) {
            let names: Vec<String> = unless.try_into().map_err(|_| {
                PolicyError::new("`unless` takes a list of features, as in unless = [\"urls\"]")
            })?;
            if names.iter().any(|name| self.features.contains(name)) {
                return Ok(None);
            }
        }
        self.fill_value(&mut entry).map(|()| Some(entry))
    }
}
