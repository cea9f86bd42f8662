//! The one thread that owns the cluster and writes to the store.
//!
//! It works in rounds: it runs every task that has queued up, commits all their changes at once, and only then lets
//! out their replies and effects. So no one ever sees or acts on something that a crash could undo, and the busier
//! the server is, the more each commit carries.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow};
use muster_core::{Cluster, Effect};
use muster_model::*;
use muster_store::{Commit, Store};
use tokio::sync::{oneshot, watch};

use crate::dispatch::Session;
use crate::keys::{Keys, SharedKeys};
use crate::mail::Mailer;
use crate::metrics::Meters;
use crate::shares::Turns;
use crate::tenure::Tenure;

/// Bounds how long the first task of a round waits for its reply.
const MAX_ROUND: Duration = Duration::from_millis(10);
/// After a failed commit the engine starts nothing of its own for this long, so that questions get their answers.
const REST: Duration = Duration::from_secs(2);
/// The date has been set if it has moved by this much more, or less, than time has.
const CLOCK_STEP: Duration = Duration::from_secs(2);

tokio::task_local! {
    /// The user in whose turn this task's calls are taken.
    pub(crate) static ASKING_USER: u32;
}

pub(crate) struct State {
    pub cluster: Cluster,
    pub store: Store,
    /// What this round will commit beside the cluster's changes.
    pub commit: Commit,
    pub sessions: HashMap<String, Session>,
    pub keys: SharedKeys,
    pub mailer: Mailer,
    pub meters: Meters,
    /// The last that was launched, which an array's next task will want.
    pub last_script: Option<(Arc<StoredScript>, Script)>,
    /// How many rounds have changed anything.
    pub commits: u64,
    /// Steps that could not be sent to their nodes, to be reported in the next round.
    pub failed_launches: Vec<(String, StepKey, Report)>,
    /// Woken by the next event of a job, or of any job in its family.
    waiters: HashMap<JobId, Vec<oneshot::Sender<()>>>,
    tenure: Tenure,
    rests_until: Instant,
    /// Both clocks, as they were at the last round.
    clocks: (Timestamp, Instant),
}

type Reply = Box<dyn FnOnce(Result<(), Refusal>) + Send>;
type Task = Box<dyn FnOnce(&mut State) -> Option<Reply> + Send>;

pub(crate) struct Engine {
    /// Each client has one task here at a time, and each agent one for each step, so this needs no bound of its own.
    tasks: Sender<(Option<u32>, Task)>,
    alive: watch::Sender<()>,
}

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

pub(crate) fn unavailable(error: impl std::fmt::Display) -> Refusal {
    Refusal::Unavailable(format!("the server cannot use its state: {error}"))
}

fn recover(config: Config, store: &Store) -> muster_store::Result<Cluster> {
    let snapshot = store.snapshot(now().plus_seconds(-i64::from(config.ended_job_seconds)))?;
    Ok(Cluster::new(config, snapshot, now()))
}

impl Engine {
    pub(crate) fn start(
        config: Config,
        starter: &Caller,
        store: Store,
        keys: SharedKeys,
        tenure: Tenure,
    ) -> anyhow::Result<Self> {
        let mailer = Mailer::new(&config);
        let mut cluster = recover(config, &store)?;
        cluster.note_configuration(starter);
        let (commit, sessions, commits, failed_launches, waiters) = Default::default();
        let (rests_until, clocks) = (Instant::now(), (now(), Instant::now()));
        let mut state = State {
            cluster,
            store,
            commit,
            sessions,
            keys,
            mailer,
            meters: Meters::default(),
            last_script: None,
            commits,
            failed_launches,
            waiters,
            tenure,
            rests_until,
            clocks,
        };
        let ((tasks, queued), (alive, pulse)) = (mpsc::channel(), watch::channel(()));
        std::thread::Builder::new().name("engine".into()).spawn(move || {
            let (mut turns, mut replies) = (Turns::new(), Vec::new());
            if let Err(error) = state.run(&queued, &mut turns, &mut replies) {
                tracing::error!("{error:#}");
            }
            // This goes before the tasks and the replies do, so that their callers can tell why.
            drop(pulse);
        })?;
        Ok(Self { tasks, alive })
    }

    pub(crate) async fn died(&self) {
        self.alive.closed().await;
    }

    /// Returns the task's result once all that it changed, or saw, is on the disk. If that cannot be known, since the
    /// lead is lost, it never returns: the client's connection closes, and it asks the next leader.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut State) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.queue(Box::new(|state| {
            let result = task(state);
            Some(Box::new(|committed| drop(reply.send(committed.and(result)))))
        }));
        match answer.await {
            Ok(result) => result,
            Err(_) if self.alive.is_closed() => std::future::pending().await,
            Err(_) => Err(Refusal::Invalid("the request met a fault in the server, whose log has the details".into())),
        }
    }

    pub(crate) fn tell(&self, task: impl FnOnce(&mut State) + Send + 'static) {
        self.queue(Box::new(|state| {
            task(state);
            None
        }));
    }

    fn queue(&self, task: Task) {
        let _ = self.tasks.send((ASKING_USER.try_with(|uid| *uid).ok(), task));
    }

    /// Runs `check` now, and again after each event of the jobs that it says to wait for, until it has an answer.
    pub(crate) async fn until<T: Send + 'static>(
        &self,
        check: impl Fn(&mut State) -> Result<Progress<T>, Refusal> + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let check = Arc::new(check);
        loop {
            let (check, (wake, woken)) = (check.clone(), oneshot::channel());
            let attempt = self.call(move |state| {
                let progress = check(state)?;
                if let Progress::WaitFor(job) = progress {
                    let waiters = state.waiters.entry(job).or_default();
                    waiters.retain(|waiter| !waiter.is_closed());
                    waiters.push(wake);
                }
                Ok(progress)
            });
            match attempt.await? {
                Progress::Done(answer) => return Ok(answer),
                Progress::WaitFor(_) => drop(woken.await),
            }
        }
    }
}

pub(crate) enum Progress<T> {
    Done(T),
    WaitFor(JobId),
}

impl State {
    fn run(
        &mut self,
        queued: &Receiver<(Option<u32>, Task)>,
        turns: &mut Turns<Task>,
        replies: &mut Vec<Reply>,
    ) -> anyhow::Result<()> {
        let mut pause = Duration::ZERO;
        loop {
            match queued.recv_timeout(if turns.is_empty() { pause } else { Duration::ZERO }) {
                Ok(task) => turns.push(task),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            let config = self.cluster.config().clone();
            let tasks = std::iter::from_fn(|| {
                queued.try_iter().for_each(|task| turns.push(task));
                turns.pop()
            });
            // A bug that one request finds costs only the round, since the store has all that came before it.
            let round = catch_unwind(AssertUnwindSafe(|| self.round(tasks, replies)));
            let verdict = match round.unwrap_or_else(|_| Err(anyhow!("it met a fault of its own"))) {
                Err(error) if error.downcast_ref().is_some_and(muster_store::Error::ends_lead) => return Err(error),
                Err(error) => {
                    tracing::error!("cannot save the state, so the last changes are undone: {error}");
                    self.undo(&config).context("cannot read the state again after a failed commit")?;
                    Err(Refusal::Unavailable(format!("the server cannot save its state: {error}")))
                }
                Ok(()) => Ok(()),
            };
            replies.drain(..).for_each(|reply| reply(verdict.clone()));
            let alarm = self.cluster.next_alarm().map_or(Duration::MAX, |alarm| alarm.since(now()));
            pause = match verdict {
                Err(_) => REST,
                Ok(()) if self.failed_launches.is_empty() => alarm,
                Ok(()) => Duration::ZERO,
            };
        }
    }

    fn round(&mut self, tasks: impl Iterator<Item = Task>, replies: &mut Vec<Reply>) -> anyhow::Result<()> {
        let began = Instant::now();
        self.read_clocks();
        for (node, step, report) in self.failed_launches.drain(..) {
            self.cluster.step_reported(&node, step, report);
        }
        for task in tasks {
            match task(self) {
                // It has seen nothing that a crash could undo.
                Some(reply) if !self.cluster.has_changed() && self.commit.is_empty() && self.tenure.holds() => {
                    reply(Ok(()))
                }
                reply => replies.extend(reply),
            }
            if began.elapsed() > MAX_ROUND {
                break;
            }
        }
        self.finish_round().inspect(|()| self.meters.rounds.observe(began.elapsed().as_secs_f64()))
    }

    fn read_clocks(&mut self) {
        let (old_date, then) = std::mem::replace(&mut self.clocks, (now(), Instant::now()));
        let (date, passed) = (self.clocks.0, self.clocks.1 - then);
        let step_ms = date.0 - old_date.0 - passed.as_millis() as i64;
        if Duration::from_millis(step_ms.unsigned_abs()) > CLOCK_STEP {
            tracing::warn!("the clock has jumped by {} s; no job gains or loses time by it", step_ms / 1000);
            self.cluster.clock_stepped(step_ms);
        }
        self.cluster.advance(date);
    }

    fn undo(&mut self, config: &Config) -> anyhow::Result<()> {
        self.cluster = recover(config.clone(), &self.store)?;
        *self.keys.lock() = Keys::load(&self.store)?;
        self.commit = Commit::default();
        // Agents join again, and so repeat whatever the failed round had heard from them.
        self.sessions.clear();
        self.waiters.clear();
        self.rests_until = Instant::now() + REST;
        Ok(())
    }

    pub(crate) fn is_resting(&self) -> bool {
        Instant::now() < self.rests_until
    }

    fn finish_round(&mut self) -> anyhow::Result<()> {
        let (changes, mut effects) = self.cluster.finish_round();
        let mut commit = std::mem::take(&mut self.commit);
        commit.changes = changes;
        for Record { job, event, .. } in &commit.changes.records {
            if let Event::StepReported { step: step @ StepId::Numbered(_), .. } = event
                && self.cluster.job(*job).is_none_or(|job| job.step(*step).is_none())
            {
                commit.step_tasks.push((*job, *step, None));
            }
        }
        self.commits += u64::from(!commit.changes.is_empty());
        let began = Instant::now();
        self.store.commit(&commit)?;
        self.meters.note(&self.cluster, &commit, began.elapsed());
        if !self.tenure.holds() {
            return Err(muster_store::Error::Deposed.into());
        }
        // A free CPU is not to wait while its node tidies up.
        effects.sort_by_key(|effect| matches!(effect, Effect::Forget { .. } | Effect::Vacate { .. }));
        effects.into_iter().try_for_each(|effect| self.dispatch(effect))?;
        for record in &commit.changes.records {
            let family = self.cluster.job(record.job).map(|job| job.family());
            for id in [record.job].into_iter().chain(family) {
                // Dropping a sender is what wakes its waiter.
                self.waiters.remove(&id);
            }
        }
        Ok(())
    }

    /// Brings a job that ended some time ago back into the cluster's memory for this round.
    pub(crate) fn recall(&mut self, id: JobId) -> Result<(), Refusal> {
        if !self.cluster.knows(id) {
            self.cluster.recall(self.store.family(id).map_err(unavailable)?);
        }
        Ok(())
    }
}
