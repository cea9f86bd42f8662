//! Reads what a real Slurm's commands print into Muster's own terms. What cannot be read is left at its default, since
//! releases and sites differ, and part of the picture is better than none.

mod cluster;
mod jobs;
mod sharing;

use std::collections::HashMap;

use muster_model::{Timestamp, hostlist};

pub use self::cluster::{account_tree, config, update_view};
pub use self::jobs::{SACCT_FIELDS, attempts, job};
pub use self::sharing::{QOS_FIELDS, lost_reservation, qos_lines, reservations, usage};
use crate::values::dates::{self, Looking};

/// The value for `sacct --delimiter`; no name or path has it.
pub const DELIMITER: &str = "\u{1f}";

/// One job, node or other thing.
#[derive(Clone, Debug, Default)]
pub struct Fields(HashMap<String, String>);

impl Fields {
    /// Each line of `scontrol --oneliner show`, in which a value may have spaces.
    pub fn of_scontrol(text: &str) -> Vec<Self> {
        let is_key = |key: &str| {
            key.starts_with(char::is_uppercase) && key.chars().all(|c| c.is_alphanumeric() || "/:_".contains(c))
        };
        let of_line = |line: &str| {
            let mut pairs: Vec<(String, String)> = Vec::new();
            for word in line.trim_end().split(' ') {
                match (word.split_once('=').filter(|(key, _)| is_key(key)), pairs.last_mut()) {
                    (Some((key, value)), _) => pairs.push((key.into(), value.into())),
                    (None, Some((_, value))) => *value += &format!(" {word}"),
                    (None, None) => {}
                }
            }
            (!pairs.is_empty()).then(|| Self(pairs.into_iter().rev().collect()))
        };
        text.lines().filter_map(of_line).collect()
    }

    /// The `Key = value` lines of `scontrol show config`.
    pub fn of_settings(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Self(
            pairs
                .map(|(key, value)| (key.trim().into(), value.trim().into()))
                .collect(),
        )
    }

    /// The rows under `sacct`'s header. What follows a line break in the last column is dropped.
    pub fn of_sacct(text: &str) -> Vec<Self> {
        let mut rows = text
            .lines()
            .map(|line| line.split(DELIMITER).map(String::from).collect::<Vec<_>>());
        let names = rows.next().unwrap_or_default();
        rows.filter(|row| row.len() == names.len())
            .map(|row| Self(names.iter().cloned().zip(row).collect()))
            .collect()
    }

    /// The first of these that has a value.
    pub fn get(&self, names: &str) -> Option<&str> {
        let values = names
            .split(' ')
            .filter_map(|name| self.0.get(name))
            .map(|value| value.trim());
        values
            .into_iter()
            .find(|value| !["", "(null)", "N/A", "Unknown", "None assigned"].contains(value))
    }

    fn text(&self, names: &str) -> String {
        self.get(names).unwrap_or_default().into()
    }

    fn number<T: std::str::FromStr>(&self, names: &str) -> Option<T> {
        self.get(names)?.parse().ok()
    }

    fn time(&self, names: &str) -> Option<Timestamp> {
        dates::parse(self.get(names)?, Looking::Back).ok()
    }

    fn hosts(&self, names: &str) -> Vec<String> {
        hostlist::expand(self.get(names).unwrap_or_default()).unwrap_or_default()
    }

    /// One item of a list such as `cpu=4,mem=8G`.
    fn resource(&self, names: &str, resource: &str) -> Option<&str> {
        self.get(names)?
            .split(',')
            .find_map(|item| item.strip_prefix(resource)?.strip_prefix('='))
    }

    fn amount(&self, names: &str, resource: &str) -> u64 {
        self.resource(names, resource).and_then(bytes).unwrap_or(0)
    }
}

/// A number that may have a fraction and a unit.
fn bytes(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power = "KMGTP"
        .find(text[digits.len()..].chars().next().unwrap_or(' '))
        .map_or(0, |place| place as i32 + 1);
    Some((digits.parse::<f64>().ok()? * 1024f64.powi(power)) as u64)
}

#[cfg(test)]
mod tests {
    use muster_model::{Attempt, ConditionState, JobState, Memory};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_a_waiting_job() {
        let line = "JobId=8 ArrayJobId=7 ArrayTaskId=1-3%2 JobName=a b UserId=u(21) JobState=PENDING Reason=Dependency \
            Dependency=afterok:5(failed) TimeLimit=01:00:00 StartTime=Unknown Partition=p NodeList= NumNodes=2-2 \
            NumTasks=4 CPUs/Task=2 TRES=cpu=8,mem=1.50G,node=2,license/matlab=2 WorkDir=/a b";
        let job = job(&Fields::of_scontrol(line)[0]).unwrap();
        assert_eq!(
            (crate::values::ids::show(&job).as_str(), job.request.name.as_str()),
            ("7_[1-3]", "a b")
        );
        assert_eq!(
            (job.owner.uid, job.limits.memory, job.request.shape.least_cpus()),
            (21, Memory::PerNode(768), 8)
        );
        assert_eq!(job.dependency.unwrap().verdict(), ConditionState::Hopeless);
        assert_eq!(job.request.shape.licences, [("matlab".into(), 2)]);
    }

    #[test]
    fn reads_a_job_that_ran_out_of_memory() {
        let text = "JobID|JobIDRaw|State|ExitCode|Start|NodeList|NTasks|AllocTRES|UserCPU|TRESUsageInTot|End\n\
            7_2|9|OUT_OF_MEMORY|0:125|2026-01-01T00:00:00|n[1-2]||cpu=5,mem=4G,node=2|01:02.500||\n\
            7_2.0|9.0|OUT_OF_MEMORY|0:125|2026-01-01T00:00:00|n[1-2]|3|cpu=5|1-00:00:01|mem=2048K|2026-01-03T00:00:00\n";
        let [Attempt { job, steps }] = &attempts(&Fields::of_sacct(&text.replace('|', DELIMITER)))[..] else {
            panic!()
        };
        assert_eq!(
            (job.state(), job.array_task(), job.cpus(), job.memory_mb()),
            (JobState::OutOfMemory, Some(2), 5, 4096)
        );
        let usage = steps[0].usage();
        assert_eq!(
            (steps[0].tasks(), usage.cpu.user_ms, usage.rss_kb.total),
            (3, 86_401_000, 2048)
        );
    }

    proptest! {
        #[test]
        fn survives_any_values(line in "((JobId|NodeList|JobState|TRES|NumNodes|NumTasks|StartTime|NodeName|Gres|CPUTot)=\
            (1|n\\[1-3\\]|RUNNING|cpu=9999999999|mem=1e99P|2026-01-01|gpu:9\\(S\\)|\\PC{0,6}) ){0,12}") {
            let all = Fields::of_scontrol(&line);
            prop_assert!(all.iter().filter_map(job).count() <= 1);
            prop_assert!(config(&Fields::default(), &all, &all, &all).nodes.len() <= 1);
        }
    }
}
