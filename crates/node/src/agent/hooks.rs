//! The site's prolog and epilog, which run once on a node for each job, as the agent's own user.
//!
//! How each went is kept, in memory and in a file, until the server has stored the job's end. So neither a repeated
//! order nor a restart runs it again.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use muster_host::site::{Cancellation, SiteProgram};
use muster_model::{Environment, Hook, Job};
use muster_proto::hosts::FromAgent;
use muster_proto::launch::{NodeSettings, hook_timeout};
use muster_slurm::environment;
use tokio::sync::OnceCell;

use super::Agent;
use super::hosting::{JobAttempt, attempt_of};

const PROLOG: &str = "prolog";
const EPILOG: &str = "epilog";

/// How it went, once it has run.
type Outcome = Arc<OnceCell<Result<(), String>>>;

pub(super) type Hooks = HashMap<JobAttempt, JobHooks>;

#[derive(Default)]
pub(super) struct JobHooks {
    prolog: Outcome,
    epilog: Outcome,
    running_prolog: Option<Cancellation>,
}

impl JobHooks {
    fn cancel_prolog(&mut self) {
        if let Some(prolog) = self.running_prolog.take() {
            prolog.cancel();
        }
    }
}

impl Agent {
    /// The job's first step on this node starts the prolog, and any others wait for it. It goes on if they stop
    /// waiting.
    pub(super) async fn prolog(self: &Arc<Self>, job: &Job, site: &NodeSettings) -> Result<(), String> {
        let Some(file) = &site.prolog else { return Ok(()) };
        let agent = self.clone();
        let job_attempt = (job.id, job.attempt);
        let mut variables = environment::for_node_hook(Hook::Prolog, &site.cluster, job);
        if let Some(allocation) = job.allocation_on(&self.settings.name) {
            environment::show_gpus_to_hook(&mut variables, &allocation.visible_gpus());
        }
        let program = self
            .site_program(file, hook_timeout(site.timeout_seconds))
            .variables(&variables);
        let outcome = {
            let mut state = self.state();
            let hooks = state.hooks.entry(job_attempt).or_default();
            hooks.running_prolog.get_or_insert_with(|| program.cancellation());
            hooks.prolog.clone()
        };
        let run = async move {
            outcome
                .get_or_init(|| agent.run_once(PROLOG, job_attempt, program))
                .await
                .clone()
        };
        tokio::spawn(run).await.map_err(|error| error.to_string())?
    }

    /// The job has no step left here, so a prolog that still runs is ended first.
    pub(super) fn epilog(
        self: &Arc<Self>,
        file: Option<PathBuf>,
        job_attempt: JobAttempt,
        variables: &Environment,
        seconds: Option<u32>,
    ) {
        self.end_logins(job_attempt);
        let (prolog, epilog) = {
            let mut state = self.state();
            let hooks = state.hooks.entry(job_attempt).or_default();
            hooks.cancel_prolog();
            (hooks.prolog.clone(), hooks.epilog.clone())
        };
        let agent = self.clone();
        let program = file.map(|file| self.site_program(&file, hook_timeout(seconds)).variables(variables));
        tokio::spawn(async move {
            let _ = prolog.get_or_init(async || Ok(())).await;
            let failure = match program {
                Some(program) => epilog
                    .get_or_init(|| agent.run_once(EPILOG, job_attempt, program))
                    .await
                    .clone()
                    .err(),
                None => None,
            };
            agent.state().notify(FromAgent::EpilogEnded {
                job: job_attempt.0,
                attempt: job_attempt.1,
                failure,
            });
        });
    }

    /// The server has stored the job's end.
    pub(super) fn forget_hooks(self: &Arc<Self>, job_attempt: JobAttempt) {
        let Some(mut hooks) = self.state().hooks.remove(&job_attempt) else {
            return;
        };
        hooks.cancel_prolog();
        let files = [PROLOG, EPILOG].map(|kind| self.attempt_file(job_attempt, kind));
        self.do_soon(move || files.iter().for_each(|file| drop(fs::remove_file(file))));
    }

    /// Takes over a file in the steps' directory, if it says how a hook went.
    pub(super) fn adopt_hook(&self, name: &str) {
        if let Some(job_attempt) = [PROLOG, EPILOG].into_iter().find_map(|kind| attempt_of(name, kind)) {
            self.state().hooks.entry(job_attempt).or_default();
        }
    }

    /// The file is empty after a success, and otherwise says why it failed.
    async fn run_once(&self, kind: &str, job_attempt: JobAttempt, program: SiteProgram) -> Result<(), String> {
        let mark = self.attempt_file(job_attempt, kind);
        let failure = match fs::read_to_string(&mark) {
            Ok(failure) => failure,
            Err(_) => {
                let is_one_of_several = program.is_pattern();
                let failure = match tokio::task::spawn_blocking(|| program.run())
                    .await
                    .map_err(|error| error.to_string())?
                {
                    Ok(()) => String::new(),
                    Err(failed) => {
                        let name = if kind == PROLOG { "Prolog" } else { "Epilog" };
                        let which = failed.file.file_name().filter(|_| is_one_of_several);
                        let which = which.map_or(String::new(), |file| format!(" {}", file.display()));
                        format!("{name}{which} of job {} {}", job_attempt.0, failed.failure)
                    }
                };
                let opened = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&mark);
                if opened.and_then(|mut mark| mark.write_all(failure.as_bytes())).is_err() {
                    let _ = fs::remove_file(&mark);
                }
                failure
            }
        };
        if failure.is_empty() {
            return Ok(());
        }
        tracing::error!("{failure}");
        Err(failure)
    }
}
