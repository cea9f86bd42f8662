//! Fires the administrator's triggers, on what happens to jobs, nodes and the configuration.

use std::collections::BTreeSet;

use muster_model::{
    Audited, Fact, Principal, Refusal, Role, Timestamp, Trigger, TriggerEvent, TriggerFilter, hostlist,
};

use super::Cluster;
use super::effect::Effect;
use crate::nodes::node::NodeIndex;

/// Each is looked at in every round.
const MAX_TRIGGERS: usize = 1000;

#[derive(Clone, Default)]
pub(crate) struct Triggers {
    pub last_id: u32,
    pub all: Vec<Trigger>,
    is_unsaved: bool,
}

impl Triggers {
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.all
            .iter()
            .filter_map(|trigger| Some(trigger.due.as_ref()?.0))
            .min()
    }
}

impl Cluster {
    pub fn triggers(&self, reader: &Principal, filter: &TriggerFilter) -> Vec<Trigger> {
        let is_seen = |trigger: &Trigger| {
            trigger
                .job
                .and_then(|id| self.jobs.get(&id))
                .is_none_or(|job| self.shows_job(reader, job))
        };
        self.triggers
            .all
            .iter()
            .filter(|trigger| filter.matches(trigger) && is_seen(trigger))
            .cloned()
            .collect()
    }

    /// Its program runs as the server's user, so no one else may set one.
    pub fn set_trigger(&mut self, caller: &Principal, trigger: Trigger) -> Result<(), Refusal> {
        caller.must_be(Role::Root, "set a trigger")?;
        self.known_nodes(&trigger.nodes)?;
        if let Some(id) = trigger.job.filter(|&id| !self.is_alive(id)) {
            return Err(Refusal::UnknownJob(id));
        }
        if self.triggers.all.len() == MAX_TRIGGERS {
            return Err(Refusal::Invalid(format!(
                "there may be at most {MAX_TRIGGERS} triggers; clear some"
            )));
        }
        let user = caller.identity.user.clone();
        let mut new = Trigger {
            id: self.triggers.last_id + 1,
            user,
            settled: BTreeSet::new(),
            due: None,
            ..trigger
        };
        let is_same = |old: &Trigger| {
            (old.event, old.job, &old.nodes, old.offset, &old.program, &old.arguments)
                == (new.event, new.job, &new.nodes, new.offset, &new.program, &new.arguments)
        };
        if self.triggers.all.iter().any(is_same) {
            return Ok(());
        }
        for index in self.nodes.current(&self.config) {
            // A node that is already idle has yet to be so for long enough.
            if new.event == TriggerEvent::NodeIdle {
                self.nodes.to_tend.insert(index);
            } else if self.is_in_state(index, new.event) {
                new.settled.insert(self.nodes.all[index].name().into());
            }
        }
        let program = new.program.display().to_string();
        self.audit(
            caller,
            Audited::Other(["Set Trigger".into(), new.id.to_string(), program]),
        );
        self.triggers.last_id = new.id;
        self.triggers.all.push(new);
        self.triggers.is_unsaved = true;
        Ok(())
    }

    /// Returns how many there were.
    pub fn clear_triggers(&mut self, caller: &Principal, filter: &TriggerFilter) -> Result<u32, Refusal> {
        caller.must_be(Role::Root, "clear a trigger")?;
        let cleared = Vec::from_iter(self.triggers.all.extract_if(.., |trigger| filter.matches(trigger)));
        for Trigger { id, program, .. } in &cleared {
            self.audit(
                caller,
                Audited::Other(["Clear Trigger".into(), id.to_string(), program.display().to_string()]),
            );
            self.triggers.is_unsaved = true;
        }
        Ok(cleared.len() as u32)
    }

    fn is_in_state(&self, index: NodeIndex, event: TriggerEvent) -> bool {
        let node = &self.nodes.all[index];
        match event {
            TriggerEvent::NodeDown => node.record.down.is_some(),
            TriggerEvent::NodeUp => node.record.down.is_none(),
            TriggerEvent::NodeDrained => node.record.drain.is_some() && node.jobs.is_empty(),
            TriggerEvent::NodeIdle => node.jobs.is_empty(),
            TriggerEvent::JobEnded | TriggerEvent::TimeLimit | TriggerEvent::Reconfigured => false,
        }
    }

    /// Call when a node may have changed its state.
    pub(crate) fn show_node_to_triggers(&mut self, index: NodeIndex) {
        for place in 0..self.triggers.all.len() {
            let is_in_state = self.is_in_state(index, self.triggers.all[place].event);
            let (name, trigger) = (&self.nodes.all[index].record.name, &mut self.triggers.all[place]);
            if !trigger.nodes.is_empty() && !trigger.nodes.contains(name) {
                continue;
            }
            if !is_in_state {
                self.triggers.is_unsaved |= trigger.settled.remove(name);
            } else if trigger.settled.insert(name.clone()) {
                let at = self.now.plus_seconds(trigger.offset.into());
                trigger.due.get_or_insert((at, BTreeSet::new())).1.insert(name.clone());
                self.triggers.is_unsaved = true;
            }
        }
    }

    pub(crate) fn show_reconfiguration_to_triggers(&mut self) {
        for trigger in self
            .triggers
            .all
            .iter_mut()
            .filter(|trigger| trigger.event == TriggerEvent::Reconfigured)
        {
            trigger
                .due
                .get_or_insert((self.now.plus_seconds(trigger.offset.into()), BTreeSet::new()));
            self.triggers.is_unsaved = true;
        }
    }

    pub(crate) fn fire_triggers(&mut self) {
        if self.is_frozen {
            return;
        }
        for mut trigger in std::mem::take(&mut self.triggers.all) {
            let was_due = trigger.due.as_ref().map(|(at, _)| *at);
            let stays = self.follow_job(&mut trigger) && self.fire_if_due(&mut trigger);
            self.triggers.is_unsaved |= !stays || was_due != trigger.due.as_ref().map(|(at, _)| *at);
            self.triggers.all.extend(stays.then_some(trigger));
        }
        if std::mem::take(&mut self.triggers.is_unsaved) {
            let (last_id, all) = (self.triggers.last_id, self.triggers.all.clone());
            self.changes.facts.push(Fact::Triggers { last_id, all });
        }
    }

    /// Returns false if the trigger can never fire now.
    fn follow_job(&self, trigger: &mut Trigger) -> bool {
        let Some(id) = trigger.job else { return true };
        let offset = |time: Timestamp| (time.plus_seconds(trigger.offset.into()), BTreeSet::new());
        if trigger.event == TriggerEvent::JobEnded {
            trigger.due = trigger
                .due
                .take()
                .or_else(|| (!self.is_alive(id)).then(|| offset(self.now)));
            return true;
        }
        let Some(job) = self.jobs.get(&id) else { return false };
        if !job.has_ended() {
            trigger.due = Some(job.expires()).filter(|&end| end != Timestamp::NEVER).map(offset);
        }
        job.ended.is_none_or(|end| end >= job.expires())
    }

    /// Returns whether the trigger stays.
    fn fire_if_due(&mut self, trigger: &mut Trigger) -> bool {
        let Some((_, mut nodes)) = trigger.due.take_if(|(at, _)| *at <= self.now) else {
            return true;
        };
        if trigger.event == TriggerEvent::NodeIdle {
            let idle_since = |name: &str| self.nodes.all[self.nodes.find(name)?].idle_since;
            let enough_at = |name: &String| Some(idle_since(name)?.plus_seconds(trigger.offset.into()));
            let (long_enough, others): (BTreeSet<_>, BTreeSet<_>) = nodes
                .into_iter()
                .partition(|name| enough_at(name).is_some_and(|at| at <= self.now));
            trigger.settled.retain(|name| idle_since(name).is_some());
            trigger.due = others.iter().filter_map(enough_at).min().map(|at| (at, others));
            nodes = long_enough;
            if nodes.is_empty() {
                return true;
            }
        }
        let mut names = Vec::from_iter(nodes.iter().map(String::as_str));
        names.sort_by_key(|name| hostlist::natural_order(name));
        let subject = trigger
            .job
            .map(|id| id.to_string())
            .or((!names.is_empty()).then(|| hostlist::compress(names)));
        self.effects.push(Effect::Trigger {
            program: trigger.program.clone(),
            arguments: trigger.arguments.iter().cloned().chain(subject).collect(),
        });
        trigger.is_permanent && trigger.job.is_none()
    }
}
