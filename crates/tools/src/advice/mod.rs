//! The commands that explain. They gather facts, from Muster or from a Slurm cluster, for the advisor to judge.

pub mod check;
pub mod doctor;
pub mod host;
pub mod log;
pub mod logs;
pub mod period;
pub mod report;
mod sizing;
pub mod why;

use anyhow::Result;
use muster_model::JobRef;
use muster_slurm::values::ids;

pub fn job_name(text: &str) -> Result<JobRef, String> {
    match <[_; 1]>::try_from(ids::parse(text)?) {
        Ok([named]) if named.step.is_none() => Ok(named.job),
        _ => Err("name one job, such as 1234, or one task of an array, such as 1234_5".into()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(muster_client::console::print(muster_slurm::json::printable(
        serde_json::to_string_pretty(value)?,
    ))?)
}
