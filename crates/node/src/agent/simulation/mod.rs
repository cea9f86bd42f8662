//! The real scheduler, store and [`Ledger`], in a world of simulated hosts, processes and connections that fail.
//!
//! A seed decides everything. `SEEDS=17..18 cargo test -p muster-node simulation` plays one again.

mod disk;
mod host;
mod invariants;
mod server;
mod users;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use muster_core::AdoptableStep;
use muster_model::*;

use self::disk::Disk;
use self::host::{Host, Supervisor};
use self::server::Leader;
use self::users::Submitted;
use super::hosting::JobAttempt;
use super::ledger::{Ledger, SupervisorExit};

const SEEDS: std::ops::Range<u64> = 0..250;
const MOVES: usize = 500;
/// Servers die at random, so a standby that takes over may be this far behind, or not have looked at all.
const MAX_STANDBY_LAG_MOVES: usize = 20;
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
    has_hooks: bool,
    disk: Disk,
    backup: Option<Disk>,
    epoch: u64,
    leader: Option<Leader>,
    hosts: Vec<Host>,
    connections: Vec<Connection>,
    submissions: Vec<Submitted>,
    /// The jobs that someone has tried to cancel or requeue, or that have been preempted.
    disturbed: BTreeSet<JobId>,
    disturbed_by_restore: BTreeSet<JobId>,
    held_in_backup: BTreeSet<JobId>,
    /// The scripts that were running at the last restore.
    must_survive: BTreeSet<StepKey>,
    /// Whatever has been restored since.
    keys_of_ids: BTreeMap<JobId, IdempotencyKey>,
    scripts_run: BTreeSet<StepKey>,
    /// By the steps' keys and the hosts.
    parts_run: BTreeSet<(StepKey, IdempotencyKey, usize)>,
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
    Hello(Box<(NodeRegistration, Inventory)>),
    Ended(StepKey, Box<StepReport>),
    EpilogEnded(JobAttempt, Option<String>),
}

/// Shows only its name in the story.
#[derive(Clone)]
struct Quiet(Box<AdoptableStep>);

impl std::fmt::Debug for Quiet {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.0.job.step_key(self.0.step.id))
    }
}

#[derive(Clone, Debug)]
enum Down {
    Welcome,
    /// With the steps that the server had given up on that host when it gave the order.
    Launch(Quiet, Vec<StepKey>),
    Epilog(JobAttempt),
    Vacate(JobAttempt),
    Control(StepKey, Control),
    Forget(StepKey),
}

/// What each job's script exits with.
fn exit_of(job: JobId) -> Exit {
    Exit::Code((job.0 % 3) as u8)
}

impl World {
    fn new(seed: u64, is_harsh: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            has_hooks: rng.bool(),
            rng,
            now: Timestamp(0),
            is_harsh,
            is_calm: false,
            disk: Disk::new(),
            backup: None,
            epoch: 0,
            leader: None,
            hosts: (1..=3).map(|number| Host::new(format!("n{number}"))).collect(),
            connections: Vec::new(),
            submissions: Vec::new(),
            disturbed: BTreeSet::new(),
            disturbed_by_restore: BTreeSet::new(),
            held_in_backup: BTreeSet::new(),
            must_survive: BTreeSet::new(),
            keys_of_ids: BTreeMap::new(),
            scripts_run: BTreeSet::new(),
            parts_run: BTreeSet::new(),
            story: Vec::new(),
        }
    }

    fn note(&mut self, what: std::fmt::Arguments) {
        self.story.push(format!("{:>7} {what}", self.now.0));
    }

    fn fails(&mut self, one_in: u32) -> bool {
        !self.is_calm && self.rng.u32(..one_in) == 0
    }

    fn play(&mut self) {
        for number in 0..MOVES {
            if number % MAX_STANDBY_LAG_MOVES == 0 {
                self.disk.follow(self.ended_since());
            }
            self.make_a_move();
            self.check();
        }
        self.is_calm = true;
        for _ in 0..1000 {
            if self.is_at_rest() {
                return self.check_at_rest();
            }
            self.let_everything_move();
            self.check();
        }
        panic!("it never comes to rest:\n{}", self.describe_live_jobs());
    }

    fn make_a_move(&mut self) {
        let host = self.rng.usize(..self.hosts.len());
        let count = self.connections.len();
        let connection = self.rng.usize(count.saturating_sub(8)..=count);
        self.now = self.now.plus_ms(1);
        match self.rng.u32(..500) {
            0..16 => self.submit_new(),
            16..24 => self.submit_again(),
            24..29 => self.disturb_a_job(),
            29..35 => self.update_a_job(),
            35..41 => self.see_to_a_held_job(),
            41..55 => self.start_a_step(),
            55..145 => {
                if let Some(connection) = self.hosts[host].connection {
                    self.hear(connection);
                }
            }
            145..165 => self.hear(connection),
            165..305 => self.obey(host),
            305..365 => self.run_a_process(host),
            365..415 => self.keep_agent_up(host),
            415..445 => self.start_server(),
            445..449 => self.drop_session(host),
            449..453 => self.abandon_connection(host),
            453..457 => self.kill_agent(host),
            457..459 => self.kill_server(),
            459..462 => self.hosts[host].is_sick = true,
            462..470 => self.heal(host),
            470..480 => self.resume_a_node(host),
            480..483 => self.back_up(),
            483..485 => self.restore(),
            485..488 if self.is_harsh => self.kill_a_supervisor(host),
            488..490 if self.is_harsh => self.reboot(host),
            _ => self.let_time_pass(),
        }
    }

    fn let_time_pass(&mut self) {
        self.now = self.now.plus_seconds(self.rng.i64(0..NODE_TIMEOUT_SECONDS));
        let is_too_old = |at: Timestamp| at.plus_seconds(LONGEST_DELAY_SECONDS) < self.now;
        for old in self
            .connections
            .iter_mut()
            .filter(|old| old.abandoned.is_some_and(is_too_old))
        {
            old.up.clear();
        }
        self.round(|_, _| ());
    }

    fn let_everything_move(&mut self) {
        self.start_server();
        self.submit_again();
        self.see_to_a_held_job();
        for host in 0..self.hosts.len() {
            self.heal(host);
            self.resume_a_node(host);
            self.now = self.now.plus_ms(1);
            self.keep_agent_up(host);
            if let Some(connection) = self.hosts[host].connection {
                self.hear(connection);
            }
            self.obey(host);
            self.run_a_process(host);
        }
    }
}

/// Fails too if so little happens that few attempts end in the `expected` state.
fn play_seeds(is_harsh: bool, expected: JobState) {
    let named = std::env::var("SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut seen = 0;
    for seed in named.clone().unwrap_or(SEEDS) {
        let mut world = World::new(seed, is_harsh);
        let played = catch_unwind(AssertUnwindSafe(|| world.play()));
        assert!(
            played.is_ok(),
            "{}\nto play it again: SEEDS={seed}..{}",
            world.story.join("\n"),
            seed + 1
        );
        seen += world
            .disk
            .attempts()
            .filter(|attempt| attempt.job.state() == expected)
            .count() as u64;
    }
    assert!(named.is_some() || seen > SEEDS.end / 2, "only {seen} are {expected:?}");
}

#[test]
fn no_job_is_harmed_when_daemons_and_connections_fail() {
    play_seeds(false, JobState::Completed);
}

#[test]
fn no_job_is_lost_or_doubled_when_hosts_fail_too() {
    play_seeds(true, JobState::NodeFail);
}
