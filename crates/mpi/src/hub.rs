//! Where the nodes of one MPI world meet. It lives in the step's `srun`.

use std::collections::{HashMap, VecDeque};

use bstr::BString;
use muster_proto::tasks::{Dialect, MpiIn, MpiOut};

pub struct Hub {
    nodes: usize,
    node_of_rank: HashMap<u32, usize>,
    fences: HashMap<Dialect, Fences>,
}

struct Fences {
    /// What each node has brought to fences that the others have yet to reach. All meet fences in the same order.
    brought: Vec<VecDeque<BString>>,
    /// How many nodes have yet to reach the first of them.
    missing: usize,
}

#[derive(Debug)]
pub enum Answer {
    To(usize, MpiIn),
    /// Every node is to have this.
    Fence(Dialect, BString),
}

impl Hub {
    /// Takes the ranks of each node.
    pub fn new(nodes: &[Vec<u32>]) -> Self {
        let placed = nodes
            .iter()
            .enumerate()
            .flat_map(|(node, ranks)| ranks.iter().map(move |&rank| (rank, node)));
        Self {
            nodes: nodes.len(),
            node_of_rank: placed.collect(),
            fences: HashMap::new(),
        }
    }

    pub fn take(&mut self, from: usize, message: MpiOut) -> Option<Answer> {
        match message {
            MpiOut::Fence(dialect, data) => {
                let fresh = || Fences {
                    brought: vec![VecDeque::new(); self.nodes],
                    missing: self.nodes,
                };
                let Fences { brought, missing } = self.fences.entry(dialect).or_insert_with(fresh);
                *missing -= usize::from(brought[from].is_empty());
                brought[from].push_back(data);
                let all = (*missing == 0).then(|| bstr::concat(brought.iter_mut().filter_map(VecDeque::pop_front)))?;
                *missing = brought.iter().filter(|contribution| contribution.is_empty()).count();
                Some(Answer::Fence(dialect, all.into()))
            }
            MpiOut::Fetch { id, rank } => Some(match self.node_of_rank.get(&rank) {
                Some(&node) => Answer::To(
                    node,
                    MpiIn::Fetch {
                        asker: from as u32,
                        id,
                        rank,
                    },
                ),
                None => Answer::To(from, MpiIn::Fetched { id, data: None }),
            }),
            MpiOut::Fetched { asker, id, data } if (asker as usize) < self.nodes => {
                Some(Answer::To(asker as usize, MpiIn::Fetched { id, data }))
            }
            MpiOut::Fetched { .. } | MpiOut::Started | MpiOut::Abort { .. } | MpiOut::Call { .. } => None,
        }
    }
}
