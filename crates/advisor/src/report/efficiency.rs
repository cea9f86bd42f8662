//! The summary that users of Slurm know from `seff`.

use muster_model::{Attempt, ClockTime, Timestamp};
use muster_slurm::printable;
use muster_slurm::values::{ids, states};

use crate::used::Used;
use crate::words::count;

pub fn efficiency(attempt: &Attempt, cluster: &str, now: Timestamp) -> String {
    let job = &attempt.job;
    let used = Used::of(attempt, now);
    let nodes = job.allocations().len() as u32;
    let wall = job.elapsed_seconds(now);
    let cpu_seconds = used.usage.cpu.total_ms() as f64 / 1000.0;
    let core_seconds = wall * i64::from(job.cpus());
    let percent = |part: f64, whole: f64| format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 });
    let bytes = |mb: u64| {
        if mb < 1024 {
            format!("{mb}.00 MB")
        } else {
            format!("{:.2} GB", mb as f64 / 1024.0)
        }
    };
    let exit = if job.has_ended() {
        format!(" (exit code {})", job.exit.status())
    } else {
        String::new()
    };
    let mut lines = vec![format!("Job ID: {}", job.id)];
    lines.extend(job.array.as_ref().map(|_| format!("Array Job ID: {}", ids::show(job))));
    lines.extend([
        format!("Cluster: {cluster}"),
        format!("User/Group: {}/{}", job.owner.user, job.owner.group),
        format!("State: {}{exit}", states::names(job.state()).0),
    ]);
    lines.extend(match job.cpus() {
        0 => vec!["Efficiency is not known for a job that has not started.".into()],
        1 => vec!["Cores: 1".into()],
        cpus => vec![format!("Nodes: {nodes}"), format!("Cores per node: {}", cpus / nodes)],
    });
    let of_run = [
        format!("CPU Utilized: {}", ClockTime(cpu_seconds.round() as i64)),
        format!(
            "CPU Efficiency: {} of {} core-walltime",
            percent(cpu_seconds, core_seconds as f64),
            ClockTime(core_seconds)
        ),
        format!("Job Wall-clock time: {}", ClockTime(wall)),
        format!("Memory Utilized: {}", bytes(used.peak_mb())),
        format!(
            "Memory Efficiency: {} of {}",
            percent(used.peak_mb() as f64, job.memory_mb() as f64),
            bytes(job.memory_mb())
        ),
    ];
    lines.extend(of_run.into_iter().filter(|_| job.run.is_some()));
    lines.extend(
        used.gpu_load()
            .map(|load| format!("GPU Efficiency: {} of {}", percent(load, 1.0), count(job.gpus(), "GPU"))),
    );
    lines.iter().map(|line| printable(line) + "\n").collect()
}
