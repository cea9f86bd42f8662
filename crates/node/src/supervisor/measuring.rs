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
        let Some(place) = place else {
            return Usage {
                rss_kb: TaskTotal::default(),
                ..usage
            };
        };
        let rss_kb = usage.rss_kb.total.max(self.peaks_kb[place]).into();
        Usage { rss_kb, ..usage }.of_task(self.spec.launch.part.ranks[place])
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
    fn measure(&mut self, process_table: &ProcessTable) -> (Usage, u64) {
        let each = Vec::from_iter(
            self.topmost(process_table)
                .into_iter()
                .map(|top| (self.tasks.get(&top).copied(), process_table.usage(top))),
        );
        let mut of_tasks_kb = vec![0; self.peaks_kb.len()];
        // A process that has outlived its parent can only be a lone task's.
        let lone = (of_tasks_kb.len() == 1).then_some(0);
        for &(place, (_, rss_kb)) in &each {
            if let Some(place) = place.or(lone) {
                of_tasks_kb[place] += rss_kb;
            }
        }
        // Pages that processes share are in the sum many times over, and in the cgroup's count once.
        let most_kb = self.spec.cgroups.peak_kb().unwrap_or(u64::MAX);
        for (peak_kb, rss_kb) in self.peaks_kb.iter_mut().zip(of_tasks_kb) {
            *peak_kb = rss_kb.min(most_kb).max(*peak_kb);
        }
        let mut total = self.report.usage;
        for &(place, (usage, _)) in &each {
            total += self.credit(usage, place);
        }
        (total, each.iter().map(|(_, (_, rss_kb))| rss_kb).sum())
    }

    fn processes(&self, process_table: &ProcessTable) -> Vec<Pid> {
        let family = |top| [top].into_iter().chain(process_table.descendants(top, &[]));
        self.topmost(process_table).into_iter().flat_map(family).collect()
    }

    pub(super) fn report_so_far(&mut self) -> StepReport {
        let process_table = self.process_table();
        let processes = self.processes(&process_table).into_iter();
        StepReport {
            processes: processes
                .map(|pid| (pid.as_raw(), self.tasks.get(&pid).copied()))
                .collect(),
            usage: self.measure(&process_table).0,
            cgroup_peak_kb: self.report.cgroup_peak_kb.or_else(|| self.spec.cgroups.peak_kb()),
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
            let (usage, rss_kb) = self.measure(&process_table);
            self.report.ready_threads.sum += super::family::ready_threads(&self.processes(&process_table));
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
        self.report.image = self.starter.image();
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
