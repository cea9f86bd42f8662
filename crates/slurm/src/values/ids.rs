//! The names of jobs and steps: `12`, `12_3`, `12_[1-4,7]`, `12+1`, `12.0`, `12.batch`.

use muster_model::{Job, JobId, JobRef, StepId};

use super::{Parsed, array, number};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub job: JobRef,
    pub step: Option<StepId>,
}

impl Named {
    /// A name without a step covers all of a job's.
    pub fn covers(&self, job: &Job, step: StepId) -> bool {
        job.is_named_by(&self.job) && self.step.is_none_or(|named| named == step)
    }
}

/// Several, with commas or spaces between them.
pub fn parse(text: &str) -> Parsed<Vec<Named>> {
    let mut in_brackets = false;
    let ends_name = |c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    let read = |name| one(name).map_err(|_| format!("{name:?} is not a job id such as 12, 12_3 or 12.0"));
    text.split(ends_name)
        .filter(|name| !name.is_empty())
        .map(read)
        .collect()
}

fn one(text: &str) -> Parsed<Named> {
    let (job, step) = match text.split_once('.') {
        Some((job, "batch")) => (job, Some(StepId::Batch)),
        Some((job, step)) => (job, Some(StepId::Numbered(number(step)?))),
        None => (text, None),
    };
    let (id, tasks, component) = match (job.split_once('_'), job.split_once('+')) {
        (Some((id, "*")), _) => (id, None, None),
        (Some((id, tasks)), _) => (id, Some(array(tasks)?.0), None),
        (None, Some((id, offset))) => (id, None, Some(number(offset)?)),
        (None, None) => (job, None, None),
    };
    Ok(Named {
        job: JobRef {
            id: JobId(number(id)?),
            tasks,
            component,
        },
        step,
    })
}

/// An array's tasks, with its throttle if there is more than one.
pub fn show_tasks(job: &Job) -> Option<String> {
    let tasks = &job.array.as_ref()?.tasks;
    let throttle = job
        .request
        .array
        .as_ref()
        .and_then(|array| array.throttle)
        .filter(|_| tasks.only().is_none());
    Some(throttle.map_or_else(|| tasks.to_string(), |throttle| format!("{tasks}%{throttle}")))
}

pub fn show(job: &Job) -> String {
    let is_folded = job.array.as_ref().is_some_and(|place| place.is_remainder);
    match (job.array_task().filter(|_| !is_folded), show_tasks(job), job.component) {
        (Some(task), ..) => format!("{}_{task}", job.family()),
        (None, Some(tasks), _) => format!("{}_[{tasks}]", job.family()),
        (None, None, Some(component)) => format!("{}+{}", component.leader, component.offset),
        (None, None, None) => job.id.to_string(),
    }
}
