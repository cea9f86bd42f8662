//! The real scheduler and the real [`Ledger`], in a world of simulated disks, processes and connections that fail.
//!
//! A seed decides everything. `SEEDS=17..18 cargo test -p muster-node simulation` plays one again.

mod host;
mod promises;
mod server;

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use muster_model::*;

use self::host::Host;
use self::server::{Disk, Leader};
use super::ledger::{Ledger, Remains};

const SEEDS: std::ops::Range<u64> = 0..1500;
const MOVES: usize = 350;
const NODE_TIMEOUT_SECONDS: i64 = 30;
/// What is still on its way after this long never arrives.
const LONGEST_DELAY_SECONDS: i64 = 20;

struct World {
    rng: Rng,
    now: Timestamp,
    /// Hosts and supervisors die too, and nodes are given up. Otherwise only daemons and connections fail.
    is_harsh: bool,
    /// Nothing fails any more.
    is_calm: bool,
    disk: Disk,
    leader: Option<Leader>,
    hosts: Vec<Host>,
    connections: Vec<Connection>,
    /// Each with its id, once its client has heard it.
    submissions: Vec<(Submission, Option<JobId>)>,
    /// The jobs that someone has tried to cancel or requeue.
    disturbed: Vec<JobId>,
    /// How often each step has been started on each host.
    starts: BTreeMap<(StepKey, usize), u32>,
    story: Vec<String>,
}

/// It keeps its order, as a stream does, but either end can give it up without the other knowing.
struct Connection {
    host: usize,
    epoch: u64,
    up: VecDeque<Up>,
    down: VecDeque<Down>,
    abandoned: Option<Timestamp>,
}

#[derive(Clone, Debug)]
enum Up {
    Hello(Box<(Contact, Inventory)>),
    Ended(StepKey, Box<Report>),
}

#[derive(Clone, Debug)]
enum Down {
    Welcome,
    /// With the steps that the server had given up on that host when it gave the order.
    Launch(StepKey, Vec<StepKey>),
    Control(StepKey, Control),
    Forget(StepKey),
}

/// What each job's script exits with.
fn exit_of(job: JobId) -> Exit {
    Exit::Code((job.0 % 3) as u8)
}

impl World {
    fn new(seed: u64, is_harsh: bool) -> Self {
        let (disk, leader, connections, submissions, disturbed, starts, story) = Default::default();
        let (rng, now) = (Rng::with_seed(seed), Timestamp(0));
        let hosts = (1..=3).map(|number| Host::new(format!("n{number}"))).collect();
        Self {
            rng,
            now,
            is_harsh,
            is_calm: false,
            disk,
            leader,
            hosts,
            connections,
            submissions,
            disturbed,
            starts,
            story,
        }
    }

    fn note(&mut self, what: std::fmt::Arguments) {
        self.story.push(format!("{:>7} {what}", self.now.0));
    }

    fn fails(&mut self, one_in: u32) -> bool {
        !self.is_calm && self.rng.u32(..one_in) == 0
    }

    fn play(&mut self) {
        for _ in 0..MOVES {
            self.make_a_move();
            self.check();
        }
        self.is_calm = true;
        for _ in 0..300 {
            if self.is_at_rest() {
                return self.check_at_rest();
            }
            self.let_everything_move();
            self.check();
        }
        panic!("it never comes to rest");
    }

    fn make_a_move(&mut self) {
        let (host, count) = (self.rng.usize(..self.hosts.len()), self.connections.len());
        let connection = self.rng.usize(count.saturating_sub(8)..=count);
        self.now = self.now.plus_ms(1);
        match self.rng.u32(..200) {
            0..8 => self.submit_new(),
            8..12 => self.submit_again(),
            12..15 => self.disturb_a_job(),
            15..22 => self.start_a_step(),
            22..52 => self.hosts[host].connection.into_iter().for_each(|own| self.hear(own)),
            52..66 => self.hear(connection),
            66..112 => self.obey(host),
            112..140 => self.run_a_process(host),
            140..164 => self.keep_agent_up(host),
            164..180 => self.start_server(),
            180..184 => self.drop_session(host),
            184..188 => self.abandon_connection(host),
            188..191 => self.kill_agent(host),
            191..192 => self.kill_server(),
            192..194 if self.is_harsh => self.kill_a_supervisor(host),
            194..195 if self.is_harsh => self.reboot(host),
            _ => self.let_time_pass(),
        }
    }

    fn let_time_pass(&mut self) {
        self.now = self.now.plus_seconds(self.rng.i64(0..NODE_TIMEOUT_SECONDS));
        let is_too_old = |at: Timestamp| at.plus_seconds(LONGEST_DELAY_SECONDS) < self.now;
        self.connections.iter_mut().filter(|old| old.abandoned.is_some_and(is_too_old)).for_each(|old| old.up.clear());
        self.round(|_| ());
    }

    fn let_everything_move(&mut self) {
        self.start_server();
        self.submit_again();
        for host in 0..self.hosts.len() {
            self.now = self.now.plus_ms(1);
            self.keep_agent_up(host);
            self.hosts[host].connection.into_iter().for_each(|own| self.hear(own));
            self.obey(host);
            self.run_a_process(host);
        }
    }
}

/// Fails too if so little happens that few attempts end in the `expected` state.
fn play_seeds(is_harsh: bool, expected: State) {
    let named = std::env::var("SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut seen = 0;
    for seed in named.clone().unwrap_or(SEEDS) {
        let mut world = World::new(seed, is_harsh);
        let played = catch_unwind(AssertUnwindSafe(|| world.play()));
        assert!(played.is_ok(), "{}\nto play it again: SEEDS={seed}..{}", world.story.join("\n"), seed + 1);
        seen += world.disk.attempts().filter(|attempt| attempt.job.state() == expected).count() as u64;
    }
    assert!(named.is_some() || seen > SEEDS.end, "only {seen} are {expected:?}");
}

#[test]
fn no_job_is_harmed_when_daemons_and_connections_fail() {
    play_seeds(false, State::Completed);
}

#[test]
fn no_job_is_lost_or_doubled_when_hosts_fail_too() {
    play_seeds(true, State::NodeFail);
}
