//! Opens the database, and brings its format up to date.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, fstatfs};
use rusqlite::{Connection, OpenFlags};

use crate::{Error, Result, Store};

/// A database's format is the number of these that it has had. Only ever add to the list.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE events (job INTEGER, number INTEGER, at INTEGER NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (job, number)) WITHOUT ROWID;
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, family INTEGER, uid INTEGER NOT NULL, submitted INTEGER NOT NULL,
        ended INTEGER, failed INTEGER NOT NULL);
    CREATE INDEX jobs_by_family ON jobs (family) WHERE family IS NOT NULL;
    CREATE INDEX jobs_by_end ON jobs (ended);
    CREATE TABLE blobs (digest BLOB PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE step_tasks (job INTEGER, step TEXT, body BLOB NOT NULL, PRIMARY KEY (job, step));
    CREATE TABLE blob_uses (digest BLOB PRIMARY KEY, last_job INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE facts (key TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE audit (number INTEGER PRIMARY KEY, at INTEGER NOT NULL, body BLOB NOT NULL);
    CREATE TABLE leader (epoch INTEGER NOT NULL, last_forgotten INTEGER NOT NULL);
    INSERT INTO leader VALUES (0, 0);
"];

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

impl Store {
    /// Opens the database for the one server that writes to it.
    pub fn open(path: &Path) -> Result<Self> {
        // It holds users' scripts and environments. SQLite gives its other files the same mode.
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let is_remote = NETWORK_FILE_SYSTEMS.contains(&fstatfs(&file).map_err(std::io::Error::from)?.filesystem_type());
        // Closing any descriptor of a file drops this process's locks on it, so this one goes before SQLite's come.
        drop(file);

        let mut db = Connection::open(path)?;
        db.busy_timeout(PATIENCE)?;
        db.set_prepared_statement_cache_capacity(32);
        db.pragma_update(None, "journal_mode", if is_remote { "TRUNCATE" } else { "WAL" })?;
        db.pragma_update(None, "synchronous", "FULL")?;

        let transaction = db.transaction()?;
        let format: usize = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        for migration in MIGRATIONS.get(format..).ok_or_else(|| Error::TooNew(path.to_owned(), format))? {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
        transaction.commit()?;
        Ok(Self { db })
    }

    /// Opens another connection, for long queries that must not hold up the writer.
    pub fn open_to_read(path: &Path) -> Result<Self> {
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        db.busy_timeout(PATIENCE)?;
        Ok(Self { db })
    }
}
