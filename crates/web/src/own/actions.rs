//! What can be done to a job.

use anyhow::{Context, Error, Result, bail};
use muster_client::Refused;
use muster_model::{Action, ActionResult, Change, Filter, JobRef, JobState, Refusal};
use muster_slurm::values::states;
use muster_tools::rerun::Rerun;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Own, job};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Terms {
    /// Only jobs that are in these states when the server comes to them are touched.
    state: Option<String>,
    /// For `rerun`, as the command's flags.
    failed: bool,
    fix: bool,
    /// For `refuse`.
    reason: Option<String>,
}

impl Own {
    pub(super) fn act(&self, id: &str, verb: &str, terms: Terms) -> Result<Value> {
        let name = job::name(id)?;
        let mut filter = Filter::job(name.clone());
        if let Some(names) = &terms.state {
            filter.states = states::parse(names).map_err(Error::msg)?;
        }
        let outcome = match verb {
            "cancel" => self.apply(filter, Action::Cancel),
            "hold" => self.apply(filter, Action::Hold(None)),
            "release" => self.apply(filter, Action::Release),
            "approve" => self.apply(filter, Action::Approve),
            "requeue" => self.requeue(filter, name),
            "refuse" => self.refuse(filter, terms.reason),
            "rerun" => self.rerun(name, &terms),
            _ => bail!("a job can be told to cancel, hold, release, requeue, rerun, approve or refuse"),
        };
        self.queue.forget();
        outcome
    }

    fn apply(&self, filter: Filter, action: Action) -> Result<Value> {
        let ActionResult { done, mut refused, .. } = self.cluster.act(filter, action)?;
        match refused.pop() {
            Some(why) => Err(Refused(why).into()),
            None => Ok(json!({ "done": done })),
        }
    }

    /// A job that has left the queue cannot go back to it, so it is run again under a new id.
    fn requeue(&self, filter: Filter, name: JobRef) -> Result<Value> {
        let is_of_any_state = filter.states.is_empty();
        match self.apply(filter, Action::Requeue { hold: false }) {
            Err(error) if is_of_any_state && matches!(error.downcast_ref(), Some(Refused(Refusal::UnknownJob(_)))) => {
                self.rerun(name, &Terms::default())
            }
            outcome => outcome,
        }
    }

    fn rerun(&self, job: JobRef, terms: &Terms) -> Result<Value> {
        let rerun = Rerun {
            job,
            only_failed: terms.failed,
            applies_fix: terms.fix,
            options: Vec::new(),
        };
        let new = rerun.submit(&self.scheduler())?;
        Ok(json!({ "done": [new.id], "id": new.id.to_string(), "notes": new.notes }))
    }

    /// Cancels a job that waits for approval, and leaves its owner the reason.
    fn refuse(&self, mut filter: Filter, reason: Option<String>) -> Result<Value> {
        let reason = reason.filter(|reason| !reason.trim().is_empty());
        let comment = format!("Refused: {}", reason.context("give the job's owner a reason")?);
        filter.states = vec![JobState::Pending];
        self.apply(
            filter.clone(),
            Action::Change(vec![Change::AdminComment(Some(comment))]),
        )?;
        self.apply(filter, Action::Cancel)
    }
}
