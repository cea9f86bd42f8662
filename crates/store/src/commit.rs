//! Writes what a round has changed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use muster_model::{Changes, Digest, Event, EventRecord, Exit, Fact, JobId, Outcome, Script, StepId, Tasks, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{Statement, decode, encode, sql};
use crate::follower::note_change;
use crate::page::page_of;
use crate::receipts::{Receipt, ReceiptKey};
use crate::{Result, Store};

/// A value that is stored once, however many jobs have it.
pub struct Blob {
    pub digest: Digest,
    bytes: Vec<u8>,
}

impl Blob {
    /// The blobs of a script's text, arguments and context.
    pub fn of_script(script: &Script) -> Result<[Self; 3]> {
        Ok([
            Self::new(&script.text)?,
            Self::new(&script.arguments)?,
            Self::new(&script.context)?,
        ])
    }
    pub fn new(value: &impl Serialize) -> Result<Self> {
        let bytes = encode(value)?;
        Ok(Self {
            digest: Digest(ring::digest::digest(&ring::digest::SHA256, &bytes).as_ref().into()),
            bytes,
        })
    }
}

/// One transaction.
#[derive(Default)]
pub struct Commit {
    pub changes: Changes,
    /// New blobs, each with the job that was submitted with it.
    pub blobs: Vec<(JobId, Blob)>,
    /// What a step runs is kept only until the step has ended, which None says.
    pub step_tasks: Vec<(JobId, StepId, Option<Tasks>)>,
    secrets: Vec<(String, Vec<u8>)>,
    pub(crate) receipts: Vec<Receipt>,
}

impl Commit {
    pub fn of(changes: Changes) -> Self {
        Self {
            changes,
            ..Self::default()
        }
    }

    pub fn set_secret(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.secrets.push((name.into(), encode(value)?));
        Ok(())
    }

    /// Leaves out all that is about these jobs.
    pub fn leave_out(&mut self, jobs: &HashSet<JobId>) {
        self.changes.records.retain(|record| !jobs.contains(&record.job));
        self.blobs.retain(|(job, _)| !jobs.contains(job));
        self.step_tasks.retain(|(job, ..)| !jobs.contains(job));
    }

    /// Blobs and tasks count for nothing without the events that name them.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.secrets.is_empty() && self.receipts.is_empty()
    }
}

impl Store {
    /// When this returns, the commit is on the disk.
    pub fn commit(&self, commit: &Commit) -> Result<()> {
        const NOTE_USE: &str = "INSERT INTO blob_uses VALUES (?1, ?2)
            ON CONFLICT (digest) DO UPDATE SET last_job = ?2 WHERE blob_uses.last_job < ?2";
        const SET_TASKS: &str =
            "INSERT INTO step_tasks VALUES (?1, ?2, ?3) ON CONFLICT (job, step) DO UPDATE SET body = ?3";
        const SET_SECRET: &str = "INSERT INTO secrets VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET body = ?2";
        const AUDIT: &str = "INSERT INTO audit VALUES ((SELECT coalesce(max(number), 0) + 1 FROM audit), ?1, ?2)";
        if commit.is_empty() {
            return Ok(());
        }
        let mut changes = Vec::new();
        for (job, Blob { digest, bytes }) in &commit.blobs {
            changes.push(sql!(NOTE_USE, &digest.0[..], job.0));
            changes.push(sql!(
                "INSERT INTO blobs VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                &digest.0[..],
                &bytes[..]
            ));
        }
        for (job, step, tasks) in &commit.step_tasks {
            changes.push(match tasks {
                Some(tasks) => sql!(SET_TASKS, job.0, step.to_string(), encode(tasks)?),
                None => sql!(
                    "DELETE FROM step_tasks WHERE job = ?1 AND step = ?2",
                    job.0,
                    step.to_string()
                ),
            });
        }
        for record in &commit.changes.records {
            changes.push(append(record)?);
            changes.extend(index(record));
            // A recurring job has the script of the one before it, which may be purged first.
            if let Event::Created(job) = &record.event
                && let Some(script) = job.script.as_ref().filter(|_| job.request.recurrence.is_some())
            {
                let digests = [&script.text, &script.arguments, &script.context];
                changes.extend(digests.map(|digest| sql!(NOTE_USE, &digest.0[..], job.id.0)));
            }
        }
        let latest: BTreeMap<_, _> = commit.changes.facts.iter().map(|fact| (fact.key(), fact)).collect();
        for fact in latest.into_values() {
            changes.push(set_fact(fact)?);
        }
        for entry in &commit.changes.audit {
            changes.push(sql!(AUDIT, entry.at.0, encode(entry)?));
        }
        for outage in &commit.changes.outages {
            let ended = outage.end.unwrap_or(outage.start);
            changes.push(sql!(
                "INSERT INTO outages VALUES (?1, ?2, ?3)",
                outage.start.0,
                ended.0,
                encode(outage)?
            ));
        }
        changes.extend(
            commit
                .secrets
                .iter()
                .map(|(name, body)| sql!(SET_SECRET, &name[..], &body[..])),
        );
        changes.extend(commit.receipts.iter().flat_map(Receipt::statements));
        let pages = BTreeSet::from_iter(commit.changes.records.iter().map(|record| page_of(record.job)));
        if self.is_shared {
            for &page in &pages {
                changes.push(note_change(page));
            }
        }
        self.changed_pages.borrow_mut().extend(pages);
        self.write(changes)
    }
}

pub(crate) fn set_fact(fact: &Fact) -> Result<Statement<'static>> {
    Ok(sql!(
        "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET body = ?2",
        fact.key(),
        encode(fact)?
    ))
}

fn append(EventRecord { job, at, event }: &EventRecord) -> Result<Statement<'static>> {
    const APPEND: &str =
        "INSERT INTO events VALUES (?1, (SELECT coalesce(max(number) + 1, 0) FROM events WHERE job = ?1), ?2, ?3)";
    Ok(sql!(APPEND, job.0, at.0, encode(event)?))
}

/// Keeps the `jobs` table true to the events.
fn index(
    EventRecord {
        job: JobId(id), event, ..
    }: &EventRecord,
) -> Option<Statement<'static>> {
    Some(match event {
        Event::Created(job) => {
            let family = Some(job.family().0).filter(|family| family != id);
            sql!(
                "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, NULL, 0, ?5)",
                *id,
                family,
                job.owner.uid,
                job.submitted.0,
                job.key.0
            )
        }
        Event::Ending { outcome, exit } => {
            let failed = u32::from((outcome, exit) != (&Outcome::Finished, &Exit::SUCCESS));
            sql!(
                "UPDATE jobs SET failed = ?1 WHERE id = ?2 AND failed != ?1",
                failed,
                *id
            )
        }
        Event::Ended { at } => sql!("UPDATE jobs SET ended = ?1 WHERE id = ?2", at.0, *id),
        Event::Requeued { .. } => sql!("UPDATE jobs SET ended = NULL WHERE id = ?1", *id),
        Event::ClockStepped { by_ms } => sql!("UPDATE jobs SET submitted = submitted + ?1 WHERE id = ?2", *by_ms, *id),
        _ => return None,
    })
}

impl Commit {
    pub fn add_receipt(&mut self, key: ReceiptKey, at: Timestamp, answer: &impl Serialize) -> Result<()> {
        self.receipts.push(Receipt {
            key,
            at,
            answer: encode(answer)?,
        });
        Ok(())
    }
}

impl Store {
    /// The answer that the request has had, here or in the commit that is still to be made.
    pub fn receipt<T: DeserializeOwned>(&self, wanted: ReceiptKey, next: &Commit) -> Result<Option<T>> {
        const FIND: &str = "SELECT body FROM receipts WHERE uid = ?1 AND retry_key = ?2 AND round = ?3";
        match next.receipts.iter().find(|receipt| receipt.key == wanted) {
            Some(receipt) => decode(&receipt.answer).map(Some),
            None => Ok(self
                .all(sql!(FIND, wanted.uid, wanted.key.0, wanted.round), |row| row.body(0))?
                .pop()),
        }
    }
}
