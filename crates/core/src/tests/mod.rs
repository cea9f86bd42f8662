//! A cluster in a few lines, which checks every invariant after every round.

mod faults;
mod random;
mod scheduling;

use std::collections::{BTreeMap, BTreeSet};

use muster_model::*;

use crate::{Cluster, Effect};

/// Two nodes of 4 CPUs, 4000 MB and 3 GPUs.
const SMALL: &str = r#"
    node_timeout_seconds = 30
    node = [{ names = "n[1-2]", cpus = 4, sockets = 2, memory_mb = 4000, resources = { nvme = 10 }, gpus = ["old:1", "new:2"] }]
    licenses = { seat = 2 }
    partition = [{ name = "main", default_time = "60", max_time = "240" }]
"#;

fn caller(uid: u32) -> Caller {
    Caller { identity: Identity { uid, ..Identity::default() }, admin: uid == 0 }
}

fn wants(nodes: u32, tasks: u32, minutes: u32) -> JobRequest {
    let shape = Shape { nodes: Some(NodeCount::exactly(nodes)), tasks: Some(tasks), ..Shape::default() };
    JobRequest { shape, time_limit: Some(TimeLimit::Minutes(minutes)), requeue: true, ..JobRequest::default() }
}

fn after(milestone: Milestone, job: JobId) -> JobRequest {
    let conditions = vec![Condition { on: Awaited::Job(milestone, Target::Job(job)), verdict: Verdict::Open }];
    JobRequest { dependency: Some(Dependency { any: false, conditions }), ..wants(1, 1, 10) }
}

struct Rig {
    cluster: Cluster,
    /// Stands in for the store.
    events: BTreeMap<JobId, Vec<(Timestamp, Event)>>,
    nodes: BTreeMap<String, NodeRecord>,
    /// Those of the last round.
    effects: Vec<Effect>,
    keys: u64,
}

impl Rig {
    fn new() -> Self {
        Self::with(SMALL)
    }

    fn with(config: &str) -> Self {
        let cluster = Cluster::new(Config::parse(config).unwrap(), Snapshot::default(), Timestamp(0));
        let mut rig = Self { cluster, events: BTreeMap::new(), nodes: BTreeMap::new(), effects: Vec::new(), keys: 0 };
        rig.wait(100);
        ["n1", "n2"].into_iter().for_each(|node| rig.join(node, "boot", &[]));
        rig
    }

    fn round<T>(&mut self, commands: impl FnOnce(&mut Cluster) -> T) -> T {
        let result = commands(&mut self.cluster);
        let changes;
        (changes, self.effects) = self.cluster.finish_round();
        changes
            .records
            .into_iter()
            .for_each(|record| self.events.entry(record.job).or_default().push((record.at, record.event)));
        self.nodes.extend(changes.nodes.into_iter().map(|node| (node.name.clone(), node)));
        self.check();
        result
    }

    fn wait(&mut self, seconds: i64) {
        self.round(|cluster| cluster.advance(cluster.now.plus_seconds(seconds)));
    }

    fn restart(&mut self) {
        let jobs: Vec<_> = self.events.keys().map(|&id| self.job(id)).collect();
        let last_job = jobs.last().map(|job| job.id).unwrap_or_default();
        let snapshot =
            Snapshot { jobs, last_job, nodes: self.nodes.values().cloned().collect(), ..Snapshot::default() };
        self.cluster = Cluster::new(self.cluster.config.clone(), snapshot, self.cluster.now);
        self.wait(0);
    }

    fn join(&mut self, node: &str, incarnation: &str, running: &[StepKey]) {
        let contact = Contact { incarnation: incarnation.into(), ..Contact::default() };
        self.round(|cluster| {
            cluster.node_joined(node, contact, Inventory { running: running.into(), ..Inventory::default() })
        });
    }

    fn try_submit(&mut self, components: Vec<JobRequest>, array_tasks: Option<IndexSet>) -> Result<JobId, Refusal> {
        self.keys += 1;
        let submission = Submission { key: RetryKey(self.keys), components, array_tasks };
        self.round(|cluster| cluster.submit(&caller(1), submission, Some(StoredScript::default())))
    }

    fn submit(&mut self, request: JobRequest) -> JobId {
        self.try_submit(vec![request], None).unwrap()
    }

    fn act(&mut self, uid: u32, job: impl Into<JobRef>, action: Action) -> Vec<Refusal> {
        self.round(|cluster| cluster.act(&caller(uid), &Filter::job(job), &action)).refused
    }

    /// As the record has it.
    fn job(&self, id: JobId) -> Job {
        replay(self.events[&id].iter().cloned()).pop().unwrap().job
    }

    fn states<const N: usize>(&self, ids: [JobId; N]) -> [State; N] {
        ids.map(|id| self.job(id).state())
    }

    fn script_ends(&mut self, id: JobId, code: u8) {
        let job = self.job(id);
        let report = Report { exit: Exit::Code(code), stop: job.stopped().cloned(), ..Report::default() };
        self.round(|cluster| cluster.step_reported(job.nodes().next().unwrap(), job.step_key(StepId::Batch), report));
    }

    fn launches(&self) -> usize {
        self.effects.iter().filter(|effect| matches!(effect, Effect::Launch { .. })).count()
    }

    fn check(&self) {
        let cluster = &self.cluster;
        for (&id, job) in &cluster.jobs {
            assert_eq!(**job, self.job(id), "memory and the record agree");
            assert!(job.steps.is_empty() || (job.run.is_some() && !job.has_ended()), "only a job with nodes has steps");
            let is_stuck = job.state() == State::Completing && job.steps.is_empty();
            assert!(!is_stuck, "job {id} has nothing left to wait for");
            if job.component.is_none() {
                assert_eq!(
                    cluster.queue.head_of_line(id).is_some(),
                    cluster.is_ready(job),
                    "job {id} is queued if it is ready"
                );
            }
            if let Some(wanted) = job.request.shape.gpus.as_ref().filter(|_| job.run.is_some()) {
                let nodes = job.shares().len() as u32;
                assert!(job.gpus() >= wanted.total(nodes, job.asked_tasks().unwrap_or(nodes)), "job {id} has its GPUs");
            }
            for share in job.shares() {
                let parts = job.steps.iter().filter(|step| step.holds_cpus).filter_map(|step| step.part(&share.node));
                assert!(
                    disjoint_union(parts.map(|part| &part.cpus)).minus(&share.cpus).is_empty(),
                    "steps keep to their job"
                );
            }
        }
        for node in &cluster.nodes.all {
            let live = cluster.jobs.values().filter(|job| !job.has_ended());
            let shares: Vec<_> = live.flat_map(|job| job.shares()).filter(|share| share.node == node.name()).collect();
            assert_eq!(disjoint_union(shares.iter().flat_map(|share| [&share.cpus, &share.idle_cpus])), node.used_cpus);
            assert_eq!(disjoint_union(shares.iter().map(|share| &share.gpus)), crate::amount::numbers(node.used.gpus));
            assert_eq!(shares.iter().map(|share| share.memory_mb).sum::<u64>(), node.used.memory_mb);
            assert_eq!(node.used_cpus.len(), node.used.cpus);
            let counted = shares.iter().flat_map(|share| &share.resources).map(|(_, count)| count);
            assert_eq!(counted.sum::<u64>(), node.used.counted[0]);
            assert_eq!(node.used.min(node.whole()), node.used, "no node is overfull");
        }
        let seats = cluster
            .running_jobs()
            .into_iter()
            .flat_map(|id| &cluster.jobs[&id].request.shape.licences)
            .map(|(_, count)| count);
        assert!(seats.sum::<u32>() <= 2, "no licence is used twice");
        for (id, array) in &cluster.arrays {
            let live: Vec<_> = cluster.jobs.values().filter(|job| job.family() == *id && !job.has_ended()).collect();
            assert_eq!(disjoint_union(live.iter().map(|job| &job.array.as_ref().unwrap().tasks)), array.live);
            assert_eq!(
                live.iter().filter(|job| job.is_pending()).map(|job| job.id).collect::<BTreeSet<_>>(),
                array.pending
            );
            let throttle = live.first().and_then(|job| job.request.array.as_ref()?.throttle);
            assert!(throttle.is_none_or(|most| array.running <= most), "an array keeps to its throttle");
        }
    }
}

fn disjoint_union<'a>(sets: impl Iterator<Item = &'a IndexSet>) -> IndexSet {
    sets.fold(IndexSet::default(), |all, set| {
        assert!(all.intersection(set).is_empty(), "{set} is also in {all}");
        all.union(set)
    })
}
