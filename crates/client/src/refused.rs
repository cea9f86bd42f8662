//! A refusal from the server, as an error that a command can show.

use std::fmt;

use muster_model::Refusal;
use muster_slurm::wording;

#[derive(Debug)]
pub struct Refused(pub Refusal);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&wording::refusal(&self.0))
    }
}

impl std::error::Error for Refused {}
