//! Reads a `slurm.conf`, and the files beside it, into Muster's configuration. What would change its meaning is
//! reported as a loss.

mod cluster;
mod devices;
mod file;
mod losses;
mod nodes;
mod partitions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use muster_model::{Config, Enforced, Hosts, SwitchConfig, Weights};

pub(crate) use self::cluster::cluster_setting;
use self::devices::GpuLine;
use self::file::{Line, Settings, is, unused};
pub use self::losses::{Gravity, Loss, Place, report};
pub(crate) use self::nodes::{node_setting, set_resources};
pub(crate) use self::partitions::partition_setting;
use crate::values::{Parsed, hosts, one_of, yes_or_no};

pub struct Import {
    pub config: Config,
    pub losses: Vec<Loss>,
    /// The names of the settings that only Slurm's own daemons need.
    pub not_needed: BTreeSet<String>,
}

#[derive(Default)]
struct Reader {
    config: Config,
    losses: Vec<Loss>,
    not_needed: BTreeSet<String>,
    preempts_by_partition: bool,
    has_switches: bool,
    partitions_kept_on: Vec<String>,
    node_defaults: Settings,
    partition_defaults: Settings,
    node_sets: HashMap<String, Vec<String>>,
    gpu_lines: Vec<GpuLine>,
}

/// What a line can be about, in the order in which the kinds depend on each other. Any other line comes first.
const KINDS: [&str; 4] = ["NodeName", "NodeSet", "PartitionName", "DownNodes"];

fn kind(line: &Line) -> Option<usize> {
    KINDS.iter().position(|kind| is(&line.settings[0].0, kind))
}

fn each_line(lines: &[Line], mut take: impl FnMut(Settings) -> Parsed<()>) -> Parsed<()> {
    lines
        .iter()
        .try_for_each(|line| take(line.settings.clone()).map_err(|why| format!("{}: {why}", line.origin)))
}

pub fn read(slurm_conf: &Path) -> Parsed<Import> {
    let mut lines = file::read(slurm_conf)?;
    if lines.is_empty() {
        return Err(format!(
            "{} has no settings; name the slurm.conf that the controller reads",
            slurm_conf.display()
        ));
    }
    lines.sort_by_key(kind);
    let (general, entries) = lines.split_at(lines.partition_point(|line| kind(line).is_none()));
    let dir = std::path::absolute(slurm_conf)
        .map_err(|error| error.to_string())?
        .with_file_name("");

    let mut reader = Reader::default();
    // Where Slurm's default is not Muster's.
    reader.config.max_array_size = 1001;
    reader.config.priority.weights = Weights::default();
    reader.config.health.program_seconds = 0;
    reader.config.hide_gpu_types = true;
    each_line(general, |settings| reader.take_general(settings, &dir))?;
    reader.settle_defaults(general);
    each_line(entries, |settings| reader.take_entry(settings))?;
    reader.settle_memory(general);
    reader.settle_preemption();
    reader.settle_health_and_power();
    reader.read_others(&dir)?;
    reader.attach_gpu_files();
    reader.config.hide_gpu_types &= reader.config.nodes.iter().any(|node| !node.gpus.is_empty());
    reader.config.check()?;
    Ok(Import {
        config: reader.config,
        losses: reader.losses,
        not_needed: reader.not_needed,
    })
}

impl Reader {
    fn leave_out(&mut self, settings: Settings, place: &Place) {
        for (key, value) in settings {
            let setting = format!("{key}={value}");
            if losses::is_not_needed(&setting) {
                self.not_needed.insert(key);
            } else {
                self.losses.extend(Loss::of(setting, place));
            }
        }
    }

    /// For a difference that no one setting makes.
    fn note(&mut self, what: &str) {
        self.losses.extend(Loss::of(what.into(), &Place::Cluster));
    }

    fn take_entry(&mut self, mut settings: Settings) -> Parsed<()> {
        let (kind, name) = settings.remove(0);
        match (kind.to_lowercase().as_str(), is(&name, "DEFAULT")) {
            ("nodename", true) => self.node_defaults.extend(settings),
            ("nodename", false) => self.add_nodes(&name, [self.node_defaults.clone(), settings].concat())?,
            ("partitionname", true) => self.partition_defaults.extend(settings),
            ("partitionname", false) => {
                self.add_partition(name, [self.partition_defaults.clone(), settings].concat())?
            }
            ("nodeset", _) => self.add_node_set(name, settings)?,
            _ => self.losses.extend(Loss::of(kind, &Place::Nodes(hosts(&name)?))),
        }
        Ok(())
    }

    fn read_others(&mut self, dir: &Path) -> Parsed<()> {
        let [gres, cgroup, plugstack] = ["gres.conf", "cgroup.conf", "plugstack.conf"].map(|name| dir.join(name));
        if gres.exists() {
            each_line(&file::read(&gres)?, |settings| self.take_devices(settings))?;
        }
        match dir.join("topology.conf") {
            _ if !self.has_switches => {}
            topology if topology.exists() => each_line(&file::read(&topology)?, |settings| self.take_switch(settings))?,
            _ => self.note("topology.conf is not beside it"),
        }
        if cgroup.exists() {
            self.config.enforce.clear();
            each_line(&file::read(&cgroup)?, |settings| self.take_constraints(settings))?;
        } else {
            // It may only have been left behind, and enforcing too much is the mistake that gets noticed.
            self.note("cgroup.conf is not beside it");
        }
        let names_a_plugin = |text: String| text.lines().any(|line| line.trim().starts_with(['r', 'o']));
        if std::fs::read_to_string(plugstack).is_ok_and(names_a_plugin) {
            self.note("plugstack.conf");
        }
        Ok(())
    }

    fn take_switch(&mut self, settings: Settings) -> Parsed<()> {
        let mut switch = SwitchConfig::default();
        let left = unused(settings, |key, value| {
            match key {
                "switchname" => switch.name = value.into(),
                "nodes" => switch.nodes = Some(Hosts::checked(hosts(value)?)?),
                "switches" => switch.switches = Some(Hosts::checked(hosts(value)?)?),
                // Slurm does not use it either.
                _ => return Ok(key == "linkspeed"),
            }
            Ok(true)
        })?;
        // Slurm passes over nodes that slurm.conf lacks.
        let known = BTreeSet::from_iter(self.config.nodes.iter().flat_map(|node| &node.names.0));
        for nodes in switch.nodes.iter_mut() {
            nodes.0.retain(|name| known.contains(name));
        }
        self.leave_out(left, &Place::Cluster);
        self.config.switches.push(switch);
        Ok(())
    }

    fn take_constraints(&mut self, settings: Settings) -> Parsed<()> {
        let names = [
            ("constraincores", Enforced::Cpus),
            ("constrainramspace", Enforced::Memory),
            ("constraindevices", Enforced::Gpus),
        ];
        let left = unused(settings, |key, value| {
            let Ok(limit) = one_of(key, &names) else {
                return Ok(false);
            };
            self.config.enforce.extend(yes_or_no(value)?.then_some(limit));
            Ok(true)
        })?;
        self.leave_out(left, &Place::Cluster);
        Ok(())
    }
}
