//! What `srun` and a step's supervisors say to each other, over a [`channel`](crate::channel).

use bstr::BString;
use muster_model::{Exit, StopMode, StopReason, WindowSize};
use serde::{Deserialize, Serialize};

use crate::client::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Descriptor {
    Output,
    Error,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromNode {
    Output {
        rank: u32,
        descriptor: Descriptor,
        bytes: BString,
    },
    /// `left_mpi` is true if the task had finalised MPI, so that the others can do without it.
    Exited {
        rank: u32,
        exit: Exit,
        left_mpi: bool,
    },
    /// The step is being ended from outside.
    Stopping(StopReason),
    /// Something that the user should know.
    Trouble(String),
    Mpi(MpiOut),
    /// Answers a [`Fence::AtParent`]. A node that does not have it is then sent it.
    Relayed {
        number: u64,
        has_it: bool,
    },
    /// What a program has sent on a connection to its display. No bytes means that it has closed.
    X11 {
        connection: u64,
        bytes: BString,
    },
    /// The last message.
    Finished(Exit),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToNode {
    Input(BString),
    InputEnded,
    Resize(WindowSize),
    Signal(i32),
    Stop {
        why: StopReason,
        #[serde(rename = "gently")]
        mode: StopMode,
    },
    Mpi(MpiIn),
    /// The other direction of [`FromNode::X11`].
    X11 {
        connection: u64,
        bytes: BString,
    },
    /// For a wide step, in place of [`MpiIn::Fence`]. They are numbered from 0.
    Fence(u64, Dialect, Fence),
}

/// What all nodes brought to a fence. It spreads through the same kind of tree as a [launch](crate::relay).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fence {
    Here(BString),
    AtParent(Endpoint),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dialect {
    Pmi,
    Pmix,
}

/// From one node's share of an MPI world to the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MpiOut {
    /// A task has begun MPI's start-up.
    Started,
    /// All of this node's ranks have reached a fence, bringing this.
    Fence(Dialect, BString),
    /// Asks a rank's node for what the rank has published.
    Fetch {
        id: u64,
        rank: u32,
    },
    Fetched {
        asker: u32,
        id: u64,
        data: Option<BString>,
    },
    Abort {
        rank: u32,
        code: u8,
    },
    /// Answered by the [`MpiIn::Fetched`] with this id, which has no data if the call failed.
    Call {
        id: u64,
        call: Call,
    },
}

/// What may reach beyond a node's own MPI world, to those that `MPI_Comm_spawn` adds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// Answered with the name of the new world.
    Spawn(Vec<SpawnedProgram>),
    /// If `once`, the first look-up takes it away.
    Publish {
        key: BString,
        value: BString,
        once: bool,
    },
    Unpublish(Vec<BString>),
    LookUp {
        key: BString,
        waits: bool,
    },
    /// A fence among these ranks. None stands for all of a world's.
    Meet {
        ranks: Vec<(String, Option<u32>)>,
        data: BString,
    },
    /// What a rank of another world has published.
    Fetch {
        world: String,
        rank: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnedProgram {
    pub argv: Vec<BString>,
    /// Each is `NAME=value`.
    pub variables: Vec<BString>,
    pub work_dir: Option<BString>,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MpiIn {
    /// The name, nodes and ranks of a world that this one may come to meet.
    OtherWorld(String, Vec<(String, Vec<u32>)>),
    /// Every node has reached the fence, and this is what they all brought.
    Fence(Dialect, BString),
    Fetch {
        asker: u32,
        id: u64,
        rank: u32,
    },
    Fetched {
        id: u64,
        data: Option<BString>,
    },
}
