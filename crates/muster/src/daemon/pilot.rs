//! An agent in one of Slurm's jobs, which offers what that job was given and no more.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use muster_client::block_on;
use muster_model::{Grant, TimeLimit};
use muster_net::Network;
use muster_node::{Agent, Settings};
use muster_slurm::values::{self, dates};
use muster_tools::pilots::node_name;
use tokio::time::{sleep, timeout};

use super::read_token;

/// With no server and no job for this long, the pilot gives its allocation up.
const PATIENCE: Duration = Duration::from_secs(120);
/// The time left is rounded up to a minute, and a job takes a while to end.
const MARGIN_SECONDS: i64 = 90;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    berth: u32,
    server: String,
    token_file: PathBuf,
    #[arg(value_parser = values::time_limit)]
    time_left: TimeLimit,
    state_dir: PathBuf,
}

fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

fn grant(time_left: TimeLimit) -> Result<(Grant, Vec<String>)> {
    let cpus: u32 = number("SLURM_CPUS_ON_NODE").context("this runs only in a job of Slurm's")?;
    let visible = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
        .iter()
        .find_map(|name| std::env::var(name).ok());
    let gpus = number("SLURM_GPUS_ON_NODE").unwrap_or(0);
    let names = Vec::from_iter(
        values::list(&visible.unwrap_or_default())
            .into_iter()
            .take(gpus as usize),
    );
    let times = |name: &str, count: u32| number(name).map(|each: u64| each * u64::from(count));
    let memory_mb = number("SLURM_MEM_PER_NODE")
        .or(times("SLURM_MEM_PER_GPU", gpus).filter(|_| gpus > 0))
        .or(times("SLURM_MEM_PER_CPU", cpus))
        .filter(|&mb| mb > 0);
    Ok((
        Grant {
            cpus,
            memory_mb,
            gpus,
            until: time_left.after(dates::now()).plus_seconds(-MARGIN_SECONDS),
        },
        names,
    ))
}

pub(crate) fn run(
    Arguments {
        berth,
        server,
        token_file,
        time_left,
        state_dir,
    }: Arguments,
) -> Result<()> {
    let name = node_name(berth, number("SLURM_NODEID").unwrap_or(0) + 1);
    let grant = Some(grant(time_left)?);
    let token = read_token(&token_file)?;
    let servers = vec![server];
    let socket = state_dir.join("socket");
    block_on(async {
        let enrolled = timeout(PATIENCE, muster_node::enrol(&state_dir, &name, &servers, Some(&token))).await;
        let network =
            Network::tls(&enrolled.with_context(|| format!("{} cannot be reached from this node", servers[0]))??)?;
        let agent = Agent::start(Settings {
            name,
            state_dir,
            network,
            servers,
            port: 0,
            socket,
            is_virtual: false,
            grant,
        })?;
        agent.serve_commands()?;
        let of_no_use = async {
            let mut last_use = Instant::now();
            while last_use.elapsed() < PATIENCE {
                sleep(PATIENCE / 8).await;
                last_use = if agent.is_of_use() { Instant::now() } else { last_use };
            }
        };
        tokio::select! {
            ended = agent.clone().run(None) => match ended? {},
            () = of_no_use => bail!("the server has gone, so this allocation is given up"),
        }
    })
}
