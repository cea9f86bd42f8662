//! How the job's CPUs are put to work: steps, copies and threads.

use bstr::ByteSlice;

use super::Case;
use super::finding::{Finding, error, warning};
use crate::launch::{Launch, Launcher};
use crate::shell::Assignment;
use crate::words::count;

const THREAD_COUNTS: &str = "OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS JULIA_NUM_THREADS";
/// Programs of which one copy is all that anyone wants.
const SINGLE: &str = "matlab octave mpirun mpiexec stata stata-mp make";
/// The releases of Slurm whose `srun` did not take its job's `--cpus-per-task`.
const FORGETS_CPUS: std::ops::Range<(u32, u32)> = (22, 5)..(23, 11);

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let of_steps = case
        .certain()
        .filter(|launch| launch.by == Some(Launcher::Srun) && launch.is_plain());
    let of_steps = of_steps.flat_map(|step| {
        [
            too_large(case, step),
            duplicates(case, step),
            forgotten_cpus(case, step),
        ]
    });
    let of_threads = case
        .shell
        .exported(THREAD_COUNTS)
        .map(|set| too_many_threads(case, set));
    of_steps
        .chain(of_threads)
        .chain([in_turn(case), no_launcher(case)])
        .flatten()
        .collect()
}

fn too_large(case: &Case, step: &Launch) -> Option<Finding> {
    let shape = case
        .shape()
        .filter(|shape| !shape.overcommit && !step.has("overcommit jobid het-group"))?;
    let finding = |message| {
        error(
            "too-many-ranks",
            step.at.line,
            message,
            "Ask for more in the job, or for less here.",
        )
    };
    if let Some((nodes, held)) = step
        .number_or("nodes", None)
        .zip(shape.nodes)
        .filter(|(nodes, held)| *nodes > held.max)
    {
        return Some(finding(format!(
            "This step needs {nodes} nodes, and the job has {}.",
            held.max
        )));
    }
    let tasks = step.number_or("ntasks", None)?;
    let each = step.number_or("cpus-per-task", Some(1))?;
    let asked = case
        .tasks()
        .filter(|_| shape.exclusive != Some(true) && shape.cpus_per_task.is_some());
    let cpus = case
        .placed()
        .map(|job| job.cpus())
        .or(asked.map(|_| shape.least_cpus()))?;
    let message = format!("This step needs {tasks} x {each} CPUs, and the job has {cpus}.");
    (tasks.saturating_mul(each) > cpus).then(|| finding(message))
}

fn duplicates(case: &Case, step: &Launch) -> Option<Finding> {
    let name = step.name();
    let tasks = step.number_or("ntasks", case.tasks()).filter(|&tasks| tasks > 1)?;
    let is_meant = case.mentions("SLURM_PROCID") || step.has("ntasks-per-node nodes");
    (SINGLE.split(' ').any(|single| single == name) && !is_meant).then(|| {
        let message = format!("srun starts {tasks} separate copies of {name}, which all do the same work.");
        let fix = if name.starts_with("mpi") {
            format!("Use srun or {name}, and not both.")
        } else {
            format!("Ask for --ntasks=1 --cpus-per-task={tasks}.")
        };
        warning("srun-duplicates", step.at.line, message, fix)
    })
}

fn forgotten_cpus(case: &Case, step: &Launch) -> Option<Finding> {
    let cpus = case
        .shape()?
        .cpus_per_task
        .filter(|&cpus| cpus > 1 && case.tasks() > Some(case.nodes()))?;
    let is_passed_on = step.has("cpus-per-task cpu-bind") || case.mentions("SRUN_CPUS_PER_TASK");
    let is_threaded = case.shell.exported(THREAD_COUNTS).any(|set| set.value != "1");
    (FORGETS_CPUS.contains(&case.site?.slurm?) && is_threaded && !is_passed_on).then(|| {
        let message =
            format!("This release of Slurm does not pass --cpus-per-task={cpus} on to srun, so threads may pile up.");
        warning(
            "binding",
            step.at.line,
            message,
            "Write srun --cpus-per-task=$SLURM_CPUS_PER_TASK.",
        )
    })
}

fn too_many_threads(case: &Case, set: &Assignment) -> Option<Finding> {
    let threads = set
        .value
        .parse()
        .ok()
        .filter(|&threads: &u32| threads > 1 && !set.at.is_uncertain)?;
    let shape = case.shape()?;
    let on_node = case.cpus_on_node()?;
    let is_changed = |at: usize| {
        case.shell
            .exported(&set.name)
            .any(|other| (set.at.byte + 1..at).contains(&other.at.byte))
    };
    let launch = case
        .launches
        .iter()
        .find(|launch| launch.by.is_some() && launch.at.byte > set.at.byte);
    let has_jobs_shape = launch.is_some_and(|launch| {
        launch.is_plain()
            && !is_changed(launch.at.byte)
            && !launch.has("ntasks cpus-per-task n np ppn map-by ntasks-per-node")
    });
    let ranks = case
        .placed()
        .and_then(|job| job.tasks_on_nodes().into_iter().max())
        .or(shape.tasks_per_node);
    let ranks = ranks
        .filter(|_| has_jobs_shape && case.tasks().is_some())
        .unwrap_or(1)
        .max(1);
    let cpus = on_node / ranks;
    let whose = if ranks > 1 { "each task" } else { "the job" };
    (threads > cpus).then(|| {
        let message = format!(
            "{threads} threads would take turns on the {} that {whose} has.",
            count(cpus, "CPU")
        );
        let fix = format!(
            "Ask for --cpus-per-task={threads}, or write {}=$SLURM_CPUS_PER_TASK.",
            set.name
        );
        let finding = warning("threads-over-cpus", set.at.line, message, fix);
        let is_literal = case
            .draft
            .text
            .lines()
            .nth(set.at.line - 1)
            .is_some_and(|line| line.contains(&format!("{}={threads}", set.name)));
        match shape.cpus_per_task.filter(|_| is_literal) {
            Some(_) => finding.replacing(
                format!("{}={threads}", set.name),
                format!("{}=$SLURM_CPUS_PER_TASK", set.name),
            ),
            None => finding,
        }
    })
}

fn in_turn(case: &Case) -> Option<Finding> {
    let is_greedy = |step: &&Launch| {
        let has_own_node = case.nodes() > 1 && step.has("nodes ntasks nodelist relative");
        let has_share = step.has("exact overlap exclusive cpus-per-task") || has_own_node;
        step.by == Some(Launcher::Srun) && step.at.in_background && step.is_plain() && !has_share
    };
    let has_shares =
        case.shape()?.cpus_per_task.is_some() || case.mentions("SLURM_EXACT") || case.mentions("SLURM_OVERLAP");
    let mut greedy = case.certain().filter(is_greedy);
    let first = greedy.next().filter(|_| !has_shares)?;
    let is_awaited = |next: &Launch| {
        case.shell
            .before(next.at)
            .any(|other| other.is("wait") && other.at.byte > first.at.byte)
    };
    (first.at.in_loop || greedy.next().is_some_and(|next| !is_awaited(next))).then(|| {
        let message = "Each of these steps takes all the CPUs on its nodes, so they run one after another.";
        warning(
            "step-busy",
            first.at.line,
            message,
            "Give each its share, with srun --exact --ntasks=1.",
        )
    })
}

/// Sites' wrappers launch by themselves, so the program must be one of the user's own that plainly does not.
fn no_launcher(case: &Case) -> Option<Finding> {
    let signs = ["srun", "mpirun", "mpiexec", "ssh", "HOSTFILE", "NODELIST"];
    let is_unclear = case.shell.is_cut_short || case.shell.commands.iter().any(|command| command.is_opaque());
    if case.shape()?.least_nodes() < 2
        || is_unclear
        || case
            .shell
            .commands
            .iter()
            .flat_map(|command| &command.words)
            .any(|word| signs.iter().any(|sign| word.contains(sign)))
    {
        return None;
    }
    let launch = case
        .certain()
        .filter(|launch| launch.words.first().is_some_and(|word| word.starts_with("./")))
        .last()?;
    let program = case.around.file(&launch.words[0])?;
    (!signs.iter().any(|sign| program.contains_str(sign))).then(|| {
        let message = format!(
            "This runs once, on the first of {} nodes, and the others stay idle.",
            case.nodes()
        );
        warning(
            "no-launcher",
            launch.at.line,
            message,
            "Start it with srun, or ask for one node.",
        )
    })
}
