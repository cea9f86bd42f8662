//! The shell itself: its dialect, its variables and its background commands.

use muster_model::Shape;

use super::Case;
use super::finding::{Edit, Finding, error, warning};
use crate::shell::Place;

/// Slurm's variables, without `SLURM_`. A name that is one slip from one of these is taken for a mistake; sites add
/// others of their own.
const VARIABLES: &str = "ARRAY_JOB_ID ARRAY_TASK_COUNT ARRAY_TASK_ID ARRAY_TASK_MAX ARRAY_TASK_MIN ARRAY_TASK_STEP \
    CLUSTER_NAME CPUS_ON_NODE CPUS_PER_GPU CPUS_PER_TASK GPUS GPUS_ON_NODE GPUS_PER_NODE GPUS_PER_TASK JOBID JOB_ACCOUNT \
    JOB_CPUS_PER_NODE JOB_GID JOB_GPUS JOB_ID JOB_NAME JOB_NODELIST JOB_NUM_NODES JOB_PARTITION JOB_QOS JOB_UID LOCALID \
    MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE NNODES NODEID NODELIST NPROCS NTASKS NTASKS_PER_NODE PROCID SUBMIT_DIR \
    SUBMIT_HOST TASKS_PER_NODE TRES_PER_TASK";
/// The starts of the words in a `module` command that surely bring no conda.
const NO_CONDA: &str = "module ml load add purge gcc intel cuda cudnn nccl openmpi mpi matlab";

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let of_variables = case.shell.reads.iter().filter_map(|(at, name)| unset(case, *at, name));
    let mut of_variables: Vec<_> = of_variables.collect();
    of_variables.dedup_by_key(|finding| finding.message.clone());
    [bash_in_sh(case), no_wait(case), conda(case)]
        .into_iter()
        .flatten()
        .chain(of_variables)
        .collect()
}

fn bash_in_sh(case: &Case) -> Option<Finding> {
    if let Some(launch) = case
        .certain()
        .find(|launch| launch.by.is_some() && launch.name() == "module")
    {
        let message = "module is a function of the shell, which no launcher can start.";
        return Some(error(
            "shebang-sh",
            launch.at.line,
            message,
            "Load the module on a line of its own, before this.",
        ));
    }
    let shell = case.draft.interpreter();
    if shell != "dash" && (shell != "sh" || case.around.sh_is_bash()) {
        return None;
    }
    let module = case
        .shell
        .commands
        .iter()
        .take_while(|command| !command.is_opaque())
        .find(|command| command.is("module ml"));
    let module = module
        .filter(|_| !case.draft.has_login_shell())
        .map(|command| (command.at, "module"));
    let (at, what) = case
        .shell
        .bashisms
        .iter()
        .copied()
        .chain(module)
        .min_by_key(|(at, _)| at.byte)?;
    let message = format!("Line 1 names {shell}, which here is not bash, and does not know {what}.");
    Some(
        error("shebang-sh", at.line, message, "Start the script with #!/bin/bash.")
            .with(Edit::FirstLine("#!/bin/bash")),
    )
}

fn no_wait(case: &Case) -> Option<Finding> {
    let message = "The script ends while this still runs in the background, and the job's end kills it.";
    let finding = error(
        "background-no-wait",
        case.shell.left_running()?.at.line,
        message,
        "End the script with wait.",
    );
    Some(finding.with(Edit::AddLine("wait")))
}

fn conda(case: &Case) -> Option<Finding> {
    let is_activation = |words: &[String]| matches!(words, [name, verb, ..] if name == "conda" && verb == "activate");
    let at = case.certain().find(|launch| is_activation(launch.words))?.at;
    let may_define = |name: &String| !NO_CONDA.split(' ').any(|start| name.to_lowercase().starts_with(start));
    let is_defined = case.draft.has_login_shell()
        || case.around.variable("BASH_FUNC_conda%%").is_some()
        || case
            .shell
            .before(at)
            .any(|other| other.is_opaque() || (other.is("module ml") && other.words.iter().any(may_define)));
    let message = "conda activate needs a function that a job's shell does not have, so the wrong Python would run.";
    let fix = "Put eval \"$(conda shell.bash hook)\" before it.";
    (!is_defined).then(|| warning("conda-activate", at.line, message, fix))
}

fn unset(case: &Case, at: Place, name: &str) -> Option<Finding> {
    let suffix = name
        .strip_prefix("SLURM_")
        .filter(|_| !at.is_uncertain && !case.shell.guarded.contains(name))?;
    let request = case.request()?;
    let line = case.draft.text.lines().nth(at.line - 1)?;
    let Shape {
        tasks,
        tasks_per_node,
        cpus_per_task,
        ..
    } = request.shape;
    let is_strict = case.shell.before(at).any(|command| {
        command.is("set")
            && command
                .words
                .iter()
                .any(|word| word == "nounset" || (word.starts_with('-') && word.contains('u')))
    });
    // To print an empty value does no harm.
    if (!is_strict && line.trim_start().starts_with("echo")) || case.draft.expects_options() {
        return None;
    }
    let option = match suffix {
        "CPUS_PER_TASK" if cpus_per_task.is_none() => "--cpus-per-task",
        "NTASKS" | "NPROCS" if tasks.or(tasks_per_node).is_none() => "--ntasks",
        "NTASKS_PER_NODE" if tasks_per_node.is_none() => "--ntasks-per-node",
        // Many such scripts get their --array only when they are submitted.
        "ARRAY_TASK_ID" if request.array.is_none() && (is_strict || case.draft.is_final) => "--array",
        _ => {
            let meant = VARIABLES
                .split_whitespace()
                .min_by_key(|known| strsim::osa_distance(known, suffix))?;
            let message = format!("There is no {name}, so it is empty.");
            return (strsim::osa_distance(meant, suffix) == 1).then(|| {
                warning(
                    "unset-slurm-var",
                    at.line,
                    message,
                    format!("Did you mean SLURM_{meant}?"),
                )
            });
        }
    };
    let message = format!("{name} is empty, since the job has no {option}.");
    let fix = format!("Add {option}, or write ${{{name}:-1}}.");
    let is_certain = is_strict || case.draft.is_final;
    Some(if is_certain {
        error("unset-slurm-var", at.line, message, fix)
    } else {
        warning("unset-slurm-var", at.line, message, fix)
    })
}
