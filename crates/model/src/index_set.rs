//! Sets of small numbers, kept as ranges: a node's CPUs, an array's tasks.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// Most sets have one or two, which take no allocation.
type Ranges = SmallVec<[(u32, u32); 2]>;

/// The ranges are inclusive and sorted, and never touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Ranges")]
pub struct IndexSet(Ranges);

impl From<Vec<(u32, u32)>> for IndexSet {
    fn from(ranges: Vec<(u32, u32)>) -> Self {
        Ranges::from(ranges).into()
    }
}

impl From<Ranges> for IndexSet {
    fn from(mut ranges: Ranges) -> Self {
        ranges.retain(|(low, high)| low <= high);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        indexes.into_iter().map(|index| (index, index)).collect::<Ranges>().into()
    }
}

impl IndexSet {
    pub fn one(index: u32) -> Self {
        Self(smallvec![(index, index)])
    }

    /// Zero up to, but not including, `count`.
    pub fn below(count: u32) -> Self {
        Self(count.checked_sub(1).map(|last| (0, last)).into_iter().collect())
    }

    pub fn len(&self) -> u32 {
        self.0.iter().fold(0, |sum, (low, high)| sum.saturating_add(high - low).saturating_add(1))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|range| range.0)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|range| range.1)
    }

    /// The member of a set of one.
    pub fn only(&self) -> Option<u32> {
        self.first().filter(|&first| Some(first) == self.last())
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.get(self.0.partition_point(|range| range.1 < index)).is_some_and(|range| range.0 <= index)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(low, high)| low..=high)
    }

    pub fn lowest(&self, count: u32) -> Self {
        let mut left = count;
        let head = |&(low, high): &(u32, u32)| {
            let last = high.min(low.saturating_add(left.checked_sub(1)?));
            left -= last - low + 1;
            Some((low, last))
        };
        Self(self.0.iter().map_while(head).collect())
    }

    /// As [`union`](Self::union), but quick where this set is much the larger.
    pub fn add(&mut self, other: &Self) {
        for &(low, high) in &other.0 {
            let touched = self.overlapping(low.saturating_sub(1), high.saturating_add(1));
            let widen = |(low, high): (u32, u32), own: &(u32, u32)| (low.min(own.0), high.max(own.1));
            let joined = self.0[touched.clone()].iter().fold((low, high), widen);
            self.replace(touched, [joined]);
        }
    }

    /// Likewise for [`minus`](Self::minus).
    pub fn remove(&mut self, other: &Self) {
        for &(low, high) in &other.0 {
            let touched = self.overlapping(low, high);
            let ranges = &self.0[touched.clone()];
            let before = ranges.first().filter(|own| own.0 < low).map(|own| (own.0, low - 1));
            let after = ranges.last().filter(|own| own.1 > high).map(|own| (high + 1, own.1));
            self.replace(touched, before.into_iter().chain(after));
        }
    }

    fn replace(&mut self, old: Range<usize>, new: impl IntoIterator<Item = (u32, u32)>) {
        self.0.drain(old.clone());
        self.0.insert_many(old.start, new);
    }

    fn overlapping(&self, low: u32, high: u32) -> Range<usize> {
        self.0.partition_point(|own| own.1 < low)..self.0.partition_point(|own| own.0 <= high)
    }

    pub fn union(&self, other: &Self) -> Self {
        Ranges::from_iter(self.0.iter().chain(&other.0).copied()).into()
    }

    pub fn minus(&self, other: &Self) -> Self {
        let mut kept = Ranges::new();
        for &(low, high) in &self.0 {
            let mut rest = Some(low);
            let cuts = &other.0[other.0.partition_point(|cut| cut.1 < low)..];
            for &(cut_low, cut_high) in cuts.iter().take_while(|cut| cut.0 <= high) {
                kept.extend(rest.filter(|&from| from < cut_low).map(|from| (from, cut_low - 1)));
                rest = cut_high.checked_add(1);
            }
            kept.extend(rest.filter(|&from| from <= high).map(|from| (from, high)));
        }
        Self(kept)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.minus(&self.minus(other))
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (low, high)) in self.0.iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            if low == high { write!(f, "{comma}{low}") } else { write!(f, "{comma}{low}-{high}") }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    fn indexes() -> impl Strategy<Value = BTreeSet<u32>> {
        btree_set(prop_oneof![0..40u32, u32::MAX - 3..], 0..30)
    }

    proptest! {
        #[test]
        fn behaves_like_a_set(a in indexes(), b in indexes(), probe in 0..40u32) {
            let (left, right): (IndexSet, IndexSet) = (a.iter().copied().collect(), b.iter().copied().collect());
            prop_assert_eq!(left.len() as usize, a.len());
            prop_assert_eq!(left.contains(probe), a.contains(&probe));
            prop_assert_eq!(left.lowest(probe), a.iter().copied().take(probe as usize).collect());
            prop_assert_eq!(left.union(&right), a.union(&b).copied().collect());
            prop_assert_eq!(left.minus(&right), a.difference(&b).copied().collect());
            let (mut more, mut fewer) = (left.clone(), left.clone());
            more.add(&right);
            fewer.remove(&right);
            prop_assert_eq!((more, fewer), (left.union(&right), left.minus(&right)));
            prop_assert_eq!(left.intersection(&right), a.intersection(&b).copied().collect());
        }
    }
}
