//! Everyone's use of each resource, as `sshare` and `scontrol show assoc_mgr` list it.

use std::collections::{BTreeSet, HashMap};

use muster_model::{AccountTree, Figures, Limits, Spender, Tres, UsageRow};

use crate::values::limits::resource_name;

/// What the server knows of everyone's use.
pub struct Usages<'a> {
    rows: HashMap<&'a Spender, &'a UsageRow>,
    /// Every resource that is to be listed, in Slurm's order.
    resources: Vec<Tres>,
}

/// Slurm lists its own resources first.
fn listing_order(tres: &Tres) -> (usize, Tres) {
    let own = [Tres::Cpus, Tres::MemoryMb, Tres::Nodes, Tres::Billing];
    (
        own.iter().position(|listed| listed == tres).unwrap_or(own.len()),
        tres.clone(),
    )
}

impl<'a> Usages<'a> {
    pub fn new(tree: &AccountTree, rows: &'a [UsageRow]) -> Self {
        let associations = tree
            .associations()
            .flat_map(|(.., association)| association.with_partitions());
        let limits = associations
            .map(|own| &own.limits)
            .chain(tree.qos.values().map(|qos| &qos.limits));
        let limited = limits.flat_map(Limits::keys).map(|(_, tres)| tres);
        let used = rows.iter().flat_map(|row| &row.figures).map(|(tres, _)| tres);
        let usual = [Tres::Cpus, Tres::MemoryMb, Tres::Nodes, Tres::Billing, Tres::Gpus(None)];
        let all = usual
            .iter()
            .chain(limited)
            .chain(used)
            .filter(|tres| resource_name(tres).is_some());
        Self {
            resources: BTreeSet::from_iter(all.map(listing_order))
                .into_iter()
                .map(|(_, tres)| tres)
                .collect(),
            rows: rows.iter().map(|row| (&row.spender, row)).collect(),
        }
    }

    pub(crate) fn of(&self, spender: &Spender, measure: &Tres) -> Figures {
        self.rows.get(spender).map(|row| row.of(measure)).unwrap_or_default()
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = (String, &Tres)> {
        self.resources
            .iter()
            .filter_map(|tres| Some((resource_name(tres)?, tres)))
    }

    /// Such as `cpu=1,mem=2`.
    pub(crate) fn list(&self, value: impl Fn(&Tres) -> Option<String>) -> String {
        let item = |(name, tres)| Some(format!("{name}={}", value(tres)?));
        Vec::from_iter(self.resources().filter_map(item)).join(",")
    }
}

pub(crate) fn spender(user: Option<&str>, account: &str, partition: &str) -> Spender {
    match user {
        Some(user) => Spender::Member {
            user: user.into(),
            account: account.into(),
            partition: partition.into(),
        },
        None => Spender::Account(account.into()),
    }
}
