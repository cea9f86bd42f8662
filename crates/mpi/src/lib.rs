//! How MPI's ranks find each other: PMI-1 and PMI-2, served here, and PMIx, served by the system's library.
//!
//! This crate is internal to Muster and has no stable interface.

mod hub;
mod pmi;
pub mod pmix;
mod universe;
mod world;

pub use hub::{Answer, Hub};
pub use pmi::Pmi;
pub use universe::{Member, OTHER_WORLD, Universe};
pub use world::World;

/// Settings for Open MPI in a job whose nodes are all one machine. It names shared memory after the host, so ranks on
/// different nodes would take each other's; and it passes over loopback, which may be the only network there is.
pub const ON_VIRTUAL_NODES: [(&str, &str); 2] = [("OMPI_MCA_btl", "tcp,self"), ("OMPI_MCA_btl_tcp_if_include", "lo")];
/// The first of those troubles, where two components of a heterogeneous step share a real node.
pub const ON_A_NODE_TWICE: (&str, &str) = ("OMPI_MCA_btl", "^vader,sm");

/// Under PMIx each share of a host gets a directory for its shared memory, and so needs neither of those `btl` settings.
pub const SHARED_MEMORY_DIRS: [&str; 2] = [
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_sm_backing_directory",
];

/// Where a node's CPUs are declared or virtual. Open MPI 5's `mpirun` refuses to bind more ranks than it finds cores.
pub const WHERE_UNBOUND: (&str, &str) = ("PRTE_MCA_hwloc_default_binding_policy", "none");
