//! What a step used, as accounting's fields give it.

use muster_model::{ClockTime, Step, TaskTotal, Usage};

use super::Value;

#[derive(Clone, Copy)]
pub(super) struct Used<'a> {
    step: &'a Step,
    pub all: Usage,
}

pub(super) fn put_out(bytes: u64) -> Value {
    format!("fs/disk={bytes}").into()
}

impl<'a> Used<'a> {
    pub(super) fn by(step: &'a Step) -> Self {
        Self {
            step,
            all: step.usage(),
        }
    }

    pub(super) fn tasks(self) -> u64 {
        self.step.tasks().max(1).into()
    }

    pub(super) fn mean(self, total: u64) -> u64 {
        total / self.tasks()
    }

    /// The node of the task that added most to a total.
    pub(super) fn node(self, tally: TaskTotal) -> Value {
        Value::or_null(
            self.step
                .parts
                .iter()
                .find(|part| part.ranks.contains(&tally.rank))
                .map(|part| part.node.as_str()),
        )
    }

    /// Peak memory, and the mean share of the time that they were busy, each made one by `fold`.
    fn gpus(self, fold: impl Fn(&mut dyn Iterator<Item = u64>) -> u64) -> String {
        let gpus = || self.step.reports().flat_map(|report| &report.gpus);
        let memory_mb = fold(&mut gpus().map(|gpu| gpu.peak_memory_mb));
        let percent = fold(&mut gpus().map(|gpu| (gpu.busy_ms * 100 + gpu.watched_ms / 2) / gpu.watched_ms.max(1)));
        gpus().next().map_or(String::new(), |_| {
            format!(",gres/gpumem={memory_mb}M,gres/gpuutil={percent}")
        })
    }

    pub(super) fn taken_in(self, among: u64) -> Value {
        let Usage {
            cpu,
            rss_kb,
            read_bytes,
            ..
        } = self.all;
        let cpu = ClockTime((cpu.total_ms() / 1000 / among) as i64);
        let gpus = self.gpus(|each| each.sum::<u64>() / among);
        format!(
            "cpu={cpu},fs/disk={}{gpus},mem={}K",
            read_bytes.total / among,
            rss_kb.total / among
        )
        .into()
    }

    pub(super) fn most_taken_in(self) -> Value {
        let gpus = self.gpus(|each| each.max().unwrap_or(0));
        format!(
            "fs/disk={}{gpus},mem={}K",
            self.all.read_bytes.most, self.all.rss_kb.most
        )
        .into()
    }
}
