//! Many clients that list the whole cluster over and over.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::record::Filler;
use crate::workload::Size;
use crate::{Head, print};

const EVERY: Duration = Duration::from_secs(5);
const TIMES: u32 = 4;

/// The processor time that a process's threads of this name have had.
fn busy(pid: u32, name: &str) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let time = |thread: fs::DirEntry| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        let nanoseconds = read("schedstat")?.split(' ').next()?.parse().ok()?;
        (read("comm")?.trim() == name).then(|| Duration::from_nanos(nanoseconds))
    };
    threads.filter_map(time).sum()
}

pub(crate) fn run(size: Size) {
    let (clients, jobs, cluster) = (20 * size.0, 10_000, Size(1));
    println!(
        "{clients} clients list {jobs} jobs and {} nodes every {EVERY:?}",
        cluster.nodes()
    );
    let mut head = Head::new(&cluster.config());
    Filler::queue(&head.file(), cluster, jobs);
    head.start();
    let pid = head.server.as_ref().unwrap().id();
    let threads = [
        ("engine", "the engine"),
        ("muster", "the thread that serves connections"),
    ];
    let before = threads.map(|(name, _)| busy(pid, name));
    let began = Instant::now();
    let poll = |client: u32| {
        for time in 0..TIMES {
            std::thread::sleep((EVERY * time + EVERY * client / clients).saturating_sub(began.elapsed()));
            // A change, so that no two listings can share a snapshot for long.
            for line in ["sbatch -Q --hold --wrap true", "squeue", "sinfo"]
                .iter()
                .skip(usize::from(!client.is_multiple_of(10)))
            {
                assert!(head.command(line).stdout(Stdio::null()).status().unwrap().success());
            }
        }
    };
    std::thread::scope(|scope| {
        for client in 0..clients {
            scope.spawn(move || poll(client));
        }
    });
    let took = began.elapsed();
    for ((name, what), before) in threads.into_iter().zip(before) {
        let spent = busy(pid, name) - before;
        let share = 100.0 * spent.as_secs_f64() / (EVERY * TIMES).as_secs_f64();
        print(
            what,
            spent,
            &format!("{share:.1}% of {:?}; the clients took {took:.1?}", EVERY * TIMES),
        );
    }
}
