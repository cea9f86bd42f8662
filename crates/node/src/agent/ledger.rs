//! What an agent knows of its steps, and so what it starts and what it tells the server. There is no I/O here.
//!
//! A step stays in the ledger from its launch until the server has stored its report. That is what keeps an order
//! that is repeated from starting it twice, and a notice that is lost from losing its exit status.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use muster_model::{Fault, FaultKind, Inventory, StepKey, StepReport};

/// `S` is whatever reaches a live step's supervisor.
pub(super) struct Ledger<S> {
    node: String,
    steps: BTreeMap<StepKey, Slot<S>>,
    /// The highest that a server has shown.
    epoch: u64,
}

enum Slot<S> {
    Live(S),
    Ended(Box<StepReport>),
}

/// What a supervisor that has gone has left behind.
#[derive(Clone, Debug)]
pub(super) enum SupervisorExit {
    NeverStarted,
    /// The step's tasks were started, and how they ended is not known.
    Died,
    Ended(Box<StepReport>),
}

impl SupervisorExit {
    pub(super) fn into_report(self, node: &str) -> Box<StepReport> {
        let (reason, is_before_start) = match self {
            Self::NeverStarted => ("its supervisor died before it had started anything", true),
            Self::Died => ("its supervisor died", false),
            Self::Ended(report) => return report,
        };
        StepReport::faulted(
            node,
            Fault {
                kind: FaultKind::SupervisorDied,
                reason: reason.into(),
                is_before_start,
            },
        )
        .into()
    }
}

impl<S> Ledger<S> {
    pub(super) fn new(node: &str) -> Self {
        Self {
            node: node.into(),
            steps: BTreeMap::new(),
            epoch: 0,
        }
    }

    /// False for a leader whose successor has been seen.
    pub(super) fn follows(&mut self, epoch: u64) -> bool {
        self.epoch = self.epoch.max(epoch);
        self.epoch == epoch
    }

    pub(super) fn inventory(&self) -> Inventory {
        let mut inventory = Inventory::default();
        for (&step, slot) in &self.steps {
            match slot {
                Slot::Live(_) => inventory.running.push(step),
                Slot::Ended(report) => inventory.ended.push((step, StepReport::clone(report))),
            }
        }
        inventory
    }

    /// Takes in a step that is to be started, or is found running. False if it has been here before.
    pub(super) fn open(&mut self, step: StepKey, supervisor: S) -> bool {
        let Entry::Vacant(place) = self.steps.entry(step) else {
            return false;
        };
        place.insert(Slot::Live(supervisor));
        true
    }

    pub(super) fn supervisor(&mut self, step: StepKey) -> Option<&mut S> {
        if let Slot::Live(supervisor) = self.steps.get_mut(&step)? {
            Some(supervisor)
        } else {
            None
        }
    }

    pub(super) fn has_ended(&self, step: StepKey) -> bool {
        matches!(self.steps.get(&step), Some(Slot::Ended(_)))
    }

    /// Returns the report for the server. If there is none, the agent is to remove the step's files and join again:
    /// the server then misses the step in the inventory, and sends it once more.
    pub(super) fn settle(&mut self, step: StepKey, supervisor_exit: SupervisorExit) -> Option<Box<StepReport>> {
        self.steps.remove(&step);
        let report = match supervisor_exit {
            SupervisorExit::NeverStarted => return None,
            supervisor_exit => supervisor_exit.into_report(&self.node),
        };
        self.steps.insert(step, Slot::Ended(report.clone()));
        Some(report)
    }

    /// Returns whether the step's files are to be removed.
    pub(super) fn forget(&mut self, step: StepKey) -> bool {
        self.has_ended(step) && self.steps.remove(&step).is_some()
    }
}
