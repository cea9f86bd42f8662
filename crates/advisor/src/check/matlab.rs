//! MATLAB: its command line, its licence and its pool.

use bstr::ByteSlice;

use super::Case;
use super::finding::{Finding, error, warning};
use crate::launch::Launch;
use crate::words::count;

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let all = case.certain().filter(|launch| launch.name() == "matlab");
    let of_one = |launch: &Launch| {
        let code = code(case, launch);
        [
            file_for_statement(launch),
            no_licence(case, launch),
            large_pool(case, launch, &code),
            shared_pool(case, launch, &code),
        ]
    };
    all.flat_map(of_one).flatten().collect()
}

fn statement<'a>(launch: &'a Launch) -> Option<&'a str> {
    launch.argument("-batch").or(launch.argument("-r"))
}

/// The statement and the files that it names, without their comments.
fn code(case: &Case, launch: &Launch) -> String {
    let statement = statement(launch).unwrap_or_default();
    let names = statement
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|name| !name.is_empty());
    let files = names.take(20).filter_map(|name| case.around.file(&format!("{name}.m")));
    let text = files.fold(statement.to_owned(), |text, file| text + "\n" + &file.to_str_lossy());
    text.lines()
        .map(|line| line.split('%').next().unwrap_or_default())
        .collect::<Vec<_>>()
        .join("\n")
}

fn file_for_statement(launch: &Launch) -> Option<Finding> {
    let file = statement(launch)?.split([';', ',']).next()?.trim();
    let name = file
        .strip_suffix(".m")
        .filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'))?;
    let message = format!("MATLAB takes a statement here, and {file} is a file name.");
    Some(error("matlab-invocation", launch.at.line, message, format!("Write {name}.")).replacing(file, name))
}

fn no_licence(case: &Case, launch: &Launch) -> Option<Finding> {
    let licence = case
        .site?
        .view
        .licences
        .iter()
        .find(|licence| licence.name.to_lowercase().split('@').next() == Some("matlab"))?;
    (case.placed().is_some() && case.shape()?.licences.is_empty()).then(|| {
        let message = format!(
            "The job does not ask for one of the {}, so MATLAB fails if all are taken.",
            count(licence.total, "MATLAB licence")
        );
        warning(
            "matlab-licence",
            launch.at.line,
            message,
            format!("Add #SBATCH --licenses={}.", licence.name),
        )
    })
}

fn large_pool(case: &Case, launch: &Launch, code: &str) -> Option<Finding> {
    let arguments = code.split_once("parpool(")?.1.split_once(')')?.0;
    let workers: u32 = match arguments
        .split(',')
        .map(|word| word.trim().trim_matches(['\'', '"']))
        .collect::<Vec<_>>()[..]
    {
        [workers] | ["local" | "Processes" | "Threads", workers, ..] => workers.parse().ok()?,
        _ => return None,
    };
    let cpus = case.cpus_on_node().filter(|&cpus| cpus < workers)?;
    let message = format!(
        "parpool starts {workers} workers, and the job has {} on its node.",
        count(cpus, "CPU")
    );
    Some(warning(
        "parpool-over-cpus",
        launch.at.line,
        message,
        "Write parpool(str2double(getenv('SLURM_CPUS_PER_TASK'))).",
    ))
}

fn shared_pool(case: &Case, launch: &Launch, code: &str) -> Option<Finding> {
    let is_apart = ["JobStorageLocation", "Threads", "threads"]
        .iter()
        .any(|sign| code.contains(sign))
        || case.mentions("MATLAB_PREFDIR");
    (case.request()?.array.as_ref()?.count > 1 && code.contains("parpool") && !is_apart).then(|| {
        let message = "The array's tasks open their pools in one directory, where they can corrupt each other's.";
        let fix = "Start with c = parcluster; c.JobStorageLocation = getenv('TMPDIR'); parpool(c).";
        warning("parpool-start", launch.at.line, message, fix)
    })
}
