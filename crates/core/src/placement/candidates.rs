//! Nodes that have room, and how to make up enough of them. Jobs and steps both choose in this way.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::successors;

use muster_model::NodeCount;

/// A node with room for at least one task. `place` is its position in the order of preference.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub place: usize,
    pub room: Capacity,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    pub tasks: u32,
    pub gpus: u32,
}

impl Capacity {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            tasks: self.tasks.saturating_add(other.tasks),
            gpus: self.gpus.saturating_add(other.gpus),
        }
    }

    pub(super) fn holds(self, need: Self) -> bool {
        self.tasks >= need.tasks && self.gpus >= need.gpus
    }
}

/// The first from this place on that has room for so many tasks.
pub(super) type NextCandidate<'a> = &'a dyn Fn(usize, u32) -> Option<Candidate>;

pub(super) fn every_candidate(next: NextCandidate, tasks: u32) -> impl Iterator<Item = Candidate> {
    successors(next(0, tasks), move |last| next(last.place + 1, tasks))
}

/// The candidates that could be chosen: the first in order, and each later one that is among the roomiest so far.
pub(super) fn shortlist(next: NextCandidate, count: NodeCount, need: Capacity) -> Vec<Candidate> {
    let min = count.min as usize;
    let max = count.max as usize;
    let need = u64::from(need.tasks);
    let mut listed = Vec::<Candidate>::new();
    let mut roomiest = BinaryHeap::new();
    let mut held = 0;
    let mut least = 1;
    while let Some(candidate) = next(listed.last().map_or(0, |last| last.place + 1), least) {
        listed.push(candidate);
        roomiest.push(Reverse(u64::from(candidate.room.tasks)));
        held += u64::from(candidate.room.tasks);
        if listed.len() == min && held >= need {
            break;
        }
        while let Some(&Reverse(weakest)) = roomiest.peek() {
            if roomiest.len() <= max && (roomiest.len() <= min || held - weakest < need) {
                let is_enough = roomiest.len() == max || (roomiest.len() >= min && held >= need);
                least = if is_enough {
                    (weakest as u32).saturating_add(1)
                } else {
                    1
                };
                break;
            }
            roomiest.pop();
            held -= weakest;
        }
    }
    listed
}

pub(crate) fn total_room<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> Capacity {
    candidates
        .into_iter()
        .fold(Capacity::default(), |sum, candidate| sum.plus(candidate.room))
}

fn sort_roomiest_first(candidates: &mut [Candidate], need: Capacity) {
    candidates.sort_by_key(|candidate| Reverse((candidate.room.gpus.min(need.gpus), candidate.room.tasks)));
}

pub(super) fn fewest_nodes(forced: &[Candidate], others: &[Candidate], need: Capacity) -> Option<u32> {
    let mut others = others.to_vec();
    sort_roomiest_first(&mut others, need);
    let mut count = 0;
    let mut room = total_room(forced);
    while !room.holds(need) {
        room = room.plus(others.get(count)?.room);
        count += 1;
    }
    Some((forced.len() + count) as u32)
}

/// Makes up `count` nodes that hold `need`: the first in order if they will do, and else the roomiest.
pub(crate) fn choose(
    mut chosen: Vec<Candidate>,
    mut others: Vec<Candidate>,
    count: u32,
    need: Capacity,
) -> Option<Vec<Candidate>> {
    let more = (count as usize)
        .checked_sub(chosen.len())
        .filter(|&more| more <= others.len())?;
    if !total_room(chosen.iter().chain(&others[..more])).holds(need) {
        sort_roomiest_first(&mut others, need);
    }
    chosen.extend(&others[..more]);
    chosen.sort_unstable_by_key(|candidate| candidate.place);
    total_room(&chosen).holds(need).then_some(chosen)
}
