//! High Performance Linpack: its plan, its input file and its output.

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::figure::figure;
use crate::plot::Plot;
use crate::sheet::{Sheet, percent, row};

const BLOCKS: [u64; 4] = [96, 128, 192, 384];
/// The modified ring, the modified double ring, and the modified long broadcast.
const BROADCASTS: [u64; 3] = [1, 3, 5];
const LOOK_AHEADS: [u64; 2] = [0, 1];
/// The sweep's problem has so many blocks of the largest size along the longer side of the grid.
const SWEEP_BLOCKS: u64 = 2;

/// What the run has. Memory is that of one node.
#[derive(Clone, Debug, Serialize)]
pub struct Machine {
    pub nodes: u32,
    pub ranks_per_node: u32,
    pub threads: u32,
    pub memory_mb: u64,
    pub ghz: Option<f64>,
    pub flops_per_cycle: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Settings {
    pub n: u64,
    pub nb: u64,
    pub p: u64,
    pub q: u64,
    pub broadcast: u64,
    pub look_ahead: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub settings: Settings,
    pub seconds: f64,
    pub gflops: f64,
    pub residual: Option<f64>,
    pub passed: bool,
}

#[derive(Serialize)]
pub struct Outcome {
    pub machine: Machine,
    pub peak_gflops: Option<f64>,
    pub plan: Settings,
    /// Fastest first.
    pub sweep: Vec<Run>,
    pub result: Option<Run>,
}

impl Machine {
    fn ranks(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.ranks_per_node)
    }

    fn cores(&self) -> u64 {
        self.ranks().saturating_mul(self.threads.into())
    }

    pub fn peak_gflops(&self) -> Option<f64> {
        Some(self.cores() as f64 * self.ghz? * f64::from(self.flops_per_cycle))
    }

    /// Squarest first, and none with more rows than columns.
    fn grids(&self) -> impl Iterator<Item = (u64, u64)> {
        let ranks = self.ranks();
        (1..=ranks.isqrt())
            .rev()
            .filter(move |&p| ranks.is_multiple_of(p))
            .map(move |p| (p, ranks / p))
    }

    /// The largest whole number of blocks whose matrix, of 8 bytes an element, fits in this share of the memory.
    fn size_for(&self, share: f64, nb: u64) -> u64 {
        let bytes = share * self.memory_mb as f64 * f64::from(self.nodes) * f64::from(1 << 20);
        ((bytes / 8.0).sqrt() as u64 / nb).max(1) * nb
    }

    pub fn plan(&self, share: f64) -> Settings {
        let (p, q) = self.grids().next().unwrap_or((1, 1));
        let nb = if self.flops_per_cycle >= 32 { 384 } else { 192 };
        Settings {
            n: self.size_for(share, nb),
            nb,
            p,
            q,
            broadcast: 1,
            look_ahead: 1,
        }
    }

    /// The input for trying every combination on a small problem, and how many those are.
    pub fn sweep(&self, plan: Settings) -> (String, usize) {
        let n = plan.n.min((SWEEP_BLOCKS * BLOCKS[3] * plan.q).max(plan.n / 10));
        let grids = Vec::from_iter(self.grids().take(3));
        (
            input(n, &BLOCKS, &grids, &BROADCASTS, &LOOK_AHEADS),
            BLOCKS.len() * grids.len() * BROADCASTS.len() * LOOK_AHEADS.len(),
        )
    }
}

impl Settings {
    pub fn input(&self) -> String {
        input(
            self.n,
            &[self.nb],
            &[(self.p, self.q)],
            &[self.broadcast],
            &[self.look_ahead],
        )
    }

    pub fn matrix_mb(&self) -> u64 {
        (self.n.saturating_mul(self.n).saturating_mul(8)).div_ceil(1 << 20)
    }

    fn cells(&self) -> Vec<String> {
        row![
            self.n,
            self.nb,
            format!("{} x {}", self.p, self.q),
            self.broadcast,
            self.look_ahead
        ]
    }
}

/// HPL reads each line's numbers by their place, and passes over the rest. The last five lines are for HPC Challenge.
fn input(n: u64, blocks: &[u64], grids: &[(u64, u64)], broadcasts: &[u64], look_aheads: &[u64]) -> String {
    let line = |values: &[u64], what| {
        format!(
            "{:<16} {what}\n",
            Vec::from_iter(values.iter().map(u64::to_string)).join(" ")
        )
    };
    let list = |values: &[u64], what| line(&[values.len() as u64], "how many follow") + &line(values, what);
    let (rows, columns): (Vec<_>, Vec<_>) = grids.iter().copied().unzip();
    [
        "Input for HPL\nwritten by muster bench\nHPL.out          the output file, if the next line chooses it\n"
            .into(),
        line(&[6], "standard output"),
        list(&[n], "N"),
        list(blocks, "NB"),
        line(&[0], "ranks go along the rows"),
        list(&rows, "P") + &line(&columns, "Q"),
        line(&[16], "the largest residual that passes"),
        list(&[2], "PFACT: right-looking"),
        list(&[4], "NBMIN"),
        list(&[2], "NDIV"),
        list(&[1], "RFACT: Crout"),
        list(broadcasts, "BCAST"),
        list(look_aheads, "DEPTH of the look-ahead"),
        line(&[2], "SWAP: mixed") + &line(&[64], "where the swap changes"),
        line(&[0], "L1 is transposed") + &line(&[0], "U is transposed"),
        line(&[1], "equilibrate") + &line(&[8], "alignment, in doubles"),
        "# For HPC Challenge\n".into(),
        line(&[0], "more sizes for PTRANS")
            + &line(&[0], "unused")
            + &line(&[0], "more blocks for PTRANS")
            + &line(&[0], "unused"),
    ]
    .concat()
}

/// A run is a line such as `WR11C2R4 1000 80 2 2 0.05 1.3e+01`, whose first two digits are the look-ahead and the
/// broadcast; and then one that has its residual.
pub fn runs(output: &str) -> Vec<Run> {
    let run = |words: &[&str]| {
        let &[code, n, nb, p, q, seconds, gflops] = words else {
            return None;
        };
        let mut digits = code
            .strip_prefix("WR")
            .or(code.strip_prefix("WC"))?
            .chars()
            .map(|digit| digit.to_digit(10));
        let look_ahead = digits.next()??.into();
        let broadcast = digits.next()??.into();
        let settings = Settings {
            n: n.parse().ok()?,
            nb: nb.parse().ok()?,
            p: p.parse().ok()?,
            q: q.parse().ok()?,
            broadcast,
            look_ahead,
        };
        Some(Run {
            settings,
            seconds: seconds.parse().ok()?,
            gflops: gflops.parse().ok()?,
            residual: None,
            passed: false,
        })
    };
    let mut runs: Vec<Run> = Vec::new();
    for line in output.lines() {
        let words = Vec::from_iter(line.split_whitespace());
        match (run(&words), runs.last_mut(), &words[..]) {
            (Some(run), ..) => runs.push(run),
            (_, Some(last), [first, .., verdict @ ("PASSED" | "FAILED")]) if first.starts_with("||Ax-b||") => {
                last.residual = line
                    .rsplit('=')
                    .next()
                    .and_then(|rest| rest.split_whitespace().next()?.parse().ok());
                last.passed = *verdict == "PASSED";
            }
            _ => {}
        }
    }
    runs
}

impl Outcome {
    /// Takes the settings of the fastest of at least one run, for a problem as large as before.
    pub fn learn(&mut self, mut sweep: Vec<Run>) -> Result<()> {
        ensure!(
            sweep.iter().all(|run| run.passed),
            "a residual failed in the sweep, so the hardware or the BLAS library is at fault"
        );
        sweep.sort_by(|a, b| b.gflops.total_cmp(&a.gflops));
        let best = sweep[0].settings;
        self.plan = Settings {
            n: (self.plan.n / best.nb).max(1) * best.nb,
            ..best
        };
        self.sweep = sweep;
        Ok(())
    }

    /// How long the plan takes at this part of the peak.
    pub fn minutes_at(&self, part: f64) -> Option<f64> {
        Some(2.0 / 3.0 * (self.plan.n as f64).powi(3) / (part * self.peak_gflops? * 1e9) / 60.0)
    }

    pub fn sheet(&self) -> Sheet {
        let Self {
            machine, plan, sweep, ..
        } = self;
        let title = format!(
            "HPL on {} node(s): {} rank(s) of {} thread(s)",
            machine.nodes,
            machine.ranks(),
            machine.threads
        );
        let mut sheet = Sheet {
            title,
            has_failed: self.result.as_ref().is_some_and(|run| !run.passed),
            ..Sheet::default()
        };
        let header = |more: Vec<String>| [row!["N", "NB", "P x Q", "Broadcast", "Look-ahead"], more].concat();
        let cells = |run: &Run| {
            let residual = format!(
                "{} {}",
                run.residual.map(figure).unwrap_or_default(),
                if run.passed { "passed" } else { "FAILED" }
            );
            [
                run.settings.cells(),
                row![figure(run.seconds), figure(run.gflops), residual],
            ]
            .concat()
        };
        match &self.result {
            Some(run) => sheet.table(
                header(row!["Seconds", "Gflop/s", "Residual"]),
                sweep.iter().take(5).chain([run]).map(cells),
            ),
            None => sheet.table(header(Vec::new()), [plan.cells()]),
        }
        if !sweep.is_empty() {
            sheet.notes.push(format!(
                "The last row is the run itself. Above it are the best of the sweep's {}.",
                sweep.len()
            ));
            let best = |nb| {
                sweep
                    .iter()
                    .find(|run| run.settings.nb == nb)
                    .map(|run| [nb as f64, run.gflops])
            };
            let lines = vec![("the sweep's best".into(), BLOCKS.into_iter().filter_map(best).collect())];
            sheet.plots.push(Plot {
                axes: [("NB", false), ("Gflop/s", false)],
                lines,
                is_for_terminal: false,
            });
        }
        let share = plan.matrix_mb() as f64 / machine.memory_mb as f64 / f64::from(machine.nodes);
        sheet.notes.push(format!(
            "The matrix takes {} MB, which is {} of the memory.",
            figure(plan.matrix_mb() as f64),
            percent(share)
        ));
        let Some((peak, ghz)) = self.peak_gflops.zip(machine.ghz) else {
            sheet
                .notes
                .push("The clock is not known, so nor is the peak; give it with --ghz.".into());
            return sheet;
        };
        sheet.notes.push(format!(
            "The peak is {} Gflop/s: {} cores x {ghz:.2} GHz x {} flops a cycle.",
            figure(peak),
            machine.cores(),
            machine.flops_per_cycle
        ));
        sheet.notes.push(match &self.result {
            None => format!(
                "At 60% of that it would take {} min.",
                figure(self.minutes_at(0.6).unwrap_or_default())
            ),
            Some(run) if !run.passed => "The answer is wrong, so the hardware or the BLAS library is at fault.".into(),
            Some(run) if run.gflops < peak / 2.0 => format!(
                "The run reached {} of it. A larger N, or a tuned BLAS such as OpenBLAS or MKL, would do better.",
                percent(run.gflops / peak)
            ),
            Some(run) => format!("The run reached {} of it.", percent(run.gflops / peak)),
        });
        if let Some(run) = &self.result {
            let points = sweep
                .first()
                .into_iter()
                .chain([run])
                .map(|run| [run.settings.n as f64, run.gflops])
                .collect();
            let lines = vec![
                ("measured".into(), points),
                ("peak".into(), vec![[0.0, peak], [plan.n as f64, peak]]),
            ];
            sheet.plots.push(Plot {
                axes: [("N", false), ("Gflop/s", false)],
                lines,
                is_for_terminal: false,
            });
        }
        sheet
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn machine(nodes: u32, ranks_per_node: u32, memory_mb: u64) -> Machine {
        Machine {
            nodes,
            ranks_per_node,
            threads: 1,
            memory_mb,
            ghz: Some(2.0),
            flops_per_cycle: 32,
        }
    }

    #[test]
    fn the_peak_is_cores_times_clock_times_flops() {
        let machine = machine(1, 104, 512 << 10);
        assert_eq!(machine.peak_gflops().map(figure).unwrap(), "6,656");
        assert_eq!(
            machine.plan(0.8),
            Settings {
                n: 234_240,
                nb: 384,
                p: 8,
                q: 13,
                broadcast: 1,
                look_ahead: 1
            }
        );
    }

    #[test]
    fn a_run_passes_only_if_its_residual_does() {
        let residual = "||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=";
        let output = format!(
            "WR13C2R4 900 96 1 2 0.1 1.5e+01\n{residual} 0.004 ...... PASSED\nWR01C2R4 900 96 1 2 0.1 9\n{residual} 99 ...... FAILED\nWR01C2R4 900 96 1 2 0.1 9\n"
        );
        let found = Vec::from_iter(
            runs(&output)
                .iter()
                .map(|run| (run.settings.broadcast, run.gflops, run.residual, run.passed)),
        );
        assert_eq!(
            found,
            [
                (3, 15.0, Some(0.004), true),
                (1, 9.0, Some(99.0), false),
                (1, 9.0, None, false)
            ]
        );
    }

    proptest! {
        #[test]
        fn a_plan_uses_every_rank_and_fills_its_share_of_memory(nodes in 1..200u32, ranks in 1..200u32, memory_mb in 1000..2_000_000u64, share in 0.01..0.95) {
            let Settings { n, nb, p, q, .. } = machine(nodes, ranks, memory_mb).plan(share);
            let fits = |n: u64| (8 * n * n) as f64 <= share * (memory_mb << 20) as f64 * f64::from(nodes);
            prop_assert!(p * q == u64::from(nodes * ranks) && p <= q && (p + 1..=(p * q).isqrt()).all(|rows| p * q % rows != 0));
            prop_assert!(n % nb == 0 && fits(n) && !fits(n + nb));
        }
    }
}
