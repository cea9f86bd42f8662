//! Dependencies on jobs that have left memory.

use muster_model::JobState::*;

use super::*;

#[test]
fn a_target_that_no_one_knows_never_counts_as_a_success_or_a_failure() {
    let mut rig = Rig::new();
    let target = rig.submit(JobSettings {
        hold: true,
        ..wants(1, 1, 10)
    });
    let waiters = [DependencyType::Succeeded, DependencyType::Failed, DependencyType::Ended]
        .map(|kind| rig.submit(after(kind, target)));
    rig.events.remove(&target);
    rig.restart();
    rig.join("n1", "boot", &[]);
    assert_eq!(rig.states(waiters), [Pending, Pending, Running]);
    assert_eq!(
        rig.job(waiters[0]).dependency.unwrap().verdict(),
        ConditionState::Hopeless
    );
}

#[test]
fn a_delay_outlasts_its_targets_time_in_memory() {
    let mut rig = Rig::new();
    let target = rig.submit(wants(1, 1, 10));
    let waiter = rig.submit(after(DependencyType::Started { minutes_ago: 60 }, target));
    rig.script_ends(target, 0);
    rig.wait(3599);
    rig.act(1, waiter, Action::Change(vec![Change::Nice(1)]));
    assert_eq!((rig.cluster.knows(target), rig.states([waiter])), (false, [Pending]));
    rig.wait(1);
    assert_eq!((rig.states([waiter]), rig.cluster.past.len()), ([Running], 0));
}

#[test]
fn an_index_that_an_array_never_had_is_refused() {
    let mut rig = Rig::new();
    let array = rig
        .try_submit(vec![wants(1, 1, 10)], Some([0, 2, 4].into_iter().collect()))
        .unwrap();
    for (task, is_known) in [(2, true), (3, false), (6, false)] {
        let mut waiter = after(DependencyType::Succeeded, array);
        waiter.dependency.as_mut().unwrap().conditions[0].on =
            Awaited::Job(DependencyType::Succeeded, DependencyTarget::Task(array, task));
        assert_eq!(rig.try_submit(vec![waiter], None).is_ok(), is_known, "task {task}");
    }
}
