//! `muster.toml`: the site's configuration, and the checks that it must pass.

use crate::Retry;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::hostlist::Hosts;
use crate::partition::one_default_memory;
use crate::{Enforced, Hardware, HealthConfig, Memory, PowerConfig, Preemption, PriorityConfig, WrittenTime};
use crate::{NodeConfig, RecoveryConfig, SwitchConfig, SwitchTree};
use crate::{PartitionConfig, PartitionRecord, PartitionRules, Private, UsageConfig, cap_slots};

pub const SERVER_PORT: u16 = 7817;
pub const AGENT_PORT: u16 = 7818;
pub const USUAL_PROLOG_EPILOG_TIMEOUT_SECONDS: u32 = 600;
pub const USUAL_MAX_JOBS_PER_USER: u32 = 200_000;
/// A lease must outlast the pause between two heartbeats.
const LEAST_LEASE_SECONDS: u32 = 10;

/// A new key must be left out when it is not set, and be taken out by [`Config::for_first_release`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub name: String,
    pub port: u16,
    /// A `postgres://` URL. It may have a password in it, so it is never sent or shown.
    #[serde(skip_serializing)]
    pub store: Option<String>,
    /// Where Prometheus can read the server's metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<std::net::SocketAddr>,
    pub first_job_id: u32,
    /// Waiting and running, with an array's waiting tasks counted as one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_jobs_per_user: Option<u32>,
    /// One more than the highest index that an array may use.
    pub max_array_size: u32,
    pub default_memory_per_cpu_mb: Option<u64>,
    pub default_memory_per_node_mb: Option<u64>,
    pub max_memory_per_cpu_mb: Option<u64>,
    pub batch_only: bool,
    /// Longer jobs wait for an operator's approval.
    pub approval_above: Option<WrittenTime>,
    pub preempted_jobs: Preemption,
    pub keep_records_days: Option<u32>,
    /// A line of sh that prints what `lmstat -a` does.
    pub license_command: Option<String>,
    pub license_poll_seconds: u32,
    /// The time between SIGTERM and SIGKILL.
    pub kill_wait_seconds: u32,
    /// How long a node may be out of touch before its jobs are given up.
    pub node_timeout_seconds: u32,
    /// How long an ended job stays in the queue's listing.
    pub ended_job_seconds: u32,
    pub admin_hosts: Option<Hosts>,
    /// What jobs are held to, on nodes that can.
    pub enforce: Vec<Enforced>,
    /// Where each job's temporary directory is made.
    pub scratch_dir: Option<PathBuf>,
    pub keep_failed_scratch: Option<WrittenTime>,
    /// A program that takes a whole message on its input, as `sendmail -t` does.
    pub sendmail: Option<PathBuf>,
    /// Run on each of a job's nodes, as the agent's user, before and after the job. Either may be a glob pattern.
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    /// Run as the job's user before and after each task.
    pub task_prolog: Option<PathBuf>,
    pub task_epilog: Option<PathBuf>,
    /// The time limit of each prolog and epilog.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prolog_epilog_timeout_seconds: Option<u32>,
    /// Run once on the server, as its user, before and after each job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_prolog: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_epilog: Option<PathBuf>,
    /// A line of sh that reboots the node on which it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot_command: Option<String>,
    /// A Lua script that sees each job and each change first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_filter: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub private: Vec<Private>,
    /// With no program, `salloc` opens its shell on the job's first node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub salloc_on_node: bool,
    /// Jobs' lists of resources leave out the types of their GPUs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hide_gpu_types: bool,
    /// What a quality of service can set for its own jobs, as `GraceTime` and `PreemptExemptTime`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempt_grace_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempt_exempt_seconds: Option<u32>,
    /// The longest that a job waits for the number of switches that it asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_switch_wait_seconds: Option<u32>,
    /// A job is ended once all its GPUs have been idle for so long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_gpu_seconds: Option<u32>,
    /// The size of each user's cache of container images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_cache_gb: Option<u32>,
    #[serde(skip_serializing_if = "RecoveryConfig::is_default")]
    pub recovery: RecoveryConfig,
    /// For the jobs that have no retry options of their own.
    #[serde(skip_serializing_if = "Retry::is_off")]
    pub retry: Retry,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub portal: Option<crate::PortalConfig>,
    #[serde(skip_serializing_if = "UsageConfig::is_default")]
    pub usage: UsageConfig,
    #[serde(skip_serializing_if = "HealthConfig::is_default")]
    pub health: HealthConfig,
    #[serde(skip_serializing_if = "PowerConfig::is_default")]
    pub power: PowerConfig,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub licenses: BTreeMap<String, u32>,
    pub priority: PriorityConfig,
    #[serde(rename = "node", skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeConfig>,
    #[serde(rename = "partition", skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionConfig>,
    #[serde(rename = "switch", skip_serializing_if = "Vec::is_empty")]
    pub switches: Vec<SwitchConfig>,
}

impl Config {
    /// The configuration without the keys that the commands of the first release would refuse.
    pub fn for_first_release(&self) -> Self {
        let mut config = Self {
            prolog_epilog_timeout_seconds: None,
            server_prolog: None,
            server_epilog: None,
            reboot_command: None,
            health: HealthConfig::default(),
            power: PowerConfig::default(),
            job_filter: None,
            private: Vec::new(),
            salloc_on_node: false,
            hide_gpu_types: false,
            usage: UsageConfig::default(),
            preempted_jobs: self.preempted_jobs.for_first_release(),
            preempt_grace_seconds: None,
            preempt_exempt_seconds: None,
            max_switch_wait_seconds: None,
            recovery: RecoveryConfig::default(),
            retry: Retry::default(),
            portal: None,
            switches: Vec::new(),
            idle_gpu_seconds: None,
            image_cache_gb: None,
            ..self.clone()
        };
        for node in &mut config.nodes {
            node.cloud = false;
            node.weight = None;
            node.reserved_memory_mb = None;
        }
        for partition in &mut config.partitions {
            partition.suspend_after_seconds = None;
            partition.keep_on = false;
            partition.set_rules(PartitionRules::default());
        }
        config
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "muster".into(),
            port: SERVER_PORT,
            store: None,
            metrics: None,
            first_job_id: 1,
            max_jobs_per_user: None,
            max_array_size: 1_000_001,
            default_memory_per_cpu_mb: None,
            default_memory_per_node_mb: None,
            max_memory_per_cpu_mb: None,
            batch_only: false,
            approval_above: None,
            preempted_jobs: Preemption::Requeue,
            keep_records_days: None,
            license_command: None,
            license_poll_seconds: 30,
            priority: PriorityConfig::default(),
            kill_wait_seconds: 30,
            node_timeout_seconds: 300,
            ended_job_seconds: 300,
            admin_hosts: None,
            enforce: Enforced::ALL.into(),
            scratch_dir: None,
            keep_failed_scratch: None,
            sendmail: None,
            prolog: None,
            epilog: None,
            task_prolog: None,
            task_epilog: None,
            prolog_epilog_timeout_seconds: None,
            server_prolog: None,
            server_epilog: None,
            reboot_command: None,
            health: HealthConfig::default(),
            power: PowerConfig::default(),
            job_filter: None,
            private: Vec::new(),
            salloc_on_node: false,
            hide_gpu_types: false,
            usage: UsageConfig::default(),
            preempt_grace_seconds: None,
            preempt_exempt_seconds: None,
            max_switch_wait_seconds: None,
            recovery: RecoveryConfig::default(),
            switches: Vec::new(),
            idle_gpu_seconds: None,
            image_cache_gb: None,
            portal: None,
            retry: Retry::default(),
            licenses: BTreeMap::new(),
            nodes: Vec::new(),
            partitions: Vec::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BadConfig {
    #[error("{0}{1}")]
    Syntax(Box<toml::de::Error>, &'static str),
    #[error("line {0}: {1}")]
    Meaning(usize, String),
}

/// The parser's own words do not help with a character that looks right.
fn pasted_character_near(text: &str, at: usize) -> Option<&'static str> {
    let start = text.get(..at)?.rfind('\n').map_or(0, |end| end + 1);
    text[start..].lines().next()?.chars().find_map(|c| match c {
        '\u{2018}'..='\u{201f}' => Some("That line has curly quotes; retype them as straight ones."),
        _ if c.is_whitespace() && !c.is_ascii() => Some("That line has a no-break space; retype it as a plain one."),
        _ => None,
    })
}

/// The line with which the file comes to have this mistake.
fn line_of(text: &str, mistake: &str) -> usize {
    let ends = Vec::from_iter(text.match_indices('\n').map(|(at, _)| at).chain([text.len()]));
    // A value may go on for several lines, and is not cut off in the middle.
    let has_it = |line: usize| {
        let config = ends[line..]
            .iter()
            .find_map(|&end| toml::from_str::<Config>(&text[..end]).ok());
        config.is_none_or(|config| config.check().is_err_and(|found| found == mistake))
    };
    Vec::from_iter(0..ends.len()).partition_point(|&line| !has_it(line)) + 1
}

/// Whether the path of a prolog or an epilog stands for all the files that match it.
pub fn is_pattern(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, BadConfig> {
        let config: Self = toml::from_str(text).map_err(|error| {
            let hint = error
                .span()
                .and_then(|span| pasted_character_near(text, span.start))
                .unwrap_or_default();
            BadConfig::Syntax(Box::new(error), hint)
        })?;
        config
            .check()
            .map_err(|why| BadConfig::Meaning(line_of(text, &why), why))?;
        Ok(config)
    }

    pub fn to_toml(&self) -> Result<String, toml::ser::Error> {
        toml::to_string(self)
    }

    /// The memory of a job that asks for none, if the site has said.
    pub fn default_memory(&self, partition: &PartitionConfig) -> Option<Memory> {
        let per_node = |mb| {
            if mb == 0 {
                Memory::WholeNode
            } else {
                Memory::PerNode(mb)
            }
        };
        let either = |cpu: Option<u64>, node: Option<u64>| cpu.map(Memory::PerCpu).or(node.map(per_node));
        either(
            partition.default_memory_per_cpu_mb,
            partition.default_memory_per_node_mb,
        )
        .or(either(self.default_memory_per_cpu_mb, self.default_memory_per_node_mb))
    }

    pub fn scratch_dir(&self) -> &Path {
        self.scratch_dir.as_deref().unwrap_or("/tmp".as_ref())
    }

    pub fn max_memory_per_cpu(&self, partition: &PartitionConfig) -> Option<u64> {
        partition
            .max_memory_per_cpu_mb
            .or(self.max_memory_per_cpu_mb)
            .filter(|&mb| mb > 0)
    }

    pub fn check(&self) -> Result<(), String> {
        if self.store.is_some() && self.port == 0 {
            return Err("with a store, port cannot be 0, since agents must know where a standby will listen".into());
        }
        if self.store.as_ref().is_some_and(|url| {
            !["postgres://", "postgresql://"]
                .iter()
                .any(|start| url.starts_with(start))
        }) {
            return Err(
                "store must start with postgres://; leave it out to keep the state in the state directory".into(),
            );
        }
        if self.prolog_epilog_timeout_seconds == Some(0) {
            return Err("prolog_epilog_timeout_seconds must be 1 or more".into());
        }
        if self.idle_gpu_seconds == Some(0) {
            return Err("idle_gpu_seconds must be 1 or more; leave it out to end no such job".into());
        }
        if self.recovery.leases && self.node_timeout_seconds < LEAST_LEASE_SECONDS {
            return Err(format!(
                "with recovery.leases, node_timeout_seconds must be {LEAST_LEASE_SECONDS} or more"
            ));
        }
        self.portal.iter().try_for_each(crate::PortalConfig::check)?;
        if self.first_job_id == 0 {
            return Err("first_job_id must be 1 or more".into());
        }
        if self.license_poll_seconds == 0 || (self.license_command.is_some() && self.licenses.is_empty()) {
            return Err("license_command needs licenses to count, and a license_poll_seconds of 1 or more".into());
        }
        if self
            .keep_records_days
            .is_some_and(|days| u64::from(days) * 86_400 <= self.ended_job_seconds.into())
        {
            return Err("keep_records_days must be longer than ended_job_seconds; leave it out to keep all".into());
        }
        one_default_memory(
            "the cluster",
            self.default_memory_per_cpu_mb,
            self.default_memory_per_node_mb,
        )?;
        let paths = [
            &self.scratch_dir,
            &self.sendmail,
            &self.prolog,
            &self.epilog,
            &self.task_prolog,
            &self.task_epilog,
            &self.server_prolog,
            &self.server_epilog,
            &self.job_filter,
            &self.health.program,
            &self.power.suspend_program,
            &self.power.resume_program,
            &self.power.resume_fail_program,
        ];
        let devices = self.nodes.iter().flat_map(|node| &node.gpu_files);
        if let Some(path) = paths
            .into_iter()
            .flatten()
            .chain(devices)
            .chain(&self.health.mounts)
            .find(|path| !path.is_absolute())
        {
            return Err(format!("{path:?} must be a full path, starting with /"));
        }
        if self.health.check_seconds == 0 {
            return Err("health.check_seconds must be 1 or more".into());
        }
        let nodes = self.check_nodes()?;
        self.check_power(&nodes)?;
        self.check_switches(&nodes)?;
        let mut names = HashSet::new();
        for partition in &self.partitions {
            partition.check(&nodes)?;
            if let (Some(Memory::PerCpu(usual)), Some(most)) =
                (self.default_memory(partition), self.max_memory_per_cpu(partition))
                && usual > most
            {
                return Err(format!(
                    "partition {} has a default of {usual} MB for each CPU, above its max_memory_per_cpu_mb of {most}",
                    partition.name
                ));
            }
            if !names.insert(&partition.name) {
                return Err(format!(
                    "there are two partitions named {}; remove or rename one",
                    partition.name
                ));
            }
        }
        cap_slots(&Vec::from_iter(self.partitions.iter().map(PartitionRecord::of)))?;
        match self
            .partitions
            .iter()
            .filter(|partition| partition.default)
            .collect::<Vec<_>>()
            .as_slice()
        {
            [a, b, ..] => Err(format!(
                "partitions {} and {} are both the default; only one can be",
                a.name, b.name
            )),
            _ => Ok(()),
        }
    }

    fn check_power(&self, nodes: &HashSet<&String>) -> Result<(), String> {
        let power = &self.power;
        let is_wanted = power.suspend_program.is_some()
            || power.resume_program.is_some()
            || power.suspend_after_seconds.is_some()
            || self.nodes.iter().any(|node| node.cloud)
            || self
                .partitions
                .iter()
                .any(|partition| partition.suspend_after_seconds.is_some());
        if is_wanted && !power.has_programs() {
            return Err("to power nodes down and up, [power] needs both suspend_program and resume_program".into());
        }
        if power.resume_timeout_seconds == 0 {
            return Err("power.resume_timeout_seconds must be 1 or more".into());
        }
        let is_unsized =
            |node: &&NodeConfig| node.memory_mb.is_none() || node.hardware(Hardware::default()).cpus() == 0;
        if let Some(node) = self.nodes.iter().filter(|node| node.cloud).find(is_unsized) {
            return Err(format!(
                "node {} is in a cloud, so it needs cpus and memory_mb: jobs are given it before it exists",
                node.names
            ));
        }
        let mut kept_on = power.keep_on.iter().flat_map(|hosts| &hosts.0);
        match kept_on.find(|name| !nodes.is_empty() && !nodes.contains(name)) {
            Some(name) => Err(format!("power.keep_on has node {name}, which no [[node]] entry lists")),
            None => Ok(()),
        }
    }

    fn check_switches(&self, nodes: &HashSet<&String>) -> Result<(), String> {
        for SwitchConfig { name, nodes: own, .. } in self.switches.iter().filter(|_| !nodes.is_empty()) {
            if let Some(node) = own.iter().flat_map(|own| &own.0).find(|node| !nodes.contains(node)) {
                return Err(format!("switch {name} has node {node}, which no [[node]] entry lists"));
            }
        }
        SwitchTree::new(&self.switches).map(drop)
    }

    fn check_nodes(&self) -> Result<HashSet<&String>, String> {
        let mut names = HashSet::new();
        for node in &self.nodes {
            if let Some(name) = node.names.0.iter().find(|&name| !names.insert(name)) {
                return Err(format!("node {name} is listed twice; remove one of the entries"));
            }
            let cpus = node
                .hardware(Hardware {
                    sockets: 1,
                    cores_per_socket: 1,
                    threads_per_core: 1,
                    ..Hardware::default()
                })
                .cpus();
            if !(1..=65_536).contains(&cpus) || node.memory_mb == Some(0) {
                return Err(format!(
                    "node {} must have some memory, and from 1 to 65536 CPUs",
                    node.names
                ));
            }
            node.check_devices()
                .map_err(|why| format!("node {} {why}", node.names))?;
            if let Some(declared) = node.cpus.filter(|&declared| declared != cpus) {
                return Err(format!(
                    "node {} has cpus = {declared}, but its sockets, cores and threads make {cpus}; correct or \
                     remove one",
                    node.names
                ));
            }
        }
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SITE: &str = "[[node]]\nnames = \"n[1-2]\"\ncpus = 8\n[[partition]]\nname = \"short\"\nmax_time = \"30\"\n";

    /// A value for every key that the first release lacks.
    const NEWER: &str = r#"
        prolog_epilog_timeout_seconds = 5
        server_prolog = "/a"
        server_epilog = "/a"
        reboot_command = "a"
        health.program = "/a"
        job_filter = "/a"
        private = ["jobs"]
        salloc_on_node = true
        hide_gpu_types = true
        usage.reset = "monthly"
        preempt_grace_seconds = 1
        preempt_exempt_seconds = 1
        max_switch_wait_seconds = 1
        recovery.leases = true
        retry.max_time = "10"
        portal.url = "https://a"
        idle_gpu_seconds = 1
        image_cache_gb = 1
        switch = [{ name = "s", nodes = "n" }]
        power = { suspend_program = "/a", resume_program = "/a" }
        node = [{ names = "n", cpus = 1, memory_mb = 1, cloud = true, weight = 1, reserved_memory_mb = 0 }]
        [[partition]]
        name = "p"
        suspend_after_seconds = 1
        keep_on = true
        allow_groups = ["a"]
        allow_accounts = ["a"]
        allow_qos = ["a"]
        qos = "a"
        hidden = true
        min_nodes = 1
        max_cpus_per_node = 1
        jobs_per_cpu = 2
        default_cpus_per_gpu = 1
        default_memory_per_gpu_mb = 1
        over_time_minutes = 1
        billing.cpu = 1"#;

    /// Serde lists every key of a table when it meets an unknown one.
    fn known_keys<T: serde::de::DeserializeOwned + std::fmt::Debug>() -> Vec<String> {
        let error = toml::from_str::<T>("unknown = 1").unwrap_err();
        let (_, listed) = error.message().split_once("expected one of").unwrap();
        listed
            .split(',')
            .map(|key| key.trim_matches([' ', '`']).into())
            .collect()
    }

    fn sent_keys(table: &impl Serialize) -> Vec<String> {
        let sent = rmp_serde::to_vec_named(table).unwrap();
        let keys: BTreeMap<String, serde::de::IgnoredAny> = rmp_serde::from_slice(&sent).unwrap();
        keys.into_keys().collect()
    }

    #[test]
    fn the_first_release_is_sent_only_keys_that_it_knows() {
        let of_config = "name port store metrics first_job_id max_jobs_per_user max_array_size default_memory_per_cpu_mb \
            default_memory_per_node_mb max_memory_per_cpu_mb batch_only approval_above preempted_jobs keep_records_days \
            license_command license_poll_seconds kill_wait_seconds node_timeout_seconds ended_job_seconds admin_hosts \
            enforce scratch_dir keep_failed_scratch sendmail prolog epilog task_prolog task_epilog licenses priority \
            node partition";
        let of_node = "names cpus sockets cores_per_socket threads_per_core memory_mb tmp_disk_mb features gpus \
            gpu_files resources";
        let of_partition = "name nodes default state default_time max_time max_nodes default_memory_per_cpu_mb \
            default_memory_per_node_mb priority_tier priority max_memory_per_cpu_mb whole_nodes batch_only \
            approval_above preemptible";
        let mut newer = Config::parse(NEWER).unwrap();
        // No file can have these beside the lists of those allowed.
        newer.partitions[0].deny_accounts = vec!["b".into()];
        newer.partitions[0].deny_qos = vec!["b".into()];
        let older = newer.for_first_release();
        let tables = [
            (of_config, known_keys::<Config>(), sent_keys(&newer), sent_keys(&older)),
            (
                of_node,
                known_keys::<NodeConfig>(),
                sent_keys(&newer.nodes[0]),
                sent_keys(&older.nodes[0]),
            ),
            (
                of_partition,
                known_keys::<PartitionConfig>(),
                sent_keys(&newer.partitions[0]),
                sent_keys(&older.partitions[0]),
            ),
        ];
        for (released, known, in_newer, in_older) in tables {
            for key in known.iter().filter(|key| !released.split(' ').any(|old| old == *key)) {
                assert!(in_newer.contains(key), "give {key} a value in NEWER");
                assert!(!in_older.contains(key), "take {key} out in for_first_release");
            }
        }
    }

    fn complaint(text: &str) -> String {
        Config::parse(text).unwrap_err().to_string()
    }

    #[test]
    fn reads_what_it_writes() {
        let config = Config::parse(SITE).unwrap();
        assert_eq!(config.nodes[0].names.0, ["n1", "n2"]);
        assert_eq!(Config::parse(&config.to_toml().unwrap()).unwrap(), config);
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let saved = format!("\u{feff}{}", SITE.replace('\n', "\r\n"));
        assert_eq!(Config::parse(&saved).unwrap(), Config::parse(SITE).unwrap());
    }

    #[test]
    fn mistakes_are_named() {
        assert!(complaint(&SITE.replace("cpus =", "cpus\u{a0}=")).contains("no-break space"));
        assert!(complaint(&SITE.replace("cpus", "cpu")).contains("line 3"));
        assert!(complaint("power.suspend_after_seconds = 5").contains("both suspend_program and resume_program"));
        assert!(complaint(&NEWER.replace("memory_mb = 1,", "")).contains("needs cpus and memory_mb"));
        assert!(complaint(&SITE.replace("\"30\"", "\"1h\"")).contains("not a time limit"));
        assert!(complaint(&format!("{SITE}nodes = \"n3\"")).contains("node n3"));
        assert!(complaint(&SITE.replace("cpus = 8", "cpus = 8\nsockets = 3")).contains("make 6"));
        let lists = "allow_qos = [\n'a',\n]\nhidden = true\ndeny_qos = ['b']\nqos = 'c'\n";
        assert!(complaint(&format!("{SITE}{lists}")).starts_with("line 11: partition short has both"));
        assert!(complaint(&format!("{SITE}billing.cpu = -1")).contains("line 7"));
    }
}
