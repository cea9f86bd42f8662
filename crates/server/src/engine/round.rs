//! The engine's thread, which runs one round after another.
//!
//! A round has five stages:
//!
//! 1. Run the tasks that have queued up, taking users in turn, until the round's budget of work is spent.
//! 2. Let the cluster schedule, and collect its events and effects.
//! 3. Commit all the events in one transaction.
//! 4. Carry out the effects: messages to agents, and mail.
//! 5. Send the tasks' replies.
//!
//! The invariant is *commit before effect*: nothing outside the engine learns of a change that a crash could undo. It
//! follows that a panic before the commit costs only this round, since the engine reloads the cluster from the store. A
//! panic after the commit costs only the effect that met it. A leader checks its lease between stages 3 and 4, so one
//! that has been replaced sends nothing.
//!
//! [`unsaved`](super::unsaved) has what happens when the commit fails.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use muster_core::{Cluster, Effect, ServerHosts};
use muster_model::{
    Config, Event, EventRecord, Identity, JobId, Principal, Refusal, Script, StepId, StepKey, StepReport, StoredScript,
    Submission, Timestamp,
};
use muster_store::{Commit, Follower, Store};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};

use super::counters::Counters;
use super::dispatch::{AgentSession, ProgramOrder};
use super::fair_queue::FairQueue;
use super::mail::Mailer;
use super::snapshot::Snapshot;
use super::unsaved::Unsaved;
use super::{CommitOutcome, Progress, Reply, Status, Task};
use crate::storage::keys::{Keys, SharedKeys};
use crate::storage::lease::LeaderLease;
use crate::storage::now;

/// Bounds how long the first task of a round waits for its reply.
const MAX_ROUND: Duration = Duration::from_millis(10);
/// After a round is undone the engine starts nothing of its own for this long, so that questions get their answers.
const REST: Duration = Duration::from_secs(2);
/// The date has been set if it has moved by this much more, or less, than time has.
const CLOCK_STEP: Duration = Duration::from_secs(2);

pub(crate) struct EngineState {
    pub cluster: Cluster,
    pub store: Store,
    /// What the next commit will have beside this round's changes to the cluster.
    pub commit: Commit,
    pub sessions: HashMap<String, AgentSession>,
    pub keys: SharedKeys,
    pub mailer: Mailer,
    pub(super) to_programs: UnboundedSender<ProgramOrder>,
    /// The other end, until the task that runs the programs takes it.
    pub program_orders: Option<UnboundedReceiver<ProgramOrder>>,
    pub counters: Counters,
    /// The last that was launched, which an array's next task will want.
    pub last_script: Option<(Arc<StoredScript>, Script)>,
    /// How many rounds have changed anything.
    pub commits: u64,
    /// Steps that were never sent to their nodes, to be reported in the next round.
    pub failed_launches: Vec<(String, StepKey, StepReport)>,
    /// Carries out one effect.
    pub(super) dispatch: fn(&mut Self, &Effect) -> anyhow::Result<()>,
    /// Submitted in this round.
    pub(super) new_jobs: Vec<JobId>,
    pub(super) unsaved: Option<Unsaved>,
    /// Woken by the next event of a job, or of any job in its family.
    waiters: HashMap<JobId, Vec<oneshot::Sender<()>>>,
    pub(super) snapshot: Option<Snapshot>,
    lease: LeaderLease,
    /// This server's host and user.
    identity: Identity,
    rests_until: Instant,
    /// Both clocks, as they were at the last round.
    clocks: (Timestamp, Instant),
    is_closing: bool,
}

/// Jobs that ended before this are left to the store.
pub(crate) fn ended_since(config: &Config) -> Timestamp {
    now().plus_seconds(-i64::from(config.ended_job_seconds))
}

fn recover(config: Config, store: &Store, follower: Follower) -> muster_store::Result<Cluster> {
    let snapshot = store.snapshot_from(follower, ended_since(&config))?;
    Ok(Cluster::new(config, snapshot, now()))
}

impl EngineState {
    pub(crate) fn new(
        config: Config,
        identity: Identity,
        store: Store,
        follower: Follower,
        keys: SharedKeys,
        lease: LeaderLease,
    ) -> anyhow::Result<Self> {
        let (to_programs, program_orders) = unbounded_channel();
        let mut state = Self {
            to_programs,
            program_orders: Some(program_orders),
            mailer: Mailer::new(&config),
            cluster: recover(config, &store, follower)?,
            store,
            commit: Commit::default(),
            sessions: HashMap::new(),
            keys,
            counters: Counters::default(),
            last_script: None,
            commits: 0,
            failed_launches: Vec::new(),
            dispatch: Self::dispatch,
            new_jobs: Vec::new(),
            unsaved: None,
            waiters: HashMap::new(),
            snapshot: None,
            lease,
            identity: identity.clone(),
            rests_until: Instant::now(),
            clocks: (now(), Instant::now()),
            is_closing: false,
        };
        state.cluster.note_configuration(&Principal {
            identity,
            ..Principal::default()
        });
        state.note_server_hosts();
        Ok(state)
    }

    /// Standbys come and go, so this is also called whenever a node joins.
    pub(crate) fn note_server_hosts(&mut self) {
        let standbys = self.lease.servers();
        let hosts = standbys.iter().filter_map(|address| Some(address.rsplit_once(':')?.0));
        let names = hosts
            .flat_map(|host| [host, host.split('.').next().unwrap_or(host)])
            .chain([&*self.identity.host]);
        self.cluster.set_server_hosts(ServerHosts {
            names: names.map(Into::into).collect(),
            uid: self.identity.uid,
        });
    }

    /// A new job is taken back if its round cannot be saved.
    pub(crate) fn submit(
        &mut self,
        caller: &Principal,
        submission: Submission,
        script: Option<StoredScript>,
    ) -> Result<JobId, Refusal> {
        let last_job = self.cluster.last_job();
        let id = self.cluster.submit(caller, submission, script)?;
        if id > last_job {
            self.new_jobs.push(id);
        }
        Ok(id)
    }

    pub(super) fn status(&self) -> Status {
        Status {
            can_save: self.unsaved.is_none(),
            knows_its_jobs: self.cluster.awaits_nodes_until().is_none(),
        }
    }

    pub(super) fn close(&mut self) {
        self.is_closing = true;
    }

    pub(super) fn check_or_wait<T>(
        &mut self,
        check: &impl Fn(&mut Self) -> Result<Progress<T>, Refusal>,
        wake: oneshot::Sender<()>,
    ) -> Result<Option<T>, Refusal> {
        match check(self)? {
            Progress::Done(answer) => Ok(Some(answer)),
            Progress::WaitFor(job) => {
                let waiters = self.waiters.entry(job).or_default();
                waiters.retain(|waiter| !waiter.is_closed());
                waiters.push(wake);
                Ok(None)
            }
        }
    }

    pub(super) fn run(
        &mut self,
        queued: &Receiver<(Option<u32>, Task)>,
        status: &watch::Sender<Status>,
        turns: &mut FairQueue<Task>,
        replies: &mut Vec<Reply>,
    ) -> anyhow::Result<()> {
        let mut pause = Duration::ZERO;
        while !self.is_closing {
            match queued.recv_timeout(if turns.is_empty() { pause } else { Duration::ZERO }) {
                Ok(task) => turns.push(task),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            let tasks = std::iter::from_fn(|| {
                for task in queued.try_iter() {
                    turns.push(task);
                }
                turns.pop()
            });
            let verdict = self.round(tasks, replies)?;
            status.send_if_modified(|old| std::mem::replace(old, self.status()) != *old);
            for reply in replies.drain(..) {
                reply(&verdict);
            }
            pause = match (verdict, &self.unsaved) {
                (CommitOutcome::Undone, _) => REST,
                _ if !self.failed_launches.is_empty() || self.cluster.has_changed() => Duration::ZERO,
                (_, Some(unsaved)) => unsaved.time_to_retry(),
                (_, None) => self
                    .cluster
                    .next_alarm()
                    .map_or(Duration::MAX, |alarm| alarm.since(now())),
            };
        }
        self.store
            .checkpoint()
            .context("cannot move the write-ahead log into the database")
    }

    /// An error ends the lead.
    fn round(&mut self, tasks: impl Iterator<Item = Task>, replies: &mut Vec<Reply>) -> anyhow::Result<CommitOutcome> {
        let began = Instant::now();
        let config = self.cluster.config().clone();
        let work = || {
            self.run_tasks(tasks, replies);
            self.finish_and_commit()
        };
        let effects = match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
            Ok(effects) => effects,
            Err(error) if error.downcast_ref().is_some_and(muster_store::Error::ends_lead) => return Err(error),
            Err(error) => {
                tracing::error!("the server had an internal error, and is undoing its last changes: {error}");
                self.undo(&config).context("cannot read the state again")?;
                return Ok(CommitOutcome::Undone);
            }
        };
        if !self.lease.holds() {
            return Err(muster_store::Error::Deposed.into());
        }
        self.carry_out(effects)?;
        self.counters.note_round(began.elapsed());
        Ok(self
            .why_unsaved()
            .map_or(CommitOutcome::Saved, |why| CommitOutcome::Unsaved(why.into())))
    }

    fn run_tasks(&mut self, tasks: impl Iterator<Item = Task>, replies: &mut Vec<Reply>) {
        let began = Instant::now();
        self.new_jobs.clear();
        self.snapshot.take_if(|snapshot| snapshot.is_old());
        self.read_clocks();
        for (node, step, report) in self.failed_launches.drain(..) {
            self.cluster.step_reported(&node, step, report);
        }
        for task in tasks {
            let reply = task(self);
            let has_seen_only_the_saved =
                !self.cluster.has_changed() && self.commit.is_empty() && self.unsaved.is_none();
            match reply {
                Some(reply) if has_seen_only_the_saved && self.lease.holds() => reply(&CommitOutcome::Saved),
                reply => replies.extend(reply),
            }
            if began.elapsed() > MAX_ROUND {
                break;
            }
        }
    }

    fn read_clocks(&mut self) {
        let (old_date, then) = std::mem::replace(&mut self.clocks, (now(), Instant::now()));
        let date = self.clocks.0;
        let passed = self.clocks.1 - then;
        let step_ms = date.0 - old_date.0 - passed.as_millis() as i64;
        if Duration::from_millis(step_ms.unsigned_abs()) > CLOCK_STEP {
            tracing::warn!(
                "the clock has jumped by {} s; no job gains or loses time by it",
                step_ms / 1000
            );
            self.cluster.clock_stepped(step_ms);
        }
        self.cluster.advance(date);
    }

    /// Returns the effects that may now be carried out.
    fn finish_and_commit(&mut self) -> anyhow::Result<Vec<Effect>> {
        let (changes, effects) = self.cluster.finish_round();
        self.commits += u64::from(!changes.is_empty());
        for EventRecord { job: id, event, .. } in &changes.records {
            let job = self.cluster.job(*id);
            if let Event::StepReported {
                step: step @ StepId::Numbered(_),
                ..
            } = event
                && job.is_none_or(|job| job.step(*step).is_none())
            {
                self.commit.step_tasks.push((*id, *step, None));
            }
            match event {
                Event::Created(_) => tracing::debug!("job {id} is submitted"),
                Event::Started { .. } => tracing::debug!("job {id} starts"),
                Event::Ended { .. } => tracing::debug!("job {id} ends"),
                _ => {}
            }
            // Dropping a sender wakes its waiter, whose next check comes after this round.
            self.waiters.remove(id);
            if let Some(job) = job {
                self.waiters.remove(&job.family());
            }
        }
        self.commit.changes.append(changes);
        if !self.is_closing
            && self
                .unsaved
                .as_ref()
                .is_some_and(|unsaved| !unsaved.time_to_retry().is_zero())
        {
            return Ok(self.hold_back(effects));
        }
        let began = Instant::now();
        match self.store.commit(&self.commit) {
            Ok(()) => {
                let commit = std::mem::take(&mut self.commit);
                self.counters.note(&self.cluster, &commit, began.elapsed());
                tracing::trace!(
                    "committed {} events in {:?}",
                    commit.changes.records.len(),
                    began.elapsed()
                );
                Ok(self.resume_saving(&commit, effects))
            }
            Err(error) if error.may_pass() => Ok(self.stop_saving(&error, effects)),
            Err(error) => Err(error.into()),
        }
    }

    fn carry_out(&mut self, mut effects: Vec<Effect>) -> anyhow::Result<()> {
        // A free CPU is not to wait while its node tidies up.
        effects.sort_by_key(|effect| matches!(effect, Effect::Forget { .. } | Effect::Vacate { .. }));
        for effect in effects {
            match catch_unwind(AssertUnwindSafe(|| (self.dispatch)(self, &effect))) {
                Ok(dispatched) => dispatched?,
                Err(_) => self.give_up_on(&effect, "the server had an internal error"),
            }
        }
        Ok(())
    }

    fn undo(&mut self, config: &Config) -> anyhow::Result<()> {
        self.cluster = recover(config.clone(), &self.store, Follower::default())?;
        self.note_server_hosts();
        *self.keys.lock() = Keys::load(&self.store)?;
        self.commit = Commit::default();
        self.unsaved = None;
        // Agents join again, and so repeat whatever the failed round had heard from them.
        self.sessions.clear();
        self.waiters.clear();
        self.snapshot = None;
        self.rests_until = Instant::now() + REST;
        Ok(())
    }

    pub(crate) fn is_resting(&self) -> bool {
        Instant::now() < self.rests_until
    }
}
