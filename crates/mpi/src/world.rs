//! Which ranks are where.

use std::fmt::Write;

use muster_model::{Job, Step};

#[derive(Clone, Debug)]
pub struct World {
    /// The same on all its nodes, and different from any other step's.
    pub name: String,
    pub nodes: Vec<(String, Vec<u32>)>,
    /// This node's place in `nodes`.
    pub own: usize,
}

impl World {
    pub fn name_of(job: &Job, step: &Step) -> String {
        format!("muster.{}.{:x}", job.family(), step.key.0)
    }

    pub fn size(&self) -> u32 {
        self.nodes.iter().map(|(_, ranks)| ranks.len() as u32).sum()
    }

    pub fn local_ranks(&self) -> &[u32] {
        &self.nodes[self.own].1
    }

    /// Each rank's node, in order of rank.
    pub(crate) fn node_of_each_rank(&self) -> Vec<usize> {
        let mut placed: Vec<_> = self
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(node, (_, ranks))| ranks.iter().map(move |&rank| (rank, node)))
            .collect();
        placed.sort_unstable();
        placed.into_iter().map(|(_, node)| node).collect()
    }

    /// The layout as MPICH reads it: blocks of (first node, node count, ranks on each).
    pub(crate) fn process_mapping(&self) -> String {
        let nodes = self.node_of_each_rank();
        let runs: Vec<_> = nodes.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
        let mut mapping = String::from("(vector");
        for block in runs.chunk_by(|a, b| a.0 + 1 == b.0 && a.1 == b.1) {
            let _ = write!(mapping, ",({},{},{})", block[0].0, block.len(), block[0].1);
        }
        mapping + ")"
    }
}

#[cfg(test)]
pub(crate) fn world(ranks: &[&[u32]], own: usize) -> World {
    let nodes = ranks
        .iter()
        .enumerate()
        .map(|(node, ranks)| (format!("n{node}"), ranks.to_vec()))
        .collect();
    World {
        name: "w".into(),
        nodes,
        own,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_block_cyclic_and_uneven_layouts() {
        assert_eq!(world(&[&[0, 1], &[2, 3]], 0).process_mapping(), "(vector,(0,2,2))");
        assert_eq!(
            world(&[&[0, 2], &[1, 3]], 0).process_mapping(),
            "(vector,(0,2,1),(0,2,1))"
        );
        assert_eq!(
            world(&[&[0, 1, 2], &[3, 4]], 0).process_mapping(),
            "(vector,(0,1,3),(1,1,2))"
        );
    }
}
