//! What `scontrol show config` and `sacctmgr show config|tres` print.

use muster_model::{
    AccountTree, ClusterView, Config, Hosts, StepId, Timestamp, USUAL_MAX_JOBS_PER_USER,
    USUAL_PROLOG_EPILOG_TIMEOUT_SECONDS,
};

use crate::SLURM_VERSION;
use crate::fields::{Field, Value};
use crate::json::ACCOUNTING_STORAGE;
use crate::json::common::Resource;
use crate::values::{PREEMPT_MODES, dates, name_of, optional, show_licences};

/// The fields of `sacctmgr show tres`.
pub const RESOURCES: &[Field<ResourceGetter>] = &[
    Field::accounted("Type", 8, |resource| resource.r#type.as_str().into()),
    Field::accounted("Name", 15, |resource| resource.name.as_str().into()),
    Field::accounted("ID", 6, |resource| resource.id.into()),
];

/// Slurm's settings that say what Muster always does.
const FIXED: [(&str, &str); 18] = [
    ("AccountingStorageType", ACCOUNTING_STORAGE),
    ("AccountingStoreFlags", "job_comment,job_extra,job_script"),
    ("AuthAltTypes", "auth/jwt"),
    ("AuthType", "auth/muster"),
    ("EnforcePartLimits", "ALL"),
    ("JobAcctGatherType", "jobacct_gather/linux"),
    ("JobFileAppend", "0"),
    ("JobRequeue", "1"),
    ("KillOnBadExit", "0"),
    ("MaxMemPerNode", "UNLIMITED"),
    ("MessageTimeout", "30 sec"),
    ("MpiDefault", "pmix"),
    ("OverTimeLimit", "0 min"),
    ("PrologFlags", "X11"),
    ("PropagateResourceLimitsExcept", "MEMLOCK"),
    ("SchedulerParameters", "(null)"),
    ("TrackWCKey", "Yes"),
    ("WaitTime", "0 sec"),
];

type ResourceGetter = fn(&Resource) -> Value;

/// What a server says of itself.
pub struct Configuration<'a> {
    pub config: &'a Config,
    pub host: &'a str,
    pub version: &'a str,
    pub started: Timestamp,
    pub view: &'a ClusterView,
    pub accounts: &'a AccountTree,
}

impl Configuration<'_> {
    pub fn show(&self) -> String {
        format!("{}\nSlurmctld(primary) at {} is UP\n", self.lines(|_| true), self.host)
    }

    pub fn show_accounting(&self) -> String {
        let others = [
            "AuthType",
            "BOOT_TIME",
            "MessageTimeout",
            "PrivateData",
            "SLURM_VERSION",
            "TrackWCKey",
        ];
        self.lines(|name| name.starts_with("AccountingStor") || others.contains(&name))
    }

    fn lines(&self, is_shown: impl Fn(&str) -> bool) -> String {
        let mut all = settings(self.config, self.host, self.version, self.started);
        all.extend(FIXED.map(|(name, value)| (name, value.into())));
        all.extend(self.found());
        all.retain(|(name, _)| is_shown(name));
        all.sort_by_key(|(name, _)| name.to_lowercase());
        let lines = String::from_iter(all.iter().map(|(name, value)| format!("{name:<23} = {value}\n")));
        format!("Configuration data as of {}\n{lines}", dates::iso(dates::now()))
    }

    /// What follows from the nodes and the accounts as much as from `muster.toml`.
    fn found(&self) -> [(&'static str, String); 12] {
        let Self {
            config, view, accounts, ..
        } = self;
        let resources = Resource::all(view);
        let generic = resources
            .iter()
            .filter(|resource| resource.r#type == "gres" && !resource.name.contains(':'));
        let or_null = |text: Option<String>| text.unwrap_or("(null)".into());
        let has_cgroups = view.nodes.iter().any(|node| !node.enforced().is_empty());
        let preemption = if accounts.qos.values().any(|qos| !qos.preempts.is_empty()) {
            "preempt/qos"
        } else if view.partitions.iter().any(|partition| partition.preemption.is_some()) {
            "preempt/partition_prio"
        } else {
            "(null)"
        };
        [
            (
                "AccountingStorageEnforce",
                if accounts.lists_users() {
                    "associations,limits,qos,safe"
                } else {
                    "limits,safe"
                }
                .into(),
            ),
            ("AccountingStorageHost", self.host.into()),
            (
                "AccountingStorageTRES",
                Vec::from_iter(resources.iter().map(Resource::full_name)).join(","),
            ),
            (
                "GresTypes",
                or_null(optional(
                    &Vec::from_iter(generic.map(|resource| resource.name.as_str())).join(","),
                )),
            ),
            (
                "Licenses",
                or_null(show_licences(&Vec::from_iter(config.licenses.clone()))),
            ),
            (
                "MaxJobCount",
                config.max_jobs_per_user.unwrap_or(USUAL_MAX_JOBS_PER_USER).to_string(),
            ),
            ("MaxJobId", u32::MAX.to_string()),
            ("MaxStepCount", StepId::FIRST_INTERNAL.to_string()),
            ("PreemptType", preemption.into()),
            (
                "ProctrackType",
                if has_cgroups {
                    "proctrack/cgroup"
                } else {
                    "proctrack/linuxproc"
                }
                .into(),
            ),
            (
                "TaskPlugin",
                if has_cgroups {
                    "task/cgroup,task/affinity"
                } else {
                    "task/affinity"
                }
                .into(),
            ),
            (
                "TmpFS",
                config
                    .scratch_dir
                    .as_ref()
                    .map_or("/tmp".into(), |path| path.display().to_string()),
            ),
        ]
    }
}

/// Under the names that `slurm.conf` has for the same settings.
fn settings(config: &Config, host: &str, version: &str, started: Timestamp) -> Vec<(&'static str, String)> {
    let path =
        |path: &Option<std::path::PathBuf>| path.as_ref().map_or("(null)".into(), |path| path.display().to_string());
    let memory = |megabytes: Option<u64>| megabytes.map_or("UNLIMITED".into(), |megabytes| megabytes.to_string());
    let weights = config.priority.weights;
    let Config { health, power, .. } = config;
    let seconds = |seconds: u32| format!("{seconds} sec");
    let text = |text: Option<String>| text.unwrap_or("(null)".into());
    let private = Vec::from_iter(config.private.iter().map(|what| format!("{what:?}").to_lowercase()));
    vec![
        ("BOOT_TIME", dates::iso(started)),
        ("ClusterName", config.name.clone()),
        ("DefMemPerCPU", memory(config.default_memory_per_cpu_mb)),
        ("DefMemPerNode", memory(config.default_memory_per_node_mb)),
        ("Epilog", path(&config.epilog)),
        ("EpilogSlurmctld", path(&config.server_epilog)),
        ("FirstJobId", config.first_job_id.to_string()),
        (
            "HealthCheckInterval",
            seconds(health.program.as_ref().map_or(0, |_| health.program_seconds)),
        ),
        (
            "HealthCheckNodeState",
            if health.program_only_when_idle { "IDLE" } else { "ANY" }.into(),
        ),
        ("HealthCheckProgram", path(&health.program)),
        (
            "JobSubmitPlugins",
            text(config.job_filter.as_ref().map(|_| "lua".into())),
        ),
        (
            "LaunchParameters",
            text(config.salloc_on_node.then(|| "use_interactive_step".into())),
        ),
        ("KillWait", format!("{} sec", config.kill_wait_seconds)),
        ("MaxArraySize", config.max_array_size.to_string()),
        ("MaxMemPerCPU", memory(config.max_memory_per_cpu_mb)),
        ("MinJobAge", format!("{} sec", config.ended_job_seconds)),
        ("MUSTER_VERSION", version.into()),
        (
            "PreemptMode",
            name_of(&Some(config.preempted_jobs), &PREEMPT_MODES).to_uppercase(),
        ),
        (
            "PreemptExemptTime",
            muster_model::ClockTime(config.preempt_exempt_seconds.unwrap_or(0).into()).to_string(),
        ),
        (
            "TopologyPlugin",
            if config.switches.is_empty() {
                "topology/flat"
            } else {
                "topology/tree"
            }
            .into(),
        ),
        ("PriorityDecayHalfLife", config.priority.half_life.0.to_string()),
        ("PriorityMaxAge", config.priority.max_age.0.to_string()),
        ("PriorityType", "priority/multifactor".into()),
        (
            "PriorityUsageResetPeriod",
            config
                .usage
                .reset
                .map_or("NONE".into(), |period| format!("{period:?}").to_uppercase()),
        ),
        ("PriorityWeightAge", weights.age.to_string()),
        ("PriorityWeightAssoc", weights.association.to_string()),
        ("PriorityWeightFairShare", weights.fair_share.to_string()),
        ("PriorityWeightJobSize", weights.size.to_string()),
        ("PriorityWeightPartition", weights.partition.to_string()),
        ("PriorityWeightQOS", weights.qos.to_string()),
        ("PrivateData", optional(&private.join(",")).unwrap_or("none".into())),
        ("Prolog", path(&config.prolog)),
        (
            "PrologEpilogTimeout",
            config
                .prolog_epilog_timeout_seconds
                .unwrap_or(USUAL_PROLOG_EPILOG_TIMEOUT_SECONDS)
                .to_string(),
        ),
        ("PrologSlurmctld", path(&config.server_prolog)),
        ("RebootProgram", text(config.reboot_command.clone())),
        ("ResumeFailProgram", path(&power.resume_fail_program)),
        ("ResumeProgram", path(&power.resume_program)),
        ("ResumeTimeout", seconds(power.resume_timeout_seconds)),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", "select/cons_tres".into()),
        ("SelectTypeParameters", "CR_CPU_MEMORY".into()),
        ("SLURM_VERSION", SLURM_VERSION.into()),
        ("SlurmctldHost[0]", host.into()),
        ("SlurmctldPort", config.port.to_string()),
        ("SlurmdTimeout", format!("{} sec", config.node_timeout_seconds)),
        ("SuspendExcNodes", text(power.keep_on.as_ref().map(Hosts::to_string))),
        ("SuspendProgram", path(&power.suspend_program)),
        (
            "SuspendTime",
            power.suspend_after_seconds.map_or("INFINITE".into(), seconds),
        ),
        ("SuspendTimeout", seconds(power.suspend_timeout_seconds)),
        ("TaskEpilog", path(&config.task_epilog)),
        ("TaskProlog", path(&config.task_prolog)),
    ]
}
