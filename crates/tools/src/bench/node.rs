//! `muster bench node`: its options, and the jobs that measure a node's memory bandwidth and arithmetic.

use anyhow::{Context, Result};
use muster_bench::node::Outcome;

use super::jobs::{Bench, Desk, probe};
use super::{Findings, positive};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A program's floating-point operations in all, such as 2e12, to place it on the roofline
    #[arg(long, value_parser = positive, requires = "bytes")]
    flops: Option<f64>,
    /// The bytes that it moves to and from memory
    #[arg(long, value_parser = positive, requires = "flops")]
    bytes: Option<f64>,
    /// How long it took
    #[arg(long, value_parser = positive, requires = "flops")]
    seconds: Option<f64>,
}

pub(super) fn run(bench: &Bench, &Arguments { flops, bytes, seconds }: &Arguments) -> Result<Findings> {
    let desk = Desk::new("node")?;
    let body = format!("{} roofline", probe()?);
    bench.run(&desk, "--nodes=1 --exclusive --mem=0", 10, &body, || {
        "timing memory and arithmetic".into()
    })?;
    let mut outcome: Outcome = desk.heard().pop().context("the job gave no figures")?;
    if let Some((flops, bytes)) = flops.zip(bytes) {
        outcome.place(flops, bytes, seconds);
    }
    Ok((serde_json::to_value(&outcome)?, outcome.sheet()))
}
