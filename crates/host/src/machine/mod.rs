//! The hardware that the agent may hand out, as sysfs describes it.

pub mod binding;
pub mod gpu_health;
pub mod gpus;
mod mig;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use muster_model::{FabricPort, FoundGpu, Hardware, IndexSet, Locality, NodeLoad, Topology, hostlist};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::sysinfo::sysinfo;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use self::gpus::Gpu;

/// One hardware thread, by the kernel's numbers. A core has the number of its first thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpu {
    pub socket: u32,
    pub numa_node: u32,
    pub core: u32,
    pub id: u32,
}

#[derive(Clone)]
pub struct Machine {
    /// The server knows each by its place in this list.
    pub cpus: Vec<Cpu>,
    pub gpus: Vec<Gpu>,
    pub fabric: Vec<FabricPort>,
}

fn read(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The first CPU's value for a line of /proc/cpuinfo.
pub fn cpu_info(name: &str) -> Option<String> {
    let text = read("/proc/cpuinfo".into())?;
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(label, _)| label.trim() == name)
        .map(|(_, value)| value.trim().into())
}

pub fn memory_mb() -> io::Result<u64> {
    Ok(sysinfo()?.ram_total() >> 20)
}

pub fn load() -> NodeLoad {
    sysinfo().map_or(NodeLoad::default(), |now| NodeLoad {
        hundredths: (now.load_average().1 * 100.0).round() as u32,
        free_memory_mb: now.ram_unused() >> 20,
    })
}

/// The InfiniBand and RoCE ports that are up now.
pub fn active_ports() -> BTreeSet<String> {
    let ports = fabric("/sys/class/infiniband".as_ref());
    ports
        .into_iter()
        .filter(|port| port.is_active)
        .map(|port| port.name)
        .collect()
}

fn read_set(path: PathBuf) -> Option<IndexSet> {
    muster_slurm::values::indexes(&read(path)?).ok()
}

/// The names in a directory that may not exist, with numbers in their order.
fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort_by(|a, b| hostlist::natural_order(a).cmp(&hostlist::natural_order(b)));
    names
}

/// Numbers the CPUs by their places, which must have those of a socket and a NUMA node together.
pub fn localities(cpus: &[Cpu]) -> Vec<Locality> {
    let sockets = cpus.chunk_by(|a, b| a.socket == b.socket).zip(0..);
    let parts = sockets.flat_map(|(cpus, socket)| {
        cpus.chunk_by(|a, b| a.numa_node == b.numa_node)
            .map(move |part| (socket, part.len()))
    });
    let mut places = 0..;
    parts
        .map(|(socket, count)| Locality {
            socket,
            cpus: places.by_ref().take(count).collect(),
        })
        .collect()
}

/// The places in `cpus` of those that have these numbers.
pub fn places(cpus: &[Cpu], ids: &IndexSet) -> IndexSet {
    cpus.iter()
        .zip(0..)
        .filter(|(cpu, _)| ids.contains(cpu.id))
        .map(|(_, place)| place)
        .collect()
}

/// Whether to look for GPUs, which loads their drivers' libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    WithoutGpus,
    WithGpus,
}

impl Machine {
    /// Describes this machine, with only the CPUs on which this process may run. A virtual node has no GPUs, which
    /// would be the others' too.
    pub fn find(scan: Scan) -> io::Result<Self> {
        let affinity = sched_getaffinity(Pid::this())?;
        let sysfs = Path::new("/sys");
        let allowed = (0..CpuSet::count())
            .filter(|&id| affinity.is_set(id) == Ok(true))
            .map(|id| id as u32);
        let gpus = if scan == Scan::WithoutGpus {
            Vec::new()
        } else {
            gpus::find(|trouble| tracing::warn!("{trouble}"))
        };
        Ok(Self::read(sysfs, &allowed.collect(), gpus))
    }

    fn read(sysfs: &Path, allowed: &IndexSet, gpus: Vec<Gpu>) -> Self {
        Self {
            cpus: cpus(&sysfs.join("devices/system"), allowed),
            gpus,
            fabric: fabric(&sysfs.join("class/infiniband")),
        }
    }

    /// Jobs are given the first so many, which are then these. They are named as in `CUDA_VISIBLE_DEVICES`: by number,
    /// by the start of a UUID, or as a MIG slice, which is passed on unknown.
    pub fn put_gpus_first(&mut self, names: &[String]) {
        let mut others = std::mem::take(&mut self.gpus);
        for name in names {
            let is_meant = |gpu: &Gpu| match name.parse::<u32>() {
                Ok(ordinal) => gpu.ordinal == ordinal,
                Err(_) => gpu.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name)),
            };
            let found = others.iter().position(is_meant).map(|place| others.remove(place));
            self.gpus.push(Gpu {
                given_name: Some(name.clone()),
                ..found.unwrap_or_default()
            });
        }
        self.gpus.extend(others);
    }

    /// Sockets of different sizes count as one.
    fn arrangement(&self) -> Hardware {
        let sockets: Vec<_> = self
            .cpus
            .chunk_by(|a, b| a.socket == b.socket)
            .map(<[Cpu]>::len)
            .collect();
        let sockets = if sockets.iter().min() == sockets.iter().max() {
            sockets.len().max(1) as u32
        } else {
            1
        };
        let threads_per_core = self
            .cpus
            .chunk_by(|a, b| a.core == b.core)
            .next()
            .map_or(1, <[Cpu]>::len) as u32;
        let cores_per_socket = self.cpus.len() as u32 / sockets / threads_per_core;
        Hardware {
            sockets,
            cores_per_socket,
            threads_per_core,
            ..Hardware::default()
        }
    }

    pub fn hardware(&self) -> io::Result<Hardware> {
        let disk_mb = nix::sys::statvfs::statvfs("/tmp").map_or(0, |disk| (disk.blocks() * disk.fragment_size()) >> 20);
        Ok(Hardware {
            memory_mb: memory_mb()?,
            disk_mb,
            ..self.arrangement()
        })
    }

    pub fn topology(&self) -> Topology {
        let found = |gpu: &Gpu| FoundGpu {
            kind: gpu.kind.clone(),
            near: places(&self.cpus, &gpu.near),
        };
        Topology {
            cpu_model: cpu_info("model name"),
            localities: localities(&self.cpus),
            numa_nodes: self.cpus.iter().map(|cpu| cpu.numa_node).collect::<IndexSet>().len(),
            gpus: self.gpus.iter().map(found).collect(),
            fabric: self.fabric.clone(),
        }
    }
}

/// Where cores differ in their threads, as a laptop's two kinds do, each gives only as many as the least.
fn cpus(system: &Path, allowed: &IndexSet) -> Vec<Cpu> {
    let numa_node = |name: String| {
        Some((
            name.strip_prefix("node")?.parse().ok()?,
            read_set(system.join("node").join(name).join("cpulist"))?,
        ))
    };
    let numa_nodes: Vec<(u32, _)> = names_in(&system.join("node"))
        .into_iter()
        .filter_map(numa_node)
        .collect();
    let cpu = |id| {
        let topology = system.join(format!("cpu/cpu{id}/topology"));
        Cpu {
            socket: read(topology.join("physical_package_id"))
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            numa_node: numa_nodes
                .iter()
                .find(|(_, cpus)| cpus.contains(id))
                .map_or(0, |&(number, _)| number),
            core: read_set(topology.join("thread_siblings_list"))
                .and_then(|threads| threads.first())
                .unwrap_or(id),
            id,
        }
    };
    let mut cpus: Vec<_> = allowed.iter().map(cpu).collect();
    cpus.sort();
    let cores = || cpus.chunk_by(|a, b| a.core == b.core);
    let threads = cores().map(<[Cpu]>::len).min().unwrap_or(0);
    cores().flat_map(|core| &core[..threads]).copied().collect()
}

fn fabric(adapters: &Path) -> Vec<FabricPort> {
    let mut found = Vec::new();
    for adapter in names_in(adapters) {
        let ports = adapters.join(&adapter).join("ports");
        found.extend(names_in(&ports).into_iter().map(|port| {
            let fact = |name| read(ports.join(&port).join(name)).unwrap_or_default();
            FabricPort {
                name: format!("{adapter}:{port}"),
                is_ethernet: fact("link_layer") == "Ethernet",
                is_active: fact("state").ends_with("ACTIVE"),
                rate: fact("rate").split(" (").next().unwrap_or_default().to_owned(),
            }
        }));
    }
    found
}
