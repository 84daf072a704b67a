//! Finds the values that a JSON Pointer with `*` and `**` stands for.
//!
//! Servers differ on which key is the one that they know. So a test is made of each that some
//! server could take for it, and only the exact spelling counts as being there.

use crate::document::{Json, folded};
use crate::flaw::{Flaw, printable, refuse};
use crate::steps::Steps;

enum Segment {
    Key { exact: String, loose: String },
    Each,
    AnyDepth,
}

pub struct Pointer(Vec<Segment>);

/// Where a value stands in its body.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Top,
    Member(&'a Place<'a>, &'a str),
    Element(&'a Place<'a>, usize),
}

impl Place<'_> {
    /// As a message names it.
    pub fn shown(&self) -> String {
        match self {
            Self::Top => "the body".to_owned(),
            _ => format!("`{}`", self.pointer()),
        }
    }

    fn pointer(&self) -> String {
        match self {
            Self::Top => String::new(),
            Self::Member(parent, key) => format!("{}/{}", parent.pointer(), printable(key)),
            Self::Element(parent, index) => format!("{}/{index}", parent.pointer()),
        }
    }
}

type Test<'t> = dyn FnMut(&Json<'_>, &Place<'_>) -> Result<(), Flaw> + 't;

struct Walk<'w, 't> {
    steps: &'w Steps,
    test: &'w mut Test<'t>,
    is_found: bool,
    /// Some element or member that a `*` stands for lacks the value.
    is_missed: bool,
}

impl Pointer {
    pub fn new(text: &str) -> Self {
        let segment = |text: &str| match text {
            "*" => Segment::Each,
            "**" => Segment::AnyDepth,
            _ => {
                let exact = text.replace("~1", "/").replace("~0", "~");
                Segment::Key { loose: loose(&exact), exact }
            }
        };
        Self(text.split('/').skip(1).map(segment).collect())
    }

    /// Gives `test` each value, and tells whether the value is there wherever it could be.
    pub fn visit(&self, top: &Json<'_>, steps: &Steps, test: &mut Test<'_>) -> Result<bool, Flaw> {
        let mut walk = Walk { steps, test, is_found: false, is_missed: false };
        walk.descend(top, &self.0, &Place::Top, Reached { is_exact: true, by_search: false })?;
        Ok(walk.is_found && !walk.is_missed)
    }
}

/// How the walk came to a value.
#[derive(Clone, Copy)]
struct Reached {
    /// Each key on the way was spelled as the pointer has it.
    is_exact: bool,
    /// Through `**`, which tries every value and expects nothing of any one.
    by_search: bool,
}

impl Walk<'_, '_> {
    fn descend(
        &mut self,
        value: &Json<'_>,
        segments: &[Segment],
        place: &Place<'_>,
        how: Reached,
    ) -> Result<(), Flaw> {
        self.steps.spend(1)?;
        let Some((first, rest)) = segments.split_first() else {
            self.is_found |= how.is_exact;
            return (self.test)(value, place);
        };
        let is_there = match (first, value) {
            (Segment::AnyDepth, _) => {
                let how = Reached { by_search: true, ..how };
                self.descend(value, rest, place, how)?;
                return self.each(value, segments, place, how);
            }
            (Segment::Each, Json::List(_) | Json::Object(_)) => {
                return self.each(value, rest, place, how);
            }
            (Segment::Key { exact, loose: wanted }, Json::Object(members)) => {
                let mut is_there = false;
                for (key, member) in members {
                    self.steps.spend(1 + key.len())?;
                    if key == exact || is_spelling(key, wanted) {
                        is_there |= key == exact;
                        let how = Reached { is_exact: how.is_exact && key == exact, ..how };
                        self.descend(member, rest, &Place::Member(place, key), how)?;
                    }
                }
                is_there
            }
            (Segment::Key { exact, .. }, Json::List(items)) => match exact.parse::<usize>() {
                Ok(index) if index < items.len() => {
                    return self.descend(&items[index], rest, &Place::Element(place, index), how);
                }
                // A server may take each of them for the object, as in a batch.
                Err(_) if !how.by_search && !items.is_empty() => {
                    return refuse(format!(
                        "{} is a list, where the rule expects an object",
                        place.shown()
                    ));
                }
                _ => false,
            },
            _ => false,
        };
        self.is_missed |= !is_there && !how.by_search;
        Ok(())
    }

    fn each(
        &mut self,
        value: &Json<'_>,
        segments: &[Segment],
        place: &Place<'_>,
        how: Reached,
    ) -> Result<(), Flaw> {
        if let Json::List(items) = value {
            for (index, item) in items.iter().enumerate() {
                self.descend(item, segments, &Place::Element(place, index), how)?;
            }
        }
        for (key, member) in value.members() {
            self.descend(member, segments, &Place::Member(place, key), how)?;
        }
        Ok(())
    }
}

/// `key` without its case, and without `_` and `-` after its start: Protocol Buffers take
/// `maxTokens` for `max_tokens`.
fn loose(key: &str) -> String {
    loose_characters(&folded(key)).collect()
}

fn loose_characters(folded: &str) -> impl Iterator<Item = char> {
    let is_kept = |(at, it): &(usize, char)| *at == 0 || !matches!(it, '_' | '-');
    folded.char_indices().filter(is_kept).map(|(_, it)| it)
}

fn is_spelling(key: &str, wanted: &str) -> bool {
    loose_characters(&folded(key)).eq(wanted.chars())
}

/// Refuses an object that has `key` in a spelling that only some servers take for it.
pub fn check_spelling(object: &Json<'_>, key: &str) -> Result<(), Flaw> {
    let wanted = loose(key);
    match object.members().iter().find(|(it, _)| it != key && is_spelling(it, &wanted)) {
        Some((other, _)) => {
            refuse(format!("it has `{}`, which some servers take for `{key}`", printable(other)))
        }
        None => Ok(()),
    }
}
