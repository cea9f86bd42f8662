//! The queue: pending jobs that wait only for resources, or for room within their limits.
//!
//! Jobs with the same user, account, QOS, partitions, resources and time limit form a *class*. If the first job of a
//! class cannot start, none of the others can, so the scheduler tries only that one. A pass therefore costs as much as
//! there are classes, however many jobs each has.
//!
//! A class is in one of three states: it has a rank, it needs one because its first job has changed, or it sleeps
//! because a limit holds it back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use muster_model::{InternSet, Job, JobId, JobSettings, Shape, TimeLimit, Timestamp};

use super::usage::AssociationKey;
use crate::collections::Table;

/// All that placement needs to know of a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ResourceRequest {
    pub partitions: Vec<String>,
    pub shape: Shape,
    pub time_limit: Option<TimeLimit>,
    pub reservation: Option<String>,
    /// The types of GPU of which its limits allow it no more.
    pub barred_gpus: Vec<String>,
    pub least_time: Option<TimeLimit>,
    /// The magnetic reservations that are open to it.
    pub magnets: Vec<String>,
    /// While it still waits for so few.
    pub most_switches: Option<u32>,
}

impl ResourceRequest {
    pub(crate) fn of(
        JobSettings {
            partitions,
            shape,
            time_limit,
            reservation,
            least_time,
            ..
        }: &JobSettings,
    ) -> Self {
        let partitions = partitions.clone();
        let shape = shape.clone();
        let reservation = reservation.clone();
        Self {
            partitions,
            shape,
            barred_gpus: Vec::new(),
            time_limit: *time_limit,
            reservation,
            least_time: *least_time,
            magnets: Vec::new(),
            most_switches: None,
        }
    }

    /// The limits below `limit` that the job would accept, and that end by one of these times. The longest is first.
    pub(crate) fn limits_that_end_by(
        &self,
        times: impl Iterator<Item = Timestamp>,
        start: Timestamp,
        limit: TimeLimit,
    ) -> Vec<TimeLimit> {
        let Some(least) = self.least_time else {
            return Vec::new();
        };
        let until = |end: Timestamp| Some(TimeLimit::Minutes((end.since(start).as_secs() / 60).try_into().ok()?));
        let accepted = BTreeSet::from_iter(
            times
                .filter_map(until)
                .filter(|shorter| (least..limit).contains(shorter)),
        );
        accepted.into_iter().rev().collect()
    }
}

/// One, or one for each component. Classes that request the same mostly share these.
pub(crate) type ResourceRequests = Arc<Vec<ResourceRequest>>;

/// What a class's jobs have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobClass {
    pub requests: ResourceRequests,
    pub association_key: AssociationKey,
    pub nice: i32,
    pub set_priority: Option<u32>,
    /// The jobs' array, if it limits how many of its tasks run at once, and that limit.
    pub throttle: Option<(JobId, u32)>,
    /// A job that is to start again in its old place is in a class of its own.
    pub recovering: Option<JobId>,
}

/// A job's place in its class, which also settles ties between classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    name: (JobId, Option<u32>),
    pub job: JobId,
}

impl QueueKey {
    pub(crate) fn of(job: &Job) -> Self {
        Self {
            name: job.lasting_name(),
            job: job.id,
        }
    }
}

/// A class's place among the others. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub is_recovering: Reverse<bool>,
    /// The room that a job has made must not go to another.
    pub is_preempting: Reverse<bool>,
    pub has_reservation: Reverse<bool>,
    pub tier: Reverse<u16>,
    pub priority: Reverse<i64>,
    pub key: QueueKey,
}

/// A class's place in [`Queue::classes`], which another takes once it has emptied.
pub(crate) type ClassId = u32;

#[derive(Clone)]
struct ClassEntry {
    class: Arc<JobClass>,
    /// Copies of the cluster share these until they change.
    keys: Arc<BTreeSet<QueueKey>>,
    /// The first of those, which a listing wants for every job.
    head: Option<JobId>,
    rank: Option<Rank>,
    /// A pass has come to it since it got its rank.
    was_visited: bool,
}

/// Whose job must end before a sleeping class could start one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum WakeCondition {
    User(CompactString),
    Array(JobId),
    Anyone,
}

#[derive(Clone, Default)]
pub(crate) struct Queue {
    classes: Vec<ClassEntry>,
    emptied: Vec<ClassId>,
    ids: HashMap<Arc<JobClass>, ClassId>,
    requests: InternSet<Vec<ResourceRequest>>,
    places: Table<(QueueKey, ClassId)>,
    ranked: BTreeMap<Rank, ClassId>,
    /// The ranked classes that every pass visits, however far back they are: new ones, and protected ones.
    due: BTreeSet<Rank>,
    /// Classes whose first jobs have changed, and some that have since emptied.
    unranked: Vec<ClassId>,
    /// Classes that a limit holds back, which passes leave out until a job ends.
    asleep: HashMap<WakeCondition, BTreeSet<ClassId>>,
    /// Classes whose ranks are out of date.
    stale: Range<ClassId>,
}

impl Queue {
    /// Returns whether the job is first in its class.
    pub(crate) fn insert(&mut self, key: QueueKey, class: JobClass) -> bool {
        let id = self.ids.get(&class).copied().unwrap_or_else(|| self.open(class));
        self.places.insert(key.job, (key, id));
        let keys = Arc::make_mut(&mut self.classes[id as usize].keys);
        keys.insert(key);
        let is_first = keys.first() == Some(&key);
        if is_first {
            self.head_changed(id);
        }
        is_first
    }

    fn open(&mut self, mut class: JobClass) -> ClassId {
        self.requests.intern(&mut class.requests);
        let class = Arc::new(class);
        let id = self.emptied.pop().unwrap_or(self.classes.len() as ClassId);
        self.ids.insert(class.clone(), id);
        match self.classes.get_mut(id as usize) {
            Some(members) => members.class = class,
            None => self.classes.push(ClassEntry {
                class,
                keys: Arc::default(),
                head: None,
                rank: None,
                was_visited: false,
            }),
        }
        id
    }

    /// Returns whether the job was first in a class.
    pub(crate) fn remove(&mut self, job: JobId) -> bool {
        let Some((key, id)) = self.places.remove(&job) else {
            return false;
        };
        let ClassEntry { class, keys, .. } = &mut self.classes[id as usize];
        let was_first = keys.first() == Some(&key);
        Arc::make_mut(keys).remove(&key);
        if keys.is_empty() {
            self.ids.remove(class);
            self.emptied.push(id);
        }
        if was_first {
            self.head_changed(id);
        }
        was_first
    }

    fn head_changed(&mut self, id: ClassId) {
        let entry = &mut self.classes[id as usize];
        entry.head = entry.keys.first().map(|key| key.job);
        self.unrank(id);
    }

    fn unrank(&mut self, id: ClassId) {
        if let Some(rank) = self.classes[id as usize].rank.take() {
            self.ranked.remove(&rank);
            self.due.remove(&rank);
        }
        self.unranked.push(id);
    }

    pub(crate) fn classes(&self) -> usize {
        self.ids.len()
    }

    pub(crate) fn outdate_ranks(&mut self) {
        self.stale = 0..self.classes.len() as ClassId;
    }

    pub(crate) fn has_stale_ranks(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(crate) fn drop_stale_ranks(&mut self, most: usize) {
        for id in Vec::from_iter(self.stale.by_ref().take(most)) {
            self.unrank(id);
        }
    }

    /// A class that needs a rank, with its first job.
    pub(crate) fn pop_unranked(&mut self) -> Option<(ClassId, JobId)> {
        loop {
            let id = self.unranked.pop()?;
            let ClassEntry { head, rank, .. } = self.classes[id as usize];
            if let Some(head) = head.filter(|_| rank.is_none()) {
                return Some((id, head));
            }
        }
    }

    pub(crate) fn set_rank(&mut self, id: ClassId, rank: Rank) {
        let members = &mut self.classes[id as usize];
        members.rank = Some(rank);
        members.was_visited = false;
        self.ranked.insert(rank, id);
        self.due.insert(rank);
    }

    /// The classes that rank behind `after`, best first, and whether each has been visited before with that rank.
    pub(crate) fn behind(&self, after: Option<Rank>) -> impl Iterator<Item = (Rank, &JobClass, bool)> {
        let ranked = self
            .ranked
            .range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        ranked.map(|(&rank, &id)| {
            (
                rank,
                &*self.classes[id as usize].class,
                self.classes[id as usize].was_visited,
            )
        })
    }

    pub(crate) fn next_due(&self, after: Option<Rank>) -> Option<Rank> {
        self.due
            .range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .next()
            .copied()
    }

    /// Returns the class, and whether it has been visited before with this rank.
    pub(crate) fn visit(&mut self, rank: Rank) -> (Arc<JobClass>, bool) {
        self.due.remove(&rank);
        let members = &mut self.classes[self.ranked[&rank] as usize];
        (members.class.clone(), std::mem::replace(&mut members.was_visited, true))
    }

    pub(crate) fn keep_due(&mut self, rank: Rank) {
        if self.ranked.contains_key(&rank) {
            self.due.insert(rank);
        }
    }

    /// Call on a class that has just been visited.
    pub(crate) fn put_to_sleep(&mut self, rank: Rank, wake_condition: WakeCondition) {
        if let Some(id) = self.ranked.remove(&rank) {
            self.classes[id as usize].rank = None;
            self.asleep.entry(wake_condition).or_default().insert(id);
        }
    }

    /// Call when a job of this user and family has let go of what it had.
    pub(crate) fn wake(&mut self, user: &str, family: JobId) {
        if self.asleep.is_empty() {
            return;
        }
        for wake_condition in [
            WakeCondition::User(user.into()),
            WakeCondition::Array(family),
            WakeCondition::Anyone,
        ] {
            self.unranked
                .extend(self.asleep.remove(&wake_condition).into_iter().flatten());
        }
    }

    /// The jobs in this job's class, in order.
    pub(crate) fn class_of(&self, job: JobId) -> impl Iterator<Item = JobId> {
        let class = self.places.get(&job).map(|&(_, id)| &self.classes[id as usize]);
        class
            .into_iter()
            .flat_map(|members| members.keys.iter().map(|key| key.job))
    }

    /// The first job in this job's class, if the job is in the queue.
    pub(crate) fn head_of_class(&self, job: JobId) -> Option<JobId> {
        self.classes[self.places.get(&job)?.1 as usize].head
    }
}
