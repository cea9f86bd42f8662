//! Reads back what was committed.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::sync::{Arc, mpsc};
use std::thread;

use muster_model::{
    Attempt, AuditEntry, Dependency, DependencyTarget, Digest, Fact, IdempotencyKey, Job, JobId, Outage, Replay,
    Script, Snapshot, StepId, StoredScript, Tasks, Timestamp,
};
use serde::de::DeserializeOwned;

use crate::database::sql;
use crate::page::Decoder;
use crate::rows::Rows;
use crate::{Error, Follower, Result, Store};

/// This many jobs' events are fetched at a time. No lock is held in between.
const JOBS_AT_ONCE: usize = 256;
/// As many decoding threads as one reader can keep busy.
const MAX_DECODERS: usize = 4;

impl Store {
    /// What a server needs to start, with the jobs that ended at `ended_since` or later.
    pub fn snapshot(&self, ended_since: Timestamp) -> Result<Snapshot> {
        self.snapshot_from(Follower::default(), ended_since)
    }

    /// The live jobs, and those that ended at `ended_since` or later.
    pub(crate) fn recent_ids(&self, ended_since: Timestamp) -> Result<Vec<JobId>> {
        const RECENT: &str = "SELECT id FROM jobs WHERE ended IS NULL UNION ALL SELECT id FROM jobs WHERE ended >= ?1";
        self.job_ids(sql!(RECENT, ended_since.0))
    }

    /// The jobs of [`recent_ids`](Self::recent_ids), in order. Only those that the follower lacks are read.
    fn recent_jobs(&self, mut follower: Follower, ended_since: Timestamp) -> Result<Vec<Arc<Job>>> {
        self.drop_changed(&mut follower)?;
        let mut ids = self.recent_ids(ended_since)?;
        ids.sort_unstable();
        let mut known = follower.into_jobs();
        known.retain(|id, _| ids.binary_search(id).is_ok());
        ids.retain(|id| !known.contains_key(id));
        let read = self.latest_attempts(ids)?;
        // A restart has no follower, and need not put every job through the map.
        if known.is_empty() {
            return Ok(read);
        }
        known.extend(read.into_iter().map(|job| (job.id, job)));
        Ok(known.into_values().collect())
    }

    /// As [`snapshot`](Self::snapshot), but takes from the follower the jobs that have not changed since it read them.
    pub fn snapshot_from(&self, follower: Follower, ended_since: Timestamp) -> Result<Snapshot> {
        const FAILED: &str = "SELECT id FROM jobs WHERE id = ?1 AND failed = 1 AND ended < ?2
            UNION ALL SELECT id FROM jobs WHERE family = ?1 AND failed = 1 AND ended < ?2";
        let mut jobs = self.recent_jobs(follower, ended_since)?;
        // An array that is in memory at all is taken to have all its failures there.
        let is_kin = |job: &&Arc<Job>| job.array.is_some() || job.component.is_some();
        let mut failed = Vec::new();
        for family in BTreeSet::from_iter(jobs.iter().filter(is_kin).map(|job| job.family())) {
            failed.extend(self.job_ids(sql!(FAILED, family.0, ended_since.0))?);
        }
        jobs.splice(..0, self.latest_attempts(failed)?);
        let dependencies = jobs
            .iter()
            .filter(|job| job.is_pending())
            .filter_map(|job| job.dependency.as_ref());
        let mut awaited = BTreeSet::from_iter(dependencies.flat_map(Dependency::targets).map(DependencyTarget::id));
        for job in &jobs {
            awaited.remove(&job.id);
            awaited.remove(&job.array.as_ref().map_or(job.id, |place| place.id));
        }
        Ok(Snapshot {
            jobs,
            past: self.past_jobs(&Vec::from_iter(awaited))?,
            last_job: self.last_job()?,
            facts: self.all(sql!("SELECT body FROM facts ORDER BY key"), |row| row.body(0))?,
        })
    }

    /// The highest id that a job has had.
    pub(crate) fn last_job(&self) -> Result<JobId> {
        const USED: &str = "SELECT coalesce(max(id), 0) FROM jobs UNION SELECT last_forgotten FROM leader";
        Ok(self.job_ids(sql!(USED))?.into_iter().max().unwrap_or_default())
    }

    /// Finds a fact by its [key](Fact::key).
    pub fn fact(&self, key: &str) -> Result<Option<Fact>> {
        Ok(self
            .all(sql!("SELECT body FROM facts WHERE key = ?1", key), |row| row.body(0))?
            .pop())
    }

    /// Oldest first.
    pub fn audit(&self, from: Timestamp, to: Timestamp) -> Result<Vec<AuditEntry>> {
        self.all(
            sql!(
                "SELECT body FROM audit WHERE at BETWEEN ?1 AND ?2 ORDER BY number",
                from.0,
                to.0
            ),
            |row| row.body(0),
        )
    }

    /// The outages that have ended, and that overlap this time.
    pub fn outages(&self, from: Timestamp, to: Timestamp) -> Result<Vec<Outage>> {
        const OVERLAPPING: &str = "SELECT body FROM outages WHERE ended >= ?1 AND began <= ?2 ORDER BY began, ended";
        self.all(sql!(OVERLAPPING, from.0, to.0), |row| row.body(0))
    }

    /// A job, with the rest of its array or heterogeneous job.
    pub fn family(&self, id: JobId) -> Result<Vec<Arc<Job>>> {
        self.latest_attempts(self.family_ids(id)?)
    }

    /// The job that a submission made, if it has ended since then.
    pub fn ended_submission(&self, uid: u32, key: IdempotencyKey, since: Timestamp) -> Result<Option<JobId>> {
        const FIND: &str =
            "SELECT coalesce(family, id) FROM jobs WHERE uid = ?1 AND ended >= ?2 AND retry_key = ?3 LIMIT 1";
        Ok(self.job_ids(sql!(FIND, uid, since.0, key.0))?.pop())
    }

    pub fn script(
        &self,
        StoredScript {
            text,
            arguments,
            context,
        }: &StoredScript,
    ) -> Result<Script> {
        Ok(Script {
            text: self.blob(text)?,
            arguments: self.blob(arguments)?,
            context: self.blob(context)?,
        })
    }

    pub(crate) fn blob<T: DeserializeOwned>(&self, digest: &Digest) -> Result<T> {
        self.one(sql!("SELECT body FROM blobs WHERE digest = ?1", &digest.0[..]), |row| {
            row.body(0)
        })
    }

    pub fn step_tasks(&self, job: JobId, step: StepId) -> Result<Option<Tasks>> {
        let query = sql!(
            "SELECT body FROM step_tasks WHERE job = ?1 AND step = ?2",
            job.0,
            step.to_string()
        );
        Ok(self.all(query, |row| row.body(0))?.pop())
    }

    /// The secrets whose names start with `prefix`, each with the rest of its name.
    pub fn secrets<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        let query = sql!(
            "SELECT substr(name, length(?1) + 1), body FROM secrets WHERE substr(name, 1, length(?1)) = ?1",
            prefix
        );
        self.all(query, |row| Ok((row.text(0)?, row.body(1)?)))
    }

    pub(crate) fn family_ids(&self, id: JobId) -> Result<Vec<JobId>> {
        self.job_ids(sql!(
            "SELECT id FROM jobs WHERE id = ?1 UNION SELECT id FROM jobs WHERE family = ?1 ORDER BY id",
            id.0
        ))
    }

    /// The jobs' latest attempts, in order of id.
    pub(crate) fn latest_attempts(&self, mut ids: Vec<JobId>) -> Result<Vec<Arc<Job>>> {
        ids.sort_unstable();
        let jobs = self.decode_in_parallel(&ids, |replay| Some(Arc::new(replay.job)))?;
        if jobs.len() == ids.len() {
            Ok(jobs)
        } else {
            Err(Error::Damaged("a job's events are missing".into()))
        }
    }

    /// Makes something of each job. With many, other threads decode while this one reads. The ids are in order, and so
    /// is the result.
    pub(crate) fn decode_in_parallel<T: Send>(
        &self,
        ids: &[JobId],
        read: impl Fn(Replay) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        if ids.len() <= JOBS_AT_ONCE {
            return Ok(read_batches([self.rows(ids)], &read)?.pop().unwrap_or_default());
        }
        let count = thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MAX_DECODERS));
        thread::scope(|scope| {
            let start = |(queue, unread)| (queue, scope.spawn(|| read_batches(unread, &read)));
            let (queues, decoders): (Vec<_>, Vec<_>) = (0..count).map(|_| start(mpsc::sync_channel(8))).unzip();
            let mut turns = ids.chunks(JOBS_AT_ONCE).zip(queues.iter().cycle());
            // A decoder stops listening only at an error, which it returns.
            let _ = turns.try_for_each(|(ids, queue)| queue.send(self.rows(ids)).map_err(drop));
            drop(queues);
            let mut decoded = Vec::new();
            for decoder in decoders {
                decoded.push(decoder.join().unwrap_or_else(|panic| resume_unwind(panic))?.into_iter());
            }
            // The batches are taken back in the turns in which they were dealt.
            let batches = (0..count).cycle().map_while(|turn| decoded[turn].next());
            Ok(batches.flatten().collect())
        })
    }

    /// Batches of jobs, each job as its attempts. The ids are in order.
    pub(crate) fn attempts(&self, ids: &[JobId]) -> impl Iterator<Item = Result<Vec<Vec<Attempt>>>> {
        let mut decoder = Decoder::default();
        ids.chunks(JOBS_AT_ONCE).map(move |ids| {
            let mut batch = Vec::new();
            self.rows(ids)?
                .replay_each(&mut decoder, |replay| batch.push(replay.into_attempts()))?;
            Ok(batch)
        })
    }
}

fn read_batches<T>(
    batches: impl IntoIterator<Item = Result<Rows>>,
    read: impl Fn(Replay) -> Option<T>,
) -> Result<Vec<Vec<T>>> {
    let mut decoder = Decoder::default();
    let read_batch = |rows: Result<Rows>| {
        let mut batch = Vec::new();
        rows?.replay_each(&mut decoder, |replay| batch.extend(read(replay)))?;
        Ok(batch)
    };
    batches.into_iter().map(read_batch).collect()
}
