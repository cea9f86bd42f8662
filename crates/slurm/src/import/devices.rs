//! `gres.conf`: which device files are which GPUs.

use std::iter::repeat_n;
use std::path::PathBuf;

use muster_model::{Gpus, Hosts, NodeConfig, hostlist};

use super::Reader;
use super::file::{Settings, is, unused};
use super::losses::Place;
use crate::values::{Parsed, hosts};

/// A line of gres.conf.
#[derive(Default)]
pub(super) struct GpuLine {
    /// None if it is for all.
    nodes: Option<Vec<String>>,
    kind: Option<String>,
    files: Vec<String>,
}

impl Reader {
    /// Counts are in slurm.conf too, so what is news is the files of each type.
    pub(super) fn take_devices(&mut self, settings: Settings) -> Parsed<()> {
        let is_gpu = settings.iter().any(|(key, value)| is(key, "Name") && is(value, "gpu"));
        let is_shard = settings
            .iter()
            .any(|(key, value)| is(key, "Name") && is(value, "shard"));
        let mut line = GpuLine::default();
        let mut left = unused(settings, |key, value| {
            match key {
                "nodename" => line.nodes = Some(hosts(value)?),
                "type" => line.kind = Some(value.to_lowercase()),
                "file" if is_shard => return Ok(false),
                "file" if is_gpu => line.files = hostlist::expand(value).map_err(|error| error.to_string())?,
                _ => return Ok(["name", "count", "autodetect"].contains(&key)),
            }
            Ok(true)
        })?;
        if is_shard && !left.is_empty() {
            left = vec![("Name".into(), "shard".into())];
        }
        self.leave_out(left, &line.nodes.clone().map_or(Place::Cluster, Place::Nodes));
        self.gpu_lines.push(line);
        Ok(())
    }

    /// Splits an entry whose nodes have different files.
    pub(super) fn attach_gpu_files(&mut self) {
        for entry in std::mem::take(&mut self.config.nodes) {
            let devices = |name: &String| self.devices_of(name, &entry.gpus);
            let mut entries = Vec::new();
            for names in entry.names.0.chunk_by(|a, b| devices(a) == devices(b)) {
                let mut node = NodeConfig {
                    names: Hosts(names.into()),
                    ..entry.clone()
                };
                let devices = devices(&names[0]);
                node.gpu_files = devices.iter().map(|(file, _)| PathBuf::from(file)).collect();
                if devices.len() == entry.gpus.iter().map(|gpus| gpus.count as usize).sum::<usize>() {
                    let runs = devices.chunk_by(|a, b| a.1 == b.1);
                    node.gpus = runs
                        .map(|run| Gpus {
                            kind: run[0].1.clone(),
                            count: run.len() as u32,
                        })
                        .collect();
                }
                entries.push(node);
            }
            self.config.nodes.extend(entries);
        }
    }

    /// The file and type of each of a node's declared GPUs, in the order of the files, which is how they are numbered.
    fn devices_of(&self, node: &String, declared: &[Gpus]) -> Vec<(&String, Option<String>)> {
        let lines = self
            .gpu_lines
            .iter()
            .filter(|line| line.nodes.as_ref().is_none_or(|nodes| nodes.contains(node)));
        let mut free = Vec::from_iter(lines.flat_map(|line| line.files.iter().map(|file| (file, &line.kind))));
        let mut wanted = Vec::from_iter(
            declared
                .iter()
                .flat_map(|gpus| repeat_n(&gpus.kind, gpus.count as usize)),
        );
        // Those with no type take what is left.
        wanted.sort_by_key(|kind| kind.is_none());
        let mut devices = Vec::new();
        for kind in wanted {
            let exact = free.iter().position(|(_, free_kind)| *free_kind == kind);
            let place = exact.or_else(|| {
                free.iter()
                    .position(|(_, free_kind)| free_kind.is_none() || kind.is_none())
            });
            devices.extend(
                place
                    .map(|place| free.remove(place))
                    .map(|(file, free_kind)| (file, kind.clone().or(free_kind.clone()))),
            );
        }
        devices.sort_by(|a, b| hostlist::natural_order(a.0).cmp(&hostlist::natural_order(b.0)));
        devices
    }
}
