//! The jobs that wait for a job to succeed, and are to wait for its new run in its place.

use anyhow::{Result, ensure};
use muster_client::caller;
use muster_model::{
    Awaited, Condition, ConditionState, Dependency, DependencyTarget, DependencyType, Filter, IndexSet, Job, JobId,
    JobState,
};
use muster_slurm::values::dependency::{self, Detail};
use muster_slurm::values::ids;

use crate::backend::Backend;

/// Each task that has yet to end takes a condition of its own.
const MOST_UNFINISHED_TASKS: u32 = 5000;
const MOST_NOTES: usize = 10;

pub(super) struct Dependents {
    original: JobId,
    /// The tasks that are run again, for an array.
    rerun: Option<IndexSet>,
    /// Its other tasks that have not succeeded, or not yet.
    unfinished: IndexSet,
    jobs: Vec<Job>,
}

impl Dependents {
    pub(super) fn find(scheduler: &Backend, original: JobId, rerun: Option<&IndexSet>) -> Result<Self> {
        let uid = caller::identity().uid;
        let mut jobs = match scheduler {
            Backend::Muster(cluster) => cluster.jobs(Filter {
                uids: vec![uid],
                states: vec![JobState::Pending],
                ..Filter::default()
            })?,
            Backend::Slurm(_) => scheduler.live_jobs(muster_client::GLANCE)?,
        };
        let mut found = Self {
            original,
            rerun: rerun.cloned(),
            unfinished: IndexSet::default(),
            jobs: Vec::new(),
        };
        jobs.retain(|job| job.owner.uid == uid && job.is_pending() && found.amended(job, JobId(0)).is_some());
        found.jobs = jobs;
        if let Some(rerun) = rerun.filter(|_| !found.jobs.is_empty()) {
            let all = scheduler.task_summaries(&original.into())?;
            let others = all.iter().filter(|task| task.state != JobState::Completed);
            found.unfinished = IndexSet::from_iter(others.flat_map(|task| task.tasks.iter())).minus(rerun);
            ensure!(
                found.unfinished.len() <= MOST_UNFINISHED_TASKS,
                "jobs wait for job {original}, and over {MOST_UNFINISHED_TASKS} of its other tasks have not succeeded; try again when fewer are left"
            );
        }
        Ok(found)
    }

    /// What takes the place of one of a job's conditions, if that is about what is run again.
    fn replacements(&self, job: &Job, on: Awaited, new: JobId) -> Option<Vec<Awaited>> {
        let Awaited::Job(kind, target) = on else { return None };
        let is_rerun = |tasks: &IndexSet| self.rerun.as_ref().is_some_and(|rerun| tasks.minus(rerun).is_empty());
        let after = |target| Awaited::Job(kind, target);
        match (kind, target) {
            _ if target.id() != self.original => None,
            (DependencyType::Succeeded, DependencyTarget::Task(_, task)) => {
                is_rerun(&IndexSet::one(task)).then(|| vec![after(DependencyTarget::Task(new, task))])
            }
            (DependencyType::Succeeded, _) => {
                let others = self
                    .unfinished
                    .iter()
                    .map(|task| after(DependencyTarget::Task(self.original, task)));
                Some([after(DependencyTarget::Job(new))].into_iter().chain(others).collect())
            }
            (DependencyType::CounterpartSucceeded, _) => {
                is_rerun(&job.array.as_ref()?.tasks).then(|| vec![after(DependencyTarget::Job(new))])
            }
            _ => None,
        }
    }

    /// None if nothing that the job waits for is run again.
    fn amended(&self, job: &Job, new: JobId) -> Option<Dependency> {
        let dependency = job.dependency.as_ref()?;
        let mut is_changed = false;
        let mut conditions = Vec::new();
        for condition in &dependency.conditions {
            let replacements = self.replacements(job, condition.on, new);
            is_changed |= replacements.is_some();
            conditions.extend(
                replacements
                    .unwrap_or(vec![condition.on])
                    .into_iter()
                    .map(|on| Condition {
                        on,
                        verdict: ConditionState::Open,
                    }),
            );
        }
        // Among alternatives, one condition cannot become several that must all hold.
        let is_expressible = !dependency.any || conditions.len() == dependency.conditions.len();
        (is_changed && is_expressible).then_some(Dependency {
            any: dependency.any,
            conditions,
        })
    }

    /// Returns what there is to tell. The new job is queued already, so a failure here is only told of.
    pub(super) fn mend(&self, scheduler: &Backend, new: JobId) -> Vec<String> {
        let mut mended = Vec::new();
        let mut notes = Vec::new();
        for job in &self.jobs {
            let changed = self
                .amended(job, new)
                .map(|dependency| scheduler.set_dependency(job, dependency));
            match changed {
                Some(Ok(())) => mended.push(ids::show(job)),
                Some(Err(error)) => notes.push(format!(
                    "job {} still waits for job {}: {error:#}",
                    ids::show(job),
                    self.original
                )),
                None => notes.push(format!(
                    "job {} still waits for {}; change that with scontrol update",
                    ids::show(job),
                    job.dependency
                        .as_ref()
                        .map(|asked| dependency::show(asked, Detail::AsAsked))
                        .unwrap_or_default()
                )),
            }
        }
        if !mended.is_empty() {
            let others = mended.split_off(mended.len().min(MOST_NOTES));
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(" and {} more", others.len())
            };
            notes.insert(
                0,
                format!("these jobs now wait for job {new}: {}{more}", mended.join(", ")),
            );
        }
        notes
    }

    pub(super) fn left_alone(&self) -> Vec<String> {
        let first = self.jobs.first();
        Vec::from_iter(first.map(|job| {
            format!(
                "job {} still waits for the first run; rerun --failed makes such jobs wait for the new one",
                ids::show(job)
            )
        }))
    }
}
