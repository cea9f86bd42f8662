//! What users and administrators ask of the server.

use super::*;

pub(super) struct Submitted {
    pub submission: Submission,
    /// Once its client has heard it. An error is a refusal.
    pub answer: Option<Result<JobId, ()>>,
    /// A backup has been restored since.
    pub may_be_lost: bool,
}

impl Submitted {
    pub(super) fn is_unanswered(&self) -> bool {
        self.answer.is_none() && !self.may_be_lost
    }
}

fn root() -> Principal {
    Principal {
        role: Role::Root,
        ..Principal::default()
    }
}

impl World {
    fn some_time_limit(&mut self) -> TimeLimit {
        TimeLimit::Minutes(self.rng.choice([30, 60, 600]).unwrap())
    }

    fn some_partition(&mut self) -> Vec<String> {
        vec![
            self.rng
                .choice(["left", "left", "right", "right", "right", "urgent"])
                .unwrap()
                .into(),
        ]
    }

    fn some_dependency(&mut self) -> Option<Dependency> {
        let dependency_types = [
            DependencyType::Succeeded,
            DependencyType::Succeeded,
            DependencyType::Failed,
            DependencyType::Ended,
        ];
        let mut conditions = Vec::new();
        for _ in 0..self.rng.usize(1..=2) {
            let target = self.rng.choice(&self.submissions)?.answer?.ok()?;
            let on = Awaited::Job(self.rng.choice(dependency_types)?, DependencyTarget::Job(target));
            conditions.push(Condition {
                on,
                verdict: ConditionState::Open,
            });
        }
        Some(Dependency { any: false, conditions })
    }

    pub(super) fn submit_new(&mut self) {
        let partitions = self.some_partition();
        let nodes = if partitions == ["urgent"] {
            1
        } else {
            self.rng.u32(1..=2)
        };
        let array_tasks = (self.rng.u32(..4) == 0).then(|| IndexSet::from_iter([0, 2, 4]));
        let request = JobSettings {
            partitions,
            shape: Shape {
                nodes: Some(NodeCount::exactly(nodes)),
                tasks: Some(nodes),
                ..Shape::default()
            },
            time_limit: Some(self.some_time_limit()),
            array: array_tasks
                .as_ref()
                .map(|tasks| ArrayRequest::over(tasks, self.rng.bool().then_some(2))),
            dependency: if self.rng.u32(..3) == 0 {
                self.some_dependency()
            } else {
                None
            },
            cancel_if_hopeless: true,
            requeue: self.rng.bool(),
            ..JobSettings::default()
        };
        let key = IdempotencyKey(self.submissions.len() as u64);
        let submission = Submission {
            key,
            components: vec![request.into()],
            array_tasks,
            protocol: 0,
        };
        self.submissions.push(Submitted {
            submission,
            answer: None,
            may_be_lost: false,
        });
        self.submit(self.submissions.len() - 1);
    }

    pub(super) fn submit_again(&mut self) {
        if let Some(unanswered) = self.submissions.iter().position(Submitted::is_unanswered) {
            self.submit(unanswered);
        }
    }

    fn submit(&mut self, number: usize) {
        if self
            .leader
            .as_ref()
            .is_none_or(|leader| leader.cluster.awaits_nodes_until().is_some())
        {
            return;
        }
        let submission = self.submissions[number].submission.clone();
        let answer = self.round(|cluster, disk| {
            if let Some(id) = disk.store.ended_submission(0, submission.key, Timestamp(0)).unwrap() {
                return Ok(id);
            }
            let targets = submission.components[0]
                .dependency
                .iter()
                .flat_map(Dependency::targets)
                .map(DependencyTarget::id);
            cluster.recall_past(
                disk.store
                    .past_jobs(&Vec::from_iter(targets.filter(|&id| !cluster.knows(id))))
                    .unwrap(),
            );
            cluster.submit(&Principal::default(), submission, Some(StoredScript::default()))
        });
        self.note(format_args!("submission {number} gets {answer:?}"));
        if let Some(Err(refusal)) = &answer {
            let is_lost = |on| self.disturbed_by_restore.contains(on);
            assert!(
                matches!(refusal, Refusal::BadDependency { on, .. } if is_lost(on)),
                "{refusal:?}"
            );
        }
        self.submissions[number].answer = answer.map(|answer| answer.map_err(drop));
    }

    fn some_job(&mut self, is_wanted: fn(&Job) -> bool) -> Option<JobRef> {
        if self.leader.as_ref()?.cluster.awaits_nodes_until().is_some() {
            return None;
        }
        let job = self
            .rng
            .choice(Vec::from_iter(self.disk.jobs.values().filter(|job| is_wanted(job))))?;
        let tasks = job.array.as_ref().map(|place| place.tasks.lowest(1));
        Some(JobRef {
            tasks,
            ..job.family().into()
        })
    }

    fn act(&mut self, name: JobRef, action: Action) {
        self.note(format_args!("{action:?} of job {}, tasks {:?}", name.id, name.tasks));
        self.round(|cluster, _| cluster.act(&root(), &Filter::job(name), &action));
    }

    pub(super) fn disturb_a_job(&mut self) {
        let Some(name) = self.some_job(Job::is_running) else {
            return;
        };
        self.disturbed.insert(name.id);
        let action = if self.rng.bool() {
            Action::Cancel
        } else {
            Action::Requeue { hold: self.rng.bool() }
        };
        self.act(name, action);
    }

    pub(super) fn update_a_job(&mut self) {
        let Some(name) = self.some_job(|job| job.is_pending() && job.hold.is_none()) else {
            return;
        };
        let action = match self.rng.u32(..4) {
            0 => Action::Hold(None),
            1 => Action::Change(vec![Change::Partitions(self.some_partition())]),
            2 => Action::Change(vec![Change::Throttle(Some(1))]),
            _ => Action::Change(vec![Change::TimeLimit(self.some_time_limit())]),
        };
        self.act(name, action);
    }

    /// Its owner looks, and cancels one that has run since a backup.
    pub(super) fn see_to_a_held_job(&mut self) {
        let Some(name) = self.some_job(|job| job.is_pending() && job.hold.is_some()) else {
            return;
        };
        let mut jobs = self.disk.jobs.values().filter(|job| job.is_named_by(&name));
        let may_have_run =
            jobs.any(|job| job.hold_cause() == Some(HoldCause::Restore)) || self.held_in_backup.contains(&name.id);
        if may_have_run {
            // Its node may be so late that no one yet knows that it runs.
            self.must_survive.retain(|script| {
                let is_adopted = self
                    .disk
                    .jobs
                    .get(&script.job)
                    .is_some_and(|job| job.run.is_some() && job.attempt == script.attempt);
                let mut launches = self.hosts.iter().filter_map(|host| host.launches.get(script));
                is_adopted || !launches.any(|held| held.job.family() == name.id)
            });
        }
        self.act(name, if may_have_run { Action::Cancel } else { Action::Release });
    }

    pub(super) fn resume_a_node(&mut self, host: usize) {
        let name = self.hosts[host].name.clone();
        let is_drained = |leader: &Leader| leader.cluster.node(&name).unwrap().record.drain.is_some();
        if self.leader.as_ref().is_some_and(is_drained) && !self.hosts[host].is_sick {
            self.note(format_args!("{name} is resumed"));
            self.round(|cluster, _| cluster.change_nodes(&root(), &[name], &NodeChange::Undrain));
        }
    }

    pub(super) fn start_a_step(&mut self) {
        let Some(name) = self.some_job(Job::is_running) else {
            return;
        };
        let id = self.disk.jobs.values().find(|job| job.is_named_by(&name)).unwrap().id;
        let key = IdempotencyKey(self.rng.u64(..));
        self.round(|cluster, _| cluster.start_steps(&Principal::default(), key, &[(id, StepRequest::default())]));
    }
}
