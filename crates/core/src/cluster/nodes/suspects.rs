//! Finds a node that passes its checks, and yet fails every job that it is given.
//!
//! Such a node is always free, so it would take the whole queue. It is drained when several users' jobs have failed on
//! it at once, with no success in between, while jobs like theirs have succeeded on other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use muster_model::{Exit, HealthCheck, Job, ServiceEvent, Timestamp};

use crate::cluster::Cluster;
use crate::nodes::node::NodeIndex;

/// A job that lasts longer has done something.
const AT_ONCE_SECONDS: i64 = 30;
const FAILURES_TO_DRAIN: usize = 5;
/// Fewer than it takes, so that no one user can drain a node.
const COUNTED_PER_USER: usize = 3;
const FAILURES_COUNT_SECONDS: i64 = 3600;
const SUCCESSES_COUNT_SECONDS: i64 = 86_400;
const KEPT_SUCCESSES_PER_USER: usize = 16;

/// Two jobs of one user's are alike if they have the same name or the same script.
#[derive(Clone, Copy)]
struct Likeness {
    name: u64,
    script: Option<u64>,
}

impl Likeness {
    fn of(job: &Job) -> Self {
        let hasher = FixedState::default();
        Self {
            name: hasher.hash_one(&job.request.name),
            script: job.script.as_ref().map(|script| hasher.hash_one(&script.text)),
        }
    }

    fn matches(self, other: Self) -> bool {
        self.name == other.name || (self.script.is_some() && self.script == other.script)
    }
}

#[derive(Clone, Copy)]
struct JobEnd {
    likeness: Likeness,
    node: NodeIndex,
    at: Timestamp,
}

/// Both lists are by user, and oldest first.
#[derive(Clone, Default)]
pub(crate) struct SuspectEvidence {
    /// For each node, the quick failures since its last success.
    failures: imbl::HashMap<NodeIndex, BTreeMap<u32, Vec<JobEnd>>>,
    successes: imbl::HashMap<u32, Vec<JobEnd>>,
    /// The nodes that have enough failures, and that successes elsewhere would convict.
    doubtful: BTreeSet<NodeIndex>,
}

impl SuspectEvidence {
    pub(crate) fn acquit(&mut self, node: NodeIndex) {
        if self.failures.contains_key(&node) {
            self.failures.remove(&node);
            self.doubtful.remove(&node);
        }
    }

    /// Two nodes are kept for each kind of job, since one of them may be the suspect.
    fn note_success(&mut self, uid: u32, end: JobEnd) {
        let kept = self.successes.entry(uid).or_default();
        let is_alike = |other: &JobEnd| other.likeness.matches(end.likeness);
        kept.retain(|other| !is_alike(other) || other.node != end.node);
        if kept.iter().filter(|other| is_alike(other)).count() == 2
            && let Some(oldest) = kept.iter().position(is_alike)
        {
            kept.remove(oldest);
        }
        if kept.len() == KEPT_SUCCESSES_PER_USER {
            kept.remove(0);
        }
        kept.push(end);
    }

    fn note_failure(&mut self, uid: u32, end: JobEnd) {
        let by_user = self.failures.entry(end.node).or_default();
        let own = by_user.entry(uid).or_default();
        if own.len() == COUNTED_PER_USER {
            own.remove(0);
        }
        own.push(end);
        by_user.retain(|_, ends| {
            ends.retain(|old| old.at.plus_seconds(FAILURES_COUNT_SECONDS) > end.at);
            !ends.is_empty()
        });
        if by_user.values().map(Vec::len).sum::<usize>() >= FAILURES_TO_DRAIN {
            self.doubtful.insert(end.node);
        }
    }

    /// How many users' jobs speak against the node, if they are enough.
    fn accusers(&self, node: NodeIndex, now: Timestamp) -> Option<usize> {
        let counts = self.failures.get(&node)?.iter().map(|(uid, failures)| {
            let successes = self.successes.get(uid).map_or(&[][..], Vec::as_slice);
            let has_succeeded_elsewhere = |failure: &&JobEnd| {
                successes.iter().any(|success| {
                    success.node != node
                        && success.likeness.matches(failure.likeness)
                        && success.at.plus_seconds(SUCCESSES_COUNT_SECONDS) > now
                })
            };
            let recent = failures
                .iter()
                .filter(|failure| failure.at.plus_seconds(FAILURES_COUNT_SECONDS) > now);
            recent.filter(has_succeeded_elsewhere).count()
        });
        let counts = Vec::from_iter(counts.filter(|&count| count > 0));
        (counts.iter().sum::<usize>() >= FAILURES_TO_DRAIN).then_some(counts.len())
    }
}

impl Cluster {
    /// Call when a job has come to its own end.
    pub(crate) fn weigh_end(&mut self, job: &Job) {
        let [allocation] = job.allocations() else { return };
        let Some(node) = self.nodes.find(&allocation.node) else {
            return;
        };
        if self.is_played_back || !self.config.health.has(HealthCheck::Suspects) {
            return;
        }
        let end = JobEnd {
            likeness: Likeness::of(job),
            node,
            at: self.now,
        };
        if job.exit == Exit::SUCCESS {
            self.suspects.acquit(node);
            self.suspects.note_success(job.owner.uid, end);
            for doubtful in self.suspects.doubtful.clone() {
                self.drain_if_suspect(doubtful);
            }
        } else if job.exit != Exit::OutOfMemory && job.elapsed_seconds(self.now) < AT_ONCE_SECONDS {
            self.suspects.note_failure(job.owner.uid, end);
            self.drain_if_suspect(node);
        }
    }

    fn drain_if_suspect(&mut self, node: NodeIndex) {
        let Some(users) = self.suspects.accusers(node, self.now) else {
            return;
        };
        self.suspects.acquit(node);
        let name = self.nodes.all[node].name();
        let reason = format!(
            "Suspect: jobs of {users} users fail here at once, while their like succeed elsewhere; see sacct -a -N {name}"
        );
        self.change_service(node, ServiceEvent::Fault(reason));
    }
}
