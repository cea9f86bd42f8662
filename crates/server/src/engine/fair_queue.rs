//! The order in which the engine takes its tasks, so that one user's flood leaves the others their turn.

use std::collections::{HashMap, VecDeque};

/// A queue in which the users take turns. The daemons, whose uid is None, count as one user.
pub(crate) struct FairQueue<T> {
    lines: HashMap<Option<u32>, VecDeque<T>>,
    order: VecDeque<Option<u32>>,
}

impl<T> FairQueue<T> {
    pub(crate) fn new() -> Self {
        Self {
            lines: HashMap::new(),
            order: VecDeque::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub(crate) fn push(&mut self, (uid, item): (Option<u32>, T)) {
        let line = self.lines.entry(uid).or_default();
        if line.is_empty() {
            self.order.push_back(uid);
        }
        line.push_back(item);
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let uid = self.order.pop_front()?;
        let line = self.lines.get_mut(&uid)?;
        if line.len() > 1 {
            self.order.push_back(uid);
        }
        line.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_user_waits_for_one_item_of_a_flood() {
        let mut turns = FairQueue::new();
        for (uid, item) in [(1, 'a'), (1, 'b'), (1, 'c'), (2, 'x'), (2, 'y')] {
            turns.push((Some(uid), item));
        }
        assert_eq!(String::from_iter(std::iter::from_fn(|| turns.pop())), "axbyc");
        assert!(turns.is_empty());
    }
}
