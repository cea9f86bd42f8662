//! The one thread that owns the cluster and writes to the store.
//!
//! It works in rounds: it runs every task that has queued up, commits all their changes at once, and only then lets
//! out their replies and effects. So no one ever sees or acts on something that a crash could undo, and the busier
//! the server is, the more each commit carries.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use muster_core::Cluster;
use muster_model::*;
use muster_store::{Commit, Store};
use muster_wire::Authority;
use tokio::sync::{oneshot, watch};

use crate::dispatch::Session;
use crate::mail::Mailer;

/// Bounds how long the first task of a round waits for its reply.
const MAX_ROUND: usize = 512;

pub(crate) struct State {
    pub cluster: Cluster,
    pub store: Store,
    /// What this round will commit beside the cluster's changes.
    pub commit: Commit,
    pub sessions: HashMap<String, Session>,
    pub authority: Arc<Authority>,
    pub mailer: Mailer,
    /// How many rounds have changed anything.
    pub commits: u64,
    /// Steps that could not be sent to their nodes, to be reported in the next round.
    pub failed_launches: Vec<(String, StepKey, Report)>,
    /// Woken by the next event of a job, or of any job in its family.
    waiters: HashMap<JobId, Vec<oneshot::Sender<()>>>,
}

type Reply = Box<dyn FnOnce(Result<(), Refusal>) + Send>;
type Task = Box<dyn FnOnce(&mut State) -> Option<Reply> + Send>;

pub(crate) struct Engine {
    /// Each client has one task here at a time, and each agent one for each step, so this needs no bound of its own.
    tasks: Sender<Task>,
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
        authority: Arc<Authority>,
    ) -> anyhow::Result<Self> {
        let mailer = Mailer::new(&config);
        let mut cluster = recover(config, &store)?;
        cluster.note_configuration(starter);
        let (commit, sessions, failed_launches, waiters) = Default::default();
        let state = State { cluster, store, commit, sessions, authority, mailer, commits: 0, failed_launches, waiters };
        let ((tasks, queued), (alive, pulse)) = (mpsc::channel(), watch::channel(()));
        std::thread::Builder::new().name("engine".into()).spawn(move || {
            let _pulse = pulse;
            if let Err(error) = state.run(&queued) {
                tracing::error!("cannot read the state again after a failed commit: {error}");
            }
        })?;
        Ok(Self { tasks, alive })
    }

    pub(crate) async fn died(&self) {
        self.alive.closed().await;
    }

    /// Returns the task's result once all that it changed, or saw, is on the disk.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut State) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        let _ = self.tasks.send(Box::new(|state| {
            let result = task(state);
            Some(Box::new(|committed| drop(reply.send(committed.and(result)))))
        }));
        answer.await.unwrap_or_else(|_| Err(Refusal::Unavailable("the server is stopping".into())))
    }

    pub(crate) fn tell(&self, task: impl FnOnce(&mut State) + Send + 'static) {
        let _ = self.tasks.send(Box::new(|state| {
            task(state);
            None
        }));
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
    fn run(mut self, queued: &Receiver<Task>) -> muster_store::Result<()> {
        let mut pause = Duration::ZERO;
        loop {
            let config = self.cluster.config().clone();
            let first = match queued.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                first => first.ok(),
            };
            self.cluster.advance(now());
            for (node, step, report) in self.failed_launches.drain(..) {
                self.cluster.step_reported(&node, step, report);
            }
            let tasks = first.into_iter().chain(queued.try_iter()).take(MAX_ROUND);
            let replies: Vec<_> = tasks.filter_map(|task| task(&mut self)).collect();
            let committed = self.finish_round();
            if let Err(error) = &committed {
                tracing::error!("cannot save the state, so the last changes are undone: {error}");
                self.cluster = recover(Config::clone(&config), &self.store)?;
                // Agents join again, and so repeat whatever the failed round had heard from them.
                self.sessions.clear();
                self.waiters.clear();
            }
            let committed = committed.map_err(unavailable);
            replies.into_iter().for_each(|reply| reply(committed.clone()));
            let alarm = self.cluster.next_alarm().map_or(Duration::MAX, |alarm| alarm.since(now()));
            pause = match committed {
                Err(_) => alarm.max(Duration::from_secs(1)),
                Ok(()) if self.failed_launches.is_empty() => alarm,
                Ok(()) => Duration::ZERO,
            };
        }
    }

    fn finish_round(&mut self) -> muster_store::Result<()> {
        let (changes, effects) = self.cluster.finish_round();
        let mut commit = Commit { changes, ..std::mem::take(&mut self.commit) };
        for Record { job, event, .. } in &commit.changes.records {
            if let Event::StepReported { step: step @ StepId::Numbered(_), .. } = event
                && self.cluster.job(*job).is_none_or(|job| job.step(*step).is_none())
            {
                commit.step_tasks.push((*job, *step, None));
            }
        }
        self.commits += u64::from(!commit.changes.is_empty());
        self.store.commit(&commit)?;
        effects.into_iter().for_each(|effect| self.dispatch(effect));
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
