//! A node's side: an agent that comes and goes, and the supervisors that outlive it.

use super::*;

pub(super) struct Host {
    pub name: String,
    boots: u32,
    /// None while there is no agent.
    pub ledger: Option<Ledger<()>>,
    pub connection: Option<usize>,
    /// The steps that have files in the state folder.
    pub supervisors: BTreeMap<StepKey, Supervisor>,
}

#[derive(Clone, Debug)]
pub(super) enum Supervisor {
    Starting(Option<Stop>),
    Running(Option<Stop>),
    Gone(Remains),
}

impl Supervisor {
    fn die(&mut self) {
        match self {
            Self::Starting(_) => *self = Self::Gone(Remains::NeverStarted),
            Self::Running(_) => *self = Self::Gone(Remains::Died),
            Self::Gone(_) => {}
        }
    }
}

impl Host {
    pub(super) fn new(name: String) -> Self {
        Self { name, boots: 0, ledger: None, connection: None, supervisors: BTreeMap::new() }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = StepKey> {
        self.supervisors.iter().filter(|(_, own)| !matches!(own, Supervisor::Gone(_))).map(|(&step, _)| step)
    }
}

impl World {
    /// Does the next thing that the agent lacks: to run, to notice a closed connection, or to open one.
    pub(super) fn keep_agent_up(&mut self, host: usize) {
        let own = &mut self.hosts[host];
        match (&own.ledger, own.connection, &self.leader) {
            (None, ..) => {
                let ledger = own.ledger.insert(Ledger::new(&own.name));
                let steps = Vec::from_iter(own.supervisors.keys().copied());
                steps.iter().for_each(|&step| assert!(ledger.open(step, ())));
                steps.into_iter().for_each(|step| self.notice_end(host, step));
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
                let contact =
                    Contact { incarnation: own.boots.to_string(), uptime_ms: self.now.0 as u64, ..Contact::default() };
                let up = [Up::Hello(Box::new((contact, ledger.inventory())))].into();
                own.connection = Some(self.connections.len());
                self.connections.push(Connection { host, epoch: leader.epoch, up, down: [].into(), abandoned: None });
            }
            (Some(_), None, None) => {}
        }
    }

    /// The end of what it had sent is lost, and the rest may yet arrive.
    pub(super) fn abandon_connection(&mut self, host: usize) {
        let Some(id) = self.hosts[host].connection.take() else { return };
        let Connection { up, abandoned, .. } = &mut self.connections[id];
        up.truncate(self.rng.usize(..=up.len()));
        *abandoned = Some(self.now);
        self.note(format_args!("connection {id} is given up by its agent"));
    }

    pub(super) fn kill_agent(&mut self, host: usize) {
        self.note(format_args!("the agent of n{} dies", host + 1));
        self.abandon_connection(host);
        let Host { ledger, supervisors, .. } = &mut self.hosts[host];
        *ledger = None;
        // Some had yet to be told what to run.
        supervisors
            .values_mut()
            .filter(|own| matches!(own, Supervisor::Starting(_)) && self.rng.bool())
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
        let Some(step) = self.rng.choice(Vec::from_iter(self.hosts[host].running())) else { return };
        self.note(format_args!("the supervisor of {step} on n{} dies", host + 1));
        self.hosts[host].supervisors.entry(step).and_modify(Supervisor::die);
        self.notice_end(host, step);
    }

    pub(super) fn obey(&mut self, host: usize) {
        let repeats = self.fails(8);
        let Host { name, ledger: Some(ledger), connection: Some(id), supervisors, .. } = &mut self.hosts[host] else {
            return;
        };
        let Connection { down, epoch, .. } = &mut self.connections[*id];
        let Some(order) = (if repeats { down.front().cloned() } else { down.pop_front() }) else { return };
        self.story.push(format!("{:>7} {name} hears {order:?}", self.now.0));
        match order {
            Down::Welcome => assert!(ledger.follows(*epoch)),
            Down::Launch(step, given_up) if ledger.open(step, ()) => {
                let still_runs =
                    |old: &StepKey| old.job != step.job && matches!(supervisors.get(old), Some(Supervisor::Running(_)));
                assert!(!given_up.iter().any(still_runs), "{name} takes new work before it has ended {given_up:?}");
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
        let Some(step) = self.rng.choice(Vec::from_iter(self.hosts[host].running())) else { return };
        let lingers = self.fails(2);
        let supervisor = self.hosts[host].supervisors.get_mut(&step).unwrap();
        match supervisor.clone() {
            Supervisor::Starting(stop) => {
                *supervisor = Supervisor::Running(stop);
                *self.starts.entry((step, host)).or_default() += 1;
            }
            Supervisor::Running(stop) if !lingers => {
                let report = stop.map_or(Report { exit: exit_of(step.job), ..Report::default() }, Report::stopped);
                *supervisor = Supervisor::Gone(Remains::Ended(Box::new(report)));
                self.note(format_args!("{step} ends on n{}", host + 1));
                self.notice_end(host, step);
            }
            _ => {}
        }
    }

    fn notice_end(&mut self, host: usize, step: StepKey) {
        let Host { ledger: Some(ledger), connection, supervisors, .. } = &mut self.hosts[host] else { return };
        let Some(Supervisor::Gone(remains)) = supervisors.get(&step).cloned() else { return };
        if let Some(report) = ledger.settle(step, remains) {
            connection.iter().for_each(|&id| self.connections[id].up.push_back(Up::Ended(step, report.clone())));
        } else {
            supervisors.remove(&step);
            self.abandon_connection(host);
        }
    }
}
