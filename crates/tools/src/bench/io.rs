//! `muster bench io`: its options, and the jobs that measure a file system's speed.

use std::path::PathBuf;

use anyhow::Result;
use muster_bench::io::{FileSystem, Outcome, Phase, Rates, Sample};
use muster_slurm::values;

use super::Findings;
use super::jobs::{Bench, Desk, probe};
use crate::shell::quoted;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// As the nodes see it, so it can be a disk of their own
    directory: PathBuf,
    /// [default: as many as there are, up to 2]
    #[arg(short = 'N', long, value_parser = values::count)]
    nodes: Option<u32>,
    /// [default: as many as fit, up to 4]
    #[arg(long, value_name = "RANKS", value_parser = values::count)]
    ntasks_per_node: Option<u32>,
    /// Of each rank's large file
    #[arg(long, default_value = "256M", value_parser = values::megabytes)]
    size: u64,
}

pub(super) fn run(bench: &Bench, arguments: &Arguments) -> Result<Findings> {
    let directory = std::path::absolute(&arguments.directory)?;
    let desk = Desk::new("io")?;
    let probe = probe()?;
    let nodes = bench.nodes(arguments.nodes, 2);
    let each = arguments
        .ntasks_per_node
        .unwrap_or(bench.site.least(|node| node.hardware.cpus()).min(4));
    let mut sizes = vec![(1, 1), (nodes, nodes.saturating_mul(each))];
    sizes.dedup();
    let phases = Phase::ALL.len();
    let megabytes = arguments.size.max(1);
    let mut body = format!(
        "folder={}\n\
         [ -d \"$folder\" ] || {{ echo \"$SLURMD_NODENAME has no directory $folder\"; exit 1; }}\n\
         dir=$folder/.muster-bench-$SLURM_JOB_ID\n\
         trap 'srun --ntasks={nodes} --ntasks-per-node=1 rm -rf \"$dir\" 2>/dev/null || rm -rf \"$dir\"' EXIT\n\
         {probe} file-system \"$folder\"\n",
        quoted(&directory)?
    );
    for (nodes, ranks) in &sizes {
        body += &format!(
            "for ((phase = 0; phase < {phases}; phase++)); do srun --nodes={nodes} --ntasks={ranks} {probe} io \"$dir\" {megabytes} $phase; done\n"
        );
    }
    let progress = || {
        desk.heard::<Sample>().last().map_or("starting".into(), |last| {
            format!("{:?} is done with {} rank(s)", last.phase, last.ranks)
        })
    };
    bench.run(
        &desk,
        &format!("--nodes={nodes} --ntasks-per-node={each}"),
        20,
        &body,
        progress,
    )?;
    let samples = desk.heard();
    let (file_system,) = desk.heard::<(FileSystem,)>().pop().unwrap_or_default();
    let rates = sizes.iter().map(|&(_, ranks)| Rates::of(ranks, &samples)).collect();
    let outcome = Outcome {
        directory: directory.display().to_string(),
        nodes,
        file_system,
        rates,
    };
    Ok((serde_json::to_value(&outcome)?, outcome.sheet()))
}
