//! Turns the options that would mend a job into ones that its partition can give.

use std::collections::BTreeMap;

use muster_model::{ClusterView, Job, Memory, TimeLimit, hostlist};
use muster_slurm::values;

use crate::words::size;

pub struct Remedy {
    /// An option of `sbatch`.
    pub word: String,
    /// What it changes, for the user.
    pub told: String,
}

/// An array's groups may each want more of the same thing, and then the most counts.
pub fn within_reach(options: &[String], job: &Job, view: &ClusterView) -> Result<Vec<Remedy>, String> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for option in options {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        by_name.entry(name).or_default().push(value);
    }
    let remedy = |(name, values): (&str, Vec<&str>)| match name {
        "--time" => more_time(&values, job, view),
        "--mem" | "--mem-per-cpu" => more_memory(name, &values, job, view),
        "--exclude" => {
            let named = values
                .iter()
                .flat_map(|value| hostlist::expand(value).unwrap_or_default());
            let all = Vec::from_iter(named.chain(job.request.shape.excluded_nodes.iter().cloned()));
            Ok(added(format!("--exclude={}", crate::words::hosts(all))))
        }
        _ if values[0].is_empty() => Ok(added(name.into())),
        _ => Ok(added(format!("{name}={}", values[0]))),
    };
    by_name.into_iter().map(remedy).collect()
}

fn added(word: String) -> Remedy {
    Remedy {
        told: format!("added {word}"),
        word,
    }
}

fn more_time(values: &[&str], job: &Job, view: &ClusterView) -> Result<Remedy, String> {
    let wanted = values.iter().filter_map(|value| values::time_limit(value).ok()).max();
    let partition = view
        .partitions
        .iter()
        .find(|partition| partition.name == job.limits.partition);
    let most = partition.map_or(TimeLimit::Unlimited, |partition| partition.max_time);
    let had = job.limits.time_limit;
    match wanted.map(|wanted| wanted.min(most)).filter(|&limit| limit > had) {
        Some(limit) => Ok(Remedy {
            word: format!("--time={limit}"),
            told: format!("changed the time limit from {had} to {limit}, with --time={limit}"),
        }),
        None => Err(format!(
            "job {} had {had}, which is the most that partition {} allows\nUse another partition, or have the job save checkpoints and go on from them.",
            job.id, job.limits.partition
        )),
    }
}

fn more_memory(name: &str, values: &[&str], job: &Job, view: &ClusterView) -> Result<Remedy, String> {
    let wanted = values
        .iter()
        .filter_map(|value| values::megabytes(value).ok())
        .max()
        .unwrap_or(0);
    let partition = view
        .partitions
        .iter()
        .find(|partition| partition.name == job.limits.partition);
    let nodes = view
        .nodes
        .iter()
        .filter(|node| partition.is_some_and(|partition| partition.nodes.contains(&node.record.name)));
    let node_mb = nodes.map(|node| node.hardware.memory_mb).max().unwrap_or(u64::MAX);
    let (had, most, each) = match (job.limits.memory, job.memory_for(node_mb)) {
        (Memory::PerCpu(had), Memory::PerCpu(most)) => (had, most, "CPU"),
        _ => (job.node_memory_mb(), node_mb, "node"),
    };
    let mb = wanted.min(most);
    if mb <= had {
        return Err(format!(
            "job {} had all the memory that a node of partition {} has\nUse a partition of larger nodes, or spread the work over more.",
            job.id, job.limits.partition
        ));
    }
    Ok(Remedy {
        word: format!("{name}={mb}M"),
        told: format!(
            "changed the memory of each {each} from {} to {}, with {name}={mb}M",
            size(had),
            size(mb)
        ),
    })
}
