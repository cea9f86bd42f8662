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
//! | Drained to [restart](DrainCause::Restart) | An urgent reboot or power-down | That, or an administrator |
//! | Down, given up | A timeout, or revocation | Joining again, or an administrator |
//! | Down, by an administrator | `scontrol update` | An administrator |

use crate::{NodeReason, NodeRecord, Timestamp};

const MAX_REASON_CHARS: usize = 1000;
/// The only failed check in format 2, which had no mark for one.
const FORMAT_2_FAILED_CHECK: &str = "The disk of its state folder is full";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainCause {
    FailedCheck,
    Fault,
    Restart,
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
    Drained {
        reason: String,
        by: String,
    },
    DrainedToRestart {
        reason: String,
        by: String,
    },
    /// The reboot or power-down has happened, or has been called off.
    Restarted,
    SetDown {
        reason: String,
        by: String,
    },
    Undrained,
    Resumed,
}

impl NodeRecord {
    /// Whether a job can be given the node, if its agent is `responding` or not.
    pub fn is_in_service(&self, responding: bool) -> bool {
        let is_reachable = (responding && self.power.is_on()) || self.power.is_asleep();
        is_reachable && self.down.is_none() && self.drain.is_none() && !self.is_rebooting()
    }

    pub fn is_rebooting(&self) -> bool {
        self.reboot.as_ref().is_some_and(|reboot| reboot.issued.is_some())
    }

    /// Whether it would be a fault for the node's agent to be away.
    pub fn should_respond(&self) -> bool {
        self.power.is_on() && !self.is_rebooting()
    }

    pub fn drain_cause(&self) -> Option<DrainCause> {
        let drain = self.drain.as_ref()?;
        Some(if self.is_drained_to_restart {
            DrainCause::Restart
        } else if drain.by.is_some() {
            DrainCause::Administrator
        } else if self.awaits_recovery || drain.reason == FORMAT_2_FAILED_CHECK {
            DrainCause::FailedCheck
        } else {
            DrainCause::Fault
        })
    }

    /// Returns false if the event means nothing in the node's present state.
    pub fn apply(&mut self, at: Timestamp, event: ServiceEvent) -> bool {
        let because = |reason: String, by: Option<String>| NodeReason {
            reason: reason.chars().take(MAX_REASON_CHARS).collect(),
            by,
            at,
        };
        match (event, self.drain_cause()) {
            (ServiceEvent::Joined, _) => return self.down.take_if(|down| down.by.is_none()).is_some(),
            (ServiceEvent::PassedChecks, Some(DrainCause::FailedCheck))
            | (ServiceEvent::Restarted, Some(DrainCause::Restart))
            | (ServiceEvent::Undrained, _) => self.undrain(),
            (ServiceEvent::FailedCheck(reason), None | Some(DrainCause::FailedCheck)) => {
                let reason = because(reason, None);
                if self.drain.as_ref().is_some_and(|drain| drain.reason == reason.reason) {
                    return false;
                }
                self.drain_for(DrainCause::FailedCheck, reason);
            }
            // A drain that would lift itself gives way to one that will not.
            (ServiceEvent::Fault(reason), None | Some(DrainCause::FailedCheck | DrainCause::Restart)) => {
                self.drain_for(DrainCause::Fault, because(reason, None))
            }
            (ServiceEvent::DrainedToRestart { reason, by }, None | Some(DrainCause::FailedCheck)) => {
                self.drain_for(DrainCause::Restart, because(reason, Some(by)))
            }
            (ServiceEvent::Drained { reason, by }, _) => {
                self.drain_for(DrainCause::Administrator, because(reason, Some(by)))
            }
            (ServiceEvent::GivenUp(reason), _) if self.down.is_none() => self.down = Some(because(reason, None)),
            (ServiceEvent::SetDown { reason, by }, _) => self.down = Some(because(reason, Some(by))),
            (ServiceEvent::Resumed, _) => {
                self.undrain();
                self.down = None;
            }
            _ => return false,
        }
        true
    }

    fn drain_for(&mut self, cause: DrainCause, reason: NodeReason) {
        self.drain = Some(reason);
        self.awaits_recovery = cause == DrainCause::FailedCheck;
        self.is_drained_to_restart = cause == DrainCause::Restart;
    }

    fn undrain(&mut self) {
        self.drain = None;
        self.awaits_recovery = false;
        self.is_drained_to_restart = false;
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

    fn repair() -> ServiceEvent {
        Drained {
            reason: "repair".into(),
            by: "root".into(),
        }
    }

    #[test]
    fn a_reboot_lifts_only_its_own_drain() {
        let asap = || DrainedToRestart {
            reason: "kernel".into(),
            by: "root".into(),
        };
        assert_eq!(after([asap(), PassedChecks]).drain_cause(), Some(DrainCause::Restart));
        assert_eq!(after([asap(), Restarted]), NodeRecord::default());
        for events in [[repair(), asap(), Restarted], [asap(), repair(), Restarted]] {
            assert_eq!(after(events).drain_cause(), Some(DrainCause::Administrator));
        }
    }

    #[test]
    fn only_a_drain_for_a_failed_check_lifts_itself() {
        let check = || FailedCheck("full".into());
        let fault = || Fault("prolog".into());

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
        assert_eq!(after([fault(), Resumed]), NodeRecord::default());
    }

    #[test]
    fn joining_brings_back_a_node_that_was_given_up_but_not_one_that_was_set_down() {
        let timeout = || GivenUp("Not responding".into());
        assert!(after([timeout(), Joined]).down.is_none());
        assert!(
            after([
                SetDown {
                    reason: "repair".into(),
                    by: "root".into()
                },
                timeout(),
                Joined
            ])
            .down
            .is_some()
        );
    }
}
