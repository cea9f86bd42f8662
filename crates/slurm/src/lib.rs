//! Slurm's language: its options, directives, variables, output formats and `slurm.conf`. No other library crate
//! knows how Slurm spells anything.
//!
//! This crate is internal to Muster and has no stable interface.

pub mod accounts;
pub mod configuration;
pub mod container;
pub mod crontab;
pub mod diagnostics;
pub mod environment;
pub mod fields;
pub mod file_pattern;
pub mod foreign;
mod foreign_directives;
pub mod gpus;
pub mod import;
pub mod job_desc;
pub mod json;
pub mod mail;
pub mod multi_prog;
pub mod node_changes;
pub mod options;
pub mod partition_rules;
pub mod records;
pub mod reports;
pub mod request;
pub mod reservations;
pub mod script;
pub mod topology;
pub mod triggers;
pub mod update;
pub mod values;
pub mod wording;

/// The release of Slurm whose behaviour is followed. Launchers read it from `srun --version`.
pub const SLURM_VERSION: &str = "26.05.3";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Sbatch,
    Srun,
    Salloc,
    Squeue,
    Sinfo,
    Sacct,
    Sstat,
    Scancel,
    Scontrol,
    Sattach,
    Sbcast,
    Sacctmgr,
    Sshare,
    Sprio,
    Sreport,
    Sdiag,
    Strigger,
    Scrontab,
    Slurmrestd,
}

impl Command {
    pub const ALL: [Self; 19] = {
        [
            Self::Sbatch,
            Self::Srun,
            Self::Salloc,
            Self::Squeue,
            Self::Sinfo,
            Self::Sacct,
            Self::Sstat,
            Self::Scancel,
            Self::Scontrol,
            Self::Sattach,
            Self::Sbcast,
            Self::Sacctmgr,
            Self::Sshare,
            Self::Sprio,
            Self::Sreport,
            Self::Sdiag,
            Self::Strigger,
            Self::Scrontab,
            Self::Slurmrestd,
        ]
    };

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|command| command.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.usage().0
    }

    /// The command's name, what follows its options, and what it does.
    pub fn usage(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Sbatch => ("sbatch", " [SCRIPT [ARGUMENT...]]", "Queue a script"),
            Self::Srun => (
                "srun",
                " PROGRAM [ARGUMENT...]",
                "Run tasks, in the present job or in a new one",
            ),
            Self::Salloc => (
                "salloc",
                " [PROGRAM [ARGUMENT...]]",
                "Hold nodes while a program or a shell runs here",
            ),
            Self::Squeue => ("squeue", "", "List waiting and running jobs"),
            Self::Sinfo => ("sinfo", "", "List partitions and nodes"),
            Self::Sacct => ("sacct", "", "List past and present jobs, with their steps"),
            Self::Sstat => ("sstat", "", "Show what running steps have used"),
            Self::Scancel => ("scancel", " [JOB[_TASK][.STEP]...]", "Cancel or signal jobs"),
            Self::Scontrol => ("scontrol", " COMMAND", "Show or change jobs, nodes and partitions"),
            Self::Sacctmgr => (
                "sacctmgr",
                " COMMAND",
                "Show or change accounts, users and qualities of service",
            ),
            Self::Sshare => (
                "sshare",
                "",
                "Show each account's and user's share, and what they have used",
            ),
            Self::Sprio => ("sprio", "", "Show what waiting jobs' priorities are made of"),
            Self::Sreport => ("sreport", " REPORT", "Sum up the cluster's use, by account and by user"),
            Self::Sdiag => ("sdiag", "", "Show the server's counts of jobs, scheduling and requests"),
            Self::Strigger => ("strigger", "", "Have the server run a program when something happens"),
            Self::Scrontab => ("scrontab", " [FILE]", "Show or change your jobs that recur"),
            Self::Slurmrestd => ("slurmrestd", " HOST:PORT|unix:PATH...", "Serve Slurm's REST API"),
            Self::Sattach => ("sattach", " JOB.STEP", "Follow a running step's output"),
            Self::Sbcast => ("sbcast", " SOURCE DESTINATION", "Copy a file to each of a job's nodes"),
        }
    }
}

/// Reads a list that an option names. None is anywhere near the limit unless it is the wrong file.
pub fn read_list(path: &std::path::Path) -> std::io::Result<Vec<u8>> {
    use std::io::Read;
    const MAX_BYTES: usize = 16 << 20;
    let mut text = Vec::new();
    match std::fs::File::open(path)?
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut text)?
    {
        0..=MAX_BYTES => Ok(text),
        _ => Err(std::io::Error::other(format!(
            "it is over the limit of {} MB",
            MAX_BYTES >> 20
        ))),
    }
}

/// Makes a user's text safe to print on another user's terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
