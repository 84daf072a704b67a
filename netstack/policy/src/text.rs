//! Other people's text in messages, made safe for a terminal.

/// The most characters of one foreign string that a message repeats.
const MAX_SHOWN: usize = 200;

/// `text` in printable ASCII, cut to a bounded length.
pub(crate) fn shown(text: &str) -> String {
    let mut out = String::new();
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_SHOWN => return out + "...",
            ' '..='~' => out.push(character),
            _ => out.extend(character.escape_default()),
        }
    }
    out
}
