//! Runs a cluster forward with no nodes behind it. Start times are estimated this way, and traces are replayed, so
//! both come from the scheduler itself.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use muster_model::{
    Config, Estimate, Event, EventRecord, Exit, Hook, Job, JobId, Outcome, StepReport, StopReason, Timestamp, hostlist,
};

use super::Cluster;

pub struct Simulation {
    cluster: Cluster,
    /// When each attempt comes to its own end.
    ends: BTreeSet<(Timestamp, JobId, u32)>,
}

impl Simulation {
    /// Jobs that are already running use all their time.
    pub fn new(mut cluster: Cluster) -> Self {
        cluster.config = Config {
            prolog: None,
            epilog: None,
            server_epilog: None,
            ended_job_seconds: 0,
            ..Config::clone(&cluster.config)
        }
        .into();
        cluster.paused_until = None;
        cluster.awaits_nodes_until = None;
        cluster.triggers.all.clear();
        cluster.is_frozen = false;
        cluster.is_played_back = true;
        let end = |job: &Job| {
            (
                if job.is_running() { job.expires() } else { cluster.now },
                job.id,
                job.attempt,
            )
        };
        Self {
            ends: cluster.running_jobs().iter().map(|id| end(&cluster.jobs[id])).collect(),
            cluster,
        }
    }

    pub fn cluster(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    /// When the next job ends, or the clock changes something else.
    pub fn next_change(&self) -> Option<Timestamp> {
        let ends = self
            .ends
            .first()
            .map(|end| end.0)
            .into_iter()
            .chain(self.cluster.next_alarm());
        ends.min()
            .filter(|&at| at != Timestamp::NEVER && !self.cluster.jobs.is_empty())
    }

    /// `now` must not be past the next change.
    pub fn advance(&mut self, now: Timestamp) {
        self.cluster.now = self.cluster.now.max(now);
        self.cluster.reset_usage_if_due();
        self.cluster.scheduler.request_pass();
        while let Some(&(_, id, attempt)) = self.ends.first().filter(|end| end.0 <= self.cluster.now) {
            self.ends.pop_first();
            self.conclude(id, attempt);
        }
        self.cluster.advance(now);
    }

    /// Starts what can start. `started` is shown each job, and says how long it runs if that is not its time limit.
    pub fn schedule(&mut self, mut started: impl FnMut(&Job) -> Option<Duration>) {
        let mut records = self.cluster.finish_round().0.records;
        while self.cluster.has_backlog() {
            records.extend(self.cluster.finish_round().0.records);
        }
        for EventRecord { job: id, at, event } in records {
            let Some(job) = self.cluster.jobs.get(&id) else {
                continue;
            };
            let end = match event {
                Event::Started { .. } if job.run.is_some() => started(job).map_or(job.expires(), |time| {
                    Timestamp(at.0.saturating_add(time.as_millis() as i64))
                }),
                // One that runs past its time limit keeps its nodes, as a job that is slow to die would.
                Event::Ending {
                    outcome: Outcome::Stopped(why),
                    ..
                } if why != StopReason::TimeLimit && job.run.is_some() => at,
                _ => continue,
            };
            self.ends.insert((end, id, job.attempt));
        }
    }

    fn conclude(&mut self, id: JobId, attempt: u32) {
        let cluster = &mut self.cluster;
        let Some(job) = cluster
            .jobs
            .get(&id)
            .filter(|job| job.attempt == attempt && job.run.is_some())
            .cloned()
        else {
            return;
        };
        cluster.end(id, Outcome::Finished, Exit::SUCCESS, cluster.now);
        for (step, part) in job
            .steps
            .iter()
            .flat_map(|step| step.live_parts().map(move |part| (step, part)))
        {
            cluster.take_report(&part.node, job.step_key(step.id), StepReport::default());
        }
        for node in job.nodes() {
            cluster.epilog_ended(node, id, attempt, None);
        }
        for hook in [Hook::Prolog, Hook::Epilog] {
            cluster.server_hook_ended(id, attempt, hook, None);
        }
    }
}

/// When waiting jobs would start if no others came, and every job used all its time and then succeeded.
pub struct Forecast {
    playback: Simulation,
    estimates: HashMap<(JobId, Option<u32>), Estimate>,
    /// A repeating reservation makes changes for ever.
    changes_without_start: usize,
}

impl Forecast {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            playback: Simulation::new(cluster),
            estimates: HashMap::new(),
            changes_without_start: 0,
        }
    }

    /// The start time for a job's [lasting name](Job::lasting_name), if the forecast has come to its start.
    pub fn estimate(&self, name: (JobId, Option<u32>)) -> Option<&Estimate> {
        self.estimates.get(&name)
    }

    /// Looks one change further ahead. Returns false when there is no more to be seen.
    pub fn look_further(&mut self) -> bool {
        let playback = &mut self.playback;
        let known = self.estimates.len();
        let start = playback.cluster.now;
        playback.schedule(|job| {
            let nodes = hostlist::compress(job.nodes());
            let partition = job.limits.partition.to_string();
            self.estimates.entry(job.lasting_name()).or_insert(Estimate {
                start,
                nodes,
                cpus: job.cpus(),
                partition,
            });
            None
        });
        let is_idle =
            self.estimates.len() == known && playback.ends.first().is_none_or(|end| end.0 == Timestamp::NEVER);
        self.changes_without_start = if is_idle { self.changes_without_start + 1 } else { 0 };
        let next = playback.next_change().filter(|_| self.changes_without_start < 10_000);
        next.inspect(|&at| playback.advance(at)).is_some()
    }
}
