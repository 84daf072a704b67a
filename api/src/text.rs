//! Text from and for people: files as editors save them, near misses, and what is safe to show.

use crate::error::{Error, Result};

/// Ends a text that was cut.
const CUT: char = '…';

/// The text of a file in UTF-8 or UTF-16, without its byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    };
    text.ok_or_else(|| Error::invalid("the file is not Unicode text; save it as UTF-8"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

/// Turns serde's "unknown field `x`, expected one of …" into a suggestion, if one is close.
pub(crate) fn suggest(message: &str) -> String {
    let closest = || {
        let (unknown, expected) = message.split_once(", expected ")?;
        let given = unknown.split('`').nth(1).filter(|_| unknown.contains("unknown "))?;
        let given = given.to_lowercase();
        let names = expected.split('`').skip(1).step_by(2);
        let scored = names.map(|name| (strsim::jaro_winkler(&given, name), name));
        let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (score > 0.8).then(|| format!("{unknown}; did you mean `{name}`?"))
    };
    closest().unwrap_or_else(|| message.into())
}

/// The word that JSON has for a variant.
pub(crate) fn word(variant: &impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}

/// At most `limit` bytes of `text`. If that is not all of it, it ends with `CUT`.
pub(crate) fn clip(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(CUT.len_utf8())));
        text.push(CUT);
    }
    text
}

/// How many bytes at the end are the start of a character.
pub(crate) fn unfinished(bytes: &[u8]) -> usize {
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
    fn a_near_miss_gets_a_suggestion_and_a_far_one_the_list() {
        let near = "unknown field `imgae`, expected one of `image`, `name`";
        assert_eq!(suggest(near), "unknown field `imgae`; did you mean `image`?");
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
