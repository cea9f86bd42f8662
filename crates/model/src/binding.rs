//! How a step's tasks are to be tied to CPUs, memory and GPUs.

use serde::{Deserialize, Serialize};

use crate::{IndexSet, SocketOrder};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bindings {
    pub cpus: Bound<CpuBinding>,
    pub memory: Bound<MemoryBinding>,
    /// Memory comes from elsewhere when the task's own NUMA nodes are full.
    pub memory_is_preference: bool,
    pub gpus: Bound<GpuBinding>,
    /// A task may open the GPUs of the step's other tasks.
    pub shares_gpus: bool,
    pub sockets: SocketOrder,
    /// Where tasks must share cores, each core gets one before any gets a second.
    pub cores_in_turn: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound<T> {
    pub to: T,
    /// Each task prints its binding.
    pub reported: bool,
}

/// Which of the step's CPUs each task may run on. In a list, each of a node's tasks gets the next set, which has the
/// kernel's numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuBinding {
    /// A task's own CPUs if the tasks use up the step's cores, and else all of them.
    #[default]
    Automatic,
    All,
    Threads,
    /// A task's own CPUs, and the step's others on the same cores, NUMA nodes or sockets.
    Cores,
    NumaNodes,
    Sockets,
    ListedCpus(Vec<IndexSet>),
    ListedNumaNodes(Vec<IndexSet>),
    /// The NUMA nodes in turn.
    NumaNodeByRank,
}

/// Which NUMA nodes a task's memory comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryBinding {
    #[default]
    Any,
    /// The NUMA nodes of the task's CPUs.
    Local,
    ByRank,
    Listed(Vec<IndexSet>),
}

/// Which of a node's share of a step's GPUs each task sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuBinding {
    #[default]
    All,
    /// The GPUs near the task's CPUs.
    Closest,
    GpusPerTask(u32),
    TasksPerGpu(u32),
    /// Each task's GPUs, by their positions among the step's.
    Listed(Vec<IndexSet>),
}
