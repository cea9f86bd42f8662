//! Durable state, in SQLite or PostgreSQL. A job is its entry in a page, if it has one yet, and its events since.
//! The `jobs` table only helps to find them.
//!
//! This crate is internal to Muster and has no stable interface.

mod commit;
mod copy;
mod database;
mod fold;
mod follower;
mod format;
mod history;
mod lease;
mod page;
mod past;
mod postgres;
mod purge;
mod read;
mod receipts;
mod rows;
#[cfg(any(test, feature = "scratch"))]
pub mod scratch;
mod sqlite;
#[cfg(test)]
mod tests;
mod tuning;

use std::cell::RefCell;
use std::collections::BTreeSet;

use muster_model::{JobId, StoreLocation};

pub use self::commit::{Blob, Commit};
use self::database::{Database, Row, Statement};
pub use self::fold::Fold;
pub use self::follower::Follower;
pub use self::format::FORMAT;
pub use self::lease::Lease;
use self::postgres::Postgres;
pub use self::postgres::has_password;
pub use self::purge::UnusedBlob;
pub use self::receipts::ReceiptKey;
use self::sqlite::Sqlite;
pub use self::sqlite::files_of;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    /// The connection is lost, and whether its last transaction was committed is not known.
    #[error("PostgreSQL cannot be reached: {0}")]
    Unreachable(String),
    #[error("another server has taken the lead")]
    Deposed,
    #[error("it is damaged ({0}), and has been left as it is\nPut a backup in its place with `muster restore`.")]
    Damaged(String),
    #[error(
        "it lacks its last {0} commit(s): its write-ahead log is damaged or missing, or it is an old copy\n\
         Put a backup in its place with `muster restore`, or go on from what is left with `muster restore --salvage`."
    )]
    Behind(u64),
    /// The commit is at odds with what is there, and will never be taken.
    #[error("{0}")]
    Conflict(String),
    #[error("it has format {0}, which only a newer Muster can read; upgrade this one")]
    TooNew(usize),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("a record could not be encoded: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
}

impl Error {
    /// Whether the same commit may be taken later, as when the disk has room again.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Io(_) | Self::Damaged(_))
    }

    /// Whether the server should give up the lead, and try for it again.
    pub fn ends_lead(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Deposed)
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// One connection. Its methods block.
pub struct Store {
    db: Box<dyn Database>,
    /// The epoch of the lead that this connection took.
    epoch: u64,
    /// Other servers may be following what this one commits.
    is_shared: bool,
    changed_pages: RefCell<BTreeSet<u32>>,
}

/// How to name a store in a message.
pub fn describe(location: &StoreLocation) -> String {
    match location {
        StoreLocation::File(path) => path.display().to_string(),
        StoreLocation::Postgres(url) => postgres::without_password(url),
    }
}

impl Store {
    /// Makes the tables if there are none. A shared database of an older format may be in use, so it is
    /// [brought up to date](Self::upgrade) only by a server that has taken the lead.
    pub fn open(location: &StoreLocation) -> Result<Self> {
        let store = match location {
            StoreLocation::File(path) => Self::on(Sqlite::open(path)?),
            StoreLocation::Postgres(url) => Self {
                is_shared: true,
                ..Self::on(Postgres::connect_checked(url)?)
            },
        };
        if store.known_format()? == 0 || !location.is_shared() {
            store.upgrade()?;
        }
        Ok(store)
    }

    /// Opens another connection, for work that must not hold up the one that commits.
    pub fn open_beside(location: &StoreLocation) -> Result<Self> {
        Ok(match location {
            StoreLocation::File(path) => Self::on(Sqlite::open_to_read(path)?),
            StoreLocation::Postgres(url) => Self {
                is_shared: true,
                ..Self::on(Postgres::connect(url)?)
            },
        })
    }

    /// A store that is gone when it is dropped. It has one connection, on which it can also be followed.
    pub fn in_memory() -> Result<Self> {
        let store = Self {
            is_shared: true,
            ..Self::on(Sqlite::in_memory()?)
        };
        store.upgrade().map(|()| store)
    }

    /// Whether the connection crosses a network without encryption.
    pub fn is_exposed(&self) -> bool {
        self.db.is_exposed()
    }

    /// Moves what is in SQLite's write-ahead log into the database's own file.
    pub fn checkpoint(&self) -> Result<()> {
        self.db.checkpoint()
    }

    fn on(db: impl Database + 'static) -> Self {
        Self {
            db: Box::new(db),
            epoch: 0,
            is_shared: false,
            changed_pages: RefCell::default(),
        }
    }

    fn transaction<T>(&self, begin: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let done = self.db.run_script(begin).and_then(|()| work());
        let done = done.and_then(|value| self.db.run_script("COMMIT").map(|()| value));
        // The database may have rolled it back already.
        done.inspect_err(|_| drop(self.db.run_script("ROLLBACK")))
    }

    fn execute(&self, statements: &[Statement]) -> Result<()> {
        self.db.run(statements, &mut |_, _| Ok(()))
    }

    fn all<T>(&self, query: Statement, read: impl Fn(Row) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.db
            .run(&[query], &mut |_, row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }

    fn one<T>(&self, query: Statement, read: impl Fn(Row) -> Result<T>) -> Result<T> {
        self.all(query, read)?
            .pop()
            .ok_or_else(|| Error::Damaged("a record is missing".into()))
    }

    fn job_ids(&self, query: Statement) -> Result<Vec<JobId>> {
        self.all(query, |row| row.integer(0).map(JobId))
    }
}
