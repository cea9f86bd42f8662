//! Forgets jobs that ended long ago.

use muster_model::Timestamp;

use crate::database::sql;
use crate::{Result, Store};

const OLD_JOBS: &str = "SELECT id FROM jobs AS aged WHERE ended < ?1 AND NOT EXISTS (SELECT 1 FROM jobs
    WHERE ended IS NULL AND (id = aged.family OR family = coalesce(aged.family, aged.id))) LIMIT ?2";
const UNUSED_BLOBS: &str = "blob_uses WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id <= last_job)
    AND NOT EXISTS (SELECT 1 FROM jobs WHERE family <= last_job)";

impl Store {
    /// Forgets at most `most` jobs, and returns how many. An array's tasks stay while any of them is alive.
    pub fn purge(&self, ended_before: Timestamp, most: usize) -> Result<usize> {
        let ids = self.job_ids(sql!(OLD_JOBS, ended_before.0, most as u64))?;
        let free_blobs = [
            format!("DELETE FROM blobs WHERE digest IN (SELECT digest FROM {UNUSED_BLOBS})"),
            format!("DELETE FROM {UNUSED_BLOBS}"),
        ];
        let mut changes = Vec::new();
        for id in &ids {
            changes.push(sql!("DELETE FROM events WHERE job = ?1", id.0));
            changes.push(sql!("DELETE FROM jobs WHERE id = ?1", id.0));
        }
        let Some(last) = ids.iter().max() else { return Ok(0) };
        if ids.len() < most {
            changes.extend(free_blobs.iter().map(|free| sql!(free)));
        }
        changes.push(sql!("UPDATE leader SET last_forgotten = ?1 WHERE last_forgotten < ?1", last.0));
        self.write(changes).map(|()| ids.len())
    }
}
