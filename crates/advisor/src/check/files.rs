//! Logs, results and programs: where they are, and who else can see them.

use bstr::ByteSlice;

use super::Case;
use super::finding::{Finding, error, warning};
use crate::launch::Launch;
use crate::shell::is_known;
use crate::surroundings::{Directory, is_node_local};
use crate::words::list;

/// The first release that makes a log's directory.
const MAKES_DIRECTORIES: (u32, u32) = (23, 2);

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let of_logs = ["output", "error"]
        .into_iter()
        .flat_map(|log| [shared_log(case, log), closed_log(case, log)]);
    let of_launches = case
        .certain()
        .flat_map(|launch| [local_program(case, launch), missing_libraries(case, launch)]);
    of_logs
        .chain(of_launches)
        .chain([shared_result(case), local_directory(case), own_directory(case)])
        .flatten()
        .collect()
}

/// How many tasks it has, if they can run at once.
fn array_size(case: &Case) -> Option<u32> {
    case.request()?
        .array
        .as_ref()
        .filter(|array| array.count > 1 && array.throttle != Some(1))
        .map(|array| array.count)
}

fn shared_log(case: &Case, log: &str) -> Option<Finding> {
    let tasks = array_size(case)?;
    let (name, line) = case.draft.option(log)?;
    let mut codes = name
        .split('%')
        .skip(1)
        .map(|code| code.trim_start_matches(|c: char| c.is_ascii_digit()));
    let is_own = codes.any(|code| code.starts_with(['a', 'j', 'J'])) || name.contains('$');
    if is_own || name.starts_with("/dev/") || name == "none" || case.request()?.append {
        return None;
    }
    let better = match (
        name.contains("%A"),
        name.rsplit_once('.').filter(|(_, ending)| !ending.contains('/')),
    ) {
        (true, _) => name.replacen("%A", "%A_%a", 1),
        (false, Some((stem, ending))) => format!("{stem}-%A_%a.{ending}"),
        (false, None) => format!("{name}-%A_%a"),
    };
    let message = format!("All {tasks} tasks of the array write to this one file, and overwrite each other.");
    Some(error("shared-output", line, message, format!("Name it {better}.")).replacing(name, &better))
}

fn shared_result(case: &Case) -> Option<Finding> {
    let tasks = array_size(case)?;
    let is_shared = |file: &str| is_known(file) && !file.starts_with("/dev/") && !is_node_local(file);
    let (at, file) = case
        .shell
        .overwrites
        .iter()
        .find(|(at, file)| !at.is_uncertain && is_shared(file))?;
    let has_moved = case
        .shell
        .before(*at)
        .any(|command| command.is("cd pushd") || command.is_opaque());
    let message = format!("All {tasks} tasks of the array write {file}, and overwrite each other.");
    (!has_moved).then(|| {
        warning(
            "shared-output",
            at.line,
            message,
            "Put $SLURM_ARRAY_TASK_ID in its name.",
        )
    })
}

fn closed_log(case: &Case, log: &str) -> Option<Finding> {
    let site = case.site?;
    let (name, line) = case
        .draft
        .option(log)
        .or((log == "output").then(|| ("", case.draft.line_of("chdir"))))?;
    let directory = name
        .rsplit_once('/')
        .map_or(".", |(directory, _)| if directory.is_empty() { "/" } else { directory });
    if directory.contains(['%', '$', '~']) || directory == "/dev" {
        return None;
    }
    let (id, message, fix) = match case.around.directory(directory) {
        Directory::Closed(part) => (
            "log-path",
            format!("The log cannot be written, since you may not make files in {part}. The job would fail at once."),
            format!("Give --{log} a directory of your own."),
        ),
        Directory::Missing if site.slurm.is_some_and(|release| release < MAKES_DIRECTORIES) => (
            "log-path",
            format!(
                "There is no directory {directory}, and this release of Slurm makes none. The job would fail with no log."
            ),
            format!("Run mkdir -p {directory} before sbatch."),
        ),
        Directory::Full => (
            "disk-full",
            "The disk that would hold the log is full.".into(),
            "Free some space.".into(),
        ),
        _ => return None,
    };
    Some(error(id, line, message, fix))
}

fn local_directory(case: &Case) -> Option<Finding> {
    let directory = case.request()?.work_dir.to_str_lossy();
    (case.site?.has_other_hosts && is_node_local(&directory)).then(|| {
        let message = format!(
            "The working directory, {directory}, is on this host's own disk, so the job's nodes will not see its files."
        );
        warning(
            "local-files",
            case.draft.line_of("chdir"),
            message,
            "Work in a shared directory, such as your home.",
        )
    })
}

fn own_directory(case: &Case) -> Option<Finding> {
    let is_script = |word: &String| ["$0", "$BASH_SOURCE", "$BASH_SOURCE[0]"].contains(&word.as_str());
    let asking = case
        .certain()
        .find(|launch| launch.name() == "dirname" && launch.program.iter().any(is_script))?;
    let message = "A job runs a copy of its script, so this is the scheduler's directory and not yours.";
    (!case.mentions("SLURM_SUBMIT_DIR"))
        .then(|| warning("local-files", asking.at.line, message, "Use $SLURM_SUBMIT_DIR."))
}

fn local_program(case: &Case, launch: &Launch) -> Option<Finding> {
    let is_everywhere = launch.by.is_some() && case.nodes() > 1 && !launch.has("nodes ntasks nodelist bcast");
    let is_spread = case.mentions("sbcast") || case.shell.guarded.contains("TMPDIR");
    if !is_everywhere
        || is_spread
        || case
            .launches
            .iter()
            .any(|other| other.by.is_some() && other.at.byte < launch.at.byte)
    {
        return None;
    }
    let placed = |command: &&crate::shell::Command| {
        let to = command.words.last().filter(|_| command.is("cp mv rsync"));
        let built = command
            .words
            .windows(2)
            .find(|pair| pair[0] == "-o")
            .map(|pair| &pair[1]);
        to.or(built)
            .is_some_and(|to| is_node_local(to) && launch.program.iter().any(|word| word.starts_with(to.as_str())))
    };
    let copy = case.shell.before(launch.at).find(placed)?;
    let message = format!(
        "Line {} puts this on the first node's own disk, and the other {} will not find it there.",
        copy.at.line,
        crate::words::count(case.nodes() - 1, "node")
    );
    Some(error(
        "local-files",
        launch.at.line,
        message,
        "Copy it with sbcast, or leave it in a shared directory.",
    ))
}

/// Finds missing libraries, but only where nothing in the script can have changed how libraries are found.
fn missing_libraries(case: &Case, launch: &Launch) -> Option<Finding> {
    let program = launch
        .program
        .first()
        .filter(|program| program.contains('/') && is_known(program))?;
    let is_changed = case
        .shell
        .before(launch.at)
        .any(|other| other.is_opaque() || other.is("module ml conda spack cd make"));
    if is_changed || case.mentions("LD_LIBRARY_PATH") || case.draft.has_login_shell() {
        return None;
    }
    let missing = case.around.missing_libraries(program);
    (!missing.is_empty()).then(|| {
        let message = format!("{program} needs {}, which cannot be found on this host.", list(missing));
        warning(
            "binary-mismatch",
            launch.at.line,
            message,
            "Load the modules with which it was built.",
        )
    })
}
