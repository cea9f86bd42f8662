//! Keeps a supervisor's report up to date with what its step uses, and notices when that is too much memory.

use std::time::{Duration, Instant};

use muster_model::{Exit, StepReport, StopMode, StopReason, TaskTotal, Usage};
use muster_proto::launch::Launch;
use muster_slurm::wording;
use nix::unistd::{Pid, getpid};

use super::clock::Alarm;
use super::family::ProcessTable;
use super::{Stage, Supervisor};

impl Supervisor<'_> {
    /// `place` is None for a process that has outlived its parent, whose peak is no task's.
    pub(super) fn credit(&self, usage: Usage, place: Option<usize>) -> Usage {
        let ranks = &self.spec.launch.part.ranks;
        place.map_or(
            Usage {
                rss_kb: TaskTotal::default(),
                ..usage
            },
            |place| usage.of_task(ranks[place]),
        )
    }

    fn process_table(&self) -> ProcessTable {
        self.spec
            .cgroups
            .members()
            .map_or_else(ProcessTable::take, ProcessTable::of)
    }

    /// The tasks, and the processes that have outlived their parents.
    fn topmost(&self, process_table: &ProcessTable) -> Vec<Pid> {
        let parents = [getpid()].into_iter().chain(self.stand_ins.iter().copied());
        let children = parents.flat_map(|parent| process_table.children(parent));
        children
            .filter(|child| !self.helpers.contains(child) && !self.stand_ins.contains(child))
            .collect()
    }

    /// The step's usage so far, and the memory that its processes have now.
    fn usage_so_far(&self, process_table: &ProcessTable) -> (Usage, u64) {
        let mut total = self.report.usage;
        let mut total_rss_kb = 0;
        for child in self.topmost(process_table) {
            let (usage, rss_kb) = process_table.usage(child);
            total += self.credit(usage, self.tasks.get(&child).copied());
            total_rss_kb += rss_kb;
        }
        (total, total_rss_kb)
    }

    pub(super) fn report_so_far(&self) -> StepReport {
        let cgroup_peak_kb = self.report.cgroup_peak_kb.or_else(|| self.spec.cgroups.peak_kb());
        StepReport {
            usage: self.usage_so_far(&self.process_table()).0,
            cgroup_peak_kb,
            ..self.report.clone()
        }
    }

    fn ends_on_oom(&self) -> bool {
        let asked = self.starter.tasks().and_then(|tasks| tasks.ends_on_oom);
        asked.or(self.spec.launch.job.request.ends_on_oom) == Some(true)
    }

    pub(super) fn plan_sample(&mut self) {
        let pause = if self.ends_on_oom() {
            Duration::from_secs(1)
        } else {
            self.meter.pause()
        };
        self.clock.ring_at(Alarm::Sample, Instant::now() + pause);
    }

    pub(super) fn sample(&mut self) {
        if self.stage < Stage::Draining {
            let process_table = self.process_table();
            let (usage, rss_kb) = self.usage_so_far(&process_table);
            let mut processes = self.topmost(&process_table);
            processes.extend(
                processes
                    .clone()
                    .into_iter()
                    .flat_map(|top| process_table.descendants(top, &[])),
            );
            self.report.ready_threads.sum += super::family::ready_threads(&processes);
            // Its owner may have woken it from outside, to run while its clock stands still.
            if self.clock.is_suspended() && self.stage == Stage::Running {
                self.signal_all(&[libc::SIGSTOP]);
            }
            self.report.ready_threads.counts += 1;
            self.meter.sample(&mut self.report, usage, rss_kb);
            self.notice_oom_kills();
            self.plan_sample();
        }
    }

    /// A step that ended before its first sample has only totals.
    pub(super) fn take_last_measures(&mut self) {
        self.report.cgroup_peak_kb = self.spec.cgroups.peak_kb();
        if !self.report.series.samples().is_empty() {
            let usage = self.report.usage;
            self.meter.sample(&mut self.report, usage, 0);
        }
    }

    pub(super) fn notice_oom_kills(&mut self) {
        let Some(kills) = self
            .spec
            .cgroups
            .oom_kills()
            .filter(|&kills| kills > self.report.oom_kills)
        else {
            return;
        };
        let Launch { job, step, part, .. } = &self.spec.launch;
        if std::mem::replace(&mut self.report.oom_kills, kills) == 0 {
            self.report.exit = Exit::OutOfMemory;
            self.tell(wording::out_of_memory(job, step, part, kills));
            if self.ends_on_oom() {
                self.stop(
                    StopReason::TaskFailure {
                        rank: part.ranks[0],
                        exit: Exit::OutOfMemory,
                    },
                    StopMode::Immediate,
                );
            }
        }
    }
}
