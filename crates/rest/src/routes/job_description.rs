//! Slurm's description of a job, as the options of `sbatch` and the words of `scontrol update`.

use anyhow::{Error, Result, bail, ensure};
use muster_slurm::json::jobs::MAIL_TYPES;
use muster_slurm::values::{self, list, list_of, name_of, one_of};

use crate::members::Kind::{Flag, Hosts, List, Number, Text, Texts, Time};
use crate::members::{Given, Member};

/// A key is the option, and after a space the word, if a job can be changed in that respect.
pub(super) const DESCRIPTION: &[Member] = &[
    ("script", Text, ""),
    ("argv", Texts, ""),
    ("environment", Texts, ""),
    ("current_working_directory", Text, "chdir WorkDir"),
    ("standard_input", Text, "input StdIn"),
    ("standard_output", Text, "output StdOut"),
    ("standard_error", Text, "error StdErr"),
    ("open_mode", List, "open-mode"),
    ("name", Text, "job-name JobName"),
    ("comment", Text, "comment Comment"),
    ("admin_comment", Text, " AdminComment"),
    ("extra", Text, "extra Extra"),
    ("account", Text, "account Account"),
    ("qos", Text, "qos QOS"),
    ("wckey", Text, "wckey WCKey"),
    ("clusters", Text, "clusters"),
    ("partition", Text, "partition Partition"),
    ("reservation", Text, "reservation ReservationName"),
    ("array", Text, "array"),
    ("dependency", Text, "dependency Dependency"),
    ("hold", Flag, "hold"),
    ("nice", Number, "nice Nice"),
    ("priority", Number, "priority Priority"),
    ("begin_time", Time, "begin StartTime"),
    ("deadline", Time, "deadline Deadline"),
    ("time_limit", Number, "time TimeLimit"),
    ("time_minimum", Number, "time-min TimeMin"),
    ("requeue", Flag, "requeue Requeue"),
    ("kill_on_node_fail", Flag, "no-kill"),
    ("oom_kill_step", Number, "oom-kill-step"),
    ("kill_warning_signal", Text, "signal"),
    ("kill_warning_delay", Number, ""),
    ("kill_warning_flags", List, ""),
    ("mail_type", List, "mail-type MailType"),
    ("mail_user", Text, "mail-user MailUser"),
    ("nodes", Text, "nodes NumNodes"),
    ("minimum_nodes", Number, "nodes NumNodes"),
    ("maximum_nodes", Number, "nodes NumNodes"),
    ("required_nodes", Hosts, "nodelist ReqNodeList"),
    ("excluded_nodes", Hosts, "exclude ExcNodeList"),
    ("constraints", Text, "constraint Features"),
    ("shared", List, "exclusive OverSubscribe"),
    ("overcommit", Flag, "overcommit"),
    ("distribution", Text, "distribution"),
    ("tasks", Number, "ntasks NumTasks"),
    ("tasks_per_node", Number, "ntasks-per-node TasksPerNode"),
    ("tasks_per_socket", Number, "ntasks-per-socket"),
    ("tasks_per_core", Number, "ntasks-per-core"),
    ("ntasks_per_tres", Number, "ntasks-per-gpu"),
    ("cpus_per_task", Number, "cpus-per-task CPUsPerTask"),
    ("minimum_cpus", Number, "ntasks NumCPUs"),
    ("minimum_cpus_per_node", Number, "mincpus MinCPUsNode"),
    ("sockets_per_node", Number, "sockets-per-node ReqSockets"),
    ("threads_per_core", Number, "threads-per-core ReqThreads"),
    ("memory_per_cpu", Number, "mem-per-cpu MinMemoryCPU"),
    ("memory_per_node", Number, "mem MinMemoryNode"),
    ("temporary_disk_per_node", Number, "tmp MinTmpDiskNode"),
    ("licenses", Text, "licenses Licenses"),
    ("tres_per_job", Text, "gpus TresPerJob"),
    ("tres_per_node", Text, "gres TresPerNode"),
    ("tres_per_socket", Text, "gpus-per-socket"),
    ("tres_per_task", Text, "tres-per-task TresPerTask"),
    ("cpus_per_tres", Text, "cpus-per-gpu CpusPerTres"),
    ("memory_per_tres", Text, "mem-per-gpu MemPerTres"),
    ("tres_bind", Text, "tres-bind"),
    ("memory_binding", Text, "mem-bind"),
    ("cpu_frequency", Text, "cpu-freq"),
    ("profile", List, "profile"),
    ("account_gather_frequency", Text, "acctg-freq"),
    ("wait_all_nodes", Flag, ""),
];

fn mail_types(names: &str) -> Result<String> {
    let translate = |name: &str| match name {
        "ARRAY_TASKS" | "STAGE_OUT" => Ok(name.to_owned()),
        _ => Ok(name_of(&one_of(name, &MAIL_TYPES)?, &values::MAIL_TYPES).into()),
    };
    Ok(list_of(names, translate).map_err(Error::msg)?.join(","))
}

fn node_range(given: &Given) -> String {
    let count = |name| given.text(name).filter(|count| *count != "0");
    match (
        given.text("nodes").filter(|text| !text.is_empty()),
        count("minimum_nodes"),
        count("maximum_nodes"),
    ) {
        (Some(range), ..) => range.into(),
        (None, least, Some(most)) => format!("{}-{most}", least.unwrap_or("1")),
        (None, least, None) => least.unwrap_or("1").into(),
    }
}

/// What follows `gres/gpu:`.
fn of_gpus<'a>(path: &str, text: &'a str) -> Result<&'a str> {
    match text
        .trim_start_matches("gres")
        .trim_start_matches(['/', ':'])
        .strip_prefix("gpu")
    {
        Some(rest) => Ok(Some(rest.trim_start_matches([':', '=']))
            .filter(|rest| !rest.is_empty())
            .unwrap_or("1")),
        None => bail!("{path} is only for GPUs; write such as gres/gpu:2"),
    }
}

pub(super) fn options(given: &Given) -> Result<Vec<String>> {
    let mut options = Vec::new();
    for (path, key, text) in given.keyed().filter(|(.., text)| !text.is_empty()) {
        let option = key.split(' ').next().unwrap_or_default();
        ensure!(
            !option.is_empty(),
            "{path} can be set only once the job has been submitted"
        );
        let with = |value: &str| format!("--{option}={value}");
        options.push(match (path, text) {
            ("hold" | "overcommit" | "requeue", "yes") | ("kill_on_node_fail", "no") => format!("--{option}"),
            ("requeue", _) => "--no-requeue".into(),
            ("priority", "0") => "--hold".into(),
            ("hold" | "overcommit" | "kill_on_node_fail", _) | ("profile", "NOT_SET") => continue,
            // For a count, zero is how clients say nothing.
            (_, "0") if !["memory_per_node", "memory_per_cpu", "array", "name", "comment", "extra"].contains(&path) => {
                continue;
            }
            ("minimum_cpus", _) if given.text("tasks").is_some_and(|tasks| tasks != "0") => continue,
            ("minimum_cpus", cpus) => {
                let each = given
                    .text("cpus_per_task")
                    .and_then(|each| values::count(each).ok())
                    .unwrap_or(1);
                with(&values::count(cpus).map_err(Error::msg)?.div_ceil(each).to_string())
            }
            ("nodes" | "minimum_nodes" | "maximum_nodes", _) => with(&node_range(given)),
            ("shared", "none") => "--exclusive".into(),
            ("shared", "oversubscribe") => "--oversubscribe".into(),
            ("mail_type", names) => with(&mail_types(names)?),
            ("tres_per_job" | "tres_per_socket" | "cpus_per_tres" | "memory_per_tres", _) => with(of_gpus(path, text)?),
            ("kill_warning_signal", signal) => {
                let flags = list(given.text("kill_warning_flags").unwrap_or_default());
                let target = if flags.iter().any(|flag| flag == "BATCH_JOB") {
                    "B:"
                } else {
                    ""
                };
                with(&format!(
                    "{target}{signal}@{}",
                    given.text("kill_warning_delay").unwrap_or("60")
                ))
            }
            _ => with(text),
        });
    }
    Ok(options)
}

/// A hold or a release is no word, and is left to the caller.
pub(super) fn update_words(given: &Given) -> Result<Vec<String>> {
    let has_payload =
        given.text("script").is_some() || !given.texts("argv").is_empty() || !given.texts("environment").is_empty();
    ensure!(!has_payload, "a job's script, argv and environment cannot be changed");
    let word = |(path, key, text): (&str, &str, &str)| {
        let Some((_, key)) = key.split_once(' ') else {
            bail!("a job's {path} cannot be changed")
        };
        let value = match path {
            "nodes" | "minimum_nodes" | "maximum_nodes" => node_range(given),
            "mail_type" => mail_types(text)?,
            "shared" => if text == "oversubscribe" { "yes" } else { "no" }.into(),
            _ => text.into(),
        };
        Ok(format!("{key}={value}"))
    };
    given.keyed().filter(|(path, ..)| *path != "hold").map(word).collect()
}
