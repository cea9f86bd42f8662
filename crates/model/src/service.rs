//! Whether a node is in service, and every way in which that changes.
//!
//! A node can be drained, down, or both. A drained node keeps its jobs, and a down one has lost them. Neither takes
//! new ones.
//!
//! | State | Entered by | Left by |
//! |---|---|---|
//! | Drained for a [failed check](DrainCause::FailedCheck) | Its agent's report | Passing its checks, or an administrator |
//! | Drained for a [fault](DrainCause::Fault) | Its agent's report | An administrator |
//! | Drained by an [administrator](DrainCause::Administrator) | `scontrol update` | An administrator |
//! | Down, given up | A timeout, or revocation | Joining again, or an administrator |
//! | Down, by an administrator | `scontrol update` | An administrator |

use crate::{NodeChange, NodeReason, NodeRecord, Timestamp};

const MAX_REASON_CHARS: usize = 1000;
/// The only failed check in format 2, which had no mark for one.
const FORMAT_2_FAILED_CHECK: &str = "The disk of its state folder is full";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainCause {
    FailedCheck,
    Fault,
    Administrator,
}

/// The texts are the reasons that `sinfo -R` shows.
#[derive(Clone, Debug)]
pub enum ServiceEvent {
    Joined,
    PassedChecks,
    FailedCheck(String),
    Fault(String),
    GivenUp(String),
    Changed { change: NodeChange, by: String },
}

impl NodeRecord {
    pub fn drain_cause(&self) -> Option<DrainCause> {
        let drain = self.drain.as_ref()?;
        Some(if drain.by.is_some() {
            DrainCause::Administrator
        } else if self.awaits_recovery || drain.reason == FORMAT_2_FAILED_CHECK {
            DrainCause::FailedCheck
        } else {
            DrainCause::Fault
        })
    }

    /// Returns false if the event means nothing in the node's present state.
    pub fn apply(&mut self, at: Timestamp, event: ServiceEvent) -> bool {
        let automatic = |reason: String| NodeReason {
            reason: reason.chars().take(MAX_REASON_CHARS).collect(),
            by: None,
            at,
        };
        match (event, self.drain_cause()) {
            (ServiceEvent::Joined, _) => return self.down.take_if(|down| down.by.is_none()).is_some(),
            (ServiceEvent::PassedChecks, Some(DrainCause::FailedCheck)) => self.undrain(),
            (ServiceEvent::FailedCheck(reason), None) => self.drain_for(DrainCause::FailedCheck, automatic(reason)),
            // A drain that would lift itself gives way to one that will not.
            (ServiceEvent::Fault(reason), None | Some(DrainCause::FailedCheck)) => {
                self.drain_for(DrainCause::Fault, automatic(reason))
            }
            (ServiceEvent::GivenUp(reason), _) if self.down.is_none() => self.down = Some(automatic(reason)),
            (ServiceEvent::Changed { change, by }, _) => self.obey(change, by, at),
            _ => return false,
        }
        true
    }

    fn obey(&mut self, change: NodeChange, administrator: String, at: Timestamp) {
        let by = Some(administrator);
        match change {
            NodeChange::Drain(reason) => self.drain_for(DrainCause::Administrator, NodeReason { reason, by, at }),
            NodeChange::Down(reason) => self.down = Some(NodeReason { reason, by, at }),
            NodeChange::Undrain => self.undrain(),
            NodeChange::Resume => {
                self.undrain();
                self.down = None;
            }
        }
    }

    fn drain_for(&mut self, cause: DrainCause, reason: NodeReason) {
        self.drain = Some(reason);
        self.awaits_recovery = cause == DrainCause::FailedCheck;
    }

    fn undrain(&mut self) {
        self.drain = None;
        self.awaits_recovery = false;
    }
}

#[cfg(test)]
mod tests {
    use super::ServiceEvent::*;
    use super::*;

    fn after(events: impl IntoIterator<Item = ServiceEvent>) -> NodeRecord {
        let mut node = NodeRecord::default();
        for event in events {
            node.apply(Timestamp(0), event);
        }
        node
    }

    fn by_root(change: NodeChange) -> ServiceEvent {
        Changed {
            change,
            by: "root".into(),
        }
    }

    #[test]
    fn only_a_drain_for_a_failed_check_lifts_itself() {
        let check = || FailedCheck("full".into());
        let fault = || Fault("prolog".into());
        let repair = || by_root(NodeChange::Drain("repair".into()));
        assert_eq!(after([check(), PassedChecks]).drain_cause(), None);
        assert_eq!(
            after([check(), fault(), PassedChecks]).drain_cause(),
            Some(DrainCause::Fault)
        );
        assert_eq!(
            after([fault(), check(), PassedChecks]).drain_cause(),
            Some(DrainCause::Fault)
        );
        assert_eq!(
            after([check(), repair(), fault(), PassedChecks]).drain_cause(),
            Some(DrainCause::Administrator)
        );
        assert_eq!(after([fault(), by_root(NodeChange::Resume)]), NodeRecord::default());
    }

    #[test]
    fn joining_brings_back_a_node_that_was_given_up_but_not_one_that_was_set_down() {
        let timeout = || GivenUp("Not responding".into());
        assert!(after([timeout(), Joined]).down.is_none());
        assert!(
            after([by_root(NodeChange::Down("repair".into())), timeout(), Joined])
                .down
                .is_some()
        );
    }
}
