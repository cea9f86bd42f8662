//! The commands of `scontrol` that tell which processes jobs have.

use anyhow::{Context, Error, Result, ensure};
use muster_client::{Client, caller, step};
use muster_model::{Filter, Job, JobState, Step, StepId, Timestamp, hostlist};
use muster_slurm::options::QueryOptions;
use muster_slurm::values::{dates, ids, number};

use super::{connect, named_jobs, print_text};

struct Process {
    pid: i32,
    job: Job,
    step: StepId,
    /// For a task: its place on the node, and its rank.
    task: Option<(usize, u32)>,
}

/// Those on this node. Only root sees other users'.
fn processes(cluster: &Client, named: &[ids::Named]) -> Result<Vec<Process>> {
    let node = std::env::var("SLURMD_NODENAME").or_else(|_| muster_host::os::host_name())?;
    let filter = Filter {
        jobs: named.iter().map(|named| named.job.clone()).collect(),
        uids: Vec::from_iter(Some(caller::identity().uid).filter(|&uid| uid != 0)),
        nodes: vec![node.clone()],
        ..Filter::default()
    };
    let mut all = Vec::new();
    for job in cluster.jobs(filter)? {
        let is_meant = |step: &&Step| {
            step.part(&node).is_some() && (named.is_empty() || named.iter().any(|named| named.covers(&job, step.id)))
        };
        for id in job.listed_steps().filter(is_meant).map(|step| step.id) {
            let measured = step::measure(cluster, job.id, id, Some(&node))?;
            let Some(part) = measured.part(&node) else { continue };
            for &(pid, place) in part.report.iter().flat_map(|report| &report.processes) {
                let task = place.and_then(|place| Some((place, *part.ranks.get(place)?)));
                all.push(Process {
                    pid,
                    job: job.clone(),
                    step: id,
                    task,
                });
            }
        }
    }
    ensure!(
        !all.is_empty(),
        "No job steps exist on this node\nRun this on one of the job's nodes, as its owner or as root."
    );
    Ok(all)
}

pub(super) fn list(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let named = if words == ["*"] { Vec::new() } else { named_jobs(words)? };
    let line =
        |[pid, job, step, place, rank]: [String; 5]| format!("{pid:<8} {job:<8} {step:<8} {place:<7} {rank:<8}\n");
    let mut text = line(["PID", "JOBID", "STEPID", "LOCALID", "GLOBALID"].map(Into::into));
    for Process { pid, job, step, task } in processes(&connect(options)?, &named)? {
        let (place, rank) = task.map_or(("-".into(), "-".into()), |(place, rank)| {
            (place.to_string(), rank.to_string())
        });
        text += &line([pid.to_string(), job.id.to_string(), step.to_string(), place, rank]);
    }
    print_text(options, text)
}

pub(super) fn job_of(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let pid: i32 = number(words.first().context("name a process id")?).map_err(Error::msg)?;
    let process = processes(&connect(options)?, &[])?
        .into_iter()
        .find(|process| process.pid == pid);
    let Process { job, .. } = process.with_context(|| format!("process {pid} is in no job on this node"))?;
    let end = Some(job.expires()).filter(|&end| end != Timestamp::NEVER);
    print_text(
        options,
        format!(
            "Slurm JobId={} ends at {}\n",
            job.id,
            end.map_or("Unknown".into(), dates::show)
        ),
    )
}

/// The jobs that are ending, with the nodes that they still wait for.
pub(super) fn completing(options: &QueryOptions, _: &[String]) -> Result<u8> {
    let jobs = connect(options)?.jobs(Filter {
        states: vec![JobState::Completing],
        ..Filter::default()
    })?;
    let line = |job: &Job| {
        let has_process = |node: &str| {
            job.steps
                .iter()
                .flat_map(Step::live_parts)
                .any(|part| part.node == node)
        };
        let has_epilog = |node: &str| job.run.as_ref().is_some_and(|run| run.awaited_epilogs.contains(node));
        let nodes = hostlist::compress(job.nodes().filter(|node| has_process(node) || has_epilog(node)));
        format!("JobId={} Nodes(COMPLETING)={nodes}\n", job.id)
    };
    print_text(options, jobs.iter().map(line).collect())
}
