//! A node's checks of itself: what the site asks for, what the agent reports, and what the node has had before.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The kernel's own share of the memory varies a little from boot to boot.
const MEMORY_TOLERANCE_PERCENT: u64 = 1;

/// The `[health]` table of `muster.toml`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealthConfig {
    pub check_seconds: u32,
    /// File systems that must be mounted, and must respond.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip: Vec<HealthCheck>,
    /// The site's own check, which drains and resumes its node with `scontrol`.
    pub program: Option<PathBuf>,
    /// With zero, the program runs only when the agent starts.
    pub program_seconds: u32,
    pub program_only_when_idle: bool,
}

impl Default for HealthConfig {
    fn default() -> Self {
        Self {
            check_seconds: 60,
            mounts: Vec::new(),
            skip: Vec::new(),
            program: None,
            program_seconds: 300,
            program_only_when_idle: false,
        }
    }
}

impl HealthConfig {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn has(&self, check: HealthCheck) -> bool {
        !self.skip.contains(&check)
    }
}

/// The checks that a site can skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HealthCheck {
    Users,
    Memory,
    Gpus,
    Fabric,
    Suspects,
}

/// What an agent found when it last checked its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HealthReport {
    /// The first check that the node fails.
    pub failure: Option<String>,
    /// A fatal error that a GPU has signalled. It is signalled only once, so it is the server that remembers it.
    pub gpu_error: Option<String>,
    /// The GPUs that the failure or the error is about, by the server's numbers.
    pub failed_gpus: Vec<u32>,
    pub equipment: Equipment,
    pub load: NodeLoad,
    /// For each GPU that is idle, for how many seconds, if the site asks.
    pub idle_gpus: BTreeMap<u32, u32>,
}

/// The parts of a node that can fail and leave it running.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Equipment {
    pub memory_mb: u64,
    pub gpus: u32,
    /// InfiniBand and RoCE ports.
    pub active_ports: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeLoad {
    /// The kernel's load average over five minutes, times 100.
    pub hundredths: u32,
    pub free_memory_mb: u64,
}

impl Equipment {
    /// Adds whatever the node now has more of.
    pub fn grow_to(&mut self, now: &Self) {
        self.memory_mb = self.memory_mb.max(now.memory_mb);
        self.gpus = self.gpus.max(now.gpus);
        self.active_ports.extend(now.active_ports.iter().cloned());
    }

    /// Says what a node that has had this equipment no longer has.
    pub fn missing_from(&self, now: &Self, config: &HealthConfig) -> Option<String> {
        const ACCEPT: &str = "if that is intended, resume the node";
        let least_mb = self.memory_mb - self.memory_mb / 100 * MEMORY_TOLERANCE_PERCENT;
        if config.has(HealthCheck::Memory) && now.memory_mb < least_mb {
            return Some(format!(
                "Its memory has shrunk from {} MB to {} MB; {ACCEPT}",
                self.memory_mb, now.memory_mb
            ));
        }
        if config.has(HealthCheck::Gpus) && now.gpus < self.gpus {
            return Some(format!(
                "It had {} GPU(s), and now has {}; {ACCEPT}",
                self.gpus, now.gpus
            ));
        }
        let port = self.active_ports.difference(&now.active_ports).next();
        let port = port.filter(|_| config.has(HealthCheck::Fabric))?;
        Some(format!("Its InfiniBand or RoCE port {port} is down; {ACCEPT}"))
    }
}
