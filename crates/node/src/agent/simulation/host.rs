//! A node's side: an agent that comes and goes, and the supervisors that outlive it.

use super::*;

pub(super) struct Host {
    pub name: String,
    boots: u32,
    /// None while there is no agent.
    pub ledger: Option<Ledger<()>>,
    pub connection: Option<usize>,
    /// The steps that have files in the state directory.
    pub supervisors: BTreeMap<StepKey, Supervisor>,
    pub launches: BTreeMap<StepKey, AdoptableStep>,
    /// How each epilog went, until its job has ended.
    epilogs: BTreeMap<JobAttempt, Option<String>>,
    /// It can start nothing.
    pub is_sick: bool,
    /// Its agent has found that out.
    failed_check: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Supervisor {
    Starting(Option<StopReason>),
    Running(Option<StopReason>),
    Gone(SupervisorExit),
}

impl Supervisor {
    fn die(&mut self) {
        match self {
            Self::Starting(_) => *self = Self::Gone(SupervisorExit::NeverStarted),
            Self::Running(_) => *self = Self::Gone(SupervisorExit::Died),
            Self::Gone(_) => {}
        }
    }
}

impl Host {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            boots: 0,
            ledger: None,
            connection: None,
            supervisors: BTreeMap::new(),
            launches: BTreeMap::new(),
            epilogs: BTreeMap::new(),
            is_sick: false,
            failed_check: None,
        }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = StepKey> {
        self.supervisors
            .iter()
            .filter(|(_, supervisor)| !matches!(supervisor, Supervisor::Gone(_)))
            .map(|(&step, _)| step)
    }
}

impl World {
    /// Does the next thing that the agent lacks: to run, to notice a closed connection, or to open one.
    pub(super) fn keep_agent_up(&mut self, host: usize) {
        let simulated = &mut self.hosts[host];
        match (&simulated.ledger, simulated.connection, &self.leader) {
            (None, ..) => {
                let ledger = simulated.ledger.insert(Ledger::new(&simulated.name));
                let steps = Vec::from_iter(simulated.supervisors.keys().copied());
                for &step in steps.iter() {
                    assert!(ledger.open(step, ()));
                }
                for step in steps {
                    self.notice_end(host, step);
                }
            }
            (Some(_), Some(id), leader) => {
                let is_greeting = matches!(self.connections[id].up.front(), Some(Up::Hello(_)));
                let is_kept = |leader: &Leader| {
                    leader.epoch == self.connections[id].epoch && (is_greeting || leader.sessions[host] == Ok(id))
                };
                if !leader.as_ref().is_some_and(is_kept) {
                    self.abandon_connection(host);
                }
            }
            (Some(ledger), None, Some(leader)) => {
                let registration = NodeRegistration {
                    incarnation: simulated.boots.to_string(),
                    uptime_ms: self.now.0 as u64,
                    ..NodeRegistration::default()
                };
                let hosted = simulated.epilogs.keys().copied().collect();
                let inventory = Inventory {
                    hosted,
                    failed_check: simulated.failed_check.clone(),
                    ..ledger.inventory()
                };
                let up = [Up::Hello(Box::new((registration, inventory)))].into();
                simulated.connection = Some(self.connections.len());
                self.connections.push(Connection {
                    host,
                    epoch: leader.epoch,
                    up,
                    down: [].into(),
                    abandoned: None,
                });
            }
            (Some(_), None, None) => {}
        }
    }

    /// The end of what it had sent is lost, and the rest may yet arrive.
    pub(super) fn abandon_connection(&mut self, host: usize) {
        let Some(id) = self.hosts[host].connection.take() else {
            return;
        };
        let Connection { up, abandoned, .. } = &mut self.connections[id];
        up.truncate(self.rng.usize(..=up.len()));
        *abandoned = Some(self.now);
        self.note(format_args!("connection {id} is given up by its agent"));
    }

    pub(super) fn heal(&mut self, host: usize) {
        self.hosts[host].is_sick = false;
        if self.hosts[host].failed_check.take().is_some() {
            self.note(format_args!("n{} is well again", host + 1));
            self.abandon_connection(host);
        }
    }

    pub(super) fn kill_agent(&mut self, host: usize) {
        self.hosts[host].failed_check = None;
        self.note(format_args!("the agent of n{} dies", host + 1));
        self.abandon_connection(host);
        let Host {
            ledger, supervisors, ..
        } = &mut self.hosts[host];
        *ledger = None;
        // Some had yet to be told what to run.
        supervisors
            .values_mut()
            .filter(|supervisor| matches!(supervisor, Supervisor::Starting(_)) && self.rng.bool())
            .for_each(Supervisor::die);
    }

    pub(super) fn reboot(&mut self, host: usize) {
        self.kill_agent(host);
        self.note(format_args!("n{} reboots", host + 1));
        let Host { boots, supervisors, .. } = &mut self.hosts[host];
        *boots += 1;
        supervisors.values_mut().for_each(Supervisor::die);
        // The files are not synced.
        supervisors.retain(|_, _| self.rng.bool());
    }

    pub(super) fn kill_a_supervisor(&mut self, host: usize) {
        let Some(step) = self.rng.choice(Vec::from_iter(self.hosts[host].running())) else {
            return;
        };
        self.note(format_args!("the supervisor of {step} on n{} dies", host + 1));
        self.hosts[host].supervisors.entry(step).and_modify(Supervisor::die);
        self.notice_end(host, step);
    }

    pub(super) fn obey(&mut self, host: usize) {
        let repeats = self.fails(8);
        let hook_fails = self.fails(25);
        let Host {
            name,
            ledger: Some(ledger),
            connection: Some(id),
            supervisors,
            launches,
            epilogs,
            ..
        } = &mut self.hosts[host]
        else {
            return;
        };
        let Connection { down, up, epoch, .. } = &mut self.connections[*id];
        let Some(order) = (if repeats {
            down.front().cloned()
        } else {
            down.pop_front()
        }) else {
            return;
        };
        self.story.push(format!("{:>7} {name} hears {order:?}", self.now.0));
        match order {
            Down::Welcome => assert!(ledger.follows(*epoch)),
            Down::Epilog(job_attempt) => {
                let failure = epilogs
                    .entry(job_attempt)
                    .or_insert(hook_fails.then(|| "the epilog failed".into()));
                up.push_back(Up::EpilogEnded(job_attempt, failure.clone()));
            }
            Down::Vacate(job_attempt) => drop(epilogs.remove(&job_attempt)),
            Down::Launch(Quiet(held), given_up) if ledger.open(held.job.step_key(held.step.id), ()) => {
                let step = held.job.step_key(held.step.id);
                launches.insert(step, *held);
                let still_runs =
                    |old: &StepKey| old.job != step.job && matches!(supervisors.get(old), Some(Supervisor::Running(_)));
                // A restore can end a run beside a job that is on the node already, whose steps then need not wait.
                let is_adopted = step.step != StepId::Batch && !self.disturbed_by_restore.is_empty();
                assert!(
                    is_adopted || !given_up.iter().any(still_runs),
                    "{name} takes new work before it has ended {given_up:?}"
                );
                supervisors.insert(step, Supervisor::Starting(None));
            }
            Down::Control(step, Control::Stop { why, .. }) if ledger.supervisor(step).is_some() => {
                if let Some(Supervisor::Starting(stop) | Supervisor::Running(stop)) = supervisors.get_mut(&step) {
                    stop.get_or_insert(why);
                }
            }
            Down::Forget(step) if ledger.forget(step) => drop(supervisors.remove(&step)),
            Down::Launch(..) | Down::Control(..) | Down::Forget(_) => {}
        }
    }

    /// Takes one of the host's steps on to its start, or its end.
    pub(super) fn run_a_process(&mut self, host: usize) {
        let Some(step) = self.rng.choice(Vec::from_iter(self.hosts[host].running())) else {
            return;
        };
        let lingers = self.fails(2);
        let mishap = self.fails(20).then(|| self.rng.bool());
        let Host {
            name,
            supervisors,
            launches,
            is_sick,
            failed_check,
            ledger,
            ..
        } = &mut self.hosts[host];
        let supervisor = supervisors.get_mut(&step).unwrap();
        let fault = match mishap {
            _ if *is_sick => Some(FaultKind::FailedCheck),
            Some(true) if self.has_hooks => Some(FaultKind::Prolog),
            Some(false) => Some(FaultKind::Unsuitable),
            _ => None,
        };
        match supervisor.clone() {
            Supervisor::Starting(None) if fault.is_some() && ledger.is_some() => {
                let kind = fault.unwrap();
                *failed_check = failed_check.take().or(is_sick.then(|| "it is sick".into()));
                let report = StepReport::faulted(
                    name,
                    Fault {
                        kind,
                        reason: "it cannot start".into(),
                        is_before_start: true,
                    },
                );
                *supervisor = Supervisor::Gone(SupervisorExit::Ended(report.into()));
                self.notice_end(host, step);
            }
            Supervisor::Starting(stop) => {
                *supervisor = Supervisor::Running(stop);
                assert!(
                    self.parts_run.insert((step, launches[&step].step.key, host)),
                    "{step} has run twice"
                );
                assert!(
                    step.step != StepId::Batch || self.scripts_run.insert(step),
                    "{step} has run on two hosts"
                );
                let committed = self
                    .disk
                    .jobs
                    .get(&step.job)
                    .is_some_and(|job| step.attempt <= job.attempt);
                let family = launches[&step].job.family();
                assert!(
                    committed || self.disturbed_by_restore.contains(&family),
                    "{step} ran before it was committed"
                );
            }
            Supervisor::Running(stop) if !lingers => {
                let mut report = stop.map_or(
                    StepReport {
                        exit: exit_of(step.job),
                        ..StepReport::default()
                    },
                    StepReport::stopped,
                );
                report.ended = Some(self.now);
                let stuck = Fault {
                    kind: FaultKind::Unkillable,
                    reason: "it is stuck".into(),
                    is_before_start: false,
                };
                report.fault = (mishap == Some(true)).then(|| stuck.into());
                *supervisor = Supervisor::Gone(SupervisorExit::Ended(Box::new(report)));
                self.note(format_args!("{step} ends on n{}", host + 1));
                self.notice_end(host, step);
            }
            _ => {}
        }
    }

    fn notice_end(&mut self, host: usize, step: StepKey) {
        let Host {
            ledger: Some(ledger),
            connection,
            supervisors,
            ..
        } = &mut self.hosts[host]
        else {
            return;
        };
        let Some(Supervisor::Gone(supervisor_exit)) = supervisors.get(&step).cloned() else {
            return;
        };
        if let Some(report) = ledger.settle(step, supervisor_exit) {
            for &id in connection.iter() {
                self.connections[id].up.push_back(Up::Ended(step, report.clone()));
            }
        } else {
            supervisors.remove(&step);
            self.abandon_connection(host);
        }
    }
}
