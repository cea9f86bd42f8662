//! What some jobs were given over a period, what they used of it, and how long they waited.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use muster_model::{Attempt, JobState, Timestamp};
use muster_slurm::printable;
use muster_slurm::values::dates;
use serde::Serialize;

use super::Gauge;
use crate::used::Used;
use crate::words::duration;

const MOST_STRETCHES: i64 = 62;
const MOST_ROWS_SHOWN: usize = 15;
/// The lengths of time that a plot's bars can stand for.
const STRETCH_SECONDS: [i64; 6] = [60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400];

/// Every attempt of a job counts. Those that overlap an end of the period count in proportion.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Totals {
    /// Attempts that ran.
    pub runs: u64,
    pub failed_runs: u64,
    pub cpu_hours: f64,
    /// CPUs that were held and not busy. A step is measured once it has ended.
    pub idle_cpu_hours: f64,
    /// Those of runs that did not complete.
    pub lost_cpu_hours: f64,
    pub memory_gb_hours: f64,
    /// Memory above each run's peak.
    pub unused_memory_gb_hours: f64,
    pub gpu_hours: f64,
    pub idle_gpu_hours: f64,
    /// From being eligible to starting, of the runs that started in the period.
    pub starts: u64,
    pub wait_hours: f64,
    pub longest_wait_hours: f64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.failed_runs += other.failed_runs;
        self.cpu_hours += other.cpu_hours;
        self.idle_cpu_hours += other.idle_cpu_hours;
        self.lost_cpu_hours += other.lost_cpu_hours;
        self.memory_gb_hours += other.memory_gb_hours;
        self.unused_memory_gb_hours += other.unused_memory_gb_hours;
        self.gpu_hours += other.gpu_hours;
        self.idle_gpu_hours += other.idle_gpu_hours;
        self.starts += other.starts;
        self.wait_hours += other.wait_hours;
        self.longest_wait_hours = self.longest_wait_hours.max(other.longest_wait_hours);
    }
}

impl Totals {
    /// Of an hour of the attempt.
    fn hourly(attempt: &Attempt, now: Timestamp) -> Self {
        let job = &attempt.job;
        let used = Used::of(attempt, now);
        let cpus = f64::from(job.cpus());
        let gpus = f64::from(job.gpus());
        let mut hourly = Self {
            cpu_hours: cpus,
            memory_gb_hours: job.memory_mb() as f64 / 1024.0,
            gpu_hours: gpus,
            ..Self::default()
        };
        if job.has_ended() {
            hourly.idle_cpu_hours = (cpus - used.cpus()).max(0.0);
            hourly.lost_cpu_hours = if job.state() == JobState::Completed { 0.0 } else { cpus };
            hourly.unused_memory_gb_hours = job.memory_mb().saturating_sub(used.peak_mb()) as f64 / 1024.0;
            hourly.idle_gpu_hours = used.gpu_load().map_or(0.0, |load| gpus * (1.0 - load).max(0.0));
        }
        hourly
    }

    fn over(self, seconds: u64) -> Self {
        let hours = seconds as f64 / 3600.0;
        Self {
            cpu_hours: self.cpu_hours * hours,
            idle_cpu_hours: self.idle_cpu_hours * hours,
            lost_cpu_hours: self.lost_cpu_hours * hours,
            memory_gb_hours: self.memory_gb_hours * hours,
            unused_memory_gb_hours: self.unused_memory_gb_hours * hours,
            gpu_hours: self.gpu_hours * hours,
            idle_gpu_hours: self.idle_gpu_hours * hours,
            ..self
        }
    }

    fn cells(&self) -> [String; 9] {
        let percent = |part: f64, whole: f64| {
            if whole > 0.0 {
                format!("{:.0}%", 100.0 * part / whole)
            } else {
                "-".into()
            }
        };
        let mean_wait = self.wait_hours * 3600.0 / self.starts.max(1) as f64;
        [
            self.runs.to_string(),
            self.failed_runs.to_string(),
            format!("{:.2}", self.cpu_hours),
            percent(self.idle_cpu_hours, self.cpu_hours),
            percent(self.lost_cpu_hours, self.cpu_hours),
            percent(self.unused_memory_gb_hours, self.memory_gb_hours),
            format!("{:.2}", self.gpu_hours),
            percent(self.idle_gpu_hours, self.gpu_hours),
            duration(mean_wait as i64),
        ]
    }
}

const HEADINGS: [&str; 9] = [
    "Runs",
    "Failed",
    "CPU hours",
    "Idle",
    "Lost",
    "Memory unused",
    "GPU hours",
    "Idle",
    "Mean wait",
];

#[derive(Serialize)]
pub struct Period {
    pub title: String,
    /// In seconds since 1970.
    pub from: i64,
    pub to: i64,
    pub total: Totals,
    pub accounts: BTreeMap<String, Totals>,
    pub users: BTreeMap<String, Totals>,
    /// By the jobs' names.
    pub names: BTreeMap<String, Totals>,
    pub stretch_seconds: i64,
    /// One for each stretch of the period, in order.
    pub timeline: Vec<Totals>,
}

impl Period {
    pub fn new(title: String, from: Timestamp, to: Timestamp) -> Self {
        let length = (to.seconds() - from.seconds()).max(1);
        let fitting = STRETCH_SECONDS
            .into_iter()
            .find(|&seconds| length <= seconds * MOST_STRETCHES);
        let stretch_seconds = fitting.unwrap_or(length / MOST_STRETCHES + 1);
        Self {
            title,
            from: from.seconds(),
            to: to.seconds(),
            total: Totals::default(),
            accounts: BTreeMap::new(),
            users: BTreeMap::new(),
            names: BTreeMap::new(),
            stretch_seconds,
            timeline: vec![Totals::default(); (length as u64).div_ceil(stretch_seconds as u64) as usize],
        }
    }

    pub fn add(&mut self, attempt: &Attempt) {
        let job = &attempt.job;
        let at = Timestamp::from_seconds;
        let Some(started) = job.started().filter(|started| started.seconds() <= self.to) else {
            return;
        };
        if job.ended.is_some_and(|ended| ended.seconds() < self.from) {
            return;
        }
        let hourly = Totals::hourly(attempt, at(self.to));
        let mut counts = Totals {
            runs: 1,
            failed_runs: u64::from(job.has_ended() && job.state() != JobState::Completed),
            ..Totals::default()
        };
        if started.seconds() >= self.from {
            counts.starts = 1;
            counts.wait_hours = started.since(job.eligible()).as_secs_f64() / 3600.0;
            counts.longest_wait_hours = counts.wait_hours;
        }
        let stretch_of = |time: i64| {
            ((time.clamp(self.from, self.to) - self.from) / self.stretch_seconds).min(self.timeline.len() as i64 - 1)
        };
        let first = stretch_of(started.seconds());
        let last = stretch_of(job.ended.map_or(self.to, Timestamp::seconds));
        self.timeline[first as usize] += counts;
        for stretch in first..=last {
            let start = self.from + stretch * self.stretch_seconds;
            let end = (start + self.stretch_seconds).min(self.to);
            self.timeline[stretch as usize] += hourly.over(job.seconds_held(at(start), at(end)));
        }
        let mut whole = hourly.over(job.seconds_held(at(self.from), at(self.to)));
        whole += counts;
        self.total += whole;
        *self
            .accounts
            .entry(job.request.account.clone().unwrap_or_default())
            .or_default() += whole;
        *self.users.entry(job.owner.user.clone()).or_default() += whole;
        *self.names.entry(job.request.name.clone()).or_default() += whole;
    }

    pub(super) fn heading(&self) -> String {
        let [from, to] = [self.from, self.to].map(|time| dates::iso(Timestamp::from_seconds(time)));
        format!("{}, from {from} to {to}", self.title)
    }

    /// Each starts with its headings. Those who used most come first.
    pub(super) fn tables(&self) -> Vec<Vec<Vec<String>>> {
        let row = |name: &str, cells: &[String]| [&[name.to_owned()], cells].concat();
        let table = |kind: &str, all: &BTreeMap<String, Totals>| {
            let mut sorted = Vec::from_iter(all);
            sorted.sort_by(|a, b| b.1.cpu_hours.total_cmp(&a.1.cpu_hours));
            let rest = sorted.split_off(sorted.len().min(MOST_ROWS_SHOWN));
            let mut rows = vec![row(kind, &HEADINGS.map(String::from))];
            rows.extend(sorted.iter().map(|(name, totals)| row(name, &totals.cells())));
            if !rest.is_empty() {
                let mut others = Totals::default();
                rest.iter().for_each(|(_, totals)| others += **totals);
                rows.push(row(&format!("{} others", rest.len()), &others.cells()));
            }
            rows
        };
        let whole = BTreeMap::from([("All".to_owned(), self.total)]);
        let parts = [("Account", &self.accounts), ("User", &self.users)];
        let parts = parts.into_iter().filter(|(_, all)| all.len() > 1);
        let all = [("", &whole)]
            .into_iter()
            .chain(parts)
            .chain([("Job name", &self.names)]);
        all.map(|(kind, all)| table(kind, all)).collect()
    }

    pub(super) fn gauges(&self) -> Vec<Gauge> {
        let gauge = |name, value: fn(&Totals) -> f64| Gauge {
            name,
            told: format!(
                "{:.2} in all, by {}",
                value(&self.total),
                duration(self.stretch_seconds)
            ),
            values: self.timeline.iter().map(value).collect(),
            asked: None,
        };
        let mut all = vec![
            gauge("CPU hours", |totals| totals.cpu_hours),
            gauge("Idle CPU hours", |totals| totals.idle_cpu_hours),
            gauge("Lost CPU hours", |totals| totals.lost_cpu_hours),
        ];
        if self.total.gpu_hours > 0.0 {
            all.push(gauge("GPU hours", |totals| totals.gpu_hours));
        }
        all
    }

    pub fn show(&self) -> String {
        let mut lines = vec![self.heading()];
        if self.total.runs == 0 {
            return printable(&lines[0]) + "\nNo job that you may see ran in that time; --since looks further back.\n";
        }
        let tables = self.tables();
        let width = |column: usize| {
            tables
                .iter()
                .flatten()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
                .min(30)
        };
        for table in &tables {
            lines.push(String::new());
            for row in table {
                let numbers = row
                    .iter()
                    .enumerate()
                    .skip(1)
                    .map(|(column, cell)| format!("  {cell:>width$}", width = width(column)));
                lines.push(format!(
                    "{:width$.width$}{}",
                    row[0],
                    String::from_iter(numbers),
                    width = width(0)
                ));
            }
        }
        lines.push(String::new());
        lines.extend(
            self.gauges()
                .iter()
                .map(|gauge| format!("{:14}  {}  {}", gauge.name, gauge.sparkline(), gauge.told)),
        );
        lines.push(EXPLANATION.into());
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

pub(super) const EXPLANATION: &str =
    "Idle is held and not busy. Lost is in runs that did not complete. Waste is counted once a run has ended.";
