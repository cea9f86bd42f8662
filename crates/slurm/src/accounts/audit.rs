//! Puts the audit log, and a change that is about to be made, into words.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{AccountTree, Audited, hostlist};

use super::settings::{self, Written};
use crate::reservations;

/// What was done, to what, and the particulars.
pub type Deed = [String; 3];

fn entries(account_tree: &AccountTree) -> BTreeMap<(&'static str, String), Written> {
    let mut all = BTreeMap::new();
    all.extend(
        account_tree
            .qos
            .iter()
            .map(|(name, qos)| (("QOS", name.clone()), settings::of_qos(qos))),
    );
    for (name, account) in &account_tree.accounts {
        let parent = account.parent.iter().map(|parent| ("Parent", format!("'{parent}'")));
        all.insert(
            ("Accounts", name.clone()),
            parent.chain(settings::of_account(account)).collect(),
        );
    }
    for (name, user) in &account_tree.users {
        all.insert(("Users", name.clone()), settings::of_user(user));
        for (account, association) in &user.accounts {
            all.insert(
                ("Associations", format!("{name} in {account}")),
                settings::of_association(association),
            );
            for (partition, own) in &association.partitions {
                let title = format!("{name} in {account}, partition {partition}");
                all.insert(("Associations", title), settings::of_association(own));
            }
        }
    }
    all
}

/// None if nothing has changed.
fn deed(kind: &str, name: &str, old: Option<&Written>, new: Option<&Written>) -> Option<Deed> {
    let value = |of: &Written, key| {
        of.iter()
            .find(|(setting, _)| *setting == key)
            .map_or("none".into(), |(_, value)| value.clone())
    };
    let (verb, particulars): (_, Vec<_>) = match (old, new) {
        (Some(old), Some(new)) => {
            let keys: BTreeSet<_> = old.iter().chain(new).map(|(key, _)| *key).collect();
            let changed = keys.into_iter().filter(|&key| value(old, key) != value(new, key));
            (
                "Modify",
                changed
                    .map(|key| format!("{key}={} (was {})", value(new, key), value(old, key)))
                    .collect(),
            )
        }
        _ => (
            if new.is_some() { "Add" } else { "Remove" },
            old.or(new)?
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect(),
        ),
    };
    (old != new).then(|| [format!("{verb} {kind}"), name.into(), particulars.join(" ")])
}

pub fn of_directory(before: &AccountTree, after: &AccountTree) -> Vec<Deed> {
    let old = entries(before);
    let new = entries(after);
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter()
        .filter_map(|key| deed(key.0, &key.1, old.get(key), new.get(key)))
        .collect()
}

/// Each line of a TOML file, after the table that it is in.
fn in_tables(toml: &str) -> Vec<String> {
    let tables = toml
        .split("\n[")
        .map(|table| table.lines().filter(|line| !line.is_empty()).collect::<Vec<_>>());
    let lines = |(index, lines): (usize, Vec<&str>)| {
        let Some((header, lines)) = lines.split_first().filter(|_| index > 0) else {
            return Vec::from_iter(lines.into_iter().map(Into::into));
        };
        let name = lines
            .first()
            .filter(|_| header.starts_with('['))
            .and_then(|first| first.split('"').nth(1))
            .unwrap_or_default();
        let table = format!("{} {name}", header.trim_matches(['[', ']']));
        lines
            .iter()
            .map(|line| format!("{}: {line}", table.trim_end()))
            .collect()
    };
    tables.enumerate().flat_map(lines).collect()
}

pub fn of_entry(what: &Audited) -> Vec<Deed> {
    let hosts = |names: &[String]| hostlist::compress(names.iter().map(String::as_str));
    let (action, subject, particulars) = match what {
        Audited::Directory(sides) => return of_directory(&sides[0], &sides[1]),
        Audited::Other(deed) => return vec![deed.clone()],
        Audited::Reservation(sides) => {
            let name = sides
                .iter()
                .flatten()
                .next()
                .map_or("", |reservation| &reservation.name);
            let [old, new] = sides.each_ref().map(|side| side.as_ref().map(reservations::settings));
            return deed("Reservation", name, old.as_ref(), new.as_ref())
                .into_iter()
                .collect();
        }
        Audited::Configuration([old, _]) if old.is_empty() => ("Configure", "muster.toml".into(), "the first".into()),
        Audited::Configuration(sides) => {
            let [old, new] = sides.each_ref().map(|side| in_tables(side));
            let only = |names: &[String], other: &[String], sign| {
                Vec::from_iter(
                    names
                        .iter()
                        .filter(|line| !other.contains(line))
                        .map(|line| format!("{sign} {line}")),
                )
            };
            let lines = [only(&old, &new, '-'), only(&new, &old, '+')].concat();
            return lines
                .into_iter()
                .map(|line| ["Configure".into(), "muster.toml".into(), line])
                .collect();
        }
        Audited::UsageReset(members) => {
            return members
                .iter()
                .map(|(user, account)| ["Reset Usage".into(), format!("{user} in {account}"), String::new()])
                .collect();
        }
        Audited::Nodes(names, change) => ("Modify Nodes", hosts(names), crate::node_changes::show(change)),
        Audited::Partition(name, change) => (
            "Modify Partition",
            name.clone(),
            crate::update::show_partition_change(change),
        ),
        Audited::Jobs(ids, action) => ("Modify Jobs", ids.to_string(), format!("{action:?}")),
        Audited::TokenRotated => ("Rotate Token", String::new(), String::new()),
        Audited::HostsRevoked(names) => ("Revoke Hosts", hosts(names), String::new()),
        Audited::BackedUp => ("Back Up", String::new(), String::new()),
        Audited::TokenShown => ("Show Token", String::new(), String::new()),
    };
    vec![[action.into(), subject, particulars]]
}
