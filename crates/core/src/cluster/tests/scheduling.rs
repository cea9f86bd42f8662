//! Where and when jobs start.

use muster_model::JobState::*;

use super::*;
use crate::cluster::Cluster;

#[test]
fn a_short_job_fills_a_gap_and_a_long_one_does_not() {
    let mut rig = Rig::new();
    let busy = rig.submit(wants(1, 4, 60));
    let wide = rig.submit(wants(2, 8, 60));
    let long = rig.submit(wants(1, 1, 61));
    let short = rig.submit(wants(1, 1, 60));
    assert_eq!(rig.states([wide, long, short]), [Pending, Pending, Running]);
    assert_eq!(
        (rig.job(wide).blocked, rig.job(long).blocked),
        (Some(PendingReason::Resources), None)
    );

    rig.script_ends(short, 0);
    rig.script_ends(busy, 0);
    assert_eq!(rig.states([wide, long]), [Running, Pending]);
}

#[test]
fn a_long_job_may_have_what_the_first_in_line_leaves_over() {
    let mut rig = Rig::new();
    rig.submit(wants(1, 4, 60));
    let first = rig.submit(wants(2, 7, 60));
    let later = [(); 2].map(|()| rig.submit(wants(1, 1, 240)));
    assert_eq!(rig.states([first, later[0], later[1]]), [Pending, Running, Pending]);
}

#[test]
fn memory_is_handed_out_like_cpus() {
    let mut rig = Rig::new();
    let mut request = wants(2, 2, 10);
    request.shape.memory = Some(Memory::PerNode(3500));
    let greedy = rig.submit(request);
    let next = rig.submit(wants(1, 1, 10));
    assert_eq!(
        rig.states([greedy, next]),
        [Running, Pending],
        "each CPU's even share is 1000 MB, and 500 are left"
    );
}

#[test]
fn a_job_that_can_never_fit_is_refused_with_the_numbers() {
    let mut rig = Rig::new();
    let mut unsatisfiable = |request| match rig.try_submit(vec![request], None) {
        Err(Refusal::Unsatisfiable { unsatisfiable, .. }) => unsatisfiable,
        other => panic!("{other:?}"),
    };
    assert_eq!(
        unsatisfiable(wants(3, 3, 10)),
        Unsatisfiable::Nodes {
            asked: 3,
            usable: 2,
            narrowed: false
        }
    );
    assert_eq!(
        unsatisfiable(wants(2, 9, 10)),
        Unsatisfiable::Tasks {
            asked: 9,
            room: 8,
            nodes: 2
        }
    );
    let shape = Shape {
        cpus_per_task: Some(2),
        memory: Some(Memory::PerCpu(2500)),
        ..Shape::default()
    };
    assert_eq!(
        unsatisfiable(JobSettings {
            shape,
            ..JobSettings::default()
        }),
        Unsatisfiable::MemoryOnNode {
            asked_mb: 5000,
            cpus: Some(2),
            largest_mb: 4000
        }
    );
    assert!(rig.events.is_empty());
}

#[test]
fn an_array_is_one_record_until_its_tasks_start() {
    let mut rig = Rig::new();
    let array = rig
        .try_submit(vec![wants(1, 1, 10)], Some(IndexSet::below(1_000_000)))
        .unwrap();
    assert_eq!(
        rig.events.len(),
        9,
        "eight tasks run, and one record waits for the rest"
    );
    assert_eq!(rig.job(array).array.unwrap().tasks.to_string(), "8-999999");
}

#[test]
fn a_failure_travels_down_a_long_chain() {
    let mut rig = Rig::new();
    let first = rig.submit(wants(1, 1, 10));
    let link = |cluster: &mut Cluster, (before, key): (JobId, u64)| {
        let components = vec![
            JobSettings {
                cancel_if_hopeless: true,
                ..after(DependencyType::Succeeded, before)
            }
            .into(),
        ];
        cluster
            .submit(
                &caller(1),
                Submission {
                    key: IdempotencyKey(key),
                    components,
                    array_tasks: None,
                    protocol: 0,
                },
                Some(StoredScript::default()),
            )
            .unwrap()
    };
    let last = rig.round(|cluster| (100..5000).fold(first, |before, key| link(cluster, (before, key))));
    let tidy = rig.submit(after(DependencyType::Ended, last));
    rig.script_ends(first, 1);
    assert_eq!(rig.states([last]), [Pending], "one round does only so much");
    while rig.cluster.has_backlog() {
        rig.wait(0);
    }
    assert_eq!(rig.states([first, last, tidy]), [Failed, Cancelled, Running]);
}

#[test]
fn steps_wait_for_each_others_cpus_unless_they_overlap() {
    let mut rig = Rig::new();
    let job = rig.submit(wants(1, 2, 10));
    let mut start = |key, overlap| {
        let request = StepRequest {
            tasks: Some(1),
            exact: true,
            overlap,
            ..StepRequest::default()
        };
        rig.round(|cluster| cluster.start_steps(&caller(1), IdempotencyKey(key), &[(job, request)]))
            .unwrap()
            .map(|steps| steps[0].0.step)
    };
    let [first, second, third] = [0, 1, 2].map(|number| Some(StepId::Numbered(number)));
    assert_eq!(
        [start(1, false), start(2, false), start(3, false), start(4, true)],
        [first, second, None, third]
    );
    assert_eq!(start(1, false), first, "a retry finds the step that it made");
}

#[test]
fn only_the_owner_or_an_administrator_touches_a_job() {
    let mut rig = Rig::new();
    let job = rig.submit(JobSettings {
        hold: true,
        ..wants(1, 1, 10)
    });
    assert!(matches!(
        rig.act(2, job, Action::Cancel)[..],
        [Refusal::NotOwner { .. }]
    ));
    assert_eq!(rig.act(0, job, Action::Hold(None)), []);
    assert_eq!(
        rig.act(1, job, Action::Hold(None)),
        [],
        "which does not make the hold the owner's own"
    );
    assert!(matches!(rig.act(1, job, Action::Release)[..], [Refusal::NeedsRole(..)]));
    assert_eq!(rig.states([job]), [Pending]);
}

#[test]
fn cores_are_whole_and_can_come_from_each_socket_in_turn() {
    let mut rig = Rig::with(
        "node = [{ names = 'n[1-2]', sockets = 2, cores_per_socket = 4, threads_per_core = 2, memory_mb = 16 }]",
    );
    let mut cpus = |shape| {
        let job = rig.submit(JobSettings {
            shape,
            ..JobSettings::default()
        });
        let allocation = rig.job(job).allocations()[0].clone();
        rig.script_ends(job, 0);
        format!("{} and {}", allocation.cpus, allocation.idle_cpus)
    };
    let three = Shape {
        tasks: Some(3),
        ..Shape::default()
    };
    assert_eq!(cpus(three.clone()), "0-3 and ");
    assert_eq!(
        cpus(Shape {
            threads_per_core: Some(1),
            ..three.clone()
        }),
        "0,2,4 and 1,3,5"
    );
    assert_eq!(
        cpus(Shape {
            cpus_per_task: Some(2),
            tasks_per_socket: Some(2),
            ..three
        }),
        "0-3,8-9 and "
    );
}

#[test]
fn a_granted_node_has_only_its_grant_and_takes_no_job_that_would_outlast_it() {
    let mut rig = Rig::new();
    let declared = rig.cluster.node("n2").unwrap().hardware.cpus();
    let grant = Some(Grant {
        cpus: 2,
        memory_mb: Some(2000),
        gpus: 1,
        until: rig.cluster.now.plus_seconds(600),
    });
    rig.round(|cluster| {
        ["n1", "n2"].map(|node| {
            cluster.node_joined(
                node,
                NodeRegistration {
                    grant,
                    ..NodeRegistration::default()
                },
                Inventory::default(),
            )
        })
    });
    let node = rig.cluster.node("n1").unwrap();
    assert_eq!(
        (
            node.hardware.cpus(),
            node.hardware.memory_mb,
            node.gpus.iter().map(|kind| kind.count).sum()
        ),
        (2, 2000, 1)
    );
    let jobs = [11, 10].map(|minutes| rig.submit(wants(1, 1, minutes)));
    assert_eq!(rig.states(jobs), [Pending, Running]);

    rig.round(|cluster| cluster.node_left("n2"));
    rig.wait(1000);
    assert_eq!(rig.cluster.node("n2").unwrap().hardware.cpus(), declared);
}
