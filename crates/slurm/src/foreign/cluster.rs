//! A Slurm cluster's nodes, partitions, licences, reservations and accounts.

use std::collections::BTreeSet;

use muster_model::{
    Account, AccountTree, Association, ClusterView, Config, Hardware, Hosts, IndexSet, MAX_GPUS_PER_NODE, NodeConfig,
    NodeReason, PartitionConfig, Qos, QosChoice, ROOT, Reservation, Timestamp, User,
};

use super::Fields;
use crate::import::{cluster_setting, node_setting, partition_setting, set_resources};
use crate::values::list;

/// The settings that say something, with their keys as the importer takes them.
fn settings<'a>(fields: &'a Fields, names: &'a str) -> impl Iterator<Item = (String, &'a str)> {
    names.split(' ').filter_map(|name| {
        Some((
            name.to_lowercase(),
            fields.get(name).filter(|&value| value != "UNLIMITED")?,
        ))
    })
}

fn node(fields: &Fields) -> Option<NodeConfig> {
    let mut node = NodeConfig {
        names: Hosts(vec![fields.get("NodeName")?.into()]),
        ..NodeConfig::default()
    };
    for (key, value) in settings(fields, "Sockets CoresPerSocket ThreadsPerCore RealMemory TmpDisk") {
        let _ = node_setting(&mut node, &key, value);
    }
    let cpus = fields.number("CPUEfctv CPUTot")?;
    if node.hardware(Hardware::default()).cpus() != cpus {
        node.cpus = Some(cpus);
        node.sockets = None;
        node.cores_per_socket = None;
        node.threads_per_core = None;
    }
    // Each may be followed by its sockets, in brackets.
    let gres: String = fields.text("Gres").split(['(', ')']).step_by(2).collect();
    set_resources(&mut node, &gres);
    node.gpus.retain(|gpus| gpus.count <= MAX_GPUS_PER_NODE);
    node.features = list(&fields.text("AvailableFeatures"));
    Some(node)
}

pub fn config(general: &Fields, nodes: &[Fields], partitions: &[Fields], licences: &[Fields]) -> Config {
    let mut config = Config {
        nodes: nodes.iter().filter_map(node).collect(),
        ..Config::default()
    };
    for (key, value) in settings(general, "ClusterName MaxArraySize DefMemPerCPU DefMemPerNode") {
        let _ = cluster_setting(&mut config, &key, value);
    }
    for fields in partitions {
        let name = fields.text("PartitionName");
        let nodes = Some(Hosts(fields.hosts("Nodes")));
        let mut partition = PartitionConfig {
            name,
            nodes,
            ..PartitionConfig::default()
        };
        let names = "Default State DefaultTime MaxTime MaxNodes DefMemPerCPU DefMemPerNode OverSubscribe PriorityTier";
        for (key, value) in settings(fields, names) {
            let _ = partition_setting(&mut partition, &key, value);
        }
        config.partitions.push(partition);
    }
    config.licenses = licences
        .iter()
        .filter_map(|record| Some((record.get("LicenseName")?.into(), record.number("Total")?)))
        .collect();
    config
}

/// `associations` has the account, the QOS and the default QOS of each of the user's, with `|` between them.
pub fn account_tree(user: &str, default_account: &str, associations: &str) -> AccountTree {
    let mut account_tree = AccountTree::default();
    for line in associations.lines() {
        let [account, names, usual] = line.split('|').collect::<Vec<_>>()[..] else {
            continue;
        };
        let names = BTreeSet::from_iter(list(names));
        account_tree
            .qos
            .extend(names.iter().map(|name| (name.clone(), Qos::default())));
        account_tree.accounts.entry(account.into()).or_insert(Account {
            parent: Some(ROOT.into()),
            ..Account::default()
        });
        let listed = account_tree.users.entry(user.into()).or_insert_with(|| User {
            default_account: default_account.into(),
            ..User::default()
        });
        let qos = QosChoice {
            all: Some(names).filter(|names| !names.is_empty()),
            ..QosChoice::default()
        };
        listed.accounts.insert(
            account.into(),
            Association {
                qos,
                default_qos: crate::values::optional(usual),
                ..Association::default()
            },
        );
    }
    account_tree
}

/// Puts what is in use, out of service or reserved into the view of an idle cluster.
pub fn update_view(view: &mut ClusterView, nodes: &[Fields], licences: &[Fields], reservations: &[Fields]) {
    let by_name: std::collections::HashMap<_, _> =
        nodes.iter().map(|fields| (fields.text("NodeName"), fields)).collect();
    for node in &mut view.nodes {
        let Some(fields) = by_name.get(&node.record.name) else {
            continue;
        };
        let state = fields.text("State");
        let reason = fields.text("Reason");
        let remark = NodeReason {
            reason,
            by: Some(ROOT.into()),
            at: Timestamp(0),
        };
        node.responding = !state.contains('*') && !state.contains("NOT_RESPONDING") && !state.contains("UNKNOWN");
        node.record.down = state.starts_with("DOWN").then(|| remark.clone());
        node.record.drain = state.contains("DRAIN").then_some(remark);
        node.used_cpus = fields.number("CPUAlloc").unwrap_or(0);
        node.used_memory_mb = fields.number("AllocMem").unwrap_or(0);
        node.used_gpus = IndexSet::below(fields.amount("AllocTRES", "gres/gpu") as u32);
    }
    for licence in &mut view.licences {
        let Some(fields) = licences
            .iter()
            .find(|fields| fields.get("LicenseName") == Some(&licence.name))
        else {
            continue;
        };
        licence.used = fields.number("Used").unwrap_or(0);
        licence.free = fields.number("Free").unwrap_or(0);
    }
    let reservation = |fields: &Fields| {
        Some(Reservation {
            name: fields.get("ReservationName")?.into(),
            start: fields.time("StartTime")?,
            end: fields.time("EndTime")?,
            nodes: fields.hosts("Nodes"),
            is_maintenance: fields.text("Flags").contains("MAINT"),
            ..Reservation::default()
        })
    };
    view.reservations = reservations.iter().filter_map(reservation).collect();
}
