//! Ties a task to its CPUs, memory and GPUs: in the kernel, and in the variables that GPU libraries read.

use std::io::{self, Write};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use muster_host::machine::gpus::{Gpu, Source};
use muster_model::{Bindings, Environment, IndexSet, StepNode};
use muster_slurm::environment::{CUDA_DEVICES, ROCR_DEVICES};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::sys;
use muster_host::machine::binding::TaskBinding;

pub(super) fn bind(binding: &TaskBinding, bindings: &Bindings) -> Result<()> {
    let TaskBinding { cpus, numa_nodes, .. } = binding;
    if !cpus.is_empty() {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|id| set.set(id as usize))?;
        sched_setaffinity(Pid::this(), &set).with_context(|| format!("cannot bind to CPUs {cpus}"))?;
    }
    if !numa_nodes.is_empty() {
        sys::bind_memory(numa_nodes, bindings.memory_is_preference)
            .with_context(|| format!("--mem-bind cannot take memory from NUMA node {numa_nodes}"))?;
    }
    Ok(())
}

fn mask(set: &IndexSet) -> String {
    let digit = |place: u32| {
        (0..4)
            .filter(|bit| set.contains(place * 4 + bit))
            .map(|bit| 1 << bit)
            .sum::<u32>()
    };
    (0..=set.last().unwrap_or(0) / 4)
        .rev()
        .map(|place| format!("{:x}", digit(place)))
        .collect()
}

/// Tells a step's tasks how they have been bound.
pub(super) fn describe(variables: &mut Environment, tasks: &[TaskBinding], bindings: &Bindings, is_step: bool) {
    let cpus = Vec::from_iter(tasks.iter().map(|task| &task.cpus));
    let memory = Vec::from_iter(tasks.iter().map(|task| &task.numa_nodes));
    for (what, sets, is_reported) in [
        ("CPU", cpus, bindings.cpus.reported),
        ("MEM", memory, bindings.memory.reported),
    ] {
        let start = format!("SLURM_{what}_BIND_");
        variables.retain(|name, _| !name.starts_with(start.as_bytes()));
        if !is_step || sets.iter().any(|set| set.is_empty()) {
            continue;
        }
        let masks = Vec::from_iter(sets.iter().map(|set| format!("0x{}", mask(set))));
        let values = [
            ("TYPE", format!("mask_{}:", what.to_lowercase())),
            ("LIST", masks.join(",")),
            ("VERBOSE", if is_reported { "verbose" } else { "quiet" }.into()),
        ];
        // Linux starts no program that has a variable of more than 128 KB.
        let values = values.into_iter().filter(|(_, value)| value.len() < 127 << 10);
        variables.extend(values.map(|(name, value)| (format!("{start}{name}").into(), value.into())));
    }
    if bindings.memory_is_preference {
        variables.insert("SLURM_MEM_BIND_PREFER".into(), "prefer".into());
    }
}

/// Gives the lines that `verbose` asks for in one write, so that tasks' lines do not mix.
pub(super) fn report(binding: &TaskBinding, bindings: &Bindings, part: &StepNode, place: usize) -> io::Result<()> {
    let line = |what: &str, unit: &str, set: &IndexSet| {
        let task = format!(
            "{}, task {:2} {place:2} [{}]",
            part.node,
            part.ranks[place],
            Pid::this()
        );
        if set.is_empty() {
            format!("{what}-bind=NONE - {task}: not bound\n")
        } else {
            format!("{what}-bind=MASK - {task}: mask 0x{} set ({unit} {set})\n", mask(set))
        }
    };
    let lines = [
        bindings.cpus.reported.then(|| line("cpu", "CPUs", &binding.cpus)),
        bindings
            .memory
            .reported
            .then(|| line("mem", "NUMA nodes", &binding.numa_nodes)),
        bindings
            .gpus
            .reported
            .then(|| line("gpu", "GPUs", &binding.gpus.iter().copied().collect())),
    ];
    io::stderr().write_all(String::from_iter(lines.into_iter().flatten()).as_bytes())
}

/// Names a task's `own` GPUs as its libraries number them, which is among those that it can open. `openable` is None
/// where that is all of them.
pub(super) fn show_gpus(variables: &mut Environment, node: &[Gpu], granted: &[u32], openable: Option<&[u32]>) {
    let is_for_cuda: fn(&&Gpu) -> bool = |gpu| !matches!(gpu.source, Source::Amd { .. });
    let is_for_rocr: fn(&&Gpu) -> bool = |gpu| !matches!(gpu.source, Source::Nvidia { .. });
    // ROCm applies CUDA's variable on top of its own, so a GPU whose maker is known gets only one.
    for (name, is_for) in [(CUDA_DEVICES, is_for_cuda), (ROCR_DEVICES, is_for_rocr)]
        .into_iter()
        .filter(|_| !node.is_empty())
    {
        let among = |numbers: &[u32]| {
            Vec::from_iter(
                numbers
                    .iter()
                    .filter_map(|&number| node.get(number as usize))
                    .filter(is_for),
            )
        };
        let number = |gpu: &Gpu| match openable {
            // A UUID means the same GPU whichever others can be opened.
            _ if gpu.given_name.as_ref().is_some_and(|name| name.parse::<u32>().is_err()) => {
                gpu.given_name.clone().unwrap_or_default()
            }
            Some(openable) => among(openable)
                .iter()
                .filter(|other| other.ordinal < gpu.ordinal)
                .count()
                .to_string(),
            None => gpu.given_name.clone().unwrap_or_else(|| gpu.ordinal.to_string()),
        };
        let numbers: Vec<_> = among(granted).into_iter().map(number).collect();
        // Only an empty list hides GPUs that can be opened.
        let must_hide = granted.is_empty() && openable.is_none() && node.iter().any(|gpu| is_for(&gpu));
        if numbers.is_empty() && !must_hide {
            variables.remove(name.as_bytes().as_bstr())
        } else {
            variables.insert(name.into(), numbers.join(",").into())
        };
    }
    if node.iter().any(|gpu| matches!(gpu.source, Source::Nvidia { .. })) {
        variables
            .entry("CUDA_DEVICE_ORDER".into())
            .or_insert("PCI_BUS_ID".into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_numbered_as_each_library_will_find_them() {
        let shown = |source: Source, granted: &[u32], openable: Option<&[u32]>| {
            let node = [0, 1, 2, 3].map(|ordinal| Gpu {
                ordinal,
                source: source.clone(),
                ..Gpu::default()
            });
            let mut variables = Environment::from([(CUDA_DEVICES.into(), "7".into())]);
            show_gpus(&mut variables, &node, granted, openable);
            [CUDA_DEVICES, ROCR_DEVICES]
                .map(|name| variables.remove(name.as_bytes().as_bstr()).unwrap_or("unset".into()))
        };
        let nvidia = Source::Nvidia { index: 0 };
        let amd = Source::Amd { device: "/".into() };
        assert_eq!(shown(nvidia.clone(), &[1, 3], None), ["1,3", "unset"]);
        assert_eq!(shown(nvidia.clone(), &[1, 3], Some(&[1, 3])), ["0,1", "unset"]);
        assert_eq!(shown(nvidia.clone(), &[3], Some(&[1, 3])), ["1", "unset"]);
        assert_eq!(shown(nvidia.clone(), &[], None), ["", "unset"]);
        assert_eq!(shown(nvidia, &[], Some(&[])), ["unset", "unset"]);
        assert_eq!(shown(amd.clone(), &[2], None), ["unset", "2"]);
        assert_eq!(shown(amd, &[2], Some(&[2])), ["unset", "0"]);
        assert_eq!(shown(Source::Declared, &[2], None), ["2", "2"]);
    }
}
