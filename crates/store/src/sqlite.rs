//! The state in a file.
//!
//! SQLite takes a damaged or missing write-ahead log for a short one, and opens without the commits that were in it.
//! So the database counts its commits, and a file beside it is given the count after each. That file is never synced,
//! and so is never ahead of a database that is whole.

use std::cell::OnceCell;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, fstatfs};
use rusqlite::config::DbConfig;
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

pub(crate) struct Sqlite {
    db: Connection,
    /// Where the count of commits is kept, if this connection may make any.
    count_path: Option<PathBuf>,
    count_file: OnceCell<File>,
}

/// The database's own file, its write-ahead log, and the others that go with it.
pub fn files_of(database: &Path) -> [PathBuf; 5] {
    let with = |ending: &str| {
        let mut path = database.as_os_str().to_owned();
        path.push(ending);
        PathBuf::from(path)
    };
    [
        database.into(),
        with("-wal"),
        with("-journal"),
        with("-shm"),
        count_path(database),
    ]
}

fn count_path(database: &Path) -> PathBuf {
    database.with_extension("commits")
}

fn check_count(db: &Connection, file: &Path) -> Result<()> {
    let Some(made) = fs::read(file)
        .ok()
        .and_then(|bytes| bytes.try_into().ok())
        .map(u64::from_be_bytes)
    else {
        return Ok(());
    };
    // The tables themselves may have been in the log.
    let found: u64 = db
        .query_row("SELECT beat FROM leader", [], |row| row.get(0))
        .unwrap_or(0);
    if found >= made {
        return Ok(());
    }
    // Or closing would do away with what is left of the log.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Err(Error::Behind(made - found))
}

impl Sqlite {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // It holds the cluster's keys and users' scripts. SQLite gives its other files the same mode.
        // Closing any descriptor of a file drops this process's locks on it, so this one goes before SQLite's come.
        let (is_remote, size) = {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
            let kind = fstatfs(&file).map_err(std::io::Error::from)?.filesystem_type();
            (NETWORK_FILE_SYSTEMS.contains(&kind), file.metadata()?.len())
        };
        let Self { db, .. } = Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        if size == 0 {
            let _ = fs::remove_file(count_path(path));
        }
        if size <= MAX_CHECKED_BYTES {
            let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict != "ok" {
                return Err(Error::Damaged(verdict.lines().last().unwrap_or_default().into()));
            }
        }
        check_count(&db, &count_path(path))?;
        db.pragma_update(None, "journal_mode", if is_remote { "TRUNCATE" } else { "WAL" })?;
        db.pragma_update(None, "synchronous", "FULL")?;
        Ok(Self {
            db,
            count_path: Some(count_path(path)),
            count_file: OnceCell::new(),
        })
    }

    pub(crate) fn in_memory() -> Result<Self> {
        Self::connect(":memory:".as_ref(), OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    pub(crate) fn open_to_read(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    fn connect(path: &Path, access: OpenFlags) -> Result<Self> {
        crate::tuning::apply();
        let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        db.busy_timeout(PATIENCE)?;
        db.set_prepared_statement_cache_capacity(64);
        Ok(Self {
            db,
            count_path: None,
            count_file: OnceCell::new(),
        })
    }
}

impl Database for Sqlite {
    fn run(&self, statements: &[Statement], each_row: &mut dyn FnMut(usize, Row) -> Result<()>) -> Result<()> {
        for (place, Statement { sql, values }) in statements.iter().enumerate() {
            let mut prepared = self.db.prepare_cached(sql)?;
            let columns = prepared.column_count();
            let mut rows = prepared.query(params_from_iter(values.iter().map(bind)))?;
            while let Some(row) = rows.next()? {
                each_row(
                    place,
                    Row((0..columns)
                        .map(|column| read(row.get_ref(column)?))
                        .collect::<Result<_>>()?),
                )?;
            }
        }
        Ok(())
    }

    fn run_script(&self, script: &str) -> Result<()> {
        Ok(self.db.execute_batch(script)?)
    }

    fn format(&self) -> Result<usize> {
        Ok(self.db.pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    fn set_format(&self, format: usize) -> Result<()> {
        Ok(self.db.pragma_update(None, "user_version", format)?)
    }

    fn serve_epoch(&self, _epoch: u64) -> Result<()> {
        if let Some(path) = &self.count_path {
            let file = OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(path)?;
            let _ = self.count_file.set(file);
        }
        Ok(())
    }

    fn note_commit(&self, count: u64) {
        // A count that lags can only miss a loss.
        let _ = self
            .count_file
            .get()
            .map(|file| file.write_all_at(&count.to_be_bytes(), 0));
    }

    fn checkpoint(&self) -> Result<()> {
        self.run_script("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    fn dialect(&self) -> &'static Dialect {
        &Dialect {
            begin_reading: "BEGIN",
            begin_migration: "BEGIN IMMEDIATE",
            fence: "UPDATE leader SET beat = beat + 1 WHERE epoch = ?1 RETURNING beat",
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
        let is_duplicate = error
            .sqlite_error()
            .is_some_and(|said| said.extended_code == rusqlite::ffi::SQLITE_CONSTRAINT_PRIMARYKEY);
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            Some(ErrorCode::ConstraintViolation) if is_duplicate => Self::Conflict(error.to_string()),
            Some(ErrorCode::TooBig) => Self::Conflict(error.to_string()),
            Some(ErrorCode::DiskFull) => Self::Refused("its disk is full".into()),
            _ => Self::Refused(error.to_string()),
        }
    }
}
