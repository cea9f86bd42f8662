//! GPUs, and the launcher of distributed training.

use super::Case;
use super::finding::{Finding, error, warning};
use crate::launch::{Launch, Launcher};
use crate::words::count;

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let is_torchrun = |launch: &&Launch| {
        let is_module = launch.name().starts_with("python")
            && launch
                .argument("-m")
                .is_some_and(|name| name.starts_with("torch.distributed."));
        launch.name() == "torchrun" || is_module
    };
    let of_torch = case.certain().filter(is_torchrun).map(|launch| torchrun(case, launch));
    of_torch
        .chain([not_requested(case), overridden(case)])
        .flatten()
        .collect()
}

fn gpus_on_node(case: &Case) -> Option<u32> {
    case.placed()?
        .allocations()
        .iter()
        .map(|allocation| allocation.gpus.len())
        .max()
}

fn not_requested(case: &Case) -> Option<Finding> {
    let job = case.placed().filter(|job| job.gpus() == 0 && !job.limits.exclusive)?;
    let view = &case.site?.view;
    let with_gpus: Vec<_> = view
        .nodes
        .iter()
        .filter(|node| !node.gpus.is_empty())
        .map(|node| &node.record.name)
        .collect();
    let uses_one = |launch: &&Launch| {
        launch.name() == "nvidia-smi"
            || launch
                .argument("--device")
                .is_some_and(|device| device.starts_with("cuda"))
    };
    let partition = view
        .partitions
        .iter()
        .find(|partition| partition.name == job.limits.partition)?;
    let is_for_gpus =
        with_gpus.len() < view.nodes.len() && partition.nodes.iter().all(|node| with_gpus.contains(&node));
    let (line, message) = match case.certain().find(uses_one) {
        _ if is_for_gpus => (
            case.draft.line_of("partition"),
            "Choosing a partition that has GPUs does not give the job any.",
        ),
        Some(launch) if !with_gpus.is_empty() => (launch.at.line, "This uses a GPU, and the job asks for none."),
        _ => return None,
    };
    Some(warning("gpu-not-requested", line, message, "Add #SBATCH --gres=gpu:1."))
}

fn overridden(case: &Case) -> Option<Finding> {
    let gpus = gpus_on_node(case).filter(|&gpus| gpus > 0)?;
    let is_beyond = |numbers: &str| {
        numbers
            .split(',')
            .any(|number| number.parse().is_ok_and(|number: u32| number >= gpus))
    };
    let set = case
        .shell
        .exported("CUDA_VISIBLE_DEVICES")
        .find(|set| !set.at.is_uncertain && is_beyond(&set.value))?;
    let message = format!(
        "The job has {} on a node, so this names one that is not its own.",
        count(gpus, "GPU")
    );
    Some(warning(
        "gpu-not-requested",
        set.at.line,
        message,
        "Take it out; the scheduler sets it.",
    ))
}

fn torchrun(case: &Case, launch: &Launch) -> Option<Finding> {
    let number = |name| launch.argument(name).and_then(|value| value.parse::<u32>().ok());
    let shape = case.shape()?;
    let workers = number("--nproc-per-node").unwrap_or(1);
    let is_by_srun = launch.by == Some(Launcher::Srun);
    let on_node = shape
        .tasks_per_node
        .or(case.tasks().map(|tasks| tasks.div_ceil(case.nodes())));
    let launchers = launch
        .number_or("ntasks-per-node", on_node)
        .filter(|_| is_by_srun && !launch.has("ntasks"));
    let is_spread = number("--nnodes").is_some_and(|nodes| nodes > 1);
    let is_local = |name| {
        launch
            .argument(name)
            .is_some_and(|host| host.starts_with("localhost") || host.starts_with("127."))
    };
    let (message, fix): (String, _) = match gpus_on_node(case) {
        _ if launchers > Some(1) && workers > 1 => (
            format!(
                "srun starts {} launchers on a node, and each starts {workers} workers.",
                launchers?
            ),
            "Use --ntasks-per-node=1, and let torchrun start the workers.",
        ),
        Some(gpus) if gpus > 0 && workers > gpus => (
            format!(
                "This starts {workers} workers on a node, where the job has {}.",
                count(gpus, "GPU")
            ),
            "Make --nproc_per_node the number of GPUs on each node.",
        ),
        _ if !is_spread => return None,
        _ if is_local("--rdzv-endpoint") || is_local("--master-addr") => (
            "Each node would look for the others on itself.".into(),
            "Use the first of the hosts that scontrol show hostnames prints.",
        ),
        _ if is_by_srun
            && launch
                .argument("--node-rank")
                .is_some_and(|rank| rank.starts_with("$SLURM_")) =>
        {
            (
                "The script's shell fills in the node's rank once, so every node gets 0.".into(),
                "Use --rdzv_backend=c10d, or expand it on each node with srun bash -c '...'.",
            )
        }
        _ if launch.by.is_none()
            && case.nodes() > 1
            && !["srun", "ssh", "pdsh"].iter().any(|sign| case.mentions(sign)) =>
        {
            (
                "This starts on the first node only, and waits for the others for ever.".into(),
                "Start it with srun.",
            )
        }
        _ => return None,
    };
    Some(error("torchrun-shape", launch.at.line, message, fix))
}
