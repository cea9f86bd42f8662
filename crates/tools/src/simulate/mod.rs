//! `muster simulate`: replays past jobs, or a trace, through the scheduler.

mod history;
mod replay;
mod swf;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_client::console;
use muster_host::config::read_config;
use muster_model::{
    AccountTree, Config, Hosts, NodeConfig, PriorityConfig, PriorityPolicy, ROOT, Timestamp, User, Weights,
};
use muster_slurm::values::dates::{self, Looking};

pub(crate) use self::history::beside_slurm;
use self::replay::{Summary, Workload};
use self::swf::Trace;
use crate::accounts;

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace in the Standard Workload Format [default: this cluster's own jobs]
    #[arg(value_name = "TRACE.swf")]
    trace: Option<PathBuf>,
    /// The order of waiting jobs [default: the configuration's]
    #[arg(long)]
    policy: Option<QueueOrder>,
    /// Write the trace again, with each job's simulated wait in its third field
    #[arg(long, value_name = "SCHEDULE.swf", requires = "trace")]
    out: Option<PathBuf>,
    /// The muster.toml to try
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The accounts and limits to try, as `sacctmgr dump` writes them
    #[arg(long, value_name = "FILE")]
    accounts: Option<String>,
    /// How far back to take this cluster's jobs from
    #[arg(long, value_name = "TIME", default_value = "now-30days", conflicts_with = "trace",
        value_parser = |text: &str| dates::parse(text, Looking::Back))]
    since: Timestamp,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum QueueOrder {
    /// First come, first served, with backfill
    Easy,
    /// By priority, with backfill. A trace's users have equal shares
    Backfill,
    /// Those predicted to be short first, with backfill
    Responsive,
}

impl Arguments {
    /// What is to be tried, given what there is.
    fn rules(&self, config: Config, account_tree: AccountTree) -> Result<(Config, AccountTree)> {
        let mut config = self.config.as_deref().map_or(Ok(config), read_config)?;
        match self.policy {
            Some(QueueOrder::Easy) => {
                config.priority = PriorityConfig {
                    weights: Weights::default(),
                    ..PriorityConfig::default()
                }
            }
            Some(QueueOrder::Backfill) => config.priority.policy = PriorityPolicy::Backfill,
            Some(QueueOrder::Responsive) => config.priority.policy = PriorityPolicy::Responsive,
            None => {}
        }
        Ok((
            config,
            self.accounts
                .as_ref()
                .map_or(Ok(account_tree), |file| accounts::load(file, AccountTree::default()))?,
        ))
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let columns = match &arguments.trace {
        Some(path) => vec![("", of_trace(path, arguments)?)],
        None => history::compare(arguments)?,
    };
    Ok(console::print(replay::table(&columns))?)
}

fn of_trace(path: &Path, arguments: &Arguments) -> Result<Summary> {
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let trace = Trace::parse(&text).with_context(|| path.display().to_string())?;
    let (mut config, mut account_tree) = arguments.rules(Config::default(), AccountTree::default())?;
    if config.nodes.is_empty() {
        let names = Hosts(vec!["machine".into()]);
        let cpus = trace.cpus();
        config.nodes.push(NodeConfig {
            names,
            cpus: Some(cpus),
            memory_mb: Some(u64::from(cpus) << 20),
            ..NodeConfig::default()
        });
    }
    let arrivals = trace.arrivals();
    if config.priority.policy == PriorityPolicy::Backfill
        && config.priority.weights.fair_share > 0
        && arguments.accounts.is_none()
    {
        account_tree.users.extend(
            arrivals
                .iter()
                .flatten()
                .map(|job| (job.owner.user.clone(), User::in_account(ROOT))),
        );
    }
    let workload = Workload {
        arrivals,
        nodes: Vec::new(),
        jobs_overrun: true,
    };
    let outcome = workload.replay(config, account_tree);
    if let Some(out) = &arguments.out {
        let waits = workload.waits(&outcome);
        std::fs::write(out, trace.with_waits(&waits)).with_context(|| format!("cannot write {}", out.display()))?;
    }
    Ok(workload.summary(&outcome))
}
