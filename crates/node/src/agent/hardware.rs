//! The node's CPUs and GPUs. A GPU keeps its number for as long as the host is up, since running jobs know it by that.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use muster_host::files;
use muster_host::machine::gpus::{self, Gpu};
use muster_host::machine::{Cpu, Machine, Scan};
use muster_model::IndexSet;

use super::{Agent, Settings};

/// The incarnation in which they were found, and the GPUs.
type FoundGpus = (String, Vec<Gpu>);

fn gpus_file(state_dir: &Path) -> PathBuf {
    state_dir.join("gpus")
}

/// GPUs that an earlier agent found since the boot count as being there, and so fail their check if they are not.
pub(super) fn find(settings: &Settings, incarnation: &str) -> Result<Machine> {
    let scan = if settings.is_virtual {
        Scan::WithoutGpus
    } else {
        Scan::WithGpus
    };
    let mut machine = Machine::find(scan).context("cannot find this host's CPUs")?;
    if let Some((_, names)) = &settings.grant {
        machine.put_gpus_first(names);
        return Ok(machine);
    }
    let earlier: Option<FoundGpus> = files::load_secret(&gpus_file(&settings.state_dir))?;
    match earlier {
        Some((then, gpus)) if then == incarnation && gpus.len() > machine.gpus.len() => machine.gpus = gpus,
        _ => remember(&settings.state_dir, incarnation, &machine.gpus),
    }
    Ok(machine)
}

fn remember(state_dir: &Path, incarnation: &str, gpus: &[Gpu]) {
    if !gpus.is_empty()
        && let Err(error) = files::save_secret(&gpus_file(state_dir), &(incarnation, gpus))
    {
        tracing::warn!("{error:#}");
    }
}

impl Agent {
    pub(super) fn machine(&self) -> Arc<Machine> {
        self.machine.lock().clone()
    }

    /// The server knows a CPU by its place among the node's.
    pub(super) fn cpus_at(&self, places: &IndexSet) -> Vec<Cpu> {
        let machine = self.machine();
        places
            .iter()
            .filter_map(|place| machine.cpus.get(place as usize).copied())
            .collect()
    }

    /// The GPUs that this agent answers for.
    pub(super) fn own_gpus(&self) -> Vec<Gpu> {
        let most = self
            .settings
            .grant
            .as_ref()
            .map_or(usize::MAX, |(grant, _)| grant.gpus as usize);
        self.machine().gpus.iter().take(most).cloned().collect()
    }

    /// A driver may be loaded only after the agent has started. Returns whether the node has gained GPUs. It blocks.
    pub(super) fn look_for_more_gpus(&self) -> bool {
        if self.settings.grant.is_some() {
            return false;
        }
        let gpus = gpus::find(|trouble| tracing::debug!("{trouble}"));
        let known = self.machine();
        let mut state = self.state();
        let would_renumber = !state.hosted_jobs.is_empty() && !known.gpus.is_empty();
        if gpus.len() <= known.gpus.len() || would_renumber {
            return false;
        }
        tracing::info!("this node now has {} GPU(s)", gpus.len());
        *self.machine.lock() = Machine {
            gpus,
            ..Machine::clone(&known)
        }
        .into();
        state.join_again();
        drop(state);
        remember(
            &self.settings.state_dir,
            &self.registration.incarnation,
            &self.machine().gpus,
        );
        true
    }
}
