//! No request holds the server, and cost grows no faster than the job needs.
//!
//! Random requests are played at two sizes, and their work is counted in three ways that no clock affects: jobs looked
//! up, bytes allocated, and bytes stored.

use fastrand::Rng;

use super::*;
use crate::cluster::Cluster;
use crate::collections::LOOK_UPS;

const SMALL_SIZE: u32 = 600;
const GROWTH: u32 = 4;
const CONFIG: &str = r#"
    ended_job_seconds = 5
    node = [{ names = "n[1-2]", cpus = 8, memory_mb = 1000000 }]
    partition = [{ name = "main", default = true }]"#;

/// A cluster that checks nothing, since that would be counted too.
struct Bench {
    cluster: Cluster,
    rng: Rng,
    size: u32,
    stored_bytes: u64,
    most_records: usize,
    keys: u64,
}

impl Bench {
    fn round(&mut self) {
        let records = self.cluster.finish_round().0.records;
        self.most_records = self.most_records.max(records.len());
        let length = |record: &EventRecord| rmp_serde::to_vec_named(&record.event).unwrap().len() as u64;
        self.stored_bytes += records.iter().map(length).sum::<u64>();
    }

    fn settle(&mut self) {
        self.round();
        while self.cluster.has_backlog() {
            self.round();
        }
    }

    fn submit(&mut self, request: impl Into<JobRequest>, array_tasks: Option<IndexSet>) -> JobId {
        self.keys += 1;
        let submission = Submission {
            key: IdempotencyKey(self.keys),
            components: vec![request.into()],
            array_tasks,
            protocol: 0,
        };
        let id = self
            .cluster
            .submit(&caller(1), submission, Some(StoredScript::default()))
            .unwrap();
        self.settle();
        id
    }

    fn act(&mut self, jobs: Vec<JobRef>, action: Action) {
        let filter = Filter {
            jobs,
            ..Filter::default()
        };
        let mut rest = Some(ActionCursor::default());
        while let Some(cursor) = rest {
            rest = self.cluster.act_from(cursor, &caller(1), &filter, &action).1;
            self.round();
        }
        self.settle();
    }

    /// Ends one job at a time, until none runs.
    fn run_all(&mut self) {
        while let Some(id) = self.cluster.running_jobs().first().copied() {
            let job = self.cluster.jobs[&id].clone();
            self.cluster.advance(self.cluster.now.plus_ms(1));
            self.cluster.step_reported(
                job.nodes().next().unwrap(),
                job.step_key(StepId::Batch),
                StepReport::default(),
            );
            self.settle();
        }
    }

    /// Dense, stepped or scattered.
    fn some_indexes(&mut self) -> IndexSet {
        let stride = self.rng.u32(1..5);
        let is_scattered = self.rng.bool();
        let mut rng = self.rng.fork();
        (0..self.size)
            .map(|task| task * stride + if is_scattered { rng.u32(..stride) } else { 0 })
            .collect()
    }

    fn some_array(&mut self, settings: JobSettings) -> (JobId, IndexSet) {
        let tasks = self.some_indexes();
        let array = Some(ArrayRequest::over(&tasks, self.rng.bool().then_some(3)));
        (
            self.submit(JobSettings { array, ..settings }, Some(tasks.clone())),
            tasks,
        )
    }
}

fn held() -> JobSettings {
    JobSettings {
        hold: true,
        ..wants(1, 1, 10)
    }
}

fn depending(dependency_type: DependencyType, targets: impl Iterator<Item = DependencyTarget>) -> JobSettings {
    let conditions = targets.map(|target| Condition {
        on: Awaited::Job(dependency_type, target),
        verdict: ConditionState::Open,
    });
    JobSettings {
        dependency: Some(Dependency {
            any: false,
            conditions: conditions.collect(),
        }),
        ..wants(1, 1, 10)
    }
}

fn task_name(id: JobId, task: u32) -> JobRef {
    JobRef {
        tasks: Some(IndexSet::one(task)),
        ..id.into()
    }
}

fn an_array_is_cut_up(bench: &mut Bench) {
    let (array, tasks) = bench.some_array(held());
    let action = bench
        .rng
        .choice([Action::Cancel, Action::Release, Action::Change(vec![Change::Nice(1)])])
        .unwrap();
    bench.act(
        tasks.iter().step_by(2).map(|task| task_name(array, task)).collect(),
        action,
    );
    bench.act(vec![array.into()], Action::Release);
}

fn an_array_waits_for_many_jobs(bench: &mut Bench) {
    let targets = Vec::from_iter((0..bench.size).map(|_| bench.submit(held(), None)));
    let settings = depending(
        DependencyType::Succeeded,
        targets.iter().copied().map(DependencyTarget::Job),
    );
    let submit_line = format!("sbatch -d afterok:{targets:?}");
    let tasks = bench.some_indexes();
    bench.submit(
        JobRequest {
            submit_line,
            ..settings.into()
        },
        Some(tasks),
    );
    bench.act(targets.into_iter().map(Into::into).collect(), Action::Release);
}

fn jobs_wait_for_an_arrays_tasks(bench: &mut Bench) {
    let (array, tasks) = bench.some_array(held());
    let targets = || tasks.iter().map(|task| DependencyTarget::Task(array, task));
    bench.submit(depending(DependencyType::Ended, targets()), None);
    for target in targets() {
        bench.submit(
            depending(
                DependencyType::Succeeded,
                [target, DependencyTarget::Job(array)].into_iter(),
            ),
            None,
        );
    }
    bench.submit(
        depending(
            DependencyType::CounterpartSucceeded,
            [DependencyTarget::Job(array)].into_iter(),
        ),
        Some(tasks.clone()),
    );
    bench.act(vec![array.into()], Action::Release);
}

fn a_chain_is_cancelled_at_its_root(bench: &mut Bench) {
    let root = bench.submit(held(), None);
    let link = |last| JobSettings {
        cancel_if_hopeless: true,
        ..after(DependencyType::Succeeded, last)
    };
    (0..bench.size).fold(root, |last, _| bench.submit(link(last), None));
    bench.act(vec![root.into()], Action::Cancel);
}

/// Jobs looked up, bytes allocated, and bytes stored.
fn work_of(request: fn(&mut Bench), seed: u64, size: u32) -> [u64; 3] {
    let cluster = Rig::with(CONFIG).cluster;
    let mut bench = Bench {
        cluster,
        rng: Rng::with_seed(seed),
        size,
        stored_bytes: 0,
        most_records: 0,
        keys: 0,
    };
    let before = LOOK_UPS.get();
    let allocated = allocation_counter::measure(|| {
        request(&mut bench);
        bench.run_all();
    });
    assert!(bench.cluster.jobs.values().all(|job| job.has_ended()));
    assert!(bench.most_records < 3000, "a round made {} records", bench.most_records);
    [LOOK_UPS.get() - before, allocated.bytes_total, bench.stored_bytes]
}

#[test]
fn four_times_the_request_is_at_most_six_times_the_work() {
    let requests: [fn(&mut Bench); 4] = [
        an_array_is_cut_up,
        an_array_waits_for_many_jobs,
        jobs_wait_for_an_arrays_tasks,
        a_chain_is_cancelled_at_its_root,
    ];
    let first_seed: u64 = std::env::var("PROPTEST_RNG_SEED").map_or(0, |seed| seed.parse().unwrap());
    for (seed, request) in (first_seed..).zip([&requests[..], &requests[..3], &requests[..1], &requests[..1]].concat())
    {
        let [small, large] = [SMALL_SIZE, SMALL_SIZE * GROWTH].map(|size| work_of(request, seed, size));
        assert!(
            small.iter().zip(large).all(|(small, large)| large <= small * 6),
            "seed {seed}: {small:?}, then {large:?}"
        );
    }
}

#[test]
fn a_job_behind_thousands_of_shapes_starts_when_it_comes_and_when_room_does() {
    let cluster = Rig::with(CONFIG).cluster;
    let mut bench = Bench {
        cluster,
        rng: Rng::with_seed(0),
        size: 0,
        stored_bytes: 0,
        most_records: 0,
        keys: 0,
    };
    let [_, _, short] =
        [wants(1, 8, 100), wants(1, 6, 100), wants(1, 1, 100)].map(|request| bench.submit(request, None));
    let before = LOOK_UPS.get();
    for mb in 1..=5000 {
        let mut request = wants(1, 8, 100);
        request.shape.memory = Some(Memory::PerNode(mb));
        bench.keys += 1;
        let submission = Submission {
            key: IdempotencyKey(bench.keys),
            components: vec![request.into()],
            array_tasks: None,
            protocol: 0,
        };
        bench.cluster.submit(&caller(1), submission, None).unwrap();
    }
    bench.settle();
    assert!(LOOK_UPS.get() - before < 5000 * 50);

    let [first, second] = [(); 2].map(|()| bench.submit(wants(1, 1, 10), None));
    let is_running = |bench: &Bench, id| bench.cluster.jobs[&id].is_running();
    assert!(is_running(&bench, first) && !is_running(&bench, second));
    let script = bench.cluster.jobs[&short].step_key(StepId::Batch);
    bench.cluster.step_reported("n2", script, StepReport::default());
    bench.settle();
    assert!(is_running(&bench, second));
}
