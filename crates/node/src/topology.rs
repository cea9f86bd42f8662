//! The CPUs and memory that the agent may hand out.

use std::collections::BTreeSet;
use std::io;

use muster_model::Hardware;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Cpu {
    pub socket: i64,
    pub core: i64,
    /// The kernel's number for it.
    pub id: usize,
}

/// The CPUs on which this process may run. The server knows each by its place in this list.
pub(crate) fn cpus() -> io::Result<Vec<Cpu>> {
    let allowed = sched_getaffinity(Pid::this())?;
    let number = |id: usize, name: &str| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{id}/topology/{name}")).ok()?.trim().parse().ok()
    };
    let cpu = |id| Cpu {
        socket: number(id, "physical_package_id").unwrap_or(0),
        core: number(id, "core_id").unwrap_or(id as i64),
        id,
    };
    let mut cpus: Vec<_> = (0..CpuSet::count()).filter(|&id| allowed.is_set(id) == Ok(true)).map(cpu).collect();
    cpus.sort();
    Ok(cpus)
}

pub(crate) fn hardware(cpus: &[Cpu]) -> io::Result<Hardware> {
    let disk_mb = nix::sys::statvfs::statvfs("/tmp").map_or(0, |disk| (disk.blocks() * disk.fragment_size()) >> 20);
    Ok(Hardware { memory_mb: nix::sys::sysinfo::sysinfo()?.ram_total() >> 20, disk_mb, ..arrangement(cpus) })
}

/// CPUs that do not make a regular grid, such as a laptop's two kinds of core, count as so many plain cores.
fn arrangement(cpus: &[Cpu]) -> Hardware {
    let sockets = cpus.iter().map(|cpu| cpu.socket).collect::<BTreeSet<_>>().len() as u32;
    let cores = cpus.iter().map(|cpu| (cpu.socket, cpu.core)).collect::<BTreeSet<_>>().len() as u32;
    let count = cpus.len() as u32;
    let grid = Hardware {
        sockets,
        cores_per_socket: cores / sockets.max(1),
        threads_per_core: count / cores.max(1),
        ..Hardware::default()
    };
    if grid.cpus() == count {
        grid
    } else {
        Hardware { sockets: 1, cores_per_socket: count, threads_per_core: 1, ..Hardware::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(places: &[(i64, i64)]) -> [u32; 3] {
        let cpus: Vec<_> = places.iter().enumerate().map(|(id, &(socket, core))| Cpu { socket, core, id }).collect();
        let found = arrangement(&cpus);
        [found.sockets, found.cores_per_socket, found.threads_per_core]
    }

    #[test]
    fn every_cpu_is_counted_whatever_the_arrangement() {
        assert_eq!(shape(&[(0, 0), (0, 0), (1, 0), (1, 0)]), [2, 1, 2]);
        assert_eq!(shape(&[(0, 0), (0, 0), (0, 1)]), [1, 3, 1]);
    }
}
