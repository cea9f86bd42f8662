//! Feeds jobs to the scheduler at their times, and sums up how they fared.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use muster_client::console;
use muster_core::{Cluster, Simulation};
use muster_model::{
    AccountTree, Config, IdempotencyKey, Identity, JobId, JobRequest, NodeRegistration, Principal, Refusal, Role,
    StoredScript, Submission, Timestamp,
};
use muster_slurm::wording;

use crate::backend::idle;

/// A run that is shorter counts as this long in a slowdown, or the shortest jobs would make up all of the mean.
const SHORTEST_SECONDS: f64 = 10.0;

pub(super) struct Arrival {
    pub at: Timestamp,
    pub owner: Identity,
    pub request: JobRequest,
    pub is_batch: bool,
    /// The scheduler learns of it only when the job ends.
    pub run: Duration,
}

pub(super) struct Workload {
    /// None for a job that cannot be replayed.
    pub arrivals: Vec<Option<Arrival>>,
    /// What their agents found.
    pub nodes: Vec<(String, NodeRegistration)>,
    /// A job keeps its CPUs for all of its run, even where that is past its time limit.
    pub jobs_overrun: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Skipped,
    Refused,
    NeverStarted,
    Ran { start: Timestamp, run: Duration, cpus: u32 },
}

pub(super) struct Outcome {
    /// One outcome for each arrival.
    pub fates: Vec<Fate>,
    pub cpus: u64,
}

pub(super) type Summary = Vec<(&'static str, String)>;

impl Workload {
    pub(super) fn replay(&self, config: Config, account_tree: AccountTree) -> Outcome {
        let mut order: Vec<_> = self
            .arrivals
            .iter()
            .enumerate()
            .filter_map(|(place, job)| Some((place, job.as_ref()?)))
            .collect();
        order.sort_by_key(|(_, job)| job.at);
        let start = order.first().map_or(Timestamp(0), |(_, job)| job.at);
        let mut playback = Simulation::new(idle::cluster(config, account_tree, self.nodes.clone(), start));
        let mut fates = vec![Fate::Skipped; self.arrivals.len()];
        let mut coming = order.into_iter().peekable();
        let mut queued = HashMap::new();
        let mut refusals = BTreeMap::new();
        while let Some(now) = playback
            .next_change()
            .into_iter()
            .chain(coming.peek().map(|(_, job)| job.at))
            .min()
        {
            playback.advance(now);
            while let Some((place, job)) = coming.next_if(|(_, job)| job.at <= now) {
                let submitted = submit(playback.cluster(), job, place);
                fates[place] = if submitted.is_ok() {
                    Fate::NeverStarted
                } else {
                    Fate::Refused
                };
                match submitted {
                    Ok(id) => drop(queued.insert(id, (place, job.run))),
                    Err(why) => {
                        let words = wording::refusal(&why);
                        refusals
                            .entry(words.lines().next().map(str::to_owned))
                            .or_insert((0, words))
                            .0 += 1;
                    }
                }
            }
            playback.schedule(|job| {
                let &(place, run) = queued.get(&job.id)?;
                let run = if self.jobs_overrun {
                    run
                } else {
                    run.min(job.expires().since(now))
                };
                fates[place] = Fate::Ran {
                    start: now,
                    run,
                    cpus: job.cpus(),
                };
                Some(run)
            });
        }
        for (count, first) in refusals.into_values() {
            console::warn(format_args!("{count} job(s) would be refused; the first with: {first}"))
        }
        Outcome {
            fates,
            cpus: playback
                .cluster()
                .view()
                .nodes
                .iter()
                .map(|node| u64::from(node.hardware.cpus()))
                .sum(),
        }
    }

    pub(super) fn waits(&self, outcome: &Outcome) -> Vec<Option<Duration>> {
        let wait = |(job, fate): (&Option<Arrival>, &Fate)| match fate {
            Fate::Ran { start, .. } => Some(start.since(job.as_ref()?.at)),
            _ => None,
        };
        self.arrivals.iter().zip(&outcome.fates).map(wait).collect()
    }

    pub(super) fn summary(&self, outcome: &Outcome) -> Summary {
        let mut waits = Vec::new();
        let mut slowdown = 0.0;
        let mut cpu_seconds = 0.0;
        let mut last_end = Timestamp(i64::MIN);
        for (wait, fate) in self.waits(outcome).into_iter().zip(&outcome.fates) {
            if let (Some(wait), &Fate::Ran { start, run, cpus }) = (wait, fate) {
                waits.push(wait.as_secs_f64());
                slowdown += ((wait + run).as_secs_f64() / run.as_secs_f64().max(SHORTEST_SECONDS)).max(1.0);
                cpu_seconds += run.as_secs_f64() * f64::from(cpus);
                last_end = last_end.max(Timestamp(start.0.saturating_add(run.as_millis() as i64)));
            }
        }
        waits.sort_by(f64::total_cmp);
        let span = self
            .arrivals
            .iter()
            .flatten()
            .map(|job| last_end.since(job.at))
            .max()
            .unwrap_or_default();
        let count = |test: fn(&&Fate) -> bool| outcome.fates.iter().filter(test).count().to_string();
        let ran = waits.len().max(1) as f64;
        let percentile = |part: usize| {
            format!(
                "{:.0}",
                waits
                    .get((waits.len() * part).div_ceil(100).saturating_sub(1))
                    .unwrap_or(&0.0)
            )
        };
        vec![
            ("Jobs run", waits.len().to_string()),
            ("Skipped", count(|fate| matches!(fate, Fate::Skipped))),
            ("Refused", count(|fate| matches!(fate, Fate::Refused))),
            ("Never started", count(|fate| matches!(fate, Fate::NeverStarted))),
            (
                "Mean wait, s",
                format!("{:.0}", waits.iter().fold(0.0, |sum, wait| sum + wait) / ran),
            ),
            ("Median wait, s", percentile(50)),
            ("95th percentile wait, s", percentile(95)),
            ("Longest wait, s", percentile(100)),
            ("Mean bounded slowdown", format!("{:.2}", slowdown / ran)),
            (
                "Utilisation, %",
                format!(
                    "{:.1}",
                    100.0 * cpu_seconds / (outcome.cpus as f64 * span.as_secs_f64()).max(1.0)
                ),
            ),
        ]
    }
}

fn submit(cluster: &mut Cluster, job: &Arrival, place: usize) -> Result<JobId, Refusal> {
    let caller = Principal {
        identity: job.owner.clone(),
        role: Role::Operator,
        ..Principal::default()
    };
    let submission = Submission {
        key: IdempotencyKey(place as u64),
        components: vec![job.request.clone()],
        array_tasks: None,
        protocol: 0,
    };
    cluster.submit(&caller, submission, job.is_batch.then(StoredScript::default))
}

/// A column for each summary, under its title.
pub(super) fn table(columns: &[(&str, Summary)]) -> String {
    let line = |name: &str, cells: Vec<&str>| {
        format!(
            "{name:<24}{}\n",
            cells.iter().map(|cell| format!("{cell:>14}")).collect::<String>()
        )
    };
    let titles = (columns.len() > 1).then(|| line("", columns.iter().map(|(title, _)| *title).collect()));
    let names = columns
        .first()
        .into_iter()
        .flat_map(|(_, summary)| summary.iter().enumerate());
    let rows = names.map(|(row, (name, _))| {
        line(
            name,
            columns.iter().map(|(_, summary)| summary[row].1.as_str()).collect(),
        )
    });
    titles.into_iter().chain(rows).collect()
}
