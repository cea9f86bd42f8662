//! A partition's rules, in the words that `slurm.conf` and `scontrol` share.

use muster_model::{MAX_JOBS_PER_CPU, PartitionRules};

use crate::values::{Parsed, billing, count, list, megabytes, number, optional, yes_or_no};

/// Stands for `OverTimeLimit=UNLIMITED`.
const YEAR_MINUTES: u32 = 365 * 24 * 60;
/// Slurm's, for `OverSubscribe=FORCE` with no number.
const USUAL_JOBS_PER_CPU: u32 = 4;

fn is_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn names(text: &str) -> Vec<String> {
    if is_any(text, &["ALL"]) { Vec::new() } else { list(text) }
}

fn unless_unlimited<T>(text: &str, read: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    (!is_any(text, &["UNLIMITED", "INFINITE", "NONE", "0"]))
        .then(|| read(text))
        .transpose()
}

/// `key` is in lower case. Returns false for a setting that is no rule, or one that Muster does not have.
pub fn set(rules: &mut PartitionRules, key: &str, value: &str) -> Parsed<bool> {
    let lower = value.to_lowercase();
    match key {
        "allowgroups" => rules.allow_groups = names(value),
        "allowaccounts" => rules.allow_accounts = names(&lower),
        "denyaccounts" => rules.deny_accounts = list(&lower),
        "allowqos" => rules.allow_qos = names(&lower),
        "denyqos" => rules.deny_qos = list(&lower),
        "qos" => rules.qos = optional(&lower).filter(|name| name != "n/a"),
        "hidden" => rules.hidden = yes_or_no(value)?,
        "minnodes" => rules.min_nodes = Some(number(value)?).filter(|&least| least > 1),
        "maxcpuspernode" => rules.max_cpus_per_node = unless_unlimited(value, count)?,
        "defcpupergpu" => rules.default_cpus_per_gpu = unless_unlimited(value, count)?,
        "defmempergpu" => rules.default_memory_per_gpu_mb = unless_unlimited(value, megabytes)?,
        "overtimelimit" if is_any(value, &["UNLIMITED", "INFINITE"]) => rules.over_time_minutes = Some(YEAR_MINUTES),
        "overtimelimit" => rules.over_time_minutes = unless_unlimited(value, number)?,
        "tresbillingweights" => rules.billing = billing::parse(value)?,
        "oversubscribe" | "shared" if lower == "no" => rules.jobs_per_cpu = None,
        "oversubscribe" | "shared" if lower.starts_with("force") => {
            let jobs = lower
                .split_once(':')
                .map_or(Ok(USUAL_JOBS_PER_CPU), |(_, jobs)| count(jobs))?;
            rules.jobs_per_cpu = Some(jobs.min(MAX_JOBS_PER_CPU)).filter(|&jobs| jobs > 1);
            return Ok(jobs <= MAX_JOBS_PER_CPU);
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Who may enter, as `scontrol` shows it.
pub(crate) fn show_entry(rules: &PartitionRules) -> String {
    let allowed = |names: &[String]| {
        if names.is_empty() {
            "ALL".into()
        } else {
            names.join(",")
        }
    };
    let either = |what: &str, allow: &[String], deny: &[String]| match deny {
        [] => format!("Allow{what}={}", allowed(allow)),
        _ => format!("Deny{what}={}", deny.join(",")),
    };
    format!(
        "AllowGroups={} {} {}",
        allowed(&rules.allow_groups),
        either("Accounts", &rules.allow_accounts, &rules.deny_accounts),
        either("Qos", &rules.allow_qos, &rules.deny_qos)
    )
}

pub(crate) fn show_over_time(rules: &PartitionRules) -> String {
    match rules.over_time_minutes {
        None => "NONE".into(),
        Some(YEAR_MINUTES) => "UNLIMITED".into(),
        Some(minutes) => minutes.to_string(),
    }
}

/// None if there are none.
pub(crate) fn show_job_defaults(rules: &PartitionRules) -> Option<String> {
    let cpus = rules.default_cpus_per_gpu.map(|cpus| format!("DefCpuPerGPU={cpus}"));
    let memory = rules.default_memory_per_gpu_mb.map(|mb| format!("DefMemPerGPU={mb}"));
    optional(&Vec::from_iter(cpus.into_iter().chain(memory)).join(","))
}

/// Those that are set, for the audit log.
pub(crate) fn show(rules: &PartitionRules) -> String {
    let settings = [
        Some(show_entry(rules)),
        rules.qos.as_ref().map(|name| format!("QoS={name}")),
        rules.hidden.then(|| "Hidden=YES".into()),
        rules.min_nodes.map(|least| format!("MinNodes={least}")),
        rules.max_cpus_per_node.map(|most| format!("MaxCPUsPerNode={most}")),
        rules.jobs_per_cpu.map(|jobs| format!("OverSubscribe=FORCE:{jobs}")),
        rules
            .over_time_minutes
            .map(|minutes| format!("OverTimeLimit={minutes}")),
        show_job_defaults(rules),
        rules
            .billing
            .as_ref()
            .map(|weights| format!("TRESBillingWeights={}", billing::show(weights))),
    ];
    Vec::from_iter(settings.into_iter().flatten()).join(" ")
}
