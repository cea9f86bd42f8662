//! A node's agent joins: the record and the node are brought into agreement.

use std::collections::HashSet;

use muster_model::{
    Control, Inventory, Job, JobId, NodeRegistration, Power, ServiceEvent, StepKey, StepReport, StopMode, StopReason,
};

use crate::cluster::Cluster;
use crate::cluster::effect::Effect;

impl Cluster {
    /// An agent has connected. Brings it and the record into agreement, and returns false if it is a submit host.
    pub fn node_joined(&mut self, name: &str, registration: NodeRegistration, inventory: Inventory) -> bool {
        let known = self.nodes.find(name).map(|index| &self.nodes.all[index]);
        if !self.config.nodes.is_empty() && known.is_none_or(|node| node.declared.is_none() && node.jobs.is_empty()) {
            return false;
        }
        let is_ahead = self.is_ahead_of_record(name);
        let index = self.nodes.find_or_add(name, self.now);
        let record = &mut self.nodes.all[index].record;
        let has_rebooted = record
            .registration
            .as_ref()
            .is_some_and(|old| old.incarnation != registration.incarnation);
        record.apply(self.now, ServiceEvent::Joined);
        record.is_ahead_of_record = is_ahead;
        if record.power.is_asleep() {
            record.power = Power::On;
            self.nodes.all[index].idle_since = None;
        }
        self.nodes.all[index].is_unchecked = inventory.reports_health;
        self.nodes.set_registration(index, Some(registration));
        self.nodes.set_silent(index, None);
        self.weigh_trust(index);
        self.note_capabilities(index);

        for (key, report) in inventory.ended {
            if is_ahead {
                self.hold_if_report_requeues(name, key, &report);
            }
            self.step_reported(name, key, report);
        }
        // After those reports, whose faults may since have passed.
        let record = &mut self.nodes.all[index].record;
        if !inventory.reports_health {
            record.apply(
                self.now,
                inventory
                    .failed_check
                    .map_or(ServiceEvent::PassedChecks, ServiceEvent::FailedCheck),
            );
        }
        if has_rebooted {
            self.complete_reboot(index);
            for id in self.nodes.all[index].jobs.clone() {
                // Such a job has had nothing there to lose.
                if !self.jobs[&id].is_configuring() {
                    self.fail_job_on(id, index);
                }
            }
        } else if record.is_rebooting() {
            self.order_reboot(index);
        }
        let running: HashSet<_> = inventory.running.iter().copied().collect();
        for id in self.nodes.all[index].jobs.clone() {
            self.repeat_orders(name, id, &running);
        }
        for (id, attempt) in inventory.hosted {
            if self
                .jobs
                .get(&id)
                .is_none_or(|job| job.attempt != attempt || job.has_ended() || job.allocation_on(name).is_none())
            {
                self.vacate(name, id, attempt);
            }
        }
        let strays: Vec<_> = inventory
            .running
            .into_iter()
            .filter(|&key| !self.expects(name, key))
            .collect();
        for &step in &strays {
            // An agent too old to describe a job that began after the backup is left to finish it.
            let may_be_news = |job: &Job| job.is_pending() && job.attempt <= step.attempt;
            if !is_ahead || self.jobs.get(&step.job).is_some_and(|job| !may_be_news(job)) {
                let control = Control::Stop {
                    why: StopReason::NodeFailure { node: name.to_owned() },
                    mode: StopMode::Immediate,
                };
                self.effects.push(Effect::Control {
                    node: name.to_owned(),
                    step,
                    control,
                });
            }
        }
        let node = &mut self.nodes.all[index];
        node.strays = strays.into_iter().collect();
        node.record.is_ahead_of_record = false;
        self.save_node(index);
        self.start_jobs_that_awaited(index);
        self.check_for_awaited_nodes();
        true
    }

    /// A request to join can be overtaken by the agent's next, and its inventory is then out of date.
    pub fn has_later_registration(&self, name: &str, registration: &NodeRegistration) -> bool {
        const LONGEST_DELAY_MS: u64 = 120_000;
        let known = self
            .nodes
            .find(name)
            .and_then(|index| self.nodes.all[index].record.registration.as_ref());
        known
            .filter(|known| known.incarnation == registration.incarnation)
            .is_some_and(|known| {
                (1..LONGEST_DELAY_MS).contains(&known.uptime_ms.saturating_sub(registration.uptime_ms))
            })
    }

    /// Says again whatever the node may have missed about one job.
    fn repeat_orders(&mut self, name: &str, id: JobId, running: &HashSet<StepKey>) {
        let job = self.jobs[&id].clone();
        let node = || name.to_owned();
        if job.run.as_ref().is_some_and(|run| run.awaited_epilogs.contains(name)) {
            self.effects.push(Effect::Epilog {
                nodes: vec![node()],
                job: job.clone(),
            });
        }
        for step in &job.steps {
            let Some(place) = step.place_of(name).filter(|&place| step.parts[place].report.is_none()) else {
                continue;
            };
            let key = job.step_key(step.id);
            // What was done about an earlier step may have ended this one.
            if !self.expects(name, key) {
                continue;
            }
            let control = |control| Effect::Control {
                node: node(),
                step: key,
                control,
            };
            match (step.stop.clone(), running.contains(&key)) {
                (Some(why), true) => self.effects.push(control(Control::Stop {
                    why,
                    mode: StopMode::Graceful,
                })),
                (Some(why), false) => self.take_report(name, key, StepReport::stopped(why)),
                (None, true) => self.effects.push(control(job.clock(step, self.now))),
                (None, false) if self.is_ahead_of_record(name) => self.end_unrecorded(name, key),
                (None, false) => self.effects.push(Effect::Launch {
                    parts: place..place + 1,
                    job: job.clone(),
                    step: step.id,
                }),
            }
        }
    }
}
