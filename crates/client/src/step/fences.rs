//! MPI fences: gathers each node's data, and gives the whole to every node.
//!
//! The whole grows with the number of nodes. So in a wide step, most nodes fetch it from a parent in a tree.

use std::collections::HashMap;
use std::sync::Arc;

use bstr::BString;
use muster_proto::client::{Purpose, StepCredential};
use muster_proto::relay::{self, FAN_OUT};
use muster_proto::tasks::{Dialect, Fence, MpiIn, ToNode};

/// Less than this costs no more to send than to say where it is.
const MIN_RELAYED_BYTES: usize = 256;

pub(super) struct Fences {
    /// For each node, its step and its place in that.
    nodes: Vec<(Arc<StepCredential>, usize)>,
    next: u64,
    /// The fences being relayed, each with how many nodes have yet to confirm it.
    in_transit: HashMap<u64, (usize, Dialect, BString)>,
}

impl Fences {
    pub(super) fn new(nodes: Vec<(Arc<StepCredential>, usize)>) -> Self {
        Self {
            nodes,
            next: 0,
            in_transit: HashMap::new(),
        }
    }

    /// A message for each node.
    pub(super) fn spread(&mut self, dialect: Dialect, data: BString) -> Vec<ToNode> {
        let count = self.nodes.len();
        let number = self.next;
        if count <= FAN_OUT || self.nodes.iter().any(|(credential, _)| !credential.relays) {
            return vec![ToNode::Mpi(MpiIn::Fence(dialect, data)); count];
        }
        let is_relayed = data.len() >= MIN_RELAYED_BYTES;
        let fence = |node| match relay::parent(node)
            .filter(|_| is_relayed)
            .map(|parent| &self.nodes[parent])
        {
            Some((credential, part)) => Fence::AtParent(super::target(credential, *part, Purpose::Fence(number))),
            None => Fence::Here(data.clone()),
        };
        let messages = (0..count)
            .map(|node| ToNode::Fence(number, dialect, fence(node)))
            .collect();
        if is_relayed {
            self.in_transit.insert(number, (count - FAN_OUT, dialect, data));
        }
        self.next += 1;
        messages
    }

    /// Returns the fence itself for a node whose parent has failed it.
    pub(super) fn relayed(&mut self, number: u64, has_it: bool) -> Option<ToNode> {
        let (unheard, dialect, data) = self.in_transit.get_mut(&number)?;
        let message = (!has_it).then(|| ToNode::Fence(number, *dialect, Fence::Here(data.clone())));
        *unheard -= 1;
        if *unheard == 0 {
            self.in_transit.remove(&number);
        }
        message
    }
}
