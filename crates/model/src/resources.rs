//! Amounts of everything that jobs hold, and that limits count.
//!
//! A request, an allocation and a user's running total all come to a [`ResourceVector`], so a limit can be held against
//! any of them in the same way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An amount of each [`Tres`]. Sums saturate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceVector {
    /// The kinds that nearly every job has, each in its [`Tres::slot`], so that most vectors allocate nothing.
    common: [u64; 8],
    /// No amount here is zero.
    named: BTreeMap<Tres, u64>,
}

/// In the order of their slots.
const COMMON: [Tres; 8] = [
    Tres::Submissions,
    Tres::Jobs,
    Tres::Minutes,
    Tres::Cpus,
    Tres::Gpus(None),
    Tres::MemoryMb,
    Tres::Nodes,
    Tres::Billing,
];

impl Tres {
    /// By such a name as `gpu`, `gpu:a100` or `nvme`.
    pub fn generic(name: &str) -> Self {
        match name.split_once(':') {
            Some(("gpu", kind)) => Self::Gpus(Some(kind.into())),
            _ if name == "gpu" => Self::Gpus(None),
            _ => Self::Counted(name.into()),
        }
    }

    fn slot(&self) -> Option<usize> {
        match self {
            Self::Submissions => Some(0),
            Self::Jobs => Some(1),
            Self::Minutes => Some(2),
            Self::Cpus => Some(3),
            Self::Gpus(None) => Some(4),
            Self::MemoryMb => Some(5),
            Self::Nodes => Some(6),
            Self::Billing => Some(7),
            Self::Gpus(Some(_)) | Self::Counted(_) | Self::Licence(_) | Self::Accruing => None,
        }
    }
}

impl ResourceVector {
    pub fn get(&self, tres: &Tres) -> u64 {
        match tres.slot() {
            Some(slot) => self.common[slot],
            None => self.named.get(tres).copied().unwrap_or(0),
        }
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (Tres, u64)> {
        let common = COMMON.into_iter().zip(self.common).filter(|&(_, amount)| amount > 0);
        common.chain(self.named.iter().map(|(tres, &amount)| (tres.clone(), amount)))
    }

    pub fn subtract(&mut self, amounts: impl IntoIterator<Item = (Tres, u64)>) {
        for (tres, amount) in amounts {
            let left = self.get(&tres).saturating_sub(amount);
            self.set(tres, left);
        }
    }

    fn set(&mut self, tres: Tres, amount: u64) {
        if let Some(slot) = tres.slot() {
            self.common[slot] = amount;
        } else if amount == 0 {
            self.named.remove(&tres);
        } else {
            self.named.insert(tres, amount);
        }
    }
}

impl Extend<(Tres, u64)> for ResourceVector {
    fn extend<I: IntoIterator<Item = (Tres, u64)>>(&mut self, amounts: I) {
        for (tres, amount) in amounts {
            let sum = self.get(&tres).saturating_add(amount);
            self.set(tres, sum);
        }
    }
}

impl FromIterator<(Tres, u64)> for ResourceVector {
    fn from_iter<I: IntoIterator<Item = (Tres, u64)>>(amounts: I) -> Self {
        let mut vector = Self::default();
        vector.extend(amounts);
        vector
    }
}

/// A kind of thing that is counted. Slurm calls these trackable resources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tres {
    /// Jobs that wait or run, where each task of an array is one.
    Submissions,
    /// Jobs that run.
    Jobs,
    /// Minutes of a time limit.
    Minutes,
    Cpus,
    /// GPUs of one type, or of all.
    Gpus(Option<String>),
    Counted(String),
    Licence(String),
    MemoryMb,
    Nodes,
    /// The price of the others, by the weights of the job's partition.
    Billing,
    /// Waiting jobs whose age counts towards their priority.
    Accruing,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_added_and_taken_away_leaves_no_trace() {
        let amounts = [(Tres::Cpus, 4), (Tres::Licence("matlab".into()), 2), (Tres::Cpus, 3)];
        let mut vector = ResourceVector::from_iter(amounts.clone());
        assert_eq!(vector.get(&Tres::Cpus), 7);
        assert_eq!(vector.get(&Tres::Licence("matlab".into())), 2);
        vector.subtract(amounts);
        assert_eq!(vector, ResourceVector::default());
    }
}
