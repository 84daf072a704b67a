//! Text from and for people: files as editors save them, near misses, and what is safe to show.

pub use caisson_agent_protocol::{escape_path, unescape_path};

use crate::error::{Error, Result};

/// Ends a text that was cut.
const CUT: char = '…';

/// The text of a file in UTF-8 or UTF-16, without its byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let decoded = caisson_policy::decode_text(bytes);
    if decoded.malformed {
        return Err(Error::invalid("the file is not Unicode text; save it as UTF-8"));
    }
    Ok(decoded.text.into_owned())
}

/// Turns serde's "unknown field `x`, expected one of …" into a suggestion, if one is close.
pub fn suggest(message: &str) -> String {
    let closest = || {
        let (unknown, expected) = message.split_once(", expected ")?;
        let given = unknown.split('`').nth(1).filter(|_| unknown.contains("unknown "))?;
        let name = caisson_policy::nearest(given, expected.split('`').skip(1).step_by(2))?;
        Some(format!("{unknown}; did you mean `{name}`?"))
    };
    closest().unwrap_or_else(|| message.into())
}

/// The words as one line, from which a shell would read the same words.
pub fn command_line(words: &[impl AsRef<str>]) -> String {
    // Only a NUL cannot be quoted, and no command holds one.
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

/// The word that JSON has for a variant.
pub fn word(variant: &impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}

/// At most `limit` bytes of `text`. If that is not all of it, it ends with `CUT`.
pub fn clip(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(CUT.len_utf8())));
        text.push(CUT);
    }
    text
}

/// How many bytes at the end are the start of a character.
pub fn unfinished(bytes: &[u8]) -> usize {
    let invalid = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none()) {
        invalid.len()
    } else {
        0
    }
}

/// `text` with each character that a terminal would obey, or that hides or reorders others,
/// written as an escape. Use it on whatever a guest or another user chose.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let invisible = matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
        if c.is_control() || invisible {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_not_part_of_the_text() {
        for saved in [&b"\xef\xbb\xbfa="[..], b"\xff\xfea\0=\0", b"\xfe\xff\0a\0=", b"a="] {
            assert_eq!(decode(saved).unwrap(), "a=");
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for saved in [&b"caf\xe9"[..], b"\xff\xfe\0\xd8"] {
            assert!(decode(saved).is_err());
        }
    }

    #[test]
    fn a_near_miss_gets_a_suggestion_and_a_far_one_the_list() {
        let near = "unknown field `imgae`, expected one of `image`, `name`";
        assert_eq!(suggest(near), "unknown field `imgae`; did you mean `image`?");
        let short = "unknown field `Timeout`, expected `name` or `timeout_seconds`";
        assert_eq!(suggest(short), "unknown field `Timeout`; did you mean `timeout_seconds`?");
        let long = "unknown field `environment`, expected `env` or `name`";
        assert_eq!(suggest(long), "unknown field `environment`; did you mean `env`?");
        let far = "unknown field `zzz`, expected one of `image`, `name`";
        assert_eq!(suggest(far), far);
    }

    #[test]
    fn a_cut_is_marked_within_the_limit() {
        assert_eq!(clip("abcdéf".into(), 7), "abcdéf");
        assert_eq!(clip("abcéfgh".into(), 7), "abc…");
    }

    #[test]
    fn only_the_start_of_a_character_is_held_back() {
        assert_eq!(unfinished("a€".as_bytes()), 0);
        assert_eq!(unfinished(&"a€".as_bytes()[..3]), 2);
        assert_eq!(unfinished(b"a\xff"), 0);
    }

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
