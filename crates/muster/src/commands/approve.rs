//! `muster approve`.

use anyhow::{Context, Error, Result};
use muster_client::{Client, console};
use muster_model::{Action, Filter, JobState, PendingReason};
use muster_slurm::values::ids;
use muster_slurm::{Command, wording};

use crate::slurm;

pub(super) fn run(names: &[String]) -> Result<u8> {
    let cluster = Client::find()?;
    let named = ids::parse(&names.join(","))
        .map_err(Error::msg)
        .context("Invalid job id")?;
    if named.is_empty() {
        return list(&cluster);
    }
    let jobs = named.into_iter().map(|named| named.job).collect();
    let refused = cluster
        .act(
            Filter {
                jobs,
                ..Filter::default()
            },
            Action::Approve,
        )?
        .refused;
    for error in refused.iter().map(wording::refusal) {
        console::error(error);
    }
    Ok(u8::from(!refused.is_empty()))
}

fn list(cluster: &Client) -> Result<u8> {
    let waiting = cluster.jobs(Filter {
        states: vec![JobState::Pending],
        ..Filter::default()
    })?;
    let awaiting = waiting
        .iter()
        .filter(|job| matches!(job.blocked, Some(PendingReason::Approval(_))));
    let ids: Vec<_> = awaiting.map(|job| job.id.to_string()).collect();
    if ids.is_empty() {
        console::inform("no job waits for approval");
        return Ok(0);
    }
    let format = "--format=%.12i %.9P %.16j %.10u %.10a %.11l %.6D %.5C %V";
    slurm::run(
        Command::Squeue,
        &[
            format.into(),
            "--states=PENDING".into(),
            format!("--jobs={}", ids.join(",")).into(),
        ],
    )
}
