//! Reads a `slurm.conf` into Muster's configuration, and says what it had to leave out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter::repeat_n;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use muster_model::{
    Config, Enforced, Gpus, Hardware, HealthConfig, Hosts, NodeConfig, PartitionConfig, PartitionState, Weights,
    WrittenTime, hostlist, is_pattern,
};

use crate::script::{Backslash, split_words};
use crate::values::{
    PREEMPT_MODES, Parsed, count, generic_resources, hosts, licences, list, megabytes, number, one_of, states,
    time_limit, yes_or_no,
};

/// The starts of the names of settings about Slurm's own daemons, files and plug-ins.
const NOT_NEEDED: &str = "accountingstoragehost accountingstoragetype accountingstorageport accountingstorageuser \
    accountingstoreflags auth cred cgroupplugin cgroupautomount controlmachine jobacctgather jobcomp maxjobcount \
    mpidefault proctracktype schedulertype selecttype= slurmctld slurmd slurmuser statesavelocation switchtype \
    taskplugin";
const MAX_INCLUDE_DEPTH: usize = 16;

type Settings = Vec<(String, String)>;
/// Gets a line's settings, and gives back those that it could not use.
type Take = fn(&mut Import, Settings) -> Parsed<Settings>;

#[derive(Default)]
pub struct Import {
    pub config: Config,
    /// Settings that change what users get, and that Muster cannot follow, by file.
    pub left_out: BTreeMap<String, BTreeSet<String>>,
    pub not_needed: BTreeSet<String>,
    preempts_by_partition: bool,
    partitions_kept_on: Vec<String>,
    node_defaults: Settings,
    partition_defaults: Settings,
    node_sets: HashMap<String, Vec<String>>,
    gpu_lines: Vec<GpuLine>,
}

/// A line of gres.conf.
#[derive(Default)]
struct GpuLine {
    /// None if it is for all.
    nodes: Option<Vec<String>>,
    kind: Option<String>,
    files: Vec<String>,
}

/// Slurm lets `CPUs` count cores or sockets where those have more threads, and it is `CPUs` that jobs are given.
/// Returns the settings that give way to it.
fn keep_cpu_count(node: &mut NodeConfig) -> Settings {
    let Some(cpus) = node.cpus else { return Vec::new() };
    let mut left = Vec::new();
    let agrees = |node: &NodeConfig| node.hardware(Hardware::default()).cpus() == cpus;
    if !agrees(node) {
        left.extend(
            node.threads_per_core
                .take()
                .filter(|&count| count > 1)
                .map(|count| ("ThreadsPerCore", count)),
        );
    }
    if !agrees(node) {
        left.extend(node.cores_per_socket.take().map(|count| ("CoresPerSocket", count)));
    }
    if !agrees(node) {
        left.extend(node.sockets.take().map(|count| ("Sockets", count)));
    }
    node.cpus.take_if(|_| node.cores_per_socket.is_some());
    left.into_iter()
        .map(|(key, count)| (key.to_owned(), count.to_string()))
        .collect()
}

pub fn read(slurm_conf: &Path) -> Parsed<Import> {
    let mut import = Import::default();
    // Where Slurm's default is not Muster's.
    import.config.max_array_size = 1001;
    import.config.priority.weights = Weights::default();
    import.config.health.program_seconds = 0;
    import.read_file(slurm_conf, 0, Import::take_line)?;
    import.settle_preemption();
    import.settle_health_and_power();
    import.config.enforce.clear();
    let others: [(_, Take); 2] = [
        ("gres.conf", Import::take_devices),
        ("cgroup.conf", Import::take_constraints),
    ];
    for (path, take) in others.map(|(name, take)| (slurm_conf.with_file_name(name), take)) {
        if path.exists() {
            import.read_file(&path, 0, take)?;
        }
    }
    import.attach_gpu_files();
    import.config.check()?;
    Ok(import)
}

fn is(key: &str, name: &str) -> bool {
    key.eq_ignore_ascii_case(name)
}

impl Import {
    fn read_file(&mut self, path: &Path, depth: usize, take: Take) -> Parsed<()> {
        let text = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let mut lines = text
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&text)
            .lines()
            .zip(1..);
        while let Some((line, number)) = lines.next() {
            let fault = |why: String| format!("line {number} of {}: {why}", path.display());
            let mut line = line.trim_ascii_end().to_vec();
            while line.ends_with(b"\\") && !line.contains(&b'#') {
                line.pop();
                line.extend(lines.next().map_or(&[][..], |(next, _)| next.trim_ascii_end()));
            }
            let words = split_words(
                &line.replace(" =", "=").replace("= ", "="),
                Backslash::EscapesOutsideQuotes,
            )
            .map_err(|(_, why)| fault(why))?;
            let words: Vec<_> = words.iter().map(ToString::to_string).collect();
            if let [include, other] = words.as_slice()
                && is(include, "Include")
            {
                if depth == MAX_INCLUDE_DEPTH {
                    return Err(fault("the files include each other without end".into()));
                }
                self.read_file(
                    &path.with_file_name("").join(other.replace("%c", &self.config.name)),
                    depth + 1,
                    take,
                )?;
                continue;
            }
            let setting = |word: &String| {
                word.split_once('=')
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
                    .ok_or_else(|| fault(format!("{word:?} is not Key=Value")))
            };
            for (key, value) in take(self, words.iter().map(setting).collect::<Parsed<_>>()?).map_err(fault)? {
                let setting = format!("{key}={value}");
                let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                if NOT_NEEDED
                    .split_whitespace()
                    .any(|start| setting.to_ascii_lowercase().starts_with(start))
                {
                    self.not_needed.insert(key)
                } else {
                    self.left_out.entry(file).or_default().insert(setting)
                };
            }
        }
        Ok(())
    }

    fn take_line(&mut self, mut settings: Settings) -> Parsed<Settings> {
        let Some((kind, name)) = settings.first().cloned() else {
            return Ok(settings);
        };
        let defaults = match kind.to_ascii_lowercase().as_str() {
            "nodename" => &mut self.node_defaults,
            "partitionname" => &mut self.partition_defaults,
            "nodeset" => return self.add_node_set(name, settings.split_off(1)),
            "preempttype" if is(&name, "preempt/partition_prio") => {
                self.preempts_by_partition = true;
                return Ok(Vec::new());
            }
            "suspendexcparts" => {
                self.partitions_kept_on = list(&name);
                return Ok(Vec::new());
            }
            _ => return unused(settings, |key, value| cluster_setting(&mut self.config, key, value)),
        };
        settings.remove(0);
        if is(&name, "DEFAULT") {
            defaults.extend(settings);
            return Ok(Vec::new());
        }
        let settings = [defaults.clone(), settings].concat();
        if is(&kind, "NodeName") {
            let mut node = NodeConfig {
                names: Hosts::checked(hosts(&name)?)?,
                tmp_disk_mb: Some(0),
                ..NodeConfig::default()
            };
            let boards = settings
                .iter()
                .rfind(|(key, _)| is(key, "Boards"))
                .map(|(_, value)| count(value))
                .transpose()?;
            let is_per_board = settings.iter().any(|(key, _)| is(key, "SocketsPerBoard"));
            let mut left = unused(settings, |key, value| {
                Ok(key == "boards" || node_setting(&mut node, key, value)?)
            })?;
            if let Some(boards) = boards.filter(|_| is_per_board || node.sockets.is_none()) {
                node.sockets = Some(node.sockets.unwrap_or(1).saturating_mul(boards));
            }
            left.extend(keep_cpu_count(&mut node));
            self.config.nodes.push(node);
            return Ok(left);
        }
        let mut partition = PartitionConfig {
            name,
            nodes: Some(Hosts::default()),
            ..PartitionConfig::default()
        };
        let left = unused(settings, |key, value| {
            partition_setting(&mut partition, &self.node_sets, key, value)
        })?;
        for earlier in self.config.partitions.iter_mut() {
            earlier.default &= !partition.default;
        }
        self.config.partitions.push(partition);
        Ok(left)
    }

    /// Under Slurm's preemption by partition, every partition gives way that does not say otherwise.
    fn settle_preemption(&mut self) {
        for partition in &mut self.config.partitions {
            partition.preemptible =
                (self.preempts_by_partition && partition.preemptible != Some(false)).then_some(true);
        }
    }

    /// Slurm lets these settings stand without the programs that they are for.
    fn settle_health_and_power(&mut self) {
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
            let lost = "power saving, which needs the full paths of both SuspendProgram and ResumeProgram";
            self.left_out
                .entry("slurm.conf".into())
                .or_default()
                .insert(lost.into());
        }
    }

    fn take_constraints(&mut self, settings: Settings) -> Parsed<Settings> {
        let names = [
            ("constraincores", Enforced::Cpus),
            ("constrainramspace", Enforced::Memory),
            ("constraindevices", Enforced::Gpus),
        ];
        unused(settings, |key, value| match one_of(key, &names) {
            Ok(limit) => yes_or_no(value)
                .map(|is_on| {
                    if is_on {
                        self.config.enforce.push(limit);
                    }
                })
                .map(|()| true),
            Err(_) => Ok(key == "constrainswapspace" && is(value, "yes")),
        })
    }

    /// Counts are in slurm.conf too, so what is news is the files of each type.
    fn take_devices(&mut self, settings: Settings) -> Parsed<Settings> {
        let is_gpu = settings.iter().any(|(key, value)| is(key, "Name") && is(value, "gpu"));
        let mut line = GpuLine::default();
        let left = unused(settings, |key, value| {
            match key {
                "nodename" => line.nodes = Some(hosts(value)?),
                "type" => line.kind = Some(value.to_lowercase()),
                "file" if is_gpu => line.files = hostlist::expand(value).map_err(|error| error.to_string())?,
                _ => return Ok(["name", "count", "autodetect"].contains(&key)),
            }
            Ok(true)
        });
        self.gpu_lines.push(line);
        left
    }

    /// Splits an entry whose nodes have different files.
    fn attach_gpu_files(&mut self) {
        for entry in std::mem::take(&mut self.config.nodes) {
            let devices = |name: &String| self.devices_of(name, &entry.gpus);
            let mut entries = Vec::new();
            for names in entry.names.0.chunk_by(|a, b| devices(a) == devices(b)) {
                let mut node = NodeConfig {
                    names: Hosts(names.into()),
                    ..entry.clone()
                };
                let devices = devices(&names[0]);
                node.gpu_files = devices.iter().map(|(file, _)| PathBuf::from(file)).collect();
                if devices.len() == entry.gpus.iter().map(|gpus| gpus.count as usize).sum::<usize>() {
                    let runs = devices.chunk_by(|a, b| a.1 == b.1);
                    node.gpus = runs
                        .map(|run| Gpus {
                            kind: run[0].1.clone(),
                            count: run.len() as u32,
                        })
                        .collect();
                }
                entries.push(node);
            }
            self.config.nodes.extend(entries);
        }
    }

    /// The file and type of each of a node's declared GPUs, in the order of the files, which is how they are numbered.
    fn devices_of(&self, node: &String, declared: &[Gpus]) -> Vec<(&String, Option<String>)> {
        let lines = self
            .gpu_lines
            .iter()
            .filter(|line| line.nodes.as_ref().is_none_or(|nodes| nodes.contains(node)));
        let mut free = Vec::from_iter(lines.flat_map(|line| line.files.iter().map(|file| (file, &line.kind))));
        let mut wanted = Vec::from_iter(
            declared
                .iter()
                .flat_map(|gpus| repeat_n(&gpus.kind, gpus.count as usize)),
        );
        // Those with no type take what is left.
        wanted.sort_by_key(|kind| kind.is_none());
        let mut devices = Vec::new();
        for kind in wanted {
            let exact = free.iter().position(|(_, free_kind)| *free_kind == kind);
            let place = exact.or_else(|| {
                free.iter()
                    .position(|(_, free_kind)| free_kind.is_none() || kind.is_none())
            });
            devices.extend(
                place
                    .map(|place| free.remove(place))
                    .map(|(file, free_kind)| (file, kind.clone().or(free_kind.clone()))),
            );
        }
        devices.sort_by(|a, b| hostlist::natural_order(a.0).cmp(&hostlist::natural_order(b.0)));
        devices
    }

    fn add_node_set(&mut self, name: String, settings: Settings) -> Parsed<Settings> {
        let members = self.node_sets.entry(name).or_default();
        unused(settings, |key, value| {
            match key {
                "nodes" => members.extend(hosts(value)?),
                "feature" => members.extend(
                    self.config
                        .nodes
                        .iter()
                        .filter(|node| node.features.iter().any(|feature| feature == value))
                        .flat_map(|node| node.names.0.clone()),
                ),
                _ => return Ok(false),
            }
            Ok(true)
        })
    }
}

/// Offers each setting, with its key in lower case, and keeps those that were not taken.
fn unused(settings: Settings, mut take: impl FnMut(&str, &str) -> Parsed<bool>) -> Parsed<Settings> {
    let mut left = Vec::new();
    for (key, value) in settings {
        if !take(&key.to_ascii_lowercase(), &value).map_err(|why| format!("{key}={value}: {why}"))? {
            left.push((key, value));
        }
    }
    Ok(left)
}

fn memory(text: &str) -> Parsed<u64> {
    if is(text, "UNLIMITED") { Ok(0) } else { megabytes(text) }
}

/// None is for ever.
fn suspend_time(text: &str) -> Parsed<Option<u32>> {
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
        "preemptmode" => match one_of(value, &PREEMPT_MODES) {
            Ok(Some(mode)) => config.preempted_jobs = mode,
            _ => return Ok(is(value, "OFF")),
        },
        "grestypes" | "accountingstoragetres" => {}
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
        // These are how Muster always behaves.
        "enforcepartlimits" => return Ok(is(value, "ALL")),
        "prioritytype" => return Ok(is(value, "priority/multifactor")),
        "preempttype" => return Ok(is(value, "preempt/qos")),
        "accountingstorageenforce" => {
            return Ok(["limits", "qos"]
                .iter()
                .all(|flag| list(value).iter().any(|listed| is(listed, flag) || is(listed, "all"))));
        }
        "returntoservice" => return Ok(value == "2"),
        _ => return Ok(false),
    }
    Ok(true)
}

pub(crate) fn node_setting(node: &mut NodeConfig, key: &str, value: &str) -> Parsed<bool> {
    match key {
        "cpus" | "procs" => node.cpus = Some(count(value)?),
        "sockets" | "socketsperboard" => node.sockets = Some(count(value)?),
        "corespersocket" => node.cores_per_socket = Some(count(value)?),
        "threadspercore" => node.threads_per_core = Some(count(value)?),
        "realmemory" => node.memory_mb = Some(megabytes(value)?),
        "feature" | "features" => node.features = list(value),
        "tmpdisk" => node.tmp_disk_mb = Some(megabytes(value)?),
        "gres" => {
            let each: Vec<_> = list(value).iter().map(|item| generic_resources(item)).collect();
            node.gpus = each.iter().flatten().flat_map(|one| one.gpus.clone()).collect();
            node.resources = each.iter().flatten().flat_map(|one| one.counted.clone()).collect();
            return Ok(each.iter().all(Result::is_ok));
        }
        "boards" => return Ok(value == "1"),
        "state" if is(value, "CLOUD") => node.cloud = true,
        "state" => return Ok(is(value, "UNKNOWN") || is(value, "IDLE")),
        _ => return Ok(false),
    }
    Ok(true)
}

pub(crate) fn partition_setting(
    partition: &mut PartitionConfig,
    sets: &HashMap<String, Vec<String>>,
    key: &str,
    value: &str,
) -> Parsed<bool> {
    match key {
        "nodes" if is(value, "ALL") => partition.nodes = None,
        "nodes" => {
            partition.nodes = Some(Hosts::checked(
                hosts(value)?
                    .into_iter()
                    .flat_map(|name| sets.get(&name).cloned().unwrap_or(vec![name]))
                    .collect(),
            )?)
        }
        "default" => partition.default = yes_or_no(value)?,
        "state" => {
            partition.state =
                Some(one_of(value, &states::PARTITION_STATES)?).filter(|&state| state != PartitionState::Up)
        }
        "defaulttime" => {
            partition.default_time = (!is(value, "NONE"))
                .then(|| time_limit(value))
                .transpose()?
                .map(WrittenTime)
        }
        "maxtime" => partition.max_time = Some(WrittenTime(time_limit(value)?)),
        "maxnodes" => {
            partition.max_nodes = (!is(value, "UNLIMITED") && !is(value, "INFINITE"))
                .then(|| count(value))
                .transpose()?
        }
        "defmempercpu" => partition.default_memory_per_cpu_mb = Some(memory(value)?).filter(|&mb| mb > 0),
        "defmempernode" => partition.default_memory_per_node_mb = Some(memory(value)?),
        "maxmempercpu" => partition.max_memory_per_cpu_mb = Some(memory(value)?),
        "priorityjobfactor" => partition.priority = Some(number(value)?),
        "oversubscribe" if is(value, "EXCLUSIVE") => partition.whole_nodes = Some(true),
        "oversubscribe" => return Ok(is(value, "NO")),
        "preemptmode" if is(value, "OFF") => partition.preemptible = Some(false),
        "suspendtime" => {
            partition.suspend_after_seconds = suspend_time(value)?;
            partition.keep_on = partition.suspend_after_seconds.is_none();
        }
        "prioritytier" | "priority" => partition.priority_tier = Some(number(value)?),
        _ => return Ok(false),
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn import(files: &[(&str, &str)]) -> Parsed<Import> {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files.iter() {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        read(&dir.path().join("slurm.conf"))
    }

    #[test]
    fn follows_defaults_sets_and_includes_and_says_what_is_left() {
        let main = "ClusterName=Site\r\nSlurmUser=slurm\r\nPreemptMode=SUSPEND # why\r\ninclude nodes.conf\r\n\
            NodeSet=fast Feature=ib\r\nPartitionName=p Nodes=fast \\\r\n  MaxTime=1-0 Default=YES\r\n";
        let nodes = "NodeName=DEFAULT CPUs=8 RealMemory=1000\n\
            NodeName=a[1-2] Features=ib Gres=gpu:2,nvme:1k Weight=5\n\
            NodeName=b CPUs=4\n\
            ";
        let import = import(&[
            ("slurm.conf", main),
            ("nodes.conf", nodes),
            ("gres.conf", "NodeName=a2 Name=gpu File=/dev/g[0-1] Cores=0-3"),
            ("cgroup.conf", "ConstrainCores=yes"),
        ])
        .unwrap();
        let expected = r#"
            name = "site"
            max_array_size = 1001
            enforce = ["cpus"]
            priority.weights = {}
            node = [
                { names = "a1", LIKE_A },
                { names = "a2", LIKE_A, gpu_files = ["/dev/g0", "/dev/g1"] },
                { names = "b", tmp_disk_mb = 0, cpus = 4, memory_mb = 1000 },
            ]
            partition = [{ name = "p", nodes = "a[1-2]", max_time = "24:00:00", default = true }]"#;
        let like_a =
            "tmp_disk_mb = 0, cpus = 8, memory_mb = 1000, features = ['ib'], gpus = ['2'], resources.nvme = 1024";
        assert_eq!(
            import.config,
            Config::parse(&expected.replace("LIKE_A", like_a)).unwrap()
        );
        assert_eq!(
            Vec::from_iter(import.left_out.values().flatten()),
            ["Cores=0-3", "Weight=5", "PreemptMode=SUSPEND"]
        );
        assert_eq!(Vec::from_iter(import.not_needed), ["SlurmUser"]);
    }

    #[test]
    fn a_node_keeps_its_count_of_cpus_and_each_type_of_gpu_its_files() {
        let main = "NodeName=cores CPUs=32 Sockets=2 CoresPerSocket=16 ThreadsPerCore=2\n\
            NodeName=sockets CPUs=2 Sockets=2 CoresPerSocket=16 ThreadsPerCore=2\n\
            NodeName=boards Boards=2 SocketsPerBoard=2 CoresPerSocket=3\n\
            NodeName=gpus CPUs=4 Gres=gpu:v100:1,gpu:a100:2\n";
        let gres = "Name=gpu Type=A100 File=/dev/nvidia[0,10]\nName=gpu Type=v100 File=/dev/nvidia9\n";
        let import = import(&[("slurm.conf", main), ("gres.conf", gres)]).unwrap();
        let nodes = &import.config.nodes;
        assert_eq!(
            Vec::from_iter(nodes.iter().map(|node| node.hardware(Hardware::default()).cpus())),
            [32, 2, 12, 4]
        );
        assert_eq!(
            Vec::from_iter(nodes[3].gpus.iter().map(Gpus::to_string)),
            ["a100:1", "v100:1", "a100:1"]
        );
        assert_eq!(
            nodes[3].gpu_files,
            ["/dev/nvidia0", "/dev/nvidia9", "/dev/nvidia10"].map(PathBuf::from)
        );
        assert_eq!(
            Vec::from_iter(&import.left_out["slurm.conf"]),
            ["CoresPerSocket=16", "ThreadsPerCore=2"]
        );
    }

    #[test]
    fn a_mistake_has_its_line() {
        let message = import(&[("slurm.conf", "\nPartitionName=p MaxTime=1h\n")])
            .err()
            .unwrap();
        assert!(
            message.starts_with("line 2 of") && message.contains("MaxTime=1h"),
            "{message}"
        );
        assert!(import(&[("slurm.conf", "Include slurm.conf")]).is_err());
    }
}
