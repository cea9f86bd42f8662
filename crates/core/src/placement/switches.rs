//! Keeps a job's nodes near each other: under the lowest switch that has room, and there under the fewest leaves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::candidates::{Candidate, Capacity, NextCandidate, every_candidate, total_room};
use super::select::NodeSelector;

/// The level of a switch that is not there, and has every node under it.
const ABOVE_ALL: u32 = u32::MAX;

/// The candidates under one leaf switch.
#[derive(Clone, Copy)]
struct Leaf<'a> {
    candidates: &'a [Candidate],
    room: Capacity,
}

/// How far apart some nodes are. Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    level: u32,
    leaves: usize,
}

impl NodeSelector<'_> {
    pub(super) fn spans_switches(&self, chosen: &[Candidate]) -> bool {
        let leaves = &self.partition.leaves;
        !leaves.is_empty()
            && chosen
                .iter()
                .any(|other| leaves[other.place] != leaves[chosen[0].place])
    }

    /// `count` is how many nodes the job would have without regard to switches. Candidates are looked at in growing
    /// batches, so an empty cluster is not gone through for each job.
    pub(super) fn choose_together(&self, next: NextCandidate, count: usize) -> Option<Vec<Candidate>> {
        let widths = &self.partition.switch_widths;
        let ideal = Span {
            level: (widths.iter().position(|&width| width >= count)).map_or(ABOVE_ALL, |level| level as u32),
            leaves: count.div_ceil(widths.first().map_or(1, |&width| width.max(1))),
        };
        let least = if self.takes_most_nodes() { count } else { 1 };
        let mut unseen = every_candidate(next, 1);
        let mut seen = Vec::new();
        loop {
            let batch_end = 2 * seen.len().max(count);
            seen.extend(unseen.by_ref().take(batch_end - seen.len()));
            seen.sort_by_key(|candidate| self.partition.leaves[candidate.place]);
            let best = self.nearest(&seen, least);
            if seen.len() < batch_end || best.as_ref().is_some_and(|(span, _)| *span <= ideal) {
                return best.map(|(_, chosen)| chosen);
            }
        }
    }

    /// The candidates are in the order of their leaves.
    fn nearest(&self, candidates: &[Candidate], least: usize) -> Option<(Span, Vec<Candidate>)> {
        let leaf_of = |candidate: &Candidate| self.partition.leaves[candidate.place];
        let switches = &self.nodes.switches.switches;
        let mut above = BTreeMap::<_, Vec<Leaf>>::new();
        for candidates in candidates.chunk_by(|a, b| leaf_of(a) == leaf_of(b)) {
            let leaf = Leaf {
                candidates,
                room: total_room(candidates),
            };
            if let Some(chosen) = self.choose_under(&[leaf], least) {
                return Some((Span { level: 0, leaves: 1 }, chosen));
            }
            let parents = leaf_of(&candidates[0]).map_or(&[][..], |number| &switches[number].above);
            let parents = parents.iter().map(|&number| (switches[number].level, number));
            for parent in parents.chain([(ABOVE_ALL, 0)]) {
                above.entry(parent).or_default().push(leaf);
            }
        }
        let mut best: Option<(Span, Vec<Candidate>)> = None;
        for ((level, _), leaves) in above {
            if best.as_ref().is_some_and(|(span, _)| span.level < level) {
                break;
            }
            let Some((leaves, chosen)) = self.fewest_leaves(leaves, least) else {
                continue;
            };
            let span = Span { level, leaves };
            if best.as_ref().is_none_or(|(best, _)| span < *best) {
                best = Some((span, chosen));
            }
        }
        best
    }

    /// Takes the roomiest, and to finish the least roomy that will do, which leaves whole leaves for others.
    fn fewest_leaves(&self, mut leaves: Vec<Leaf>, least: usize) -> Option<(usize, Vec<Candidate>)> {
        if !self.could_hold(&leaves, least) {
            return None;
        }
        let is_named = |candidate| self.shape.required_nodes.contains(&self.node_at(candidate).record.name);
        let need = self.need();
        leaves.sort_by_key(|leaf| {
            let room = (leaf.room.gpus.min(need.gpus), leaf.room.tasks);
            Reverse((
                leaf.candidates.iter().any(is_named),
                leaf.candidates.len().min(least),
                room,
            ))
        });
        let most = self.most_switches.map_or(usize::MAX, |most| most as usize);
        let counts = Vec::from_iter(1..=leaves.len().min(most));
        let could = &counts[counts.partition_point(|&count| !self.could_hold(&leaves[..count], least))..];
        let will_do = |count: usize| self.choose_under(&leaves[..count], least).is_some();
        let count = match could {
            [first, ..] if will_do(*first) => *first,
            _ => *could.get(could.partition_point(|&count| !will_do(count)))?,
        };
        let (full, rest) = leaves.split_at(count - 1);
        let mut taken = full.to_vec();
        rest.iter().rev().find_map(|&last| {
            taken.truncate(full.len());
            taken.push(last);
            Some((count, self.choose_under(&taken, least)?))
        })
    }

    fn could_hold(&self, leaves: &[Leaf], least: usize) -> bool {
        let nodes: usize = leaves.iter().map(|leaf| leaf.candidates.len()).sum();
        let room = leaves.iter().fold(Capacity::default(), |sum, leaf| sum.plus(leaf.room));
        nodes >= least && room.holds(self.need())
    }

    fn choose_under(&self, leaves: &[Leaf], least: usize) -> Option<Vec<Candidate>> {
        if !self.could_hold(leaves, least) {
            return None;
        }
        let candidates = leaves.iter().flat_map(|leaf| leaf.candidates).copied().collect();
        self.choose_among(candidates).filter(|chosen| chosen.len() >= least)
    }
}
