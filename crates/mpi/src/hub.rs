//! Where the nodes of one MPI world meet. It lives in the step's `srun`.

use std::collections::{HashMap, VecDeque};

use bstr::BString;
use muster_wire::tasks::{Dialect, MpiIn, MpiOut};

pub struct Hub {
    /// The ranks of each node.
    nodes: Vec<Vec<u32>>,
    /// What each node has brought to fences that the others have yet to reach. All meet fences in the same order.
    waiting: HashMap<Dialect, Vec<VecDeque<BString>>>,
}

impl Hub {
    pub fn new(nodes: Vec<Vec<u32>>) -> Self {
        Self { nodes, waiting: HashMap::new() }
    }

    /// What to send to which nodes.
    pub fn take(&mut self, from: usize, message: MpiOut) -> Vec<(usize, MpiIn)> {
        match message {
            MpiOut::Fence(dialect, data) => {
                let waiting = self.waiting.entry(dialect).or_insert_with(|| vec![VecDeque::new(); self.nodes.len()]);
                waiting[from].push_back(data);
                if waiting.iter().any(VecDeque::is_empty) {
                    return Vec::new();
                }
                let all = BString::from(bstr::concat(waiting.iter_mut().filter_map(VecDeque::pop_front)));
                (0..self.nodes.len()).map(|node| (node, MpiIn::Fence(dialect, all.clone()))).collect()
            }
            MpiOut::Fetch { id, rank } => match self.nodes.iter().position(|ranks| ranks.contains(&rank)) {
                Some(node) => vec![(node, MpiIn::Fetch { asker: from as u32, id, rank })],
                None => vec![(from, MpiIn::Fetched { id, data: None })],
            },
            MpiOut::Fetched { asker, id, data } if (asker as usize) < self.nodes.len() => {
                vec![(asker as usize, MpiIn::Fetched { id, data })]
            }
            MpiOut::Fetched { .. } | MpiOut::Started | MpiOut::Abort { .. } => Vec::new(),
        }
    }
}
