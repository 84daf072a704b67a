//! Reads the tables of a policy: a mistyped field is an error that suggests the right one, and
//! some tables have a string as their short form.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};

use crate::PolicyError;
use crate::authoring::spelling::suggestion;
use crate::text::shown;

pub(crate) type SplitHost = (String, Option<u16>);

/// A table whose fields serde derives, under `#[serde(remote = "Self")]`.
pub(crate) trait Table: Sized {
    /// What to call it when something else stands in its place.
    const EXPECTED: &'static str;

    /// Reads the short form, where there is one.
    fn from_short(_text: &str) -> Option<Result<Self, PolicyError>> {
        None
    }

    /// The short form, where it says all.
    fn to_short(&self) -> Option<String> {
        None
    }

    /// Reads the field `host`: the host alone, and the port that it names, where it may name one.
    fn split_host(text: &str) -> Result<SplitHost, PolicyError> {
        Ok((text.to_owned(), None))
    }

    /// Takes that port, once the other fields are known.
    fn with_port(self, _port: u16) -> Result<Self, PolicyError> {
        Ok(self)
    }

    /// Tidies and checks what was read, while the reader still knows the line.
    fn finish(self) -> Result<Self, PolicyError> {
        Ok(self)
    }
}

/// Gives serde's derived code to [`TableVisitor`].
pub(crate) trait Derived: Table {
    fn from_fields<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error>;
}

/// Implements serde's traits for each [`Table`].
macro_rules! tables {
    ($($type:ty),*) => {$(
        impl $crate::authoring::spec::table::Derived for $type {
            fn from_fields<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                <$type>::deserialize(from)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_any($crate::authoring::spec::table::TableVisitor(std::marker::PhantomData))
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                match $crate::authoring::spec::table::Table::to_short(self) {
                    Some(text) => to.serialize_str(&text),
                    None => <$type>::serialize(self, to),
                }
            }
        }
    )*};
}
pub(crate) use tables;

pub(crate) struct TableVisitor<T>(pub PhantomData<T>);

impl<'de, T: Derived> Visitor<'de> for TableVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let short = T::from_short(text);
        short
            .ok_or_else(|| E::invalid_type(de::Unexpected::Other("a string"), &self))?
            .map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        let mut port = None;
        let fields = Fields { map, known: &[], field: "", split: T::split_host, port: &mut port };
        let table = T::from_fields(fields)?;
        let table = match port {
            Some(port) => table.with_port(port),
            None => Ok(table),
        };
        table.and_then(T::finish).map_err(de::Error::custom)
    }
}

/// A map whose keys are checked against the fields that the derived code asks for.
struct Fields<'a, A> {
    map: A,
    known: &'static [&'static str],
    /// The one whose value comes next.
    field: &'static str,
    split: fn(&str) -> Result<SplitHost, PolicyError>,
    port: &'a mut Option<u16>,
}

impl<'de, A: MapAccess<'de>> Deserializer<'de> for Fields<'_, A> {
    type Error = A::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        visitor.visit_map(Self { known, ..self })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Fields<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let key = self.map.next_key_seed(Word { kind: "field", known: self.known })?;
        let Some(index) = key else { return Ok(None) };
        self.field = self.known[index];
        seed.deserialize(self.field.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        if self.field != "host" {
            return self.map.next_value_seed(seed);
        }
        let (host, port) = self.map.next_value_seed(HostField(self.split))?;
        *self.port = port;
        seed.deserialize(host.into_deserializer())
    }
}

/// Splits a `host` while the reader still knows its line.
struct HostField(fn(&str) -> Result<SplitHost, PolicyError>);

impl<'de> DeserializeSeed<'de> for HostField {
    type Value = SplitHost;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<SplitHost, D::Error> {
        let text: String = serde::Deserialize::deserialize(from)?;
        self.0(&text).map_err(de::Error::custom)
    }
}

/// Reads one of the `known` words, in any case and with stray spaces, as its index.
pub(crate) struct Word {
    pub kind: &'static str,
    pub known: &'static [&'static str],
}

impl<'de> DeserializeSeed<'de> for Word {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<usize, D::Error> {
        let word: String = serde::Deserialize::deserialize(from)?;
        self.known.iter().position(|name| name.eq_ignore_ascii_case(word.trim())).ok_or_else(|| {
            let advice = suggestion(&word, self.known);
            de::Error::custom(format!("unknown {} `{}`; {advice}", self.kind, shown(&word)))
        })
    }
}
