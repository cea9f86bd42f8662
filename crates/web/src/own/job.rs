//! One job.

use std::ffi::OsString;

use anyhow::{Error, Result};
use muster_client::Refused;
use muster_model::{Filter, Job, JobRef, Refusal};
use muster_proto::request;
use muster_slurm::options::JobOptions;
use muster_tools::advice::{job_name, logs, report, why};
use serde_json::{Value, json};

use super::Own;
use crate::row::Row;

pub(super) fn name(id: &str) -> Result<JobRef> {
    job_name(id).map_err(Error::msg)
}

impl Own {
    /// Finds a job. For an array, that is the task that has its id.
    pub(super) fn find(&self, id: &str) -> Result<(JobRef, Job)> {
        let name = name(id)?;
        let mut jobs = Vec::new();
        if name.tasks.is_none() && name.component.is_none() {
            // The rest of a large array is not to be read.
            jobs.extend(self.scheduler().attempts_of(name.id).ok().map(|(latest, _)| latest.job));
        }
        if jobs.first().is_none_or(|job| job.is_pending() && job.array.is_none()) {
            // Only a listing has a waiting job's reason.
            jobs.splice(0..0, self.cluster.jobs(Filter::job(name.clone()))?);
        }
        if jobs.is_empty() {
            jobs.extend(
                self.cluster
                    .record_of(name.clone())?
                    .into_iter()
                    .map(|attempt| attempt.job),
            );
        }
        let job = jobs.into_iter().min_by_key(|job| job.id != name.id);
        let job = job.ok_or(Refused(Refusal::UnknownJob(name.id)))?;
        Ok((name, job))
    }

    pub(super) fn job(&self, id: &str) -> Result<Value> {
        let mut whole = self.details(id)?;
        whole["why"] = json!(why::answer(&self.scheduler(), &name(id)?)?);
        Ok(whole)
    }

    /// It gives no start time for a job that is far back in a long queue.
    pub(super) fn why(&self, id: &str) -> Result<Value> {
        Ok(json!(why::answer_within(
            &self.scheduler(),
            &name(id)?,
            muster_client::GLANCE
        )?))
    }

    pub(super) fn details(&self, id: &str) -> Result<Value> {
        let (name, job) = self.find(id)?;
        let scheduler = self.scheduler();
        // There is none for a job that has not run, or for another user's.
        let record = job.run.as_ref().and_then(|_| report::record(&scheduler, &name).ok());
        let has_log = job.script.is_some() && job.run.is_some();
        let logs = logs::log_files(&job);
        let logs = logs.iter().filter(|_| has_log).map(|path| path.to_string_lossy());
        let earlier = match job.attempt {
            0 => Vec::new(),
            _ => scheduler.attempts_of(job.id)?.1,
        };
        Ok(json!({
            "job": Row::of(&job),
            "is_batch": job.script.is_some(),
            "may_be_requeued": job.script.is_some() && job.request.requeue,
            "comment": job.request.filter_notes.as_ref().and_then(|notes| notes.admin_comment.as_ref()),
            "earlier_attempts": Vec::from_iter(earlier.iter().map(Row::of)),
            "facts": record.as_ref().map(|record| record.rows()),
            "usage": record.as_ref().map(|record| record.gauges()),
            "logs": Vec::from_iter(logs),
        }))
    }

    /// What it takes to edit the job and submit it again.
    pub(super) fn script(&self, id: &str) -> Result<Value> {
        let (_, job) = self.find(id)?;
        let script = self.cluster.call(request::Script(job.id))?;
        let arguments = Vec::from_iter(script.arguments.iter().map(ToString::to_string));
        let mut options = typed_options(&job.request.submit_line);
        let text = script.text.to_string();
        let is_named = |words: &str| words.contains("-J") || words.contains("--job-name");
        if !is_named(&text) && !is_named(&options) {
            options = format!("--job-name={} {options}", shlex::try_quote(&job.request.name)?);
        }
        Ok(json!({
            "script": text,
            "options": options.trim(),
            "arguments": shlex::try_join(arguments.iter().map(String::as_str))?,
            "folder": job.request.submit_dir.to_string(),
        }))
    }
}

/// Those that came before the script. The record does not keep a command line's quotes, so the user is to read them.
fn typed_options(line: &str) -> String {
    const OF_THE_COMMAND: [&str; 6] = ["--parsable", "-W", "--wait", "-Q", "--quiet", "-QW"];
    let words = line.split(' ').skip(1).take_while(|word| !word.starts_with("--wrap"));
    let words = Vec::from_iter(words.filter(|word| !OF_THE_COMMAND.contains(word)));
    let typed = Vec::from_iter(words.iter().map(OsString::from));
    let components = JobOptions::read_components(muster_slurm::Command::Sbatch, &typed).unwrap_or_default();
    let rest = components.last().map_or(0, |(_, rest)| rest.len());
    shlex::try_join(words[..words.len() - rest].iter().copied()).unwrap_or_default()
}
