//! What a node's fault means for the node, and for the job that met it.
//!
//! The agent says what kind of fault it is. This decides whether the node leaves service, and whether the job, which
//! goes back to the queue without using up a try, is held there.

use std::collections::{BTreeSet, VecDeque};

use muster_model::{
    Component, Event, Fault, FaultKind, HoldCause, Identity, Job, JobId, NodeFault, ROOT, ServiceEvent, StepReport,
    StopReason, THE_SERVER,
};

use crate::cluster::Cluster;
use crate::index::queue::ResourceRequest;
use crate::nodes::node::NodeIndex;

/// A job is held once it has met so many faults that left their nodes in service, since it is the likelier cause.
const MAX_FAULTS_BEFORE_HOLD: usize = 8;

/// How many users of each kind are listed by [`Cluster::other_users`].
const OTHER_USERS: usize = 4;

/// What tells a node's fault from one user's.
#[derive(Clone, Default)]
pub(crate) struct FaultEvidence {
    /// Users whose failed prolog has drained a node, and who have run no step since.
    prolog_suspects: BTreeSet<u32>,
    /// Some of the users whose steps have run lately.
    recent_users: VecDeque<(u32, String)>,
}

impl FaultEvidence {
    /// An administrator has seen to the nodes, so every user's failures count again.
    pub(crate) fn clear_suspects(&mut self) {
        self.prolog_suspects.clear();
    }
}

impl Cluster {
    /// Takes in what a step's report says of its node's health. `owner` is that of the step's job.
    pub(crate) fn weigh_report(&mut self, node: NodeIndex, owner: &Identity, report: &StepReport) {
        let Some(Fault { kind, reason, .. }) = report.fault.as_deref() else {
            if report.ended.is_some() {
                self.note_clean_run(node, owner);
            }
            return;
        };
        let event = match kind {
            FaultKind::FailedCheck => ServiceEvent::FailedCheck(reason.clone()),
            FaultKind::SupervisorsKeepDying | FaultKind::Unkillable => ServiceEvent::Fault(reason.clone()),
            FaultKind::Prolog if self.blames_node_for_prolog(node, owner.uid) => ServiceEvent::Fault(reason.clone()),
            FaultKind::Prolog | FaultKind::Unsuitable | FaultKind::SupervisorDied => return,
        };
        self.change_service(node, event);
    }

    /// A prolog that fails for one user alone must not let that user drain one node after another. So a user's word
    /// counts once, and again only after one of their steps has run; but two users' failures on a node always count.
    fn blames_node_for_prolog(&mut self, node: NodeIndex, uid: u32) -> bool {
        let is_second_user = self.nodes.all[node]
            .prolog_failed_for
            .replace(uid)
            .is_some_and(|other| other != uid);
        self.fault_evidence.prolog_suspects.insert(uid) || is_second_user
    }

    fn note_clean_run(&mut self, node: NodeIndex, owner: &Identity) {
        self.fault_evidence.prolog_suspects.remove(&owner.uid);
        if self.nodes.all[node].prolog_failed_for.is_some() {
            self.nodes.all[node].prolog_failed_for = None;
        }
        let recent_users = &mut self.fault_evidence.recent_users;
        if owner.uid != 0 && recent_users.iter().all(|(uid, _)| *uid != owner.uid) {
            recent_users.push_front((owner.uid, owner.user.clone()));
            recent_users.truncate(OTHER_USERS);
        }
    }

    pub fn recent_users(&self) -> Vec<u32> {
        self.fault_evidence.recent_users.iter().map(|(uid, _)| *uid).collect()
    }

    /// Users whom a healthy node knows, by which its agent tells a failed directory service from one unknown user.
    pub fn other_users(&self, owner: &Identity) -> Vec<String> {
        let listed = self
            .account_tree
            .users
            .keys()
            .filter(|name| *name != ROOT)
            .take(OTHER_USERS);
        self.fault_evidence
            .recent_users
            .iter()
            .map(|(_, name)| name)
            .chain(listed)
            .filter(|name| **name != owner.user)
            .cloned()
            .collect()
    }

    /// The fault for which a job stops. It may have been another component that met it.
    pub(crate) fn fault_behind<'a>(&'a self, job: &'a Job, why: &StopReason) -> Option<&'a NodeFault> {
        let (StopReason::NodeFailure { node } | StopReason::Prolog { node }) = why else {
            return None;
        };
        let components = job
            .component
            .into_iter()
            .flat_map(Component::ids)
            .filter_map(|id| self.jobs.get(&id));
        let mut faults = job
            .faults()
            .iter()
            .chain(components.flat_map(|component| component.faults()));
        faults.find(|met| met.attempt == job.attempt && met.node == *node && met.fault.kind != FaultKind::Unkillable)
    }

    /// Whether a job that this fault has just sent back to the queue is to be held there.
    pub(crate) fn would_fail_again(&self, job: &Job, last: &NodeFault) -> bool {
        let is_drained = |node| self.nodes.all[node].record.drain.is_some();
        let setbacks = job
            .faults()
            .iter()
            .filter(|met| met.fault.kind != FaultKind::FailedCheck)
            .count();
        (last.fault.kind == FaultKind::Prolog && self.nodes.find(&last.node).is_some_and(is_drained))
            || setbacks >= MAX_FAULTS_BEFORE_HOLD
    }

    /// Holds a waiting job that could run only on nodes that have failed to start it.
    pub(crate) fn hold_if_stranded(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if job.is_pending()
            && job.hold.is_none()
            && nodes_to_avoid(job).next().is_some()
            && !self.could_ever_place(&[self.resource_request(job)])
            && self.could_ever_place(&[ResourceRequest::of(&job.request)])
        {
            self.record(id, Event::HeldFor(HoldCause::Faults));
        }
    }
}

/// The nodes that could not start the job, until it is next released.
pub(crate) fn nodes_to_avoid(job: &Job) -> impl Iterator<Item = &String> {
    let is_particular = |met: &&NodeFault| matches!(met.fault.kind, FaultKind::Unsuitable | FaultKind::Prolog);
    let nodes = job.faults().iter().filter(is_particular).map(|met| &met.node);
    nodes.filter(|node| *node != THE_SERVER)
}
