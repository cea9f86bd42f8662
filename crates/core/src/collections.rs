//! Persistent collections. A copy shares whatever neither side has changed, so a large cluster is quick to copy.

use std::mem::take;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use muster_model::JobId;

const SLOTS_PER_PAGE: usize = 64;
const PAGES_PER_BOOK: usize = 1024;

#[cfg(test)]
thread_local! {
    /// A measure of work.
    pub(crate) static LOOK_UPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

type Page<T> = Arc<[Option<T>; SLOTS_PER_PAGE]>;

/// A map from job ids. Ids come in runs, so values are kept in pages, and pages in books.
#[derive(Clone)]
pub(crate) struct Table<T>(Vec<Vec<Option<Page<T>>>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

fn book_page_and_slot(id: &JobId) -> (usize, usize, usize) {
    let page = id.0 as usize / SLOTS_PER_PAGE;
    (
        page / PAGES_PER_BOOK,
        page % PAGES_PER_BOOK,
        id.0 as usize % SLOTS_PER_PAGE,
    )
}

fn grown_to<T: Default>(list: &mut Vec<T>, place: usize) -> &mut T {
    list.resize_with(list.len().max(place + 1), T::default);
    &mut list[place]
}

impl<T: Clone> Table<T> {
    pub(crate) fn get(&self, id: &JobId) -> Option<&T> {
        #[cfg(test)]
        LOOK_UPS.set(LOOK_UPS.get() + 1);
        let (book, page, slot) = book_page_and_slot(id);
        self.0.get(book)?.get(page)?.as_ref()?[slot].as_ref()
    }

    pub(crate) fn get_mut(&mut self, id: &JobId) -> Option<&mut T> {
        let (book, page, slot) = book_page_and_slot(id);
        Arc::make_mut(self.0.get_mut(book)?.get_mut(page)?.as_mut()?)[slot].as_mut()
    }

    pub(crate) fn contains_key(&self, id: &JobId) -> bool {
        self.get(id).is_some()
    }

    pub(crate) fn insert(&mut self, id: JobId, value: T) -> Option<T> {
        let (book, page, slot) = book_page_and_slot(&id);
        let page = grown_to(grown_to(&mut self.0, book), page);
        Arc::make_mut(page.get_or_insert_with(|| Arc::new([const { None }; SLOTS_PER_PAGE])))[slot].replace(value)
    }

    pub(crate) fn remove(&mut self, id: &JobId) -> Option<T> {
        self.get(id)?;
        let (book, page, slot) = book_page_and_slot(id);
        let book = &mut self.0[book];
        let slots = Arc::make_mut(book[page].as_mut()?);
        let value = slots[slot].take();
        if slots.iter().all(Option::is_none) {
            book[page] = None;
            if book.iter().all(Option::is_none) {
                *book = Vec::new();
            }
        }
        value
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    fn page(&self, number: usize) -> Option<&Page<T>> {
        self.0
            .get(number / PAGES_PER_BOOK)?
            .get(number % PAGES_PER_BOOK)?
            .as_ref()
    }

    /// The ids at which two tables differ. A page that they share is not looked into.
    pub(crate) fn differing_from<'a>(
        &'a self,
        other: &'a Self,
        is_same: fn(&T, &T) -> bool,
    ) -> impl Iterator<Item = JobId> + 'a {
        let pages_in = |book: usize| {
            let length = |table: &Self| table.0.get(book).map_or(0, Vec::len);
            (0..length(self).max(length(other))).map(move |page| book * PAGES_PER_BOOK + page)
        };
        let is_unshared = |&number: &usize| self.page(number).map(Arc::as_ptr) != other.page(number).map(Arc::as_ptr);
        let differs = move |id: &JobId| match (self.get(id), other.get(id)) {
            (Some(own), Some(others)) => !is_same(own, others),
            (own, others) => own.is_some() || others.is_some(),
        };
        (0..self.0.len().max(other.0.len()))
            .flat_map(pages_in)
            .filter(is_unshared)
            .flat_map(|page| (0..SLOTS_PER_PAGE).map(move |slot| JobId((page * SLOTS_PER_PAGE + slot) as u32)))
            .filter(differs)
    }

    /// In order of id.
    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.values_from(JobId(0))
    }

    pub(crate) fn values_from(&self, id: JobId) -> impl Iterator<Item = &T> {
        let (book, mut page, mut slot) = book_page_and_slot(&id);
        let has_first = self.0.get(book).and_then(|book| book.get(page)).is_some();
        slot *= usize::from(has_first);
        let pages = self
            .0
            .iter()
            .skip(book)
            .flat_map(move |book| book.iter().skip(take(&mut page)));
        pages
            .flat_map(move |page| {
                page.as_deref()
                    .map_or(&[][..], |slots| slots)
                    .iter()
                    .skip(take(&mut slot))
            })
            .flatten()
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Near the edges of pages and books.
    fn id() -> impl Strategy<Value = u32> {
        prop_oneof![
            0..4u32,
            62..66u32,
            190..194u32,
            65_534..65_538u32,
            200_000..200_002u32,
            u32::MAX - 1..
        ]
    }

    proptest! {
        #[test]
        fn a_table_behaves_like_a_map(changes in vec((id(), any::<bool>()), 0..40), from in id()) {
            let (mut table, mut expected) = (Table::default(), BTreeSet::new());
            let mut copy = (table.clone(), expected.clone());
            for (step, (id, adds)) in changes.into_iter().enumerate() {
                if step == 10 {
                    copy = (table.clone(), expected.clone());
                }
                match adds {
                    true => prop_assert_eq!(table.insert(JobId(id), id), expected.replace(id)),
                    false => prop_assert_eq!(table.remove(&JobId(id)), expected.take(&id)),
                }
            }
            let differing = Vec::from_iter(table.differing_from(&copy.0, u32::eq).map(|id| id.0));
            prop_assert_eq!(differing, Vec::from_iter(expected.symmetric_difference(&copy.1).copied()));
            prop_assert_eq!(table.is_empty(), expected.is_empty());
            prop_assert_eq!(Vec::from_iter(table.values_from(JobId(from))), Vec::from_iter(expected.range(from..)));
        }
    }
}
