//! The core alone under a deep queue, at a tenth of the size and then in full. Its clock is the real one.
//!
//! usage: cargo bench --bench queue [-- THOUSANDS_OF_NODES...]

mod workload;

use std::time::{Duration, Instant};

use muster_core::{Cluster, Effect};
use muster_model::{
    Action, ActionCursor, ActionResult, Filter, IndexSet, JobId, JobState, PartitionState, StepKey, StepReport,
    Timestamp,
};
use workload::{Size, resident_bytes, root, script, set_partition, submission, user};

const SUBMISSIONS_PER_ROUND: usize = 250;
/// For how long a server takes events into one round.
const MAX_ROUND: Duration = Duration::from_millis(10);

struct Bench {
    size: Size,
    cluster: Cluster,
    random: fastrand::Rng,
    began: Instant,
    /// The scripts that are running, and where.
    running: Vec<(StepKey, String)>,
    starts: u32,
    /// Spent in rounds since the last figure was printed, in all and in the longest.
    spent: (Duration, Duration),
    /// The part of that in which it was choosing and starting jobs.
    scheduling: Duration,
}

impl Bench {
    fn new(size: Size) -> Self {
        let cluster = size.cluster(Timestamp(0));
        let random = fastrand::Rng::with_seed(1);
        let mut bench = Self {
            size,
            cluster,
            random,
            began: Instant::now(),
            running: Vec::new(),
            starts: 0,
            spent: Default::default(),
            scheduling: Duration::ZERO,
        };
        bench.set_partition(PartitionState::Down);
        bench.spent = Default::default();
        bench
    }

    fn round<T>(&mut self, commands: impl FnOnce(&mut Cluster) -> T) -> T {
        let began = Instant::now();
        self.cluster.advance(Timestamp(self.began.elapsed().as_millis() as i64));
        let result = commands(&mut self.cluster);
        let commanded = Instant::now();
        let (_, effects) = self.cluster.finish_round();
        self.scheduling += commanded.elapsed();
        for effect in effects {
            if let Effect::Launch { job, step, .. } = effect {
                self.running
                    .push((job.step_key(step), job.allocations()[0].node.to_string()));
                self.starts += 1;
            }
        }
        self.spent = (self.spent.0 + began.elapsed(), self.spent.1.max(began.elapsed()));
        result
    }

    fn work_off_backlog(&mut self) {
        while self.cluster.has_backlog() {
            self.round(|_| ());
        }
    }

    fn set_partition(&mut self, state: PartitionState) {
        self.round(|cluster| set_partition(cluster, state));
        self.work_off_backlog();
    }

    fn submit(&mut self, jobs: u32, is_unique: bool) {
        let before = resident_bytes("self");
        for _ in 0..jobs as usize / SUBMISSIONS_PER_ROUND {
            let uids = Vec::from_iter((0..SUBMISSIONS_PER_ROUND).map(|_| self.random.u32(1..=self.size.users())));
            let batch = Vec::from_iter(
                uids.into_iter()
                    .map(|uid| (user(uid), submission(uid, &mut self.random, is_unique))),
            );
            self.round(|cluster| {
                for (caller, submission) in batch {
                    cluster
                        .submit(&caller, submission, script(caller.identity.uid))
                        .unwrap();
                }
            });
        }
        let bytes = resident_bytes("self").saturating_sub(before) / u64::from(jobs);
        self.print(
            &format!(
                "submit {} jobs, {bytes} bytes each",
                if is_unique { "unique" } else { "swept" }
            ),
            jobs,
        );
    }

    /// Ends running jobs at random, and so starts others, until `starts` have.
    fn churn(&mut self, starts: u32) {
        while self.starts < starts {
            let mut running = std::mem::take(&mut self.running);
            let mut random = self.random.fork();
            self.round(|cluster| {
                let began = Instant::now();
                while began.elapsed() < MAX_ROUND && !running.is_empty() {
                    let (step, node) = running.swap_remove(random.usize(..running.len()));
                    cluster.step_reported(&node, step, StepReport::default());
                }
            });
            running.append(&mut self.running);
            self.running = running;
            self.work_off_backlog();
        }
    }

    fn print(&mut self, what: &str, count: u32) {
        let (all, longest) = std::mem::take(&mut self.spent);
        let rate = f64::from(count) / all.as_secs_f64();
        println!("  {what:<48} {count:>8} {rate:>10.0} a second, longest round {longest:>8.1?}");
    }

    fn print_starts(&mut self, what: &str) {
        let used: u32 = self.cluster.view().nodes.iter().map(|node| node.used_cpus).sum();
        let starts = std::mem::take(&mut self.starts);
        self.print(
            &format!("{what}, {}% of cores in use", used * 100 / (self.size.nodes() * 128)),
            starts,
        );
    }

    fn run(&mut self) {
        println!(
            "{} nodes, {} jobs, {} users",
            self.size.nodes(),
            self.size.jobs(),
            self.size.users()
        );
        self.submit(self.size.jobs(), false);
        self.submit(self.size.jobs() / 10, true);

        let mut array = submission(1, &mut self.random, false);
        array.array_tasks = Some(IndexSet::below(1_000_000));
        array.components[0].hold = true;
        self.round(|cluster| cluster.submit(&user(1), array, script(1)))
            .unwrap();
        self.print("submit an array of 1,000,000", 1);

        self.set_partition(PartitionState::Up);
        self.print_starts("review all, and fill");
        self.scheduling = Duration::ZERO;
        self.churn(self.size.jobs() / 4);
        let rate = f64::from(self.starts) / self.scheduling.as_secs_f64();
        self.print_starts("start as others end");
        println!("  {:<57} {rate:>10.0} a second", "the starts alone");

        let copy = self.round(|cluster| cluster.clone());
        self.print("copy for a forecast", 1);
        self.churn(self.size.jobs() / 100);
        // As the server does.
        std::thread::spawn(|| drop(copy));
        self.churn(self.size.jobs() / 50);
        self.print_starts("go on beside the copy");

        let mut listed = 0;
        let mut rest = Some(JobId(0));
        while let Some(from) = rest {
            let slice = self.round(|cluster| cluster.jobs_from(from, &Filter::default()));
            listed += slice.0.len() as u32;
            rest = slice.1;
        }
        self.print("list all", listed);

        let waiting = Filter {
            states: vec![JobState::Pending],
            ..Filter::default()
        };
        let mut acted = ActionResult::default();
        let mut rest = Some(ActionCursor::default());
        while let Some(cursor) = rest {
            let more;
            (more, rest) = self.round(|cluster| cluster.act_from(cursor, &root(), &waiting, &Action::Cancel));
            acted.append(more);
        }
        self.print("cancel all that wait", acted.done.len() as u32);
        println!("  the process has {} MB", resident_bytes("self") >> 20);
    }
}

fn main() {
    // All are kept, since memory that one had freed would hide what the next takes.
    let named = Vec::from_iter(std::env::args().filter_map(|word| word.parse().ok()));
    let sizes = if named.is_empty() { vec![1, 10] } else { named };
    let mut benches = Vec::from_iter(sizes.into_iter().map(Size).map(Bench::new));
    benches.iter_mut().for_each(Bench::run);
    std::mem::forget(benches);
}
