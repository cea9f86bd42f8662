//! The real store, in memory, and beside it the same record in a form that is quick to check.

use muster_store::{Commit, Follower, Store};

use super::*;

pub(super) struct Disk {
    pub store: Store,
    /// What a standby has read of the store.
    standby: Follower,
    events: BTreeMap<JobId, Vec<(Timestamp, Event)>>,
    /// As the events have them.
    pub jobs: BTreeMap<JobId, Job>,
}

impl Disk {
    pub(super) fn new() -> Self {
        Self {
            store: Store::in_memory().unwrap(),
            standby: Follower::default(),
            events: BTreeMap::new(),
            jobs: BTreeMap::new(),
        }
    }

    pub(super) fn commit(&mut self, changes: Changes) {
        let commit = Commit::of(changes);
        self.store.commit(&commit).unwrap();
        // Now and then, so that restarts find every mixture of pages and later events.
        if (commit.changes.records.last())
            .is_some_and(|last| self.events.get(&last.job).is_some_and(|all| all.len() % 3 == 0))
        {
            self.store.fold_changed_pages().unwrap();
        }
        for EventRecord { job, at, event } in commit.changes.records {
            match event.clone() {
                Event::Created(new) => assert!(self.jobs.insert(job, *new).is_none(), "job {job} is made twice"),
                event => drop(self.jobs.get_mut(&job).unwrap().apply(at, event)),
            }
            self.events.entry(job).or_default().push((at, event));
        }
    }

    pub(super) fn follow(&mut self, ended_since: Timestamp) {
        self.store.follow(&mut self.standby, ended_since).unwrap();
    }

    /// What the standby takes the lead with, which must be what a restart would find.
    pub(super) fn take_over(&mut self, ended_since: Timestamp) -> Snapshot {
        let standby = std::mem::take(&mut self.standby);
        let snapshot = self.store.snapshot_from(standby, ended_since).unwrap();
        assert_eq!(snapshot.jobs, self.store.snapshot(ended_since).unwrap().jobs);
        snapshot
    }

    pub(super) fn copy(&self, mark: Backup) -> Self {
        let store = Store::in_memory().unwrap();
        self.store.copy_to(&store).unwrap();
        store.mark_as_backup(mark).unwrap();
        Self {
            store,
            standby: Follower::default(),
            events: self.events.clone(),
            jobs: self.jobs.clone(),
        }
    }

    /// Whether the job had ended in an earlier round, when a late node came with another run of it.
    pub(super) fn was_revived(&self, id: JobId) -> bool {
        self.events[&id].windows(3).any(|events| {
            matches!(
                events,
                [(ended, Event::Ended { .. }), (_, Event::Requeued { .. }), (adopted, Event::Adopted(_))] if ended < adopted
            )
        })
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.events.values().flat_map(|events| replay(events.iter().cloned()))
    }
}
