//! What a job used, in all and over time.

use muster_model::{Attempt, Sample, Step, StepReport, Timestamp, Usage};

pub(crate) struct Used<'a> {
    attempt: &'a Attempt,
    pub seconds: i64,
    pub usage: Usage,
}

/// The whole job, over a stretch of time.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub(crate) struct Moment {
    pub seconds: f64,
    pub cpus: f64,
    pub memory_mb: f64,
    pub gpus: f64,
    pub io_mb_per_second: f64,
}

impl<'a> Used<'a> {
    pub(crate) fn of(attempt: &'a Attempt, now: Timestamp) -> Self {
        let mut usage = Usage::default();
        for step in attempt.steps.iter() {
            usage += step.usage();
        }
        let until = attempt.job.ended.unwrap_or(now);
        let seconds = attempt
            .job
            .run
            .as_ref()
            .map_or(0, |run| (until.0 - run.started.0 - run.suspended_ms + 500) / 1000);
        Self {
            attempt,
            seconds,
            usage,
        }
    }

    fn reports(&self) -> impl Iterator<Item = &StepReport> {
        self.attempt.steps.iter().flat_map(Step::reports)
    }

    /// How many were kept busy, on average.
    pub(crate) fn cpus(&self) -> f64 {
        self.usage.cpu.total_ms() as f64 / 1000.0 / self.seconds.max(1) as f64
    }

    /// The part of the time for which they were busy, if they were watched.
    pub(crate) fn gpu_load(&self) -> Option<f64> {
        let numbers = self.attempt.steps.iter().flat_map(|step| &step.parts).flat_map(|part| {
            part.report
                .iter()
                .flat_map(|report| &report.gpus)
                .map(|gpu| ((&part.node, gpu.number), gpu.busy_ms))
        });
        // Steps that share a GPU each see all its work.
        let mut busy_ms = std::collections::BTreeMap::new();
        for (gpu, ms) in numbers {
            *busy_ms.entry(gpu).or_default() = ms.max(busy_ms.get(&gpu).copied().unwrap_or(0));
        }
        let all_ms = self.seconds.max(1) as f64 * 1000.0 * f64::from(self.attempt.job.gpus().max(1));
        (!busy_ms.is_empty()).then(|| busy_ms.values().sum::<u64>() as f64 / all_ms)
    }

    /// The peak memory on the node that needed most. Steps that overlap in time are added up.
    pub(crate) fn peak_mb_on_a_node(&self) -> u64 {
        self.attempt
            .job
            .nodes()
            .map(|node| self.peak_mb_on(node))
            .max()
            .unwrap_or(0)
    }

    pub(crate) fn peak_mb(&self) -> u64 {
        self.attempt.job.nodes().map(|node| self.peak_mb_on(node)).sum()
    }

    fn peak_mb_on(&self, node: &str) -> u64 {
        let mut changes = Vec::new();
        for step in &self.attempt.steps {
            let Some(report) = step.part(node).and_then(|part| part.report.as_ref()) else {
                continue;
            };
            let sampled = report.series.samples().iter().map(|sample| sample.rss_kb);
            let peak_kb = sampled.fold(report.usage.rss_kb.total, u64::max) as i64;
            let ended = step
                .ended
                .unwrap_or(Timestamp::NEVER)
                .max(Timestamp(step.started.0 + 1));
            changes.extend([(step.started, peak_kb), (ended, -peak_kb)]);
        }
        changes.sort();
        let levels = changes.iter().scan(0, |level, (_, change)| {
            *level += change;
            Some(*level)
        });
        (levels.max().unwrap_or(0) as u64).div_ceil(1024)
    }

    /// Empty where nothing was sampled.
    pub(crate) fn timeline(&self, most: usize) -> Vec<Moment> {
        let started = self.attempt.job.started().unwrap_or_default();
        let is_sampled = self.reports().any(|report| !report.series.samples().is_empty());
        let count = if is_sampled { most.min(self.seconds as usize) } else { 0 };
        let width_ms = self.seconds as f64 * 1000.0 / count.max(1) as f64;
        let mut moments: Vec<_> = (1..=count)
            .map(|place| Moment {
                seconds: place as f64 * width_ms / 1000.0,
                ..Moment::default()
            })
            .collect();
        for step in &self.attempt.steps {
            let offset_ms = step.started.since(started).as_millis() as f64;
            for samples in step.reports().map(|report| report.series.samples()) {
                for (before, after) in [Sample::default()].iter().chain(samples).zip(samples) {
                    let from = offset_ms + before.ms as f64;
                    let to = offset_ms + after.ms as f64;
                    let rate =
                        |of: fn(&Sample) -> u64| of(after).saturating_sub(of(before)) as f64 / (to - from).max(1.0);
                    for moment in moments
                        .iter_mut()
                        .take((to / width_ms) as usize + 1)
                        .skip((from / width_ms) as usize)
                    {
                        let end = moment.seconds * 1000.0;
                        let part = (to.min(end) - from.max(end - width_ms)).max(0.0) / width_ms;
                        moment.cpus += part * rate(|sample| sample.cpu_ms);
                        moment.gpus += part * rate(|sample| sample.gpu_busy_ms);
                        moment.io_mb_per_second +=
                            part * rate(|sample| sample.read_bytes + sample.written_bytes) / 1048.576;
                        moment.memory_mb +=
                            part * if after.rss_kb > 0 { after.rss_kb } else { before.rss_kb } as f64 / 1024.0;
                    }
                }
            }
        }
        moments
    }
}
