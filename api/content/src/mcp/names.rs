//! Which tools, prompts and resources a rule lists.

use caisson_policy::{McpKind, McpSpec, matches_stars};
use percent_encoding::percent_decode_str;

use crate::flaw::Flaw;
use crate::limits;
use crate::steps::Steps;

/// Layers of percent-encoding that a URI may have.
const ENCODINGS: usize = 4;

pub fn is_listed(spec: &McpSpec, kind: McpKind, name: &str, steps: &Steps) -> Result<bool, Flaw> {
    let globs = spec.list(kind);
    if name.len() > limits::NAME_BYTES {
        return Ok(false);
    }
    steps.match_all(globs, name)?;
    let is_plain = match kind {
        McpKind::Resource => stays_in_place(name),
        _ => !name.contains(char::is_control),
    };
    Ok(globs.iter().any(|glob| glob == name || is_plain && matches_stars(glob, name)))
}

/// Whether no server could take `uri` to lead out of the folder that it starts with.
fn stays_in_place(uri: &str) -> bool {
    let mut text = uri.to_owned();
    for _ in 0..=ENCODINGS {
        // URL parsers drop tabs and line ends, and Windows the spaces after a name.
        let mut segments = text.split(['/', '\\', ';', '?', '#']);
        if text.contains(char::is_control) || segments.any(|it| it.trim() == "..") {
            return false;
        }
        match percent_decode_str(&text).decode_utf8() {
            Ok(decoded) if decoded == text => return true,
            Ok(decoded) => text = decoded.into_owned(),
            Err(_) => return false,
        }
    }
    false
}
