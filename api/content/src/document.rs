//! Reads JSON that every parser reads alike, and refuses any other.
//!
//! serde_json refuses what the grammar does not have: another charset, a byte order mark, comments,
//! half a surrogate pair, trailing data. This file adds what the grammar leaves to each parser.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Number;

use crate::flaw::{Flaw, quoted, refuse};
use crate::limits;

/// Smaller than serde_json's own value, and it borrows its text.
#[derive(Debug, PartialEq)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl<'a> Json<'a> {
    /// Reads a body, which must be an object or a list.
    pub fn parse(body: &'a [u8]) -> Result<Self, Flaw> {
        let state = State::default();
        let mut parser = serde_json::Deserializer::from_slice(body);
        let value = Reader { state: &state, depth: 0 }.deserialize(&mut parser);
        match value.and_then(|value| parser.end().map(|()| value)) {
            Ok(value @ (Self::List(_) | Self::Object(_))) => Ok(value),
            Ok(_) => refuse("its JSON is neither an object nor a list"),
            Err(error) => Err(state.flaw.take().unwrap_or_else(|| {
                Flaw::new(format!("it is not one value of JSON in UTF-8: {error}"))
            })),
        }
    }

    /// The member that is spelled exactly so.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.members().iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn members(&self) -> &[(Cow<'a, str>, Self)] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The first of an object's keys that is not among `known`.
    pub fn unknown_key(&self, known: &[&str]) -> Option<&str> {
        self.members().iter().map(|(key, _)| &**key).find(|key| !known.contains(key))
    }

    /// The requests of a batch, or else this one.
    pub fn batch(&self) -> Result<&[Self], Flaw> {
        match self {
            Self::List(all) if all.is_empty() => refuse("its batch is empty"),
            Self::List(all) if all.len() > limits::BATCH => {
                Err(Flaw::too_large(limits::BATCH, "requests in a batch"))
            }
            Self::List(all) => Ok(all),
            one => Ok(std::slice::from_ref(one)),
        }
    }
}

/// `key` as a parser that ignores case has it. Go's takes `ſ` for `s` and `K` for `k`, and Java's
/// `ı` and `İ` for `i`.
pub fn folded(key: &str) -> Cow<'_, str> {
    const DOT_ABOVE: char = '\u{307}';
    if key.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return key.into();
    }
    let lower = key.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    lower.flat_map(char::to_lowercase).filter(|it| *it != DOT_ABOVE).collect()
}

#[derive(Default)]
struct State {
    values: Cell<usize>,
    /// What stopped the parser, which can itself carry only text.
    flaw: RefCell<Option<Flaw>>,
}

#[derive(Clone, Copy)]
struct Reader<'s> {
    state: &'s State,
    depth: usize,
}

impl Reader<'_> {
    fn stop<E: de::Error>(self, flaw: Flaw) -> E {
        self.state.flaw.replace(Some(flaw));
        E::custom("refused")
    }

    fn inside<E: de::Error>(self) -> Result<Self, E> {
        match self.depth {
            limits::DEPTH.. => Err(self.stop(Flaw::too_large(limits::DEPTH, "levels of nesting"))),
            depth => Ok(Self { depth: depth + 1, ..self }),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Json<'de>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Json<'de>, D::Error> {
        self.state.values.update(|count| count + 1);
        if self.state.values.get() > limits::VALUES {
            return Err(self.stop(Flaw::too_large(limits::VALUES, "keys and values")));
        }
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Json<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'de>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'de>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json<'de>, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json<'de>, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Json<'de>, E> {
        Number::from_f64(value).map(Json::Number).ok_or_else(|| E::custom("number out of range"))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Json<'de>, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'de>, E> {
        Ok(Json::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Json<'de>, A::Error> {
        let (inner, mut items) = (self.inside()?, Vec::new());
        while let Some(item) = from.next_element_seed(inner)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Json::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Json<'de>, A::Error> {
        let (inner, mut members) = (self.inside()?, Vec::new());
        while let Some(key) = from.next_key_seed(inner)? {
            let Json::Text(key) = key else { return Err(de::Error::custom("a key is no string")) };
            members.push((key, from.next_value_seed(inner)?));
        }
        check_keys(members.iter().map(|(key, _)| &**key)).map_err(|flaw| self.stop(flaw))?;
        members.shrink_to_fit();
        Ok(Json::Object(members))
    }
}

fn check_keys<'a>(keys: impl Iterator<Item = &'a str>) -> Result<(), Flaw> {
    let mut seen = HashSet::new();
    for key in keys {
        if key.contains('\0') {
            return refuse(format!("the key {} has a NUL, where some parsers end it", quoted(key)));
        } else if !seen.insert(folded(key)) {
            return refuse(format!(
                "an object has the key {} twice, if case is ignored, and parsers differ on which \
                 counts",
                quoted(key)
            ));
        }
    }
    Ok(())
}
