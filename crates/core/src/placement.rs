//! Chooses a job's nodes, and how much it takes of each.

use std::cmp::Reverse;

use muster_model::*;

use crate::nodes::{Free, Group, Node, NodeIndex, Nodes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub node: NodeIndex,
    pub amount: Free,
}

/// A node with room for at least one task. `place` is its position in the order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Candidate {
    pub place: usize,
    pub room: u32,
}

/// One job in one partition.
pub(crate) struct Fitting<'a> {
    pub nodes: &'a Nodes,
    pub partition: &'a Group,
    pub shape: &'a Shape,
    pub memory: Memory,
}

impl Fitting<'_> {
    /// Finds room in what `free` says that each node has.
    pub(crate) fn place(&self, free: &dyn Fn(NodeIndex) -> Free) -> Option<Vec<Claim>> {
        match self.shape.constraint.as_ref().map_or(&[][..], |constraint| &constraint.alike) {
            [] => self.place_alike(free, None),
            alike => alike.iter().find_map(|test| self.place_alike(free, Some(test))),
        }
    }

    fn place_alike(&self, free: &dyn Fn(NodeIndex) -> Free, alike: Option<&FeatureTest>) -> Option<Vec<Claim>> {
        let shape = self.shape;
        let candidates = self.partition.members.iter().enumerate().filter_map(|(place, &index)| {
            let node = &self.nodes.all[index];
            let room = self.room(node, free(index));
            let suits = room > 0 && self.admits(node) && alike.is_none_or(|test| test.passes(node.features()));
            suits.then_some(Candidate { place, room })
        });
        let (tasks, range) = (shape.tasks.unwrap_or(0), self.node_range()?);

        // Most jobs fit on one node, and then the first that has room will do.
        if range.min == 1 && shape.nodes.is_none_or(|nodes| nodes.max == 1) && !self.has_forced_nodes() {
            match candidates.clone().find(|candidate| candidate.room >= tasks) {
                Some(candidate) => return Some(self.claims(&[candidate])),
                None if range.max == 1 => return None,
                None => {}
            }
        }
        let mut others: Vec<_> = candidates.collect();
        let forced = self.take_forced(&mut others)?;
        let count = match shape.nodes {
            Some(_) => range.max.min((forced.len() + others.len()) as u32),
            None => fewest_nodes(&forced, &others, tasks)?.max(range.min),
        };
        if !(range.min..=range.max).contains(&count) {
            return None;
        }
        choose(forced, others, count, tasks).map(|chosen| self.claims(&chosen))
    }

    pub(crate) fn node_range(&self) -> Option<NodeCount> {
        let shape = self.shape;
        let min = shape.least_nodes();
        let by_tasks = shape.tasks.unwrap_or(if shape.nodes.is_some() { u32::MAX } else { min });
        let max = shape.nodes.map_or(u32::MAX, |nodes| nodes.max).min(by_tasks.max(min));
        let max = max.min(self.partition.view.max_nodes.unwrap_or(u32::MAX));
        (min <= max).then_some(NodeCount { min, max })
    }

    pub(crate) fn admits(&self, node: &Node) -> bool {
        let mut every = self.shape.constraint.iter().flat_map(|constraint| &constraint.every);
        !self.shape.excluded_nodes.iter().any(|name| name == node.name())
            && every.all(|test| test.passes(node.features()))
    }

    /// The tasks that must all go on one node, wherever it is.
    pub(crate) fn tasks_together(&self, node: &Node) -> Option<u32> {
        let shape = self.shape;
        let placed = shape
            .tasks_on_required
            .as_ref()
            .and_then(|counts| counts.get(shape.required_nodes.iter().position(|name| name == node.name())?).copied());
        placed.or(shape.tasks_per_node.map(|each| each.min(shape.tasks.unwrap_or(each))))
    }

    /// How many of the job's tasks the node can take.
    pub(crate) fn room(&self, node: &Node, free: Free) -> u32 {
        let shape = self.shape;
        if free.cpus == 0 || (shape.exclusive && free.cpus < node.hardware.cpus()) {
            return 0;
        }
        let cpus = match self.memory {
            Memory::PerCpu(mb) => {
                free.memory_mb.checked_div(mb).map_or(free.cpus, |by_memory| by_memory.min(free.cpus.into()) as u32)
            }
            memory if memory.on_node(0, node.hardware.memory_mb) > free.memory_mb => 0,
            _ => free.cpus,
        };
        let fit = match cpus / shape.task_cpus() {
            _ if cpus < shape.min_cpus_per_node.unwrap_or(0) => 0,
            1.. if shape.overcommit => u32::MAX,
            fit => fit,
        };
        self.tasks_together(node).map_or(fit, |together| if fit >= together { together } else { 0 })
    }

    fn node_at(&self, candidate: &Candidate) -> &Node {
        &self.nodes.all[self.partition.members[candidate.place]]
    }

    fn counted_features(&self) -> &[(FeatureTest, u32)] {
        self.shape.constraint.as_ref().map_or(&[], |constraint| &constraint.counted)
    }

    fn has_forced_nodes(&self) -> bool {
        !self.shape.required_nodes.is_empty() || !self.counted_features().is_empty()
    }

    /// Takes out the nodes that the job names, and those that its feature counts call for.
    fn take_forced(&self, others: &mut Vec<Candidate>) -> Option<Vec<Candidate>> {
        let required = &self.shape.required_nodes;
        let mut forced: Vec<_> = others
            .extract_if(.., |candidate| required.iter().any(|name| name == self.node_at(candidate).name()))
            .collect();
        if forced.len() < required.len() {
            return None;
        }
        for (test, count) in self.counted_features() {
            let passes = |candidate: &Candidate| test.passes(self.node_at(candidate).features());
            for _ in forced.iter().filter(|candidate| passes(candidate)).count() as u32..*count {
                forced.push(others.remove(others.iter().position(passes)?));
            }
        }
        Some(forced)
    }

    /// Every node gets one task, and the rest fill the nodes in order.
    fn claims(&self, chosen: &[Candidate]) -> Vec<Claim> {
        let shape = self.shape;
        let mut unplaced = shape.tasks.unwrap_or(0).saturating_sub(chosen.len() as u32);
        let claim = |candidate: &Candidate| {
            let node = self.node_at(candidate);
            let extra = unplaced.min(candidate.room - 1);
            unplaced -= extra;
            let tasks = if shape.overcommit { 1 } else { self.tasks_together(node).unwrap_or(1 + extra) };
            let whole = node.whole();
            let cpus = match shape.exclusive {
                true => whole.cpus,
                false => (tasks * shape.task_cpus()).max(shape.min_cpus_per_node.unwrap_or(0)),
            };
            let memory_mb = self.memory.on_node(cpus, whole.memory_mb).min(whole.memory_mb);
            Claim { node: self.partition.members[candidate.place], amount: Free { cpus, memory_mb } }
        };
        chosen.iter().map(claim).collect()
    }
}

pub(crate) fn total_room<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> u32 {
    candidates.into_iter().fold(0, |sum, candidate| sum.saturating_add(candidate.room))
}

fn fewest_nodes(forced: &[Candidate], others: &[Candidate], tasks: u32) -> Option<u32> {
    let mut rooms: Vec<_> = others.iter().map(|candidate| candidate.room).collect();
    rooms.sort_unstable();
    let (mut count, mut room) = (forced.len() as u32, total_room(forced));
    while room < tasks {
        room = room.saturating_add(rooms.pop()?);
        count += 1;
    }
    Some(count)
}

/// Makes up `count` nodes that hold `tasks`: the first in order if they will do, and else the roomiest.
pub(crate) fn choose(
    mut chosen: Vec<Candidate>,
    mut others: Vec<Candidate>,
    count: u32,
    tasks: u32,
) -> Option<Vec<Candidate>> {
    let more = (count as usize).checked_sub(chosen.len()).filter(|&more| more <= others.len())?;
    if total_room(chosen.iter().chain(&others[..more])) < tasks {
        others.sort_by_key(|candidate| Reverse(candidate.room));
    }
    chosen.extend(&others[..more]);
    chosen.sort_unstable();
    (total_room(&chosen) >= tasks).then_some(chosen)
}
