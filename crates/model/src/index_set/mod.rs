//! Sets of small numbers: a node's CPUs, an array's tasks.
//!
//! Nearly every set is a few ranges. One that is stepped or cut up becomes a compressed bitmap, so that taking a task
//! from an array costs about the same whatever its indexes are.

mod encoding;
mod ranges;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use either::Either;
use roaring::RoaringBitmap;
use smallvec::smallvec;

pub(crate) use self::encoding::serialize_compactly;
use self::ranges::Ranges;

/// With more ranges than this, a bitmap is quicker.
const FEW: usize = 64;

#[derive(Clone)]
pub struct IndexSet(Form);

/// Equal sets may have different forms.
#[derive(Clone)]
enum Form {
    Ranges(Ranges),
    Bitmap(Arc<RoaringBitmap>),
}

impl Default for IndexSet {
    fn default() -> Self {
        Self(Form::Ranges(Ranges::new()))
    }
}

impl From<Vec<(u32, u32)>> for IndexSet {
    fn from(ranges: Vec<(u32, u32)>) -> Self {
        Self::from_ranges(ranges.into())
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        Self::from_ranges(indexes.into_iter().map(|index| (index, index)).collect())
    }
}

impl IndexSet {
    pub fn one(index: u32) -> Self {
        Self(Form::Ranges(smallvec![(index, index)]))
    }

    /// Zero up to, but not including, `count`.
    pub fn below(count: u32) -> Self {
        Self(Form::Ranges(
            count.checked_sub(1).map(|last| (0, last)).into_iter().collect(),
        ))
    }

    fn from_ranges(mut ranges: Ranges) -> Self {
        ranges::normalise(&mut ranges);
        Self(Form::Ranges(ranges)).in_best_form()
    }

    fn from_bitmap(bitmap: RoaringBitmap) -> Self {
        Self(Form::Bitmap(bitmap.into())).in_best_form()
    }

    fn in_best_form(mut self) -> Self {
        self.choose_form();
        self
    }

    fn choose_form(&mut self) {
        match &self.0 {
            // A bitmap has a block for each 65,536 numbers, so a few vast ranges stay as they are.
            Form::Ranges(ranges) if ranges.len() > FEW && (self.len() >> 16) as usize <= ranges.len() => {
                self.0 = Form::Bitmap(self.bitmap().into_owned().into());
            }
            Form::Bitmap(bitmap) if bitmap.len() <= FEW as u64 => self.0 = Form::Ranges(self.ranges().collect()),
            _ => {}
        }
    }

    fn bitmap(&self) -> Cow<'_, RoaringBitmap> {
        match &self.0 {
            Form::Bitmap(bitmap) => Cow::Borrowed(bitmap),
            Form::Ranges(ranges) => {
                let mut bitmap = RoaringBitmap::new();
                for &(low, high) in ranges {
                    bitmap.insert_range(low..=high);
                }
                Cow::Owned(bitmap)
            }
        }
    }

    /// Inclusive, in order, and with a gap between each and the next.
    pub fn ranges(&self) -> impl Iterator<Item = (u32, u32)> + '_ {
        match &self.0 {
            Form::Ranges(ranges) => Either::Left(ranges.iter().copied()),
            Form::Bitmap(bitmap) => {
                let mut indexes = bitmap.iter();
                Either::Right(std::iter::from_fn(move || Some(indexes.next_range()?.into_inner())))
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges().flat_map(|(low, high)| low..=high)
    }

    pub fn len(&self) -> u32 {
        match &self.0 {
            Form::Ranges(ranges) => ranges
                .iter()
                .fold(0, |sum, (low, high)| sum.saturating_add(high - low).saturating_add(1)),
            Form::Bitmap(bitmap) => bitmap.len().try_into().unwrap_or(u32::MAX),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first().is_none()
    }

    pub fn first(&self) -> Option<u32> {
        match &self.0 {
            Form::Ranges(ranges) => ranges.first().map(|range| range.0),
            Form::Bitmap(bitmap) => bitmap.min(),
        }
    }

    pub fn last(&self) -> Option<u32> {
        match &self.0 {
            Form::Ranges(ranges) => ranges.last().map(|range| range.1),
            Form::Bitmap(bitmap) => bitmap.max(),
        }
    }

    /// The member of a set of one.
    pub fn only(&self) -> Option<u32> {
        self.first().filter(|&first| Some(first) == self.last())
    }

    pub fn contains(&self, index: u32) -> bool {
        self.has_any_between(index, index)
    }

    fn has_any_between(&self, low: u32, high: u32) -> bool {
        match &self.0 {
            Form::Ranges(ranges) => !ranges::overlapping(ranges, low, high).is_empty(),
            Form::Bitmap(bitmap) => bitmap.range(low..=high).next().is_some(),
        }
    }

    pub fn intersects(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Form::Bitmap(left), Form::Bitmap(right)) => !left.is_disjoint(right),
            (Form::Ranges(ranges), _) => ranges.iter().any(|&(low, high)| other.has_any_between(low, high)),
            (Form::Bitmap(_), Form::Ranges(_)) => other.intersects(self),
        }
    }

    pub fn lowest(&self, count: u32) -> Self {
        let mut left = count;
        let head = |(low, high): (u32, u32)| {
            let last = high.min(low.saturating_add(left.checked_sub(1)?));
            left -= last - low + 1;
            Some((low, last))
        };
        Self(Form::Ranges(self.ranges().map_while(head).collect())).in_best_form()
    }

    /// As [`union`](Self::union), in place.
    pub fn add(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Form::Ranges(ranges), Form::Ranges(more)) => {
                for &(low, high) in more.iter() {
                    ranges::insert(ranges, low, high);
                }
            }
            (Form::Bitmap(bitmap), _) => *Arc::make_mut(bitmap) |= &*other.bitmap(),
            (Form::Ranges(_), Form::Bitmap(_)) => *self = other.union(self),
        }
        self.choose_form();
    }

    /// As [`minus`](Self::minus), in place.
    pub fn remove(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Form::Ranges(ranges), Form::Ranges(cuts)) => {
                for &(low, high) in cuts.iter() {
                    ranges::remove(ranges, low, high);
                }
            }
            (Form::Bitmap(bitmap), Form::Ranges(cuts)) => {
                let bitmap = Arc::make_mut(bitmap);
                cuts.iter().for_each(|&(low, high)| _ = bitmap.remove_range(low..=high));
            }
            (_, Form::Bitmap(cuts)) => *self = Self::from_bitmap(&*self.bitmap() - &**cuts),
        }
        self.choose_form();
    }

    pub fn union(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Form::Ranges(left), Form::Ranges(right)) => Self::from_ranges(left.iter().chain(right).copied().collect()),
            _ => Self::from_bitmap(&*self.bitmap() | &*other.bitmap()),
        }
    }

    pub fn minus(&self, other: &Self) -> Self {
        if let (Form::Ranges(ranges), Form::Ranges(cuts)) = (&self.0, &other.0) {
            return Self(Form::Ranges(ranges::difference(ranges, cuts))).in_best_form();
        }
        let mut rest = self.clone();
        rest.remove(other);
        rest
    }

    pub fn intersection(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Form::Ranges(left), Form::Ranges(right)) => {
                Self(Form::Ranges(ranges::difference(left, &ranges::difference(left, right)))).in_best_form()
            }
            (Form::Bitmap(left), Form::Bitmap(right)) => Self::from_bitmap(&**left & &**right),
            (Form::Ranges(_), Form::Bitmap(bitmap)) => {
                // Clipped first, since a vast range would make a vast bitmap.
                let span = Self::from_ranges(other.first().zip(other.last()).into_iter().collect());
                Self::from_bitmap(&*self.intersection(&span).bitmap() & &**bitmap)
            }
            (Form::Bitmap(_), Form::Ranges(_)) => other.intersection(self),
        }
    }
}

impl PartialEq for IndexSet {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Form::Bitmap(left), Form::Bitmap(right)) => left.len() == right.len() && left.is_subset(right),
            _ => self.ranges().eq(other.ranges()),
        }
    }
}

impl Eq for IndexSet {}

impl Hash for IndexSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.len(), self.first(), self.last()).hash(state);
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (low, high)) in self.ranges().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            if low == high {
                write!(f, "{comma}{low}")
            } else {
                write!(f, "{comma}{low}-{high}")
            }?;
        }
        Ok(())
    }
}

impl fmt::Debug for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;
    use crate::JobRef;

    /// Of both forms, with runs that cross the edge of a bitmap's block.
    fn indexes() -> impl Strategy<Value = BTreeSet<u32>> {
        let few = btree_set(prop_oneof![0..40u32, u32::MAX - 3..], 0..30);
        let runs = vec((prop_oneof![0..900u32, 65_300..65_700u32], 1..6u32), 0..300);
        let many = runs.prop_map(|runs| runs.into_iter().flat_map(|(low, length)| low..low + length).collect());
        prop_oneof![few, many]
    }

    fn members(set: &IndexSet) -> BTreeSet<u32> {
        assert!(
            set.ranges()
                .zip(set.ranges().skip(1))
                .all(|(range, next)| range.1 + 1 < next.0),
            "{set}"
        );
        set.iter().collect()
    }

    proptest! {
        #[test]
        fn behaves_like_a_set(a in indexes(), b in indexes(), probe in 0..400u32) {
            let (left, right): (IndexSet, IndexSet) = (a.iter().copied().collect(), b.iter().copied().collect());
            prop_assert_eq!(left.len() as usize, a.len());
            prop_assert_eq!((left.first(), left.last()), (a.first().copied(), a.last().copied()));
            prop_assert_eq!(left.contains(probe), a.contains(&probe));
            prop_assert_eq!(left.intersects(&right), !a.is_disjoint(&b));
            prop_assert_eq!(left.lowest(probe), a.iter().copied().take(probe as usize).collect());
            prop_assert_eq!(members(&left.union(&right)), &a | &b);
            prop_assert_eq!(members(&left.minus(&right)), &a - &b);
            prop_assert_eq!(members(&left.intersection(&right)), &a & &b);
            let (mut more, mut fewer) = (left.clone(), left.clone());
            more.add(&right);
            fewer.remove(&right);
            prop_assert_eq!((more, fewer), (left.union(&right), left.minus(&right)));
            prop_assert_eq!(rmp_serde::from_slice::<IndexSet>(&rmp_serde::to_vec(&left).unwrap()).unwrap(), left);
        }
    }

    #[test]
    fn a_stepped_million_is_small_in_a_request() {
        let name = JobRef {
            tasks: Some((0..1_000_000).step_by(2).collect()),
            ..crate::JobId(1).into()
        };
        let bytes = rmp_serde::to_vec_named(&name).unwrap();
        assert!(bytes.len() < 150_000, "{}", bytes.len());
        assert_eq!(rmp_serde::from_slice::<JobRef>(&bytes).unwrap(), name);
    }
}
