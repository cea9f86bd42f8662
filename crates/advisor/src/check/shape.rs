//! What a job would get, and which ranks would land where.

use muster_model::{EffectiveLimits, Job};

use super::{Draft, Site};
use crate::words::{count, size};

const MOST_NODES: usize = 8;

pub fn describe(draft: &Draft, site: Option<&Site>) -> String {
    let requests = draft.submission.iter().flat_map(|submission| &submission.components);
    let placed = site
        .iter()
        .flat_map(|site| &site.placed)
        .filter(|job| job.run.is_some());
    let mut lines: Vec<_> = placed.flat_map(of_placed).collect();
    if lines.is_empty() {
        lines.extend(requests.clone().map(muster_slurm::wording::request));
    }
    match requests.clone().find_map(|request| request.array.as_ref()) {
        Some(array) => lines.push(format!(
            "That is for each of the array's {}.",
            count(array.count, "task")
        )),
        None if draft.shell.reads.iter().any(|(_, name)| name == "SLURM_ARRAY_TASK_ID") => {
            lines.push("It reads SLURM_ARRAY_TASK_ID, so give sbatch an --array.".into())
        }
        None => {}
    }
    lines.iter().map(|line| muster_slurm::printable(line) + "\n").collect()
}

/// Without `--ntasks`, `srun` starts one on each node.
fn ranks_on_nodes(job: &Job) -> Vec<u32> {
    if job.asked_tasks().is_some() {
        job.tasks_on_nodes()
    } else {
        vec![1; job.allocations().len()]
    }
}

/// Such as `2 nodes x 4 ranks x 8 threads`.
pub(crate) fn product(job: &Job) -> String {
    let ranks = ranks_on_nodes(job);
    let least = ranks.iter().copied().min().unwrap_or(0);
    let most = ranks.iter().copied().max().unwrap_or(0);
    let each = if least == most {
        count(most, "rank")
    } else {
        format!("{least}-{most} ranks")
    };
    format!(
        "{} x {each} x {}",
        count(ranks.len() as u32, "node"),
        count(job.request.shape.task_cpus(), "thread")
    )
}

fn of_placed(job: &Job) -> Vec<String> {
    let amounts = |cpus: u32, megabytes, gpus: u32| {
        let gpus = if gpus > 0 {
            format!(", {}", count(gpus, "GPU"))
        } else {
            String::new()
        };
        format!("{}, {}{gpus}", count(cpus, "CPU"), size(megabytes))
    };
    let EffectiveLimits {
        partition, time_limit, ..
    } = &job.limits;
    let all = amounts(job.cpus(), job.memory_mb(), job.gpus());
    let mut lines = vec![format!(
        "{}: {all}, for {time_limit} in {partition}. On an idle cluster:",
        product(job)
    )];
    let mut next = 0;
    for (allocation, ranks) in job.allocations().iter().zip(ranks_on_nodes(job)).take(MOST_NODES) {
        let rank_text = if ranks > 1 {
            format!("ranks {next}-{}", next + ranks - 1)
        } else {
            format!("rank {next}")
        };
        lines.push(format!(
            "  {}: {rank_text}; {}",
            allocation.node,
            amounts(allocation.cpus.len(), allocation.memory_mb, allocation.gpus.len())
        ));
        next += ranks;
    }
    lines.extend(
        job.allocations()
            .len()
            .checked_sub(MOST_NODES)
            .filter(|&more| more > 0)
            .map(|more| format!("  and {more} more")),
    );
    lines
}
