//! Environment modules. The site's own `module` says what a script's commands come to.

use super::Case;
use super::finding::{Finding, error};
use crate::launch::Launch;
use crate::shell::{Command, Place, Shell, is_known};
use crate::surroundings::{Directory, Modules};
use crate::words::nearest;

const VERBS: &str = "load add unload rm del purge use unuse swap switch reset restore try-load";
const QUERIES: &str = "list avail av spider show help whatis save keyword";

/// A command as `module` would take it, with one for each name that it loads.
fn requests(command: &Command) -> Vec<Vec<String>> {
    let words = &command.words[1..];
    let verb = words.iter().position(|word| !word.starts_with("--") && word != "-q");
    let is_among = |names: &str| verb.is_some_and(|verb| names.split(' ').any(|name| name == words[verb]));
    let one = |verb: &str, name: &str| vec![verb.to_owned(), name.to_owned()];
    match verb {
        Some(verb) if is_among("load add") => words[verb + 1..]
            .iter()
            .filter(|name| !name.starts_with('-'))
            .map(|name| one("load", name))
            .collect(),
        _ if is_among(VERBS) => vec![words.to_vec()],
        Some(verb) if command.is("ml") && !is_among(QUERIES) => words[verb..]
            .iter()
            .map(|name| {
                name.strip_prefix('-')
                    .map_or(one("load", name), |name| one("unload", name))
            })
            .collect(),
        _ => Vec::new(),
    }
}

impl Shell {
    /// The modules that the script's commands leave loaded, by the names that it gives them.
    pub(crate) fn modules_after(&self, mut loaded: Vec<String>) -> Vec<String> {
        for request in self
            .commands
            .iter()
            .filter(|command| command.is("module ml"))
            .flat_map(requests)
        {
            match (request[0].as_str(), &request[1..]) {
                ("load", names) => loaded.extend_from_slice(names),
                ("unload" | "rm", names) => {
                    loaded.retain(|module| !names.iter().any(|name| package(name) == package(module)))
                }
                _ if request.iter().any(|word| word == "purge") => loaded.clear(),
                _ => {}
            }
        }
        loaded
    }
}

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    // From the first thing that could bring other modules or programs, nothing is known.
    let is_plain = |c: char| c.is_alphanumeric() || "/._+-:@=".contains(c);
    let is_doubtful = |command: &&Command| {
        let is_elsewhere =
            |directory: &String| directory.contains('/') && case.around.directory(directory) == Directory::Missing;
        let uses_others = command
            .words
            .get(1)
            .is_some_and(|verb| verb == "use" || verb == "restore");
        let is_unclear = command.at.is_uncertain || !command.words.iter().all(|word| word.chars().all(is_plain));
        (command.is_opaque()
            && !command
                .words
                .iter()
                .any(|word| word.ends_with("/activate") || word.ends_with("/conda.sh")))
            || (command.is("module ml") && (is_unclear || (uses_others && command.words.iter().any(is_elsewhere))))
    };
    let doubts = case.shell.commands.iter().filter(is_doubtful).map(|command| command.at);
    let horizon = doubts
        .chain(case.shell.exported("MODULEPATH").map(|set| set.at))
        .map(|at| at.byte)
        .min();
    let is_clear = |at: Place| horizon.is_none_or(|horizon| at.byte < horizon);
    let clear = case
        .shell
        .commands
        .iter()
        .filter(|command| command.is("module ml") && is_clear(command.at));
    let (places, asked): (Vec<_>, Vec<_>) = clear
        .flat_map(|command| requests(command).into_iter().map(|request| (command.at, request)))
        .unzip();

    let path = case.around.variable("PATH").unwrap_or_default();
    let launches: Vec<_> = case.certain().filter(|launch| is_clear(launch.at)).collect();
    let is_in_doubt = |launch: &&Launch| wanted(launch).any(|program| !case.around.is_on_path(program, &path));
    let is_needed = !asked.is_empty() || launches.iter().any(is_in_doubt);
    let Some(modules) = is_needed.then(|| case.around.modules(&asked)).flatten() else {
        return Vec::new();
    };
    if let Some(complaint) = &modules.complaint {
        let failed = places.iter().zip(&asked).nth(modules.stages.len() - 1);
        return failed
            .and_then(|(at, request)| unknown(at.line, request, complaint, &modules))
            .into_iter()
            .collect();
    }
    let stage = |launch: &Launch| places.iter().filter(|at| at.byte < launch.at.byte).count();
    launches
        .into_iter()
        .find_map(|launch| not_loaded(case, launch, &modules, stage(launch)))
        .into_iter()
        .collect()
}

fn unknown(line: usize, request: &[String], complaint: &str, modules: &Modules) -> Option<Finding> {
    let [_, name] = request else { return None };
    let search = format!("module spider {name}");
    if complaint.contains("cannot be loaded") && !complaint.contains("are unknown") {
        let message = format!("The module {name} needs another to be loaded first.");
        return Some(error("module-unknown", line, message, format!("{search} says which.")));
    }
    let names = modules.available.iter().flat_map(|full| [full.as_str(), package(full)]);
    let versions: Vec<_> = modules
        .available
        .iter()
        .filter(|full| package(full) == package(name))
        .collect();
    let fix = match nearest(name, names) {
        _ if !versions.is_empty() => format!("There is {}.", crate::words::list(versions)),
        Some(meant) => format!("Did you mean {meant}?"),
        None => "module avail lists the modules.".into(),
    };
    let is_unknown = ["unknown", "Unable to locate"]
        .iter()
        .any(|sign| complaint.contains(sign));
    is_unknown.then(|| error("module-unknown", line, format!("There is no module {name}."), fix))
}

fn package(module: &str) -> &str {
    module.split('/').next().unwrap_or(module)
}

/// The programs that must be on the `PATH`.
fn wanted<'a>(launch: &'a Launch) -> impl Iterator<Item = &'a str> {
    let is_program =
        |word: &&str| is_known(word) && !word.contains('/') && !BUILT_IN.split(' ').any(|built_in| built_in == *word);
    launch
        .words
        .first()
        .into_iter()
        .chain(launch.program.first())
        .map(String::as_str)
        .filter(is_program)
}

const BUILT_IN: &str = "module ml cd set source . eval exit wait ulimit umask trap read shift";

fn not_loaded(case: &Case, launch: &Launch, modules: &Modules, stage: usize) -> Option<Finding> {
    let (path, loaded) = modules.stages.get(stage)?;
    let may_add = |command: &Command| command.is_opaque() || command.is("conda mamba micromamba spack");
    if case.shell.guarded.contains("PATH") || case.draft.has_login_shell() || case.shell.before(launch.at).any(may_add)
    {
        return None;
    }
    wanted(launch)
        .filter(|program| !case.around.is_on_path(program, path))
        .find_map(|program| {
            let gives = |module: &&String| {
                let name = package(module).to_lowercase();
                name == program.to_lowercase() || (program.starts_with("mpi") && name.contains("mpi"))
            };
            let module = modules
                .available
                .iter()
                .find(gives)
                .filter(|_| !loaded.iter().any(|module| gives(&module)))?;
            let was_loaded = modules.stages[..stage]
                .iter()
                .any(|(_, loaded)| loaded.contains(module));
            let why = if was_loaded {
                "has been unloaded again"
            } else {
                "is not loaded"
            };
            let message = format!(
                "{program} will not be found, since the module {} {why}.",
                package(module)
            );
            Some(error(
                "module-not-loaded",
                launch.at.line,
                message,
                format!("Put module load {module} before this."),
            ))
        })
}
