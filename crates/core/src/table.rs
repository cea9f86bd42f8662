//! Collections whose copies share all that neither has changed, so that a large cluster is quickly copied.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use muster_model::JobId;

const PAGE: usize = 64;

/// Something for each of some jobs. Ids come in runs, so they are kept in pages.
#[derive(Clone)]
pub(crate) struct Table<T>(BTreeMap<usize, Arc<[Option<T>; PAGE]>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn page_and_slot(id: &JobId) -> (usize, usize) {
    (id.0 as usize / PAGE, id.0 as usize % PAGE)
}

impl<T: Clone> Table<T> {
    pub(crate) fn get(&self, id: &JobId) -> Option<&T> {
        let (page, slot) = page_and_slot(id);
        self.0.get(&page)?[slot].as_ref()
    }

    pub(crate) fn get_mut(&mut self, id: &JobId) -> Option<&mut T> {
        let (page, slot) = page_and_slot(id);
        Arc::make_mut(self.0.get_mut(&page)?)[slot].as_mut()
    }

    pub(crate) fn contains_key(&self, id: &JobId) -> bool {
        self.get(id).is_some()
    }

    pub(crate) fn insert(&mut self, id: JobId, value: T) -> Option<T> {
        let (page, slot) = page_and_slot(&id);
        Arc::make_mut(self.0.entry(page).or_insert_with(|| Arc::new([const { None }; PAGE])))[slot].replace(value)
    }

    pub(crate) fn remove(&mut self, id: &JobId) -> Option<T> {
        let (page, slot) = page_and_slot(id);
        let slots = Arc::make_mut(self.0.get_mut(&page)?);
        let value = slots[slot].take()?;
        if slots.iter().all(Option::is_none) {
            self.0.remove(&page);
        }
        Some(value)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In order of id.
    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.values_from(JobId(0))
    }

    pub(crate) fn values_from(&self, id: JobId) -> impl Iterator<Item = &T> {
        let (first, slot) = page_and_slot(&id);
        self.0.range(first..).flat_map(move |(&page, slots)| &slots[if page == first { slot } else { 0 }..]).flatten()
    }
}

impl<T: Clone> Index<&JobId> for Table<T> {
    type Output = T;

    fn index(&self, id: &JobId) -> &T {
        self.get(id).expect("an index names only jobs that are in memory")
    }
}

#[derive(Clone, Default)]
pub(crate) struct List<T>(Vec<Arc<T>>);

impl<T: Clone> List<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn push(&mut self, value: T) {
        self.0.push(value.into());
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(Arc::as_ref)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(Arc::make_mut)
    }
}

impl<T> Index<usize> for List<T> {
    type Output = T;

    fn index(&self, place: usize) -> &T {
        &self.0[place]
    }
}

impl<T: Clone> IndexMut<usize> for List<T> {
    fn index_mut(&mut self, place: usize) -> &mut T {
        Arc::make_mut(&mut self.0[place])
    }
}
