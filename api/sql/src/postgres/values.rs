//! Values as PostgreSQL takes and gives them.

use std::io::Write;

use bytes::{BufMut, BytesMut};
use caisson_model::{Error, Result};
use rusqlite::types::ValueRef;
use tokio_postgres::Row;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::values::Value;

type Coded<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

/// Goes as text, which suits whichever type the server has inferred for it.
#[derive(Debug)]
pub struct Parameter<'a>(ValueRef<'a>);

struct Field<'a>(ValueRef<'a>);

pub fn parameters<'a>(values: &[&'a dyn Value]) -> Result<Vec<Parameter<'a>>> {
    let check = |value: &&'a dyn Value| match (*value).value() {
        ValueRef::Text(text) if text.contains(&0) => {
            Err(Error::invalid("a name or an id cannot hold a NUL character"))
        }
        value => Ok(Parameter(value)),
    };
    values.iter().map(check).collect()
}

pub fn column(row: &Row, index: usize) -> Result<ValueRef<'_>> {
    row.try_get(index).map(|Field(value)| value).map_err(Error::internal)
}

impl ToSql for Parameter<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Coded<IsNull> {
        match self.0 {
            ValueRef::Null => return Ok(IsNull::Yes),
            ValueRef::Integer(number) => write!(out.writer(), "{number}")?,
            other => out.put_slice(other.as_str()?.as_bytes()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Field<'a> {
    fn from_sql(kind: &Type, bytes: &'a [u8]) -> Coded<Self> {
        Ok(Self(match *kind {
            Type::INT8 => ValueRef::Integer(i64::from_sql(kind, bytes)?),
            Type::INT4 => ValueRef::Integer(i32::from_sql(kind, bytes)?.into()),
            Type::BOOL => ValueRef::Integer(bool::from_sql(kind, bytes)?.into()),
            _ => ValueRef::Text(bytes),
        }))
    }

    fn from_sql_null(_: &Type) -> Coded<Self> {
        Ok(Self(ValueRef::Null))
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::INT8 | Type::INT4 | Type::BOOL) || <&str as FromSql>::accepts(kind)
    }
}
