//! PMIx, started only when a task asks for it.
//!
//! Starting the library costs ten times as much as a small job. So a supervisor only binds a loopback port and
//! advertises it. When something connects, it forks a host, as the job's user, which loads the library and relays
//! the tasks' connections to it.

mod calls;
mod host;
mod library;
mod peer;

use muster_proto::tasks::MpiOut;
use serde::{Deserialize, Serialize};

pub use self::host::{HostSettings, serve};
pub use self::library::version;
use crate::World;

/// The major and minor number of a release of the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(u32, u32);

impl Version {
    /// Reads such as `OpenPMIx 4.2.2 (PMIx Standard: 4.2, …)`, `PMIx 3.2.3` or just `3.1.2`.
    fn parse(text: &str) -> Option<Self> {
        let number = text
            .split(' ')
            .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
        let mut parts = number.split('.').map(str::parse);
        Some(Self(parts.next()?.ok()?, parts.next()?.ok()?))
    }
}

/// The versions of the wire protocol, and the release that each came with.
const WIRE_VERSIONS: [(&str, Version); 5] = [
    ("41", Version(4, 1)),
    ("4", Version(4, 0)),
    ("3", Version(3, 0)),
    ("21", Version(2, 1)),
    ("2", Version(2, 0)),
];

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

/// What `PMIx_server_setup_fork` would give a task, had the library been running on this port. A task speaks the
/// newest wire version that it is offered. With no `library` it is offered all, so that it connects and is told why not.
pub fn task_variables(world: &World, rank: u32, port: u16, library: Option<Version>) -> Vec<(String, String)> {
    let uri = format!("{}.{};tcp4://127.0.0.1:{port}", server_name(world), world.own);
    let offered = WIRE_VERSIONS
        .iter()
        .filter(|(_, since)| library.is_none_or(|library| library >= *since));
    let uris = offered.map(|(wire, _)| (format!("PMIX_SERVER_URI{wire}"), uri.clone()));
    let others = [
        ("PMIX_NAMESPACE", world.name.clone()),
        ("PMIX_RANK", rank.to_string()),
        ("PMIX_HOSTNAME", host::node_names(&world.nodes).swap_remove(world.own)),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_librarys_own_wire_versions_are_offered() {
        let world = World {
            name: "w".into(),
            nodes: vec![("a".into(), vec![0])],
            own: 0,
        };
        let offered = |version: &str| {
            let variables = task_variables(&world, 0, 1, Version::parse(version));
            let wires = variables
                .iter()
                .filter_map(|(name, _)| name.strip_prefix("PMIX_SERVER_URI"));
            Vec::from_iter(wires).join(" ")
        };
        assert_eq!(offered("3.1.2"), "3 21 2");
        assert_eq!(offered("PMIx 3.2.3"), "3 21 2");
        assert_eq!(offered("OpenPMIx 4.0.0"), "4 3 21 2");
        assert_eq!(offered("OpenPMIx 4.2.2 (PMIx Standard: 4.2)"), "41 4 3 21 2");
    }
}
