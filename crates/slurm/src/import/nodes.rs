//! The `NodeName` and `NodeSet` lines of `slurm.conf`.

use muster_model::{Hardware, Hosts, MAX_RESOURCES_PER_NODE, NodeConfig};

use super::Reader;
use super::file::{Settings, is, unused};
use super::losses::Place;
use crate::values::{Parsed, count, generic_resources, hosts, list, megabytes, number};

impl Reader {
    pub(super) fn add_nodes(&mut self, names: &str, settings: Settings) -> Parsed<()> {
        let mut node = NodeConfig {
            names: Hosts::checked(hosts(names)?)?,
            tmp_disk_mb: Some(0),
            ..NodeConfig::default()
        };
        let last = |name| settings.iter().rfind(|(key, _)| is(key, name)).map(|(_, value)| value);
        let boards = last("Boards").map(|value| count(value)).transpose()?;
        let is_per_board = last("SocketsPerBoard").is_some();
        let mut left = last("Gres")
            .map(|text| set_resources(&mut node, text))
            .unwrap_or_default();
        left.extend(unused(settings, |key, value| match key {
            "boards" | "gres" => Ok(true),
            "nodehostname" => Ok(hosts(value)? == node.names.0),
            _ => node_setting(&mut node, key, value),
        })?);
        if let Some(boards) = boards.filter(|_| is_per_board || node.sockets.is_none()) {
            node.sockets = Some(node.sockets.unwrap_or(1).saturating_mul(boards));
        }
        left.extend(keep_cpu_count(&mut node));
        self.leave_out(left, &Place::Nodes(node.names.0.clone()));
        self.config.nodes.push(node);
        Ok(())
    }

    pub(super) fn add_node_set(&mut self, name: String, settings: Settings) -> Parsed<()> {
        let members = self.node_sets.entry(name).or_default();
        let left = unused(settings, |key, value| {
            match key {
                "nodes" => members.extend(hosts(value)?),
                "feature" => {
                    let has_it = |node: &&NodeConfig| node.features.iter().any(|feature| feature == value);
                    members.extend(
                        self.config
                            .nodes
                            .iter()
                            .filter(has_it)
                            .flat_map(|node| node.names.0.clone()),
                    )
                }
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        self.leave_out(left, &Place::Cluster);
        Ok(())
    }
}

/// Slurm lets `CPUs` count cores or sockets where those have more threads, and it is `CPUs` that jobs are given.
/// Returns the settings that give way to it.
fn keep_cpu_count(node: &mut NodeConfig) -> Settings {
    let Some(cpus) = node.cpus else { return Vec::new() };
    let mut left = Vec::new();
    let agrees = |node: &NodeConfig| node.hardware(Hardware::default()).cpus() == cpus;
    if !agrees(node) {
        left.extend(
            node.threads_per_core
                .take()
                .filter(|&count| count > 1)
                .map(|count| ("ThreadsPerCore", count)),
        );
    }
    if !agrees(node) {
        left.extend(node.cores_per_socket.take().map(|count| ("CoresPerSocket", count)));
    }
    if !agrees(node) {
        left.extend(node.sockets.take().map(|count| ("Sockets", count)));
    }
    node.cpus.take_if(|_| node.cores_per_socket.is_some());
    left.into_iter()
        .map(|(key, count)| (key.to_owned(), count.to_string()))
        .collect()
}

/// Takes a node's `Gres`, and returns the items that Muster cannot offer.
pub(crate) fn set_resources(node: &mut NodeConfig, text: &str) -> Settings {
    let mut left = Vec::new();
    for item in list(text) {
        // These are percentages of a GPU. A plain counter would give a job none.
        let is_share = item.split(':').next().is_some_and(|name| is(name, "mps"));
        match generic_resources(&item) {
            Ok(one) if !is_share && node.resources.len() + one.counted.len() <= MAX_RESOURCES_PER_NODE => {
                node.gpus.extend(one.gpus.into_iter().filter(|gpus| gpus.count > 0));
                node.resources.extend(one.counted);
            }
            _ => left.push(("Gres".into(), item)),
        }
    }
    left
}

pub(crate) fn node_setting(node: &mut NodeConfig, key: &str, value: &str) -> Parsed<bool> {
    match key {
        "cpus" | "procs" => node.cpus = Some(count(value)?),
        "sockets" | "socketsperboard" => node.sockets = Some(count(value)?),
        "corespersocket" => node.cores_per_socket = Some(count(value)?),
        "threadspercore" => node.threads_per_core = Some(count(value)?),
        "realmemory" => node.memory_mb = Some(megabytes(value)?),
        "memspeclimit" => node.reserved_memory_mb = Some(megabytes(value)?).filter(|&mb| mb > 0),
        "feature" | "features" => node.features = list(value),
        "tmpdisk" => node.tmp_disk_mb = Some(megabytes(value)?),
        "weight" => node.weight = Some(number(value)?),
        "state" if is(value, "CLOUD") => node.cloud = true,
        _ => return Ok(false),
    }
    Ok(true)
}
