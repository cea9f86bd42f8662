//! A step: tasks that start together within a job.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Average, Fault, FaultKind, GpuUsage, IdempotencyKey, IndexSet, JobId, Series, StepId, TimeLimit, Timestamp, Usage,
};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    pub key: IdempotencyKey,
    pub name: String,
    pub submit_line: Option<String>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub parts: Vec<StepNode>,
    pub cpus_per_task: u32,
    /// Other steps must wait for its CPUs.
    pub holds_cpus: bool,
    /// Other steps that ask for memory must wait for its memory.
    pub holds_memory: bool,
    /// The step asked for memory of its own, and is held to that as well as to its job's.
    pub caps_memory: bool,
    /// Other steps that ask for GPUs must wait for its GPUs.
    pub holds_gpus: bool,
    pub time_limit: Option<TimeLimit>,
    /// It goes on without a node that fails, if its job does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outlives_nodes: bool,
    /// Why the server is ending it.
    pub stop: Option<StopReason>,
    /// If the step spans the components of a heterogeneous job, the nodes and ranks of all of them.
    pub world: Option<Vec<(String, Vec<u32>)>>,
}

/// A step's share of one node.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepNode {
    pub node: CompactString,
    pub ranks: Vec<u32>,
    pub cpus: IndexSet,
    #[serde(default, skip_serializing_if = "IndexSet::is_empty")]
    pub gpus: IndexSet,
    pub memory_mb: u64,
    pub report: Option<Box<StepReport>>,
}

/// A step for which its job has no room just now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitingStep {
    pub name: String,
    pub since: Timestamp,
}

/// How a step ended on one node.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepReport {
    /// The worst of the tasks'.
    pub exit: Exit,
    /// When the last process ended, by the node's clock.
    pub ended: Option<Timestamp>,
    /// Why the tasks did not run to their own end.
    pub stop: Option<StopReason>,
    /// Why a task could not start.
    pub failure: Option<String>,
    pub usage: Usage,
    /// The most that the kernel charged to the step at once. Unlike a task's peak, it counts cached files.
    pub cgroup_peak_kb: Option<u64>,
    /// How many processes the kernel killed for want of memory.
    pub oom_kills: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuUsage>,
    pub series: Series,
    /// Threads that were running, or waiting for a CPU.
    pub ready_threads: Average,
    /// A task reached MPI's start-up.
    pub used_mpi: bool,
    /// Processes that the tasks left behind, which were killed.
    pub leftovers: u32,
    /// Only while the step runs: its processes, each with its place among the node's tasks if it is one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<(i32, Option<usize>)>,
    pub fault: Option<Box<Fault>>,
    pub lapse: Option<crate::Lapse>,
    /// The image in which the tasks ran, with its digest if it came from a registry.
    pub image: Option<String>,
    /// What older agents and supervisors say in place of a `fault`: the disk of the state directory is full.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_out_of_room: bool,
    /// When the report was sent, by the node's clock. The server takes it out, to correct `ended` by.
    pub sent: Option<Timestamp>,
}

impl StepReport {
    /// The report for a part of which nothing more will be heard.
    pub fn stopped(stop: StopReason) -> Self {
        Self {
            stop: Some(stop),
            ..Self::default()
        }
    }

    /// The report for a part that `node` could not start, or lost.
    pub fn faulted(node: &str, fault: Fault) -> Self {
        let node = node.to_owned();
        let stop = if fault.kind == FaultKind::Prolog {
            StopReason::Prolog { node }
        } else {
            StopReason::NodeFailure { node }
        };
        Self {
            failure: Some(fault.reason.clone()),
            fault: Some(fault.into()),
            ..Self::stopped(stop)
        }
    }

    /// Older agents have no `fault`, and say it in `stop`. But so can a client, by way of a supervisor, whose reports
    /// are told from the agent's own by their time of ending.
    pub fn infer_fault(&mut self) {
        let is_agents_own = self.ended.is_none();
        let Some(reason) = self.failure.clone().filter(|_| self.fault.is_none()) else {
            return;
        };
        let (kind, reason) = match self.stop {
            _ if self.is_out_of_room => (FaultKind::FailedCheck, "The disk of its state folder is full".into()),
            Some(StopReason::Prolog { .. }) if is_agents_own => (FaultKind::Prolog, reason),
            Some(StopReason::NodeFailure { .. }) if is_agents_own => (FaultKind::SupervisorDied, reason),
            _ => return,
        };
        self.fault = Some(
            Fault {
                kind,
                reason,
                is_before_start: kind != FaultKind::SupervisorDied,
            }
            .into(),
        );
    }
}

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
    /// The kernel killed it, or something that it started, for want of memory.
    OutOfMemory,
}

impl Default for Exit {
    fn default() -> Self {
        Self::SUCCESS
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status
            .signal()
            .map_or(Self::Code(status.code().unwrap_or(1) as u8), |signal| {
                Self::Signal(signal as u8)
            })
    }
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    /// A step's, given the worst of its tasks'. The task that brought the others down speaks for them all, unless it
    /// only noticed that one had run out of memory.
    pub fn after(self, stop: Option<&StopReason>) -> Self {
        match stop {
            Some(StopReason::TaskFailure { exit, .. }) if self != Self::OutOfMemory => *exit,
            _ => self,
        }
    }

    /// What a command that waited for it exits with.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
            Self::OutOfMemory => 1,
        }
    }
}

/// Why a job or step was ended from outside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopReason {
    Cancelled {
        by: u32,
    },
    TimeLimit,
    Requeued {
        by: u32,
        hold: bool,
    },
    NodeFailure {
        node: String,
    },
    Preempted {
        by: JobId,
        requeues: bool,
    },
    /// The job could no longer meet its deadline.
    Deadline,
    HopelessDependency,
    /// The site's prolog failed.
    Prolog {
        node: String,
    },
    /// The step outlived its job's script or client.
    JobEnded,
    /// The job's `srun` or `salloc` has gone.
    Abandoned,
    /// One task failed, and its client had been told to end the others if any did.
    BadExit {
        rank: u32,
    },
    /// One task called `MPI_Abort`, or left the others unable to go on. Its exit stands for them all.
    TaskFailure {
        rank: u32,
        exit: Exit,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reach {
    /// The tasks themselves.
    Tasks,
    /// The tasks and everything that they started.
    Descendants,
}

impl Reach {
    /// A task decides what a signal means for its children. But it has no say in being killed, stopped or continued.
    pub fn of(signal: i32) -> Self {
        // SIGKILL, SIGCONT and SIGSTOP.
        if [9, 18, 19].contains(&signal) {
            Self::Descendants
        } else {
            Self::Tasks
        }
    }
}

/// How a step is ended. It is sent as a boolean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum StopMode {
    /// SIGTERM first, and SIGKILL after `kill_wait_seconds`.
    Graceful,
    /// SIGKILL at once.
    Immediate,
}

impl From<bool> for StopMode {
    fn from(is_graceful: bool) -> Self {
        if is_graceful { Self::Graceful } else { Self::Immediate }
    }
}

impl From<StopMode> for bool {
    fn from(mode: StopMode) -> Self {
        mode == StopMode::Graceful
    }
}

/// What can be done to a running step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    Signal(i32, Reach),
    /// Ends it.
    Stop {
        why: StopReason,
        #[serde(rename = "gently")]
        mode: StopMode,
    },
    /// A line for its log, or for its client to show.
    Tell(String),
    /// The job's time left, in milliseconds, and whether it is suspended, which stops the clock.
    Clock {
        left_ms: Option<u64>,
        suspended: bool,
        /// The step's own, which may have been changed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        step_limit: Option<TimeLimit>,
    },
}

impl Step {
    /// A step that is named by its id, and keeps nothing from other steps.
    pub fn plain(id: StepId, key: IdempotencyKey, started: Timestamp, parts: Vec<StepNode>) -> Self {
        Self {
            id,
            key,
            name: id.to_string(),
            submit_line: None,
            started,
            ended: None,
            parts,
            cpus_per_task: 1,
            holds_cpus: false,
            holds_memory: false,
            caps_memory: false,
            holds_gpus: false,
            time_limit: None,
            outlives_nodes: false,
            stop: None,
            world: None,
        }
    }

    /// Removes what other users may not see. The key is in the name of its MPI world, which is all that PMIx's library
    /// asks of a client.
    pub fn redact(&mut self) {
        (self.key, self.submit_line) = Default::default();
    }

    /// Whether it had run for as long as its own time limit when it ended.
    pub fn has_used_its_time(&self) -> bool {
        let limit = self.time_limit.and_then(TimeLimit::seconds);
        limit
            .zip(self.ended)
            .is_some_and(|(limit, ended)| ended.seconds() - self.started.seconds() + 1 >= limit)
    }

    pub fn tasks(&self) -> u32 {
        self.parts.iter().map(|part| part.ranks.len() as u32).sum()
    }

    pub fn cpus(&self) -> u32 {
        self.parts.iter().map(|part| part.cpus.len()).sum()
    }

    pub fn gpus(&self) -> u32 {
        self.parts.iter().map(|part| part.gpus.len()).sum()
    }

    pub fn memory_mb(&self) -> u64 {
        self.parts.iter().map(|part| part.memory_mb).sum()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| part.node.as_str())
    }

    pub fn part(&self, node: &str) -> Option<&StepNode> {
        self.place_of(node).map(|place| &self.parts[place])
    }

    /// A node's position among the parts. Each of a wide step's nodes asks this, so it first tries the order that names
    /// such as `node12` are in.
    pub fn place_of(&self, node: &str) -> Option<usize> {
        let by_order = self
            .parts
            .binary_search_by_key(&(node.len(), node), |part| (part.node.len(), &part.node));
        by_order
            .ok()
            .or_else(|| self.parts.iter().position(|part| part.node == node))
    }

    pub fn live_parts(&self) -> impl Iterator<Item = &StepNode> {
        self.parts.iter().filter(|part| part.report.is_none())
    }

    pub fn reports(&self) -> impl Iterator<Item = &StepReport> {
        self.parts.iter().filter_map(|part| part.report.as_deref())
    }

    /// What cut it short. This is the nodes' word, since tasks may end by themselves before a stop reaches them.
    pub fn stopped(&self) -> Option<&StopReason> {
        self.reports().find_map(|report| report.stop.as_ref())
    }

    pub fn exit(&self) -> Exit {
        self.reports()
            .map(|report| report.exit)
            .max()
            .unwrap_or_default()
            .after(self.stopped())
    }

    pub fn usage(&self) -> Usage {
        let mut total = Usage::default();
        for report in self.reports() {
            total += report.usage;
        }
        total
    }

    /// The nodes and ranks that make one MPI world.
    pub fn world(&self) -> Vec<(String, Vec<u32>)> {
        let local_nodes = || {
            self.parts
                .iter()
                .map(|part| (part.node.to_string(), part.ranks.clone()))
                .collect()
        };
        self.world.clone().unwrap_or_else(local_nodes)
    }
}

/// Shares tasks among nodes as evenly as their room allows, the first nodes taking what is left over.
/// Tasks for which there is no room are left out.
pub fn spread(tasks: u32, room: &[u32]) -> Vec<u32> {
    let held_at = |level: u32| room.iter().map(|&room| u64::from(room.min(level))).sum::<u64>();
    let mut level = 0;
    let mut too_high = u64::from(tasks) + 1;
    while u64::from(level) + 1 < too_high {
        let middle = u64::from(level).midpoint(too_high) as u32;
        if held_at(middle) <= tasks.into() {
            level = middle
        } else {
            too_high = middle.into()
        }
    }
    let mut left = u64::from(tasks) - held_at(level);
    let share = |&room: &u32| {
        let extra = left > 0 && room > level;
        left -= u64::from(extra);
        room.min(level) + u32::from(extra)
    };
    room.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spreads_evenly_within_room() {
        assert_eq!(spread(10, &[4, 4, 4]), [4, 3, 3]);
        assert_eq!(spread(8, &[7, 1]), [7, 1]);
        assert_eq!(spread(u32::MAX, &[2, 3]), [2, 3]);
    }

    proptest! {
        #[test]
        fn places_every_task_that_fits(tasks in 0..200u32, room in prop::collection::vec(0..40u32, 1..8)) {
            let counts = spread(tasks, &room);
            prop_assert_eq!(counts.iter().sum::<u32>(), tasks.min(room.iter().sum()));
            let most = *counts.iter().max().unwrap();
            for (&count, &room) in counts.iter().zip(&room) {
                prop_assert!(count == room || (count < room && count + 1 >= most));
            }
        }
    }
}
