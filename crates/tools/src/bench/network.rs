//! `muster bench network`: its options, and the jobs that measure MPI's latency and bandwidth.

use std::process::Command;

use anyhow::{Result, ensure};
use muster_bench::network::{Outcome, PROGRAM, Pair};
use muster_host::os::search_path;
use muster_slurm::values;

use super::Findings;
use super::jobs::{Bench, Desk, probe, program};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// [default: as many as there are, up to 8]
    #[arg(short = 'N', long, value_parser = values::count)]
    nodes: Option<u32>,
}

pub(super) fn run(bench: &Bench, arguments: &Arguments) -> Result<Findings> {
    let mpicc = program(&["mpicc"], "load the module of the MPI that is to be measured")?;
    let nodes = bench.nodes(arguments.nodes, 8);
    let desk = Desk::new("network")?;
    std::fs::write(desk.0.join("pingpong.c"), PROGRAM)?;
    let built = Command::new(mpicc)
        .args(["-std=c99", "-O2", "pingpong.c", "-o", "pingpong"])
        .current_dir(&desk.0)
        .output()?;
    ensure!(
        built.status.success(),
        "mpicc fails: {:.500}",
        String::from_utf8_lossy(&built.stderr)
    );

    let srun = bench.site.mpi_launcher(&search_path());
    let probe = probe()?;
    let body =
        format!("srun --ntasks={nodes} --ntasks-per-node=1 {probe} ports\n{srun} --distribution=block ./pingpong");
    let progress = || format!("{} pair(s) timed", desk.log().lines().filter_map(Pair::read).count());
    bench.run(
        &desk,
        &format!("--nodes={nodes} --ntasks-per-node=2 --mem=1G"),
        10 + nodes / 10,
        &body,
        progress,
    )?;
    let mut outcome = Outcome::new(&desk.log(), desk.heard());
    let mut registrations = bench.site.nodes.iter().flat_map(|node| &node.record.registration);
    outcome.is_one_machine = registrations.any(|registration| registration.is_virtual);
    ensure!(
        !outcome.pairs.is_empty(),
        "the ranks did not find each other; `muster doctor` tries MPI's start-up"
    );
    Ok((serde_json::to_value(&outcome)?, outcome.sheet()))
}
