//! Why a request is refused, in words that are safe to show.

use caisson_policy::Reason;

/// The most characters of a guest's text that a message repeats.
const MAX_QUOTED: usize = 80;
/// The most entries of a rule's list that it does.
const MAX_LISTED: usize = 12;

#[derive(Debug, Clone)]
pub struct Flaw {
    pub reason: Reason,
    /// Follows "RULE refuses this request: ".
    pub text: String,
}

impl Flaw {
    pub fn new(text: impl Into<String>) -> Self {
        Self { reason: Reason::BodyNotAllowed, text: text.into() }
    }

    /// The body is past one of the limits.
    pub fn too_large(most: usize, of: &str) -> Self {
        let text = format!("a body that is judged may have at most {most} {of}");
        Self { reason: Reason::BodyTooLarge, text }
    }
}

pub fn refuse<T>(text: impl Into<String>) -> Result<T, Flaw> {
    Err(Flaw::new(text))
}

/// `text` in printable ASCII and in backticks, cut to a bounded length.
pub fn quoted(text: &str) -> String {
    format!("`{}`", printable(text))
}

pub fn printable(text: &str) -> String {
    let mut out = String::new();
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_QUOTED => return out + "...",
            ' '..='~' => out.push(character),
            _ => out.extend(character.escape_default()),
        }
    }
    out
}

/// What a rule's list holds, as in "allows only `a`, `b`".
pub fn allows<T: ToString>(entries: &[T]) -> String {
    let shown: Vec<_> = entries.iter().take(MAX_LISTED).map(|it| quoted(&it.to_string())).collect();
    match entries.len() {
        0 => "allows none".to_owned(),
        1..=MAX_LISTED => format!("allows only {}", shown.join(", ")),
        all => format!("allows only {} and {} more", shown.join(", "), all - MAX_LISTED),
    }
}
