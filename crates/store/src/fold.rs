//! Folds jobs' events into [pages](crate::page), which take a tenth of the room and are quicker to read.
//!
//! A fold changes nothing that a reader can see. It is worked out on any connection, and then written by the leader in
//! one transaction. Events may be committed in between, but no other fold and no purge.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::JobId;

use crate::database::{Statement, sql};
use crate::page::{Decoder, Encoded, JOBS_PER_PAGE, Page, page_of};
use crate::{Result, Store};

/// A job whose entry would be larger keeps its later events as they are, or every reader of its neighbours would pay for it.
const MAX_JOB_BYTES: usize = 64 << 10;

pub struct Fold {
    page: u32,
    body: Vec<u8>,
    /// Each job, with the number of the last of its events that is in the page.
    folded: Vec<(JobId, i64)>,
}

impl Store {
    /// The pages whose jobs this connection has committed events for, since it was last asked.
    pub fn take_changed_pages(&self) -> BTreeSet<u32> {
        self.changed_pages.take()
    }

    /// The first so many pages, from this one on, whose jobs have events.
    pub fn unfolded_pages(&self, mut from: u32, most: usize) -> Result<Vec<u32>> {
        const NEXT: &str = "SELECT job FROM events WHERE job >= ?1 ORDER BY job LIMIT 1";
        let mut pages = Vec::new();
        while pages.len() < most
            && let Some(id) = self
                .job_ids(sql!(NEXT, u64::from(from) * u64::from(JOBS_PER_PAGE)))?
                .pop()
        {
            pages.push(page_of(id));
            from = page_of(id) + 1;
        }
        Ok(pages)
    }

    /// None if it has nothing to fold.
    pub fn plan_fold(&self, number: u32) -> Result<Option<Fold>> {
        let ids = Vec::from_iter((0..JOBS_PER_PAGE).map(|place| JobId(number * JOBS_PER_PAGE + place)));
        let rows = self.rows(&ids)?;
        let page = rows.page(number)?;
        let old = page.entries()?;
        let mut entries = BTreeMap::from_iter(old.iter().map(|entry| (entry.id, *entry)));
        let mut decoder = Decoder::default();
        let (mut new, mut folded) = (Vec::new(), Vec::new());
        for id in ids {
            let Some(last) = rows.events_of(id).last() else {
                continue;
            };
            let Some(replay) = rows.replay(id, &old, &mut decoder)? else {
                continue;
            };
            let encoded = Encoded::new(replay.clone())?;
            if encoded.entry().bytes() > MAX_JOB_BYTES {
                continue;
            }
            // The events are to be deleted, so nothing is taken on trust.
            if decoder
                .replay(&encoded.entry())
                .is_ok_and(|read_back| read_back == replay)
            {
                new.push(encoded);
                folded.push((id, last.number));
            }
        }
        if folded.is_empty() {
            return Ok(None);
        }
        entries.extend(new.iter().map(Encoded::entry).map(|entry| (entry.id, entry)));
        Ok(Some(Fold {
            page: number,
            body: Page::seal(&Vec::from_iter(entries.into_values()))?,
            folded,
        }))
    }

    pub fn write_folds(&self, folds: Vec<Fold>) -> Result<()> {
        const FORGET: &str = "DELETE FROM events WHERE job = ?1 AND number <= ?2";
        let mut changes = Vec::new();
        for Fold { page, body, folded } in folds {
            changes.extend(folded.into_iter().map(|(id, last)| sql!(FORGET, id.0, last)));
            changes.push(set_page(page, body));
        }
        self.write(changes)
    }

    /// Does at once what a server does a little at a time.
    pub fn fold_changed_pages(&self) -> Result<()> {
        let folds = self
            .take_changed_pages()
            .into_iter()
            .map(|page| self.plan_fold(page).transpose());
        self.write_folds(folds.flatten().collect::<Result<_>>()?)
    }

    /// The statements that take these jobs out of their pages.
    pub(crate) fn remove_from_pages(&self, ids: &[JobId]) -> Result<Vec<Statement<'static>>> {
        let ids = Vec::from_iter(BTreeSet::from_iter(ids.iter().copied()));
        let rows = self.rows(&ids)?;
        let without = |gone: &[JobId]| {
            let number = page_of(gone[0]);
            let page = rows.page(number)?;
            let mut entries = page.entries()?;
            entries.retain(|entry| !gone.contains(&entry.id));
            Ok(match entries.is_empty() {
                true => sql!("DELETE FROM pages WHERE number = ?1", number),
                false => set_page(number, Page::seal(&entries)?),
            })
        };
        ids.chunk_by(|&a, &b| page_of(a) == page_of(b)).map(without).collect()
    }
}

fn set_page(number: u32, body: Vec<u8>) -> Statement<'static> {
    sql!(
        "INSERT INTO pages VALUES (?1, ?2) ON CONFLICT (number) DO UPDATE SET body = ?2",
        number,
        body
    )
}
