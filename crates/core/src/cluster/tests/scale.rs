//! The short cuts that a large cluster needs come to what the long way would.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::cluster::WORK_PER_ROUND;
use crate::cluster::sched::place::offer_everything;
use crate::cluster::sched::start_time::Projection;
use crate::index::queue::{QueueKey, ResourceRequest};

/// A node of eight CPUs for each item, with a job on it of so many CPUs and minutes.
fn occupied(jobs: &[(u32, u32)]) -> Rig {
    let mut rig = Rig::with(&format!(
        "node = [{{ names = \"n[1-{}]\", cpus = 8, memory_mb = 8000 }}]",
        jobs.len()
    ));
    for (&(cpus, minutes), number) in jobs.iter().zip(1..) {
        let mut request = wants(1, cpus, minutes);
        request.shape.required_nodes = vec![format!("n{number}")];
        rig.join(&format!("n{number}"), "boot", &[]);
        if cpus > 0 {
            rig.submit(request);
        }
    }
    rig
}

fn want(nodes: Option<u32>, tasks: u32) -> [ResourceRequest; 1] {
    let shape = Shape {
        nodes: nodes.map(NodeCount::exactly),
        tasks: Some(tasks),
        ..Shape::default()
    };
    [ResourceRequest::of(&JobSettings {
        partitions: vec!["main".into()],
        shape,
        ..JobSettings::default()
    })]
}

proptest! {
    #[test]
    fn a_job_gets_the_fewest_nodes_and_the_first_that_will_do(jobs in vec((0..=8u32, 1..2u32), 2..24), nodes in prop::option::of(1..6u32), tasks in 6..40u32) {
        let cluster = occupied(&jobs).cluster;
        let room = |node: &usize| 8 - jobs[*node].0;
        let in_order = Vec::from_iter((0..jobs.len()).filter(|node| room(node) > 0));
        let mut roomiest = in_order.clone();
        roomiest.sort_by_key(|node| 8 - room(node));
        let holding = |all: &[usize], count| all.get(..count).filter(|some| some.iter().map(room).sum::<u32>() >= tasks).map(Vec::from);
        let mut counts = nodes.map_or(1..=jobs.len(), |count| count as usize..=count as usize);
        let alone = in_order.iter().find(|node| counts.contains(&1) && room(node) >= tasks).map(|&node| vec![node]);
        let mut expected = alone.or(counts.find_map(|count| holding(&in_order, count).or(holding(&roomiest, count))));
        expected.iter_mut().for_each(|nodes| nodes.sort());

        let placed = cluster.place(&want(nodes, tasks), None, &cluster.nodes.free_index, &offer_everything);
        prop_assert_eq!(placed.map(|placed| Vec::from_iter(placed[0].claims.iter().map(|claim| claim.node))), expected);
    }

    #[test]
    fn a_backfill_reservation_is_for_the_first_end_after_which_the_job_fits(jobs in vec((1..=8u32, 1..30u32), 6..40), nodes in prop::option::of(4..6u32), tasks in 6..33u32) {
        let (cluster, wants) = (occupied(&jobs).cluster, want(nodes, tasks));
        let fits = |at: &Timestamp| {
            let mut future = Projection::from_now(&cluster);
            cluster.jobs.values().filter(|job| job.expires() <= *at).for_each(|job| future.end(&cluster, job));
            cluster.place(&wants, None, &future.free_index, &offer_everything).is_some()
        };
        let soonest = cluster.jobs.values().map(|job| job.expires()).chain([cluster.now]).filter(fits).min().unwrap();
        let reservation = cluster.look_ahead(QueueKey::of(&cluster.jobs[&JobId(1)]), &wants).unwrap();
        prop_assert!(!reservation.overlaps(soonest) && reservation.overlaps(soonest.plus_ms(1)));
    }
}

#[test]
fn no_job_starts_between_the_rounds_of_a_large_cancellation() {
    let mut rig = Rig::new();
    let count = WORK_PER_ROUND as u64 + 100;
    for keys in [0..count / 2, count / 2..count] {
        rig.round(|cluster| {
            for key in keys {
                let submission = Submission {
                    key: IdempotencyKey(key + 100),
                    components: vec![wants(2, 8, 10).into()],
                    array_tasks: None,
                    protocol: 0,
                };
                cluster.submit(&caller(1), submission, None).unwrap();
            }
        });
    }
    let others = rig.submit_as(2, wants(2, 8, 10));
    assert_eq!(rig.states([JobId(1), others]), [JobState::Running, JobState::Pending]);
    assert_eq!(rig.cluster.jobs(&Filter::default()).len() as u64, count + 1);

    let of_user = Filter {
        uids: vec![1],
        ..Filter::default()
    };
    let mut cancel = |cursor| rig.round(|cluster| cluster.act_from(cursor, &caller(1), &of_user, &Action::Cancel));
    let (first, Some(rest)) = cancel(ActionCursor::default()) else {
        panic!("it took one round")
    };
    assert_eq!(
        rig.states([JobId(1), rest.from]),
        [JobState::Cancelled, JobState::Pending]
    );
    let (second, rest) = rig.round(|cluster| cluster.act_from(rest, &caller(1), &of_user, &Action::Cancel));
    assert_eq!(((first.done.len() + second.done.len()) as u64, rest), (count, None));
    assert_eq!(rig.states([others]), [JobState::Running]);
}
