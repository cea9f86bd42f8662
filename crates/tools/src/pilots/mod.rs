//! A personal cluster whose nodes are allocations on a Slurm cluster.
//!
//! It has a fixed number of slots, each with nodes of one declared shape. The [`Fleet`] fills a slot with a Slurm
//! job, a pilot, when jobs wait; and that job runs an [`agent`] on each of its hosts, under the names of the slot's
//! nodes.

mod autoscale;
mod fleet;

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use muster_client::caller;
use muster_model::{Config, Gpus, Hosts, Job, NodeConfig, PartitionConfig, Submission, TimeLimit, WrittenTime};
use muster_slurm::options::JobOptions;
use muster_slurm::values::{self, dates};
use muster_slurm::{Command, wording};
use serde::{Deserialize, Serialize};

pub use self::fleet::Fleet;
use crate::backend::idle;
use crate::backend::slurm::Slurm;

/// The time kept from each allocation, for its agents to start and for the last job to be ended.
const SPARE_MINUTES: u32 = 2;
/// An allocation that has ended does not come back.
const NODE_TIMEOUT_SECONDS: u32 = 20;
/// The options that would make a pilot something else, or that are the fleet's to set.
const UNUSABLE: [&str; 9] = [
    "array",
    "wrap",
    "wait",
    "job-name",
    "test-only",
    "hold",
    "requeue",
    "output",
    "clusters",
];

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// With --on: the most allocations to have or ask for at once
    #[arg(long, value_name = "N", default_value = "2", requires = "on", value_parser = clap::value_parser!(u32).range(1..=1000))]
    max_allocations: u32,
    /// With --on: how long an allocation may have no job before it is given back
    #[arg(long, value_name = "SECONDS", default_value = "60", requires = "on", value_parser = values::count)]
    idle: u32,
    /// With --on: what each allocation is to be, such as -p short -N1 --exclusive -t 4:00:00
    #[arg(allow_hyphen_values = true, requires = "on", value_name = "SBATCH OPTIONS")]
    options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocationPlan {
    slurm: Slurm,
    options: Vec<String>,
    #[serde(rename = "berths")]
    slots: u32,
    idle_seconds: u32,
    /// Stays the same, so that agents find a server that has been restarted.
    port: u16,
    nodes: u32,
    /// What each of them is expected to get.
    node: NodeConfig,
    /// The longest that a job can have.
    minutes: u32,
}

impl Arguments {
    pub fn plan(&self, earlier: Option<AllocationPlan>) -> Result<AllocationPlan> {
        let slurm = Slurm::find()
            .context("Slurm's commands are not on the PATH; run this on a login node of the Slurm cluster")?;
        let job = foresee(&slurm, &Vec::from_iter(self.options.iter().map(OsString::from)))?;
        let allocation = job
            .allocations()
            .iter()
            .min_by_key(|allocation| allocation.cpus.len())
            .context("no allocation of that kind could start")?;
        let minutes = match job.limits.time_limit {
            TimeLimit::Minutes(minutes) if minutes > SPARE_MINUTES => minutes - SPARE_MINUTES,
            _ => bail!("an allocation needs a time limit, of more than {SPARE_MINUTES} minutes; give one with --time"),
        };
        let kind = allocation
            .gpus_by_kind
            .first()
            .map(|(kind, _)| kind.clone())
            .filter(|_| {
                job.request
                    .shape
                    .gpus
                    .as_ref()
                    .is_some_and(|request| request.gpus.kind.is_some())
            });
        let gpus = Vec::from_iter((!allocation.gpus.is_empty()).then(|| Gpus {
            kind,
            count: allocation.gpus.len(),
        }));
        let free_port = || {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?
                .local_addr()
                .map(|address| address.port())
        };
        Ok(AllocationPlan {
            options: self.options.clone(),
            slots: self.max_allocations,
            idle_seconds: self.idle,
            port: earlier.map_or_else(free_port, |earlier| Ok(earlier.port))?,
            nodes: job.allocations().len() as u32,
            node: NodeConfig {
                cpus: Some(allocation.cpus.len()),
                memory_mb: Some(allocation.memory_mb),
                gpus,
                ..NodeConfig::default()
            },
            minutes,
            slurm,
        })
    }
}

/// The job that Slurm would make of these options, on an idle cluster.
fn foresee(slurm: &Slurm, words: &[OsString]) -> Result<Job> {
    let (typed, rests): (Vec<_>, Vec<_>) = JobOptions::read_components(Command::Sbatch, words)
        .context("put muster up's own options before sbatch's")?
        .into_iter()
        .unzip();
    ensure!(
        typed.len() == 1 && rests[0].is_empty(),
        "only sbatch's options can follow, and no script or second component"
    );
    if let Some(given) = typed[0].iter().find(|given| UNUSABLE.contains(&given.name())) {
        bail!("--{} is not for an allocation; leave it out", given.name());
    }
    if let Some(said) = slurm.objection(words, b"#!/bin/sh\n")? {
        bail!("Slurm refuses such an allocation: {said}");
    }
    let options = JobOptions::gather(Command::Sbatch, &caller::parse_context()?, &[], &typed)?.remove(0);
    let components = vec![options.job_request("pilot", &mut Vec::new()).map_err(Error::msg)?];
    let placed = idle::place(
        slurm.config()?.0,
        slurm.account_tree(),
        Vec::new(),
        &Submission {
            components,
            ..Submission::default()
        },
        dates::now(),
    );
    placed
        .map_err(|why| anyhow!(wording::refusal(&why)))?
        .pop()
        .context("it makes no job")
}

/// Berths and their nodes are counted from 1.
pub fn node_name(slot: u32, node: u32) -> String {
    format!("slurm{slot}-{node}")
}

impl AllocationPlan {
    fn names(&self, slot: u32) -> Vec<String> {
        (1..=self.nodes).map(|node| node_name(slot, node)).collect()
    }

    /// Adds the nodes to the user's own configuration, and keeps its jobs within an allocation's time.
    pub fn configure(&self, mut config: Config) -> Result<Config> {
        let names = Hosts((1..=self.slots).flat_map(|slot| self.names(slot)).collect());
        config.nodes = vec![NodeConfig {
            names,
            ..self.node.clone()
        }];
        config.port = self.port;
        config.node_timeout_seconds = config.node_timeout_seconds.min(NODE_TIMEOUT_SECONDS);
        if config.partitions.is_empty() {
            config.partitions.push(PartitionConfig {
                name: "main".into(),
                ..PartitionConfig::default()
            });
        }
        for partition in &mut config.partitions {
            let within = |configured: Option<WrittenTime>, usual| {
                Some(WrittenTime(
                    configured
                        .map_or(usual, |time| time.0)
                        .min(TimeLimit::Minutes(self.minutes)),
                ))
            };
            partition.max_time = within(partition.max_time, TimeLimit::Unlimited);
            partition.default_time = within(
                partition.default_time,
                TimeLimit::Minutes(self.usual_minutes())
                    .min(partition.max_time.map_or(TimeLimit::Unlimited, |time| time.0)),
            );
        }
        config.check().map_err(Error::msg).map(|()| config)
    }

    /// An allocation takes no job with this limit in the last part of its time, so that must be small.
    fn usual_minutes(&self) -> u32 {
        (self.minutes / 4).clamp(1, 60)
    }

    pub fn describe(&self) -> String {
        format!(
            "when jobs wait, it asks Slurm for up to {} allocation(s), each {} node(s) of {} CPU(s)\n\
             A job can have {} min, and gets {} unless it names a --time.",
            self.slots,
            self.nodes,
            self.node.cpus.unwrap_or(1),
            self.minutes,
            self.usual_minutes()
        )
    }
}
