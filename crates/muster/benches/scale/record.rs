//! A server on a store that the core has filled.

use std::iter::repeat_n;
use std::process::Stdio;
use std::time::{Instant, SystemTime};

use muster_core::{Cluster, Effect};
use muster_model::{PartitionState, StepReport, StoreLocation, Timestamp};
use muster_slurm::values::dates;
use muster_store::{Commit, Store};

use crate::workload::{Size, resident_bytes, script, set_partition, submission, user};
use crate::{Head, print};

const JOBS_PER_ROUND: u32 = 1000;
const DAY_SECONDS: i64 = 86_400;
const SBATCH: &str = "sbatch --hold --wrap true";

pub(crate) struct Filler {
    size: Size,
    cluster: Cluster,
    store: Store,
    random: fastrand::Rng,
}

impl Filler {
    fn new(location: &StoreLocation, size: Size, from: Timestamp) -> Self {
        let mut store = Store::open(location).unwrap();
        store.take_lead(store.lease().unwrap(), from).unwrap();
        Self {
            size,
            cluster: size.cluster(from),
            store,
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// Leaves so many jobs waiting in a store.
    pub(crate) fn queue(location: &StoreLocation, size: Size, jobs: u32) {
        let mut filler = Self::new(location, size, SystemTime::now().into());
        set_partition(&mut filler.cluster, PartitionState::Down);
        for _ in 0..jobs / JOBS_PER_ROUND {
            filler.round();
        }
    }

    /// Submits a round's jobs, and returns all that then follows.
    fn round(&mut self) -> Vec<Effect> {
        for _ in 0..JOBS_PER_ROUND {
            let uid = self.random.u32(1..=self.size.users());
            self.cluster
                .submit(&user(uid), submission(uid, &mut self.random, false), script(uid))
                .unwrap();
        }
        let mut commit = Commit::default();
        let mut effects = Vec::new();
        while self.cluster.has_changed() || self.cluster.has_backlog() {
            let (changes, more) = self.cluster.finish_round();
            commit.changes.records.extend(changes.records);
            commit.changes.facts.extend(changes.facts);
            effects.extend(more);
        }
        self.store.commit(&commit).unwrap();
        self.store.fold_changed_pages().unwrap();
        effects
    }
}

pub(crate) fn restart(size: Size) {
    println!("{} nodes, {} waiting jobs", size.nodes(), size.jobs());
    let mut head = Head::new(&size.config());
    Filler::queue(&head.file(), size, size.jobs());

    let began = Instant::now();
    let question = format!("squeue -h -j {}", size.jobs());
    head.start();
    assert_eq!(head.run(&question).lines().count(), 1);
    let took = began.elapsed();
    let bytes = resident_bytes(&head.server.as_ref().unwrap().id().to_string());
    print(
        "from the start until squeue -j answers",
        took,
        &format!("the server has {} MB", bytes >> 20),
    );
    head.time("squeue -j, while all are reviewed", repeat_n(question, 21));
    head.time(
        "squeue of one user's jobs",
        (1..=11).map(|uid| format!("squeue -h -u {uid}")),
    );
    head.time("squeue of all", ["squeue -h".into()]);
    head.time(
        "sbatch of an array of 1,000,000",
        repeat_n(format!("{SBATCH} --array=1-1000000"), 21),
    );
}

/// A year's jobs, each of which runs for a round.
pub(crate) fn history(size: Size) {
    let jobs = 5 * size.jobs();
    let now = Timestamp::from(SystemTime::now());
    println!("{jobs} jobs of history, from {} users", size.users());
    let mut head = Head::new(&size.config());
    let rounds = i64::from(jobs / JOBS_PER_ROUND);
    let mut filler = Filler::new(&head.file(), size, now.plus_seconds(-366 * DAY_SECONDS));
    for _ in 0..rounds {
        for effect in filler.round() {
            if let Effect::Launch { job, step, .. } = effect {
                filler
                    .cluster
                    .step_reported(&job.allocations()[0].node, job.step_key(step), StepReport::default());
            }
        }
        filler
            .cluster
            .advance(filler.cluster.now().plus_seconds(365 * DAY_SECONDS / rounds));
    }
    drop(filler);

    let began = Instant::now();
    let mut random = fastrand::Rng::with_seed(2);
    head.start();
    print(
        "the server's start",
        began.elapsed(),
        &format!(
            "the store has {} bytes for each job",
            head.path("muster.db").metadata().unwrap().len() / u64::from(jobs)
        ),
    );
    head.time(
        "sacct of one job",
        (0..21).map(|_| format!("sacct -n -j {}", random.u32(1..=jobs))),
    );
    let one_day = |_| {
        let uid = random.u32(1..=size.users());
        let from = now.plus_seconds(-random.i64(2..365) * DAY_SECONDS);
        format!(
            "sacct -n -u {uid} -S {} -E {}",
            dates::iso(from),
            dates::iso(from.plus_seconds(DAY_SECONDS))
        )
    };
    head.time("sacct of one user's day", (0..21).map(one_day));
    head.time("sbatch", repeat_n(SBATCH.into(), 201));
    let mut query = head
        .command("sacct -a -S 2000-01-01")
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    head.time("sbatch, during an sacct of everything", repeat_n(SBATCH.into(), 501));
    assert_eq!(query.try_wait().unwrap(), None, "the query lasted as long");
    query.kill().and_then(|()| query.wait()).unwrap();
}
