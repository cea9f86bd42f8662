//! The tables, and how an older database is brought up to date.

use crate::{Error, Result, Store};

/// A database's format is the number of these that it has had. Only ever add to the list, and with each addition put a
/// database of the new format in `fixtures`.
const MIGRATIONS: &[&str] = &[
    "CREATE TABLE events (job INTEGER, number INTEGER, at INTEGER NOT NULL, body BLOB NOT NULL,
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
    INSERT INTO leader VALUES (0, 0);",
    "ALTER TABLE jobs ADD COLUMN retry_key INTEGER;
    CREATE INDEX jobs_by_user ON jobs (uid, ended, submitted) WHERE ended IS NOT NULL;
    ALTER TABLE leader ADD COLUMN beat INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE secrets (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE servers (address TEXT PRIMARY KEY);",
    "CREATE TABLE receipts (uid INTEGER, retry_key INTEGER, round INTEGER, at INTEGER NOT NULL, body BLOB NOT NULL,
         PRIMARY KEY (uid, retry_key, round)) WITHOUT ROWID;
     CREATE INDEX receipts_by_age ON receipts (at);",
    "CREATE TABLE outages (began INTEGER NOT NULL, ended INTEGER NOT NULL, body BLOB NOT NULL);
     CREATE INDEX outages_by_end ON outages (ended);",
    "CREATE TABLE pages (number INTEGER PRIMARY KEY, body BLOB NOT NULL);",
    "CREATE TABLE page_changes (page INTEGER PRIMARY KEY, number INTEGER NOT NULL);
     CREATE INDEX page_changes_by_number ON page_changes (number);",
];

pub const FORMAT: usize = MIGRATIONS.len();

/// The tables that a copy has. It has no `servers`, since it may be used on other hosts, and so no `page_changes`.
pub(crate) const TABLES: [&str; 12] = [
    "pages",
    "events",
    "jobs",
    "blobs",
    "step_tasks",
    "blob_uses",
    "facts",
    "audit",
    "leader",
    "secrets",
    "receipts",
    "outages",
];

impl Store {
    pub(crate) fn known_format(&self) -> Result<usize> {
        let format = self.db.format()?;
        if format <= FORMAT {
            Ok(format)
        } else {
            Err(Error::TooNew(format))
        }
    }

    pub fn upgrade(&self) -> Result<()> {
        if self.known_format()? == FORMAT {
            return Ok(());
        }
        self.transaction(self.db.dialect().begin_migration, || {
            MIGRATIONS[self.known_format()?..]
                .iter()
                .try_for_each(|migration| self.db.run_script(migration))?;
            self.db.set_format(FORMAT)
        })
    }
}
