//! The same questions, put to Muster or to Slurm.

pub mod idle;
pub mod slurm;
pub mod target;

use std::collections::{BTreeSet, HashMap};
use std::process::Command;

use anyhow::{Context as _, Result};
use muster_client::{Client, LONG_LOOK, caller, console, step};
use muster_model::{
    AccountTree, Action, Attempt, Awaited, Change, ClusterView, Dependency, Filter, HistoryQuery, Job, JobId, JobRef,
    ProcessContext, Role, Script, TaskSummary, WaitingStep,
};
use muster_proto::request;
use muster_slurm::values::{dates, dependency, states};

use self::slurm::Slurm;

/// How far back to look for someone's own jobs, in days. The nearer is tried first.
const LOOKS_BACK: [i64; 2] = [1, 30];

/// Only so many of someone's jobs are looked through, the newest.
pub(crate) const MOST_RECENT_JOBS: u32 = 2000;

fn no_such_job(id: JobId) -> String {
    format!("there is no job {id}; sacct lists yours")
}

pub enum Backend {
    Muster(Client),
    Slurm(Slurm),
}

impl Backend {
    /// Slurm only where there is no sign of Muster.
    pub fn find() -> Result<Self> {
        let muster = Client::find()?;
        Ok(Slurm::find()
            .filter(|_| !muster.exists())
            .map_or(Self::Muster(muster), Self::Slurm))
    }

    pub fn is_slurm(&self) -> bool {
        matches!(self, Self::Slurm(_))
    }

    /// On Slurm, only root is known to be an administrator.
    pub fn is_administrator(&self) -> bool {
        let me = caller::identity();
        let is_listed = |account_tree: AccountTree| {
            account_tree
                .users
                .get(&me.user)
                .is_some_and(|user| user.role >= Role::Operator)
        };
        me.uid == 0 || matches!(self, Self::Muster(cluster) if cluster.call(request::Directory).is_ok_and(is_listed))
    }

    /// One of Slurm's commands, as this cluster has it.
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut muster = Command::new(std::env::current_exe()?);
        muster.arg(name);
        Ok(if let Self::Slurm(slurm) = self {
            slurm.command(name)
        } else {
            muster
        })
    }

    pub fn view(&self) -> Result<ClusterView> {
        match self {
            Self::Muster(cluster) => cluster.view(),
            Self::Slurm(slurm) => Ok(slurm.config()?.1),
        }
    }

    /// The latest attempt of each of the job's tasks or components, and then the earlier ones. There is at least one.
    pub fn attempts(&self, name: &JobRef) -> Result<(Vec<Attempt>, Vec<Job>)> {
        let mut all = match self {
            Self::Muster(cluster) => cluster.history(HistoryQuery {
                filter: Filter::job(name.clone()),
                every_attempt: true,
                ..HistoryQuery::default()
            })?,
            Self::Slurm(slurm) => slurm.attempts(&name.id.to_string())?,
        };
        all.retain(|attempt| attempt.job.is_named_by(name));
        let last: HashMap<_, _> = all
            .iter()
            .enumerate()
            .map(|(place, attempt)| (attempt.job.id, place))
            .collect();
        let (latest, earlier): (Vec<_>, Vec<_>) = all
            .into_iter()
            .enumerate()
            .partition(|(place, attempt)| last[&attempt.job.id] == *place);
        latest.first().with_context(|| no_such_job(name.id))?;
        Ok((
            latest.into_iter().map(|(_, attempt)| attempt).collect(),
            earlier.into_iter().map(|(_, attempt)| attempt.job).collect(),
        ))
    }

    /// The latest attempt of the one job that has this very id, and then its earlier ones.
    pub fn attempts_of(&self, id: JobId) -> Result<(Attempt, Vec<Job>)> {
        let mut all = match self {
            Self::Muster(cluster) => cluster.history(HistoryQuery {
                filter: Filter::job(id),
                every_attempt: true,
                without_family: true,
                ..HistoryQuery::default()
            })?,
            Self::Slurm(slurm) => slurm.attempts(&id.to_string())?,
        };
        all.retain(|attempt| attempt.job.id == id);
        let latest = all.pop().with_context(|| no_such_job(id))?;
        Ok((latest, all.into_iter().map(|attempt| attempt.job).collect()))
    }

    /// Each of the job's tasks or components. There is at least one.
    pub fn task_summaries(&self, name: &JobRef) -> Result<Vec<TaskSummary>> {
        let all = match self {
            Self::Muster(cluster) => cluster.list(request::TaskSummaries(name.clone()))?,
            Self::Slurm(_) => self.attempts(name)?.0.iter().map(TaskSummary::of).collect(),
        };
        anyhow::ensure!(!all.is_empty(), no_such_job(name.id));
        Ok(all)
    }

    /// Slurm does not tell, and Muster tells only those who may enter the job.
    pub fn waiting_steps(&self, job: &Job) -> Vec<WaitingStep> {
        match self {
            Self::Muster(cluster) => cluster.call(request::WaitingSteps(job.id)).unwrap_or_default(),
            Self::Slurm(_) => Vec::new(),
        }
    }

    /// For a waiting job, or for just those of an array's tasks that `job` stands for.
    pub fn set_dependency(&self, job: &Job, dependency: Dependency) -> Result<()> {
        let name = JobRef {
            id: job.array.as_ref().map_or(job.id, |array| array.id),
            tasks: job.array.as_ref().map(|array| array.tasks.clone()),
            component: None,
        };
        match self {
            Self::Muster(cluster) => {
                let change = Action::Change(vec![Change::Dependency(Some(dependency))]);
                let refusal = cluster.act(Filter::job(name), change)?.refused.pop();
                refusal.map_or(Ok(()), |why| Err(muster_client::Refused(why).into()))
            }
            Self::Slurm(slurm) => {
                let tasks = name.tasks.map(|tasks| format!("_[{tasks}]")).unwrap_or_default();
                let asked = dependency::show(&dependency, dependency::Detail::AsAsked);
                let words = [
                    "update",
                    &format!("JobId={}{tasks}", name.id),
                    &format!("Dependency={asked}"),
                ];
                slurm.ask("scontrol", &words).map(drop)
            }
        }
    }

    pub fn named_or_latest(&self, name: Option<JobRef>) -> Result<JobRef> {
        if let Some(name) = name {
            return Ok(name);
        }
        let latest = self.latest(|_| true)?;
        let latest = latest.context("you have had no job in the last 30 days; name one")?;
        Ok(latest.family().into())
    }

    /// The jobs that a dependency names, as far as they are known.
    pub fn awaited(&self, dependency: Option<&Dependency>) -> Vec<Job> {
        let conditions = dependency.into_iter().flat_map(|dependency| &dependency.conditions);
        let ids = conditions.filter_map(|condition| {
            if let Awaited::Job(_, target) = condition.on {
                Some(target.id())
            } else {
                None
            }
        });
        let known = BTreeSet::from_iter(ids)
            .into_iter()
            .filter_map(|id| self.attempts(&id.into()).ok());
        known
            .flat_map(|(latest, _)| latest)
            .map(|attempt| attempt.job)
            .collect()
    }

    /// The caller's newest that passes the test.
    pub fn latest(&self, is_wanted: impl Fn(&Job) -> bool) -> Result<Option<Job>> {
        let uid = caller::identity().uid;
        let now = dates::now();
        for from in LOOKS_BACK.map(|days| now.plus_seconds(-days * 86_400)) {
            let jobs: Vec<_> = match self {
                Self::Muster(cluster) => {
                    let filter = Filter {
                        uids: vec![uid],
                        ..Filter::default()
                    };
                    let query = HistoryQuery {
                        filter: filter.clone(),
                        from: Some(from),
                        without_steps: true,
                        newest: Some(MOST_RECENT_JOBS),
                        ..HistoryQuery::default()
                    };
                    cluster
                        .history(query)?
                        .into_iter()
                        .map(|attempt| attempt.job)
                        .chain(cluster.jobs(filter)?)
                        .collect()
                }
                Self::Slurm(slurm) => {
                    let past = slurm.history(&[
                        "--allocations",
                        "--user",
                        &uid.to_string(),
                        "--starttime",
                        &dates::iso(from),
                    ]);
                    past.unwrap_or_default()
                        .into_iter()
                        .map(|attempt| attempt.job)
                        .chain(self.live_jobs(LONG_LOOK)?)
                        .collect()
                }
            };
            let mine = jobs.into_iter().filter(|job| job.owner.uid == uid && is_wanted(job));
            if let Some(job) = mine.max_by_key(|job| (job.family(), job.id)) {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    pub fn live_jobs(&self, look_ahead: std::time::Duration) -> Result<Vec<Job>> {
        match self {
            Self::Muster(cluster) => {
                let mut jobs = cluster.jobs(Filter::default())?;
                cluster.estimate(&mut jobs, look_ahead).map(|()| jobs)
            }
            Self::Slurm(slurm) => Ok(slurm.live_jobs(None)?.into_iter().map(|(job, _)| job).collect()),
        }
    }

    pub fn reason(&self, job: &Job) -> Result<String> {
        let Self::Slurm(slurm) = self else {
            return Ok(states::reason(job, dates::now()).into());
        };
        let all = slurm.live_jobs(Some(&job.id.to_string()))?;
        Ok(all
            .into_iter()
            .find(|(listed, _)| listed.id == job.id)
            .map(|(_, reason)| reason)
            .unwrap_or_default())
    }

    /// Only the job's owner and administrators get it. Slurm does not give what it was submitted with.
    pub fn script(&self, job: &Job) -> Result<(Vec<u8>, Option<ProcessContext>)> {
        match self {
            Self::Muster(cluster) => cluster
                .call(request::Script(job.id))
                .map(|script: Script| (script.text.into(), Some(script.context))),
            Self::Slurm(slurm) => Ok((slurm.script(job)?.into(), None)),
        }
    }

    /// Fills in what its running steps have used so far.
    pub fn measure(&self, Attempt { job, steps }: &mut Attempt) {
        let Self::Muster(cluster) = self else { return };
        for running in steps.iter_mut().filter(|step| step.ended.is_none()) {
            match step::measure(cluster, job.id, running.id, None) {
                Ok(measured) => *running = measured,
                Err(error) => console::warn(format_args!("cannot see what step {} has used: {error:#}", running.id)),
            }
        }
    }
}
