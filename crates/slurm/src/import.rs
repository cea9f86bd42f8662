//! Reads a `slurm.conf` into Muster's configuration, and says what it had to leave out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use muster_model::*;

use crate::script::{Backslash, split_words};
use crate::values::*;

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
    node_defaults: Settings,
    partition_defaults: Settings,
    node_sets: HashMap<String, Vec<String>>,
    /// The nodes that a line of gres.conf is for, if it is not for all, and its files.
    gpu_files: Vec<(Option<Vec<String>>, Vec<PathBuf>)>,
}

pub fn read(slurm_conf: &Path) -> Parsed<Import> {
    let mut import = Import::default();
    // Where Slurm's default is not Muster's.
    import.config.max_array_size = 1001;
    import.config.priority.weights = Weights::default();
    import.read_file(slurm_conf, 0, Import::take_line)?;
    import.settle_preemption();
    import.config.enforce.clear();
    let others: [(_, Take); 2] = [("gres.conf", Import::take_devices), ("cgroup.conf", Import::take_constraints)];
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
        let mut lines = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let fault = |why: String| format!("line {number} of {}: {why}", path.display());
            let mut line = line.trim_ascii_end().to_vec();
            while line.ends_with(b"\\") && !line.contains(&b'#') {
                line.pop();
                line.extend(lines.next().map_or(&[][..], |(next, _)| next.trim_ascii_end()));
            }
            let words = split_words(&line.replace(" =", "=").replace("= ", "="), Backslash::EscapesOutsideQuotes)
                .map_err(|(_, why)| fault(why))?;
            let words: Vec<_> = words.iter().map(ToString::to_string).collect();
            if let [include, other] = words.as_slice()
                && is(include, "Include")
            {
                if depth == MAX_INCLUDE_DEPTH {
                    return Err(fault("the files include each other without end".into()));
                }
                self.read_file(&path.with_file_name("").join(other.replace("%c", &self.config.name)), depth + 1, take)?;
                continue;
            }
            let setting = |word: &String| {
                word.split_once('=')
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
                    .ok_or_else(|| fault(format!("{word:?} is not Key=Value")))
            };
            for (key, value) in take(self, words.iter().map(setting).collect::<Parsed<_>>()?).map_err(fault)? {
                let (setting, file) =
                    (format!("{key}={value}"), path.file_name().unwrap_or_default().to_string_lossy().into_owned());
                match NOT_NEEDED.split_whitespace().any(|start| setting.to_ascii_lowercase().starts_with(start)) {
                    true => self.not_needed.insert(key),
                    false => self.left_out.entry(file).or_default().insert(setting),
                };
            }
        }
        Ok(())
    }

    fn take_line(&mut self, mut settings: Settings) -> Parsed<Settings> {
        let Some((kind, name)) = settings.first().cloned() else { return Ok(settings) };
        let defaults = match kind.to_ascii_lowercase().as_str() {
            "nodename" => &mut self.node_defaults,
            "partitionname" => &mut self.partition_defaults,
            "nodeset" => return self.add_node_set(name, settings.split_off(1)),
            "preempttype" if is(&name, "preempt/partition_prio") => {
                self.preempts_by_partition = true;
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
            let mut node =
                NodeConfig { names: Hosts::checked(hosts(&name)?)?, tmp_disk_mb: Some(0), ..NodeConfig::default() };
            let left = unused(settings, |key, value| node_setting(&mut node, key, value))?;
            // Slurm lets CPUs count cores where there are threads, and then its product is what is really there.
            node.cpus.take_if(|_| node.cores_per_socket.is_some());
            self.config.nodes.push(node);
            return Ok(left);
        }
        let mut partition = PartitionConfig { name, nodes: Some(Hosts::default()), ..PartitionConfig::default() };
        let left = unused(settings, |key, value| partition_setting(&mut partition, &self.node_sets, key, value))?;
        self.config.partitions.iter_mut().for_each(|earlier| earlier.default &= !partition.default);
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

    fn take_constraints(&mut self, settings: Settings) -> Parsed<Settings> {
        let names = [
            ("constraincores", Enforced::Cpus),
            ("constrainramspace", Enforced::Memory),
            ("constraindevices", Enforced::Gpus),
        ];
        unused(settings, |key, value| match one_of(key, &names) {
            Ok(limit) => {
                yes_or_no(value).map(|is_on| self.config.enforce.extend(is_on.then_some(limit))).map(|()| true)
            }
            Err(_) => Ok(key == "constrainswapspace" && is(value, "yes")),
        })
    }

    /// Types and counts are in slurm.conf too, so only the files are news.
    fn take_devices(&mut self, settings: Settings) -> Parsed<Settings> {
        let is_gpu = settings.iter().any(|(key, value)| is(key, "Name") && is(value, "gpu"));
        let (mut nodes, mut files) = (None, Vec::new());
        let left = unused(settings, |key, value| {
            match key {
                "nodename" => nodes = Some(hosts(value)?),
                "file" if is_gpu => files = hostlist::expand(value).map_err(|error| error.to_string())?,
                _ => return Ok(["name", "type", "count", "autodetect"].contains(&key)),
            }
            Ok(true)
        });
        self.gpu_files.push((nodes, files.into_iter().map(PathBuf::from).collect()));
        left
    }

    /// Splits an entry whose nodes have different files.
    fn attach_gpu_files(&mut self) {
        for entry in std::mem::take(&mut self.config.nodes) {
            let files_of = |name: &String| {
                let lines =
                    self.gpu_files.iter().filter(|(nodes, _)| nodes.as_ref().is_none_or(|nodes| nodes.contains(name)));
                let gpus = entry.gpus.iter().map(|gpus| gpus.count as usize).sum();
                lines.flat_map(|(_, files)| files).take(gpus).cloned().collect::<Vec<_>>()
            };
            let alike = entry.names.0.chunk_by(|a, b| files_of(a) == files_of(b));
            let entries: Vec<_> = alike
                .map(|names| NodeConfig { names: Hosts(names.into()), gpu_files: files_of(&names[0]), ..entry.clone() })
                .collect();
            self.config.nodes.extend(entries);
        }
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
                        .filter(|node| node.features.iter().any(|own| own == value))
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

pub(crate) fn cluster_setting(config: &mut Config, key: &str, value: &str) -> Parsed<bool> {
    let weights = &mut config.priority.weights;
    let is_one_program = value.starts_with('/') && !value.contains('*');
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
        "killwait" => config.kill_wait_seconds = number(value)?,
        "slurmdtimeout" if value != "0" => config.node_timeout_seconds = number(value)?,
        "minjobage" if value != "0" => config.ended_job_seconds = number(value)?,
        "prolog" if is_one_program => config.prolog = Some(value.into()),
        "epilog" if is_one_program => config.epilog = Some(value.into()),
        "taskprolog" if is_one_program => config.task_prolog = Some(value.into()),
        "taskepilog" if is_one_program => config.task_epilog = Some(value.into()),
        // These are how Muster always behaves.
        "enforcepartlimits" => return Ok(is(value, "ALL")),
        "prioritytype" => return Ok(is(value, "priority/multifactor")),
        "preempttype" => return Ok(is(value, "preempt/qos")),
        "accountingstorageenforce" => {
            return Ok(["limits", "qos"]
                .iter()
                .all(|flag| list(value).iter().any(|own| is(own, flag) || is(own, "all"))));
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
                hosts(value)?.into_iter().flat_map(|name| sets.get(&name).cloned().unwrap_or(vec![name])).collect(),
            )?)
        }
        "default" => partition.default = yes_or_no(value)?,
        "state" => {
            partition.state =
                Some(one_of(value, &states::PARTITION_STATES)?).filter(|&state| state != PartitionState::Up)
        }
        "defaulttime" => {
            partition.default_time = (!is(value, "NONE")).then(|| time_limit(value)).transpose()?.map(WrittenTime)
        }
        "maxtime" => partition.max_time = Some(WrittenTime(time_limit(value)?)),
        "maxnodes" => {
            partition.max_nodes =
                (!is(value, "UNLIMITED") && !is(value, "INFINITE")).then(|| count(value)).transpose()?
        }
        "defmempercpu" => partition.default_memory_per_cpu_mb = Some(memory(value)?).filter(|&mb| mb > 0),
        "defmempernode" => partition.default_memory_per_node_mb = Some(memory(value)?),
        "maxmempercpu" => partition.max_memory_per_cpu_mb = Some(memory(value)?),
        "priorityjobfactor" => partition.priority = Some(number(value)?),
        "oversubscribe" if is(value, "EXCLUSIVE") => partition.whole_nodes = Some(true),
        "oversubscribe" => return Ok(is(value, "NO")),
        "preemptmode" if is(value, "OFF") => partition.preemptible = Some(false),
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
        files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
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
        assert_eq!(import.config, Config::parse(&expected.replace("LIKE_A", like_a)).unwrap());
        assert_eq!(
            Vec::from_iter(import.left_out.values().flatten()),
            ["Cores=0-3", "Weight=5", "PreemptMode=SUSPEND"]
        );
        assert_eq!(Vec::from_iter(import.not_needed), ["SlurmUser"]);
    }

    #[test]
    fn a_mistake_has_its_line() {
        let message = import(&[("slurm.conf", "\nPartitionName=p MaxTime=1h\n")]).err().unwrap();
        assert!(message.starts_with("line 2 of") && message.contains("MaxTime=1h"), "{message}");
        assert!(import(&[("slurm.conf", "Include slurm.conf")]).is_err());
    }
}
