//! Puts other people's text into messages without letting it act on a terminal.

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

/// What to say after "unknown ...;": the nearest of `known` if one is near, else all of them.
pub(crate) fn suggestion(word: &str, known: &[&str]) -> String {
    let word = shown(word).to_ascii_lowercase();
    let nearest = known.iter().map(|name| (strsim::osa_distance(&word, name), name)).min();
    match nearest {
        Some((distance, name)) if distance <= name.len().div_ceil(3) => {
            format!("did you mean `{name}`?")
        }
        _ => format!("expected one of `{}`", known.join("`, `")),
    }
}
