//! One job.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use anyhow::{Context, Error, Result, bail};
use muster_client::Refused;
use muster_model::{Action, ActionResult, Filter, Job, JobRef, Refusal};
use muster_tools::advice::{job_name, logs, report, why};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Web;
use super::overview::summary;

const MOST_LOG_BYTES: u64 = 256 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LogPart {
    /// The byte at which to start. By default it is near the end.
    from: Option<u64>,
    #[serde(default)]
    errors: bool,
}

impl Web {
    /// Finds a job. For an array, that is the task that has its id.
    fn find(&self, id: &str) -> Result<(JobRef, Job)> {
        let name = job_name(id).map_err(Error::msg)?;
        let mut jobs = self.cluster.jobs(Filter::job(name.clone()))?;
        if jobs.is_empty() {
            jobs = self
                .cluster
                .record_of(name.clone())?
                .into_iter()
                .map(|attempt| attempt.job)
                .collect();
        }
        let job = jobs
            .into_iter()
            .min_by_key(|job| job.id != name.id)
            .ok_or(Refused(Refusal::UnknownJob(name.id)))?;
        Ok((name, job))
    }

    pub(super) fn job(&self, id: &str) -> Result<Value> {
        let (name, job) = self.find(id)?;
        let scheduler = self.scheduler();
        // There is none for a job that has not run, or for another user's.
        let record = job.run.as_ref().and_then(|_| report::record(&scheduler, &name).ok());
        Ok(json!({
            "job": summary(&job),
            "why": why::answer(&scheduler, &name)?,
            "facts": record.as_ref().map(|record| record.rows()),
            "usage": record.as_ref().map(|record| record.gauges()),
            "logs": Vec::from_iter(logs::log_files(&job).iter().filter(|_| job.script.is_some() && job.run.is_some()).map(|path| path.to_string_lossy())),
        }))
    }

    pub(super) fn log(&self, id: &str, &LogPart { from, errors }: &LogPart) -> Result<Value> {
        let (_, job) = self.find(id)?;
        // Another user could name a file of this one's as their job's log.
        self.scheduler().script(&job)?;
        let files = logs::log_files(&job);
        let path = if errors { files.last() } else { files.first() }.context("it has no log")?;
        // To open a pipe would wait for ever.
        let size = path
            .metadata()
            .ok()
            .filter(|file| file.is_file())
            .map_or(0, |file| file.len());
        let from = from
            .filter(|&from| from <= size)
            .unwrap_or(size.saturating_sub(MOST_LOG_BYTES));
        let mut bytes = Vec::new();
        if from < size {
            let mut read = |mut file: File| {
                file.seek(SeekFrom::Start(from))
                    .and_then(|_| file.take(MOST_LOG_BYTES).read_to_end(&mut bytes))
            };
            File::open(path)
                .and_then(&mut read)
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        // The rest of its last character is for next time.
        let unfinished = bytes
            .utf8_chunks()
            .last()
            .map(|chunk| chunk.invalid())
            .filter(|end| str::from_utf8(end).is_err_and(|error| error.error_len().is_none()));
        bytes.truncate(bytes.len() - unfinished.map_or(0, <[u8]>::len));
        Ok(json!({ "from": from, "to": from + bytes.len() as u64, "text": String::from_utf8_lossy(&bytes) }))
    }

    pub(super) fn act(&self, id: &str, verb: &str) -> Result<Value> {
        let action = match verb {
            "cancel" => Action::Cancel,
            "hold" => Action::Hold(None),
            "release" => Action::Release,
            "requeue" => Action::Requeue { hold: false },
            "approve" => Action::Approve,
            _ => bail!("a job can be told to cancel, hold, release, requeue or approve"),
        };
        let ActionResult { done, mut refused, .. } = self
            .cluster
            .act(Filter::job(job_name(id).map_err(Error::msg)?), action)?;
        self.queue.forget();
        refused
            .pop()
            .map_or(Ok(json!({ "done": done })), |why| Err(Refused(why).into()))
    }
}
