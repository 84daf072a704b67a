//! The ways in which a request fails, and what a caller is told of each.

use std::error::Error as _;
use std::fmt::Display;
use std::io::{self, ErrorKind};

use caisson_model::{Code, Error};
use tokio_postgres::error::{Severity, SqlState};

#[derive(Debug, Clone)]
pub enum Failure {
    /// Nothing answers, so another attempt would be slow too.
    Silent(String),
    /// The connection was refused, or has ended.
    Closed(String),
    /// The server refused the statement, and the connection goes on.
    Statement(SqlState, String),
    /// The statement was not sent.
    Unsent(Error),
}

impl Failure {
    pub fn is(&self, state: &SqlState) -> bool {
        matches!(self, Self::Statement(found, _) if found == state)
    }

    /// Whether its connection is of no more use. A server that was demoted is left for another.
    pub fn ends_connection(&self) -> bool {
        matches!(self, Self::Silent(_) | Self::Closed(_))
            || self.is(&SqlState::READ_ONLY_SQL_TRANSACTION)
    }

    /// Takes any failure for the end of the connection, as while logging in.
    pub fn closed(error: &tokio_postgres::Error) -> Self {
        Self::Closed(reason(error))
    }

    pub fn explain(self, database: impl Display) -> Error {
        match self {
            Self::Silent(reason) | Self::Closed(reason) => Error::new(
                Code::Unavailable,
                format!("the database cannot be reached: {database}: {reason}"),
            ),
            Self::Statement(state, reason) if is_temporary(&state) => Error::new(
                Code::Unavailable,
                format!("the database cannot do this now: {reason}; try again"),
            ),
            Self::Statement(state, reason) if state == SqlState::PROGRAM_LIMIT_EXCEEDED => {
                Error::invalid(format!("a value is too large for the database: {reason}"))
            }
            Self::Statement(_, reason) => Error::internal(reason).during("the database failed"),
            Self::Unsent(error) => error,
        }
    }
}

/// The classes are: connection, rollback (a deadlock), resources, intervention (a time-out), system.
fn is_temporary(state: &SqlState) -> bool {
    ["08", "40", "53", "57", "58"].iter().any(|class| state.code().starts_with(class))
        || [SqlState::LOCK_NOT_AVAILABLE, SqlState::READ_ONLY_SQL_TRANSACTION].contains(state)
}

/// Leaves out the server's detail, which may quote a row.
fn reason(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(refusal) if refusal.parsed_severity() == Some(Severity::Error) => {
                Self::Statement(refusal.code().clone(), reason(&error))
            }
            None if !error.is_closed() => Self::Unsent(Error::internal(reason(&error))),
            _ => Self::closed(&error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::NotFound => Self::Closed(error.to_string()),
            _ => Self::Silent(error.to_string()),
        }
    }
}
