//! Reads and writes policy files, in whatever way an editor saved them.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::authoring::limits::MAX_FILE;
use crate::{PolicyError, PolicySpec};

impl PolicySpec {
    /// Reads a policy in TOML or JSON, in UTF-8 or UTF-16. Errors start with `file_name:line:`.
    pub fn parse(bytes: &[u8], file_name: &str) -> Result<Self, PolicyError> {
        let spec: Self = read(bytes, file_name)?;
        // Bytes of another encoding are harmless in a comment, but would change a path's meaning.
        if spec.to_toml().contains(char::REPLACEMENT_CHARACTER) {
            let error = PolicyError::new("a value is not in UTF-8; save the file as UTF-8");
            return Err(error.at(file_name));
        }
        Ok(spec)
    }

    /// The policy as a file, with one rule on each line.
    pub fn to_toml(&self) -> String {
        let budget = self.budget.iter().map(|budget| format!("budget = {}\n", inline(budget)));
        [list("allow", &self.allow), list("deny", &self.deny), list("grants", &self.grants)]
            .into_iter()
            .chain(budget)
            .collect()
    }
}

fn list(key: &str, items: &[impl Serialize]) -> String {
    let lines: String = items.iter().map(|item| format!("  {},\n", inline(item))).collect();
    if items.is_empty() { lines } else { format!("{key} = [\n{lines}]\n") }
}

pub(super) fn inline(value: &impl Serialize) -> String {
    let mut text = String::new();
    match value.serialize(toml::ser::ValueSerializer::new(&mut text)) {
        Ok(_) => text,
        // Not TOML, on purpose: a file that lacks a rule must not read as a whole one.
        Err(error) => format!("<{error}>"),
    }
}

/// Reads TOML, or JSON if the text starts as JSON does.
pub(super) fn read<T: DeserializeOwned>(bytes: &[u8], file_name: &str) -> Result<T, PolicyError> {
    if bytes.len() > MAX_FILE {
        let error = PolicyError::new(format!("the file is larger than {MAX_FILE} bytes"));
        return Err(error.at(file_name));
    }
    let text = decode_text(bytes).text.replace("\r\n", "\n").replace('\r', "\n");
    // U+FFFD is what a single byte becomes when a tool appends it to UTF-16.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0', '\u{fffd}']);
    let json = text.trim_start().starts_with('{') || file_name.to_lowercase().ends_with(".json");
    let (line, message) = if json {
        let error = match serde_json::from_str(text) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let message = error.to_string();
        let place = format!(" at line {} column {}", error.line(), error.column());
        (error.line().max(1), message.strip_suffix(&place).unwrap_or(&message).to_owned())
    } else {
        let error = match toml::from_str(text) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
        (before.iter().filter(|byte| **byte == b'\n').count() + 1, error.message().to_owned())
    };
    let hint = text.lines().nth(line - 1).map_or("", hint);
    let message = (message.trim().replace(char::is_control, " "))
        .replace("expected u16", "expected a port: a whole number up to 65535, with no quotes")
        .replace("expected u64", "expected a whole number, with no quotes");
    Err(PolicyError::new(format!("{message}{hint}")).at(format_args!("{file_name}:{line}")))
}

/// Names what copying from a web page or a word processor left in `line`.
fn hint(line: &str) -> &'static str {
    if line.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
        " (the line has curly quotes; write straight ones)"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{202f}', '\u{feff}']) {
        " (the line has a no-break or zero-width space; type it again)"
    } else if line.trim_start().starts_with("```") {
        " (the line is a Markdown fence; remove it)"
    } else if line.trim_start().starts_with("//") {
        " (JSON has no comments, and TOML's start with #)"
    } else {
        ""
    }
}

/// The text of a file, without its byte order mark.
#[derive(Debug)]
pub struct DecodedText<'a> {
    /// Each malformed sequence has become U+FFFD.
    pub text: Cow<'a, str>,
    /// Whether there was such a sequence.
    pub malformed: bool,
}

/// Decodes a file that an editor saved in UTF-8 or UTF-16.
pub fn decode_text(bytes: &[u8]) -> DecodedText<'_> {
    // A byte order mark overrides this. A file without one starts with ASCII.
    let unmarked = match bytes {
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, malformed) = unmarked.decode(bytes);
    DecodedText { text, malformed }
}
