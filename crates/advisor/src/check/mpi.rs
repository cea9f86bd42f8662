//! MPI's launchers and their settings.

use bstr::ByteSlice;
use muster_model::NodeView;

use super::Case;
use super::finding::{Finding, error, warning};
use crate::launch::{Launch, Launcher};
use crate::shell::is_known;

const HOST_FILES: &str = "hostfile machinefile f";

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let of_launch = |launch: &Launch| match launch.by {
        Some(Launcher::Mpirun) => {
            vec![
                too_many_ranks(case, launch),
                own_hosts(case, launch),
                foreign_option(case, launch),
            ]
        }
        Some(Launcher::Srun) => vec![singletons(case, launch), mpirun_option(launch)],
        None => Vec::new(),
    };
    let of_setting = |(line, name, value): (usize, String, &str)| {
        [
            transports(case, line, &name, value),
            slow_fabric(case, line, &name, value),
            unpinned(case, line, &name, value),
        ]
    };
    let of_launches = case
        .certain()
        .flat_map(|launch| of_launch(launch).into_iter().chain([small_grid(case, launch)]));
    of_launches
        .chain(settings(case).into_iter().flat_map(of_setting))
        .flatten()
        .collect()
}

/// MPI's settings as variables, whether they are exported or given to `mpirun`.
fn settings<'a>(case: &'a Case) -> Vec<(usize, String, &'a str)> {
    let exported = case.shell.exports.iter().filter(|set| !set.at.is_uncertain);
    let mut all: Vec<_> = exported
        .map(|set| (set.at.line, set.name.clone(), set.value.as_str()))
        .collect();
    for launch in case.certain().filter(|launch| launch.by == Some(Launcher::Mpirun)) {
        for (options, prefix) in [("mca gmca", "OMPI_MCA_"), ("genv env x", "")] {
            let pairs = launch.values(options).filter_map(|pair| pair.split_once('='));
            all.extend(pairs.map(|(name, value)| (launch.at.line, format!("{prefix}{name}"), value)));
        }
        all.extend(
            launch
                .values("bind-to")
                .filter(|_| !launch.has("map-by"))
                .map(|to| (launch.at.line, "bind-to".into(), to)),
        );
    }
    all.retain(|(.., value)| is_known(value));
    all
}

fn loads(case: &Case, parts: &[&str]) -> bool {
    case.shell
        .modules_after(Vec::new())
        .iter()
        .any(|name| parts.iter().any(|part| name.to_lowercase().contains(part)))
}

fn has_hydra(case: &Case) -> bool {
    loads(
        case,
        &["impi", "intel-mpi", "intelmpi", "oneapi-mpi", "mpich", "mvapich"],
    )
}

fn too_many_ranks(case: &Case, launch: &Launch) -> Option<Finding> {
    let ranks = launch
        .values("n np")
        .map(|count| count.parse::<u32>().ok().map(u64::from))
        .sum::<Option<u64>>()?;
    let is_allowed = launch.has("oversubscribe use-hwthread-cpus host H hosts hostfile machinefile f")
        || case.draft.text.to_lowercase().contains("oversubscribe");
    let shape = case.shape().filter(|_| !is_allowed)?;
    let is_threads_for_tasks =
        shape.least_tasks() == 1 && shape.cpus_per_task.is_some_and(|cpus| u64::from(cpus) >= ranks);
    let tasks = case.tasks().or(case
        .placed()
        .filter(|job| !job.limits.exclusive)
        .map(|_| shape.least_tasks()))?;
    // Hydra counts no slots, so there it matters only whether there are CPUs enough.
    let room = if has_hydra(case) {
        tasks.saturating_mul(shape.task_cpus())
    } else {
        tasks
    };
    let fix = if is_threads_for_tasks {
        format!("Ask for --ntasks={ranks} in place of --cpus-per-task.")
    } else {
        format!("Leave the count out, since mpirun reads it from the job, or ask for {ranks} tasks.")
    };
    let message = format!(
        "This starts {ranks} ranks, and the job has {}.",
        crate::words::count(tasks, "task")
    );
    (ranks > room.into()).then(|| error("too-many-ranks", launch.at.line, message, fix))
}

fn own_hosts(case: &Case, launch: &Launch) -> Option<Finding> {
    let is_fixed = |file: &&str| is_known(file) && case.draft.text.matches(file).count() == 1;
    let file = launch
        .values(HOST_FILES)
        .find(is_fixed)
        .filter(|file| case.around.file(file).is_some() || !case.mentions("NODELIST"));
    let named = file.or(launch
        .values("host H hosts")
        .find(|hosts| is_known(hosts) && !hosts.contains("localhost")))?;
    let message = format!("The hosts in {named} are fixed, but the job's nodes differ from run to run.");
    let fix = "Leave them out; mpirun finds the job's nodes by itself.";
    case.shape()?
        .required_nodes
        .is_empty()
        .then(|| warning("mpirun-setup", launch.at.line, message, fix))
}

fn foreign_option(case: &Case, launch: &Launch) -> Option<Finding> {
    let (options, theirs, fix) = match (loads(case, &["openmpi"]), has_hydra(case)) {
        (true, false) => (
            "genv genvall perhost ppn",
            "Intel MPI's and MPICH's",
            "Use -x NAME=VALUE or --map-by ppr:N:node.",
        ),
        (false, true) => ("mca x", "Open MPI's", "Use -genv NAME VALUE."),
        _ => return None,
    };
    let option = options.split(' ').find(|option| launch.has(option))?;
    Some(error(
        "mpirun-setup",
        launch.at.line,
        format!("-{option} is {theirs}, and another MPI is loaded."),
        fix,
    ))
}

fn mpirun_option(step: &Launch) -> Option<Finding> {
    let launcher_words = &step.words[..step.words.len() - step.program.len()];
    let (option, fix) = launcher_words
        .iter()
        .take_while(|word| !word.contains('/'))
        .find_map(|word| match word.as_str() {
            "--mca" | "-mca" => Some((word, "Export OMPI_MCA_name=value before it.")),
            "-np" => Some((word, "Write -n.")),
            _ => None,
        })?;
    Some(error(
        "mpirun-setup",
        step.at.line,
        format!("{option} is an option of mpirun, and not of srun."),
        fix,
    ))
}

fn singletons(case: &Case, step: &Launch) -> Option<Finding> {
    let kind = step.values("mpi").last()?;
    let is_wrong = (kind == "none" && loads(case, &["mpi"])) || (kind == "pmi2" && loads(case, &["openmpi/5"]));
    let message =
        format!("With --mpi={kind}, this MPI's ranks cannot find each other, and each thinks that it is alone.");
    (is_wrong && step.number_or("ntasks", case.tasks())? > 1).then(|| {
        warning(
            "mpi-singletons",
            step.at.line,
            message,
            "Leave --mpi out, or use --mpi=pmix.",
        )
    })
}

fn transports(case: &Case, line: usize, name: &str, value: &str) -> Option<Finding> {
    let has = |transport: &str| value.split(',').any(|listed| listed == transport);
    if name != "OMPI_MCA_btl" || value.starts_with('^') || value.is_empty() {
        None
    } else if has("openib") && loads(case, &["openmpi/5"]) {
        Some(error(
            "mca-btl",
            line,
            "Open MPI 5 has no openib.",
            "Drop the list; UCX now serves InfiniBand.",
        ))
    } else {
        let message = "This list of transports lacks self, so a rank cannot send to itself.";
        (!has("self")).then(|| {
            error("mca-btl", line, message, format!("Write self,{value}.")).replacing(value, format!("self,{value}"))
        })
    }
}

fn slow_fabric(case: &Case, line: usize, name: &str, value: &str) -> Option<Finding> {
    let is_tcp = matches!(name, "FI_PROVIDER" | "I_MPI_OFI_PROVIDER" | "I_MPI_FABRICS" | "UCX_TLS")
        && value
            .split([',', ':'])
            .all(|part| ["tcp", "sockets", "shm", "sm", "self"].contains(&part))
        && (value.contains("tcp") || value.contains("sockets"));
    let job = case.placed().filter(|job| is_tcp && job.allocations().len() > 1)?;
    let is_fast = |node: &NodeView| {
        let mut ports = node
            .record
            .registration
            .iter()
            .flat_map(|registration| &registration.topology.fabric);
        ports.any(|port| port.is_active)
            || node
                .features
                .iter()
                .any(|feature| feature == "ib" || feature == "infiniband")
    };
    let mut nodes = case
        .site?
        .view
        .nodes
        .iter()
        .filter(|node| job.allocation_on(&node.record.name).is_some());
    let message = format!("{name}={value} forces TCP, on nodes that have InfiniBand or a similar network.");
    nodes
        .all(is_fast)
        .then(|| warning("wrong-fabric", line, message, "Take it out, and let MPI choose."))
}

fn unpinned(case: &Case, line: usize, name: &str, value: &str) -> Option<Finding> {
    let threads = case
        .shape()?
        .cpus_per_task
        .filter(|&cpus| cpus > 1 && case.tasks() > Some(1));
    let (message, fix): (String, String) = match (name, value) {
        ("I_MPI_PIN", "0" | "off" | "no" | "disable")
            if case.launches.iter().any(|other| other.by == Some(Launcher::Mpirun)) =>
        {
            (
                "With pinning off, ranks wander between cores and away from their memory.".into(),
                "Take it out.".into(),
            )
        }
        ("bind-to", "core") => (
            format!(
                "Each rank is bound to one core, on which all its {} threads would run.",
                threads?
            ),
            format!("Add --map-by slot:PE={}.", threads?),
        ),
        _ => return None,
    };
    Some(warning("binding", line, message, fix))
}

/// In `HPL.dat`, lines 11 and 12 have the sides of each grid.
fn small_grid(case: &Case, launch: &Launch) -> Option<Finding> {
    let file = match launch.name() {
        _ if launch.by.is_none() || case.shell.commands.iter().any(|command| command.is("cd cp sed cat")) => {
            return None;
        }
        "xhpl" => "HPL.dat",
        "hpcc" => "hpccinf.txt",
        _ => return None,
    };
    let text = case.around.file(file)?;
    let ranks = launch.number_or("n np ntasks", case.tasks())?;
    let side = |line: usize| {
        text.lines()
            .nth(line - 1)?
            .to_str()
            .ok()?
            .split_whitespace()
            .next()?
            .parse::<u32>()
            .ok()
    };
    let (p, q) = side(11).zip(side(12))?;
    let message = format!("{file} has a grid of {p} x {q}, and there are {ranks} ranks.");
    (p.saturating_mul(q) > ranks)
        .then(|| error("app-tuning", launch.at.line, message, "Make P x Q the number of ranks."))
}
