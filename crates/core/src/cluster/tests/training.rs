//! Jobs that share GPUs, give way gently, and keep their places when hardware fails.

use muster_model::JobState::*;

use super::placement::{on_nodes, whole_nodes};
use super::*;

const THREE: &str = r#"
    node_timeout_seconds = 30
    recovery.hold_seconds = 100
    idle_gpu_seconds = 60
    node = [{ names = "n[1-3]", cpus = 4, memory_mb = 4000, gpus = ["2"], resources = { shard = 6 } }]"#;

fn with_gpus(count: u32, mut request: JobSettings) -> JobSettings {
    request.shape.gpus = Some(Box::new(GpuRequest {
        gpus: Gpus { kind: None, count },
        per: GpusPer::Node,
        cpus_per_gpu: None,
    }));
    request
}

/// All of one node's CPUs, and little of its memory.
fn as_qos(name: &str) -> JobSettings {
    let mut request = on_nodes(&[1], wants(1, 4, 60));
    request.shape.memory = Some(Memory::PerNode(1000));
    request.qos = Some(name.into());
    request
}

#[test]
fn shards_fill_one_gpu_before_they_break_into_another() {
    let mut rig = Rig::with(THREE);
    let shards = |count| {
        let mut request = on_nodes(&[1], wants(1, 1, 10));
        request.shape.resources = vec![(SHARDS.into(), count)];
        request
    };
    let [a, b] = [2, 1].map(|count| rig.submit(shards(count)));
    let whole = rig.submit(with_gpus(1, on_nodes(&[1], wants(1, 1, 10))));
    let late = rig.submit(shards(1));
    rig.restart();
    assert_eq!([a, b].map(|id| rig.job(id).allocations()[0].shared_gpu), [Some(0); 2]);
    assert_eq!(rig.job(whole).allocations()[0].gpus, IndexSet::one(1));
    assert_eq!(rig.states([late]), [Pending]);
    assert!(rig.try_submit(vec![shards(4)], None).is_err(), "no one GPU has so many");
}

#[test]
fn a_job_that_exits_in_its_grace_is_requeued_and_one_that_does_not_is_ended() {
    for exits in [true, false] {
        let mut rig = Rig::with_account_tree(&format!(
            "preempt_grace_seconds = 90\npreempt_exempt_seconds = 20\n{SMALL}"
        ));
        let low = rig.submit_as(3, as_qos("low"));
        let high = rig.submit_as(1, as_qos("high"));
        rig.wait(19);
        assert_eq!(rig.job(low).preemption_notice(), None);
        rig.wait(1);
        rig.wait(89);
        assert_eq!(rig.states([low, high]), [Running, Pending]);
        if !exits {
            rig.wait(1);
            assert_eq!(rig.states([low]), [Completing]);
        }
        rig.script_ends(low, 0);
        assert_eq!((rig.states([low, high]), rig.job(low).attempt), ([Pending, Running], 1));
    }
}

#[test]
fn a_job_that_is_suspended_for_another_gets_its_cpus_back_first() {
    let mut rig = Rig::with_account_tree(&format!("preempted_jobs = 'suspend'\n{SMALL}"));
    let low = rig.submit_as(3, as_qos("low"));
    let mut half = as_qos("high");
    half.shape.tasks = Some(2);
    let high = rig.submit_as(1, half.clone());
    half.qos = None;
    let other = rig.submit_as(3, half);
    assert_eq!(rig.states([low, high, other]), [Suspended, Running, Pending]);
    rig.script_ends(high, 0);
    assert_eq!(rig.states([low, other]), [Running, Pending]);
}

#[test]
fn a_wide_job_that_loses_a_node_keeps_its_others_for_a_time_and_its_place_for_good() {
    for wait in [99, 100] {
        let mut rig = Rig::with_nodes(THREE, 3);
        let wide = rig.submit(whole_nodes(2));
        let busy = rig.submit(JobSettings {
            time_limit: Some(TimeLimit::Minutes(500)),
            ..whole_nodes(1)
        });
        let [rival, short] = [2, 1].map(|count| rig.submit_as(2, whole_nodes(count)));
        rig.wait(1);
        let left = rig.cluster.now;
        rig.round(|cluster| cluster.node_left("n2"));
        rig.wait(30);
        assert_eq!(rig.job(wide).run.unwrap().stalled_since, Some(left));
        rig.script_ends(wide, 0);
        rig.wait(wait);
        assert_eq!(rig.job(short).is_running(), wait == 100);
        if wait == 100 {
            rig.script_ends(short, 0);
        }
        rig.script_ends(busy, 0);
        assert_eq!((rig.nodes_of(wide), rig.states([rival])), ("n[1,3]".into(), [Pending]));
    }
}

#[test]
fn a_failed_gpu_restarts_only_the_job_that_has_it() {
    let mut rig = Rig::with_nodes(THREE, 3);
    let [wide, neighbour] = [2, 1].map(|nodes| rig.submit(with_gpus(1, wants(nodes, nodes, 10))));
    let report = HealthReport {
        gpu_error: Some("Xid 79".into()),
        failed_gpus: vec![0],
        ..HealthReport::default()
    };
    rig.round(|cluster| cluster.node_checked("n1", report));
    rig.script_ends(wide, 1);
    assert_eq!(
        (rig.nodes_of(wide), rig.states([neighbour])),
        ("n[2-3]".into(), [Running])
    );
}

#[test]
fn a_job_is_ended_for_idle_gpus_only_when_all_have_been_and_it_was_warned() {
    let mut rig = Rig::with(THREE);
    let id = rig.submit(with_gpus(1, wants(2, 2, 100)));
    let mut after_30_seconds = |idle: [Option<u32>; 2]| {
        rig.wait(30);
        for (node, seconds) in ["n1", "n2"].into_iter().zip(idle) {
            let report = HealthReport {
                idle_gpus: seconds.map(|seconds| (0, seconds)).into_iter().collect(),
                ..HealthReport::default()
            };
            rig.round(|cluster| cluster.node_checked(node, report));
        }
        rig.job(id).lapse()
    };
    for idle in [
        [Some(999), None],
        [Some(999), Some(29)],
        [Some(999), Some(59)],
        [Some(999), Some(5)],
        [Some(999), Some(35)],
    ] {
        assert_eq!(after_30_seconds(idle), None);
    }
    assert_eq!(
        after_30_seconds([Some(999), Some(65)]),
        Some(Lapse::IdleGpus { seconds: 60 })
    );
}
