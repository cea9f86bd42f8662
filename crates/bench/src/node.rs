//! One node's memory bandwidth and floating-point peak, as a roofline.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::Result;
use muster_host::machine::{Cpu, Machine, Scan};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::cpu::Processor;
use crate::figure::figure;
use crate::kernels;
use crate::plot::Plot;
use crate::sheet::{Sheet, percent, row};

/// The arrays' size for each core and in all, which is several times any cache.
const BYTES_PER_CORE: usize = 48 << 20;
const LEAST_BYTES: usize = 768 << 20;
const TRIAL: Duration = Duration::from_millis(300);
const TRIALS: usize = 3;

/// Some cores, each with its own memory on its own NUMA node.
#[derive(Serialize, Deserialize)]
pub struct Roof {
    pub name: String,
    pub cores: usize,
    pub gb_per_second: f64,
    pub gflops: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub node: String,
    pub processor: Processor,
    /// One core, each NUMA node, and last the whole node.
    pub roofs: Vec<Roof>,
    pub program: Option<Program>,
}

#[derive(Serialize, Deserialize)]
pub struct Program {
    pub flops_per_byte: f64,
    /// The roof above it.
    pub attainable_gflops: f64,
    pub is_bound_by_memory: bool,
    pub gflops: Option<f64>,
}

/// Billions a second of whatever `work` counts, on all of the cores at once, in the best of a few trials.
fn rate<T>(cores: &[Cpu], prepare: impl Fn() -> T + Sync, work: impl Fn(&mut T) -> u64 + Sync) -> Result<f64> {
    let start = Barrier::new(cores.len());
    let on_core = |cpu: &Cpu| {
        let mut cpu_set = CpuSet::new();
        let is_bound = cpu_set
            .set(cpu.id as usize)
            .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpu_set));
        // Memory comes from the NUMA node of the thread that first touches it.
        let mut state = prepare();
        let trial = |_| {
            start.wait();
            let began = Instant::now();
            let mut count = 0;
            while began.elapsed() < TRIAL {
                count += work(&mut state);
            }
            count as f64 / began.elapsed().as_secs_f64() / 1e9
        };
        let rates: [f64; TRIALS] = std::array::from_fn(trial);
        is_bound.map(|()| rates)
    };
    let each = std::thread::scope(|scope| {
        let threads = Vec::from_iter(cores.iter().map(|cpu| scope.spawn(|| on_core(cpu))));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or(Err(nix::Error::EINTR)))
            .collect::<Result<Vec<_>, _>>()
    })?;
    Ok((0..TRIALS)
        .map(|trial| each.iter().map(|rates| rates[trial]).sum())
        .fold(0.0, f64::max))
}

fn roof(name: String, cores: &[Cpu]) -> Result<Roof> {
    let length = BYTES_PER_CORE.max(LEAST_BYTES / cores.len()) / 24;
    let gb_per_second = rate(
        cores,
        || [1.0, 2.0, 3.0].map(|value| vec![value; length]),
        kernels::triad,
    )?;
    Ok(Roof {
        name,
        cores: cores.len(),
        gb_per_second,
        gflops: rate(cores, || (), |()| kernels::flops())?,
    })
}

impl Outcome {
    /// Runs on the node, with a thread on each core that it may use.
    pub fn measure(node: String) -> Result<Self> {
        let mut cores = Machine::find(Scan::WithoutGpus)?.cpus;
        cores.dedup_by_key(|cpu| cpu.core);
        let mut roofs = vec![roof("one core".into(), &cores[..1])?];
        for number in BTreeSet::from_iter(cores.iter().map(|cpu| cpu.numa_node)) {
            let local_cores = Vec::from_iter(cores.iter().copied().filter(|cpu| cpu.numa_node == number));
            roofs.push(roof(format!("NUMA node {number}"), &local_cores)?);
        }
        roofs.push(roof("whole node".into(), &cores)?);
        Ok(Self {
            node,
            processor: Processor::of_this_host(),
            roofs,
            program: None,
        })
    }

    pub fn place(&mut self, flops: f64, bytes: f64, seconds: Option<f64>) {
        self.program = self.roofs.last().map(|whole| Program {
            flops_per_byte: flops / bytes,
            attainable_gflops: whole.above(flops / bytes),
            is_bound_by_memory: flops / bytes < whole.ridge(),
            gflops: seconds.map(|seconds| flops / seconds / 1e9),
        });
    }

    pub fn sheet(&self) -> Sheet {
        let mut sheet = Sheet {
            title: format!("The roofline of {} ({})", self.node, self.processor.model),
            ..Sheet::default()
        };
        let cells = |roof: &Roof| {
            row![
                roof.name,
                roof.cores,
                figure(roof.gb_per_second),
                figure(roof.gflops),
                figure(roof.ridge())
            ]
        };
        sheet.table(
            row!["", "Cores", "Memory (GB/s)", "Peak (Gflop/s)", "Ridge (flops a byte)"],
            self.roofs.iter().map(cells),
        );
        let [one, .., whole] = &self.roofs[..] else {
            return sheet;
        };
        let at = self.program.as_ref().map_or(1.0, |program| program.flops_per_byte);
        let line = |roof: &Roof| {
            (
                roof.name.clone(),
                [at.min(0.1), roof.ridge(), at.max(100.0)]
                    .map(|x| [x, roof.above(x)])
                    .into(),
            )
        };
        let mut lines = vec![line(one), line(whole)];
        sheet.notes.push(format!(
            "A program that does under {} flops for each byte that it moves waits for memory.",
            figure(whole.ridge())
        ));
        if let Some(Program {
            attainable_gflops: most,
            is_bound_by_memory,
            gflops,
            ..
        }) = self.program
        {
            lines.push(("your program".into(), vec![[at, gflops.unwrap_or(most)]]));
            let bound = if is_bound_by_memory { "memory" } else { "arithmetic" };
            sheet.notes.push(format!(
                "Yours does {}, so {bound} holds it to {} Gflop/s.",
                figure(at),
                figure(most)
            ));
            sheet.notes.extend(gflops.map(|reached| {
                format!(
                    "It reaches {} Gflop/s, which is {} of that.",
                    figure(reached),
                    percent(reached / most)
                )
            }));
        }
        sheet.plots.push(Plot {
            axes: [("flops a byte", true), ("Gflop/s", true)],
            lines,
            is_for_terminal: true,
        });
        sheet
    }
}

impl Roof {
    fn ridge(&self) -> f64 {
        self.gflops / self.gb_per_second
    }

    fn above(&self, flops_per_byte: f64) -> f64 {
        self.gflops.min(flops_per_byte * self.gb_per_second)
    }
}
