//! Runs the site's programs on the server: its prolog and epilog, triggers, and those that power nodes down and up.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use muster_host::site::{Cancellation, Commands, SiteFailure, SiteProgram};
use muster_model::{Hook, Job, JobId, hostlist};
use muster_proto::launch::hook_timeout;
use muster_slurm::{environment, json};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::engine::dispatch::ProgramOrder;
use crate::server::Server;

/// Each takes a few threads. More wait their turn.
const MAX_HOOKS_AT_ONCE: usize = 64;
/// A power program may well go on after its nodes have been given up, and is not to be cut off half way.
const LEAST_POWER_TIME: Duration = Duration::from_secs(600);

const TRIGGER_TIME: Duration = Duration::from_secs(300);

struct Runner {
    server: Arc<Server>,
    commands: Commands,
    hook_turns: Semaphore,
    hooks: Mutex<HashMap<(JobId, Hook), Cancellation>>,
}

impl Server {
    pub(crate) async fn run_programs(self: Arc<Self>, commands: Commands) {
        let Ok(Some(mut orders)) = self.engine.ask(|state| Ok(state.program_orders.take())).await else {
            return;
        };
        let runner = Arc::new(Runner {
            server: self,
            commands,
            hook_turns: Semaphore::new(MAX_HOOKS_AT_ONCE),
            hooks: Mutex::default(),
        });
        let mut has_links = false;
        while let Some(order) = orders.recv().await {
            has_links = has_links || runner.make_links();
            runner.start(order);
        }
    }
}

impl Runner {
    fn make_links(&self) -> bool {
        let made = muster_host::links::make(&self.commands.dir);
        made.inspect_err(|error| tracing::warn!("cannot make {}: {error}", self.commands.dir.display()))
            .is_ok()
    }

    fn start(self: &Arc<Self>, order: ProgramOrder) {
        let config = self.server.config.borrow().clone();
        let power = &config.power;
        match order {
            ProgramOrder::Hook(hook, job) => self.start_hook(hook, job),
            ProgramOrder::CancelProlog(id) => {
                if let Some(prolog) = self.hooks.lock().get(&(id, Hook::Prolog)) {
                    prolog.cancel();
                }
            }
            ProgramOrder::Trigger(file, arguments) => {
                let program = arguments.iter().fold(
                    SiteProgram::new(&file, &self.commands, TRIGGER_TIME),
                    SiteProgram::argument,
                );
                spawn_blocking(move || {
                    if let Err(failed) = program.run() {
                        tracing::error!("the trigger {} {}", failed.file.display(), failed.failure);
                    }
                });
            }
            ProgramOrder::PowerDown(nodes) => self.start_power(power.suspend_program.as_deref(), &nodes, None),
            ProgramOrder::PowerUp(nodes, jobs) => {
                let plan = json::resume_file(&nodes, &jobs);
                self.start_power(power.resume_program.as_deref(), &nodes, Some(plan));
            }
            ProgramOrder::PowerUpFailed(nodes) => self.start_power(power.resume_fail_program.as_deref(), &nodes, None),
        }
    }

    fn start_hook(self: &Arc<Self>, hook: Hook, job: Arc<Job>) {
        let config = self.server.config.borrow().clone();
        let file = match hook {
            Hook::Prolog => &config.server_prolog,
            Hook::Epilog => &config.server_epilog,
        };
        let (id, attempt) = (job.id, job.attempt);
        let Some(file) = file else {
            // It has been taken out of the configuration since.
            return self
                .server
                .engine
                .tell(move |state| state.cluster.server_hook_ended(id, attempt, hook, None));
        };
        let program = SiteProgram::new(file, &self.commands, hook_timeout(config.prolog_epilog_timeout_seconds))
            .variables(&environment::for_server_hook(hook, &config.name, &job));
        // An engine that has undone a round orders again what is still running.
        match self.hooks.lock().entry((id, hook)) {
            Entry::Occupied(_) => return,
            Entry::Vacant(place) => place.insert(program.cancellation()),
        };
        let runner = self.clone();
        tokio::spawn(async move {
            let _turn = runner.hook_turns.acquire().await;
            let failure = match spawn_blocking(|| program.run()).await {
                Ok(ran) => ran.err().map(|failed| {
                    let SiteFailure { file, failure } = *failed;
                    format!("The server's {} {} of job {id} {failure}", hook.name(), file.display())
                }),
                Err(error) => Some(error.to_string()),
            };
            if let Some(failure) = &failure {
                tracing::error!("{failure}");
            }
            runner.hooks.lock().remove(&(id, hook));
            runner
                .server
                .engine
                .tell(move |state| state.cluster.server_hook_ended(id, attempt, hook, failure));
        });
    }

    /// What became of the nodes shows in whether they leave or join, so a failure is only logged.
    fn start_power(&self, file: Option<&Path>, nodes: &[String], resume_plan: Option<String>) {
        let Some(file) = file else { return };
        let config = self.server.config.borrow().clone();
        let mut names = Vec::from_iter(nodes.iter().map(String::as_str));
        names.sort_by_key(|name| hostlist::natural_order(name));
        let list = hostlist::compress(names);
        let timeout = config
            .power
            .resume_timeout_seconds
            .max(config.power.suspend_timeout_seconds);
        let limit = Duration::from_secs(timeout.into()).max(LEAST_POWER_TIME);
        let program = SiteProgram::new(file, &self.commands, limit)
            .argument(&list)
            .variable("SLURM_CLUSTER_NAME", &config.name);
        tracing::info!("running {} {list}", file.display());
        spawn_blocking(move || {
            let saved = resume_plan.map(|plan| save(&plan)).transpose().unwrap_or_else(|error| {
                tracing::warn!("cannot write SLURM_RESUME_FILE: {error}");
                None
            });
            let program = match &saved {
                Some(file) => program.variable("SLURM_RESUME_FILE", file.path()),
                None => program,
            };
            if let Err(failed) = program.run() {
                tracing::error!("{} {list} {}", failed.file.display(), failed.failure);
            }
        });
    }
}

fn save(text: &str) -> std::io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::with_prefix("muster-resume.")?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}
