//! Regular expressions that match a whole value, in bounded time and memory.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use regex_lite::{Regex, RegexBuilder};

use crate::PolicyError;
use crate::limits::{MAX_MATCHED, MAX_PATTERN, MAX_PATTERN_MEMORY, MAX_PATTERNS};
use crate::text::shown;

#[derive(Debug, Clone)]
pub(crate) struct Pattern(Arc<Forms>);

#[derive(Debug)]
struct Forms {
    exact: Regex,
    /// Compiled at first use, which most patterns never come to.
    loose: OnceLock<Option<Regex>>,
}

impl Pattern {
    /// Whether all of `text` matches, or `None` if it is too long to try.
    pub fn matches(&self, text: &str) -> Option<bool> {
        (text.len() <= MAX_MATCHED).then(|| self.0.exact.is_match(text))
    }

    /// Whether all of `text` could match if case is ignored and `.` stands for a line end too.
    /// What cannot be tried does match.
    pub fn may_match(&self, text: &str) -> bool {
        let loose = || self.0.loose.get_or_init(|| loosened(self.0.exact.as_str()));
        // Both are tried, since ignoring case makes `[^a-z]` match less.
        self.matches(text) != Some(false) || loose().as_ref().is_none_or(|it| it.is_match(text))
    }
}

/// The library ignores only ASCII's case. So other letters are put in lower case, as they are in
/// a folded path, unless that would turn a range of them around.
fn loosened(pattern: &str) -> Option<Regex> {
    let lower = |it: char| if it.is_ascii() { it } else { it.to_lowercase().next().unwrap_or(it) };
    [&pattern.chars().map(lower).collect::<String>(), pattern].into_iter().find_map(|pattern| {
        let mut builder = RegexBuilder::new(pattern);
        builder.case_insensitive(true).dot_matches_new_line(true);
        builder.size_limit(2 * MAX_PATTERN_MEMORY).build().ok()
    })
}

/// The patterns of one policy. A grant repeats the same few on each of its rules.
#[derive(Default)]
pub(crate) struct Patterns(HashMap<String, Pattern>);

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
        let pattern = Pattern(Arc::new(Forms { exact: regex, loose: OnceLock::new() }));
        Ok(self.0.entry(text.to_owned()).or_insert(pattern).clone())
    }
}
