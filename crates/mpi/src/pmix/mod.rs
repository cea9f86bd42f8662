//! PMIx, started only when a task asks for it.
//!
//! Starting the library costs ten times as much as a small job. So a supervisor only binds a loopback port and
//! advertises it. When something connects, it forks a host, as the job's user, which loads the library and relays
//! the tasks' connections to it.

mod host;
mod library;
mod peer;

use muster_proto::tasks::MpiOut;
use serde::{Deserialize, Serialize};

pub use self::host::serve;
use crate::World;

/// What the host tells its supervisor. It is told [`MpiIn`](muster_proto::tasks::MpiIn) in return.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromHost {
    Mpi(MpiOut),
    Finalised {
        rank: u32,
    },
    /// The tasks cannot be served, for this reason.
    Failed(String),
}

fn server_name(world: &World) -> String {
    format!("{}-server", world.name)
}

/// What `PMIx_server_setup_fork` would give a task, had the library been running on this port.
pub fn task_variables(world: &World, rank: u32, port: u16) -> Vec<(String, String)> {
    let uri = format!("{}.{};tcp4://127.0.0.1:{port}", server_name(world), world.own);
    let uris = ["41", "4", "3", "21", "2"].map(|version| (format!("PMIX_SERVER_URI{version}"), uri.clone()));
    let others = [
        ("PMIX_NAMESPACE", world.name.clone()),
        ("PMIX_RANK", rank.to_string()),
        ("PMIX_HOSTNAME", host::node_names(world).swap_remove(world.own)),
        ("PMIX_SECURITY_MODE", "native".into()),
        ("PMIX_GDS_MODULE", "hash".into()),
        ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC".into()),
    ];
    others
        .map(|(name, value)| (name.to_owned(), value))
        .into_iter()
        .chain(uris)
        .collect()
}
