//! Durable state, in SQLite. A job is its list of events; the `jobs` table only helps to find them.
//!
//! This crate is internal to Muster and has no stable interface.

mod history;
mod open;
mod purge;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use muster_model::*;
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("a record could not be encoded: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("a stored record is damaged: {0}")]
    Decode(#[from] rmp_serde::decode::Error),
    #[error("{0} has format {1}, which only a newer Muster can read; upgrade this one")]
    TooNew(PathBuf, usize),
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Store {
    db: Connection,
}

/// A value that is stored once, however many jobs have it.
pub struct Blob {
    pub digest: Digest,
    bytes: Vec<u8>,
}

impl Blob {
    pub fn new(value: &impl Serialize) -> Result<Self> {
        let bytes = rmp_serde::to_vec_named(value)?;
        Ok(Self { digest: Digest(ring::digest::digest(&ring::digest::SHA256, &bytes).as_ref().into()), bytes })
    }
}

/// One transaction.
#[derive(Default)]
pub struct Commit {
    pub changes: Changes,
    /// Each with the job that was submitted with it.
    pub blobs: Vec<(JobId, Blob)>,
    /// What a step runs is kept only until the step has ended, which None says.
    pub step_tasks: Vec<(JobId, StepId, Option<Tasks>)>,
}

const NOTE_USE: &str = "INSERT INTO blob_uses VALUES (?1, ?2) ON CONFLICT DO UPDATE SET last_job = max(last_job, ?2)";

impl Store {
    /// When this returns, the commit is on the disk.
    pub fn commit(&mut self, commit: &Commit) -> Result<()> {
        if commit.changes.is_empty() {
            return Ok(());
        }
        let transaction = self.db.unchecked_transaction()?;
        for (job, blob) in &commit.blobs {
            self.execute(NOTE_USE, params![blob.digest.0.as_slice(), job.0])?;
            self.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", params![blob.digest.0.as_slice(), blob.bytes])?;
        }
        for (job, step, tasks) in &commit.step_tasks {
            let step = step.to_string();
            match tasks {
                Some(tasks) => {
                    self.execute("REPLACE INTO step_tasks VALUES (?, ?, ?)", params![job.0, step, encode(tasks)?])
                }
                None => self.execute("DELETE FROM step_tasks WHERE job = ? AND step = ?", params![job.0, step]),
            }?;
        }
        for record in &commit.changes.records {
            self.append(record)?;
        }
        let latest: BTreeMap<_, _> = commit.changes.facts.iter().map(|fact| (fact.key(), fact)).collect();
        for (key, fact) in latest {
            self.execute("REPLACE INTO facts VALUES (?, ?)", params![key, encode(fact)?])?;
        }
        for entry in &commit.changes.audit {
            self.execute("INSERT INTO audit VALUES (NULL, ?, ?)", params![entry.at.0, encode(entry)?])?;
        }
        Ok(transaction.commit()?)
    }

    fn append(&self, Record { job, at, event }: &Record) -> Result<()> {
        let id = job.0;
        self.execute(
            "INSERT INTO events SELECT ?1, coalesce(max(number) + 1, 0), ?2, ?3 FROM events WHERE job = ?1",
            params![id, at.0, encode(event)?],
        )?;
        match event {
            Event::Created(job) => {
                let family = Some(job.family().0).filter(|&family| family != id);
                self.execute(
                    "INSERT INTO jobs VALUES (?, ?, ?, ?, NULL, 0)",
                    params![id, family, job.owner.uid, job.submitted.0],
                )
            }
            Event::Ending { outcome, exit } => {
                let failed = (outcome, exit) != (&Outcome::Finished, &Exit::SUCCESS);
                self.execute("UPDATE jobs SET failed = ?1 WHERE id = ?2 AND failed != ?1", params![failed, id])
            }
            Event::Ended { at } => self.execute("UPDATE jobs SET ended = ? WHERE id = ?", params![at.0, id]),
            Event::Requeued { .. } => self.execute("UPDATE jobs SET ended = NULL WHERE id = ?", [id]),
            _ => Ok(()),
        }
    }

    /// What a server needs to start, with the jobs that ended at `ended_since` or later.
    pub fn snapshot(&self, ended_since: Timestamp) -> Result<Snapshot> {
        const LAST_JOB: &str = "SELECT max(last_forgotten, coalesce((SELECT max(id) FROM jobs), 0)) FROM leader";
        let ids = self.job_ids(
            "SELECT id FROM jobs WHERE ended IS NULL
             UNION SELECT id FROM jobs WHERE ended >= ?
             UNION SELECT id FROM jobs WHERE failed AND id IN (SELECT family FROM jobs WHERE ended IS NULL)
             UNION SELECT id FROM jobs WHERE failed
                 AND family IN (SELECT coalesce(family, id) FROM jobs WHERE ended IS NULL)",
            [ended_since.0],
        )?;
        Ok(Snapshot {
            jobs: self.latest_attempts(ids)?,
            last_job: JobId(self.db.query_row(LAST_JOB, [], |row| row.get(0))?),
            facts: self.bodies("SELECT body FROM facts", [])?,
        })
    }

    /// Oldest first.
    pub fn audit(&self, from: Timestamp, to: Timestamp) -> Result<Vec<AuditEntry>> {
        self.bodies("SELECT body FROM audit WHERE at BETWEEN ? AND ? ORDER BY number", [from.0, to.0])
    }

    /// A job, with the rest of its array or heterogeneous job.
    pub fn family(&self, id: JobId) -> Result<Vec<Job>> {
        self.latest_attempts(self.family_ids(id)?)
    }

    pub fn blob<T: DeserializeOwned>(&self, digest: &Digest) -> Result<T> {
        let mut query = self.db.prepare_cached("SELECT body FROM blobs WHERE digest = ?")?;
        decode(&query.query_row([digest.0.as_slice()], |row| row.get::<_, Vec<u8>>(0))?)
    }

    pub fn step_tasks(&self, job: JobId, step: StepId) -> Result<Option<Tasks>> {
        let mut query = self.db.prepare_cached("SELECT body FROM step_tasks WHERE job = ? AND step = ?")?;
        let body = query.query_row(params![job.0, step.to_string()], |row| row.get::<_, Vec<u8>>(0)).optional()?;
        body.map(|body| decode(&body)).transpose()
    }

    /// Counts a server's start, and returns its number.
    pub fn next_epoch(&self) -> Result<u64> {
        Ok(self.db.query_row("UPDATE leader SET epoch = epoch + 1 RETURNING epoch", [], |row| row.get(0))?)
    }

    fn family_ids(&self, id: JobId) -> Result<Vec<JobId>> {
        self.job_ids("SELECT id FROM jobs WHERE id = ?1 UNION SELECT id FROM jobs WHERE family = ?1", [id.0])
    }

    fn latest_attempts(&self, ids: Vec<JobId>) -> Result<Vec<Job>> {
        let latest = |id| self.attempts(id).map(|mut attempts| attempts.pop().map(|attempt| attempt.job)).transpose();
        ids.into_iter().filter_map(latest).collect()
    }

    fn attempts(&self, id: JobId) -> Result<Vec<Attempt>> {
        let mut query = self.db.prepare_cached("SELECT at, body FROM events WHERE job = ? ORDER BY number")?;
        let event = |row: &rusqlite::Row| Ok((Timestamp(row.get(0)?), decode(&row.get::<_, Vec<u8>>(1)?)?));
        Ok(replay(query.query_and_then([id.0], event)?.collect::<Result<Vec<_>>>()?))
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<()> {
        self.db.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }

    fn job_ids(&self, sql: &str, values: impl Params) -> Result<Vec<JobId>> {
        self.db.prepare_cached(sql)?.query_and_then(values, |row| Ok(JobId(row.get(0)?)))?.collect()
    }

    fn bodies<T: DeserializeOwned>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        self.db.prepare(sql)?.query_and_then(values, |row| decode(&row.get::<_, Vec<u8>>(0)?))?.collect()
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(rmp_serde::to_vec_named(value)?)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(rmp_serde::from_slice(bytes)?)
}
