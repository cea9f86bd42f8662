//! The partition that a generated script is for, and the size of its nodes.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_host::machine::Scan;
use muster_host::os::{self, on_path};
use muster_model::{
    AccountTree, ClusterView, Config, NodeRegistration, NodeView, PartitionState, PartitionView, TimeLimit, Timestamp,
};
use muster_slurm::values;

use crate::backend::{Backend, idle};
use crate::shell::plain_word;

#[derive(Clone, Default, clap::Args)]
pub struct TargetOptions {
    /// [default: the cluster's default; for GPUs, one that has them]
    #[arg(short, long, global = true)]
    pub partition: Option<String>,
    /// The account to charge
    #[arg(short = 'A', long, global = true, value_parser = plain_word)]
    pub account: Option<String>,
    /// The quality of service
    #[arg(short, long, global = true, value_parser = plain_word)]
    pub qos: Option<String>,
    /// The time limit, as for sbatch
    #[arg(short, long, global = true, value_parser = values::time_limit)]
    pub time: Option<TimeLimit>,
}

pub struct JobTarget {
    pub scheduler: Backend,
    pub view: ClusterView,
    pub partition: PartitionView,
    /// The partition's nodes that would do. There is at least one.
    pub nodes: Vec<NodeView>,
    /// There is no cluster yet, and this describes the personal one that the first job will start.
    pub is_imagined: bool,
}

fn has_gpus(node: &NodeView) -> bool {
    !node.gpus.is_empty()
}

/// What a node must have to be considered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeNeeds {
    Gpus,
    CpusOnly,
}

impl JobTarget {
    pub fn find(choices: &TargetOptions, needs: NodeNeeds) -> Result<Self> {
        let scheduler = Backend::find()?;
        let is_imagined = matches!(&scheduler, Backend::Muster(cluster) if !cluster.exists());
        let view = if is_imagined {
            this_machine()?
        } else {
            scheduler.view()?
        };
        let suitable = |partition: &PartitionView| {
            let members = view
                .nodes
                .iter()
                .filter(|node| partition.nodes.contains(&node.record.name));
            Vec::from_iter(
                members
                    .filter(|node| node.hardware.cpus() > 0 && (has_gpus(node) || needs == NodeNeeds::CpusOnly))
                    .cloned(),
            )
        };
        let names = Vec::from_iter(view.partitions.iter().map(|partition| partition.name.as_str())).join(", ");
        let partition = match &choices.partition {
            Some(name) => view
                .partitions
                .iter()
                .find(|partition| partition.name == *name)
                .with_context(|| format!("there is no partition {name}; there are {names}"))?,
            // Of those with GPUs, the one that has least else is the one that is meant for them.
            None => {
                let usable = view
                    .partitions
                    .iter()
                    .map(|partition| (partition, suitable(partition).len()));
                let best = usable.min_by_key(|&(partition, count)| {
                    (
                        count == 0,
                        partition.state != PartitionState::Up,
                        !partition.is_default,
                        partition.nodes.len() - count,
                    )
                });
                best.context("the cluster has no partition")?.0
            }
        };
        let nodes = suitable(partition);
        let partition = partition.clone();
        ensure!(
            !nodes.is_empty(),
            "partition {} has no node{}; sinfo -o '%P %D %G' shows what each has",
            partition.name,
            if needs == NodeNeeds::Gpus { " with a GPU" } else { "" }
        );
        Ok(Self {
            scheduler,
            view,
            partition,
            nodes,
            is_imagined,
        })
    }

    pub fn in_service(&self) -> impl Iterator<Item = &NodeView> {
        self.nodes.iter().filter(|node| node.is_in_service())
    }

    /// The most that one job can have now, but at least one.
    pub fn most_nodes(&self) -> u32 {
        (self.in_service().count() as u32)
            .min(self.partition.max_nodes.unwrap_or(u32::MAX))
            .max(1)
    }

    /// What every one of the nodes has.
    pub fn least<T: Ord + Default>(&self, of: impl Fn(&NodeView) -> T) -> T {
        self.nodes.iter().map(of).min().unwrap_or_default()
    }

    /// The chosen limit; or else `usual`, if the partition allows that without anyone's approval.
    pub fn time(&self, choices: &TargetOptions, usual: TimeLimit) -> TimeLimit {
        choices
            .time
            .unwrap_or(usual.min(self.partition.max_time).min(self.partition.approval_above))
    }

    pub fn matlab_licence(&self) -> Option<&str> {
        let mut names = self.view.licences.iter().map(|licence| licence.name.as_str());
        names.find(|name| name.to_lowercase().split('@').next() == Some("matlab"))
    }

    /// The words that start an MPI program that was built with the MPI on `path`.
    pub fn mpi_launcher(&self, path: &str) -> String {
        let Backend::Slurm(slurm) = &self.scheduler else {
            return "srun".into();
        };
        let version = on_path("mpirun", path).and_then(|mpirun| Command::new(mpirun).arg("--version").output().ok());
        let is_open_mpi = version.is_none_or(|said| String::from_utf8_lossy(&said.stdout).contains("open-mpi"));
        match slurm.mpi_kinds() {
            None => "srun",
            Some(kinds) if is_open_mpi && kinds.contains("pmix") => "srun --mpi=pmix",
            Some(_) => "srun --mpi=pmi2",
        }
        .into()
    }
}

fn this_machine() -> Result<ClusterView> {
    let machine = muster_host::machine::Machine::find(Scan::WithGpus)?;
    let registration = NodeRegistration {
        found: machine.hardware()?,
        topology: machine.topology(),
        ..NodeRegistration::default()
    };
    Ok(idle::cluster(
        Config::default(),
        AccountTree::default(),
        vec![(os::host_name()?, registration)],
        Timestamp(0),
    )
    .view())
}
