//! `muster report` and `seff`.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use muster_advisor::check::Draft;
use muster_advisor::report::{self, Facts, Record};
use muster_client::{Refused, caller, console};
use muster_host::os;
use muster_model::{Attempt, Job, JobRef, ProcessContext, Refusal, Timestamp};
use muster_slurm::options::ParseContext;
use muster_slurm::values::dates;

use super::period;
use crate::backend::Backend;

#[derive(clap::Args)]
pub struct Arguments {
    /// One job; or two, to see what differed
    #[arg(required_unless_present_any = ["user", "account"], conflicts_with_all = ["user", "account", "since", "until"], num_args = 1..=2, value_name = "JOB", value_parser = super::job_name)]
    jobs: Vec<JobRef>,
    /// In place of a job, a user's use and waste over a period [default: you]
    #[arg(short, long, num_args = 0..=1, value_name = "NAME")]
    user: Option<Option<String>>,
    /// The same for an account, and those below it
    #[arg(short = 'A', long, value_name = "NAME")]
    account: Option<String>,
    /// The start of the period, such as 2026-01-01 or now-7days [default: 30 days before its end]
    #[arg(short = 'S', long, visible_alias = "starttime", value_name = "TIME", value_parser = period::time)]
    since: Option<Timestamp>,
    /// Its end [default: now]
    #[arg(short = 'E', long, visible_alias = "endtime", value_name = "TIME", value_parser = period::time)]
    until: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print a web page, with plots
    #[arg(long, conflicts_with = "json")]
    html: bool,
}

/// Show how much of its CPUs and memory a job used
#[derive(clap::Parser)]
#[command(name = "seff")]
pub struct Seff {
    #[arg(value_parser = super::job_name)]
    job: JobRef,
}

type Payload = (Vec<u8>, Option<ProcessContext>);

/// For an array, the task that has its id. It must be the caller's own, or one that they administer.
fn own_attempt(scheduler: &Backend, name: &JobRef) -> Result<(Attempt, Option<Payload>)> {
    let mut attempt = match (&name.tasks, name.component) {
        (None, None) => scheduler.attempts_of(name.id)?.0,
        _ => scheduler.attempts(name)?.0.swap_remove(0),
    };
    let payload = scheduler.script(&attempt.job);
    let Job { id, owner, .. } = &attempt.job;
    let is_allowed = match &payload {
        Ok(_) => true,
        Err(_) if scheduler.is_slurm() => [0, owner.uid].contains(&caller::identity().uid),
        Err(error) => !matches!(error.downcast_ref(), Some(Refused(Refusal::NotOwner { .. }))),
    };
    ensure!(
        is_allowed,
        Refused(Refusal::NotOwner {
            job: *id,
            owner: owner.user.clone()
        })
    );
    scheduler.measure(&mut attempt);
    Ok((attempt, payload.ok()))
}

pub fn record(scheduler: &Backend, name: &JobRef) -> Result<Record> {
    let (attempt, payload) = own_attempt(scheduler, name)?;
    let job = &attempt.job;
    let (text, context) = payload.unzip();
    ensure!(job.run.is_some(), "job {} has not run; muster why {0} says why", job.id);
    let nodes = scheduler
        .view()?
        .nodes
        .into_iter()
        .filter(|node| job.allocation_on(&node.record.name).is_some());
    let cpu_models: BTreeSet<_> = nodes
        .filter_map(|node| node.record.registration?.topology.cpu_model)
        .collect();
    let mut findmnt = Command::new("findmnt");
    let mounts = findmnt
        .args(["--noheadings", "--output=FSTYPE", "--target"])
        .arg(os::path(&job.request.work_dir))
        .output();
    let earlier = scheduler.attempts_of(job.id)?.1;
    Ok(Record::of(&Facts {
        earlier,
        script: text.map(|text| Draft::read("script", &text, &[], &ParseContext::of_job(job))),
        context: context.flatten(),
        cpu_models: cpu_models.into_iter().collect(),
        file_system: mounts
            .ok()
            .and_then(|mounts| String::from_utf8_lossy(&mounts.stdout).lines().last().map(Into::into)),
        now: dates::now(),
        attempt,
    }))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let scheduler = Backend::find()?;
    if arguments.jobs.is_empty() {
        return print_period(&scheduler, arguments);
    }
    let records = arguments
        .jobs
        .iter()
        .map(|name| record(&scheduler, name))
        .collect::<Result<Vec<_>>>()?;
    match (&records[0], records.get(1)) {
        _ if arguments.html => Ok(console::print(report::page(&records))?),
        (only, None) if arguments.json => super::print_json(only),
        (only, None) => Ok(console::print(only.show())?),
        (first, Some(second)) if arguments.json => super::print_json(&first.differences(second)),
        (first, Some(second)) => Ok(console::print(first.show_differences(second))?),
    }
}

fn print_period(scheduler: &Backend, arguments: &Arguments) -> Result<()> {
    let selection = period::Selection {
        user: arguments
            .user
            .clone()
            .map(|name| name.unwrap_or_else(|| caller::identity().user)),
        account: arguments.account.clone(),
        since: arguments.since,
        until: arguments.until,
    };
    let period = period::gather(scheduler, &selection)?;
    if arguments.json {
        return super::print_json(&period);
    }
    Ok(console::print(if arguments.html {
        report::period_page(&period)
    } else {
        period.show()
    })?)
}

impl Seff {
    pub fn run(&self) -> Result<()> {
        let scheduler = Backend::find()?;
        Ok(console::print(report::efficiency(
            &own_attempt(&scheduler, &self.job)?.0,
            &scheduler.view()?.name,
            dates::now(),
        ))?)
    }
}
