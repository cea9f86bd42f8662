//! The site's prolog and epilog, which run once on a node for each job, as the agent's own user.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use muster_model::{Environment, Job, JobId};
use muster_slurm::environment;
use muster_wire::hosts::{Launch, Notice};
use tokio::sync::OnceCell;

use super::{Agent, PATH};
use crate::briefing::path;

/// How it went, once it has run.
type Prolog = OnceCell<Result<(), String>>;

#[derive(Default)]
pub(super) struct Hooks {
    prologs: HashMap<(JobId, u32), Arc<Prolog>>,
    running_epilogs: HashSet<(JobId, u32)>,
}

impl Agent {
    /// Tells a restarted agent that the prolog has run.
    fn prolog_mark(&self, job: &Job) -> PathBuf {
        self.steps_dir().join(format!("{}.{}.prolog", job.id, job.attempt))
    }

    /// The job's first step on this node runs the prolog, and any others wait for it.
    pub(super) async fn prolog(&self, Launch { job, site, .. }: &Launch) -> Result<(), String> {
        let Some(program) = &site.prolog else { return Ok(()) };
        let once = self.state().hooks.prologs.entry((job.id, job.attempt)).or_default().clone();
        let run = async || {
            if !self.prolog_mark(job).exists() {
                self.run_hook("prolog", program, job, &environment::for_hook("prolog", &site.cluster, job)).await?;
                fs::write(self.prolog_mark(job), "")
                    .map_err(|error| format!("cannot note that the prolog ran: {error}"))?;
            }
            Ok(())
        };
        once.get_or_init(run).await.clone()
    }

    pub(super) fn epilog(self: &Arc<Self>, program: Option<PathBuf>, job: Job, variables: Environment) {
        let key = (job.id, job.attempt);
        if !self.state().hooks.running_epilogs.insert(key) {
            return;
        }
        let agent = self.clone();
        tokio::spawn(async move {
            let failure = match program {
                Some(program) => agent.run_hook("epilog", &program, &job, &variables).await.err(),
                None => None,
            };
            let _ = fs::remove_file(agent.prolog_mark(&job));
            let mut state = agent.state();
            state.hooks.prologs.remove(&key);
            state.hooks.running_epilogs.remove(&key);
            state.notify(Notice::EpilogEnded { job: job.id, attempt: job.attempt, failure });
        });
    }

    async fn run_hook(&self, kind: &str, program: &Path, job: &Job, variables: &Environment) -> Result<(), String> {
        let mut command = Command::new(program);
        command.env_clear().envs(variables.iter().map(|(name, value)| (path(name), path(value))));
        command.env(
            "PATH",
            std::env::join_paths([self.commands_dir()].into_iter().chain(std::env::split_paths(PATH)))
                .unwrap_or(PATH.into()),
        );
        command
            .env(muster_wire::files::SOCKET_VARIABLE, &self.settings.socket)
            .env("SLURMD_NODENAME", &self.settings.name)
            .current_dir("/")
            .stdin(Stdio::null())
            .process_group(0);
        let failure =
            match tokio::task::spawn_blocking(move || command.status()).await.unwrap_or_else(|error| Err(error.into()))
            {
                Ok(status) if status.success() => return Ok(()),
                Ok(status) => status.to_string(),
                Err(error) => error.to_string(),
            };
        let failure = format!("The {kind} {} failed for job {}: {failure}", program.display(), job.id);
        tracing::error!("{failure}");
        Err(failure)
    }
}
