//! A command that was not found.

use super::{Scene, Verdict, verdict};
use crate::surroundings::Entry;
use crate::words::nearest;

/// What a user may have meant, besides the programs on the `PATH`.
const BUILT_IN: [&str; 6] = ["module", "source", "export", "ulimit", "exit", "wait"];
/// A shorter name is one slip from too many commands.
const LEAST_TELLING_LENGTH: usize = 4;

impl Scene<'_> {
    pub(crate) fn missing_command(&self, name: &str) -> Option<Verdict> {
        let lost = format!("did not find the command {name}");
        let source = self
            .line
            .and_then(|line| self.text().lines().nth(line - 1))
            .unwrap_or_default();
        if source
            .trim_start()
            .strip_prefix(name)
            .is_some_and(|rest| rest.trim_start().starts_with('='))
        {
            let what = format!("took {name} for a command, because of the space before its =");
            return Some(verdict(what, format!("Write {name}=VALUE, with no spaces.")).of_kind("script-syntax"));
        }
        if source.contains(&format!("= {name}")) {
            let what = format!("took {name} for a command, because of the space after the =");
            return Some(verdict(what, "Write NAME=VALUE, with no spaces.").of_kind("script-syntax"));
        }
        if let Some(verdict) = self.dropped_by_srun("PATH", &lost) {
            return Some(verdict);
        }
        let here = self
            .directory()
            .map(|directory| std::path::Path::new(&directory).join(name));
        if here.is_some_and(|file| matches!(self.around.entry(&file.to_string_lossy()), Entry::File { .. })) {
            let what = format!("{lost}, since the working directory is not on the PATH");
            return Some(verdict(what, format!("Write ./{name}.")));
        }
        let path = self
            .variable("PATH")
            .or_else(|| self.around.variable("PATH"))
            .unwrap_or_default();
        if self.around.is_on_path(name, &path) {
            return self.on_path_after_all(name, lost);
        }
        if let Some(verdict) = self.supplier(&format!("bin/{name}"), name) {
            return Some(Verdict {
                what: format!("{lost}, {}", verdict.what),
                ..verdict
            });
        }
        let meant = self.nearest_command(name, &path)?;
        let fix = format!("Write {meant}, if that is what you meant; otherwise load the module that has {name}.");
        Some(verdict(lost, fix))
    }

    pub(crate) fn nearest_command(&self, name: &str, path: &str) -> Option<String> {
        let numbered = format!("{name}3");
        if self.around.is_on_path(&numbered, path) {
            return Some(numbered);
        }
        let names = Vec::from_iter(path.split(':').flat_map(|directory| self.around.names_in(directory)));
        let all = names.iter().map(String::as_str).chain(BUILT_IN);
        // Two slips, or another first letter, lead to some unrelated command too often.
        let is_close = |other: &&str| {
            let is_swapped = other.len() == name.len() && other.chars().all(|c| name.contains(c));
            strsim::osa_distance(&other.to_lowercase(), &name.to_lowercase()) <= 1
                && (is_swapped || other.get(..1) == name.get(..1) || other.eq_ignore_ascii_case(name))
        };
        let meant = nearest(name, all.filter(is_close)).filter(|_| name.len() >= LEAST_TELLING_LENGTH);
        meant.map(Into::into)
    }

    /// The user has the command, and the job did not.
    fn on_path_after_all(&self, name: &str, lost: String) -> Option<Verdict> {
        let replaces_path = |line: &str| {
            let line = line.trim_start().trim_start_matches("export ");
            line.starts_with("PATH=") && !line.contains("$PATH") && !line.contains("${PATH")
        };
        if let Some(index) = self.text().lines().position(replaces_path) {
            let what = format!("{lost}, since line {} replaces the whole PATH", index + 1);
            return Some(verdict(
                what,
                "Write PATH=DIRECTORY:$PATH there, or give that variable another name.",
            ));
        }
        if let Some(asked) = self.narrow_export() {
            let what = format!("{lost}, since under --export={asked} a job does not get your PATH");
            let mut found = verdict(
                what,
                format!("Load the module of {name} in the script, or use --export=ALL."),
            );
            found.options.push("--export=ALL".into());
            return Some(found.of_kind("export-none"));
        }
        if self
            .commands()
            .any(|command| command.is("module ml") && command.words.iter().any(|word| word == "purge"))
        {
            return Some(verdict(
                format!("{lost} after module purge"),
                format!("Load the module of {name} after that."),
            ));
        }
        let nodes = crate::words::hosts(self.job?.nodes());
        let what = format!("{lost} on {nodes}, though this host has it");
        Some(verdict(
            what,
            "Use a module, or install it in a shared directory. If it is newly installed, run the job again.",
        ))
    }
}
