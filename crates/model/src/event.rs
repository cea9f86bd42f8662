//! The record of a job's life. The server's memory after a restart, and every row of accounting, is these replayed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Accrual, CpuTenure, Lapse, PreemptionNotice, Recovery};
use crate::{
    ConditionState, Dependency, EffectiveLimits, Exit, Fault, Hold, HoldCause, Hook, HookProgress, IndexSet, Job,
    JobId, JobRequest, NodeAllocation, NodeFault, Outcome, PendingReason, Phase, Run, Step, StepId, StepReport,
    StopReason, TimeLimit, Timestamp,
};

/// A job remembers so many faults of its nodes.
const KEPT_FAULTS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// The first event of every job, whether submitted or split off an array.
    Created(Box<Job>),
    /// These tasks of an array now have a job of their own.
    TasksSplitOff(IndexSet),
    Held {
        hold: Hold,
        by: u32,
    },
    /// Muster itself holds it. Its owner can release it.
    HeldFor(HoldCause),
    Released {
        by: u32,
    },
    Approved {
        by: u32,
        up_to: TimeLimit,
    },
    Changed {
        by: u32,
        request: Arc<JobRequest>,
        #[serde(rename = "terms")]
        limits: EffectiveLimits,
    },
    DependencyChanged(Option<Dependency>),
    /// Some conditions are decided, by their positions in rising order. Those that are met are dropped.
    ConditionsJudged(Vec<(u32, ConditionState)>),
    Blocked(Option<PendingReason>),
    AccrualChanged(Accrual),
    Started {
        #[serde(rename = "terms")]
        limits: EffectiveLimits,
        #[serde(rename = "shares")]
        allocations: Vec<NodeAllocation>,
        priority: u32,
    },
    /// The job has just been given nodes, and cannot use them yet.
    Configuring,
    /// The job's time counts from now.
    Configured,
    ServerHookStarted(Hook),
    ServerHookEnded(Hook),
    /// A fault that no step has met, and for which the job is about to be stopped.
    FaultMet {
        node: String,
        fault: Fault,
    },
    /// The job goes on without this node.
    NodeLost(String),
    Suspended {
        by: u32,
    },
    Resumed {
        by: u32,
    },
    /// The job is suspended to make room for this one.
    SuspendedFor(JobId),
    /// The suspended job is to go on once its CPUs are free.
    CpusReclaimed,
    PreemptionAnnounced {
        until: Timestamp,
        why: StopReason,
    },
    /// The job is about to be stopped for a node that has been silent since then.
    Stalled(Timestamp),
    /// The job is about to be stopped for this.
    Lapsed(Lapse),
    /// The job has just been requeued, and keeps its place.
    Recovering(Recovery),
    /// The job's client has left on purpose, and the allocation stays.
    Detached,
    StepStarted(Step),
    StepLimited {
        step: StepId,
        limit: TimeLimit,
    },
    StepStopping {
        step: StepId,
        why: StopReason,
    },
    StepReported {
        step: StepId,
        node: String,
        report: Box<StepReport>,
    },
    Ending {
        outcome: Outcome,
        exit: Exit,
    },
    EpilogsStarted(Vec<String>),
    EpilogEnded {
        node: String,
    },
    /// The job gives these nodes back before it has ended on the others.
    NodesFreed(Vec<String>),
    /// Nothing of it runs any more.
    Ended {
        at: Timestamp,
    },
    /// The job is pending again, as a new attempt.
    Requeued {
        hold: Option<Hold>,
    },
    /// The server's clock was set. The job's times move with it, so that the time that it has had stays true.
    ClockStepped {
        by_ms: i64,
    },
    /// After a restore: the job as a node has it, which is further than the backup had come.
    Adopted(Box<Job>),
    /// After a restore: the numbers below this have been given to steps.
    StepsNumbered {
        next: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventRecord {
    pub job: JobId,
    pub at: Timestamp,
    pub event: Event,
}

impl Job {
    /// Returns the step that the event ended, which the job then forgets.
    pub fn apply(&mut self, at: Timestamp, event: Event) -> Option<Step> {
        match event {
            Event::Created(job) | Event::Adopted(job) => *self = *job,
            Event::TasksSplitOff(tasks) => self.array.as_mut()?.tasks.remove(&tasks),
            Event::Held { hold, by } => {
                self.hold = Some(hold);
                self.is_held_by_owner = by == self.owner.uid;
                for fault_history in self.fault_history.iter_mut() {
                    fault_history.hold_cause = None;
                }
            }
            Event::HeldFor(cause) => {
                self.hold = Some(Hold::User);
                self.fault_history.get_or_insert_default().hold_cause = Some(cause);
            }
            Event::Released { .. } => {
                self.hold = None;
                self.is_held_by_owner = false;
                self.freed = at;
                self.fault_history.take_if(|_| self.phase == Phase::Pending);
            }
            Event::ConditionsJudged(verdicts) => self.dependency.as_mut()?.settle(&verdicts),
            Event::StepsNumbered { next } => self.next_step = next,
            Event::NodesFreed(nodes) => self.run.as_mut()?.freed_nodes.extend(nodes),
            Event::Approved { up_to, .. } => {
                self.approved = Some(up_to);
                self.freed = at;
            }
            Event::Changed { request, limits, .. } => {
                self.request = request;
                self.limits = limits;
            }
            Event::DependencyChanged(dependency) => {
                self.dependency = dependency;
                self.freed = at;
            }
            Event::Blocked(blocked) => self.blocked = blocked,
            Event::AccrualChanged(accrual) => self.accrual = accrual,
            Event::Started {
                limits,
                allocations,
                priority,
            } => {
                self.phase = Phase::Running;
                self.limits = limits;
                self.blocked = None;
                self.priority = priority;
                for fault_history in self.fault_history.iter_mut() {
                    fault_history.recovery = None;
                }
                for array in self.array.iter_mut() {
                    array.is_remainder = false;
                }
                self.run = Some(
                    Run {
                        started: at,
                        allocations,
                        ..Run::default()
                    }
                    .into(),
                );
            }
            Event::Configuring => self.run.as_mut()?.is_configuring = true,
            Event::Configured => {
                let run = self.run.as_mut()?;
                run.is_configuring = false;
                run.started = at;
            }
            Event::ServerHookStarted(hook) => self.set_server_hook(hook, HookProgress::Running),
            Event::ServerHookEnded(hook) => self.set_server_hook(hook, HookProgress::Ended),
            Event::FaultMet { node, fault } => self.remember_fault(&node, StepId::Batch, fault),
            Event::NodeLost(node) => self
                .run
                .as_mut()?
                .allocations
                .retain(|allocation| allocation.node != node),
            Event::Suspended { .. } => self.suspend(at, CpuTenure::Lent),
            Event::SuspendedFor(by) => self.suspend(at, CpuTenure::LentTo(by)),
            Event::CpusReclaimed => self.run.as_mut()?.cpu_tenure = CpuTenure::Reclaimed,
            Event::Resumed { .. } => {
                self.resume(at);
                self.run.as_mut()?.cpu_tenure = CpuTenure::Held;
            }
            Event::PreemptionAnnounced { until, why } => {
                self.run.as_mut()?.preemption = Some(PreemptionNotice { given: at, until, why }.into());
            }
            Event::Stalled(since) => self.run.as_mut()?.stalled_since = Some(since),
            Event::Lapsed(lapse) => self.run.as_mut()?.lapse = Some(lapse),
            Event::Recovering(recovery) => self.fault_history.get_or_insert_default().recovery = Some(recovery),
            Event::Detached => self.attended = false,
            Event::StepStarted(step) => {
                if let StepId::Numbered(number @ ..StepId::FIRST_INTERNAL) = step.id {
                    self.next_step = self.next_step.max(number.saturating_add(1));
                }
                // Most jobs never have a second.
                self.steps.reserve_exact(usize::from(self.steps.is_empty()));
                self.steps.push(step);
            }
            Event::StepLimited { step, limit } => {
                self.steps.iter_mut().find(|known| known.id == step)?.time_limit = Some(limit)
            }
            Event::StepStopping { step, why } => self.steps.iter_mut().find(|known| known.id == step)?.stop = Some(why),
            Event::StepReported { step, node, report } => return self.take_report(at, step, &node, report),
            Event::Ending { outcome, exit } => {
                self.resume(at);
                self.phase = Phase::Ending(outcome);
                self.exit = exit;
            }
            Event::EpilogsStarted(nodes) => self.run.as_mut()?.awaited_epilogs.extend(nodes),
            Event::EpilogEnded { node } => {
                let run = self.run.as_mut()?;
                run.awaited_epilogs.remove(&node);
                run.ended_epilogs.insert(node);
            }
            Event::Ended { at } => {
                for run in self.run.iter_mut() {
                    run.ended_epilogs.clear();
                }
                if let Phase::Ending(outcome) = &self.phase {
                    self.phase = Phase::Ended(outcome.clone());
                    self.ended = Some(at);
                }
            }
            Event::Requeued { hold } => {
                if matches!(self.stopped(), Some(StopReason::NodeFailure { .. })) && self.ending_fault().is_none() {
                    self.node_failures += 1;
                }
                self.attempt += 1;
                self.phase = Phase::Pending;
                self.hold = hold;
                self.submitted = at;
                self.freed = at;
                self.run = None;
                self.ended = None;
                self.blocked = None;
                self.accrual = Accrual::Free;
                self.next_step = 0;
                (self.exit, self.worst_step_exit, self.cpu_time, self.failure) = Default::default();
            }
            Event::ClockStepped { by_ms } => {
                let run = self.run.iter_mut().flat_map(|run| {
                    let grace = run.preemption.iter_mut().map(|notice| &mut notice.until);
                    [&mut run.started]
                        .into_iter()
                        .chain(&mut run.suspended_since)
                        .chain(grace)
                });
                let steps = self.steps.iter_mut().map(|step| &mut step.started);
                for time in [&mut self.submitted, &mut self.freed]
                    .into_iter()
                    .chain(run)
                    .chain(steps)
                {
                    *time = time.plus_ms(by_ms);
                }
            }
        }
        None
    }

    fn set_server_hook(&mut self, hook: Hook, progress: HookProgress) {
        match (&mut self.run, hook) {
            (Some(run), Hook::Prolog) => run.server_prolog = progress,
            (Some(run), Hook::Epilog) => run.server_epilog = progress,
            (None, _) => {}
        }
    }

    /// CPUs that are shared have no one owner to lend them.
    fn suspend(&mut self, at: Timestamp, tenure: CpuTenure) {
        if let Some(run) = &mut self.run {
            run.suspended_since.get_or_insert(at);
            run.cpu_tenure = if self.limits.shares_cpus {
                CpuTenure::Held
            } else {
                tenure
            };
        }
    }

    fn resume(&mut self, at: Timestamp) {
        if let Some(run) = &mut self.run
            && let Some(since) = run.suspended_since.take()
        {
            run.suspended_ms += at.since(since).as_millis() as i64;
        }
    }

    fn remember_fault(&mut self, node: &str, step: StepId, fault: Fault) {
        let attempt = self.attempt;
        let faults = &mut self.fault_history.get_or_insert_default().faults;
        // The first to go are from earlier attempts, since this one's decide what becomes of the job.
        if faults.len() == KEPT_FAULTS {
            faults.remove(if faults[0].attempt < attempt {
                0
            } else {
                KEPT_FAULTS - 1
            });
        }
        let is_before_script = step == StepId::Batch && fault.is_before_start;
        faults.push(NodeFault {
            node: node.to_owned(),
            attempt,
            fault,
            is_before_script,
        });
    }

    fn take_report(&mut self, at: Timestamp, id: StepId, node: &str, mut report: Box<StepReport>) -> Option<Step> {
        let position = self.steps.iter().position(|step| step.id == id)?;
        if let Some(fault) = report.fault.as_deref() {
            self.remember_fault(node, id, fault.clone());
        }
        if let Some(run) = &mut self.run {
            run.lapse = run.lapse.or(report.lapse);
            run.image = report.image.as_deref().map(Into::into).or(run.image.take());
        }
        if let Some(Lapse::Hung { .. }) = report.lapse {
            self.fault_history.get_or_insert_default().hangs += 1;
        }
        let step = &mut self.steps[position];
        // A report can wait out the server's absence, so the node's time counts, as far as it is believable.
        report.ended = Some(report.ended.unwrap_or(at).min(at).max(step.started));
        let place = step.place_of(node)?;
        step.parts[place].report = Some(report);
        // Nodes tend to report in order, so one that has yet to is soonest found from here on.
        if step.parts[place..]
            .iter()
            .chain(&step.parts[..place])
            .any(|part| part.report.is_none())
        {
            return None;
        }
        let mut step = self.steps.remove(position);
        step.ended = step.reports().filter_map(|report| report.ended).max();
        self.cpu_time += step.usage().cpu;
        match id {
            StepId::Batch => {
                self.failure = step
                    .reports()
                    .find_map(|report| Some(format!("{node}: {}", report.failure.as_ref()?)))
            }
            StepId::Numbered(StepId::FIRST_INTERNAL..) => {}
            StepId::Numbered(_) => self.worst_step_exit = self.worst_step_exit.max(step.exit()),
        }
        Some(step)
    }
}
