//! `muster bench hpl`: its options, and the jobs that measure Linpack.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use muster_bench::cpu::Processor;
use muster_bench::hpl::{self, Machine, Outcome, Run};
use muster_client::console;
use muster_host::os::search_path;
use muster_model::{Hardware, NodeView};
use muster_slurm::values;

use super::jobs::{Bench, Desk, probe, program};
use super::{Findings, positive};
use crate::shell::quoted;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Only print the choice, taking the nodes' CPUs to be like this host's
    #[arg(long)]
    plan: bool,
    /// First try block sizes, grids, broadcasts and look-aheads on a small problem
    #[arg(long, conflicts_with = "plan")]
    sweep: bool,
    /// [default: 1]
    #[arg(short = 'N', long, value_parser = values::count)]
    nodes: Option<u32>,
    /// The percentage of the memory that the matrix takes
    #[arg(long, value_name = "PERCENT", default_value = "80", value_parser = |text: &str| positive(text.trim_end_matches('%')))]
    share: f64,
    /// N itself, in place of a share
    #[arg(long, value_name = "N", value_parser = values::count, conflicts_with = "share")]
    size: Option<u32>,
    /// On each node [default: all]
    #[arg(long, value_parser = values::count)]
    cores: Option<u32>,
    /// Of each rank
    #[arg(long, default_value = "1", value_parser = values::count)]
    threads: u32,
    /// Of each node, such as 512G [default: all]
    #[arg(long, value_name = "SIZE", value_parser = values::megabytes)]
    mem: Option<u64>,
    /// The clock, for the peak [default: the nodes' base clock]
    #[arg(long, value_parser = positive)]
    ghz: Option<f64>,
    /// Of one core, for the peak [default: by the nodes' instruction set]
    #[arg(long, value_name = "N", value_parser = values::count)]
    flops_per_cycle: Option<u32>,
    /// The site's xhpl or hpcc [default: the one on the PATH]
    #[arg(long, value_name = "FILE", conflicts_with = "plan")]
    program: Option<PathBuf>,
}

/// A node can be declared to have more than it has, and a benchmark must not believe that.
fn real<T: Ord + Default>(node: &NodeView, of: fn(&Hardware) -> T) -> T {
    let found = node
        .record
        .registration
        .as_ref()
        .map(|registration| of(&registration.found))
        .filter(|found| *found != T::default());
    found.into_iter().fold(of(&node.hardware), T::min)
}

impl Arguments {
    fn describe(&self, machine: &mut Machine, processor: &Processor) {
        machine.ghz = self.ghz.or(processor.ghz);
        machine.flops_per_cycle = self.flops_per_cycle.unwrap_or(processor.flops_per_cycle);
    }

    fn plan(&self, bench: &Bench) -> Result<Outcome> {
        let cores = self.cores.unwrap_or(
            bench
                .site
                .least(|node| real(node, |hardware| hardware.sockets * hardware.cores_per_socket)),
        );
        ensure!(
            cores.is_multiple_of(self.threads),
            "{cores} cores are no whole number of ranks of {} threads; change --threads or --cores",
            self.threads
        );
        let memory_mb = self
            .mem
            .unwrap_or(bench.site.least(|node| real(node, |hardware| hardware.memory_mb)))
            .max(1);
        let nodes = bench.nodes(self.nodes, 1);
        let mut machine = Machine {
            nodes,
            ranks_per_node: cores / self.threads,
            threads: self.threads,
            memory_mb,
            ghz: None,
            flops_per_cycle: 0,
        };
        self.describe(&mut machine, &Processor::of_this_host());
        let mut plan = machine.plan(self.share / 100.0);
        plan.n = self.size.map_or(plan.n, Into::into);
        let most_mb = memory_mb.saturating_mul(nodes.into()) as f64 * 0.95;
        ensure!(
            plan.matrix_mb() as f64 <= most_mb,
            "the matrix would take {} MB, and there is room for {most_mb:.0}; lower --share or --size",
            plan.matrix_mb()
        );
        Ok(Outcome {
            peak_gflops: machine.peak_gflops(),
            machine,
            plan,
            sweep: Vec::new(),
            result: None,
        })
    }

    /// Runs the `count` problems of one input file.
    fn solve(&self, bench: &Bench, outcome: &mut Outcome, (input, count): (String, usize)) -> Result<Vec<Run>> {
        let found = || {
            program(
                &["xhpl", "hpcc"],
                "load HPL's module, install Debian's hpcc, or name one with --program",
            )
        };
        let program = self.program.as_ref().map_or_else(found, |program| {
            program
                .canonicalize()
                .with_context(|| format!("cannot find {}", program.display()))
        })?;
        let desk = Desk::new("hpl")?;
        let Machine {
            nodes,
            ranks_per_node,
            threads,
            ..
        } = outcome.machine.clone();
        ["HPL.dat", "hpccinf.txt"]
            .iter()
            .try_for_each(|name| std::fs::write(desk.0.join(name), &input))?;
        let shape = format!(
            "--nodes={nodes} --ntasks-per-node={ranks_per_node} --cpus-per-task={threads} --threads-per-core=1 --exclusive --mem=0"
        );
        let body = format!(
            "{} processor\nexport OMP_NUM_THREADS={threads} OPENBLAS_NUM_THREADS={threads} MKL_NUM_THREADS={threads}\n{} --cpus-per-task={threads} {}",
            probe()?,
            bench.site.mpi_launcher(&search_path()),
            quoted(program)?
        );
        let runs = || hpl::runs(&(desk.log() + &desk.read("hpccoutf.txt")));
        let progress = || {
            let section = desk
                .read("hpccoutf.txt")
                .lines()
                .rev()
                .find_map(|line| Some(line.strip_prefix("Begin of ")?.strip_suffix(" section.")?.to_owned()));
            section.filter(|name| name != "HPL").map_or_else(
                || format!("{} of {count} solved", runs().len()),
                |name| format!("hpcc is in its {name} test"),
            )
        };
        // Enough for a BLAS that reaches a twentieth of the peak, and for hpcc's other tests.
        let minutes = outcome
            .minutes_at(0.05)
            .map_or(u32::MAX / 60, |minutes| (minutes as u32).saturating_add(30));
        bench.run(&desk, &shape, minutes.min(24 * 60), &body, progress)?;
        if let Some(processor) = desk.heard().pop() {
            self.describe(&mut outcome.machine, &processor);
            outcome.peak_gflops = outcome.machine.peak_gflops();
        }
        let runs = runs();
        ensure!(
            !runs.is_empty(),
            "HPL gave no result; its files are in {}",
            desk.0.display()
        );
        Ok(runs)
    }
}

pub(super) fn run(bench: &Bench, arguments: &Arguments) -> Result<Findings> {
    let mut outcome = arguments.plan(bench)?;
    if arguments.sweep {
        let input = outcome.machine.sweep(outcome.plan);
        let sweep = arguments.solve(bench, &mut outcome, input)?;
        outcome.learn(sweep)?;
        outcome.plan.n = arguments.size.map_or(outcome.plan.n, Into::into);
    }
    if !arguments.plan {
        let input = outcome.plan.input();
        let time = outcome
            .minutes_at(0.6)
            .map(|minutes| format!(", which takes {minutes:.0} min at 60% of the peak"));
        console::inform(format_args!(
            "solving for N = {}{}",
            outcome.plan.n,
            time.unwrap_or_default()
        ));
        outcome.result = arguments.solve(bench, &mut outcome, (input, 1))?.pop();
    }
    Ok((serde_json::to_value(&outcome)?, outcome.sheet()))
}
