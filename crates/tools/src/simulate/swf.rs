//! The Standard Workload Format: comments after `;`, and for each job a line of numbers, with -1 for one that is
//! not known.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use muster_model::{Identity, JobSettings, Shape, TimeLimit, Timestamp};

use super::replay::Arrival;

const CANCELLED: i64 = 5;

struct Entry {
    submitted: i64,
    run: i64,
    cpus: i64,
    limit: i64,
    status: i64,
    user: i64,
}

pub(super) struct Trace<'a> {
    /// The lines, each with its job, if it is not a comment or blank.
    lines: Vec<(&'a [u8], Option<Entry>)>,
}

impl Entry {
    fn parse(line: &str) -> Result<Self> {
        let number = |word: &str| {
            word.parse::<f64>()
                .map(|number| number.ceil() as i64)
                .with_context(|| format!("{word:?} is not a number"))
        };
        let fields = line.split_whitespace().map(number).collect::<Result<Vec<_>>>()?;
        ensure!(fields.len() >= 12, "it has {} numbers, and a job has 18", fields.len());
        let field = |number: usize| fields[number - 1];
        let cpus = if field(8) > 0 { field(8) } else { field(5) };
        Ok(Self {
            submitted: field(2),
            run: field(4),
            cpus,
            limit: field(9),
            status: field(11),
            user: field(12),
        })
    }
}

impl<'a> Trace<'a> {
    pub(super) fn parse(text: &'a [u8]) -> Result<Self> {
        ensure!(
            !text.starts_with(b"\x1f\x8b"),
            "it is compressed; unpack it with gunzip"
        );
        let line = |(line, number): (&'a [u8], u64)| {
            let job = line
                .split_str(";")
                .next()
                .map(|job| job.to_str_lossy())
                .filter(|job| !job.trim().is_empty());
            Ok((
                line,
                job.map(|job| Entry::parse(&job))
                    .transpose()
                    .with_context(|| format!("line {number}"))?,
            ))
        };
        let lines = text
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(text)
            .lines()
            .zip(1..)
            .map(line);
        let trace = Self {
            lines: lines.collect::<Result<_>>()?,
        };
        ensure!(
            trace.entries().next().is_some(),
            "it has no jobs, or its lines end in a carriage return alone"
        );
        Ok(trace)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.lines.iter().filter_map(|(_, entry)| entry.as_ref())
    }

    fn header(&self, name: &str) -> Option<i64> {
        let comments = self
            .lines
            .iter()
            .filter_map(|(line, _)| line.to_str().ok()?.trim().strip_prefix(';')?.split_once(':'));
        let mut values = comments.filter(|(key, _)| key.trim().eq_ignore_ascii_case(name));
        values.find_map(|(_, value)| {
            value
                .split_whitespace()
                .next()?
                .parse()
                .ok()
                .filter(|&number| number > 0)
        })
    }

    /// As many CPUs as the trace's header says, or else as its widest job has.
    pub(super) fn cpus(&self) -> u32 {
        let cpus = self
            .header("MaxProcs")
            .or(self.header("MaxNodes"))
            .or(self.entries().map(|job| job.cpus).max());
        cpus.unwrap_or(1).clamp(1, u32::MAX.into()) as u32
    }

    /// A job that asked for no time gets the longest that any did, as it would from a partition.
    pub(super) fn arrivals(&self) -> Vec<Option<Arrival>> {
        let machine = self.cpus();
        let longest = self.header("MaxRuntime").or(self.entries().map(|job| job.limit).max());
        let seconds = |count: i64| u32::try_from(count).ok().map(|count| Duration::from_secs(count.into()));
        let arrival = |job: &Entry| {
            let cpus = u32::try_from(job.cpus)
                .ok()
                .filter(|cpus| (1..=machine).contains(cpus))?;
            let limit = [job.limit]
                .into_iter()
                .chain(longest)
                .find(|&limit| limit > 0)
                .and_then(seconds);
            let run = seconds(job.run).filter(|run| !run.is_zero() || job.status != CANCELLED)?;
            // Not 0, which would be root.
            let uid = job.user.saturating_add(2).clamp(1, u32::MAX.into()) as u32;
            Some(Arrival {
                at: Timestamp(seconds(job.submitted)?.as_millis() as i64),
                owner: Identity {
                    uid,
                    user: format!("user{}", job.user),
                    ..Identity::default()
                },
                request: JobSettings {
                    shape: Shape {
                        tasks: Some(cpus),
                        ..Shape::default()
                    },
                    time_limit: limit.map(TimeLimit::covering),
                    requeue: true,
                    ..JobSettings::default()
                }
                .into(),
                is_batch: true,
                run,
            })
        };
        self.entries().map(arrival).collect()
    }

    /// `waits` has one for each job.
    pub(super) fn with_waits(&self, waits: &[Option<Duration>]) -> Vec<u8> {
        let mut text = Vec::new();
        let mut waits = waits.iter();
        for (line, entry) in &self.lines {
            match entry.as_ref().and_then(|_| waits.next()) {
                Some(wait) => {
                    let wait = wait.map_or("-1".into(), |wait| wait.as_secs().to_string());
                    let line = line.to_str_lossy();
                    let fields = line
                        .split_whitespace()
                        .enumerate()
                        .map(|(place, field)| if place == 2 { &wait } else { field });
                    text.extend(fields.collect::<Vec<_>>().join(" ").bytes());
                }
                None => text.extend(*line),
            }
            text.push(b'\n');
        }
        text
    }
}
