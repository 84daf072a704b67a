//! Regular expressions that match a whole value, in bounded time and memory.

use std::collections::HashMap;

use regex_lite::{Regex, RegexBuilder};

use crate::PolicyError;
use crate::limits::{MAX_MATCHED, MAX_PATTERN, MAX_PATTERN_MEMORY, MAX_PATTERNS};
use crate::text::shown;

#[derive(Debug, Clone)]
pub(super) struct Pattern(Regex);

impl Pattern {
    /// Whether all of `text` matches, or `None` if it is too long to try.
    pub fn matches(&self, text: &str) -> Option<bool> {
        (text.len() <= MAX_MATCHED).then(|| self.0.is_match(text))
    }
}

/// The patterns of one policy. A grant repeats the same few on each of its rules.
#[derive(Default)]
pub(super) struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    pub fn compile(&mut self, text: &str) -> Result<Pattern, PolicyError> {
        if let Some(pattern) = self.0.get(text) {
            return Ok(pattern.clone());
        }
        let refuse = |why: String| PolicyError::new(format!("the pattern `{}` {why}", shown(text)));
        if self.0.len() == MAX_PATTERNS {
            return Err(refuse(format!("is one too many; a policy may have {MAX_PATTERNS}")));
        } else if text.len() > MAX_PATTERN {
            return Err(refuse(format!("is longer than {MAX_PATTERN} bytes; split the rule")));
        }
        let whole =
            RegexBuilder::new(&format!("^(?:{text})$")).size_limit(MAX_PATTERN_MEMORY).build();
        let regex =
            whole.map_err(|error| refuse(format!("is not a regular expression: {error}")))?;
        Ok(self.0.entry(text.to_owned()).or_insert(Pattern(regex)).clone())
    }
}
