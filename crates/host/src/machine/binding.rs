//! Works out which of a step's CPUs, NUMA nodes and GPUs each of a node's tasks gets.

use anyhow::{Result, ensure};
use muster_model::{Bindings, CpuAllocator, CpuBinding, GpuBinding, IndexSet, MemoryBinding};

use crate::machine::gpus::Gpu;
use crate::machine::{Cpu, localities, places};

/// A step's part of a node.
pub struct BindingPlanner<'a> {
    /// The step's CPUs, in the node's order. There are none where tasks are not bound.
    pub cpus: &'a [Cpu],
    /// The step's GPUs, with their numbers on the node.
    pub gpus: Vec<(u32, &'a Gpu)>,
    pub tasks: usize,
    pub cpus_per_task: u32,
    pub bindings: &'a Bindings,
}

/// An empty set of CPUs or NUMA nodes leaves the task unbound.
#[derive(Clone, Debug, Default)]
pub struct TaskBinding {
    pub cpus: IndexSet,
    pub numa_nodes: IndexSet,
    pub gpus: Vec<u32>,
}

/// Lists start again from their first item when there are more tasks than items.
fn item_for<T: Clone + Default>(list: &[T], task: usize) -> T {
    list.get(task % list.len().max(1)).cloned().unwrap_or_default()
}

impl BindingPlanner<'_> {
    pub fn bindings_of_tasks(&self) -> Result<Vec<TaskBinding>> {
        let gpus = (0..self.tasks)
            .map(|task| self.gpus_of(task))
            .collect::<Result<Vec<_>>>()?;
        let (own_cpus, use_up_step) = self.deal_cpus(&gpus);
        let mut bindings_of_tasks = Vec::new();
        for (task, (task_cpus, mut gpus)) in own_cpus.into_iter().zip(gpus).enumerate() {
            let cpus = self.widen(task, &task_cpus, use_up_step)?;
            let is_near = |gpu: &Gpu| {
                task_cpus
                    .iter()
                    .any(|cpu| cpus.contains(cpu.id) && gpu.near.contains(cpu.id))
            };
            if self.bindings.gpus.to == GpuBinding::Closest && gpus.iter().any(|(_, gpu)| is_near(gpu)) {
                gpus.retain(|(_, gpu)| is_near(gpu));
            }
            let gpus = gpus.into_iter().map(|(number, _)| number).collect();
            bindings_of_tasks.push(TaskBinding {
                numa_nodes: self.memory_of(task, &cpus),
                cpus,
                gpus,
            });
        }
        Ok(bindings_of_tasks)
    }

    fn gpus_of(&self, task: usize) -> Result<Vec<(u32, &Gpu)>> {
        let all = self.gpus.len() as u32;
        let places = match self.bindings.gpus.to {
            _ if all == 0 => IndexSet::default(),
            GpuBinding::All | GpuBinding::Closest => IndexSet::below(all),
            GpuBinding::GpusPerTask(each) => (0..each.min(all))
                .map(|next| (task as u32 % all * (each % all) + next) % all)
                .collect(),
            GpuBinding::TasksPerGpu(sharers) => IndexSet::one(task as u32 / sharers.max(1) % all),
            GpuBinding::Listed(ref sets) => item_for(sets, task),
        };
        ensure!(
            places.last() < Some(all),
            "--gpu-bind names GPU {places}, but the step has {all} here, counted from 0"
        );
        Ok(places.iter().map(|place| self.gpus[place as usize]).collect())
    }

    /// Each task's own CPUs, which are whole cores if there are enough; and whether that leaves none over.
    fn deal_cpus(&self, gpus: &[Vec<(u32, &Gpu)>]) -> (Vec<Vec<Cpu>>, bool) {
        let cores: Vec<_> = self.cpus.chunk_by(|a, b| a.core == b.core).collect();
        let threads = cores.iter().map(|core| core.len() as u32).min().unwrap_or(1);
        let tasks = self.tasks as u32;
        let each = self.cpus_per_task.max(1);
        let (units, each) = match each.div_ceil(threads) {
            each if tasks.saturating_mul(each) as usize <= cores.len() => (cores, each),
            _ => (self.threads(&cores), each),
        };
        let firsts: Vec<_> = units.iter().map(|unit| unit[0]).collect();
        let all = IndexSet::below(units.len() as u32);
        let wanted = tasks.saturating_mul(each);
        let fresh = || CpuAllocator::new(&localities(&firsts), &all, wanted, self.bindings.sockets, 1);
        let mut dealer = fresh();
        let mut left = all.len();
        let deal = |gpus: &Vec<(u32, &Gpu)>| {
            if left < each {
                dealer = fresh();
                left = all.len();
            }
            left = left.saturating_sub(each);
            let near = gpus
                .iter()
                .fold(IndexSet::default(), |near, (_, gpu)| near.union(&gpu.near));
            dealer
                .take(each, &places(&firsts, &near))
                .iter()
                .flat_map(|unit| units[unit as usize])
                .copied()
                .collect()
        };
        (gpus.iter().map(deal).collect(), wanted == all.len())
    }

    fn threads<'c>(&self, cores: &[&'c [Cpu]]) -> Vec<&'c [Cpu]> {
        let mut threads: Vec<_> = cores.iter().flat_map(|core| core.chunks(1).enumerate()).collect();
        if self.bindings.cores_in_turn {
            threads.sort_by_key(|&(turn, thread)| (thread[0].socket, thread[0].numa_node, turn));
        }
        threads.into_iter().map(|(_, thread)| thread).collect()
    }

    fn those(&self, test: impl Fn(&Cpu) -> bool) -> IndexSet {
        self.cpus.iter().filter(|cpu| test(cpu)).map(|cpu| cpu.id).collect()
    }

    fn numa_nodes(&self) -> IndexSet {
        self.cpus.iter().map(|cpu| cpu.numa_node).collect()
    }

    fn numa_node_by_rank(&self, task: usize) -> u32 {
        item_for(&Vec::from_iter(self.numa_nodes().iter()), task)
    }

    /// From the task's own CPUs to those on which it may run.
    fn widen(&self, task: usize, task_cpus: &[Cpu], use_up_step: bool) -> Result<IndexSet> {
        let sharing = |part: fn(&Cpu) -> u32| self.those(|cpu| task_cpus.iter().any(|held| part(held) == part(cpu)));
        let listed = |what: &str, sets: &[IndexSet], held: IndexSet| {
            let named = item_for(sets, task);
            ensure!(
                named.minus(&held).is_empty() && !named.is_empty(),
                "--cpu-bind names {what} {named}, but the step has {held} here; take whole nodes with --exclusive"
            );
            Ok(named)
        };
        Ok(match &self.bindings.cpus.to {
            _ if self.cpus.is_empty() => IndexSet::default(),
            CpuBinding::Automatic if use_up_step => sharing(|cpu| cpu.id),
            CpuBinding::Automatic | CpuBinding::All => self.those(|_| true),
            CpuBinding::Threads => task_cpus
                .iter()
                .take(self.cpus_per_task.max(1) as usize)
                .map(|cpu| cpu.id)
                .collect(),
            CpuBinding::Cores => sharing(|cpu| cpu.core),
            CpuBinding::NumaNodes => sharing(|cpu| cpu.numa_node),
            CpuBinding::Sockets => sharing(|cpu| cpu.socket),
            CpuBinding::ListedCpus(sets) => listed("CPUs", sets, self.those(|_| true))?,
            CpuBinding::ListedNumaNodes(sets) => {
                let named = listed("NUMA nodes", sets, self.numa_nodes())?;
                self.those(|cpu| named.contains(cpu.numa_node))
            }
            CpuBinding::NumaNodeByRank => {
                let numa_node = self.numa_node_by_rank(task);
                self.those(|cpu| cpu.numa_node == numa_node)
            }
        })
    }

    fn memory_of(&self, task: usize, cpus: &IndexSet) -> IndexSet {
        match &self.bindings.memory.to {
            _ if self.cpus.is_empty() => IndexSet::default(),
            MemoryBinding::Any => IndexSet::default(),
            MemoryBinding::Local => self
                .cpus
                .iter()
                .filter(|cpu| cpus.contains(cpu.id))
                .map(|cpu| cpu.numa_node)
                .collect(),
            MemoryBinding::ByRank => IndexSet::one(self.numa_node_by_rank(task)),
            MemoryBinding::Listed(sets) => item_for(sets, task),
        }
    }
}
