//! Works out why a job could not run in a partition even if the partition were empty.

use muster_model::{GpusPer, Memory, SHARDS, Unsatisfiable};

use super::select::NodeSelector;
use crate::nodes::node::Node;

impl NodeSelector<'_> {
    pub(crate) fn unsatisfiable(&self) -> Option<Unsatisfiable> {
        match self.place(&self.nodes.capacities, &|index| self.nodes.all[index].whole()) {
            Some(_) => None,
            None => self.memory_over_rule().or_else(|| Some(self.explain())),
        }
    }

    /// A job that has whole nodes takes no one else's memory, and one that takes the default has what the site chose.
    pub(crate) fn memory_over_rule(&self) -> Option<Unsatisfiable> {
        let most_mb = self
            .partition
            .view
            .max_memory_per_cpu_mb
            .filter(|_| !self.exclusive && self.shape.memory.is_some())?;
        let each = |total: u32| total.div_ceil(self.shape.least_nodes());
        let node_mb = self.partition.leanest.memory_mb;
        let cpus = each(self.shape.least_cpus());
        let asked_mb = self.memory.on_node(cpus, each(self.shape.least_gpus()), node_mb);
        (asked_mb > most_mb.saturating_mul(cpus.into())).then_some(Unsatisfiable::MemoryPerCpu {
            asked_mb,
            cpus,
            most_mb,
        })
    }

    fn explain(&self) -> Unsatisfiable {
        let shape = self.shape;
        let members: Vec<_> = self
            .partition
            .members
            .iter()
            .map(|&index| &self.nodes.all[index])
            .filter(|node| node.hardware.cpus() > 0)
            .collect();
        if members.is_empty() {
            return Unsatisfiable::NoNodes;
        }
        for name in &shape.required_nodes {
            match members.iter().find(|node| node.name() == name) {
                None => return Unsatisfiable::NodeOutside(name.clone()),
                Some(_) if shape.excluded_nodes.contains(name) => return Unsatisfiable::NodeExcluded(name.clone()),
                Some(node) if !self.admits(node) => return Unsatisfiable::NodeLacksFeatures(name.clone()),
                Some(node) if self.room(node, node.whole()) == 0 => return self.too_small(&[node]),
                Some(_) => {}
            }
        }
        let admitted: Vec<_> = members.iter().copied().filter(|node| self.admits(node)).collect();
        let mut rooms: Vec<_> = admitted
            .iter()
            .map(|node| self.room(node, node.whole()))
            .filter(|&room| room > 0)
            .collect();
        let asked = shape.least_nodes();
        if rooms.is_empty() && !admitted.is_empty() {
            return self.too_small(&admitted);
        }
        if (rooms.len() as u32) < asked {
            return Unsatisfiable::Nodes {
                asked,
                usable: rooms.len() as u32,
                narrowed: rooms.len() < members.len(),
            };
        }
        let Some(range) = self.node_range() else {
            let max = self
                .partition
                .view
                .max_nodes
                .into_iter()
                .chain(shape.nodes.map(|nodes| nodes.max))
                .min();
            return Unsatisfiable::NodeLimit {
                asked,
                max: max.unwrap_or(0),
            };
        };
        rooms.sort_unstable_by(|a, b| b.cmp(a));
        rooms.truncate(range.max as usize);
        let room = rooms.iter().fold(0u32, |sum, &room| sum.saturating_add(room));
        match shape.tasks {
            Some(asked) if asked > room => Unsatisfiable::Tasks {
                asked,
                room,
                nodes: rooms.len() as u32,
            },
            _ => match shape.gpus.clone().filter(|gpus| gpus.per == GpusPer::Job) {
                Some(asked) => {
                    let mut counts: Vec<_> = admitted
                        .iter()
                        .map(|node| self.suitable_gpus(node, node.whole()).count_ones())
                        .collect();
                    counts.sort_unstable();
                    Unsatisfiable::Gpus {
                        asked,
                        most: counts.iter().rev().take(range.max as usize).sum(),
                    }
                }
                None => Unsatisfiable::Features,
            },
        }
    }

    /// None of these nodes holds the least that the job puts on one.
    fn too_small(&self, nodes: &[&Node]) -> Unsatisfiable {
        let shape = self.shape;
        let most_gpus = nodes
            .iter()
            .map(|node| self.suitable_gpus(node, node.whole()).count_ones())
            .max()
            .unwrap_or(0);
        let gpus = shape.gpus.as_ref().map_or(0, |gpus| {
            if gpus.per == GpusPer::Job {
                1
            } else {
                gpus.total(1, shape.tasks_per_node.unwrap_or(1))
            }
        });
        if let Some(asked) = shape.gpus.clone().filter(|_| gpus > most_gpus) {
            return Unsatisfiable::Gpus { asked, most: most_gpus };
        }
        if !nodes.iter().any(|node| self.has_sockets(node)) {
            return Unsatisfiable::Sockets {
                sockets: shape.sockets.unwrap_or(1),
                cores_per_socket: shape.cores_per_socket.unwrap_or(1),
            };
        }
        let shortages: Option<Vec<_>> = nodes
            .iter()
            .map(|node| self.short_resource(node, node.whole()))
            .collect();
        if let Some(&[(name, asked), ..]) = shortages.as_deref() {
            let counts = nodes
                .iter()
                .flat_map(|node| node.resources())
                .filter(|(resource, _)| *resource == name);
            // A job's shards are all of one GPU.
            let sharded = nodes.iter().filter(|node| name == SHARDS && node.has_shards());
            let of_one_gpu = sharded.map(|node| u64::from(node.whole.shards[0])).max();
            return Unsatisfiable::Resource {
                name: name.clone(),
                asked: *asked,
                most: of_one_gpu.or(counts.map(|(_, &count)| count).max()).unwrap_or(0),
            };
        }
        let largest_mb = nodes.iter().map(|node| node.hardware.disk_mb).max().unwrap_or(0);
        if let Some(asked_mb) = shape.disk_mb.filter(|&asked_mb| asked_mb > largest_mb) {
            return Unsatisfiable::Disk { asked_mb, largest_mb };
        }
        let usable_cpus = |node: &Node| {
            let (threads, used_threads) = node.threads(shape.threads_per_core);
            node.hardware.cpus() / threads * used_threads
        };
        let for_gpus = shape
            .gpus
            .as_ref()
            .and_then(|gpus| gpus.cpus_per_gpu)
            .map(|each| each.saturating_mul(gpus));
        let tasks = nodes
            .first()
            .and_then(|node| self.tasks_together(node))
            .filter(|_| !shape.overcommit)
            .unwrap_or(1);
        let (tasks, cpus_per_task) = match shape.min_cpus_per_node.max(for_gpus) {
            Some(floor) if floor > tasks.saturating_mul(shape.task_cpus()) => (1, floor),
            _ => (tasks, shape.task_cpus()),
        };
        let cpus = tasks.saturating_mul(cpus_per_task);
        let wide_enough = nodes.iter().filter(|node| usable_cpus(node) >= cpus);
        match wide_enough.map(|node| node.whole().memory_mb).max() {
            Some(largest_mb) => Unsatisfiable::MemoryOnNode {
                asked_mb: self.memory.on_node(cpus, gpus, largest_mb),
                cpus: matches!(self.memory, Memory::PerCpu(_)).then_some(cpus),
                largest_mb,
            },
            None => {
                let largest = nodes.iter().map(|node| usable_cpus(node)).max().unwrap_or(0);
                Unsatisfiable::CpusOnNode {
                    tasks,
                    cpus_per_task,
                    largest,
                }
            }
        }
    }
}
