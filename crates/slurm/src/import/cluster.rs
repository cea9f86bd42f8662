//! The settings of `slurm.conf` that are for the whole cluster.

use std::path::Path;

use muster_model::{
    BillingRule, Config, Hardware, HealthConfig, Hosts, Private, ResetPeriod, TimeLimit, Weights, WrittenTime,
    is_pattern,
};

use super::Reader;
use super::file::{Line, Settings, is, last_value, unused};
use super::losses::Place;
use crate::values::{
    Parsed, count, hosts, licences, list, megabytes, number, one_of, preempt_mode, seconds, time_limit,
};

const RESET_PERIODS: [(&str, ResetPeriod); 5] = [
    ("DAILY", ResetPeriod::Daily),
    ("WEEKLY", ResetPeriod::Weekly),
    ("MONTHLY", ResetPeriod::Monthly),
    ("QUARTERLY", ResetPeriod::Quarterly),
    ("YEARLY", ResetPeriod::Yearly),
];
const PRIVATE: [(&str, Private); 6] = [
    ("jobs", Private::Jobs),
    ("usage", Private::Usage),
    ("users", Private::Users),
    ("accounts", Private::Accounts),
    ("events", Private::Events),
    ("reservations", Private::Reservations),
];
/// Each item of these is carried over, or not, by itself.
const LISTS: [&str; 7] = [
    "AccountingStorageEnforce",
    "JobSubmitPlugins",
    "LaunchParameters",
    "PriorityFlags",
    "PrivateData",
    "PrologFlags",
    "SelectTypeParameters",
];

impl Reader {
    /// `dir` is that of slurm.conf.
    pub(super) fn take_general(&mut self, settings: Settings, dir: &Path) -> Parsed<()> {
        let items = |(key, value): (String, String)| match LISTS.iter().any(|name| is(&key, name)) {
            true => list(&value).into_iter().map(|item| (key.clone(), item)).collect(),
            false => vec![(key, value)],
        };
        let left = unused(settings.into_iter().flat_map(items).collect(), |key, value| {
            self.general_setting(key, value, dir)
        })?;
        self.leave_out(left, &Place::Cluster);
        Ok(())
    }

    fn general_setting(&mut self, key: &str, value: &str, dir: &Path) -> Parsed<bool> {
        let config = &mut self.config;
        match (key, value.to_lowercase().as_str()) {
            (_, "") => {}
            ("jobsubmitplugins", "lua" | "job_submit/lua") => config.job_filter = Some(dir.join("job_submit.lua")),
            ("launchparameters", "use_interactive_step") => config.salloc_on_node = true,
            ("priorityflags", "max_tres") => config.usage.billing = BillingRule::Max,
            ("privatedata", "all") => {
                config.private = PRIVATE.map(|(_, what)| what).into();
                return Ok(false);
            }
            // Despite its place, this one makes powered-down nodes visible.
            ("privatedata", "cloud") => {}
            ("privatedata", what) => match one_of(what, &PRIVATE) {
                Ok(what) => config.private.push(what),
                Err(_) => return Ok(false),
            },
            ("defcpupergpu" | "defmempergpu" | "overtimelimit", _) => {
                self.partition_defaults.push((key.into(), value.into()))
            }
            ("selecttype", "select/linear") => self
                .partition_defaults
                .push(("oversubscribe".into(), "exclusive".into())),
            ("preempttype", "preempt/partition_prio") => self.preempts_by_partition = true,
            ("topologyplugin", "topology/tree") => self.has_switches = true,
            ("schedulerparameters", all) => {
                let (waits, others): (Vec<_>, Vec<_>) = list(all)
                    .into_iter()
                    .partition(|item| item.starts_with("max_switch_wait="));
                let wait = waits.last().and_then(|item| item.split_once('='));
                config.max_switch_wait_seconds = wait.map(|(_, seconds)| number(seconds)).transpose()?;
                return Ok(others.is_empty());
            }
            ("suspendexcparts", _) => self.partitions_kept_on = list(value),
            (
                "selecttypeparameters",
                "cr_core_memory" | "cr_cpu_memory" | "cr_memory" | "cr_core_default_dist_block",
            ) => {}
            // These are judged together, once all is read.
            ("accountingstorageenforce", flag) => return Ok(flag != "wckeys"),
            ("prioritytype", "priority/basic") => {}
            _ => return cluster_setting(config, key, value),
        }
        Ok(true)
    }

    /// A setting that is absent has a meaning too.
    pub(super) fn settle_defaults(&mut self, general: &[Line]) {
        let given = |name| last_value(general, name).map(str::to_lowercase);
        let config = &mut self.config;
        config.usage.budgets_fade = config.priority.half_life.0 != TimeLimit::Unlimited;
        if config.default_memory_per_node_mb.is_some_and(|mb| mb > 0) {
            config.default_memory_per_cpu_mb = None;
        } else if config.default_memory_per_cpu_mb.is_some() {
            config.default_memory_per_node_mb = None;
        }
        if given("PriorityType").is_some_and(|kind| kind == "priority/basic") {
            config.priority.weights = Weights::default();
        }
        let enforced = given("AccountingStorageEnforce").unwrap_or("(none)".into());
        let has = |flag| list(&enforced).iter().any(|listed| listed == flag || listed == "all");
        let has_database = given("AccountingStorageType").is_some_and(|kind| !kind.ends_with("none"));
        if (has_database || enforced != "(none)") && !(has("safe") && has("qos")) {
            self.note(&format!("AccountingStorageEnforce={enforced}"));
        }
        for key in ["EnforcePartLimits", "ReturnToService"] {
            if given(key).is_none() {
                self.note(&format!("{key}=(none)"));
            }
        }
        if given("SelectType").or(given("SelectTypeParameters")).is_none() {
            self.note("SelectType=(none)");
        }
    }

    /// Where memory is counted, Slurm gives a job that asks for none all that its nodes have.
    pub(super) fn settle_memory(&mut self, general: &[Line]) {
        if !last_value(general, "SelectTypeParameters").is_some_and(|all| all.to_lowercase().contains("memory")) {
            return;
        }
        let config = &self.config;
        let without = config
            .partitions
            .iter()
            .filter(|partition| config.default_memory(partition).is_none());
        for name in Vec::from_iter(without.map(|partition| partition.name.clone())) {
            self.leave_out(vec![("DefMemPerCPU".into(), "(none)".into())], &Place::Partition(name));
        }
    }

    /// Under Slurm's preemption by partition, every partition gives way that does not say otherwise.
    pub(super) fn settle_preemption(&mut self) {
        for partition in &mut self.config.partitions {
            partition.preemptible =
                (self.preempts_by_partition && partition.preemptible != Some(false)).then_some(true);
        }
    }

    /// Slurm lets these settings stand without the programs that they are for.
    pub(super) fn settle_health_and_power(&mut self) {
        let Config {
            health,
            power,
            nodes,
            partitions,
            ..
        } = &mut self.config;
        if health.program.is_none() {
            *health = HealthConfig::default();
        }
        for partition in partitions.iter_mut() {
            partition.keep_on |= self.partitions_kept_on.contains(&partition.name);
        }
        if power.has_programs() {
            // These are what Slurm takes an undescribed node to have.
            for node in nodes.iter_mut().filter(|node| node.cloud) {
                node.memory_mb.get_or_insert(1);
                if node.hardware(Hardware::default()).cpus() == 0 {
                    node.cpus = Some(1);
                }
            }
            return;
        }
        let mut is_wanted = power.suspend_program.take().or(power.resume_program.take()).is_some();
        is_wanted |= power.suspend_after_seconds.take().is_some();
        for node in nodes {
            is_wanted |= std::mem::take(&mut node.cloud);
        }
        for partition in partitions {
            is_wanted |= partition.suspend_after_seconds.take().is_some();
        }
        if is_wanted {
            self.note("SuspendProgram and ResumeProgram");
        }
    }
}

pub(super) fn memory(text: &str) -> Parsed<u64> {
    if is(text, "UNLIMITED") { Ok(0) } else { megabytes(text) }
}

/// None is for ever.
pub(super) fn suspend_time(text: &str) -> Parsed<Option<u32>> {
    let is_endless = ["INFINITE", "NONE", "-1"].iter().any(|word| is(text, word));
    (!is_endless).then(|| number(text)).transpose()
}

/// Takes each `:COUNT` out of a list such as `a[1-9]:4,b`, and says whether there was any.
fn without_counts(lists: &str) -> (String, bool) {
    let mut pieces = lists.split(':');
    let first = pieces.next().unwrap_or_default().to_owned();
    let rest = pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit()));
    (first + &String::from_iter(rest), lists.contains(':'))
}

pub(crate) fn cluster_setting(config: &mut Config, key: &str, value: &str) -> Parsed<bool> {
    let weights = &mut config.priority.weights;
    let is_path = value.starts_with('/');
    let is_one_program = is_path && !is_pattern(value.as_ref());
    let (health, power) = (&mut config.health, &mut config.power);
    match key {
        "clustername" => config.name = value.to_lowercase(),
        "firstjobid" => config.first_job_id = count(value)?,
        "maxarraysize" => config.max_array_size = number(value)?,
        "defmempercpu" => config.default_memory_per_cpu_mb = Some(memory(value)?).filter(|&mb| mb > 0),
        "defmempernode" => config.default_memory_per_node_mb = Some(memory(value)?),
        "licenses" => config.licenses = licences(value)?.into_iter().collect(),
        "maxmempercpu" => config.max_memory_per_cpu_mb = Some(memory(value)?).filter(|&mb| mb > 0),
        "priorityweightage" => weights.age = number(value)?,
        "priorityweightassoc" => weights.association = number(value)?,
        "priorityweightfairshare" => weights.fair_share = number(value)?,
        "priorityweightjobsize" => weights.size = number(value)?,
        "priorityweightpartition" => weights.partition = number(value)?,
        "priorityweightqos" => weights.qos = number(value)?,
        "prioritymaxage" => config.priority.max_age = WrittenTime(time_limit(value)?),
        "prioritydecayhalflife" => config.priority.half_life = WrittenTime(time_limit(value)?),
        "preemptmode" => match preempt_mode(value) {
            Ok(Some(mode)) => config.preempted_jobs = mode,
            _ => return Ok(is(value, "OFF")),
        },
        "preemptexempttime" if value == "-1" => {}
        "preemptexempttime" => config.preempt_exempt_seconds = Some(seconds(value)?).filter(|&time| time > 0),
        "grestypes" => {}
        "accountingstoragetres" => config.hide_gpu_types = !value.to_lowercase().contains("gres/gpu:"),
        "tmpfs" => config.scratch_dir = Some(value.into()),
        "prologepilogtimeout" if value != "0" => config.prolog_epilog_timeout_seconds = Some(number(value)?),
        "killwait" => config.kill_wait_seconds = number(value)?,
        "slurmdtimeout" if value != "0" => config.node_timeout_seconds = number(value)?,
        "minjobage" if value != "0" => config.ended_job_seconds = number(value)?,
        // Slurm runs every one that is given.
        "prolog" if is_path && config.prolog.is_none() => config.prolog = Some(value.into()),
        "epilog" if is_path && config.epilog.is_none() => config.epilog = Some(value.into()),
        "prologslurmctld" if is_path && config.server_prolog.is_none() => config.server_prolog = Some(value.into()),
        "epilogslurmctld" if is_path && config.server_epilog.is_none() => config.server_epilog = Some(value.into()),
        "healthcheckprogram" if is_path => health.program = Some(value.into()),
        "healthcheckinterval" => health.program_seconds = number(value)?,
        "healthchecknodestate" => {
            let states = Vec::from_iter(list(value).into_iter().filter(|state| !is(state, "CYCLE")));
            health.program_only_when_idle = !states.is_empty() && states.iter().all(|state| is(state, "IDLE"));
            return Ok(health.program_only_when_idle || states.iter().all(|state| is(state, "ANY")));
        }
        "rebootprogram" => config.reboot_command = Some(value.into()),
        "suspendprogram" if is_path => power.suspend_program = Some(value.into()),
        "resumeprogram" if is_path => power.resume_program = Some(value.into()),
        "resumefailprogram" if is_path => power.resume_fail_program = Some(value.into()),
        "suspendtime" => power.suspend_after_seconds = suspend_time(value)?,
        "suspendtimeout" => power.suspend_timeout_seconds = number(value)?,
        "resumetimeout" => power.resume_timeout_seconds = count(value)?,
        "suspendexcnodes" => {
            // Where Slurm would keep only so many of a list on, all of it is kept on.
            let (lists, has_counts) = without_counts(value);
            power.keep_on = Some(Hosts::checked(hosts(&lists)?)?);
            return Ok(!has_counts);
        }
        "taskprolog" if is_one_program => config.task_prolog = Some(value.into()),
        "taskepilog" if is_one_program => config.task_epilog = Some(value.into()),
        "priorityusageresetperiod" if is(value, "NONE") || is(value, "NOW") => {}
        "priorityusageresetperiod" => config.usage.reset = Some(one_of(value, &RESET_PERIODS)?),
        _ => return Ok(false),
    }
    Ok(true)
}
