//! The state in PostgreSQL, which several servers can share.

mod address;
mod connect;
#[cfg(test)]
mod tests;
mod tls;

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error as _;
use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

pub use self::address::has_password;
pub(crate) use self::address::without_password;
use self::connect::Connection;
use crate::database::{Database, Dialect, Row, Statement, Value, sql};
use crate::{Error, Result};

/// This many statements are sent before the first answer is awaited.
const IN_FLIGHT: usize = 1024;

/// A connection to PostgreSQL. Its methods block, so no async task may call them.
pub(crate) struct Postgres {
    client: Client,
    is_exposed: bool,
    prepared: RefCell<HashMap<String, tokio_postgres::Statement>>,
    runtime: Runtime,
}

impl Postgres {
    pub(crate) fn connect(url: &str) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let Connection { client, is_exposed } = runtime.block_on(connect::connect(url))?;
        let db = Self {
            client,
            is_exposed,
            prepared: RefCell::default(),
            runtime,
        };
        // Whatever the database's own setting, a job is on its disk before the id is printed.
        db.run_script(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
        )?;
        Ok(db)
    }

    /// As [`connect`](Self::connect), and makes sure that no pooler is in the way.
    pub(crate) fn connect_checked(url: &str) -> Result<Self> {
        let db = Self::connect(url)?;
        db.runtime.block_on(connect::check_own_session(url, &db.client))?;
        Ok(db)
    }

    async fn prepare(&self, Statement { sql, values }: &Statement<'_>) -> Result<tokio_postgres::Statement> {
        if let Some(prepared) = self.prepared.borrow().get(*sql) {
            return Ok(prepared.clone());
        }
        let types: Vec<_> = values.iter().map(type_of).collect();
        let prepared = self.client.prepare_typed(&sql.replace('?', "$"), &types).await?;
        self.prepared.borrow_mut().insert((*sql).to_owned(), prepared.clone());
        Ok(prepared)
    }

    fn count(&self, statement: Statement) -> Result<usize> {
        let mut count = 0;
        self.run(&[statement], &mut |_, row| row.integer(0).map(|found| count = found))?;
        Ok(count)
    }
}

impl Database for Postgres {
    fn run(&self, statements: &[Statement], each_row: &mut dyn FnMut(usize, Row) -> Result<()>) -> Result<()> {
        self.runtime.block_on(async {
            let mut queries = Vec::new();
            for statement in statements {
                queries.push((self.prepare(statement).await?, &statement.values));
            }
            // A query is sent when its future is first polled, and these are first polled in order.
            let sent = queries
                .iter()
                .map(|(prepared, values)| self.client.query_raw(prepared, values.iter().map(bind)));
            let mut answers = stream::iter(sent).buffered(IN_FLIGHT).enumerate();
            while let Some((place, rows)) = answers.next().await {
                let mut rows = pin!(rows?);
                while let Some(row) = rows.try_next().await? {
                    each_row(
                        place,
                        Row((0..row.len()).map(|column| read(&row, column)).collect::<Result<_>>()?),
                    )?;
                }
            }
            Ok(())
        })
    }

    fn run_script(&self, script: &str) -> Result<()> {
        let script = script
            .replace("INTEGER", "BIGINT")
            .replace("BLOB", "BYTEA")
            .replace("WITHOUT ROWID", "");
        Ok(self.runtime.block_on(self.client.batch_execute(&script))?)
    }

    fn format(&self) -> Result<usize> {
        let exists =
            sql!("SELECT count(*) FROM pg_tables WHERE tablename = 'format' AND schemaname = current_schema()");
        if self.count(exists)? == 0 {
            Ok(0)
        } else {
            self.count(sql!("SELECT number FROM format"))
        }
    }

    fn set_format(&self, format: usize) -> Result<()> {
        self.run_script(&format!(
            "CREATE TABLE IF NOT EXISTS format (number INTEGER); DELETE FROM format; INSERT INTO format VALUES ({format})"
        ))
    }

    fn dialect(&self) -> &'static Dialect {
        &Dialect {
            begin_reading: "BEGIN ISOLATION LEVEL REPEATABLE READ",
            begin_migration: "BEGIN; SELECT pg_advisory_xact_lock(hashtext('muster'))",
            fence: "SELECT epoch FROM leader WHERE epoch = ?1 FOR SHARE",
        }
    }

    fn is_exposed(&self) -> bool {
        self.is_exposed
    }

    fn serve_epoch(&self, epoch: u64) -> Result<()> {
        self.run_script(&format!("SET application_name = '{}'", leader_name(epoch)))
    }

    fn disconnect_epoch(&self, epoch: u64) -> Result<()> {
        const END_THEM: &str = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
            WHERE application_name = ?1 AND datname = current_database() AND usename = current_user";
        self.count(sql!(END_THEM, leader_name(epoch))).map(drop)
    }
}

fn leader_name(epoch: u64) -> String {
    format!("muster leader {epoch}")
}

fn type_of(value: &Value) -> Type {
    match value {
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
    }
}

fn bind<'a>(value: &'a Value) -> &'a dyn ToSql {
    match value {
        Value::Integer(number) => number,
        Value::Text(text) => text,
        Value::Bytes(bytes) => bytes,
    }
}

fn read(row: &tokio_postgres::Row, column: usize) -> Result<Value<'_>> {
    Ok(match *row.columns()[column].type_() {
        Type::TEXT => row.try_get::<_, &str>(column)?.into(),
        Type::BYTEA => row.try_get::<_, &[u8]>(column)?.into(),
        _ => Value::Integer(row.try_get(column)?),
    })
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        /// SQLSTATE's classes for a lost connection, and for a server that is starting, stopping or full of clients.
        const PASSING: [&str; 3] = ["08", "57", "53300"];
        let Some(said) = error.as_db_error() else {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
            // That kind is how a certificate is rejected.
            let is_passing =
                error.is_closed() || cause.is_some_and(|cause| cause.kind() != std::io::ErrorKind::InvalidData);
            let text = error
                .source()
                .map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
            let text = match cause.and_then(|cause| cause.get_ref()?.downcast_ref()) {
                Some(rustls::Error::General(own_words)) => own_words.clone(),
                Some(rustls::Error::AlertReceived(_)) => {
                    format!(
                        "{text}; check that it speaks TLS 1.3, and that its ssl_ca_file has the authority of any sslcert"
                    )
                }
                _ => text,
            };
            return if is_passing {
                Self::Unreachable(text)
            } else {
                Self::Refused(text)
            };
        };
        match PASSING.iter().any(|class| said.code().code().starts_with(class)) {
            true => Self::Unreachable(said.message().into()),
            // The classes for a value that it cannot hold, and for a broken constraint.
            false if ["22", "23"].iter().any(|class| said.code().code().starts_with(class)) => {
                Self::Conflict(format!("PostgreSQL says: {}", said.message()))
            }
            false => Self::Refused(format!("PostgreSQL says: {}", said.message())),
        }
    }
}
