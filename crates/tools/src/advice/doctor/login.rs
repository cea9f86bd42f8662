//! Work that belongs in a job, and runs on a login host.

use std::process::Command;

use muster_advisor::doctor::{Status, Verdict};
use muster_host::os;
use muster_model::ClusterView;

const HEAVY_CPU_SECONDS: u64 = 60;
const HEAVY_MEMORY_PERCENT: f64 = 25.0;
const FIRST_USER_UID: u32 = 1000;

/// Looks for heavy processes, but only on a host that runs no jobs.
pub(super) fn heavy_processes(view: &ClusterView) -> Option<Verdict> {
    let host = os::host_name().ok()?;
    if view.nodes.iter().any(|node| {
        node.record.name == host
            || node
                .record
                .registration
                .as_ref()
                .is_some_and(|registration| registration.is_virtual)
    }) {
        return None;
    }
    let listed = Command::new("ps")
        .args(["-eo", "pid=,uid=,user:32=,etimes=,times=,pmem=,comm=", "--sort=-times"])
        .output()
        .ok()?;
    let heavy = |line: &str| {
        let [pid, uid, user, age, cpu, memory, name, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let age: u64 = age.parse().ok()?;
        let cpu: u64 = cpu.parse().ok()?;
        let is_heavy =
            (cpu >= HEAVY_CPU_SECONDS && cpu * 2 >= age) || memory.parse::<f64>().ok()? >= HEAVY_MEMORY_PERCENT;
        (is_heavy && uid.parse::<u32>().ok()? >= FIRST_USER_UID).then(|| {
            format!(
                "{name} of {user} (process {pid}: {} min of CPU time, {memory}% of memory)",
                cpu / 60
            )
        })
    };
    let found: Vec<_> = String::from_utf8_lossy(&listed.stdout)
        .lines()
        .filter_map(heavy)
        .take(10)
        .collect();
    Some(if found.is_empty() {
        Verdict::new("login", Status::Ok, format!("Nothing long and heavy runs on {host}."))
    } else {
        Verdict::new(
            "login",
            Status::Warning,
            format!("These run on {host}, outside any job: {}.", found.join(", ")),
        )
        .fix("Ask their owners to use sbatch or salloc.")
    })
}
