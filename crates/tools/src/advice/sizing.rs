//! Holds a request against its owner's past runs of the same script.

use std::collections::HashMap;

use anyhow::Result;
use bstr::ByteSlice;
use muster_advisor::check::{Draft, Finding, Fitting};
use muster_client::{GLANCE, caller};
use muster_model::{Attempt, Filter, HistoryQuery, JobId, JobRequest, Submission, Timestamp};
use muster_proto::request;
use muster_slurm::values::dates;

use crate::backend::{Backend, MOST_RECENT_JOBS};

const DAYS: i64 = 30;
const MOST_RUNS: usize = 200;
/// Each different script has to be fetched.
const MOST_SCRIPTS: usize = 5;

/// `queued` is the job, if the script has just been submitted.
pub(super) fn over_request(scheduler: &Backend, draft: &Draft, queued: Option<JobId>) -> Result<Option<Finding>> {
    let Some([asked]) = draft.submission.as_ref().map(|submission| &submission.components[..]) else {
        return Ok(None);
    };
    let past = past_runs(scheduler, &asked.name, &draft.text)?;
    let Some(fitting) = Fitting::of(asked, &past, dates::now()) else {
        return Ok(None);
    };
    let as_asked = match queued {
        Some(id) => start_of_queued(scheduler, id),
        None => start_of(scheduler, asked, draft, &[]),
    };
    let starts = as_asked.zip(start_of(scheduler, &fitting.request, draft, &fitting.options()));
    Ok(Some(fitting.finding(draft, starts)))
}

/// Scripts that differ only in comments and directives do the same work.
fn commands_of(script: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = script.lines().map(<[u8]>::trim_ascii);
    lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"))
}

fn past_runs(scheduler: &Backend, name: &str, script: &str) -> Result<Vec<Attempt>> {
    let uid = caller::identity().uid;
    let from = dates::now().plus_seconds(-DAYS * 86_400);
    let all = match scheduler {
        Backend::Muster(cluster) => cluster.history(HistoryQuery {
            filter: Filter {
                uids: vec![uid],
                names: vec![name.into()],
                ..Filter::default()
            },
            from: Some(from),
            newest: Some(MOST_RECENT_JOBS),
            ..HistoryQuery::default()
        })?,
        Backend::Slurm(slurm) => slurm.history(&[
            "--user",
            &uid.to_string(),
            "--name",
            name,
            "--starttime",
            &dates::iso(from),
        ])?,
    };
    let mut is_same_work = HashMap::new();
    let mut runs = Vec::new();
    for attempt in all
        .into_iter()
        .rev()
        .filter(|attempt| attempt.job.has_ended())
        .take(MOST_RUNS)
    {
        let digest = attempt.job.script.as_ref().map(|script| script.text.clone());
        if !is_same_work.contains_key(&digest) && is_same_work.len() < MOST_SCRIPTS {
            let is_same = match scheduler.script(&attempt.job) {
                Ok((text, _)) => commands_of(&text).eq(commands_of(script.as_bytes())),
                // Many Slurm sites keep no scripts, so there the name must do.
                Err(_) => scheduler.is_slurm(),
            };
            is_same_work.insert(digest.clone(), is_same);
        }
        if is_same_work.get(&digest) == Some(&true) {
            runs.push(attempt);
        }
    }
    Ok(runs)
}

fn start_of(scheduler: &Backend, request: &JobRequest, draft: &Draft, options: &[String]) -> Option<Timestamp> {
    let cluster = match scheduler {
        Backend::Muster(cluster) => cluster,
        Backend::Slurm(slurm) => return slurm.expected_start(options, draft.text.as_bytes()),
    };
    let rehearsal = request::Rehearse {
        submission: Submission {
            key: caller::retry_key().ok()?,
            components: vec![request.clone().unhindered()],
            array_tasks: None,
            protocol: muster_proto::PROTOCOL,
        },
        is_batch: true,
        script: Some(muster_model::Script {
            text: draft.text.as_str().into(),
            ..Default::default()
        }),
    };
    Some(cluster.call(rehearsal).ok()?.1?.start)
}

fn start_of_queued(scheduler: &Backend, id: JobId) -> Option<Timestamp> {
    let Backend::Muster(cluster) = scheduler else {
        return None;
    };
    let mut jobs = cluster.jobs(Filter::job(id)).ok()?;
    cluster.estimate(&mut jobs, GLANCE).ok()?;
    let starts = jobs
        .iter()
        .filter_map(|job| job.started().or(job.estimate.as_ref().map(|estimate| estimate.start)));
    starts.min()
}
