//! The state in a file.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, fstatfs};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use crate::database::{Database, Dialect, Row, Statement, Value, wrong_type};
use crate::{Error, Result};

/// NFS, Lustre, GPFS, BeeGFS, CephFS and SMB, where the shared memory of SQLite's write-ahead log is not safe.
const NETWORK_FILE_SYSTEMS: [FsType; 6] = [
    NFS_SUPER_MAGIC,
    FsType(0x0bd0_0bd0),
    FsType(0x4750_4653),
    FsType(0x1983_0326),
    FsType(0x00c3_6400),
    FsType(0xfe53_4d42_u32 as _),
];

const PATIENCE: Duration = Duration::from_secs(60);
/// Reading every page of a larger file would hold up the start. Its damage shows when a page is used.
const MAX_CHECKED_BYTES: u64 = 256 << 20;

pub(crate) struct Sqlite(Connection);

impl Sqlite {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // It holds the cluster's keys and users' scripts. SQLite gives its other files the same mode.
        // Closing any descriptor of a file drops this process's locks on it, so this one goes before SQLite's come.
        let (is_remote, size) = {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
            let kind = fstatfs(&file).map_err(std::io::Error::from)?.filesystem_type();
            (NETWORK_FILE_SYSTEMS.contains(&kind), file.metadata()?.len())
        };
        let Self(db) = Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if size <= MAX_CHECKED_BYTES {
            let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict != "ok" {
                return Err(Error::Damaged(verdict.lines().last().unwrap_or_default().into()));
            }
        }
        db.pragma_update(None, "journal_mode", if is_remote { "TRUNCATE" } else { "WAL" })?;
        db.pragma_update(None, "synchronous", "FULL")?;
        Ok(Self(db))
    }

    pub(crate) fn open_to_read(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    fn connect(path: &Path, access: OpenFlags) -> Result<Self> {
        let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        db.busy_timeout(PATIENCE)?;
        db.set_prepared_statement_cache_capacity(48);
        Ok(Self(db))
    }
}

impl Database for Sqlite {
    fn run(&self, statements: &[Statement], each_row: &mut dyn FnMut(usize, Row) -> Result<()>) -> Result<()> {
        for (place, Statement { sql, values }) in statements.iter().enumerate() {
            let mut prepared = self.0.prepare_cached(sql)?;
            let (columns, mut rows) =
                (prepared.column_count(), prepared.query(params_from_iter(values.iter().map(bind)))?);
            while let Some(row) = rows.next()? {
                each_row(place, Row((0..columns).map(|column| read(row.get_ref(column)?)).collect::<Result<_>>()?))?;
            }
        }
        Ok(())
    }

    fn run_script(&self, script: &str) -> Result<()> {
        Ok(self.0.execute_batch(script)?)
    }

    fn format(&self) -> Result<usize> {
        Ok(self.0.pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    fn set_format(&self, format: usize) -> Result<()> {
        Ok(self.0.pragma_update(None, "user_version", format)?)
    }

    fn dialect(&self) -> &'static Dialect {
        &Dialect {
            begin_reading: "BEGIN",
            begin_migration: "BEGIN IMMEDIATE",
            fence: "SELECT epoch FROM leader WHERE epoch = ?1",
        }
    }
}

fn bind<'a>(value: &'a Value) -> ToSqlOutput<'a> {
    ToSqlOutput::Borrowed(match value {
        Value::Integer(number) => number.map_or(ValueRef::Null, ValueRef::Integer),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    })
}

fn read(value: ValueRef) -> Result<Value> {
    match value {
        ValueRef::Null => Ok(Value::Integer(None)),
        ValueRef::Integer(number) => Ok(number.into()),
        ValueRef::Blob(bytes) => Ok(bytes.into()),
        ValueRef::Text(text) => str::from_utf8(text).map(Value::from).map_err(|_| wrong_type()),
        ValueRef::Real(_) => Err(wrong_type()),
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            Some(ErrorCode::DiskFull) => Self::Refused("its disk is full".into()),
            _ => Self::Refused(error.to_string()),
        }
    }
}
