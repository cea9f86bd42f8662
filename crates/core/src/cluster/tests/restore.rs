//! What the simulator's restores do not reach.

use muster_model::JobState::*;

use super::*;
use crate::cluster::jobs::recovery::AdoptableStep;

impl Rig {
    /// Goes back to an empty cluster, with these jobs' scripts running on n1.
    fn restore_under(&mut self, running: &[JobId]) {
        let held = |&id: &JobId| {
            let job = self.job(id);
            let components = job
                .component
                .into_iter()
                .flat_map(Component::ids)
                .map(|id| self.job(id))
                .collect();
            AdoptableStep {
                step: job.steps[0].clone(),
                components,
                job,
            }
        };
        let steps = Vec::from_iter(running.iter().map(held));
        let running = Vec::from_iter(steps.iter().map(|held| held.job.step_key(StepId::Batch)));
        self.events.clear();
        self.facts.insert("backup".into(), Fact::Backup(Backup::default()));
        self.restart();
        let inventory = Inventory {
            running: running.clone(),
            recent_job: JobId(3_000_000),
            ..Inventory::default()
        };
        self.round(|cluster| cluster.adopt("n1", &inventory, steps));
        self.join("n1", "boot", &running);
    }
}

#[test]
fn all_of_a_heterogeneous_job_is_adopted_and_nothing_starts_until_every_node_has_spoken() {
    let mut rig = Rig::new();
    let leader = rig.try_submit(vec![wants(1, 3, 10), wants(1, 3, 10)], None).unwrap();
    rig.restore_under(&[leader]);
    let new = rig.submit(wants(1, 1, 10));
    assert_eq!(
        (rig.states([leader, JobId(2), new]), new),
        ([Running, Running, Pending], JobId(4_000_001))
    );
    rig.join("n2", "boot", &[]);
    rig.script_ends(leader, 3);
    assert_eq!(rig.states([leader, JobId(2), new]), [Failed, Completed, Running]);
}

#[test]
fn an_array_is_rebuilt_from_one_task_with_the_others_held() {
    let mut rig = Rig::new();
    let array = rig
        .try_submit(vec![wants(1, 4, 10)], Some((0..10).step_by(3).collect()))
        .unwrap();
    rig.restore_under(&[JobId(2)]);
    let rest = rig.job(array);
    assert_eq!(
        (rig.states([JobId(2)]), rest.hold_cause()),
        ([Running], Some(HoldCause::Restore))
    );
    assert_eq!(rest.array.unwrap().tasks.to_string(), "3,6,9");
}

#[test]
fn a_job_that_was_being_requeued_at_the_backup_is_held() {
    let mut rig = Rig::new();
    let id = rig.submit(wants(1, 1, 10));
    let script = rig.job(id).step_key(StepId::Batch);
    rig.round(|cluster| cluster.act(&caller(1), &Filter::job(id), &Action::Requeue { hold: false }));
    rig.facts.insert("backup".into(), Fact::Backup(Backup::default()));
    rig.restart();
    rig.join("n1", "boot", &[]);
    rig.join("n2", "boot", &[]);
    let job = rig.job(id);
    assert_eq!(
        (job.state(), job.attempt, job.hold_cause()),
        (Pending, script.attempt + 1, Some(HoldCause::Restore))
    );
}

#[test]
fn a_job_that_has_begun_again_since_the_backup_does_not_release_its_dependents() {
    let mut rig = Rig::new();
    let first = rig.submit(JobSettings {
        requeue: false,
        ..wants(1, 1, 10)
    });
    let mut job = rig.job(first);
    job.attempt += 1;
    let script = job.step_key(StepId::Batch);
    rig.facts.insert("backup".into(), Fact::Backup(Backup::default()));
    rig.restart();
    let dependent = rig.submit(after(DependencyType::Ended, first));
    let held = AdoptableStep {
        step: job.steps[0].clone(),
        components: Vec::new(),
        job,
    };
    rig.join("n2", "boot", &[]);
    rig.round(|cluster| {
        cluster.adopt(
            "n1",
            &Inventory {
                running: vec![script],
                ..Inventory::default()
            },
            vec![held],
        )
    });
    rig.join("n1", "boot", &[script]);
    assert_eq!(rig.states([first, dependent]), [Running, Pending]);
    rig.script_ends(first, 0);
    assert_eq!(rig.states([first, dependent]), [Completed, Running]);
}
