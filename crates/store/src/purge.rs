//! Forgets jobs that ended long ago.

use muster_model::Timestamp;

use crate::{Result, Store};

impl Store {
    /// Forgets at most `most` jobs, and returns how many. An array's tasks stay while any of them is alive.
    pub fn purge(&self, ended_before: Timestamp, most: usize) -> Result<usize> {
        let transaction = self.db.unchecked_transaction()?;
        let ids = self.job_ids(
            "SELECT id FROM jobs AS old WHERE ended < ? AND NOT EXISTS (SELECT 1 FROM jobs WHERE ended IS NULL
                 AND (id = old.family OR family = coalesce(old.family, old.id))) LIMIT ?",
            rusqlite::params![ended_before.0, most],
        )?;
        for id in &ids {
            self.execute("UPDATE leader SET last_forgotten = max(last_forgotten, ?)", [id.0])?;
            self.execute("DELETE FROM events WHERE job = ?", [id.0])?;
            self.execute("DELETE FROM jobs WHERE id = ?", [id.0])?;
        }
        if !ids.is_empty() && ids.len() < most {
            const UNUSED: &str = "blob_uses WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id <= last_job)
                AND NOT EXISTS (SELECT 1 FROM jobs WHERE family <= last_job)";
            self.execute(&format!("DELETE FROM blobs WHERE digest IN (SELECT digest FROM {UNUSED})"), [])?;
            self.execute(&format!("DELETE FROM {UNUSED}"), [])?;
        }
        transaction.commit()?;
        Ok(ids.len())
    }
}
