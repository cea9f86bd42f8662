//! Copies the jobs that have ended from Slurm's database, a batch at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use anyhow::{Context, Result};
use muster_client::{Client, console};
use muster_model::{Attempt, Job, Timestamp};
use muster_proto::request;
use muster_slurm::values::dates;

use crate::backend::slurm::Slurm;

/// Their ids must fit into one argument of `sacct`.
const JOBS_PER_QUERY: usize = 2000;
/// slurmdbd asks its database about one job at a time, so a lone query mostly waits.
const QUERIES_AT_ONCE: usize = 4;
/// In units of [`weight`], which keeps a request well below its limit.
const MAX_BATCH_WEIGHT: usize = 10_000;

#[derive(Default)]
pub(super) struct History {
    ended: Vec<u32>,
    live: BTreeSet<u32>,
}

/// Each is one job's attempts.
type Jobs = Vec<Vec<Attempt>>;

/// About how many hundred bytes they take.
fn weight(attempts: &[Attempt]) -> usize {
    let of_attempt = |Attempt { job, steps }: &Attempt| {
        let nodes = job.run.as_ref().map_or(0, |run| run.allocations.len());
        let of_steps = steps
            .iter()
            .map(|step| 2 + step.parts.len() + step.tasks() as usize / 100);
        4 + job.request.submit_line.len() / 100 + nodes + of_steps.sum::<usize>()
    };
    attempts.iter().map(of_attempt).sum()
}

impl History {
    pub(super) fn list(slurm: &Slurm, since: Timestamp) -> Result<Self> {
        let since = dates::iso(since);
        let words = [
            "-anPXD",
            "--starttime",
            &since,
            "--endtime",
            "now",
            "--format",
            "JobIDRaw,End",
        ];
        let (mut ended, mut live) = (BTreeSet::new(), BTreeSet::new());
        for line in slurm.ask("sacct", &words)?.lines() {
            let Some((id, end)) = line.split_once('|') else {
                continue;
            };
            let list = if end.starts_with(char::is_numeric) {
                &mut ended
            } else {
                &mut live
            };
            list.extend(id.parse::<u32>());
        }
        Ok(Self {
            ended: ended.difference(&live).copied().collect(),
            live,
        })
    }

    pub(super) fn highest_id(&self) -> u32 {
        self.ended.last().max(self.live.last()).copied().unwrap_or(0)
    }

    /// Gives every job to the cluster, if there is one, and returns the attempts that have come since `recent`.
    pub(super) fn read(&self, slurm: &Slurm, cluster: Option<&Client>, recent: Timestamp) -> Result<Vec<Job>> {
        let (mut kept, mut new) = (Vec::new(), 0);
        std::thread::scope(|scope| {
            // Slurm looks for the next batches while Muster stores this one.
            let (sender, batches) = mpsc::sync_channel(1);
            for (first, sender) in std::iter::repeat_n(sender, QUERIES_AT_ONCE).enumerate() {
                let mut own = self.ended.chunks(JOBS_PER_QUERY).skip(first).step_by(QUERIES_AT_ONCE);
                scope.spawn(move || own.try_for_each(|ids| sender.send(fetch(slurm, ids))));
            }
            for jobs in batches {
                let jobs = jobs?;
                let attempts = jobs.iter().flatten().map(|attempt| &attempt.job);
                kept.extend(attempts.filter(|job| job.submitted >= recent).cloned());
                if let Some(cluster) = cluster {
                    new += store(cluster, jobs).context("not all of the history was brought over")?;
                }
            }
            anyhow::Ok(())
        })?;
        if cluster.is_some() {
            let (all, live) = (self.ended.len(), self.live.len());
            super::tell(format!(
                "History: {all} job(s), of which {new} are new. {live} have yet to end, and stay in Slurm."
            ))?;
        }
        kept.sort_by_key(|job| (job.id, job.submitted));
        Ok(kept)
    }
}

/// `ids` are in order.
fn fetch(slurm: &Slurm, ids: &[u32]) -> Result<Jobs> {
    let list = Vec::from_iter(ids.iter().map(u32::to_string)).join(",");
    let mut jobs = BTreeMap::<_, Vec<Attempt>>::new();
    for attempt in slurm.history(&["--allusers", "--jobs", &list])? {
        // The id of an array brings all of its tasks.
        if ids.binary_search(&attempt.job.id.0).is_ok() {
            jobs.entry(attempt.job.id).or_default().push(attempt);
        }
    }
    for attempts in jobs.values_mut() {
        attempts.sort_by_key(|attempt| attempt.job.submitted);
        // Slurm's ids wrap round, and an id can have only one owner here.
        let owner = attempts.last().map(|last| last.job.owner.uid);
        attempts.retain(|attempt| Some(attempt.job.owner.uid) == owner);
    }
    jobs.retain(|_, attempts| attempts.iter().all(|attempt| attempt.job.ended.is_some()));
    Ok(jobs.into_values().collect())
}

/// Returns how many the cluster did not have.
fn store(cluster: &Client, jobs: Jobs) -> Result<u32> {
    let (mut batch, mut load, mut new) = (Vec::new(), 0, 0);
    for mut attempts in jobs {
        if weight(&attempts) > 5 * MAX_BATCH_WEIGHT {
            console::warn(format_args!(
                "job {} has too many steps, and comes without them",
                attempts[0].job.id
            ));
            for attempt in &mut attempts {
                attempt.steps.clear();
            }
        }
        load += weight(&attempts);
        batch.push(attempts);
        if load >= MAX_BATCH_WEIGHT {
            new += cluster.call(request::ImportJobs(std::mem::take(&mut batch)))?;
            load = 0;
        }
    }
    Ok(new + cluster.call(request::ImportJobs(batch))?)
}
