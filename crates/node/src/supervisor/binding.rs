//! Which of a step's CPUs each task may run on.

use anyhow::{Context, Result, ensure};
use muster_model::{Binding, IndexSet};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::topology::Cpu;

/// Keeps this process to its CPUs, and returns them.
pub(super) fn bind(step: &[Cpu], binding: &Binding, place: usize, each: usize) -> Result<IndexSet> {
    let (cpus, allowed) = (cpus_of_task(step, binding, place, each), cpus_of_task(step, &Binding::Step, place, each));
    ensure!(
        cpus.minus(&allowed).is_empty(),
        "--cpu-bind names CPUs {cpus}, but the step has {allowed} here; take whole nodes with --exclusive"
    );
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|id| set.set(id as usize))?;
    sched_setaffinity(Pid::this(), &set).with_context(|| format!("cannot bind to CPUs {cpus}"))?;
    Ok(cpus)
}

/// Tasks take the step's CPUs in turn, and start again from the first if there are too few.
fn cpus_of_task(step: &[Cpu], binding: &Binding, place: usize, each: usize) -> IndexSet {
    if let Binding::Listed(sets) = binding {
        return sets.iter().cycle().nth(place).cloned().unwrap_or_default();
    }
    let own: Vec<_> = step.iter().cycle().skip(place * each % step.len().max(1)).take(each.min(step.len())).collect();
    let goes_with = |a: &Cpu, b: &Cpu| match binding {
        Binding::Step | Binding::Listed(_) => true,
        Binding::Sockets => a.socket == b.socket,
        Binding::Cores => (a.socket, a.core) == (b.socket, b.core),
        Binding::Threads => a == b,
    };
    step.iter().filter(|cpu| own.iter().any(|own| goes_with(own, cpu))).map(|cpu| cpu.id as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_gets_its_own_cpus_and_their_neighbours() {
        // Two sockets of two cores, whose second threads are numbered from 4.
        let step: Vec<_> =
            [0, 4, 1, 5, 2, 6, 3, 7].map(|id| Cpu { socket: id % 4 / 2, core: id % 2, id: id as usize }).into();
        let cpus = |binding, place, each| cpus_of_task(&step, &binding, place, each).to_string();
        assert_eq!(cpus(Binding::Threads, 1, 1), "4");
        assert_eq!(cpus(Binding::Cores, 1, 1), "0,4");
        assert_eq!(cpus(Binding::Cores, 1, 4), "2-3,6-7");
        assert_eq!(cpus(Binding::Sockets, 2, 1), "0-1,4-5");
        assert_eq!(cpus(Binding::Step, 2, 1), "0-7");
        assert_eq!(cpus(Binding::Threads, 8, 1), "0");
    }
}
