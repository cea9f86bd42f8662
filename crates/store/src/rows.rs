//! Reads the pages and the events of some jobs, and replays them.

use std::collections::BTreeMap;
use std::ops::Range;

use muster_model::{JobId, Replay, Timestamp};

use crate::database::{decode, sql};
use crate::page::{Decoder, Entry, Page, page_of};
use crate::{Result, Store};

/// What the database has of some jobs at one moment. The bytes are in one piece, since threads that free each other's
/// memory wait for each other.
#[derive(Default)]
pub(crate) struct Rows {
    /// In order, as are the events.
    ids: Vec<JobId>,
    pages: BTreeMap<u32, Range<usize>>,
    events: Vec<EventRow>,
    bytes: Vec<u8>,
}

pub(crate) struct EventRow {
    job: JobId,
    pub number: i64,
    at: Timestamp,
    body: Range<usize>,
}

impl Store {
    /// The ids are in order.
    pub(crate) fn rows(&self, ids: &[JobId]) -> Result<Rows> {
        const PAGES: &str = "SELECT number, body FROM pages WHERE number BETWEEN ?1 AND ?2";
        const EVENTS: &str =
            "SELECT job, body, number, at FROM events WHERE job BETWEEN ?1 AND ?2 ORDER BY job, number";
        let page_runs = ids.chunk_by(|&a, &b| page_of(a) + 1 >= page_of(b));
        let mut queries =
            Vec::from_iter(page_runs.map(|run| sql!(PAGES, page_of(run[0]), page_of(run[run.len() - 1]))));
        let page_queries = queries.len();
        let runs = ids.chunk_by(|a, b| a.0 + 1 == b.0);
        queries.extend(runs.map(|run| sql!(EVENTS, run[0].0, run[run.len() - 1].0)));
        let mut rows = Rows {
            ids: ids.into(),
            ..Rows::default()
        };
        let read = || {
            self.db.run(&queries, &mut |query, row| {
                let start = rows.bytes.len();
                rows.bytes.extend_from_slice(row.bytes(1)?);
                let body = start..rows.bytes.len();
                if query < page_queries {
                    rows.pages.insert(row.integer(0)?, body);
                    return Ok(());
                }
                rows.events.push(EventRow {
                    job: JobId(row.integer(0)?),
                    number: row.integer(2)?,
                    at: Timestamp(row.integer(3)?),
                    body,
                });
                Ok(())
            })
        };
        // Or events could be folded into a page between the two readings.
        self.transaction(self.db.dialect().begin_reading, read)?;
        Ok(rows)
    }
}

impl Rows {
    pub(crate) fn page(&self, number: u32) -> Result<Page> {
        let stored = self.pages.get(&number).map(|body| &self.bytes[body.clone()]);
        stored.map_or(Ok(Page::default()), Page::open)
    }

    pub(crate) fn events_of(&self, id: JobId) -> &[EventRow] {
        let start = self.events.partition_point(|event| event.job < id);
        let count = self.events[start..].partition_point(|event| event.job == id);
        &self.events[start..start + count]
    }

    /// `entries` are those of the job's page. None if there is no such job.
    pub(crate) fn replay(&self, id: JobId, entries: &[Entry], decoder: &mut Decoder) -> Result<Option<Replay>> {
        let place = entries.binary_search_by_key(&id, |entry| entry.id).ok();
        let folded = place.map(|place| decoder.replay(&entries[place])).transpose()?;
        let rows = self.events_of(id);
        if rows.is_empty() {
            return Ok(folded);
        }
        let events = rows
            .iter()
            .map(|row| Ok((row.at, decode(&self.bytes[row.body.clone()])?)));
        let mut replay = Replay::of(folded, events.collect::<Result<Vec<_>>>()?);
        if let Some(replay) = &mut replay {
            decoder.interner.intern(&mut replay.job);
        }
        Ok(replay)
    }

    /// In order of id.
    pub(crate) fn replay_each(&self, decoder: &mut Decoder, mut take: impl FnMut(Replay)) -> Result<()> {
        for ids in self.ids.chunk_by(|&a, &b| page_of(a) == page_of(b)) {
            let page = self.page(page_of(ids[0]))?;
            let entries = page.entries()?;
            for &id in ids {
                self.replay(id, &entries, decoder)?.into_iter().for_each(&mut take);
            }
        }
        Ok(())
    }
}
