//! Forgets jobs that ended long ago, and the scripts and environments that only they had.

use std::collections::HashMap;

use muster_model::{Digest, JobId, StoredScript, Timestamp};

use crate::database::sql;
use crate::{Result, Store};

/// A blob that no job had, when the last job to be submitted with it was this one.
#[derive(Clone, Debug)]
pub struct UnusedBlob(Digest, JobId);

impl Store {
    /// Forgets at most `most` jobs, and returns how many. An array's tasks stay while any of them is alive.
    pub fn purge(&self, ended_before: Timestamp, most: usize) -> Result<usize> {
        const OLD_JOBS: &str = "SELECT id FROM jobs AS aged WHERE ended < ?1 AND NOT EXISTS (SELECT 1 FROM jobs
            WHERE ended IS NULL AND (id = aged.family OR family = coalesce(aged.family, aged.id))) LIMIT ?2";
        let ids = self.job_ids(sql!(OLD_JOBS, ended_before.0, most as u64))?;
        let Some(last) = ids.iter().max() else { return Ok(0) };
        let mut changes = self.remove_from_pages(&ids)?;
        for id in &ids {
            changes.push(sql!("DELETE FROM events WHERE job = ?1", id.0));
            changes.push(sql!("DELETE FROM step_tasks WHERE job = ?1", id.0));
            changes.push(sql!("DELETE FROM jobs WHERE id = ?1", id.0));
        }
        changes.push(sql!(
            "UPDATE leader SET last_forgotten = ?1 WHERE last_forgotten < ?1",
            last.0
        ));
        self.write(changes).map(|()| ids.len())
    }

    pub fn purge_outages(&self, ended_before: Timestamp) -> Result<()> {
        self.write(vec![sql!("DELETE FROM outages WHERE ended < ?1", ended_before.0)])
    }

    /// Only a blob's last job is noted, which keeps a submission cheap. Once that job has gone, any that still has the
    /// blob is an older one that has outlasted it, and those are few enough to read.
    pub fn unused_blobs(&self) -> Result<Vec<UnusedBlob>> {
        const ORPHANS: &str = "SELECT digest, last_job FROM blob_uses
            WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id = last_job)
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE family = last_job)";
        const OLDER_JOBS: &str =
            "SELECT min(id) FROM jobs WHERE coalesce(family, id) <= ?1 GROUP BY coalesce(family, id)";
        let orphans = self.all(sql!(ORPHANS), |row| {
            Ok((Digest(row.bytes(0)?.into()), JobId(row.integer(1)?)))
        })?;
        let mut unused: HashMap<_, _> = orphans.into_iter().collect();
        let Some(newest) = unused.values().max().copied() else {
            return Ok(Vec::new());
        };
        let mut older = self.job_ids(sql!(OLDER_JOBS, newest.0))?;
        older.sort_unstable();
        let scripts = self.decode_in_parallel(&older, |replay| replay.job.script)?;
        for StoredScript {
            text,
            arguments,
            context,
        } in scripts.iter().map(|script| &**script)
        {
            for digest in [text, arguments, context] {
                unused.remove(digest);
            }
        }
        Ok(unused
            .into_iter()
            .map(|(digest, last_job)| UnusedBlob(digest, last_job))
            .collect())
    }

    /// Spares any that a job has been submitted with since it was found unused.
    pub fn free_blobs(&self, blobs: &[UnusedBlob]) -> Result<()> {
        const FREE: &str =
            "DELETE FROM blobs WHERE digest IN (SELECT digest FROM blob_uses WHERE digest = ?1 AND last_job = ?2)";
        let mut changes = Vec::new();
        for UnusedBlob(digest, last_job) in blobs {
            changes.push(sql!(FREE, &digest.0[..], last_job.0));
            changes.push(sql!(
                "DELETE FROM blob_uses WHERE digest = ?1 AND last_job = ?2",
                &digest.0[..],
                last_job.0
            ));
        }
        self.write(changes)
    }
}
