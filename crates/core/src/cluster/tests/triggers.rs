//! Triggers, and jobs that recur.

use super::*;

impl Rig {
    fn set_trigger(&mut self, event: TriggerEvent, job: Option<JobId>, offset: i32) {
        let trigger = Trigger {
            id: 0,
            event,
            job,
            nodes: Vec::new(),
            offset,
            program: "/p".into(),
            arguments: Vec::new(),
            is_permanent: true,
            user: String::new(),
            settled: Default::default(),
            due: None,
        };
        self.round(|cluster| cluster.set_trigger(&caller(0), trigger)).unwrap();
    }

    fn fired(&self) -> Vec<String> {
        let fired = self.effects.iter().filter_map(|effect| match effect {
            Effect::Trigger { arguments, .. } => Some(arguments.join(" ")),
            _ => None,
        });
        fired.collect()
    }
}

#[test]
fn a_node_trigger_gathers_nodes_for_its_offset_and_outlasts_a_restart() {
    let mut rig = Rig::new();
    rig.set_trigger(TriggerEvent::NodeDrained, None, 20);
    for node in ["n1", "n2"] {
        rig.change_node(node, NodeChange::Drain("repair".into()));
        rig.restart();
        rig.wait(10);
    }
    assert_eq!(rig.fired(), ["n[1-2]"]);
    rig.wait(100);
    assert!(rig.fired().is_empty());
}

#[test]
fn job_triggers_fire_before_the_time_limit_and_at_the_end() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 1, 10));
    rig.set_trigger(TriggerEvent::TimeLimit, Some(job), -60);
    rig.set_trigger(TriggerEvent::JobEnded, Some(job), 0);
    assert_eq!(rig.cluster.next_alarm(), Some(rig.cluster.now.plus_seconds(540)));
    rig.wait(540);
    assert_eq!(rig.fired(), ["1"]);
    rig.script_ends(job, 0);
    assert_eq!((rig.fired(), rig.cluster.triggers.all.len()), (vec!["1".into()], 0));
}

#[test]
fn an_idle_trigger_waits_until_a_node_has_been_idle_for_long_enough() {
    let mut rig = Rig::new();
    rig.set_trigger(TriggerEvent::NodeIdle, None, 100);
    rig.wait(50);
    let job = rig.submit(wants(1, 1, 10));
    rig.script_ends(job, 0);
    rig.wait(50);
    assert_eq!(rig.fired(), ["n2"]);
    rig.wait(50);
    assert_eq!(rig.fired(), ["n1"]);
}

#[test]
fn a_recurring_job_queues_its_next_run_until_it_is_cancelled() {
    let mut rig = Rig::new();
    let recurrence = Some(Box::new(Recurrence("*/5 * * * *".into())));
    let first = rig.submit(JobSettings {
        recurrence,
        ..wants(1, 1, 10)
    });
    assert_eq!(rig.job(first).request.begin, Some(Timestamp::from_seconds(300)));
    rig.wait(200);
    rig.script_ends(first, 1);
    rig.restart();
    assert_eq!(rig.job(JobId(2)).request.begin, Some(Timestamp::from_seconds(600)));
    rig.act(1, JobId(2), Action::Cancel);
    assert_eq!(rig.cluster.last_job(), JobId(2));
}
