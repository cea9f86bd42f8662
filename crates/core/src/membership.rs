//! Nodes joining, falling silent and being taken out of service; and administrators' changes to partitions.

use std::collections::HashSet;

use muster_model::*;

use crate::nodes::NodeIndex;

use crate::{Cluster, Effect};

const NOT_RESPONDING: &str = "Not responding";
/// The only drain that lifted itself in format 2, which had no mark for it.
const OUT_OF_ROOM: &str = "The disk of its state folder is full";

impl Cluster {
    /// An agent has connected. Brings it and the record into agreement, and returns false if it is a submit host.
    pub fn node_joined(&mut self, name: &str, contact: NodeRegistration, inventory: Inventory) -> bool {
        let known = self.nodes.find(name).map(|index| &self.nodes.all[index]);
        if !self.config.nodes.is_empty() && known.is_none_or(|node| node.declared.is_none() && node.jobs.is_empty()) {
            return false;
        }
        let is_ahead = self.is_ahead_of_record(name);
        let index = self.nodes.find_or_add(name, self.now);
        let record = &mut self.nodes.all[index].record;
        let has_rebooted = record.contact.as_ref().is_some_and(|old| old.incarnation != contact.incarnation);
        record.down.take_if(|remark| remark.by.is_none());
        record.is_ahead_of_record = is_ahead;
        self.nodes.set_contact(index, Some(contact));
        self.nodes.set_silent(index, None);
        self.weigh_trust(index);

        for (key, report) in inventory.ended {
            if is_ahead {
                self.hold_if_report_requeues(name, key, &report);
            }
            self.step_reported(name, key, report);
        }
        // After those reports, whose faults may since have passed.
        let record = &mut self.nodes.all[index].record;
        let awaited_recovery = std::mem::take(&mut record.awaits_recovery);
        record.drain.take_if(|remark| awaited_recovery || (remark.by.is_none() && remark.reason == OUT_OF_ROOM));
        if let Some(reason) = &inventory.failed_check {
            self.drain_until_recovery(index, reason);
        }
        if has_rebooted {
            self.fail_jobs_on(index);
        }
        let running: HashSet<_> = inventory.running.iter().copied().collect();
        for id in self.nodes.all[index].jobs.clone() {
            self.repeat_orders(name, id, &running);
        }
        for (id, attempt) in inventory.hosted {
            if self.jobs.get(&id).is_none_or(|job| job.attempt != attempt || job.has_ended()) {
                self.vacate(name, id, attempt);
            }
        }
        let strays: Vec<_> = inventory.running.into_iter().filter(|&key| !self.expects(name, key)).collect();
        for &step in &strays {
            // An agent too old to describe a job that began after the backup is left to finish it.
            let may_be_news = |job: &Job| job.is_pending() && job.attempt <= step.attempt;
            if !is_ahead || self.jobs.get(&step.job).is_some_and(|job| !may_be_news(job)) {
                let control = Control::Stop { why: StopReason::NodeFailure { node: name.to_owned() }, gently: false };
                self.effects.push(Effect::Control { node: name.to_owned(), step, control });
            }
        }
        let node = &mut self.nodes.all[index];
        node.strays = strays.into_iter().collect();
        node.record.is_ahead_of_record = false;
        self.save_node(index);
        self.check_for_awaited_nodes();
        true
    }

    /// A request to join can be overtaken by the agent's next, and its inventory is then out of date.
    pub fn has_later_contact(&self, name: &str, contact: &NodeRegistration) -> bool {
        const LONGEST_DELAY_MS: u64 = 120_000;
        let known = self.nodes.find(name).and_then(|index| self.nodes.all[index].record.contact.as_ref());
        known
            .filter(|known| known.incarnation == contact.incarnation)
            .is_some_and(|known| (1..LONGEST_DELAY_MS).contains(&known.uptime_ms.saturating_sub(contact.uptime_ms)))
    }

    /// Says again whatever the node may have missed about one job.
    fn repeat_orders(&mut self, name: &str, id: JobId, running: &HashSet<StepKey>) {
        let job = self.jobs[&id].clone();
        let node = || name.to_owned();
        if job.run.as_ref().is_some_and(|run| run.awaited_epilogs.contains(name)) {
            self.effects.push(Effect::Epilog { nodes: vec![node()], job: job.clone() });
        }
        for step in &job.steps {
            let Some(place) = step.place_of(name).filter(|&place| step.parts[place].report.is_none()) else { continue };
            let key = job.step_key(step.id);
            // What was done about an earlier step may have ended this one.
            if !self.expects(name, key) {
                continue;
            }
            let control = |control| Effect::Control { node: node(), step: key, control };
            match (step.stop.clone(), running.contains(&key)) {
                (Some(why), true) => self.effects.push(control(Control::Stop { why, gently: true })),
                (Some(why), false) => self.take_report(name, key, StepReport::stopped(why)),
                (None, true) => self.effects.push(control(job.clock(self.now))),
                (None, false) if self.is_ahead_of_record(name) => self.end_unrecorded(name, key),
                (None, false) => {
                    self.effects.push(Effect::Launch { parts: place..place + 1, job: job.clone(), step: step.id })
                }
            }
        }
    }

    /// An agent's connection has closed. Its jobs run on, and are given up only if it stays away.
    pub fn node_left(&mut self, name: &str) {
        if let Some(index) = self.nodes.find(name).filter(|&index| self.nodes.all[index].silent_since.is_none()) {
            self.nodes.set_silent(index, Some(self.now));
            self.may_schedule = true;
        }
    }

    pub(crate) fn node_timeout(&self, silent_since: Timestamp) -> Timestamp {
        silent_since.plus_seconds(self.config.node_timeout_seconds.into())
    }

    pub(crate) fn give_up_silent_nodes(&mut self) {
        while let Some((_, index)) =
            self.nodes.longest_silence().filter(|&(since, _)| self.node_timeout(since) <= self.now)
        {
            self.give_up(index, NOT_RESPONDING);
        }
    }

    fn give_up(&mut self, index: NodeIndex, reason: &str) {
        self.nodes.stop_waiting_for(index);
        self.nodes.all[index].record.down.get_or_insert(NodeReason { reason: reason.into(), by: None, at: self.now });
        self.save_node(index);
        self.fail_jobs_on(index);
        self.nodes.forget_grant(index);
    }

    /// Ends or requeues a node's jobs without waiting to hear from it.
    pub(crate) fn fail_jobs_on(&mut self, index: NodeIndex) {
        let name = self.nodes.all[index].name().to_owned();
        let why = StopReason::NodeFailure { node: name.clone() };
        for id in self.nodes.all[index].jobs.clone() {
            let attempt = self.jobs[&id].attempt;
            if self.jobs[&id].is_running() {
                // It may have come to its end since the backup, so it is not to run again unasked.
                if self.is_ahead_of_record(&name) && self.jobs[&id].hold.is_none() {
                    self.record(id, Event::HeldFor(HoldCause::Restore));
                }
                self.stop(id, why.clone());
            }
            let job = self.jobs[&id].clone();
            for key in job.steps.iter().map(|step| job.step_key(step.id)) {
                if self.expects(&name, key) {
                    self.nodes.all[index].strays.insert(key);
                    self.nodes.refresh(index);
                    self.take_report(&name, key, StepReport::stopped(why.clone()));
                }
            }
            if self.nodes.all[index].record.down.is_some() {
                self.epilog_ended(&name, id, attempt, None);
            }
        }
    }

    /// Gives up the jobs of a host whose key no longer counts. It is back in service if it joins with a new one.
    pub fn node_revoked(&mut self, name: &str) {
        self.node_left(name);
        if let Some(index) = self.nodes.find(name) {
            self.give_up(index, "Revoked");
        }
    }

    pub(crate) fn save_node(&mut self, index: NodeIndex) {
        self.nodes.refresh(index);
        self.changes.facts.push(Fact::Node(Box::new(self.nodes.all[index].record.clone())));
        self.may_schedule = true;
    }

    pub(crate) fn known_nodes(&self, names: &[String]) -> Result<Vec<NodeIndex>, Refusal> {
        names.iter().map(|name| self.nodes.find(name).ok_or_else(|| Refusal::UnknownNode(name.clone()))).collect()
    }

    pub fn change_nodes(&mut self, caller: &Principal, names: &[String], change: &NodeChange) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "change a node")?;
        let at = self.now;
        let remark =
            |reason: &String| Some(NodeReason { reason: reason.clone(), by: Some(caller.identity.user.clone()), at });
        let nodes = self.known_nodes(names)?;
        self.audit(caller, Audited::Nodes(names.into(), change.clone()));
        for index in nodes {
            let record = &mut self.nodes.all[index].record;
            match change {
                NodeChange::Drain(reason) => record.drain = remark(reason),
                NodeChange::Down(reason) => record.down = remark(reason),
                NodeChange::Undrain => record.drain = None,
                NodeChange::Resume => (record.drain, record.down) = (None, None),
            }
            record.awaits_recovery &= matches!(change, NodeChange::Down(_));
            if matches!(change, NodeChange::Undrain | NodeChange::Resume) {
                self.prolog_suspects.clear();
            }
            self.save_node(index);
            match change {
                NodeChange::Down(_) => self.fail_jobs_on(index),
                NodeChange::Resume if self.nodes.all[index].silent_since.is_some() => {
                    self.nodes.set_silent(index, Some(at))
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn change_partition(&mut self, caller: &Principal, name: &str, new: PartitionChange) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "change a partition")?;
        self.known_nodes(new.nodes.as_deref().unwrap_or_default())?;
        let mut records = self.nodes.partition_records();
        let Some(position) = records.iter().position(|record| record.config.name == name) else {
            let known = records.into_iter().map(|record| record.config.name).collect();
            return Err(Refusal::UnknownPartition { name: name.to_owned(), known });
        };
        self.audit(caller, Audited::Partition(name.into(), new.clone()));
        if new.is_default == Some(true) {
            records.iter_mut().for_each(|record| record.change.is_default = Some(false));
        }
        let old = std::mem::take(&mut records[position].change);
        records[position].change = PartitionChange {
            state: new.state.or(old.state),
            is_default: new.is_default.or(old.is_default),
            default_time: new.default_time.or(old.default_time),
            max_time: new.max_time.or(old.max_time),
            max_nodes: new.max_nodes.or(old.max_nodes),
            tier: new.tier.or(old.tier),
            nodes: new.nodes.or(old.nodes),
        };
        self.changes.facts.push(Fact::Partitions(records.clone()));
        self.nodes.regroup(&self.config, records);
        self.review_everything();
        Ok(())
    }
}
