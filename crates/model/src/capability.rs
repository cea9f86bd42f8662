//! What an agent can do that one of an earlier release cannot.
//!
//! A cluster is upgraded a host at a time, and an agent passes over any field that it does not know. So each agent
//! lists its capabilities when it joins, and is asked only for those. The scheduler decides which a job needs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Capability {
    /// The agent sends and expects heartbeats, and learns of other servers.
    Heartbeats,
    /// The agent passes launches and fences on to other nodes, and takes an epilog's variables from the server.
    Relays,
    /// The agent describes its steps to a server that has been restored.
    Adoption,
    /// The agent confirms the name and group of a job's owner for itself.
    OwnerCheck,
    /// The agent holds prologs and epilogs to `prolog_epilog_timeout_seconds`.
    HookTimeout,
    /// The agent checks its node as `[health]` says, and reboots it when told to.
    Health,
    /// The agent runs every prolog or epilog that a pattern matches.
    HookPatterns,
    /// The agent's supervisors forward X11, list their processes, and take a new time limit for their step.
    StepServices,
    /// The agent gives a job the GPU of its shards, runs containers, keeps leases, and watches for hung jobs and idle
    /// GPUs.
    Training,
    /// A capability of a later release.
    #[serde(other)]
    Unknown,
}

impl Capability {
    pub const ALL: [Self; 9] = [
        Self::Training,
        Self::StepServices,
        Self::Heartbeats,
        Self::Relays,
        Self::Adoption,
        Self::OwnerCheck,
        Self::HookTimeout,
        Self::Health,
        Self::HookPatterns,
    ];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_releases_capability_is_no_error() {
        let sent = rmp_serde::to_vec_named(&["Relays", "Teleport"]).unwrap();
        let read: Vec<Capability> = rmp_serde::from_slice(&sent).unwrap();
        assert_eq!(read, [Capability::Relays, Capability::Unknown]);
    }
}
