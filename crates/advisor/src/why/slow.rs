//! Why a job runs more slowly than its resources allow.

use muster_model::Usage;

use super::{Cause, Facts, cause};
use crate::used::Used;
use crate::words::{self, count, duration};

/// A shorter run is mostly start-up.
const TELLING_SECONDS: i64 = 3;
const MANY_CALLS: u64 = 50_000;
const MANY_CALLS_A_SECOND: u64 = 2000;
const SMALL_BYTES: u64 = 2048;
const SHARE_STEPS: &str = "Give each step its share with srun --exact --ntasks=1, or let them share with --overlap.";

pub(super) fn cause_of(facts: &Facts, used: &Used) -> Option<Cause> {
    let rules = [crowded, unbalanced, idle_nodes, idle_gpus, idle_cpus];
    let is_measured = !facts.is_from_slurm || facts.job().has_ended();
    let measured = || {
        rules
            .iter()
            .filter(|_| is_measured && used.seconds >= TELLING_SECONDS)
            .find_map(|rule| rule(facts, used))
    };
    let waits = waiting_step(facts).or_else(|| in_turn(facts));
    waits.or_else(|| small_io(used)).or_else(measured)
}

fn waiting_step(facts: &Facts) -> Option<Cause> {
    let waiting = facts.waiting_steps.iter().min_by_key(|step| step.since)?;
    let steps = &facts.attempt.steps;
    let holders = Vec::from_iter(steps.iter().filter(|step| step.ended.is_none() && step.holds_cpus));
    let summary = format!(
        "has a step, {}, that has waited {} for the CPUs that {} holds",
        waiting.name,
        duration(facts.now.since(waiting.since).as_secs() as i64),
        words::list(holders.iter().map(|step| format!("step {} ({})", step.id, step.name)))
    );
    let is_shell = |step: &&muster_model::Step| step.submit_line.as_ref().is_some_and(|line| line.contains("--pty"));
    let fix = if holders.iter().any(is_shell) {
        "A shell from srun --pty is itself a step. In it, export SLURM_OVERLAP=1 before mpirun or srun; or get the shell with salloc."
    } else {
        SHARE_STEPS
    };
    Some(cause("step-busy", summary, fix))
}

fn in_turn(facts: &Facts) -> Option<Cause> {
    let said = facts
        .log
        .quote(&["step creation temporarily disabled", "step creation still disabled"])?;
    Some(cause("step-busy", "had steps that waited for each other's CPUs", SHARE_STEPS).with([said]))
}

fn small_io(used: &Used) -> Option<Cause> {
    let Usage {
        reads,
        writes,
        read_bytes,
        written_bytes,
        ..
    } = used.usage;
    let calls = reads + writes;
    let mean_bytes = (read_bytes.total + written_bytes.total).checked_div(calls)?;
    (calls >= MANY_CALLS.max(MANY_CALLS_A_SECOND * used.seconds as u64) && mean_bytes < SMALL_BYTES).then(|| {
        let told = format!(
            "It made {calls} reads and writes in {}, of {mean_bytes} bytes on average.",
            duration(used.seconds)
        );
        cause(
            "small-files",
            "read and wrote in very small pieces",
            "Pack small files together, or work in $TMPDIR.",
        )
        .with([told])
    })
}

fn crowded(facts: &Facts, _: &Used) -> Option<Cause> {
    facts
        .attempt
        .steps
        .iter()
        .flat_map(|step| &step.parts)
        .find_map(|part| {
            let ready = part.report.as_ref()?.ready_threads.mean()?;
            let cpus = facts.job().allocation_on(&part.node)?.cpus.len();
            (ready >= f64::from(cpus) * 1.5 && ready >= f64::from(cpus) + 1.0).then(|| {
                let told = format!(
                    "On {}, about {ready:.0} threads at a time competed for its {}.",
                    part.node,
                    count(cpus, "CPU")
                );
                let fix = "Set OMP_NUM_THREADS, or the program's own count, from SLURM_CPUS_PER_TASK.";
                cause("threads-over-cpus", "ran more threads than it has CPUs", fix).with([told])
            })
        })
}

fn unbalanced(facts: &Facts, _: &Used) -> Option<Cause> {
    facts.attempt.steps.iter().find_map(|step| {
        let tally = step.usage().task_cpu_ms;
        let others = u64::from(step.tasks().checked_sub(1)?);
        let usual_ms = tally.total.saturating_sub(tally.most).checked_div(others)?;
        (tally.most >= 1000 && tally.most > usual_ms * 3).then(|| {
            let [most, usual] = [tally.most, usual_ms].map(|ms| duration(ms as i64 / 1000));
            let told = format!(
                "In step {}, rank {} used {most} of CPU time, and the others {usual} each.",
                step.id, tally.rank
            );
            cause(
                "app-tuning",
                "shared its work unevenly among its ranks",
                "Balance the work, or use fewer ranks.",
            )
            .with([told])
        })
    })
}

fn idle_nodes(facts: &Facts, _: &Used) -> Option<Cause> {
    let job = facts.job();
    let steps = &facts.attempt.steps;
    let idle: Vec<_> = job
        .nodes()
        .filter(|node| steps.iter().all(|step| step.part(node).is_none()))
        .collect();
    (!idle.is_empty() && job.script.is_some()).then(|| {
        let summary = format!(
            "left {} of its {} idle",
            idle.len(),
            count(job.allocations().len() as u32, "node")
        );
        let told = format!(
            "No step ran on {}. A script runs once, on the first node.",
            words::hosts(idle)
        );
        cause(
            "no-launcher",
            summary,
            "Start the program with srun or mpirun, or ask for one node.",
        )
        .with([told])
    })
}

fn idle_gpus(facts: &Facts, used: &Used) -> Option<Cause> {
    let load = used.gpu_load().filter(|&load| load < 0.1)?;
    let summary = format!(
        "kept its {} busy for only {:.0}% of the time",
        count(facts.job().gpus(), "GPU"),
        load * 100.0
    );
    Some(cause(
        "idle-allocation",
        summary,
        "Check that the program uses the GPU, and has enough CPUs to feed it.",
    ))
}

fn idle_cpus(facts: &Facts, used: &Used) -> Option<Cause> {
    let job = facts.job();
    let busy = used.cpus();
    let needed = (busy * 1.2).ceil().max(1.0) as u32;
    // Someone at a terminal is not asked to give up the CPUs that they are about to use.
    (job.cpus() > 1 && job.gpus() == 0 && !(job.attended && job.is_running()) && busy < f64::from(job.cpus()) * 0.3)
        .then(|| {
            let summary = format!("kept only {busy:.1} of its {} CPUs busy", job.cpus());
            let fix = format!(
                "Ask for {}, or tell the program to use more. A sweep goes better as an --array.",
                count(needed, "CPU")
            );
            cause("idle-allocation", summary, fix).with([format!("That is over {}.", duration(used.seconds))])
        })
}
