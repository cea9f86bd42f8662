//! A copy of a cluster with every node up and nothing running, on which to try things.

use std::collections::BTreeMap;

use muster_client::caller;
use muster_core::Cluster;
use muster_model::{
    AccountTree, Config, Fact, Filter, Inventory, Job, JobRequest, NodeRegistration, Principal, Refusal, Role,
    Snapshot, StoredScript, Submission, Timestamp,
};

/// No job needs approval. `nodes` has what their agents found.
pub fn cluster(
    mut config: Config,
    account_tree: AccountTree,
    nodes: Vec<(String, NodeRegistration)>,
    now: Timestamp,
) -> Cluster {
    config.approval_above = None;
    for partition in config.partitions.iter_mut() {
        partition.approval_above = None;
    }
    let declared: Vec<_> = config
        .nodes
        .iter()
        .flat_map(|node| &node.names.0)
        .map(|name| (name.clone(), NodeRegistration::default()))
        .collect();
    let mut cluster = Cluster::new(
        config,
        Snapshot {
            facts: vec![Fact::Directory(account_tree)],
            ..Snapshot::default()
        },
        now,
    );
    for (name, registration) in BTreeMap::from_iter(declared.into_iter().chain(nodes)) {
        cluster.node_joined(&name, registration, Inventory::default());
    }
    cluster.finish_round();
    cluster
}

/// The caller's job, or one task of it, as it would start if nothing held it back.
pub fn place(
    config: Config,
    account_tree: AccountTree,
    nodes: Vec<(String, NodeRegistration)>,
    submission: &Submission,
    now: Timestamp,
) -> Result<Vec<Job>, Refusal> {
    let free = |request: &JobRequest| request.clone().unhindered();
    let submission = Submission {
        components: submission.components.iter().map(free).collect(),
        ..Submission::default()
    };
    let mut cluster = cluster(config, account_tree, nodes, now);
    let caller = Principal {
        identity: caller::identity(),
        role: Role::Operator,
        ..Principal::default()
    };
    cluster.submit(&caller, submission, Some(StoredScript::default()))?;
    cluster.finish_round();
    Ok(cluster.jobs(&Filter::default()))
}
