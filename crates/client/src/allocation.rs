//! A job that `srun` or `salloc` makes for itself, and that lasts only while the command does.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use muster_model::{Exit, Job, JobId, Refusal, Submission, hostlist};
use muster_proto::request;
use muster_slurm::options::{JobOptions, Stopped};
use muster_slurm::{Command, wording};

use crate::connection::Client;
use crate::refused::Refused;
use crate::{caller, console};

pub struct Allocation {
    client: Client,
    /// The job, or each of its components, as it started.
    pub jobs: Vec<Job>,
}

/// The job's components each time that its state changes.
pub type JobUpdates = Receiver<Result<Vec<Job>>>;

impl Allocation {
    /// Waits in the queue. No signal needs handling meanwhile, since the job is withdrawn however this process ends.
    pub fn obtain(
        client: &Client,
        command: Command,
        words: &[OsString],
        options: &JobOptions,
        submission: Submission,
    ) -> Result<(Self, JobUpdates)> {
        let news = attend(client.clone(), submission);
        let say = |message: String| console::inform_unless(options.quiet, message);
        let give_up = options
            .immediate
            .map(|seconds| Instant::now() + Duration::from_secs(seconds.min(u32::MAX.into())));
        let mut waiting: Option<Job> = None;
        let mut is_granted = false;
        loop {
            let jobs = match give_up.zip(waiting.as_ref()).filter(|_| !is_granted) {
                Some((at, job)) => match news.recv_timeout(at.saturating_duration_since(Instant::now())) {
                    Err(RecvTimeoutError::Timeout) => {
                        client.call(request::Release(job.id, None))?;
                        let status = caller::exit_status("SLURM_EXIT_IMMEDIATE").unwrap_or(1);
                        return Err(Stopped::Error {
                            message: wording::obstacle(job),
                            status,
                        }
                        .into());
                    }
                    jobs => jobs??,
                },
                None => news.recv()?.map_err(|error| with_batch_line(error, command, words))?,
            };
            let job = jobs.first().context("the server's reply has no job id")?;
            let id = job.id;
            for message in job
                .request
                .filter_notes
                .iter()
                .flat_map(|notes| &notes.messages)
                .filter(|_| waiting.is_none() && !is_granted)
            {
                console::inform(muster_slurm::printable(message));
            }
            if job.is_configuring() {
                let nodes = hostlist::compress(job.nodes());
                say(format!("job {id} is waiting for {nodes} to be ready"));
                is_granted = true;
            } else if job.is_running() {
                if waiting.is_some() {
                    say(format!("job {id} has been allocated resources"));
                }
                return Ok((
                    Self {
                        client: client.patient(),
                        jobs,
                    },
                    news,
                ));
            } else if let Some(why) = job.stopped() {
                return Err(anyhow!(
                    "Job allocation {id} has been revoked\nThat is because {}.",
                    wording::cause(why)
                ));
            } else if waiting.replace(job.clone()).is_none() && options.immediate != Some(0) {
                if command == Command::Salloc {
                    say(format!("Pending job allocation {id}"));
                }
                say(format!("job {id} queued and waiting for resources"));
                if let Some(warning) = job.blocked.as_ref().and_then(|blocked| wording::stuck(id, blocked)) {
                    console::warn(warning);
                }
            }
        }
    }

    pub fn id(&self) -> JobId {
        self.jobs[0].id
    }

    /// Returns when the job has ended.
    pub fn release(self, exit: Option<Exit>) -> Result<()> {
        self.client.call(request::Release(self.id(), exit))
    }
}

fn with_batch_line(error: anyhow::Error, command: Command, words: &[OsString]) -> anyhow::Error {
    match (error.downcast_ref(), JobOptions::as_batch_line(command, words)) {
        (Some(Refused(Refusal::BatchOnly { .. })), Some(line)) => {
            anyhow!("{error}\n  {}", muster_slurm::printable(&line))
        }
        _ => error,
    }
}

/// Holds the connection that tells the server that the job's client is alive.
fn attend(client: Client, submission: Submission) -> JobUpdates {
    let (tell, news) = mpsc::channel();
    thread::spawn(move || {
        let follow = || {
            let first = |mut connection: crate::connection::Connection<Vec<Job>>| {
                Ok(connection.reply()?.map(|jobs| (connection, jobs)))
            };
            let (mut connection, mut jobs) = client.call_with_retry(request::Allocate(submission), first)?;
            loop {
                let live = jobs.first().filter(|job| !job.has_ended()).map(|job| job.id);
                let _ = tell.send(Ok(jobs));
                let Some(id) = live else { return Ok(()) };
                (connection, jobs) = match connection.reply() {
                    Ok(Ok(jobs)) => (connection, jobs),
                    _ => client.patient().call_with_retry(request::Attend(id), first)?,
                };
            }
        };
        let _ = follow().map_err(|error| tell.send(Err(error)));
    });
    news
}
