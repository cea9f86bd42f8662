//! `muster doctor`: proves a cluster, or a new account, with small real jobs.

mod jobs;
mod login;
mod probe;

use std::path::PathBuf;

use anyhow::{Context, Result};
use muster_advisor::doctor::{self, Sight, Status, Verdict};
use muster_client::console;
use muster_model::{ClusterView, Config, Hosts, PartitionView, hostlist};

use self::jobs::{Group, Jobs};
use self::probe::Brief;
pub use self::probe::Role;
use crate::backend::Backend;

const USUAL_PROGRAMS: [&str; 4] = ["apptainer", "matlab", "mpirun", "python3"];
/// The most nodes in one job.
const MOST_NODES: usize = 16;

#[derive(clap::Args)]
pub struct Arguments {
    /// Try only this partition [default: on Muster all of them, and on Slurm the default one]
    #[arg(short, long)]
    partition: Option<String>,
    /// Try only these nodes [default: on Muster all of them, and on Slurm up to 16]
    #[arg(short = 'w', long, value_name = "HOSTS", value_parser = |text: &str| hostlist::expand(text).map(Hosts))]
    nodelist: Option<Hosts>,
    /// The account for the jobs
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// A program that every node must have, in the same version; matlab, mpirun and python3 count if this host has them
    #[arg(long = "program", value_name = "NAME")]
    programs: Vec<String>,
    /// How long to wait for each job, in seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    patience: u16,
    /// Print the verdicts as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let mut verdicts = Vec::new();
    examine(arguments, &mut |verdict: Verdict| {
        let _ = (!arguments.json).then(|| console::print(verdict.show()));
        verdicts.push(verdict);
    })?;
    if arguments.json {
        super::print_json(&verdicts)?;
    }
    Ok(verdicts.iter().any(|verdict| verdict.status == Status::Failed).into())
}

fn examine(arguments: &Arguments, tell: &mut dyn FnMut(Verdict)) -> Result<()> {
    let (scheduler, view) = match Backend::find().and_then(|scheduler| Ok((scheduler.view()?, scheduler))) {
        Ok((view, scheduler)) => (scheduler, view),
        Err(error) => {
            tell(
                Verdict::new("cluster", Status::Failed, format!("{error:#}"))
                    .fix("Check that the cluster's server is running."),
            );
            return Ok(());
        }
    };
    let directory = match tempfile::Builder::new()
        .prefix(".muster-doctor.")
        .tempdir_in(std::env::current_dir()?)
    {
        Ok(directory) => directory,
        Err(error) => {
            let message = format!("The working directory cannot be written to: {error}");
            tell(Verdict::new("folder", Status::Failed, message).fix("Run this where you would submit jobs."));
            return Ok(());
        }
    };
    let named = ["MLM_LICENSE_FILE", "LM_LICENSE_FILE"]
        .map(|name| std::env::var(name).unwrap_or_default())
        .join(":");
    let about = match &scheduler {
        Backend::Muster(cluster) => Some(cluster.about()?),
        Backend::Slurm(_) => None,
    };
    let brief = Brief {
        site_programs: about.as_ref().map_or(Vec::new(), |about| node_programs(&about.config)),
        directory: directory.path().into(),
        programs: arguments
            .programs
            .iter()
            .cloned()
            .chain(USUAL_PROGRAMS.map(Into::into))
            .collect(),
        licence_servers: named
            .split([':', ','])
            .filter(|entry| entry.contains('@'))
            .map(Into::into)
            .collect(),
        patience_seconds: arguments.patience.into(),
    };
    let (wanted, groups) = plan(arguments, &view, scheduler.is_slurm())?;
    tell(doctor::of_service(
        &view,
        &wanted,
        &groups.iter().flat_map(|group| group.nodes.clone()).collect::<Vec<_>>(),
    ));
    let jobs = Jobs {
        scheduler: &scheduler,
        account: arguments.account.as_deref(),
        brief: &brief,
    };
    let mut here = probe::look(&brief);
    let on_server = about.as_ref().filter(|about| about.host == here.machine);
    let on_server = on_server.map_or(Vec::new(), |about| server_programs(&about.config));
    here.unusable_programs = probe::unusable(&on_server);
    let mut nodes = Vec::<Sight>::new();
    let mut queue: Vec<_> = groups.into_iter().rev().collect();
    let mut pair = None;
    while let Some(mut group) = queue.pop() {
        match jobs.probe(&group) {
            Ok(sights) => {
                nodes.extend(sights);
                pair = pair.or(group.nodes.get(..2).map(|two| Group {
                    nodes: two.into(),
                    ..group.clone()
                }));
            }
            // The account may be allowed only smaller jobs.
            Err(failure) if failure.is_limit() && group.nodes.len() > 1 => {
                let half = group.nodes.split_off(group.nodes.len() / 2);
                queue.extend([
                    Group {
                        nodes: half,
                        ..group.clone()
                    },
                    group,
                ]);
            }
            Err(failure) => {
                queue.retain(|other| !failure.is_refusal || other.partition != group.partition);
                queue.extend(failure.survivors(&group));
                tell(failure.verdict(&group));
            }
        }
    }
    if !nodes.is_empty() {
        tell(Verdict::new(
            "submit",
            Status::Ok,
            "You may submit, and your jobs start.",
        ));
        let is_personal = view.nodes.iter().all(|node| {
            node.record.name == here.machine
                || node
                    .record
                    .registration
                    .as_ref()
                    .is_some_and(|registration| registration.is_virtual)
        });
        for mut verdict in doctor::of_nodes(&here, &nodes, &arguments.programs) {
            // With no root and no neighbours, that is to be expected.
            if ["limits", "logind"].contains(&verdict.check) && is_personal {
                verdict.status = verdict.status.min(Status::Warning);
            }
            tell(verdict);
        }
        tell(jobs.try_mpi(pair.as_ref()));
    }
    nodes.push(here);
    if !brief.site_programs.is_empty() || !on_server.is_empty() {
        tell(doctor::of_site_programs(&nodes));
    }
    if about.is_some_and(|about| about.is_database_exposed) {
        tell(doctor::of_exposed_database());
    }
    tell(doctor::of_licences(&view, &brief.licence_servers, &nodes));
    if let Some(check) = scheduler
        .is_administrator()
        .then(|| login::heavy_processes(&view))
        .flatten()
    {
        tell(check);
    }
    Ok(())
}

fn node_programs(config: &Config) -> Vec<PathBuf> {
    let reboot = config.reboot_command.as_ref().and_then(|line| line.split(' ').next());
    let reboot = reboot.map(PathBuf::from).filter(|program| program.is_absolute());
    let named = [
        &config.prolog,
        &config.epilog,
        &config.task_prolog,
        &config.task_epilog,
        &config.health.program,
        &reboot,
    ];
    named.into_iter().flatten().cloned().collect()
}

fn server_programs(config: &Config) -> Vec<PathBuf> {
    let power = &config.power;
    let named = [
        &config.server_prolog,
        &config.server_epilog,
        &power.suspend_program,
        &power.resume_program,
        &power.resume_fail_program,
    ];
    named.into_iter().flatten().cloned().collect()
}

/// The nodes that are asked for, and jobs that cover those of them that have room.
fn plan(arguments: &Arguments, view: &ClusterView, is_slurm: bool) -> Result<(Vec<String>, Vec<Group>)> {
    let listed = arguments.nodelist.as_ref().map(|hosts| &hosts.0);
    let is_sample = is_slurm && listed.is_none();
    let is_chosen = |partition: &&PartitionView| {
        arguments
            .partition
            .as_ref()
            .map_or(partition.is_default || !is_sample, |name| *name == partition.name)
    };
    let mut partitions: Vec<_> = view.partitions.iter().filter(is_chosen).collect();
    partitions.sort_by_key(|partition| !partition.is_default);
    partitions
        .first()
        .context("there is no such partition; sinfo lists them, and --partition chooses one")?;
    let has_room = |name: &String| {
        let node = view.nodes.iter().find(|node| node.record.name == *name);
        node.is_some_and(|node| doctor::has_room(node, probe::MEMORY_MB))
    };
    let mut wanted = Vec::new();
    let mut groups = Vec::new();
    for partition in partitions {
        let is_new = |name: &&String| !wanted.contains(*name) && listed.is_none_or(|listed| listed.contains(name));
        let new: Vec<_> = partition.nodes.iter().filter(is_new).cloned().collect();
        let free: Vec<_> = new.iter().filter(|name| has_room(name)).cloned().collect();
        let size = partition
            .max_nodes
            .map_or(MOST_NODES, |most| MOST_NODES.min(most as usize))
            .max(1);
        let group = |nodes: &[String]| Group {
            partition: partition.clone(),
            nodes: nodes.into(),
        };
        groups.extend(
            free.chunks(size)
                .map(group)
                .take(if is_sample { 1 } else { usize::MAX }),
        );
        wanted.extend(new);
    }
    let stray = listed.into_iter().flatten().find(|name| !wanted.contains(name));
    anyhow::ensure!(
        stray.is_none(),
        "{} is in none of the partitions to try; sinfo -N lists the nodes",
        stray.map_or("", String::as_str)
    );
    Ok((wanted, groups))
}
