//! What a step used on a node: in all, and over time.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu: CpuTime,
    pub task_cpu_ms: TaskTotal,
    /// Each task's peak memory.
    pub rss_kb: TaskTotal,
    /// These count every read and write call, whether a disk, a network file system or a pipe served it.
    pub read_bytes: TaskTotal,
    pub written_bytes: TaskTotal,
    pub reads: u64,
    pub writes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTime {
    pub user_ms: u64,
    pub system_ms: u64,
}

/// A sum over tasks, and the task that gave most to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskTotal {
    pub total: u64,
    pub most: u64,
    pub rank: u32,
}

impl CpuTime {
    pub fn total_ms(self) -> u64 {
        self.user_ms + self.system_ms
    }

    pub fn is_nothing(&self) -> bool {
        self.total_ms() == 0
    }
}

impl AddAssign for CpuTime {
    fn add_assign(&mut self, other: Self) {
        self.user_ms += other.user_ms;
        self.system_ms += other.system_ms;
    }
}

impl From<u64> for TaskTotal {
    /// An amount that is no task's.
    fn from(total: u64) -> Self {
        Self {
            total,
            ..Self::default()
        }
    }
}

impl AddAssign for TaskTotal {
    fn add_assign(&mut self, other: Self) {
        self.total = self.total.saturating_add(other.total);
        if other.most > self.most {
            self.most = other.most;
            self.rank = other.rank;
        }
    }
}

impl Usage {
    /// Credits all of it to one task.
    pub fn of_task(mut self, rank: u32) -> Self {
        self.task_cpu_ms = self.cpu.total_ms().into();
        for tally in [
            &mut self.task_cpu_ms,
            &mut self.rss_kb,
            &mut self.read_bytes,
            &mut self.written_bytes,
        ] {
            tally.most = tally.total;
            tally.rank = rank;
        }
        self
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.task_cpu_ms += other.task_cpu_ms;
        self.rss_kb += other.rss_kb;
        self.read_bytes += other.read_bytes;
        self.written_bytes += other.written_bytes;
        self.reads += other.reads;
        self.writes += other.writes;
    }
}

/// The mean of something that is counted now and then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Average {
    pub sum: u64,
    pub counts: u64,
}

impl Average {
    /// None until it has been counted twice, since once may be a fluke.
    pub fn mean(self) -> Option<f64> {
        (self.counts > 1).then(|| self.sum as f64 / self.counts as f64)
    }
}

/// One GPU's work while a step had it, whichever of the job's steps gave it that work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUsage {
    pub number: u32,
    pub watched_ms: u64,
    pub busy_ms: u64,
    pub peak_memory_mb: u64,
}

/// A step on one node, so many milliseconds after its start. Memory is the most that was seen since the sample
/// before, and the rest are totals so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<u64>", into = "Vec<u64>")]
pub struct Sample {
    pub ms: u64,
    pub cpu_ms: u64,
    pub rss_kb: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub reads: u64,
    pub writes: u64,
    pub gpu_busy_ms: u64,
    pub gpu_memory_mb: u64,
}

impl Sample {
    /// A sample is stored as these numbers without their names, so a new one goes last.
    fn numbers(&mut self) -> [&mut u64; 9] {
        let Self {
            ms,
            cpu_ms,
            rss_kb,
            read_bytes,
            written_bytes,
            reads,
            writes,
            gpu_busy_ms,
            gpu_memory_mb,
        } = self;
        [
            ms,
            cpu_ms,
            rss_kb,
            read_bytes,
            written_bytes,
            reads,
            writes,
            gpu_busy_ms,
            gpu_memory_mb,
        ]
    }

    /// Totals only grow, so the greater of each pair is right for them as well as for memory.
    fn absorb(&mut self, mut other: Self) {
        for (ours, other) in self.numbers().into_iter().zip(other.numbers()) {
            *ours = (*ours).max(*other);
        }
    }
}

impl From<Vec<u64>> for Sample {
    fn from(numbers: Vec<u64>) -> Self {
        let mut sample = Self::default();
        for (field, number) in sample.numbers().into_iter().zip(numbers) {
            *field = number;
        }
        sample
    }
}

impl From<Sample> for Vec<u64> {
    fn from(mut sample: Sample) -> Self {
        sample.numbers().map(|number| *number).into()
    }
}

/// Samples that cover the whole of a step's life, however long, by growing coarser.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series(Vec<Sample>);

impl Series {
    pub const MAX_SAMPLES: u64 = 128;

    pub fn samples(&self) -> &[Sample] {
        &self.0
    }

    /// How much time each sample stands for once a step is this old: a second, doubled as often as need be.
    pub fn span_ms(age_ms: u64) -> u64 {
        age_ms.div_ceil(1000 * Self::MAX_SAMPLES).next_power_of_two() * 1000
    }

    pub fn push(&mut self, mut sample: Sample) {
        // A process that ends while it is being counted can be missed once.
        sample.absorb(Sample {
            rss_kb: 0,
            gpu_memory_mb: 0,
            ..self.0.last().copied().unwrap_or_default()
        });
        self.0.push(sample);
        let span = |of: &Sample| of.ms.saturating_sub(1) / Self::span_ms(sample.ms);
        self.0.dedup_by(|later, earlier| {
            let is_same = span(later) == span(earlier);
            if is_same {
                earlier.absorb(*later);
            }
            is_same
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_series_is_bounded_and_keeps_its_peak_and_its_totals(
            readings in prop::collection::vec((1..40_000u64, 0..1000u64), 1..2000),
        ) {
            let (mut series, mut ms) = (Series::default(), 0);
            for &(pause, rss_kb) in &readings {
                ms += pause;
                series.push(Sample { ms, cpu_ms: ms * 2, rss_kb, ..Sample::default() });
            }
            let samples = series.samples();
            prop_assert!(samples.len() as u64 <= Series::MAX_SAMPLES);
            prop_assert!(samples[0].ms <= Series::span_ms(ms).max(readings[0].0 + Series::span_ms(ms)));
            prop_assert!(samples.iter().all(|sample| sample.cpu_ms == sample.ms * 2));
            prop_assert_eq!(samples[samples.len() - 1].ms, ms);
            prop_assert_eq!(samples.iter().map(|sample| sample.rss_kb).max(), readings.iter().map(|pair| pair.1).max());
        }
    }
}
