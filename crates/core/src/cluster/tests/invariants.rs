//! What must hold after every round.

use std::collections::BTreeSet;

use super::*;
use crate::index::usage::UsageCounters;
use crate::index::{Direction, IndexScope};
use crate::nodes::free_index::FreeIndex;
use crate::nodes::resources::numbers;
use crate::nodes::shards;

impl Rig {
    /// Worked out from the jobs alone, and not as the scheduler does it.
    fn check_limits(&self) {
        let live: Vec<&Job> = self
            .cluster
            .jobs
            .values()
            .map(|job| &**job)
            .filter(|job| !job.has_ended())
            .collect();
        let mut recounted = self.cluster.clone();
        recounted.usage = UsageCounters::default();
        for job in &live {
            recounted.count_use(job, IndexScope::Life, Direction::Add);
        }
        assert_eq!(recounted.usage, self.cluster.usage);
        if !self.cluster.account_tree.lists_users() {
            return;
        }
        let running = |uids: &'static [u32]| {
            live.iter()
                .filter(move |job| job.run.is_some() && uids.contains(&job.owner.uid))
        };
        assert!(running(&[1, 2]).map(|job| job.gpus()).sum::<u32>() <= 3 && running(&[1, 2]).count() <= 4);
        assert!(running(&[1]).count() <= 3 && running(&[2]).count() <= 3);
        assert!(running(&[2]).map(|job| job.cpus()).sum::<u32>() <= 5);
        assert!(
            live.iter()
                .filter(|job| job.owner.uid == 2 && job.attempt == 0)
                .map(|job| job.count())
                .sum::<u32>()
                <= 6
        );
        for user in [&[1], &[2], &[3]] {
            let high = || running(user).filter(|job| job.request.qos() == "high");
            assert!(high().flat_map(|job| job.nodes()).collect::<BTreeSet<_>>().len() <= 1);
            assert!(high().all(|job| job.memory_mb() <= 3500));
        }
    }

    /// Of a job that has just started.
    pub(super) fn check_start(&self, job: &Job) {
        let start = self.cluster.now;
        let end = job.expires();
        for reservation in self.cluster.all_reservations() {
            let is_whole = |node: &&str| !reservation.cores.contains_key(*node);
            let mut on_its_nodes = job
                .nodes()
                .filter(is_whole)
                .map(|node| reservation.nodes.iter().any(|reserved| reserved == node));
            match job.reservation() {
                Some(booked) if *booked == reservation.name => {
                    assert!(reservation.is_active(start) && on_its_nodes.all(|is| is))
                }
                Some(_) => {}
                None => assert!(!reservation.overlaps(start, end) || !on_its_nodes.any(|is| is)),
            }
        }
    }

    pub(super) fn check(&self) {
        self.check_limits();
        let cluster = &self.cluster;
        let free = cluster.nodes.all.iter().map(|node| node.free()).collect();
        assert_eq!(
            cluster.nodes.free_index,
            FreeIndex::new(&cluster.nodes.partitions, free)
        );
        assert!(
            cluster
                .nodes
                .all
                .iter()
                .zip(0..)
                .all(|(node, at)| node.takes_jobs() == cluster.nodes.takes_jobs(at))
        );
        let on_nodes = BTreeSet::from_iter(cluster.nodes.all.iter().flat_map(|node| &node.jobs).copied());
        let mut started = cluster.running_jobs();
        assert_eq!(started.len(), cluster.endings.len());
        let mut running = crate::index::running::RunningJobs::default();
        for id in &started {
            running.count(&cluster.jobs[id], crate::index::Direction::Add);
        }
        assert_eq!(running, cluster.running);
        // A job gives up its nodes while the server's epilog runs.
        started.retain(|id| cluster.jobs[id].held_allocations().next().is_some());
        assert_eq!(started, on_nodes);
        for (id, job) in cluster.jobs.values().map(|job| (job.id, job)) {
            assert_eq!(**job, self.job(id), "memory and the record agree");
            assert!(
                job.steps.is_empty() || (job.run.is_some() && !job.has_ended()),
                "only a job with nodes has steps"
            );
            let awaits_hooks = job
                .run
                .as_ref()
                .is_some_and(|run| !run.awaited_epilogs.is_empty() || run.server_hook().is_some());
            let is_stuck = job.state() == JobState::Completing && job.steps.is_empty() && !awaits_hooks;
            assert!(!is_stuck, "job {id} has nothing left to wait for");
            if job.component.is_none() {
                assert_eq!(
                    cluster.scheduler.head_of_class(id).is_some(),
                    cluster.is_ready(job),
                    "job {id} is queued if it is ready"
                );
            }
            if let Some(wanted) = job.request.shape.gpus.as_ref().filter(|_| job.run.is_some()) {
                let nodes = job.allocations().len() as u32;
                assert!(
                    job.gpus() >= wanted.total(nodes, job.asked_tasks().unwrap_or(nodes)),
                    "job {id} has its GPUs"
                );
            }
            for allocation in job.allocations() {
                let parts = job
                    .steps
                    .iter()
                    .filter(|step| step.holds_cpus)
                    .filter_map(|step| step.part(&allocation.node));
                assert!(
                    disjoint_union(parts.map(|part| &part.cpus))
                        .minus(&allocation.cpus)
                        .is_empty(),
                    "steps keep to their job"
                );
            }
        }
        for node in cluster.nodes.all.iter() {
            let live = cluster.jobs.values().filter(|job| !job.has_ended());
            let held = live.flat_map(|job| job.held_allocations().map(move |allocation| (job, allocation)));
            let held = Vec::from_iter(held.filter(|(_, allocation)| allocation.node == node.name()));
            let allocations = Vec::from_iter(held.iter().map(|&(_, allocation)| allocation));
            for gpu in 0..node.whole.gpus.count_ones() {
                let sharers = allocations
                    .iter()
                    .filter(|allocation| allocation.shared_gpu == Some(gpu));
                let shards: u64 = sharers.map(|allocation| shards::asked(&allocation.resources)).sum();
                assert!(shards <= node.whole.shards[gpu as usize].into());
                assert!(
                    shards == 0 || !numbers(node.used.gpus).contains(gpu),
                    "a GPU is whole or shared"
                );
            }
            let held = Vec::from_iter(held.into_iter().filter(|(job, _)| job.cpu_tenure().is_held()));
            let own = held.iter().filter(|(job, _)| !job.limits.shares_cpus);
            assert_eq!(
                disjoint_union(own.flat_map(|(_, allocation)| [&allocation.cpus, &allocation.idle_cpus])),
                node.used_cpus
            );
            assert!(
                held.iter()
                    .all(|(job, _)| job.limits.shares_cpus == held[0].0.limits.shares_cpus)
            );
            for PartitionView { name, rules, .. } in cluster.nodes.partitions.iter().map(|partition| &partition.view) {
                let own = held.iter().filter(|(job, _)| job.limits.partition == name);
                let cpus: u32 = own.map(|(_, allocation)| allocation.held_cpus().len()).sum();
                assert!(cpus <= rules.max_cpus_per_node.unwrap_or(u32::MAX));
                assert!(cpus <= node.hardware.cpus() * rules.jobs_per_cpu.unwrap_or(1));
            }
            assert_eq!(
                disjoint_union(allocations.iter().map(|allocation| &allocation.gpus)),
                numbers(node.used.gpus)
            );
            assert_eq!(
                allocations.iter().map(|allocation| allocation.memory_mb).sum::<u64>(),
                node.used.memory_mb
            );
            let has_work = node.jobs.iter().any(|id| cluster.jobs[id].state() == JobState::Running);
            assert!(
                !has_work || (node.record.power.is_on() && !node.record.is_rebooting()),
                "jobs run on nodes that are up"
            );
            assert_eq!(node.used_cpus.len(), node.used.cpus);
            let counted = allocations
                .iter()
                .flat_map(|allocation| &allocation.resources)
                .map(|(_, count)| count);
            assert_eq!(counted.sum::<u64>(), node.used.counted.iter().sum::<u64>());
            assert_eq!(node.used.min(node.whole()), node.used, "no node is overfull");
        }
        let seats = cluster
            .running_jobs()
            .into_iter()
            .flat_map(|id| &cluster.jobs[&id].request.shape.licences)
            .map(|(_, count)| count);
        assert!(seats.sum::<u32>() <= 2, "no licence is used twice");
        for (id, array) in &cluster.arrays {
            let live: Vec<_> = cluster
                .jobs
                .values()
                .filter(|job| job.family() == *id && !job.has_ended())
                .collect();
            assert_eq!(
                disjoint_union(live.iter().map(|job| &job.array.as_ref().unwrap().tasks)),
                array.live
            );
            assert_eq!(
                live.iter()
                    .filter(|job| job.is_pending())
                    .map(|job| job.id)
                    .collect::<BTreeSet<_>>(),
                array.pending
            );
            let throttle = live.first().and_then(|job| job.request.array.as_ref()?.throttle);
            assert!(
                throttle.is_none_or(|most| array.running <= most),
                "an array keeps to its throttle"
            );
        }
    }
}

fn disjoint_union<'a>(sets: impl Iterator<Item = &'a IndexSet>) -> IndexSet {
    sets.fold(IndexSet::default(), |all, set| {
        assert!(all.intersection(set).is_empty(), "{set} is also in {all}");
        all.union(set)
    })
}
