//! The form in which a page holds what its jobs' events have come to.
//!
//! A page is a MessagePack array of [`Entry`], as an LZ4 block between its length and a CRC-32.
//!
//! Most of a job is the same as
//! many others, so that part is encoded apart. Its bytes repeat, which makes a page small, and a reader that has met
//! them before need not decode them again.

use std::sync::Arc;

use bstr::{BStr, BString};
use foldhash::HashMap;
use muster_model::{
    ArrayMembership, Attempt, CpuTime, IdempotencyKey, Interner, Job, JobId, JobRequest, Replay, Run, Step, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::database::{decode, encode};
use crate::{Error, Result};

/// Page `n` has the jobs from `n` times this.
pub(crate) const JOBS_PER_PAGE: u32 = 64;
const MAX_REMEMBERED: usize = 1 << 15;

pub(crate) fn page_of(id: JobId) -> u32 {
    id.0 / JOBS_PER_PAGE
}

/// It is stored by position, so a change to it is a new format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    pub id: JobId,
    key: IdempotencyKey,
    submitted: Timestamp,
    freed: Timestamp,
    priority: u32,
    /// The [`Job`], with all that is stored elsewhere in the entry left blank.
    #[serde(borrow)]
    common: &'a BStr,
    /// Its [`Words`].
    words: &'a BStr,
    /// Its [`Progress`], or nothing if it has made none.
    progress: &'a BStr,
}

/// The name, the command line, and the files for output and errors.
type Words = (String, String, Option<BString>, Option<BString>);

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    array: Option<ArrayMembership>,
    run: Option<Box<Run>>,
    ended: Option<Timestamp>,
    cpu_time: CpuTime,
    steps: Vec<Step>,
    ended_steps: Vec<Step>,
    earlier: Vec<Attempt>,
}

/// The bytes that an [`Entry`] borrows.
pub(crate) struct Encoded {
    head: Entry<'static>,
    parts: [Vec<u8>; 3],
}

impl Encoded {
    pub(crate) fn new(replay: Replay) -> Result<Self> {
        use std::mem::take;
        let mut job = replay.job;
        let head = Entry {
            id: take(&mut job.id),
            key: take(&mut job.key),
            submitted: take(&mut job.submitted),
            freed: take(&mut job.freed),
            priority: take(&mut job.priority),
            common: Default::default(),
            words: Default::default(),
            progress: Default::default(),
        };
        let request = Arc::make_mut(&mut job.request);
        let words: Words = (
            take(&mut request.name),
            take(&mut request.submit_line),
            take(&mut request.output),
            take(&mut request.error),
        );
        let progress = Progress {
            array: take(&mut job.array),
            run: take(&mut job.run),
            ended: take(&mut job.ended),
            cpu_time: take(&mut job.cpu_time),
            steps: take(&mut job.steps),
            ended_steps: replay.ended_steps,
            earlier: replay.earlier,
        };
        let progress = match progress == Progress::default() {
            true => Vec::new(),
            false => encode(&progress)?,
        };
        Ok(Self {
            head,
            parts: [encode(&job)?, encode(&words)?, progress],
        })
    }

    pub(crate) fn entry(&self) -> Entry<'_> {
        let [common, words, progress] = self.parts.each_ref().map(BStr::new);
        Entry {
            common,
            words,
            progress,
            ..self.head
        }
    }
}

impl Entry<'_> {
    pub(crate) fn bytes(&self) -> usize {
        self.common.len() + self.words.len() + self.progress.len()
    }
}

/// A page, uncompressed. The default is that of a page which is not stored.
#[derive(Default)]
pub(crate) struct Page(Vec<u8>);

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::Damaged(format!("a page of jobs cannot be read: {error}"))
}

impl Page {
    /// LZ4 has no checksum, and one wrong bit could pass for a change to many jobs.
    pub(crate) fn open(stored: &[u8]) -> Result<Self> {
        match stored.split_last_chunk() {
            Some((block, &sum)) if crc32fast::hash(block) == u32::from_le_bytes(sum) => {
                Ok(Self(lz4_flex::decompress_size_prepended(block).map_err(damaged)?))
            }
            _ => Err(damaged("its checksum is wrong")),
        }
    }

    /// The entries are in order of id.
    pub(crate) fn seal(entries: &[Entry]) -> Result<Vec<u8>> {
        let mut stored = lz4_flex::compress_prepend_size(&rmp_serde::to_vec(entries)?);
        stored.extend(crc32fast::hash(&stored).to_le_bytes());
        Ok(stored)
    }

    pub(crate) fn entries(&self) -> Result<Vec<Entry<'_>>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        rmp_serde::from_slice(&self.0).map_err(damaged)
    }
}

/// Decodes entries. The jobs that come of it share whatever they have in common.
#[derive(Default)]
pub(crate) struct Decoder {
    /// By their common bytes. Each has the words of the last entry that was like it.
    known: HashMap<Box<[u8]>, (Job, Vec<u8>)>,
    pub interner: Interner,
}

impl Decoder {
    pub(crate) fn replay(&mut self, entry: &Entry) -> Result<Replay> {
        let like = match self.known.get_mut(entry.common.as_ref() as &[u8]) {
            Some(like) => like,
            None => self.learn(entry.common)?,
        };
        let (model, words) = like;
        if *words != entry.words {
            let (name, submit_line, output, error) = decode::<Words>(entry.words)?;
            model.request = Arc::new(JobRequest {
                name,
                submit_line,
                output,
                error,
                settings: model.request.settings.clone(),
            });
            *words = entry.words.to_vec();
        }
        let progress: Progress = match entry.progress.is_empty() {
            true => Progress::default(),
            false => decode(entry.progress)?,
        };
        let job = Job {
            id: entry.id,
            key: entry.key,
            submitted: entry.submitted,
            freed: entry.freed,
            priority: entry.priority,
            array: progress.array,
            run: progress.run,
            ended: progress.ended,
            cpu_time: progress.cpu_time,
            steps: progress.steps,
            ..model.clone()
        };
        Ok(Replay {
            earlier: progress.earlier,
            job,
            ended_steps: progress.ended_steps,
        })
    }

    fn learn(&mut self, common: &[u8]) -> Result<&mut (Job, Vec<u8>)> {
        if self.known.len() == MAX_REMEMBERED {
            self.known.clear();
        }
        let mut job = decode(common)?;
        self.interner.intern(&mut job);
        Ok(self.known.entry(common.into()).or_insert((job, Vec::new())))
    }
}
