//! The site's `job_submit.lua`, which sees each new job and each change before the cluster does.
//!
//! The script has a thread of its own, and takes one job at a time, as it does in Slurm. So it can keep state in its
//! globals, and however slow it is, the engine goes on.

pub(crate) mod lua;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use muster_model::IdempotencyKey;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::lua::{Call, Interpreter, LookUp, Verdict};
use crate::quota::UserQuota;

/// A script that waits for another program cannot be interrupted. After this long its thread is left behind.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_STUCK_THREADS: usize = 16;
/// So many verdicts are kept for requests that are sent again.
const KEPT_VERDICTS: usize = 1024;

/// A user's request, and the job or component in it.
pub(crate) type CallKey = (u32, IdempotencyKey, usize);
type Task = (Call, LookUp, oneshot::Sender<Result<Verdict, String>>);

struct Source {
    name: String,
    text: Vec<u8>,
}

pub(crate) struct JobFilter {
    /// Each thread holds a copy, which is how they are counted.
    source: Arc<Source>,
    thread: tokio::sync::Mutex<Option<mpsc::Sender<Task>>>,
    verdicts: Mutex<VecDeque<(CallKey, Verdict)>>,
    /// Each user has one place in the line for the thread.
    turns: UserQuota,
}

impl JobFilter {
    /// Fails if the script does not load, or lacks one of its two functions.
    pub(crate) async fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let source = Arc::new(Source {
            name: path.display().to_string(),
            text,
        });
        Ok(Self {
            thread: Some(start_thread(&source).await?).into(),
            source,
            verdicts: Mutex::default(),
            turns: UserQuota::of(1),
        })
    }

    /// Stands in for a script that does not load as the server starts. Each job then tries it again, and is refused.
    pub(crate) fn broken(path: &Path) -> Self {
        let source = Source {
            name: path.display().to_string(),
            text: std::fs::read(path).unwrap_or_default(),
        };
        Self {
            source: source.into(),
            thread: None.into(),
            verdicts: Mutex::default(),
            turns: UserQuota::of(1),
        }
    }

    pub(crate) async fn judge(&self, key: Option<CallKey>, call: Call, look_up: LookUp) -> Result<Verdict> {
        let _turn = self.turns.take(call.uid, 1).await;
        if let Some((_, verdict)) = self.verdicts.lock().iter().find(|(known, _)| Some(*known) == key) {
            return Ok(verdict.clone());
        }
        let verdict = self.run(call, look_up).await?;
        let mut verdicts = self.verdicts.lock();
        verdicts.truncate(KEPT_VERDICTS - 1);
        if let Some(key) = key {
            verdicts.push_front((key, verdict.clone()));
        }
        Ok(verdict)
    }

    async fn run(&self, call: Call, look_up: LookUp) -> Result<Verdict> {
        let mut kept = self.thread.lock().await;
        let thread = match kept.take() {
            Some(thread) => thread,
            None => start_thread(&self.source).await?,
        };
        let (reply, verdict) = oneshot::channel();
        let _ = thread.send((call, look_up, reply));
        let verdict = await_thread(verdict).await?;
        *kept = Some(thread);
        verdict.map_err(|why| anyhow!(why))
    }
}

async fn await_thread<T>(reply: oneshot::Receiver<T>) -> Result<T> {
    let reply = tokio::time::timeout(PATIENCE, reply).await;
    Ok(reply.map_err(|_| anyhow!("it gave no answer in {} s", PATIENCE.as_secs()))??)
}

async fn start_thread(source: &Arc<Source>) -> Result<mpsc::Sender<Task>> {
    ensure!(
        Arc::strong_count(source) <= MAX_STUCK_THREADS,
        "it has hung {MAX_STUCK_THREADS} times"
    );
    let (tasks, inbox) = mpsc::channel::<Task>();
    let (tell, loaded) = oneshot::channel();
    let source = source.clone();
    std::thread::Builder::new().name("job-filter".into()).spawn(move || {
        match Interpreter::load(&source.name, &source.text) {
            Err(why) => drop(tell.send(Err(why))),
            Ok(interpreter) => {
                let _ = tell.send(Ok(()));
                for (call, look_up, reply) in inbox {
                    let _ = reply.send(interpreter.run(call, look_up));
                }
            }
        }
    })?;
    await_thread(loaded).await?.map_err(|why| anyhow!(why))?;
    Ok(tasks)
}
