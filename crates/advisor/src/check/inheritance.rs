//! What a step gets from its script and what it does not: variables, input and signals.

use super::Case;
use super::finding::{Finding, error, warning};
use crate::launch::{Launch, Launcher};
use crate::shell::Command;

/// Variables that differ from task to task, and in the script itself are those of the first.
const OF_A_TASK: [&str; 4] = ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURMD_NODENAME"];
/// Launchers that set each rank's variables themselves.
const RANK_SETTERS: [&str; 4] = ["torchrun", "torch.distributed", "accelerate", "deepspeed"];
const GPU_CHOICES: [&str; 5] = ["CUDA_VISIBLE_DEVICES=", "cuda:", "--device", "--gpu", "LOCAL_RANK="];

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let commands = case.shell.commands.iter().zip(&case.launches);
    let of_launches = commands.flat_map(|(command, launch)| {
        [
            expanded_early(case, command, launch),
            eats_input(launch),
            second_export(launch),
        ]
    });
    let of_script = [
        dropped_environment(case),
        repeated_export(case),
        exported_early(case),
        lost_signal(case),
        gpu_numbering(case),
    ];
    of_launches.chain(of_script).flatten().collect()
}

fn steps<'a>(case: &'a Case) -> impl Iterator<Item = &'a Launch<'a>> {
    case.launches.iter().filter(|launch| launch.by == Some(Launcher::Srun))
}

fn has_several_tasks(case: &Case, step: &Launch) -> bool {
    let of_job = case.shape().map(|shape| shape.least_tasks());
    step.number_or("ntasks", of_job).is_some_and(|tasks| tasks > 1)
}

fn dropped_environment(case: &Case) -> Option<Finding> {
    let (asked, _) = case.draft.option("export")?;
    if asked.split(',').any(|item| item.eq_ignore_ascii_case("ALL")) || case.mentions("_EXPORT_ENV") {
        return None;
    }
    let step = steps(case).find(|step| step.is_plain() && !step.has("export"))?;
    let is_passed_on = |name: &str| {
        name.starts_with("SLURM_") || name.starts_with("SRUN_") || asked.split(',').any(|item| item == name)
    };
    let mut exports = case.shell.exports.iter();
    let set = exports.find(|set| set.at.byte < step.at.byte && !is_passed_on(&set.name));
    let loads =
        |command: &Command| command.is("module ml conda source .") && !command.words.iter().any(|word| word == "purge");
    let lost = match set {
        Some(set) => format!("{}, from line {}", set.name, set.at.line),
        None => format!(
            "what line {} sets up",
            case.shell.before(step.at).find(|command| loads(command))?.at.line
        ),
    };
    let message = format!("srun takes on the job's --export={asked}, so its tasks do not get {lost}.");
    let finding = warning("export-none", step.at.line, message, "Write srun --export=ALL.");
    Some(finding.replacing("srun ", "srun --export=ALL "))
}

/// Whether a later `--export` undoes something that an earlier one says.
fn overrides(values: &[&str]) -> bool {
    let Some((last, earlier)) = values.split_last() else {
        return false;
    };
    let is_kept = |item: &str| {
        item.eq_ignore_ascii_case("NONE")
            || last
                .split(',')
                .any(|kept| kept.split('=').next() == item.split('=').next())
    };
    !earlier.iter().flat_map(|value| value.split(',')).all(is_kept)
}

fn only_last_export(line: usize) -> Finding {
    let message = "Only the last --export counts, so what the others name is lost.";
    warning(
        "export-repeated",
        line,
        message,
        "Join them in one, as in --export=ALL,A=1,B=2.",
    )
}

fn repeated_export(case: &Case) -> Option<Finding> {
    let [written, typed] = [true, false].map(|is_written| case.draft.values_of("export", is_written));
    (overrides(&written) || overrides(&typed)).then(|| only_last_export(case.draft.line_of("export")))
}

fn second_export(launch: &Launch) -> Option<Finding> {
    overrides(&Vec::from_iter(launch.values("export"))).then(|| only_last_export(launch.at.line))
}

fn expanded_early(case: &Case, command: &Command, launch: &Launch) -> Option<Finding> {
    if launch.by != Some(Launcher::Srun) || launch.name() == "torchrun" || !has_several_tasks(case, launch) {
        return None;
    }
    let is_in_it = |byte| (command.first_byte..command.at.byte).contains(&byte);
    let mut reads = case.shell.reads.iter();
    let (at, name) = reads.find(|(at, name)| is_in_it(at.byte) && OF_A_TASK.contains(&name.as_str()))?;
    let is_by_node = name != OF_A_TASK[0] && name != OF_A_TASK[1];
    if is_by_node && case.nodes() == 1 {
        return None;
    }
    let message = format!(
        "The script's shell fills in {name} once, before srun starts, so every task gets the first one's value."
    );
    let fix = format!("Let each task expand it, in single quotes: srun bash -c '... ${name}'.");
    Some(error("expanded-early", at.line, message, fix))
}

fn exported_early(case: &Case) -> Option<Finding> {
    if RANK_SETTERS.iter().any(|launcher| case.mentions(launcher)) {
        return None;
    }
    let step = steps(case).find(|step| has_several_tasks(case, step))?;
    let is_read = |line| {
        case.shell
            .reads
            .iter()
            .any(|(at, name)| at.line == line && OF_A_TASK[..2].contains(&name.as_str()))
    };
    let mut exports = case.shell.exported("RANK LOCAL_RANK CUDA_VISIBLE_DEVICES");
    let set = exports.find(|set| !set.at.is_uncertain && set.at.line < step.at.line && is_read(set.at.line))?;
    let message = format!("The script runs once, so every task gets {}=0.", set.name);
    let fix = format!(
        "Set it in each task: srun bash -c 'export {}={}; ...'.",
        set.name, set.value
    );
    Some(warning("expanded-early", set.at.line, message, fix))
}

fn eats_input(launch: &Launch) -> Option<Finding> {
    let first = crate::words::base_name(launch.words.first()?);
    let reads = match launch.by {
        Some(_) => !launch.has("input stdin") && launch.is_plain(),
        None => {
            first == "ssh"
                && !launch
                    .words
                    .iter()
                    .any(|word| word.starts_with('-') && word.contains(['n', 'f']))
        }
    };
    (reads && launch.at.has_loop_input).then(|| {
        let message = format!("{first} reads the loop's input, so the loop ends after its first line.");
        error(
            "loop-input",
            launch.at.line,
            message,
            "Put </dev/null after this command.",
        )
    })
}

fn lost_signal(case: &Case) -> Option<Finding> {
    let warning_signal = case.request()?.warning?;
    let (asked, line) = case.draft.option("signal")?;
    let shell = case.shell;
    let trap = shell
        .commands
        .iter()
        .find(|command| command.is("trap") && command.words.last().is_some_and(|last| last != "EXIT" && last != "ERR"));
    if shell.is_cut_short || shell.commands.is_empty() {
        return None;
    }
    if !warning_signal.to_script {
        let starts_steps = |word: &String| word.contains("srun") || word.ends_with(".sh") || word.starts_with("mpi");
        let is_unclear =
            |command: &Command| command.words[0].starts_with('$') || command.words.iter().any(starts_steps);
        let message = "This signal goes only to steps, and the script starts none, so the job would get no warning.";
        let fix = format!("Start the program with srun; or write --signal=B:{asked}, and start it with exec.");
        return (!shell.commands.iter().any(is_unclear)).then(|| warning("lost-signal", line, message, fix));
    }
    let is_handed_over = shell
        .commands
        .iter()
        .any(|command| command.is("exec wait") || command.is_opaque());
    let (line, message) = match trap {
        _ if is_handed_over => return None,
        Some(trap) => (
            trap.at.line,
            "The shell runs this trap only once its foreground command has ended, which is too late for --signal.",
        ),
        None if warning_signal.signal == SIGTERM || warning_signal.signal == SIGINT => return None,
        None => (
            line,
            "This signal goes to the script's shell, which has no trap for it, and so ends the job.",
        ),
    };
    Some(warning(
        "lost-signal",
        line,
        message,
        "Trap the signal, start the program with &, and wait for it; or start it with exec.",
    ))
}

const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

fn gpu_numbering(case: &Case) -> Option<Finding> {
    let step = steps(case).find(|step| has_several_tasks(case, step))?;
    let of_job = |name| case.draft.option(name).map(|(value, _)| value);
    let each = step.values("gpus-per-task").last().or(of_job("gpus-per-task"))?;
    let is_bound = step.values("gpu-bind").last().or(of_job("gpu-bind")) != Some("none");
    if each.rsplit(':').next() != Some("1") || !is_bound || case.shape()?.tasks_per_node == Some(1) {
        return None;
    }
    let chooses = |text: &str| {
        let before = text.split_once("SLURM_LOCALID").map_or("", |(before, _)| before);
        !text.trim_start().starts_with('#') && GPU_CHOICES.iter().any(|choice| before.contains(choice))
    };
    let line = case.draft.text.lines().position(chooses)? + 1;
    let message =
        "Under --gpus-per-task=1 each task sees one GPU, as number 0, so SLURM_LOCALID names one that is not there.";
    Some(warning(
        "gpu-numbering",
        line,
        message,
        "Use GPU 0 in every task, or ask with --gpus-per-node.",
    ))
}
