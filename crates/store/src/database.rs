//! The little that the store asks of a database. Its SQL is what SQLite and PostgreSQL have in common.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub(crate) trait Database: Send {
    /// Runs the statements in order, and passes on each row with its statement's place in the list.
    fn run(&self, statements: &[Statement], each_row: &mut dyn FnMut(usize, Row) -> Result<()>) -> Result<()>;

    /// Runs statements that have no values, and are written with SQLite's types.
    fn run_script(&self, script: &str) -> Result<()>;

    /// Zero for an empty database.
    fn format(&self) -> Result<usize>;

    fn set_format(&self, format: usize) -> Result<()>;

    fn dialect(&self) -> &'static Dialect;

    /// Whether the connection crosses a network without encryption.
    fn is_exposed(&self) -> bool {
        false
    }

    /// Says on whose behalf this connection may hold locks.
    fn serve_epoch(&self, _epoch: u64) -> Result<()> {
        Ok(())
    }

    /// Called after each of the leader's commits, with what its fence returned.
    fn note_commit(&self, _count: u64) {}

    fn checkpoint(&self) -> Result<()> {
        Ok(())
    }

    /// Ends the connections of a leader that has fallen silent, and so frees its locks.
    fn disconnect_epoch(&self, _epoch: u64) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Dialect {
    /// Begins a transaction that sees the database as it was at one moment.
    pub begin_reading: &'static str,
    /// Begins one that waits for any other that is changing the format.
    pub begin_migration: &'static str,
    /// Gives a number if the epoch is still `?1`, which it then remains until the transaction ends.
    pub fence: &'static str,
}

#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

pub(crate) struct Statement<'a> {
    /// The statement, with `?1`, `?2` and so on for the values.
    pub sql: &'a str,
    pub values: Vec<Value<'a>>,
}

macro_rules! sql {
    ($sql:expr $(, $value:expr)* $(,)?) => {
        $crate::database::Statement { sql: $sql, values: vec![$($value.into()),*] }
    };
}
pub(crate) use sql;

pub(crate) struct Row<'a>(pub Vec<Value<'a>>);

impl Row<'_> {
    pub(crate) fn integer<T: TryFrom<i64>>(&self, column: usize) -> Result<T> {
        match self.0.get(column) {
            Some(&Value::Integer(Some(number))) => number.try_into().map_err(|_| wrong_type()),
            _ => Err(wrong_type()),
        }
    }

    pub(crate) fn text(&self, column: usize) -> Result<String> {
        if let Some(Value::Text(text)) = self.0.get(column) {
            Ok(text.as_ref().into())
        } else {
            Err(wrong_type())
        }
    }

    pub(crate) fn bytes(&self, column: usize) -> Result<&[u8]> {
        if let Some(Value::Bytes(bytes)) = self.0.get(column) {
            Ok(bytes)
        } else {
            Err(wrong_type())
        }
    }

    pub(crate) fn body<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        decode(self.bytes(column)?)
    }
}

pub(crate) fn wrong_type() -> Error {
    Error::Damaged("a column has the wrong kind of value".into())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| Error::Damaged(format!("a record cannot be read: {error}")))
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(rmp_serde::to_vec_named(value)?)
}

impl Value<'_> {
    pub(crate) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Integer(number) => Value::Integer(number),
            Self::Text(text) => text.into_owned().into(),
            Self::Bytes(bytes) => bytes.into_owned().into(),
        }
    }
}

macro_rules! value_from {
    ($($from:ty => |$value:ident| $made:expr;)*) => {
        $(impl<'a> From<$from> for Value<'a> {
            fn from($value: $from) -> Self {
                $made
            }
        })*
    };
}

value_from! {
    i64 => |number| Self::Integer(Some(number));
    u64 => |number| Self::Integer(Some(number.cast_signed()));
    u32 => |number| Self::Integer(Some(number.into()));
    Option<u32> => |number| Self::Integer(number.map(i64::from));
    String => |text| Self::Text(text.into());
    &'a str => |text| Self::Text(text.into());
    Vec<u8> => |bytes| Self::Bytes(bytes.into());
    &'a [u8] => |bytes| Self::Bytes(bytes.into());
}
