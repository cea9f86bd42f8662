//! The server's side: rounds that may be cut short by a crash, agents' messages, and restores.

use muster_core::{Cluster, Effect};

use super::*;

const ENDED_JOB_SECONDS: u32 = 10;
/// The partitions overlap on one node, and the first gives way to the last.
const CONFIG: &str = r#"
    node = [{ names = "n[1-3]", cpus = 2, memory_mb = 2000 }]
    partition = [
        { name = "left", nodes = "n[1-2]", default = true, preemptible = true },
        { name = "right", nodes = "n[2-3]" },
        { name = "urgent", nodes = "n1", priority_tier = 2 },
    ]"#;

pub(super) struct Leader {
    pub cluster: Cluster,
    pub epoch: u64,
    /// For each host, its connection, or since when it has had none.
    pub sessions: Vec<Result<usize, Timestamp>>,
}

impl World {
    pub(super) fn start_server(&mut self) {
        if self.leader.is_some() {
            return;
        }
        let hook = self.has_hooks.then(|| "/hook".into());
        let config = Config {
            node_timeout_seconds: if self.is_harsh {
                NODE_TIMEOUT_SECONDS as u32
            } else {
                u32::MAX
            },
            ended_job_seconds: ENDED_JOB_SECONDS,
            prolog: hook.clone(),
            epilog: hook,
            ..Config::parse(CONFIG).unwrap()
        };
        self.epoch = self
            .disk
            .store
            .take_lead(self.disk.store.lease().unwrap(), Timestamp(self.epoch as i64 + 1))
            .unwrap()
            .unwrap();
        let snapshot = self.disk.take_over(self.ended_since());
        let cluster = Cluster::new(config, snapshot, self.now);
        let sessions = vec![Err(self.now); self.hosts.len()];
        self.leader = Some(Leader {
            cluster,
            epoch: self.epoch,
            sessions,
        });
        self.note(format_args!("the server starts"));
        self.round(|_, _| ());
    }

    pub(super) fn ended_since(&self) -> Timestamp {
        self.now.plus_seconds(-i64::from(ENDED_JOB_SECONDS))
    }

    pub(super) fn kill_server(&mut self) {
        self.note(format_args!("the server dies"));
        self.leader = None;
    }

    pub(super) fn back_up(&mut self) {
        if self.leader.is_some() {
            self.note(format_args!("a backup is taken"));
            self.backup = Some(self.disk.copy(Backup {
                taken: self.now,
                ..Backup::default()
            }));
        }
    }

    /// The same backup may be restored again later.
    pub(super) fn restore(&mut self) {
        let Some(backup) = &self.backup else { return };
        let mark = backup.store.backup_mark().unwrap().unwrap();
        let restored = backup.copy(Backup {
            last_replaced: self.disk.store.last_id_in_use().unwrap(),
            ..mark
        });
        self.kill_server();
        self.note(format_args!("the backup is restored"));
        let lost = std::mem::replace(&mut self.disk, restored);

        self.must_survive.clear();
        for job in lost.jobs.values().filter(|job| job.is_running()) {
            let script = job.step_key(StepId::Batch);
            let is_running = |host: &Host| matches!(host.supervisors.get(&script), Some(Supervisor::Running(None)));
            if self.hosts.iter().any(is_running) {
                self.must_survive.insert(script);
            }
        }
        for submission in self.submissions.iter_mut() {
            submission.may_be_lost = true;
        }
        // Whatever the backup has of these, they have run since, or will be asked for again by no one.
        self.disturbed_by_restore
            .extend(self.disk.jobs.values().chain(lost.jobs.values()).map(Job::family));
        self.held_in_backup = self
            .disk
            .jobs
            .values()
            .filter(|job| job.hold.is_some())
            .map(Job::family)
            .collect();
    }

    /// Returns the command's answer, if its client gets it.
    pub(super) fn round<T>(&mut self, command: impl FnOnce(&mut Cluster, &Disk) -> T) -> Option<T> {
        let mut leader = self.leader.take()?;
        leader.cluster.advance(self.now);
        let answer = command(&mut leader.cluster, &self.disk);
        let (changes, effects) = leader.cluster.finish_round();
        if !changes.is_empty() && self.fails(40) {
            self.note(format_args!("the server dies before its commit"));
            return None;
        }
        let records = changes.records.clone();
        self.disk.commit(changes);
        for record in records.iter() {
            self.check_record(record);
        }
        for effect in effects {
            if self.fails(150) {
                self.note(format_args!("the server dies after its commit"));
                return None;
            }
            self.carry_out(&leader, effect);
        }
        self.check_nothing_is_idle(&leader.cluster);
        self.leader = Some(leader);
        (!self.fails(5)).then_some(answer)
    }

    fn carry_out(&mut self, leader: &Leader, effect: Effect) {
        match effect {
            Effect::Launch { parts, job, step } => {
                let step = job.step(step).unwrap();
                for StepNode { node, .. } in &step.parts[parts] {
                    let running = self.hosts[self.host_named(node)].running();
                    let given_up = running.filter(|&step| !leader.cluster.expects(node, step)).collect();
                    let job = Job {
                        steps: Vec::new(),
                        ..Job::clone(&job)
                    };
                    let held = AdoptableStep {
                        job,
                        components: Vec::new(),
                        step: step.clone(),
                    };
                    self.order(leader, node, Down::Launch(Quiet(held.into()), given_up));
                }
            }
            Effect::Control { node, step, control } => self.order(leader, &node, Down::Control(step, control)),
            Effect::Forget { node, step } => self.order(leader, &node, Down::Forget(step)),
            Effect::Epilog { nodes, job } => {
                for node in nodes.iter() {
                    self.order(leader, node, Down::Epilog((job.id, job.attempt)));
                }
            }
            Effect::Vacate { node, job, attempt, .. } => self.order(leader, &node, Down::Vacate((job, attempt))),
            Effect::Mail { .. } | Effect::Recheck(_) => {}
            Effect::ServerHook { .. }
            | Effect::CancelServerProlog(_)
            | Effect::Reboot(_)
            | Effect::Trigger { .. }
            | Effect::PowerDown(_)
            | Effect::PowerUp { .. }
            | Effect::PowerUpFailed(_) => unreachable!("nothing here asks for {effect:?}"),
        }
    }

    fn host_named(&self, node: &str) -> usize {
        self.hosts.iter().position(|host| host.name == node).unwrap()
    }

    fn order(&mut self, leader: &Leader, node: &str, order: Down) {
        if let Ok(connection) = leader.sessions[self.host_named(node)] {
            self.connections[connection].down.push_back(order);
        }
    }

    /// Takes the next message, even from a connection that its agent has long since replaced.
    pub(super) fn hear(&mut self, id: usize) {
        let repeats = self.fails(8);
        let epoch = self.leader.as_ref().map(|leader| leader.epoch);
        let Some(connection) = self
            .connections
            .get_mut(id)
            .filter(|connection| Some(connection.epoch) == epoch)
        else {
            return;
        };
        let Some(message) = connection.up.pop_front() else {
            return;
        };
        if repeats && !matches!(message, Up::Hello(_)) {
            connection.up.push_front(message.clone());
        }
        let name = self.hosts[connection.host].name.clone();
        match message {
            Up::Hello(hello) => self.join(id, hello.0, hello.1),
            Up::Ended(step, report) => {
                let fault = report.fault.as_ref().map(|fault| fault.kind);
                self.note(format_args!(
                    "the server hears from {name} that {step} has ended, with the fault {fault:?}"
                ));
                self.round(|cluster, _| cluster.step_reported(&name, step, *report));
            }
            Up::EpilogEnded((job, attempt), failure) => {
                self.round(|cluster, _| cluster.epilog_ended(&name, job, attempt, failure));
            }
        }
    }

    fn join(&mut self, id: usize, registration: NodeRegistration, inventory: Inventory) {
        let connection = &mut self.connections[id];
        let leader = self.leader.as_mut().unwrap();
        let host = &self.hosts[connection.host];
        let name = host.name.clone();
        let unknown = leader.cluster.steps_to_adopt(&host.name, &inventory);
        let cannot_be_asked = !unknown.is_empty() && connection.abandoned.is_some();
        if cannot_be_asked || leader.cluster.has_later_registration(&name, &registration) {
            return connection.up.clear();
        }
        let steps = Vec::from_iter(unknown.iter().filter_map(|step| host.launches.get(step).cloned()));
        leader.sessions[connection.host] = Ok(id);
        connection.down.push_back(Down::Welcome);
        self.note(format_args!(
            "{name} joins on connection {id}, running {:?}, with {unknown:?} unknown",
            inventory.running
        ));
        self.round(|cluster, disk| {
            for AdoptableStep { job, .. } in &steps {
                cluster.recall(disk.store.family(job.family()).unwrap());
            }
            cluster.adopt(&name, &inventory, steps);
            cluster.node_joined(&name, registration, inventory)
        });
    }

    pub(super) fn drop_session(&mut self, host: usize) {
        let now = self.now;
        let name = self.hosts[host].name.clone();
        if let Some(session) = self
            .leader
            .as_mut()
            .map(|leader| &mut leader.sessions[host])
            .filter(|session| session.is_ok())
        {
            *session = Err(now);
            self.note(format_args!("the server loses {name}"));
            self.round(|cluster, _| cluster.node_left(&name));
        }
    }
}
