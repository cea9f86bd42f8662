//! Whether the script can run at all: its syntax, its programs, and the options of its `srun` lines.

use std::ffi::OsString;

use muster_slurm::Command as SlurmCommand;
use muster_slurm::options::{self, JobOptions, Origin, Stopped};

use super::Case;
use super::finding::{Finding, error, warning};
use crate::culprit::Scene;
use crate::launch::{Launch, Launcher};
use crate::shell::{Command, is_known};
use crate::surroundings::Entry;

/// Commands that make no file and bring no program, besides the shell's own.
const INERT: &str =
    "date hostname ls cat env printenv sleep mkdir nvidia-smi lscpu free df uname which scontrol nproc whoami";
const SHELLS_OWN: &str = "alias bg break builtin caller cd command continue declare dirs disown echo enable eval exec exit export \
    false fg getopts hash help history jobs kill let local mapfile popd printf pushd pwd read readarray readonly return set \
    shift shopt source test time times trap true type typeset ulimit umask unalias unset wait . : [ module ml";
/// Commands that a site may well have on its compute nodes alone, or as functions of the shell.
const ONLY_IN_JOBS: &str = "nvidia-smi rocm-smi ibstat ibv_devinfo numactl apptainer singularity enroot conda deactivate \
    srun sbatch scontrol sbcast sacct squeue scancel sstat seff";
const INTERPRETERS: &str = "python python3 Rscript julia perl bash sh";

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let of_srun = case.launches.iter().filter_map(|launch| srun_option(case, launch));
    of_srun.chain(syntax(case)).collect()
}

fn syntax(case: &Case) -> Option<Finding> {
    if !matches!(case.draft.interpreter(), "bash" | "sh") {
        return None;
    }
    let (line, said) = case.around.syntax_error(&case.draft.text)?;
    // Bash reads a script as it goes, so it never comes to what follows an exit.
    let has_left = |command: &Command| command.is("exit exec") && !command.at.is_uncertain && command.at.line < line;
    let lines = Vec::from_iter(case.draft.text.lines());
    let is_alone = |command: &Command| {
        lines
            .get(command.at.line - 1)
            .is_some_and(|text| text.starts_with(command.name()))
    };
    if case
        .shell
        .commands
        .iter()
        .any(|command| has_left(command) && is_alone(command))
        || case.mentions("expand_aliases")
    {
        return None;
    }
    let fix = if said.contains("end of file") {
        "Add the missing fi, done, esac or }."
    } else if said.contains("matching") {
        "Close that quote or bracket."
    } else {
        "Correct this line, or the one before it."
    };
    let message = format!("The shell would stop here: {said}.");
    Some(error("script-syntax", line.clamp(1, lines.len()), message, fix))
}

/// A Slurm site has options of its own, and those that Muster refuses.
fn srun_option(case: &Case, launch: &Launch) -> Option<Finding> {
    if launch.by != Some(Launcher::Srun) || case.shell.functions.contains("srun") {
        return None;
    }
    let words = Vec::from_iter(launch.words[1..].iter().map(OsString::from));
    let complaint = match options::read::<JobOptions>(SlurmCommand::Srun, &words, &Origin::CommandLine) {
        Ok((mut given, _)) => {
            given.retain(|given| is_known(&given.text()) && !given.text().contains(['/', '{', '*', '`']));
            options::apply(SlurmCommand::Srun, &mut JobOptions::default(), &given).err()?
        }
        Err(complaint) => complaint,
    };
    let Stopped::Error { message, .. } = complaint else {
        return None;
    };
    let is_on_slurm = case.site.is_some_and(|site| site.slurm.is_some());
    if !is_known(&message) || (is_on_slurm && !message.contains("Did you mean")) {
        return None;
    }
    let (what, fix) = message.split_once('\n').unwrap_or((&message, "See srun --help."));
    let message = format!("srun would refuse this: {}.", what.trim_end_matches('.'));
    Some(error("srun-option", launch.at.line, message, fix.replace('\n', " ")))
}

/// The first program that is sure to be missing, if any is.
pub(super) fn missing(case: &Case) -> Option<Finding> {
    let is_inert = |command: &Command| {
        (command.is(INERT) || is_shells_own(command.name())) && !command.is("cd pushd") && !command.is_opaque()
    };
    let mut may_have_made_files = false;
    for (command, launch) in case.shell.commands.iter().zip(&case.launches) {
        let scene = Scene {
            around: case.around,
            job: None,
            script: Some((&case.draft.text, case.shell)),
            line: Some(launch.at.line),
            environment: None,
        };
        let is_sure = !launch.at.is_uncertain && !launch.has("chdir wdir wd container container-image multi-prog");
        if let Some(name) = launch.program.first().filter(|name| is_sure && is_known(name)) {
            let found = match name.contains('/') {
                true if may_have_made_files => None,
                true => missing_program(case, &scene, launch, name),
                false => missing_command(case, &scene, launch, name)
                    .or_else(|| mistyped_script(&scene, launch).filter(|_| !may_have_made_files)),
            };
            if found.is_some() {
                return found;
            }
        }
        may_have_made_files |= !is_inert(command);
    }
    None
}

fn is_shells_own(name: &str) -> bool {
    SHELLS_OWN.split_whitespace().any(|own| own == name)
}

fn runs_in_container(case: &Case) -> bool {
    case.request().is_none_or(|request| request.container.is_some())
}

fn missing_program(case: &Case, scene: &Scene, launch: &Launch, path: &str) -> Option<Finding> {
    let is_written = case
        .shell
        .overwrites
        .iter()
        .any(|(_, file)| path.ends_with(file.as_str()));
    if is_written || path.contains(['~', '*', '{']) || runs_in_container(case) {
        return None;
    }
    let line = launch.at.line;
    if let Some(verdict) = scene.unrunnable(path) {
        let message = format!("The job would fail, as one that {}.", verdict.what);
        return Some(error(
            verdict.id.unwrap_or("not-executable"),
            line,
            message,
            verdict.fix,
        ));
    }
    if case.around.entry(path) != Entry::Missing {
        return None;
    }
    let fix = match scene.nearest_path(path) {
        Some(meant) => format!("Did you mean {meant}?"),
        // The nodes may mount what this host does not.
        None if path.starts_with('/') && case.around.entry(path.rsplit_once('/')?.0) == Entry::Missing => return None,
        None => "Build it first, or correct its path.".into(),
    };
    Some(error(
        "missing-program",
        line,
        format!("There is no program {path}."),
        fix,
    ))
}

fn missing_command(case: &Case, scene: &Scene, launch: &Launch, name: &str) -> Option<Finding> {
    let may_add =
        |command: &Command| command.is_opaque() || command.is("module ml conda mamba micromamba spack alias pip pip3");
    let is_in_doubt = case.shell.guarded.contains("PATH")
        || case.draft.has_login_shell()
        || case.shell.before(launch.at).any(may_add)
        || case.shell.functions.contains(name)
        || case.around.variable(&format!("BASH_FUNC_{name}%%")).is_some()
        || ONLY_IN_JOBS.split_whitespace().any(|listed| listed == name);
    let path = case.around.variable("PATH").unwrap_or_default();
    if is_in_doubt || is_shells_own(name) || case.around.is_on_path(name, &path) || runs_in_container(case) {
        return None;
    }
    // A launcher looks in the working directory too.
    if launch.by.is_some() && case.around.entry(name) != Entry::Missing {
        return None;
    }
    let fix = match scene.missing_command(name) {
        Some(verdict) => verdict.fix,
        None => format!("Load its module before this; module spider {name} finds it."),
    };
    let message = format!("There is no command {name} on this host.");
    Some(warning("missing-program", launch.at.line, message, fix))
}

/// A script that is absent may yet be written, so only one that is a slip from another is reported.
fn mistyped_script(scene: &Scene, launch: &Launch) -> Option<Finding> {
    let is_interpreter = INTERPRETERS.split(' ').any(|name| name == launch.name());
    let is_file = |word: &&String| is_interpreter && is_known(word) && word.contains('.') && !word.starts_with('-');
    let script = launch.program.get(1).filter(is_file)?;
    let meant = (scene.around.entry(script) == Entry::Missing).then(|| scene.nearest_path(script))??;
    let message = format!("There is no file {script}.");
    Some(error(
        "missing-program",
        launch.at.line,
        message,
        format!("Did you mean {meant}?"),
    ))
}
