//! `muster why`: gathers the facts about a job, and prints what the advisor makes of them.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use muster_advisor::check::Draft;
use muster_advisor::why::{self, Facts, Log};
use muster_client::console;
use muster_host::os;
use muster_model::{Job, JobRef, JobState, LimitScope, PendingReason, StepId};
use muster_slurm::file_pattern::{self, Subject};
use muster_slurm::options::ParseContext;
use muster_slurm::values::dates;

use crate::backend::Backend;

/// How much is read of each end of a log.
const MOST_READ_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: your latest]
    #[arg(value_parser = super::job_name)]
    job: Option<JobRef>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let scheduler = Backend::find()?;
    let name = match arguments.job {
        Some(name) => name,
        None => scheduler
            .latest(|_| true)?
            .context("you have had no job in the last 30 days; name one")?
            .family()
            .into(),
    };
    let answer = answer(&scheduler, &name)?;
    if arguments.json {
        super::print_json(&answer)
    } else {
        Ok(console::print(answer.show())?)
    }
}

pub fn answer(scheduler: &Backend, name: &JobRef) -> Result<why::Answer> {
    let (attempts, mut earlier) = scheduler.attempts(name)?;
    let mut attempt = why::most_telling(&attempts).context("it has no record")?.clone();
    earlier.retain(|job| job.id == attempt.job.id);
    let mut view = None;
    let mut others = Vec::new();
    let mut reason = String::new();
    if attempt.job.is_pending() {
        view = Some(scheduler.view()?);
        others = scheduler.live_jobs()?;
        attempt.job = others
            .iter()
            .find(|job| job.id == attempt.job.id)
            .unwrap_or(&attempt.job)
            .clone();
        reason = scheduler.reason(&attempt.job)?;
        let awaited = scheduler.awaited(attempt.job.dependency.as_ref());
        others.retain(|job| awaited.iter().all(|target| target.id != job.id));
        others.extend(awaited);
    } else if attempt.job.state() == JobState::Configuring {
        view = Some(scheduler.view()?);
    }
    scheduler.measure(&mut attempt);
    let script = scheduler
        .script(&attempt.job)
        .ok()
        .map(|(text, _)| Draft::read("script", &text, &[], &ParseContext::of_job(&attempt.job)));
    if scheduler.is_slurm() && attempt.job.request.output.is_none() {
        recall_logs(&mut attempt.job, script.as_ref());
    }
    let log = if attempt.job.run.is_some() && attempt.job.script.is_some() {
        log(&attempt.job)
    } else {
        Log::default()
    };
    let state = attempt.job.state();
    let is_from_slurm = scheduler.is_slurm();
    let now = dates::now();
    let budgets = match (scheduler, &attempt.job.blocked) {
        (Backend::Muster(cluster), Some(PendingReason::Limit(violation))) if violation.scope == LimitScope::Budget => {
            cluster.call(muster_proto::request::Budgets)?
        }
        _ => Vec::new(),
    };
    let mut answer = why::explain(&Facts {
        budgets,
        attempt,
        earlier,
        reason,
        view,
        others,
        log,
        script,
        is_from_slurm,
        now,
    });
    let count = |test: &dyn Fn(&Job) -> bool| {
        attempts
            .iter()
            .filter(|attempt| test(&attempt.job))
            .map(|attempt| attempt.job.count())
            .sum::<u32>()
    };
    if attempts.len() > 1 {
        let alike = count(&|job| job.state() == state);
        let all = count(&|_| true);
        let is_array = attempts.iter().any(|attempt| attempt.job.array.is_some());
        let members = if is_array { "tasks" } else { "components" };
        answer.evidence.push(format!(
            "{alike} of the {all} {members} of job {} are {}.",
            name.id, answer.state
        ));
    }
    Ok(answer)
}

/// Slurm's database does not have the names of a job's logs, but its script may.
fn recall_logs(job: &mut Job, script: Option<&Draft>) {
    let asked = script.and_then(|script| script.submission.as_ref()?.components.first());
    let request = Arc::make_mut(&mut job.request);
    (request.output, request.error) = asked
        .map(|asked| (asked.output.clone(), asked.error.clone()))
        .unwrap_or_default();
}

/// The job's output file, and then its error file if that is another.
pub fn log_files(job: &Job) -> Vec<PathBuf> {
    let [_, output, error] = file_pattern::of_script(job);
    let name = |pattern: bstr::BString| file_pattern::expand(&pattern, &Subject::first_task(job, StepId::Batch));
    let mut names: Vec<_> = [output, error].into_iter().flatten().map(name).collect();
    names.dedup();
    names
        .iter()
        .map(|name| os::path(&job.request.work_dir).join(os::path(name)))
        .collect()
}

fn log(job: &Job) -> Log {
    let mut log = Log::default();
    for path in log_files(job) {
        match ends_of(&path) {
            Ok(text) if text.is_empty() && !log.text.is_empty() => {}
            Ok(text) => {
                log.path = path.display().to_string();
                log.text = log.text + &String::from_utf8_lossy(&text);
            }
            Err(error) => log.fault = Some(format!("{}: {error}", path.display())),
        }
    }
    log
}

fn ends_of(path: &Path) -> io::Result<Vec<u8>> {
    let details = path.metadata()?;
    let mut text = Vec::new();
    // To open a pipe would wait for ever.
    if details.is_file() {
        let mut file = File::open(path)?;
        (&file).take(MOST_READ_BYTES).read_to_end(&mut text)?;
        file.seek(SeekFrom::Start(
            details.len().saturating_sub(MOST_READ_BYTES).max(text.len() as u64),
        ))?;
        file.take(MOST_READ_BYTES).read_to_end(&mut text)?;
    }
    Ok(text)
}
