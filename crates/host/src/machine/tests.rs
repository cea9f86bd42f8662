//! From a sysfs tree, through the scheduler and the options as users write them, to each task's binding.

use std::ffi::OsString;

use muster_core::Cluster;
use muster_model::{Config, IdempotencyKey, Inventory, NodeRegistration, Principal, Snapshot, Submission, Timestamp};
use muster_slurm::Command;
use muster_slurm::options::JobOptions;
use tempfile::TempDir;

use super::*;
use crate::machine::binding::{BindingPlanner, TaskBinding};

struct Tree(TempDir, u32);

impl Tree {
    /// As Linux numbers them: the first thread of every core, and then the second.
    fn new(sockets: u32, numa_nodes: u32, cores: u32, threads: u32) -> Self {
        let tree = Self(tempfile::tempdir().unwrap(), cores * threads);
        let threads_of = |core: u32| (0..threads).map(move |thread| thread * cores + core);
        for (core, id) in (0..cores).flat_map(|core| threads_of(core).map(move |id| (core, id))) {
            let topology = format!("devices/system/cpu/cpu{id}/topology");
            tree.put(&format!("{topology}/physical_package_id"), core * sockets / cores);
            tree.put(
                &format!("{topology}/thread_siblings_list"),
                IndexSet::from_iter(threads_of(core)),
            );
        }
        for node in 0..numa_nodes {
            let local_cores = (0..cores)
                .filter(|core| core * numa_nodes / cores == node)
                .flat_map(threads_of);
            tree.put(
                &format!("devices/system/node/node{node}/cpulist"),
                IndexSet::from_iter(local_cores),
            );
        }
        tree
    }

    /// Two sockets of two NUMA nodes, with two GPUs on each; and the first GPUs are not on the first.
    fn with_eight_gpus() -> Self {
        let tree = Self::new(2, 4, 64, 1);
        for node in 0..4 {
            tree.put(
                &format!("class/kfd/kfd/topology/nodes/{node}/properties"),
                "simd_count 0\ndrm_render_minor 0",
            );
        }
        for (gpu, minor) in (0..8).zip(128..) {
            let properties = format!("simd_count 440\ngfx_target_version 90010\ndrm_render_minor {minor}");
            tree.put(
                &format!("class/kfd/kfd/topology/nodes/{}/properties", gpu + 4),
                properties,
            );
            let first = [48, 16, 0, 32][gpu / 2];
            tree.put(
                &format!("class/drm/renderD{minor}/device/local_cpulist"),
                format!("{first}-{}", first + 15),
            );
        }
        tree
    }

    fn put(&self, name: &str, value: impl std::fmt::Display) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
    }

    fn machine(&self) -> Machine {
        Machine::read(self.0.path(), &IndexSet::below(self.1), gpus::amd(self.0.path()))
    }

    fn node(&self) -> Node {
        let machine = self.machine();
        let found = Hardware {
            memory_mb: 1 << 20,
            ..machine.arrangement()
        };
        let mut cluster = Cluster::new(Config::default(), Snapshot::default(), Timestamp(0));
        cluster.node_joined(
            "n",
            NodeRegistration {
                found,
                topology: machine.topology(),
                ..NodeRegistration::default()
            },
            Inventory::default(),
        );
        Node {
            machine,
            cluster,
            keys: 0,
        }
    }

    /// Each task's CPUs, for an `srun` on the empty node.
    fn cpus(&self, line: &str) -> String {
        self.node().srun(line, |binding| binding.cpus.to_string())
    }
}

struct Node {
    machine: Machine,
    cluster: Cluster,
    keys: u64,
}

impl Node {
    /// Starts a job and its one step, and leaves them running.
    fn srun(&mut self, line: &str, show: fn(&TaskBinding) -> String) -> String {
        self.keys += 1;
        let caller = Principal::default();
        let key = IdempotencyKey(self.keys);
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let (typed, _) = JobOptions::read_components(Command::Srun, &words).unwrap().remove(0);
        let options = JobOptions::gather(Command::Srun, &Default::default(), &[], &[typed])
            .unwrap()
            .remove(0);
        let components = vec![options.job_request("job", &mut Vec::new()).unwrap()];
        let id = self
            .cluster
            .submit(
                &caller,
                Submission {
                    key,
                    components,
                    array_tasks: None,
                    protocol: 0,
                },
                None,
            )
            .unwrap();
        self.cluster.finish_round();
        let request = options
            .only_step_request("step", self.cluster.job(id).unwrap())
            .unwrap();
        let (_, step) = self
            .cluster
            .start_steps(&caller, key, &[(id, request)])
            .unwrap()
            .unwrap()
            .remove(0);
        let part = &step.parts[0];
        let seating = BindingPlanner {
            cpus: &Vec::from_iter(part.cpus.iter().map(|place| self.machine.cpus[place as usize])),
            gpus: part
                .gpus
                .iter()
                .map(|number| (number, &self.machine.gpus[number as usize]))
                .collect(),
            tasks: part.ranks.len(),
            cpus_per_task: step.cpus_per_task,
            bindings: &options.bindings(),
        };
        seating.bindings_of_tasks().map_or_else(
            |error| error.to_string(),
            |bindings_of_tasks| Vec::from_iter(bindings_of_tasks.iter().map(show)).join(" "),
        )
    }
}

fn cpus(binding: &TaskBinding) -> String {
    binding.cpus.to_string()
}

fn gpus_and_cpus(binding: &TaskBinding) -> String {
    format!("{}@{}", IndexSet::from_iter(binding.gpus.clone()), binding.cpus)
}

#[test]
fn two_sockets_of_52_cores() {
    let tree = Tree::new(2, 2, 104, 1);
    assert_eq!(tree.cpus("-n4 -c26"), "0-25 52-77 26-51 78-103");
    assert_eq!(tree.cpus("-n4 -c26 -m block:block"), "0-25 26-51 52-77 78-103");
    assert_eq!(tree.cpus("-n2 -c52 -m block:fcyclic"), "0-25,52-77 26-51,78-103");
    assert_eq!(tree.cpus("-n3 -c20 -m *:block"), "0-19 20-39 52-71");
    assert_eq!(tree.cpus("-n3 -c34 -m *:block"), "0-33 52-85 34-51,86-101");
    assert_eq!(tree.cpus("-n4 -c2"), "0-1 2-3 4-5 6-7");
    assert_eq!(tree.cpus("-n4 -c2 --ntasks-per-socket=2"), "0-1 52-53 2-3 54-55");
    assert_eq!(tree.cpus("-n2 --exclusive"), "0-103 0-103");
    assert_eq!(tree.cpus("-n2 --exclusive --cpu-bind=sockets"), "0-51 52-103");
    assert_eq!(
        tree.cpus("-n3 --exclusive --cpu-bind=map_ldom:1,0"),
        "52-103 0-51 52-103"
    );
    assert_eq!(
        tree.cpus("-n2 --exclusive --cpu-bind=mask_cpu:0x3,0x10000000000000000"),
        "0-1 64"
    );
    assert!(
        tree.cpus("-n2 --cpu-bind=map_cpu:0,9")
            .starts_with("--cpu-bind names CPUs 9, but the step has 0-1")
    );

    let memory = |line| tree.node().srun(line, |binding| binding.numa_nodes.to_string());
    assert_eq!(memory("-n4 -c26 -m block:block --mem-bind=local"), "0 0 1 1");
    assert_eq!(memory("-n3 --exclusive --mem-bind=rank"), "0 1 0");
    assert_eq!(memory("-n2 --mem-bind=mask_mem:0x3,0x2"), "0-1 1");
}

#[test]
fn a_job_passes_over_a_socket_that_would_split_it() {
    let mut node = Tree::new(2, 2, 104, 1).node();
    assert_eq!(
        ["-c48", "-n8", "-c4", "-c44"].map(|line| node.srun(line, cpus)),
        ["0-47", "52 53 54 55 56 57 58 59", "48-51", "60-103"]
    );
}

#[test]
fn hardware_threads() {
    let tree = Tree::new(2, 2, 8, 2);
    assert_eq!(tree.cpus("-n4"), "0 8 1 9");
    assert_eq!(tree.cpus("-n4 -m block:block:cyclic"), "0 1 8 9");
    assert_eq!(tree.cpus("-n4 --cpu-bind=cores"), "0,8 0,8 1,9 1,9");
    assert_eq!(tree.cpus("-n2 -c3"), "0-1,8 2,9-10");
    assert_eq!(tree.cpus("-n2 -c2 --hint=nomultithread"), "0-1 2-3");
    assert_eq!(tree.cpus("-n3 --ntasks-per-core=1"), "0 1 2");
    assert_eq!(tree.cpus("-n2 -c4 --threads-per-core=1"), "0-3 4-7");
    assert_eq!(
        tree.cpus("-n8 --exclusive -m *:block"),
        "0,8 1,9 2,10 3,11 4,12 5,13 6,14 7,15"
    );
    assert_eq!(tree.cpus("-n2 --exclusive --cpu-bind=threads"), "0 4");

    let mut node = tree.node();
    assert_eq!(
        ["-n1", "--hint=nomultithread", "-n1"].map(|line| node.srun(line, cpus)),
        ["0,8", "1", "2,10"]
    );
}

#[test]
fn eight_gpus() {
    let tree = Tree::with_eight_gpus();
    let bindings_of_tasks = |line| tree.node().srun(line, gpus_and_cpus);
    assert_eq!(
        bindings_of_tasks("-n4 -c8 --gpus-per-task=1"),
        "0@48-55 1@56-63 2@16-23 3@24-31"
    );
    assert_eq!(
        bindings_of_tasks("-n4 -c16 --gres=gpu:8 --gpus-per-task=2"),
        "0-1@48-63 2-3@16-31 4-5@0-15 6-7@32-47"
    );
    assert_eq!(
        bindings_of_tasks("-n4 -c16 --gpus=8 --gpu-bind=closest"),
        "4-5@0-15 6-7@32-47 2-3@16-31 0-1@48-63"
    );
    assert_eq!(
        bindings_of_tasks("-n2 -c16 --gpus=8 --exclusive --gpu-bind=map_gpu:7,2 --cpu-bind=ldoms"),
        "7@32-47 2@16-31"
    );
    assert_eq!(
        bindings_of_tasks("--gpus=gfx90a:2 --ntasks-per-gpu=2"),
        "0@48 0@49 1@50 1@51"
    );
    assert!(
        bindings_of_tasks("--gpus=2 --gpu-bind=map_gpu:2").starts_with("--gpu-bind names GPU 2, but the step has 2")
    );

    let mut node = tree.node();
    let lines = ["-G1 -c4", "-G2 -c4", "-G1 --cpus-per-gpu=12"];
    assert_eq!(
        lines.map(|line| node.srun(line, gpus_and_cpus)),
        ["0@48-51", "2-3@16-19", "1@52-63"]
    );
}

#[test]
fn uneven_cores_give_one_cpu_each() {
    let tree = Tree::new(1, 1, 4, 2);
    let machine = Machine::read(tree.0.path(), &IndexSet::below(6), Vec::new());
    assert_eq!(Vec::from_iter(machine.cpus.iter().map(|cpu| cpu.id)), [0, 1, 2, 3]);
    assert_eq!(
        (
            machine.arrangement().cores_per_socket,
            machine.arrangement().threads_per_core
        ),
        (4, 1)
    );
}

#[test]
fn finds_infiniband_and_roce_ports() {
    let tree = Tree::new(1, 1, 1, 1);
    for (adapter, layer, state) in [
        ("mlx5_10", "Ethernet", "1: DOWN"),
        ("mlx5_2", "InfiniBand", "4: ACTIVE"),
    ] {
        for (name, value) in [("link_layer", layer), ("state", state), ("rate", "200 Gb/sec (4X HDR)")] {
            tree.put(&format!("class/infiniband/{adapter}/ports/1/{name}"), value);
        }
    }
    let port = |name: &str, is_ethernet: bool| FabricPort {
        name: name.into(),
        is_ethernet,
        is_active: !is_ethernet,
        rate: "200 Gb/sec".into(),
    };
    assert_eq!(
        tree.machine().topology().fabric,
        [port("mlx5_2:1", false), port("mlx5_10:1", true)]
    );
}

#[test]
fn reads_an_amd_gpus_load() {
    let tree = Tree::with_eight_gpus();
    tree.put("class/drm/renderD135/device/gpu_busy_percent", 87);
    tree.put("class/drm/renderD135/device/mem_info_vram_used", 3u64 << 30);
    let gpu = &tree.machine().gpus[7];
    let reading = gpus::GpuMonitor::default().read(gpu).unwrap();
    assert_eq!(
        (reading.busy_percent, reading.memory_mb, &*gpu.files[0]),
        (87, 3072, Path::new("/dev/dri/renderD135"))
    );
}
