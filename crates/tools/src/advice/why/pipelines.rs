//! Follows a job's dependencies to the failure that holds it up.

use std::collections::HashSet;

use muster_advisor::why::Root;
use muster_model::{Awaited, DependencyTarget, DependencyType, IndexSet, Job, JobId, JobRef, StopReason, TaskSummary};

use super::Inquiry;

/// A pipeline is not searched further than this many jobs.
const MOST_JOBS_FOLLOWED: usize = 200;

/// Whether the job has not run, and may be for want of another.
fn may_be_held_up(job: &Job) -> bool {
    job.run.is_none() && (job.is_pending() || job.stopped() == Some(&StopReason::HopelessDependency))
}

/// The jobs that must succeed before this one can start.
fn prerequisites(job: &Job) -> Vec<JobRef> {
    let is_only_way = |dependency: &&muster_model::Dependency| !dependency.any || dependency.conditions.len() == 1;
    let conditions = job
        .dependency
        .iter()
        .filter(is_only_way)
        .flat_map(|dependency| &dependency.conditions);
    let named = conditions.filter_map(|condition| {
        let Awaited::Job(kind, target) = condition.on else {
            return None;
        };
        let tasks = match (kind, target) {
            (DependencyType::Succeeded, DependencyTarget::Task(_, task)) => Some(IndexSet::one(task)),
            (DependencyType::Succeeded, _) => None,
            (DependencyType::CounterpartSucceeded, _) => job.array.as_ref().map(|array| array.tasks.clone()),
            _ => return None,
        };
        Some(JobRef {
            id: target.id(),
            tasks,
            component: None,
        })
    });
    named.collect()
}

impl Inquiry<'_> {
    pub(super) fn root_failure(&self, job: &Job) -> Option<Root> {
        let mut unvisited: Vec<(Job, Vec<JobId>)> = vec![(job.clone(), Vec::new())];
        let mut seen = HashSet::new();
        while let Some((waiter, between)) = unvisited.pop() {
            for name in prerequisites(&waiter).into_iter().filter(|_| may_be_held_up(&waiter)) {
                if !seen.insert(name.id) || seen.len() > MOST_JOBS_FOLLOWED {
                    continue;
                }
                let Ok(tasks) = self.scheduler.task_summaries(&name) else {
                    continue;
                };
                let is_suspect = |task: &&TaskSummary| task.has_failed() || (task.is_live() && task.node.is_none());
                let Some(task) = tasks.iter().filter(is_suspect).min_by_key(|task| task.is_live()) else {
                    continue;
                };
                let (attempt, earlier) = self.scheduler.attempts_of(task.id).ok()?;
                if may_be_held_up(&attempt.job) {
                    unvisited.push((attempt.job, [&between[..], &[name.id]].concat()));
                    continue;
                }
                let answer = self.explain(attempt, earlier, None).ok()?;
                let family = name.id;
                return Some(Root {
                    family,
                    answer,
                    between,
                });
            }
        }
        None
    }
}
