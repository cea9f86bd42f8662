//! Which jobs wait for which, so that a job's start or end has only the conditions that it bears on judged again.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use muster_model::{Awaited, Condition, ConditionState, DependencyTarget, DependencyType, Job, JobId};

/// What a condition watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Watch(pub JobId, pub Extent);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    /// A job, or an array as a whole.
    Whole,
    /// Each of an array's tasks.
    EachTask,
    Task(u32),
}

impl Watch {
    const FIRST: Self = Self(JobId(0), Extent::Whole);
    const LAST: Self = Self(JobId(u32::MAX), Extent::Task(u32::MAX));

    /// None for a condition that is decided, or is about no job in particular.
    pub(crate) fn of(waiter: &Job, condition: &Condition) -> Option<Self> {
        let Condition {
            on: Awaited::Job(dependency_type, target),
            verdict: ConditionState::Open,
        } = *condition
        else {
            return None;
        };
        let extent = match target {
            DependencyTarget::Task(_, task) => Extent::Task(task),
            DependencyTarget::Array(_)
                if dependency_type == DependencyType::CounterpartSucceeded && waiter.array.is_some() =>
            {
                waiter.array_task().map_or(Extent::EachTask, Extent::Task)
            }
            DependencyTarget::Array(_) | DependencyTarget::Job(_) => Extent::Whole,
        };
        Some(Self(target.id(), extent))
    }

    pub(crate) fn all_of(waiter: &Job) -> impl Iterator<Item = Self> {
        let conditions = waiter.dependency.iter().flat_map(|dependency| &dependency.conditions);
        conditions.filter_map(|condition| Self::of(waiter, condition))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Dependents {
    waiters: BTreeSet<(Watch, JobId)>,
    /// What may have changed since each waiter was last reviewed.
    news: BTreeSet<(JobId, Watch)>,
}

impl Dependents {
    pub(crate) fn add(&mut self, waiter: &Job) {
        for watch in Watch::all_of(waiter) {
            self.waiters.insert((watch, waiter.id));
            self.news.insert((waiter.id, watch));
        }
    }

    pub(crate) fn remove(&mut self, waiter: JobId, watches: impl IntoIterator<Item = Watch>) {
        for watch in watches {
            self.waiters.remove(&(watch, waiter));
            self.news.remove(&(waiter, watch));
        }
    }

    fn watching(&self, target: JobId, extents: RangeInclusive<Extent>) -> impl Iterator<Item = (Watch, JobId)> {
        let (first, last) = extents.into_inner();
        self.waiters
            .range((Watch(target, first), JobId(0))..=(Watch(target, last), JobId(u32::MAX)))
            .copied()
    }

    pub(crate) fn is_awaited(&self, target: JobId) -> bool {
        self.watching(target, Extent::Whole..=Extent::Task(u32::MAX))
            .next()
            .is_some()
    }

    /// Returns the waiters, which are to be reviewed.
    pub(crate) fn tell(&mut self, target: JobId, extents: RangeInclusive<Extent>) -> Vec<JobId> {
        let told = Vec::from_iter(self.watching(target, extents));
        self.news.extend(told.iter().map(|&(watch, waiter)| (waiter, watch)));
        told.into_iter().map(|(_, waiter)| waiter).collect()
    }

    /// Takes what may have changed for a waiter, in order.
    pub(crate) fn take_news(&mut self, waiter: JobId) -> Vec<Watch> {
        let news = self.news.range((waiter, Watch::FIRST)..=(waiter, Watch::LAST));
        let watches = Vec::from_iter(news.map(|&(_, watch)| watch));
        for &watch in &watches {
            self.news.remove(&(waiter, watch));
        }
        watches
    }
}
