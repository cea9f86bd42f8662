//! Why the server refuses a request. These are facts and numbers; the commands put them into words.

use serde::{Deserialize, Serialize};

use crate::Barrier;
use crate::{GpuRequest, JobId, JobState, LimitViolation, Role, StepId, TimeLimit};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    UnknownJob(JobId),
    UnknownStep(JobId, StepId),
    UnknownNode(String),
    UnknownPartition {
        name: String,
        known: Vec<String>,
    },
    UnknownFeature {
        name: String,
        known: Vec<String>,
    },
    UnknownResource {
        name: String,
        known: Vec<String>,
    },
    NotTheirAccount {
        asked: String,
        theirs: Vec<String>,
    },
    NotTheirQos {
        asked: String,
        theirs: Vec<String>,
    },
    /// A limit, with what other jobs already count for.
    OverLimit(Box<LimitViolation>, u64),
    BatchOnly {
        partition: String,
        elsewhere: Vec<String>,
    },
    UnknownReservation(String),
    NotTheirReservation {
        name: String,
        users: Vec<String>,
        accounts: Vec<String>,
    },
    ReservationInUse(JobId),
    /// A new reservation would take this job's nodes.
    NodesBusy(JobId),
    /// Or those of this reservation.
    NodesReserved(String),
    /// Something that would be taken out of the account tree or the configuration is this job's.
    InUse {
        what: String,
        job: JobId,
    },
    Licences {
        name: String,
        asked: u32,
        total: u32,
    },
    NoDefaultPartition {
        known: Vec<String>,
    },
    PartitionClosed(String),
    NotOwner {
        job: JobId,
        owner: String,
    },
    /// The least role that may do this.
    NeedsRole(Role, String),
    /// The job's state does not allow it.
    WrongState {
        job: JobId,
        state: JobState,
    },
    NotRequeueable(JobId),
    NoScript(JobId),
    TooLong {
        asked: TimeLimit,
        partition: String,
        max: TimeLimit,
        longer: Vec<String>,
    },
    /// No nodes of the partition could ever hold the job. `elsewhere` are the partitions that could.
    #[serde(rename = "Misfit")]
    Unsatisfiable {
        partition: String,
        #[serde(rename = "misfit")]
        unsatisfiable: Unsatisfiable,
        elsewhere: Vec<String>,
    },
    #[serde(rename = "StepMisfit")]
    StepUnsatisfiable(StepUnsatisfiable),
    ArrayTooLarge {
        last: u32,
        max_size: u32,
    },
    /// The user has this many, which is the most that anyone may.
    TooManyJobs(u32),
    /// A dependency names a job that is not known, or closes a circle.
    BadDependency {
        on: JobId,
        circular: bool,
    },
    /// The job cannot end by its deadline.
    Deadline,
    /// `elsewhere` are the partitions that would take the job.
    Barred {
        partition: String,
        barrier: Barrier,
        elsewhere: Vec<String>,
    },
    TooFewNodes {
        partition: String,
        least: u32,
    },
    PartitionInUse(JobId),
    /// A token is not accepted, for this reason.
    BadToken(String),
    /// The job's quality of service is only for jobs in a reservation.
    NeedsReservation(String),
    /// The site's filter has refused it, with this code and these words for the user.
    Filtered {
        code: i32,
        messages: Vec<String>,
    },
    /// The request cannot be done, for this reason.
    Invalid(String),
    /// The server cannot serve just now, for this reason.
    Unavailable(String),
}

impl Refusal {
    /// Whether the commands of the first release can read it.
    pub fn is_in_first_release(&self) -> bool {
        !matches!(
            self,
            Self::Barred { .. }
                | Self::TooFewNodes { .. }
                | Self::PartitionInUse(_)
                | Self::NeedsReservation(_)
                | Self::Filtered { .. }
                | Self::BadToken(_)
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unsatisfiable {
    NoNodes,
    NodeOutside(String),
    NodeExcluded(String),
    NodeLacksFeatures(String),
    /// Too few nodes pass the constraint and are not excluded.
    Nodes {
        asked: u32,
        usable: u32,
        narrowed: bool,
    },
    NodeLimit {
        asked: u32,
        max: u32,
    },
    CpusOnNode {
        tasks: u32,
        cpus_per_task: u32,
        largest: u32,
    },
    /// `cpus` is set if the memory was asked for by the CPU.
    MemoryOnNode {
        asked_mb: u64,
        cpus: Option<u32>,
        largest_mb: u64,
    },
    /// For this many CPUs on a node, the memory is over the most that the site allows for each.
    MemoryPerCpu {
        asked_mb: u64,
        cpus: u32,
        most_mb: u64,
    },
    Tasks {
        asked: u32,
        room: u32,
        nodes: u32,
    },
    Features,
    /// The job does not fit on the nodes that this reservation has in the partition.
    Reservation(String),
    /// `most` is on one node unless the request is for the whole job.
    Gpus {
        asked: Box<GpuRequest>,
        most: u32,
    },
    Disk {
        asked_mb: u64,
        largest_mb: u64,
    },
    Resource {
        name: String,
        asked: u64,
        most: u64,
    },
    Sockets {
        sockets: u32,
        cores_per_socket: u32,
    },
    /// Each component of a heterogeneous job fits, but not all at once.
    Together,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepUnsatisfiable {
    NodeOutside(String),
    Nodes { asked: u32, usable: u32 },
    Cpus { tasks: u32, cpus_per_task: u32, room: u32 },
    Gpus { held: u32 },
    Memory { asked_mb: u64, held_mb: u64 },
}
