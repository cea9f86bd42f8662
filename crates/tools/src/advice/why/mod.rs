//! `muster why`: gathers the facts about a job, and prints what the advisor makes of them.

mod arrays;
mod pipelines;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_advisor::check::Draft;
use muster_advisor::why::{self, Answer, Facts, Log, Root, Rules};
use muster_client::console;
use muster_host::config::xdg_dir;
use muster_model::{Attempt, Environment, Job, JobRef, JobState, LimitScope, PendingReason, TaskSummary};
use muster_proto::request;
use muster_slurm::options::ParseContext;
use muster_slurm::values::dates;

use super::host::Host;
use super::logs;
use crate::backend::Backend;

/// How much is read of the end of a log.
const MOST_READ_BYTES: u64 = 512 << 10;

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
    let answer = answer(&scheduler, &scheduler.named_or_latest(arguments.job)?)?;
    if arguments.json {
        super::print_json(&answer)
    } else {
        Ok(console::print(answer.show())?)
    }
}

pub fn answer(scheduler: &Backend, name: &JobRef) -> Result<Answer> {
    answer_within(scheduler, name, muster_client::LONG_LOOK)
}

/// The server looks for a waiting job's start for no longer than this.
pub fn answer_within(scheduler: &Backend, name: &JobRef, look_ahead: Duration) -> Result<Answer> {
    let rules = load_rules();
    Inquiry {
        scheduler,
        rules,
        look_ahead,
    }
    .whole(name)
}

/// The user's, then the site's, then Muster's own. A file with a mistake is passed over, with a warning.
fn load_rules() -> Rules {
    let personal = xdg_dir("XDG_CONFIG_HOME", ".config").ok().map(|dir| dir.join("rules"));
    let named = std::env::var_os("MUSTER_RULES").map(PathBuf::from);
    let mut rules = Rules::default();
    for dir in [personal, named, Some("/etc/muster/rules".into())]
        .into_iter()
        .flatten()
    {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let mut files = Vec::from_iter(entries.map(|entry| entry.path()));
        files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
        files.sort();
        for file in files {
            let text = fs::read_to_string(&file).map_err(|error| error.to_string());
            if let Err(why) = text.and_then(|text| rules.add(&text)) {
                console::warn(format_args!("the rules in {} are not used\n{why}", file.display()));
            }
        }
    }
    rules.append(Rules::built_in());
    rules
}

struct Inquiry<'a> {
    scheduler: &'a Backend,
    rules: Rules,
    look_ahead: Duration,
}

/// What a job was submitted with, as far as the caller may see it.
#[derive(Default)]
struct Submitted {
    script: Option<Draft>,
    environment: Option<Environment>,
}

impl Inquiry<'_> {
    fn whole(&self, name: &JobRef) -> Result<Answer> {
        let tasks = self.scheduler.task_summaries(name)?;
        let telling = why::most_telling(&tasks).context("it has no record")?;
        match &tasks[..] {
            [only] if only.tasks.len() <= 1 => self.one(only),
            _ if telling.tasks.is_empty() => {
                let mut answer = self.one(telling)?;
                answer.count_components(&tasks);
                Ok(answer)
            }
            _ => self.array(name.id, &tasks, telling),
        }
    }

    fn submitted(&self, job: &Job) -> Submitted {
        let Ok((text, context)) = self.scheduler.script(job) else {
            return Submitted::default();
        };
        Submitted {
            script: Some(Draft::read("script", &text, &[], &ParseContext::of_job(job))),
            environment: context.map(|context| context.environment),
        }
    }

    fn one(&self, task: &TaskSummary) -> Result<Answer> {
        let (attempt, earlier) = self.scheduler.attempts_of(task.id)?;
        let root = self.root_failure(&attempt.job);
        self.explain(attempt, earlier, root.as_ref())
    }

    fn explain(&self, mut attempt: Attempt, earlier: Vec<Job>, root: Option<&Root>) -> Result<Answer> {
        let scheduler = self.scheduler;
        let submitted = self.submitted(&attempt.job);
        scheduler.measure(&mut attempt);
        if scheduler.is_slurm() {
            logs::recall_logs(&mut attempt.job, submitted.script.as_ref());
        }
        let host = Host::of(&attempt.job);
        let log = logs::read(&attempt.job, MOST_READ_BYTES);
        let mut facts = self.facts(attempt, log, &submitted, &host);
        facts.earlier = earlier;
        facts.root = root;
        match facts.attempt.job.state() {
            JobState::Pending => self.add_queue(&mut facts)?,
            JobState::Configuring => facts.view = Some(scheduler.view()?),
            JobState::Running => facts.waiting_steps = scheduler.waiting_steps(&facts.attempt.job),
            _ => {}
        }
        Ok(why::explain(&facts))
    }

    /// With nothing of the cluster or of other jobs.
    fn facts<'a>(&'a self, attempt: Attempt, log: Log, submitted: &'a Submitted, host: &'a Host) -> Facts<'a> {
        Facts {
            attempt,
            earlier: Vec::new(),
            reason: String::new(),
            view: None,
            others: Vec::new(),
            budgets: Vec::new(),
            log,
            script: submitted.script.as_ref(),
            environment: submitted.environment.as_ref(),
            waiting_steps: Vec::new(),
            root: None,
            rules: &self.rules,
            around: host,
            is_from_slurm: self.scheduler.is_slurm(),
            now: dates::now(),
        }
    }

    fn add_queue(&self, facts: &mut Facts) -> Result<()> {
        let scheduler = self.scheduler;
        let job = &mut facts.attempt.job;
        let mut others = scheduler.live_jobs(self.look_ahead)?;
        if let Some(listed) = others.iter().find(|other| other.id == job.id) {
            *job = listed.clone();
        }
        let awaited = scheduler.awaited(job.dependency.as_ref());
        let awaited_ids = std::collections::HashSet::<_>::from_iter(awaited.iter().map(|target| target.id));
        others.retain(|other| !awaited_ids.contains(&other.id));
        others.extend(awaited);
        if let (Backend::Muster(cluster), Some(PendingReason::Limit(violation))) = (scheduler, &job.blocked)
            && violation.scope == LimitScope::Budget
        {
            facts.budgets = cluster.call(request::Budgets)?;
        }
        facts.reason = scheduler.reason(job)?;
        facts.view = Some(scheduler.view()?);
        facts.others = others;
        Ok(())
    }
}
