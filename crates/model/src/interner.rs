//! Lets jobs share one copy of what they have in common, which for the jobs of a sweep is most of their memory.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use crate::{Identity, Job, JobRequest, JobSettings, StoredScript};

/// Values that were seen before this many others are not shared with later ones.
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Interner {
    owners: InternSet<Identity>,
    requests: InternSet<JobRequest>,
    settings: InternSet<JobSettings>,
    scripts: InternSet<StoredScript>,
}

impl Interner {
    pub fn intern(&mut self, job: &mut Job) {
        self.owners.intern(&mut job.owner);
        self.settings.intern(&mut Arc::make_mut(&mut job.request).settings);
        self.requests.intern(&mut job.request);
        for script in job.script.iter_mut() {
            self.scripts.intern(script);
        }
    }
}

/// Values that are in use, by their hashes. A collision only keeps two copies, so a quick hash will do.
pub struct InternSet<T>(HashMap<u64, Weak<T>>);

impl<T> Default for InternSet<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

/// A copy starts with nothing, which costs no time and changes no value.
impl<T> Clone for InternSet<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T: Eq + Hash> InternSet<T> {
    pub fn intern(&mut self, value: &mut Arc<T>) {
        if self.0.len() == self.0.capacity() {
            let has_room = self.0.len() < MAX_REMEMBERED;
            self.0.retain(|_, seen| has_room && seen.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let hash = self.0.hasher().hash_one(&*value);
        let seen = self.0.entry(hash).or_default();
        match seen.upgrade().filter(|same| same == value) {
            Some(same) => *value = same,
            None => *seen = Arc::downgrade(value),
        }
    }
}
