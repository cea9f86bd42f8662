//! The one thread that owns the cluster and writes to the store, and the ways to have it do something.
//!
//! It works in [rounds](round): it runs every task that has queued up, commits all their changes at once, and only then
//! lets out their replies and effects. So no one acts on something that a crash could undo, and the busier the server
//! is, the more each commit carries. The exception is a store that [takes no commits](unsaved).

mod checks;
pub(crate) mod counters;
pub(crate) mod dispatch;
mod fair_queue;
mod launches;
pub(crate) mod mail;
mod round;
pub(crate) mod snapshot;
mod unsaved;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use muster_model::{JobId, Refusal};
use tokio::sync::{oneshot, watch};

use self::fair_queue::FairQueue;
pub(crate) use self::round::{EngineState, ended_since};

tokio::task_local! {
    /// The user in whose turn this task's calls are taken.
    pub(crate) static ASKING_USER: u32;
}

/// What became of a round's changes.
#[derive(Clone)]
enum CommitOutcome {
    Saved,
    /// The changes could not be saved, for this reason. They stand in memory, apart from new jobs.
    Unsaved(String),
    /// The server met a fault of its own, and has gone back to what the store has.
    Undone,
}

type Reply = Box<dyn FnOnce(&CommitOutcome) + Send>;
type Task = Box<dyn FnOnce(&mut EngineState) -> Option<Reply> + Send>;

/// What some requests wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Status {
    can_save: bool,
    /// False while a restored cluster waits to hear from its nodes.
    knows_its_jobs: bool,
}

pub(crate) struct Engine {
    /// Each client has one task here at a time, and each agent one for each step, so this needs no bound of its own.
    tasks: Sender<(Option<u32>, Task)>,
    /// Closes when the thread ends.
    status: watch::Receiver<Status>,
}

pub(crate) enum Progress<T> {
    Done(T),
    WaitFor(JobId),
}

fn cannot_save(why: &str, more: &str) -> Refusal {
    Refusal::Unavailable(format!("the server cannot save its state: {why}{more}"))
}

fn own_fault() -> Refusal {
    Refusal::Invalid(
        "the request caused an internal error in the server, and changed nothing; its log has the details".into(),
    )
}

fn undone() -> Refusal {
    Refusal::Unavailable("the server had an internal error, and has undone its last changes; its log says more".into())
}

impl Engine {
    pub(crate) fn start(mut state: EngineState) -> std::io::Result<Self> {
        let (tasks, queued) = mpsc::channel();
        let (announce, status) = watch::channel(state.status());
        std::thread::Builder::new().name("engine".into()).spawn(move || {
            let mut turns = FairQueue::new();
            let mut replies = Vec::new();
            if let Err(error) = state.run(&queued, &announce, &mut turns, &mut replies) {
                tracing::error!("{error:#}");
            }
            // This goes before the tasks and the replies do, so that their callers can tell why.
            drop(announce);
        })?;
        Ok(Self { tasks, status })
    }

    pub(crate) async fn died(&self) {
        let _ = self.status.clone().wait_for(|_| false).await;
    }

    /// Returns when the last changes are in the database's own file, and the thread has ended.
    pub(crate) async fn close(&self) {
        self.tell(EngineState::close);
        self.died().await;
    }

    pub(crate) async fn knows_its_jobs(&self) {
        if !self.status.borrow().knows_its_jobs {
            let _ = self.status.clone().wait_for(|status| status.knows_its_jobs).await;
        }
    }

    /// Returns the task's result once all that it changed, or saw, is on the disk. While nothing can be saved, the task
    /// is refused without being run.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut EngineState) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        const STANDS: &str = "\nThe change takes effect when it can, unless it is restarted first.";
        let guarded = |state: &mut EngineState| {
            if let Some(why) = state.why_unsaved() {
                return (Err(cannot_save(why, "")), false);
            }
            let changes = state.cluster.change_count();
            let new_jobs = state.new_jobs.len();
            let result = task(state);
            (
                result,
                state.cluster.change_count() > changes && state.new_jobs.len() == new_jobs,
            )
        };
        match self.run(guarded).await? {
            ((result, _), CommitOutcome::Saved) => result,
            ((_, stands), CommitOutcome::Unsaved(why)) => Err(cannot_save(&why, if stands { STANDS } else { "" })),
            (_, CommitOutcome::Undone) => Err(undone()),
        }
    }

    /// Runs a task that must go on even while nothing can be saved, such as a cancellation. Also returns why nothing
    /// can be.
    pub(crate) async fn insist<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut EngineState) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(T, Option<String>), Refusal> {
        match self.run(task).await? {
            (result, CommitOutcome::Saved) => Ok((result?, None)),
            (result, CommitOutcome::Unsaved(why)) => Ok((result?, Some(why))),
            (_, CommitOutcome::Undone) => Err(undone()),
        }
    }

    /// Asks a question, which is answered even while nothing can be saved.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut EngineState) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        Ok(self.insist(task).await?.0)
    }

    /// If the verdict cannot be known, since the lead is lost, this never returns: the client's connection closes, and
    /// it asks the next leader.
    async fn run<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut EngineState) -> T + Send + 'static,
    ) -> Result<(T, CommitOutcome), Refusal> {
        let (reply, answer) = oneshot::channel();
        self.queue(Box::new(|state| {
            let result = task(state);
            Some(Box::new(|verdict| drop(reply.send((result, verdict.clone())))))
        }));
        match answer.await {
            Ok(answer) => Ok(answer),
            Err(_) if self.status.has_changed().is_err() => std::future::pending().await,
            Err(_) => Err(own_fault()),
        }
    }

    pub(crate) fn tell(&self, task: impl FnOnce(&mut EngineState) + Send + 'static) {
        self.queue(Box::new(|state| {
            task(state);
            None
        }));
    }

    fn queue(&self, task: Task) {
        let _ = self.tasks.send((ASKING_USER.try_with(|uid| *uid).ok(), task));
    }

    /// Runs `check` now, and again after each event of the jobs that it says to wait for, until it has an answer that
    /// is on the disk.
    pub(crate) async fn until<T: Send + 'static>(
        &self,
        check: impl Fn(&mut EngineState) -> Result<Progress<T>, Refusal> + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let check = Arc::new(check);
        loop {
            let check = check.clone();
            let (wake, woken) = oneshot::channel();
            match self.call(move |state| state.check_or_wait(&*check, wake)).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => drop(woken.await),
                Err(Refusal::Unavailable(_)) if !self.status.borrow().can_save => {
                    let _ = self.status.clone().wait_for(|status| status.can_save).await;
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// As [`until`](Self::until), whether or not anything can be saved.
    pub(crate) async fn insist_until<T: Send + 'static>(
        &self,
        check: impl Fn(&mut EngineState) -> Result<Progress<T>, Refusal> + Send + Sync + 'static,
    ) -> Result<T, Refusal> {
        let check = Arc::new(check);
        loop {
            let check = check.clone();
            let (wake, woken) = oneshot::channel();
            match self.insist(move |state| state.check_or_wait(&*check, wake)).await?.0 {
                Some(answer) => return Ok(answer),
                None => drop(woken.await),
            }
        }
    }
}
