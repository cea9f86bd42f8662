//! The server's side: rounds that may be cut short by a crash, and the users who cause them.

use muster_core::{Cluster, Effect};

use super::*;

#[derive(Default)]
pub(super) struct Disk {
    events: BTreeMap<JobId, Vec<(Timestamp, Event)>>,
    /// As the events have them.
    pub jobs: BTreeMap<JobId, Job>,
    facts: BTreeMap<String, Fact>,
    epoch: u64,
}

pub(super) struct Leader {
    pub cluster: Cluster,
    pub epoch: u64,
    /// For each host, its connection, or since when it has had none.
    pub sessions: Vec<Result<usize, Timestamp>>,
}

impl Disk {
    fn commit(&mut self, changes: Changes) {
        for Record { job, at, event } in changes.records {
            match event.clone() {
                Event::Created(new) => assert!(self.jobs.insert(job, *new).is_none(), "job {job} is made twice"),
                event => drop(self.jobs.get_mut(&job).unwrap().apply(at, event)),
            }
            self.events.entry(job).or_default().push((at, event));
        }
        self.facts.extend(changes.facts.into_iter().map(|fact| (fact.key(), fact)));
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.events.values().flat_map(|events| replay(events.iter().cloned()))
    }
}

impl World {
    pub(super) fn start_server(&mut self) {
        if self.leader.is_some() {
            return;
        }
        let config = Config {
            node_timeout_seconds: if self.is_harsh { NODE_TIMEOUT_SECONDS as u32 } else { u32::MAX },
            ended_job_seconds: u32::MAX,
            nodes: vec![NodeConfig {
                names: Hosts(self.hosts.iter().map(|host| host.name.clone()).collect()),
                cpus: Some(2),
                memory_mb: Some(2000),
                ..NodeConfig::default()
            }],
            ..Config::default()
        };
        let Disk { jobs, facts, epoch, .. } = &mut self.disk;
        let last_job = jobs.keys().last().copied().unwrap_or_default();
        let snapshot = Snapshot {
            jobs: jobs.values().cloned().map(Into::into).collect(),
            last_job,
            facts: facts.values().cloned().collect(),
        };
        *epoch += 1;
        let (cluster, sessions) = (Cluster::new(config, snapshot, self.now), vec![Err(self.now); self.hosts.len()]);
        self.leader = Some(Leader { cluster, epoch: *epoch, sessions });
        self.note(format_args!("the server starts"));
        self.round(|_| ());
    }

    pub(super) fn kill_server(&mut self) {
        self.note(format_args!("the server dies"));
        self.leader = None;
    }

    /// Returns the command's answer, if its client gets it.
    pub(super) fn round<T>(&mut self, command: impl FnOnce(&mut Cluster) -> T) -> Option<T> {
        let mut leader = self.leader.take()?;
        leader.cluster.advance(self.now);
        let (answer, (changes, effects)) = (command(&mut leader.cluster), leader.cluster.finish_round());
        if !changes.is_empty() && self.fails(40) {
            self.note(format_args!("the server dies before its commit"));
            return None;
        }
        self.disk.commit(changes);
        for effect in effects {
            if self.fails(80) {
                self.note(format_args!("the server dies after its commit"));
                return None;
            }
            self.carry_out(&leader, effect);
        }
        self.leader = Some(leader);
        (!self.fails(5)).then_some(answer)
    }

    fn carry_out(&mut self, leader: &Leader, effect: Effect) {
        match &effect {
            Effect::Launch { parts, job, step } => job.step(*step).unwrap().parts[parts.clone()]
                .iter()
                .for_each(|part| self.order(leader, &part.node, &effect)),
            Effect::Control { node, .. } | Effect::Forget { node, .. } => self.order(leader, node, &effect),
            _ => {}
        }
    }

    fn order(&mut self, leader: &Leader, node: &str, effect: &Effect) {
        let host = self.hosts.iter().position(|host| host.name == node).unwrap();
        let order = match effect {
            Effect::Launch { job, step, .. } => {
                let given_up = self.hosts[host].running().filter(|&step| !leader.cluster.expects(node, step));
                Down::Launch(job.step_key(*step), given_up.collect())
            }
            Effect::Control { step, control, .. } => Down::Control(*step, control.clone()),
            Effect::Forget { step, .. } => Down::Forget(*step),
            _ => return,
        };
        if let Ok(connection) = leader.sessions[host] {
            self.connections[connection].down.push_back(order);
        }
    }

    /// Takes the next message, even from a connection that its agent has long since replaced.
    pub(super) fn hear(&mut self, id: usize) {
        let (repeats, epoch) = (self.fails(8), self.leader.as_ref().map(|leader| leader.epoch));
        let Some(connection) = self.connections.get_mut(id).filter(|own| Some(own.epoch) == epoch) else { return };
        let Some(message) = connection.up.pop_front() else { return };
        let (host, name) = (connection.host, self.hosts[connection.host].name.clone());
        match message {
            Up::Hello(hello) => {
                let ((contact, inventory), leader) = (*hello, self.leader.as_mut().unwrap());
                if leader.cluster.has_later_contact(&name, &contact) {
                    return connection.up.clear();
                }
                leader.sessions[host] = Ok(id);
                connection.down.push_back(Down::Welcome);
                self.note(format_args!("{name} joins on connection {id}, running {:?}", inventory.running));
                self.round(|cluster| cluster.node_joined(&name, contact, inventory));
            }
            Up::Ended(step, report) => {
                if repeats {
                    connection.up.push_front(Up::Ended(step, report.clone()));
                }
                self.note(format_args!("the server hears from {name} that {step} has ended"));
                self.round(|cluster| cluster.step_reported(&name, step, *report));
            }
        }
    }

    pub(super) fn drop_session(&mut self, host: usize) {
        let (now, name) = (self.now, self.hosts[host].name.clone());
        if let Some(session) = self.leader.as_mut().map(|leader| &mut leader.sessions[host]).filter(|own| own.is_ok()) {
            *session = Err(now);
            self.note(format_args!("the server loses {name}"));
            self.round(|cluster| cluster.node_left(&name));
        }
    }

    pub(super) fn submit_new(&mut self) {
        let nodes = self.rng.u32(1..=2);
        let shape = Shape { nodes: Some(NodeCount::exactly(nodes)), tasks: Some(nodes), ..Shape::default() };
        let array_tasks = (self.rng.u32(..5) == 0).then(|| IndexSet::below(3));
        let array = array_tasks.as_ref().map(|tasks| ArrayRequest::over(tasks, None));
        let request = JobSettings { shape, array, requeue: self.rng.bool(), ..JobSettings::default() }.into();
        let key = RetryKey(self.submissions.len() as u64);
        self.submissions.push((Submission { key, components: vec![request], array_tasks }, None));
        self.submit(self.submissions.len() - 1);
    }

    pub(super) fn submit_again(&mut self) {
        self.submissions
            .iter()
            .position(|(_, id)| id.is_none())
            .into_iter()
            .for_each(|unanswered| self.submit(unanswered));
    }

    fn submit(&mut self, number: usize) {
        let submission = self.submissions[number].0.clone();
        let id = self
            .round(|cluster| cluster.submit(&Caller::default(), submission, Some(StoredScript::default())).unwrap());
        self.note(format_args!("submission {number} gets {id:?}"));
        self.submissions[number].1 = id;
    }

    fn some_running_job(&mut self) -> Option<JobId> {
        self.rng.choice(Vec::from_iter(self.disk.jobs.values().filter(|job| job.is_running()).map(|job| job.id)))
    }

    pub(super) fn disturb_a_job(&mut self) {
        let Some(id) = self.some_running_job() else { return };
        let action = if self.rng.bool() { Action::Cancel } else { Action::Requeue { hold: false } };
        self.note(format_args!("{action:?} of job {id}"));
        self.disturbed.push(self.disk.jobs[&id].family());
        self.round(|cluster| cluster.act(&Caller::default(), &Filter::job(id), &action));
    }

    pub(super) fn start_a_step(&mut self) {
        let Some(id) = self.some_running_job() else { return };
        let key = RetryKey(self.rng.u64(..));
        self.round(|cluster| cluster.start_steps(&Caller::default(), key, &[(id, StepRequest::default())]));
    }
}
