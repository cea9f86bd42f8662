//! `muster rerun`: submits a past job again.

mod dependents;
mod on_muster;
mod on_slurm;

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use muster_advisor::why::array_indexes;
use muster_client::{caller, console};
use muster_model::{IndexSet, Job, JobId, JobRef, TaskSummary};
use muster_slurm::options::JobOptions;
use muster_slurm::{Command, printable};

use self::dependents::Dependents;
use crate::advice::{job_name, why};
use crate::backend::Backend;

#[derive(clap::Args)]
pub struct Arguments {
    /// Take only an array's failed tasks, and have the jobs that wait on them wait for the new ones
    #[arg(long)]
    failed: bool,
    /// Apply what muster why found, such as more memory or time
    #[arg(long)]
    fix: bool,
    /// Print only the new job's id
    #[arg(long)]
    parsable: bool,
    /// The job, or some tasks of an array, and any options of sbatch that are to change
    #[arg(required = true, allow_hyphen_values = true, value_name = "JOB [SBATCH OPTIONS]")]
    words: Vec<OsString>,
}

/// What to run again, and how.
pub struct Rerun {
    pub job: JobRef,
    pub only_failed: bool,
    pub applies_fix: bool,
    /// Options of `sbatch`.
    pub options: Vec<OsString>,
}

pub struct Resubmitted {
    pub id: JobId,
    /// What differs from the first run, for the user.
    pub notes: Vec<String>,
}

/// A submission that is ready for either scheduler.
struct Plan {
    /// The job, or each of its components.
    models: Vec<Job>,
    tasks: Option<IndexSet>,
    /// Those that `why` found, and then the user's.
    options: Vec<OsString>,
    notes: Vec<String>,
}

pub fn run(mut arguments: Arguments) -> Result<()> {
    let flags = [
        ("--failed", &mut arguments.failed),
        ("--fix", &mut arguments.fix),
        ("--parsable", &mut arguments.parsable),
    ];
    for (flag, is_set) in flags {
        *is_set |= arguments.words.extract_if(.., |word| word == flag).count() > 0;
    }
    let (job, options) = split(arguments.words)?;
    let rerun = Rerun {
        job,
        only_failed: arguments.failed,
        applies_fix: arguments.fix,
        options,
    };
    let Resubmitted { id, notes } = rerun.submit(&Backend::find()?)?;
    for note in notes {
        console::inform(printable(&note));
    }
    let told = if arguments.parsable {
        format!("{id}\n")
    } else {
        format!("Submitted batch job {id}\n")
    };
    Ok(console::print(told)?)
}

/// The options may come before the job, after it, or both.
fn split(mut words: Vec<OsString>) -> Result<(JobRef, Vec<OsString>)> {
    let rest = JobOptions::read_components(Command::Sbatch, &words)?
        .pop()
        .unwrap_or_default()
        .1;
    let name = rest
        .first()
        .context("name the job to run again, as in: muster rerun 1234")?;
    let job = job_name(&name.to_string_lossy()).map_err(anyhow::Error::msg)?;
    words.remove(words.len() - rest.len());
    if let Some(extra) = JobOptions::read_components(Command::Sbatch, &words)?
        .pop()
        .unwrap_or_default()
        .1
        .first()
    {
        bail!("{extra:?} is no option; a job is run again with the script and the arguments that it had");
    }
    Ok((job, words))
}

impl Rerun {
    pub fn submit(&self, scheduler: &Backend) -> Result<Resubmitted> {
        let all = scheduler.task_summaries(&self.job)?;
        let chosen = self.choose(&all)?;
        let mut plan = self.plan(scheduler, &chosen)?;
        let original = plan.models[0].family();
        let dependents = Dependents::find(scheduler, original, plan.tasks.as_ref())?;
        let mends = self.only_failed || self.applies_fix;
        let id = match scheduler {
            Backend::Muster(cluster) => on_muster::submit(cluster, scheduler, &mut plan)?,
            Backend::Slurm(slurm) => on_slurm::submit(slurm, &mut plan)?,
        };
        plan.notes.extend(if mends {
            dependents.mend(scheduler, id)
        } else {
            dependents.left_alone()
        });
        Ok(Resubmitted { id, notes: plan.notes })
    }

    fn choose<'a>(&self, all: &'a [TaskSummary]) -> Result<Vec<&'a TaskSummary>> {
        let id = self.job.id;
        let is_array = !all[0].tasks.is_empty();
        if self.only_failed {
            ensure!(
                all.iter().any(TaskSummary::has_failed),
                "nothing of job {id} has failed; leave --failed out to run it again anyway"
            );
        }
        let chosen = Vec::from_iter(
            all.iter()
                .filter(|task| !(self.only_failed && is_array) || task.has_failed()),
        );
        ensure!(
            !chosen.iter().any(|task| task.is_live()),
            "job {id} has not ended, and a second copy would write the same files\n\
             Wait for it or cancel it; for an array, --failed takes the tasks that have failed so far."
        );
        Ok(chosen)
    }

    fn plan(&self, scheduler: &Backend, chosen: &[&TaskSummary]) -> Result<Plan> {
        let is_array = !chosen[0].tasks.is_empty();
        let mut models = Vec::new();
        for task in &chosen[..if is_array { 1 } else { chosen.len() }] {
            models.push(scheduler.attempts_of(task.id)?.0.job);
        }
        let first = &models[0];
        ensure!(
            first.owner.uid == caller::identity().uid,
            "job {} is {}'s, and its script would run as you; only its owner can run it again",
            self.job.id,
            first.owner.user
        );
        ensure!(
            first.script.is_some(),
            "job {} was started by srun or salloc, and so has no script; type its command again:\n{}",
            self.job.id,
            printable(&first.request.submit_line)
        );
        ensure!(
            self.job.component.is_none(),
            "a heterogeneous job is run again whole; name it as {}",
            self.job.id
        );
        let mut tasks = IndexSet::from_iter(chosen.iter().flat_map(|task| task.tasks.iter()));
        if let Some(named) = &self.job.tasks {
            tasks = tasks.intersection(named);
        }
        let mut plan = Plan {
            models,
            tasks: is_array.then_some(tasks),
            options: Vec::new(),
            notes: Vec::new(),
        };
        if let Some(tasks) = plan.tasks.as_ref().filter(|_| self.only_failed) {
            let indexes: String = array_indexes(tasks).chars().take(200).collect();
            plan.notes
                .push(format!("running {} failed task(s) again: {indexes}", tasks.len()));
        }
        if self.applies_fix {
            self.add_fix(scheduler, &mut plan)?;
        }
        plan.options.extend(self.options.iter().cloned());
        Ok(plan)
    }

    fn add_fix(&self, scheduler: &Backend, plan: &mut Plan) -> Result<()> {
        let answer = why::answer(scheduler, &self.job)?;
        let view = scheduler.view()?;
        let options =
            muster_advisor::why::within_reach(&answer.options, &plan.models[0], &view).map_err(anyhow::Error::msg)?;
        ensure!(
            !options.is_empty(),
            "no option would mend job {}, so nothing was submitted\n{}",
            self.job.id,
            answer.show().lines().take(2).collect::<Vec<_>>().join("\n")
        );
        for option in options {
            plan.notes.push(option.told);
            plan.options.push(option.word.into());
        }
        let unmended = answer.groups.iter().filter(|group| group.options.is_empty());
        for group in unmended.take(3) {
            plan.notes.push(format!(
                "no option mends {} of the tasks: {}",
                group.count, group.summary
            ));
        }
        Ok(())
    }
}
