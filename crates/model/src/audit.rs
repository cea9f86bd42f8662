//! The record of what administrators have done.

use serde::{Deserialize, Serialize};

use crate::{AccountTree, Action, Change, Identity, IndexSet, NodeChange, PartitionChange, Reservation, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub by: Identity,
    pub what: Audited,
}

/// A pair is how something was, and how it became.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Audited {
    /// The account tree before and after, with only the entries that differ.
    Directory(Box<[AccountTree; 2]>),
    /// Users, each with an account.
    UsageReset(Vec<(String, String)>),
    Nodes(Vec<String>, NodeChange),
    Partition(String, PartitionChange),
    Reservation(Box<[Option<Reservation>; 2]>),
    /// The configuration before and after, as TOML.
    Configuration([String; 2]),
    /// An action on the jobs with these ids.
    Jobs(IndexSet, Action),
    TokenShown,
    TokenRotated,
    HostsRevoked(Vec<String>),
    BackedUp,
    /// Something else, as an action, its subject and the particulars.
    Other([String; 3]),
}

impl Audited {
    /// Whether the commands of the first release can read it.
    pub fn is_in_first_release(&self) -> bool {
        match self {
            Self::Nodes(_, change) => matches!(
                change,
                NodeChange::Drain(_) | NodeChange::Down(_) | NodeChange::Undrain | NodeChange::Resume
            ),
            Self::Directory(trees) => trees.iter().all(|tree| *tree == tree.for_first_release()),
            Self::Jobs(_, Action::Change(changes)) => changes.iter().all(Change::is_in_first_release),
            Self::Jobs(_, Action::Top | Action::LimitStep(..)) | Self::Other(_) => false,
            _ => true,
        }
    }
}

impl AccountTree {
    /// The entries of each tree that the other does not have, or has otherwise.
    pub fn differences(&self, other: &Self) -> [Self; 2] {
        let only = |tree: &Self, other: &Self| {
            let mut tree = tree.clone();
            tree.accounts
                .retain(|name, entry| other.accounts.get(name) != Some(entry));
            tree.users.retain(|name, entry| other.users.get(name) != Some(entry));
            tree.qos.retain(|name, entry| other.qos.get(name) != Some(entry));
            tree
        };
        [only(self, other), only(other, self)]
    }
}
