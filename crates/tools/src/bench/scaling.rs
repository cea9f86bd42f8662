//! `muster bench scaling`: its options, and the jobs that measure a script at several sizes.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_advisor::check::Draft;
use muster_bench::scaling::{Outcome, Run};
use muster_client::caller;
use muster_client::script::saved_script;
use muster_model::{JobState, Shape};
use muster_slurm::values::{self, states};

use super::Findings;
use super::jobs::{Bench, Interrupted};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("sizes").required(true))]
pub(super) struct Arguments {
    script: String,
    /// Such as 1,2,4,8. They go to ranks if the script asks for several tasks, and otherwise to threads
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::count, group = "sizes")]
    cpus: Vec<u32>,
    /// Such as 1,2,4, each with as many ranks as the script has on one
    #[arg(short = 'N', long, value_name = "LIST", value_delimiter = ',', value_parser = values::count, group = "sizes")]
    nodes: Vec<u32>,
    /// For the script
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Arguments {
    /// The options that make the script's job of this size.
    fn options(&self, shape: &Shape, node_cpus: u32, size: u32) -> Result<Vec<String>> {
        let threads = shape.task_cpus();
        let each = shape
            .tasks_per_node
            .unwrap_or(shape.least_tasks().div_ceil(shape.least_nodes()));
        let (nodes, tasks) = if !self.nodes.is_empty() {
            (size, size.saturating_mul(each))
        } else if shape.least_tasks() == 1 {
            return Ok(vec![format!("--cpus-per-task={size}")]);
        } else {
            ensure!(
                size.is_multiple_of(threads),
                "each of the script's ranks has {threads} CPUs, so {size} is no size for it"
            );
            (
                (size / threads).div_ceil(shape.tasks_per_node.unwrap_or((node_cpus / threads).max(1))),
                size / threads,
            )
        };
        let each = (shape.tasks_per_node.is_some() || !self.nodes.is_empty())
            .then(|| format!("--ntasks-per-node={}", tasks.div_ceil(nodes)));
        Ok([format!("--nodes={nodes}"), format!("--ntasks={tasks}")]
            .into_iter()
            .chain(each)
            .collect())
    }

    fn time(&self, bench: &Bench, run: &mut Run) -> Result<f64> {
        let words = [
            bench.options(),
            run.options.clone(),
            vec![self.script.clone()],
            self.arguments.clone(),
        ]
        .concat();
        let (id, _) = bench.submit(Path::new("."), &words, || run.options.join(" "))?;
        run.job = Some(id.0);
        let job = bench.site.scheduler.attempts(&id.into())?.0.swap_remove(0).job;
        ensure!(
            job.state() == JobState::Completed,
            "it ended as {}; `muster why {id}` says why",
            states::names(job.state()).0
        );
        let (started, ended) = job.started().zip(job.ended).context("its times were not recorded")?;
        // Slurm has only whole seconds.
        Ok(ended
            .since(started)
            .as_secs_f64()
            .max(if bench.site.scheduler.is_slurm() { 1.0 } else { 0.001 }))
    }
}

/// One size at a time, since the runs may share files.
pub(super) fn run(bench: &Bench, arguments: &Arguments) -> Result<Findings> {
    let name = &arguments.script;
    let draft = Draft::read(
        name,
        &saved_script(Some(name.as_ref()))?,
        &[Vec::new()],
        &caller::parse_context()?,
    );
    let submission = draft
        .submission
        .with_context(|| format!("the options of {name} cannot be read; `muster check {name}` says why"))?;
    ensure!(
        submission.array_tasks.is_none() && submission.components.len() == 1,
        "{name} is an array or has several components; try one task or component of it"
    );
    let shape = &submission.components[0].shape;
    let node_cpus = bench.site.least(|node| node.hardware.cpus());
    let planned = |&size| {
        Ok(Run {
            size,
            options: arguments.options(shape, node_cpus, size)?,
            ..Run::default()
        })
    };
    let mut runs = BTreeSet::from_iter(arguments.cpus.iter().chain(&arguments.nodes))
        .into_iter()
        .map(planned)
        .collect::<Result<Vec<_>>>()?;
    for run in &mut runs {
        match arguments.time(bench, run) {
            Ok(seconds) => run.seconds = Some(seconds),
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => run.failure = Some(format!("{error:#}")),
        }
    }
    let outcome = Outcome::new(
        name.clone(),
        if arguments.nodes.is_empty() { "CPUs" } else { "Nodes" },
        runs,
    );
    Ok((serde_json::to_value(&outcome)?, outcome.sheet()))
}
