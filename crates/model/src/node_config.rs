//! A `[[node]]` entry of `muster.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Gpus, Hardware, Hosts, MAX_GPUS_PER_NODE, MAX_SHARDED_GPUS, SHARDS};

/// The scheduler keeps what is free on a node in a few words, which it copies freely.
pub const MAX_RESOURCES_PER_NODE: usize = 4;

/// What is not declared here is what the node's agent finds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeConfig {
    pub names: Hosts,
    pub cpus: Option<u32>,
    pub sockets: Option<u32>,
    pub cores_per_socket: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub memory_mb: Option<u64>,
    pub tmp_disk_mb: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// The node's GPUs, in the order of their device numbers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpus>,
    /// The device file of each GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_files: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, u64>,
    /// The node starts powered down, and may be another machine each time that it is powered up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cloud: bool,
    /// Jobs get the lightest nodes that suit them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    /// Memory that is kept from jobs, for the system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved_memory_mb: Option<u64>,
}

impl NodeConfig {
    pub(crate) fn check_devices(&self) -> Result<(), String> {
        let gpus = self.gpus.iter().map(|gpus| gpus.count as usize).sum::<usize>();
        let files = self.gpu_files.len();
        if gpus > MAX_GPUS_PER_NODE as usize || self.resources.len() > MAX_RESOURCES_PER_NODE {
            return Err(format!(
                "may have at most {MAX_GPUS_PER_NODE} GPUs and {MAX_RESOURCES_PER_NODE} resources"
            ));
        }
        let shards = self.resources.get(SHARDS).filter(|_| gpus > 0);
        if shards.is_some_and(|&shards| gpus > MAX_SHARDED_GPUS || shards > gpus as u64 * u64::from(u8::MAX)) {
            return Err(format!(
                "may have shards of at most {MAX_SHARDED_GPUS} GPUs, and {} of each",
                u8::MAX
            ));
        }
        if files > 0 && files != gpus {
            return Err(format!(
                "has {gpus} GPU(s) in gpus, and {files} gpu_files; give one file for each"
            ));
        }
        if self
            .reserved_memory_mb
            .zip(self.memory_mb)
            .is_some_and(|(kept, all)| kept >= all)
        {
            return Err("has a reserved_memory_mb that leaves none of its memory_mb for jobs".into());
        }
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
        match self
            .resources
            .keys()
            .find(|name| ["", "gpu", "none"].contains(&name.as_str()) || !name.bytes().all(is_plain))
        {
            Some(name) => Err(format!(
                "has a resource {name:?}; name it in small letters and digits, and put GPUs in gpus"
            )),
            None => Ok(()),
        }
    }

    pub fn hardware(&self, found: Hardware) -> Hardware {
        let memory_mb = self.memory_mb.unwrap_or(found.memory_mb);
        let disk_mb = self.tmp_disk_mb.unwrap_or(found.disk_mb);
        if [self.cpus, self.sockets, self.cores_per_socket, self.threads_per_core]
            .iter()
            .all(Option::is_none)
        {
            return Hardware {
                memory_mb,
                disk_mb,
                ..found
            };
        }
        let sockets = self.sockets.unwrap_or(1);
        let threads_per_core = self.threads_per_core.unwrap_or(1);
        let by_cpus = self
            .cpus
            .and_then(|cpus| cpus.checked_div(sockets.saturating_mul(threads_per_core)));
        Hardware {
            sockets,
            cores_per_socket: self.cores_per_socket.or(by_cpus).unwrap_or(1),
            threads_per_core,
            memory_mb,
            disk_mb,
        }
    }
}
