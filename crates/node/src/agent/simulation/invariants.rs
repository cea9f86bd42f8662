//! What must hold after every move, and what must hold once the faults have stopped.

use muster_core::Cluster;

use super::*;

impl World {
    pub(super) fn check(&self) {
        let mut made = vec![None; self.submissions.len()];
        for job in self.disk.jobs.values() {
            assert_eq!(
                *made[job.key.0 as usize].get_or_insert(job.family()),
                job.family(),
                "a retry made a second job"
            );
        }
        for (
            Submitted {
                answer, may_be_lost, ..
            },
            made,
        ) in self.submissions.iter().zip(made)
        {
            let printed = answer.and_then(Result::ok);
            assert!(
                printed.is_none() || printed == made || *may_be_lost,
                "job {printed:?} is lost"
            );
        }

        let Some(Leader { cluster, sessions, .. }) = &self.leader else {
            return;
        };
        for (&id, job) in self.disk.jobs.iter().filter(|(_, job)| !job.has_ended()) {
            assert_eq!(
                cluster.job(id).map(|in_memory| &**in_memory),
                Some(job),
                "memory and the disk differ"
            );
        }
        for (host, session) in self.hosts.iter().zip(sessions) {
            let mut taken = IndexSet::default();
            for allocation in self.allocations_on(&host.name) {
                assert!(
                    !taken.intersects(&allocation.cpus),
                    "two jobs have a CPU of {}",
                    host.name
                );
                taken.add(&allocation.cpus);
            }
            assert_eq!(cluster.node(&host.name).unwrap().used_cpus, taken.len());
            if self.is_harsh && session.is_err_and(|since| since.plus_seconds(NODE_TIMEOUT_SECONDS) <= cluster.now()) {
                let is_kept = |job: &Job| job.is_running() && job.allocation_on(&host.name).is_some();
                assert!(
                    !self.disk.jobs.values().any(is_kept),
                    "{} is dead, and still has a job",
                    host.name
                );
            }
        }
    }

    fn allocations_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a NodeAllocation> {
        let live = self.disk.jobs.values().filter(|job| !job.has_ended());
        live.flat_map(Job::held_allocations)
            .filter(move |allocation| allocation.node == node)
    }

    /// Of a record that has just been committed.
    pub(super) fn check_record(&mut self, EventRecord { job: id, event, .. }: &EventRecord) {
        let job = &self.disk.jobs[id];
        match event {
            Event::Created(_) => {
                assert_eq!(
                    *self.keys_of_ids.entry(*id).or_insert(job.key),
                    job.key,
                    "the id {id} is given twice"
                );
            }
            Event::Started { .. } => {
                if let Some(asked) = &job.request.dependency {
                    self.check_dependency(*id, asked);
                }
                self.excuse_late_scripts_in_the_way_of(*id);
            }
            Event::Ending {
                outcome: Outcome::Stopped(StopReason::Preempted { .. }),
                ..
            } => _ = self.disturbed.insert(job.family()),
            _ => {}
        }
    }

    /// A restored server waits only so long for its nodes. A job whose first node is later may lose its others.
    fn excuse_late_scripts_in_the_way_of(&mut self, started: JobId) {
        let new_job = &self.disk.jobs[&started];
        self.must_survive.retain(|script| {
            let is_known = |job: &Job| job.run.is_some() && job.attempt == script.attempt;
            let mut launches = self.hosts.iter().filter_map(|host| host.launches.get(script));
            self.disk.jobs.get(&script.job).is_some_and(is_known)
                || !launches.any(|launch| launch.job.nodes().any(|node| new_job.allocation_on(node).is_some()))
        });
    }

    fn check_dependency(&self, id: JobId, asked: &Dependency) {
        for condition in &asked.conditions {
            let Awaited::Job(dependency_type, target) = condition.on else {
                continue;
            };
            let members = || self.disk.jobs.values().filter(|job| job.family() == target.id());
            let successes: u32 = members()
                .filter(|job| job.state() == JobState::Completed)
                .map(Job::count)
                .sum();
            let has_succeeded = members()
                .next()
                .is_some_and(|job| job.request.array.as_ref().map_or(1, |all| all.count) == successes);
            let is_met = match dependency_type {
                DependencyType::Succeeded => has_succeeded,
                DependencyType::Failed => !has_succeeded && members().all(Job::has_ended),
                _ => members().all(Job::has_ended),
            };
            // A condition that a job met by failing with its node stays met, although the job runs again.
            if dependency_type != DependencyType::Succeeded && members().any(|job| self.disk.was_revived(job.id)) {
                continue;
            }
            // An adopted job's dependency was met in the past that has been lost.
            assert!(
                is_met
                    || self.disk.jobs[&id].attempt > 0
                    || self.disturbed_by_restore.contains(&self.disk.jobs[&id].family()) && members().next().is_none(),
                "job {id} starts, though {condition:?}"
            );
        }
    }

    /// A job that fits now and delays no one has started. This is worked out from the record alone.
    pub(super) fn check_nothing_is_idle(&self, cluster: &Cluster) {
        if cluster.has_backlog() || cluster.awaits_nodes_until().is_some() {
            return;
        }
        let holders = || {
            self.disk
                .jobs
                .values()
                .filter(|job| job.run.is_some() && !job.has_ended())
        };
        let is_ready = |job: &&Job| {
            let throttle = job
                .request
                .array
                .as_ref()
                .and_then(|array| array.throttle)
                .unwrap_or(u32::MAX);
            let running = holders().filter(|other| other.family() == job.family()).count() as u32;
            job.is_pending() && job.hold.is_none() && job.dependency.is_none() && running < throttle
        };
        let ready = Vec::from_iter(self.disk.jobs.values().filter(is_ready));
        if ready.is_empty() {
            return;
        }
        let partitions = cluster.view().partitions;
        let nodes_of = |job: &Job| {
            &partitions
                .iter()
                .find(|partition| partition.name == job.request.partitions[0])
                .unwrap()
                .nodes
        };
        let fits_on = |job: &Job, is_allowed: &dyn Fn(&String) -> bool| {
            let has_failed = |node: &String| job.faults().iter().any(|met| met.node == *node);
            let recoveries = ready
                .iter()
                .filter(|other| other.id != job.id)
                .filter_map(|other| other.recovery());
            let kept = recoveries
                .filter(|recovery| self.now < recovery.until)
                .flat_map(|recovery| &recovery.kept);
            let taken = |node: &String| {
                self.allocations_on(node).count() + kept.clone().filter(|kept| kept.node == node).count()
            };
            let is_free = |node: &&String| cluster.takes_jobs(node) && taken(node) < 2 && !has_failed(node);
            nodes_of(job)
                .iter()
                .filter(is_free)
                .filter(|node| is_allowed(node))
                .count() as u32
                >= job.request.shape.least_nodes()
        };
        let first_end = holders()
            .map(|job| if job.is_running() { job.expires() } else { self.now })
            .min();
        assert!(
            !ready.iter().all(|job| fits_on(job, &|_| true)),
            "every waiting job fits"
        );
        for job in &ready {
            let is_short = first_end.is_none_or(|end| job.limits.time_limit.after(self.now) <= end);
            let is_unwanted = |node: &String| {
                ready
                    .iter()
                    .all(|other| other.id == job.id || !nodes_of(other).contains(node))
            };
            assert!(
                !fits_on(job, &|node| is_short || is_unwanted(node)),
                "job {} fits, and would delay no one:\n{}",
                job.id,
                self.describe_live_jobs()
            );
        }
    }

    pub(super) fn describe_live_jobs(&self) -> String {
        let describe = |job: &Job| {
            let EffectiveLimits {
                partition, time_limit, ..
            } = &job.limits;
            let nodes = hostlist::compress(job.nodes());
            let phase = &job.phase;
            let hold = job.hold;
            let blocked = &job.blocked;
            let wanted = job.request.shape.least_nodes();
            format!(
                "job {}: {wanted} node(s) of {partition} for {time_limit}, {phase:?} {nodes}, {hold:?} {blocked:?}\n",
                job.id
            )
        };
        self.disk
            .jobs
            .values()
            .filter(|job| !job.has_ended())
            .map(describe)
            .collect()
    }

    pub(super) fn is_at_rest(&self) -> bool {
        !self.submissions.iter().any(Submitted::is_unanswered)
            && self.disk.jobs.values().all(Job::has_ended)
            && self.hosts.iter().all(|host| host.supervisors.is_empty())
    }

    pub(super) fn check_at_rest(&self) {
        for Attempt { job, .. } in self.disk.attempts().filter(|attempt| attempt.job.count() > 0) {
            let script = job.step_key(StepId::Batch);
            let has_run = self.scripts_run.contains(&script);
            let has_finished = job.phase == Phase::Ended(Outcome::Finished);
            assert!(
                !has_finished || (has_run && job.exit == exit_of(job.id)),
                "{script} has a false record"
            );

            let is_last = job.attempt == self.disk.jobs[&job.id].attempt;
            let has_met_fault = job.ending_fault().is_some();
            if job
                .ending_fault()
                .is_some_and(|met| met.is_before_script || job.request.requeue)
            {
                assert!(!is_last, "{script} is ended by its node's fault");
                assert!(
                    !has_run || job.request.requeue,
                    "{script} is requeued against its owner's wish"
                );
            }
            let is_undisturbed = !self.is_harsh && !self.disturbed.contains(&job.family());
            if is_undisturbed && self.must_survive.contains(&script) {
                assert!(
                    has_finished || has_met_fault,
                    "the restore has harmed {script}: {:?}",
                    job.phase
                );
            }
            if is_undisturbed && !self.disturbed_by_restore.contains(&job.family()) {
                let is_hopeless = job.stopped() == Some(&StopReason::HopelessDependency);
                assert!(
                    has_finished || is_hopeless || has_met_fault,
                    "a restart has harmed {script}: {:?}",
                    job.phase
                );
                assert_eq!(job.node_failures, 0, "a fault has used up one of the tries of {script}");
            }
        }
        for script in self.must_survive.iter().filter(|_| !self.is_harsh) {
            assert!(self.disk.jobs.contains_key(&script.job), "{script} was not adopted");
        }
    }
}
