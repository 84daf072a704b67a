//! Matches a mistyped word to the one that was meant.

use crate::text::shown;

/// A word that starts a name, or starts with one, is taken to mean it if both are this long.
const MIN_PREFIX: usize = 3;

/// The one of `known` that `word` most likely misspells, shortens or spells out, in any case.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = shown(word).to_ascii_lowercase();
    let scored = known.into_iter().map(|name| (strsim::osa_distance(&word, name), name));
    let is_near = |&(distance, name): &(usize, &str)| {
        let is_prefix = name.starts_with(&word) || word.starts_with(name);
        distance <= name.len().div_ceil(3) || is_prefix && word.len().min(name.len()) >= MIN_PREFIX
    };
    scored.filter(is_near).min().map(|(_, name)| name)
}

/// What to say after "unknown ...;": the nearest of `known` if one is near, else all of them.
pub(crate) fn suggestion(word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of `{}`", known.join("`, `")),
    }
}
