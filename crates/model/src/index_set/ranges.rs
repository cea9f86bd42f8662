//! Set operations on lists of ranges. The ranges are inclusive and sorted, and never touch.

use std::ops::Range;

use smallvec::SmallVec;

/// Most sets have one or two, which take no allocation.
pub(super) type Ranges = SmallVec<[(u32, u32); 2]>;

pub(super) fn normalise(ranges: &mut Ranges) {
    ranges.retain(|(low, high)| low <= high);
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1.saturating_add(1);
        if touches {
            kept.1 = kept.1.max(next.1);
        }
        touches
    });
}

/// The positions of the ranges that have a number from `low` to `high`.
pub(super) fn overlapping(ranges: &Ranges, low: u32, high: u32) -> Range<usize> {
    ranges.partition_point(|range| range.1 < low)..ranges.partition_point(|range| range.0 <= high)
}

pub(super) fn insert(ranges: &mut Ranges, low: u32, high: u32) {
    let touched = overlapping(ranges, low.saturating_sub(1), high.saturating_add(1));
    let mut joined = (low, high);
    for range in &ranges[touched.clone()] {
        joined = (joined.0.min(range.0), joined.1.max(range.1));
    }
    replace(ranges, touched, [joined]);
}

pub(super) fn remove(ranges: &mut Ranges, low: u32, high: u32) {
    let touched = overlapping(ranges, low, high);
    let cut = &ranges[touched.clone()];
    let before = cut
        .first()
        .filter(|range| range.0 < low)
        .map(|range| (range.0, low - 1));
    let after = cut
        .last()
        .filter(|range| range.1 > high)
        .map(|range| (high + 1, range.1));
    replace(ranges, touched, before.into_iter().chain(after));
}

fn replace(ranges: &mut Ranges, old: Range<usize>, new: impl IntoIterator<Item = (u32, u32)>) {
    ranges.drain(old.clone());
    ranges.insert_many(old.start, new);
}

pub(super) fn difference(ranges: &Ranges, cuts: &Ranges) -> Ranges {
    let mut kept = Ranges::new();
    for &(low, high) in ranges {
        let mut rest = Some(low);
        for &(cut_low, cut_high) in &cuts[overlapping(cuts, low, high)] {
            kept.extend(rest.filter(|&from| from < cut_low).map(|from| (from, cut_low - 1)));
            rest = cut_high.checked_add(1);
        }
        kept.extend(rest.filter(|&from| from <= high).map(|from| (from, high)));
    }
    kept
}
