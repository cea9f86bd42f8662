//! `muster bench`: submits each benchmark's jobs, and prints what they found.

mod hpl;
mod io;
mod jobs;
mod network;
mod node;
mod probe;
mod scaling;

use anyhow::{Result, ensure};
use clap::Parser;
use muster_bench::Sheet;
use muster_client::console;
use muster_model::{Hosts, hostlist};

use self::jobs::Bench;
use crate::advice;
use crate::backend::target::{JobTarget, NodeNeeds, TargetOptions};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    task: Task,
    /// Run only on these nodes
    #[arg(short = 'w', long, global = true, value_name = "HOSTS", value_parser = |text: &str| hostlist::expand(text).map(Hosts))]
    nodelist: Option<Hosts>,
    #[command(flatten)]
    choices: TargetOptions,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Print a web page, with plots
    #[arg(long, global = true, conflicts_with = "json")]
    html: bool,
}

#[derive(Parser)]
enum Benchmark {
    /// Linpack, against the nodes' peak
    Hpl(hpl::Arguments),
    /// MPI's latency and bandwidth, within nodes and between them
    Network(network::Arguments),
    /// A node's memory bandwidth and floating-point peak, as a roofline
    Node(node::Arguments),
    /// A directory's speed with large files and with small ones
    Io(io::Arguments),
    /// Your own script at several sizes, and which to ask for
    Scaling(scaling::Arguments),
}

#[derive(clap::Subcommand)]
enum Task {
    /// node, network, io in this directory, and hpl on one node with a fiftieth of its memory
    All,
    #[command(flatten)]
    One(Benchmark),
    #[command(subcommand, hide = true)]
    Probe(probe::Probe),
}

const ALL: [&[&str]; 4] = [&["node"], &["network"], &["io", "."], &["hpl", "--share=2"]];

/// A benchmark's results, for programs and for people.
type Findings = (serde_json::Value, Sheet);

fn positive(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_normal() && *number > 0.0)
        .ok_or("it must be a number above 0, such as 2.5 or 4e12".into())
}

impl Benchmark {
    fn run(&self, bench: &Bench) -> Result<Findings> {
        match self {
            Self::Hpl(arguments) => hpl::run(bench, arguments),
            Self::Network(arguments) => network::run(bench, arguments),
            Self::Node(arguments) => node::run(bench, arguments),
            Self::Io(arguments) => io::run(bench, arguments),
            Self::Scaling(arguments) => scaling::run(bench, arguments),
        }
    }
}

/// Fails if any benchmark could not be run, or found a fault.
pub fn run(
    Arguments {
        task,
        nodelist,
        choices,
        json,
        html,
    }: Arguments,
) -> Result<u8> {
    if let Task::Probe(probe) = task {
        return probe.run().map(|()| 0);
    }
    let mut site = JobTarget::find(&choices, NodeNeeds::CpusOnly)?;
    if let Some(Hosts(names)) = &nodelist {
        let stray = names
            .iter()
            .find(|name| !site.nodes.iter().any(|node| node.record.name == **name));
        ensure!(
            stray.is_none(),
            "{} is not in partition {}; choose another with --partition",
            stray.map_or("", String::as_str),
            site.partition.name
        );
        site.nodes.retain(|node| names.contains(&node.record.name));
    }
    let bench = Bench {
        site,
        choices,
        nodelist: nodelist.map(|hosts| hosts.0),
    };
    let mut figures = serde_json::Map::new();
    let mut sheets = Vec::new();
    let (figures, is_whole) = if let Task::One(benchmark) = task {
        let (figures, sheet) = benchmark.run(&bench)?;
        sheets.push(sheet);
        (figures, true)
    } else {
        for words in ALL {
            match Benchmark::try_parse_from(["bench"].iter().chain(words))?.run(&bench) {
                Ok((measured, sheet)) => {
                    figures.insert(words[0].into(), measured);
                    sheets.push(sheet);
                }
                Err(error) if error.is::<jobs::Interrupted>() => return Err(error),
                Err(error) => console::error(format_args!("{}: {error:#}", words[0])),
            }
        }
        (figures.into(), sheets.len() == ALL.len())
    };
    match () {
        () if json => advice::print_json(&figures)?,
        () if html => console::print(muster_bench::page(&sheets))?,
        () => console::print(Vec::from_iter(sheets.iter().map(Sheet::text)).join("\n"))?,
    }
    Ok(u8::from(!is_whole || sheets.iter().any(|sheet| sheet.has_failed)))
}
