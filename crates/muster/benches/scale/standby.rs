//! A standby takes over from a leader that has been killed. This needs PostgreSQL.

use std::time::{Duration, Instant};

use muster_model::StoreLocation;
use muster_store::scratch::ScratchPostgres;

use crate::record::Filler;
use crate::workload::Size;
use crate::{Head, print};

pub(crate) fn run(size: Size) {
    let (jobs, cluster) = (size.jobs() / 10, Size(1));
    println!("a standby, with {jobs} waiting jobs");
    let database = ScratchPostgres::new().unwrap();
    Filler::queue(&StoreLocation::Postgres(database.url()), cluster, jobs);
    let config = format!("store = {:?}\n{}", database.url(), cluster.config());
    let [mut leader, mut standby] = [(); 2].map(|()| Head::new(&config));
    let question = format!("squeue -h -j {jobs}");
    for head in [&mut leader, &mut standby] {
        head.start();
        assert_eq!(head.run(&question).lines().count(), 1);
    }
    // A real standby has been there for longer than it takes to read the queue.
    std::thread::sleep(Duration::from_secs(3));
    leader.kill();
    let began = Instant::now();
    assert_eq!(standby.run(&question).lines().count(), 1);
    print("from the leader's death until squeue answers", began.elapsed(), "");
}
