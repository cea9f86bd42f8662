//! The tasks that a job array asks for.

use serde::{Deserialize, Serialize};

use crate::IndexSet;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArrayRequest {
    pub count: u32,
    pub first: u32,
    pub last: u32,
    pub stride: u32,
    /// The most tasks that run at once.
    pub throttle: Option<u32>,
}

impl ArrayRequest {
    pub fn over(tasks: &IndexSet, throttle: Option<u32>) -> Self {
        let count = tasks.len();
        let first = tasks.first().unwrap_or(0);
        let last = tasks.last().unwrap_or(0);
        let gap = tasks.iter().nth(1).map_or(1, |second| second - first);
        let even = gap > 1 && tasks.iter().eq((first..=last).step_by(gap as usize));
        Self {
            count,
            first,
            last,
            stride: if even { gap } else { 1 },
            throttle,
        }
    }

    /// False only for an index that is certainly not one of the array's.
    pub fn may_have(&self, task: u32) -> bool {
        (self.first..=self.last).contains(&task) && (task - self.first).is_multiple_of(self.stride)
    }

    /// The array's indexes, if they are evenly spaced and so can be told from these numbers.
    pub fn tasks(&self) -> Option<IndexSet> {
        let gaps = self.last.checked_sub(self.first)?.checked_div(self.stride)?;
        (gaps.checked_add(1) == Some(self.count)).then(|| match self.stride {
            1 => vec![(self.first, self.last)].into(),
            stride => (self.first..=self.last).step_by(stride as usize).collect(),
        })
    }
}
