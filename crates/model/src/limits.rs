//! The limits of associations and qualities of service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Shape, Share};

pub type Limits = BTreeMap<(Scope, Measure), u64>;

/// What is counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Job,
    User,
    Account,
    /// Everything under the association or the quality of service.
    Group,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Measure {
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
pub enum Holder {
    Qos(String),
    Account(String),
    /// The job's owner, in this account.
    Member(String),
}

/// A limit that a job would go over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breach {
    pub holder: Holder,
    pub scope: Scope,
    pub measure: Measure,
    pub most: u64,
    /// What the job itself counts for.
    pub asked: u64,
}

impl Shape {
    /// The resources of a job of this shape that has these shares. A measure may come more than once.
    pub fn holdings<'a>(&'a self, shares: &'a [Share]) -> impl Iterator<Item = (Measure, u64)> + 'a {
        let of_share = |share: &'a Share| {
            let kinds =
                share.gpus_by_kind.iter().map(|(kind, gpus)| (Some(kind.clone()), gpus)).chain([(None, &share.gpus)]);
            [(Measure::Cpus, share.cpus.len().into()), (Measure::MemoryMb, share.memory_mb), (Measure::Nodes, 1)]
                .into_iter()
                .chain(kinds.map(|(kind, gpus)| (Measure::Gpus(kind), gpus.len().into())))
                .chain(share.resources.iter().map(|(name, count)| (Measure::Counted(name.clone()), *count)))
        };
        let licences = self.licences.iter().map(|(name, seats)| (Measure::Licence(name.clone()), u64::from(*seats)));
        shares.iter().flat_map(of_share).chain(licences)
    }
}
