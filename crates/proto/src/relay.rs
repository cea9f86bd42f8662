//! The tree of a wide step's nodes, through which its launch spreads and its streams pass.
//!
//! Most of a launch describes all of the step's nodes, so to send it to each would cost the server the square of their
//! number. Each gets its own small order from the server, with that part's digest, and fetches the part from its
//! parent. So no node has to believe another, and orders still come in the order in which they were given.

use std::io;
use std::sync::Arc;

use bstr::BString;
use muster_model::{Control, Digest, Job, Step, StepKey};
use serde::{Deserialize, Serialize};

use crate::client::{AgentAddress, SupervisorRequest, Ticket};
use crate::launch::{Launch, NodeSettings, Work};

pub const FAN_OUT: usize = 16;

/// The fields of a [`Launch`] that are the same on every node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedLaunch {
    pub job: Job,
    pub components: Vec<Job>,
    pub step: Step,
    pub work: Work,
    pub ticket: Ticket,
    pub clock: Control,
}

impl SharedLaunch {
    /// `place` is among the step's parts.
    pub fn for_part(self, place: usize, site: NodeSettings) -> io::Result<Launch> {
        let Self {
            job,
            components,
            step,
            work,
            ticket,
            clock,
        } = self;
        let part = step.parts.get(place).ok_or(io::ErrorKind::InvalidData)?.clone();
        Ok(Launch {
            job,
            components,
            step,
            part,
            work,
            ticket,
            clock,
            site,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RelayedLaunch {
    pub step: StepKey,
    /// Among the step's parts.
    pub place: usize,
    pub site: NodeSettings,
    pub ticket: Ticket,
    pub has_children: bool,
    /// The source of the frame with the [`SharedLaunch`].
    pub source: Source,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Source {
    Here(Arc<BString>),
    Parent {
        node: String,
        address: String,
        digest: Digest,
    },
}

/// The way to a supervisor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    /// The agents to go through, in order.
    pub via: Vec<AgentAddress>,
    pub to: AgentAddress,
    pub visit: SupervisorRequest,
}

/// None for the first few, whose parent is the source itself.
pub fn parent(place: usize) -> Option<usize> {
    (place / FAN_OUT).checked_sub(1)
}

/// From the top of the tree down.
pub fn ancestors(place: usize) -> Vec<usize> {
    let mut ancestors = Vec::from_iter(std::iter::successors(parent(place), |&place| parent(place)));
    ancestors.reverse();
    ancestors
}

pub fn has_children(place: usize, nodes: usize) -> bool {
    (place + 1) * FAN_OUT < nodes
}
