//! What benchmarks' jobs run on the nodes. Each prints a line of JSON.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use muster_bench::cpu::Processor;
use muster_bench::io::{FileSystem, Phase, Sample};
use muster_client::console;
use muster_host::machine::{Machine, Scan};
use serde::Serialize;

#[derive(clap::Subcommand)]
pub(super) enum Probe {
    Processor,
    Ports,
    Roofline,
    FileSystem { dir: PathBuf },
    Io { dir: PathBuf, megabytes: u64, phase: usize },
}

fn say(what: &impl Serialize) -> Result<()> {
    Ok(console::print(serde_json::to_string(what)? + "\n")?)
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).context("this runs only within a job")
}

fn answer(line: &[&str], dir: &Path) -> Option<String> {
    let output = Command::new(line[0])
        .args(&line[1..])
        .arg(dir)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned()).filter(|text| !text.trim().is_empty())
}

impl Probe {
    pub(super) fn run(self) -> Result<()> {
        match self {
            Self::Processor => say(&Processor::of_this_host()),
            Self::Ports => Machine::find(Scan::WithoutGpus)?
                .fabric
                .iter()
                .try_for_each(|port| say(&(variable("SLURMD_NODENAME")?, port))),
            Self::Roofline => say(&muster_bench::node::Outcome::measure(variable("SLURMD_NODENAME")?)?),
            Self::FileSystem { dir } => {
                // The last is the mount that hides the others.
                let kind = answer(&["findmnt", "--noheadings", "--output=FSTYPE", "--target"], &dir)
                    .and_then(|all| all.lines().last().map(Into::into));
                let striping = answer(&["lfs", "getstripe", "-d"], &dir)
                    .map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
                say(&(FileSystem { kind, striping },))
            }
            Self::Io { dir, megabytes, phase } => {
                let phase = *Phase::ALL.get(phase).context("there is no such phase")?;
                let rank_dir = dir.join(variable("SLURM_PROCID")?);
                let (amount, seconds) = phase
                    .run(&rank_dir, megabytes)
                    .with_context(|| format!("cannot use {}", rank_dir.display()))?;
                say(&Sample {
                    ranks: variable("SLURM_NTASKS")?.parse()?,
                    phase,
                    amount,
                    seconds,
                })
            }
        }
    }
}
