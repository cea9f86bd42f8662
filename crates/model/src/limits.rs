//! The limits of associations and qualities of service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{NodeAllocation, Shape};

pub type Limits = BTreeMap<(LimitScope, Tres), u64>;

/// What is counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LimitScope {
    Job,
    User,
    Account,
    /// Everything under the association or the quality of service.
    Group,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tres {
    /// Jobs that wait or run, where each task of an array is one.
    Submissions,
    /// Jobs that run.
    Jobs,
    /// Of a time limit.
    Minutes,
    Cpus,
    /// Of one type, or of all.
    Gpus(Option<String>),
    Counted(String),
    Licence(String),
    MemoryMb,
    Nodes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LimitHolder {
    Qos(String),
    Account(String),
    /// The job's owner, in this account.
    Member(String),
}

/// A limit that a job would go over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitViolation {
    pub holder: LimitHolder,
    pub scope: LimitScope,
    pub measure: Tres,
    pub most: u64,
    /// What the job itself counts for.
    pub asked: u64,
}

impl Shape {
    /// The resources of a job of this shape that has these shares. A measure may come more than once.
    pub fn holdings<'a>(&'a self, shares: &'a [NodeAllocation]) -> impl Iterator<Item = (Tres, u64)> + 'a {
        let of_share = |share: &'a NodeAllocation| {
            let kinds =
                share.gpus_by_kind.iter().map(|(kind, gpus)| (Some(kind.clone()), gpus)).chain([(None, &share.gpus)]);
            [(Tres::Cpus, share.cpus.len().into()), (Tres::MemoryMb, share.memory_mb), (Tres::Nodes, 1)]
                .into_iter()
                .chain(kinds.map(|(kind, gpus)| (Tres::Gpus(kind), gpus.len().into())))
                .chain(share.resources.iter().map(|(name, count)| (Tres::Counted(name.clone()), *count)))
        };
        let licences = self.licences.iter().map(|(name, seats)| (Tres::Licence(name.clone()), u64::from(*seats)));
        shares.iter().flat_map(of_share).chain(licences)
    }
}
