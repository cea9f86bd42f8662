//! A file that was not found, or could not be run.

use std::path::Path;

use bstr::ByteSlice;

use super::{Scene, Verdict, verdict};
use crate::shell::is_known;
use crate::surroundings::{Entry, is_node_local};
use crate::words::{base_name, nearest, shell_word};

fn join(directory: &str, path: &str) -> String {
    Path::new(directory).join(path).to_string_lossy().into_owned()
}

fn parent(path: &str) -> &str {
    Path::new(path).parent().and_then(Path::to_str).unwrap_or_default()
}

impl Scene<'_> {
    /// Where the script has gone by then: empty for the job's own directory, and None if there is no telling.
    pub(super) fn directory(&self) -> Option<String> {
        let mut directory = String::new();
        for cd in self.commands().filter(|command| command.is("cd pushd popd")) {
            let target = match cd.words.get(1)?.as_str() {
                "$SLURM_SUBMIT_DIR" => self
                    .job
                    .map(|job| job.request.submit_dir.to_string())
                    .unwrap_or_default(),
                word => match word.strip_prefix("$HOME").or(word.strip_prefix('~')) {
                    Some(rest) => self.variable("HOME")? + rest,
                    None => word.to_owned(),
                },
            };
            if !is_known(&target) || cd.at.is_uncertain || cd.at.in_loop || target.starts_with('-') {
                return None;
            }
            if self.around.entry(&join(&directory, &target)) == Entry::Directory {
                directory = join(&directory, &target);
            }
        }
        Some(directory)
    }

    /// The path as this host would look it up.
    fn locate(&self, path: &str) -> Option<String> {
        if path.starts_with('/') {
            Some(path.to_owned())
        } else {
            Some(join(&self.directory()?, path))
        }
    }

    pub(crate) fn unrunnable(&self, name: &str) -> Option<Verdict> {
        let path = self.locate(name)?;
        let is_written = self
            .script
            .is_some_and(|(_, shell)| shell.overwrites.iter().any(|(_, file)| file == name));
        let word = shell_word(name);
        let is_executable = match self.around.entry(&path) {
            _ if is_written => return None,
            Entry::Directory => {
                let what = format!("tried to run {name}, which is a directory");
                return Some(verdict(what, "Name the program that is in it.").of_kind("not-executable"));
            }
            Entry::File { is_executable } => is_executable,
            _ => return None,
        };
        let start = self.around.file(&path)?;
        let first_line = start.split_str("\n").next().unwrap_or_default();
        let interpreter = first_line
            .strip_prefix(b"#!")
            .and_then(|rest| rest.fields_with(char::is_whitespace).next());
        let interpreter = interpreter.map(|word| word.to_str_lossy());
        if interpreter.is_some() && first_line.ends_with(b"\r") {
            let what = format!("could not run {name}, which has Windows line ends");
            return Some(verdict(what, format!("dos2unix {word}")).of_kind("file-format"));
        }
        if !is_executable {
            let what = format!("could not run {name}, which is not marked as executable");
            return Some(verdict(what, format!("chmod +x {word}")).of_kind("not-executable"));
        }
        let interpreter = interpreter.filter(|interpreter| self.around.entry(interpreter) == Entry::Missing)?;
        let what = format!("could not run {name}, whose interpreter, {interpreter}, does not exist");
        let fix = format!("Correct the first line of {name}. A venv that has been moved must be made again.");
        Some(verdict(what, fix).of_kind("not-executable"))
    }

    pub(super) fn windows_script(&self) -> Option<Verdict> {
        let words = self.commands().flat_map(|command| &command.words);
        let mut verdicts = words
            .filter(|word| word.contains('/'))
            .filter_map(|word| self.unrunnable(word));
        verdicts.find(|verdict| verdict.id == Some("file-format"))
    }

    pub(crate) fn missing_file(&self, name: &str) -> Option<Verdict> {
        if let Some(verdict) = self.misspoken(name) {
            return Some(verdict);
        }
        let path = self.locate(name)?;
        let lost = format!("did not find {name}");
        match self.around.entry(&path) {
            Entry::Missing => {}
            Entry::Hidden => return None,
            Entry::BrokenLink(target) => {
                let what = format!("{lost}: it is a link to {target}, which does not exist");
                return Some(verdict(what, "Make the link again, or restore its target."));
            }
            Entry::File { .. } | Entry::Directory => return self.present_after_all(name, &path),
        }
        if let Some(meant) = self.nearest_path(&path) {
            let directory = path.strip_suffix(name).unwrap_or_default();
            let meant = meant.strip_prefix(directory).unwrap_or(&meant);
            return Some(verdict(
                format!("{lost}, though there is {meant}"),
                format!("Write {meant}, if that is what you meant."),
            ));
        }
        self.elsewhere(name).or_else(|| self.in_absent_directory(name, &path))
    }

    /// What the name itself gives away.
    fn misspoken(&self, name: &str) -> Option<Verdict> {
        let lost = format!("did not find {name}");
        let in_parent = base_name(parent(name));
        let is_beside_copy = in_parent == "steps" || (in_parent.starts_with("job") && name.contains("slurm"));
        if is_beside_copy && (self.text().contains("$0") || self.text().contains("BASH_SOURCE")) {
            let what = format!(
                "looked for {} beside its script, but a job runs a copy of the script, elsewhere",
                base_name(name)
            );
            return Some(verdict(what, "Use $SLURM_SUBMIT_DIR in place of $(dirname $0).").of_kind("local-files"));
        }
        if let Some(variable) = self.empty_variable_before(name) {
            let what = format!("{lost}, since the variable {variable} at its start is empty");
            return Some(
                verdict(
                    what,
                    format!("Set {variable} in the script, or export it before sbatch."),
                )
                .of_kind("unset-variable"),
            );
        }
        let is_windows = name.contains(":\\") || name.get(1..3) == Some(":/");
        let (why, fix) = if name.starts_with('~') {
            (
                "since only a shell expands ~, and not within quotes",
                "Write $HOME in a script, or the full path in a program.",
            )
        } else if name.contains('$') {
            (
                "since nothing expanded the variable in it",
                "Use double quotes in a script; in a program, read the variable from the environment.",
            )
        } else if name.contains('*') {
            (
                "since no file matches that pattern",
                "Check the pattern, and the directory that the job is in.",
            )
        } else if is_windows || name.starts_with("/Users/") || name.starts_with("/content/drive") {
            (
                "which is a path on another computer",
                "Copy the file to the cluster, and give its path here.",
            )
        } else {
            return None;
        };
        Some(verdict(format!("{lost}, {why}"), fix))
    }

    fn empty_variable_before(&self, path: &str) -> Option<&str> {
        let (text, shell) = self.script.filter(|_| self.environment.is_some())?;
        let first = path
            .strip_prefix('/')?
            .split('/')
            .next()
            .filter(|first| !first.is_empty())?;
        let names = shell.reads.iter().map(|(_, name)| name.as_str());
        let mut unset = names.filter(|name| !self.sets(name) && self.variable(name).is_none());
        unset.find(|name| {
            let forms = [
                format!("${name}/{first}"),
                format!("${{{name}}}/{first}"),
                format!("${name}\"/{first}"),
            ];
            forms.iter().any(|form| text.contains(form)) && self.around.entry(&format!("/{first}")) == Entry::Missing
        })
    }

    fn present_after_all(&self, name: &str, path: &str) -> Option<Verdict> {
        let job = self.job?;
        let nodes = crate::words::hosts(job.nodes());
        let absolute = join(&job.request.work_dir.to_string(), path);
        if self.around.modified(path) > job.ended {
            let what = format!("did not find {name}, which has been made or changed since");
            return Some(verdict(
                what,
                format!("muster rerun {}", muster_slurm::values::ids::show(job)),
            ));
        }
        let is_in_container =
            job.request.container.is_some() || self.commands().any(|command| command.is("apptainer singularity"));
        Some(if is_in_container {
            let what = format!("did not find {name}, which exists outside its container");
            verdict(
                what,
                format!(
                    "Bind its directory, as with apptainer's --bind {}.",
                    shell_word(parent(&absolute))
                ),
            )
            .of_kind("container")
        } else if is_node_local(&absolute) {
            let what =
                format!("did not find {name} on {nodes}: it is on this host's own disk, which other nodes do not see");
            verdict(
                what,
                "Move it to a shared directory, such as your home, or copy it with sbcast.",
            )
            .of_kind("local-files")
        } else {
            let what = format!("did not find {name}, though this host has it");
            let fix = format!(
                "Give its full path, and check that {nodes} mounts it: srun ls {}",
                shell_word(&absolute)
            );
            verdict(what, fix).of_kind("local-files")
        })
    }

    /// The path with its first missing part put right, if that is a slip and the result exists.
    pub(crate) fn nearest_path(&self, path: &str) -> Option<String> {
        let is_there = |part: &&Path| self.around.entry(&part.to_string_lossy()) != Entry::Missing;
        let directory = Path::new(path).ancestors().find(is_there)?;
        let mut rest = Path::new(path).strip_prefix(directory).ok()?.components();
        let typed = rest.next()?.as_os_str().to_str()?;
        let names = self.around.names_in(directory.to_str()?);
        // The members of a numbered series are all near each other.
        let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
        let others = names.iter().filter(|name| letters(name) != letters(typed));
        let compressed = format!("{typed}.gz");
        let is_of_same_type =
            |name: &&String| Path::new(name).with_extension("") != Path::new(typed).with_extension("");
        let meant = match names.contains(&compressed) {
            true => &compressed,
            false => nearest(typed, others.filter(is_of_same_type).map(String::as_str))?,
        };
        let mended = directory
            .join(meant)
            .components()
            .chain(rest)
            .collect::<std::path::PathBuf>();
        is_there(&mended.as_path()).then(|| mended.to_string_lossy().into_owned())
    }

    /// Looks where the user may have thought that the job was.
    fn elsewhere(&self, name: &str) -> Option<Verdict> {
        if name.starts_with('/') {
            let nodes = self.job.filter(|_| is_node_local(name))?.nodes();
            let what = format!(
                "did not find {name} on {}; each node has its own such directory",
                crate::words::hosts(nodes)
            );
            let fix = "Keep it in a shared directory, or have the job copy it there with sbcast.";
            return Some(verdict(what, fix).of_kind("local-files"));
        }
        let request = &self.job?.request;
        let script_dir = request.command.as_deref().map(parent).unwrap_or_default();
        let above = parent(&request.work_dir.to_string()).to_owned();
        let usual = [
            request.work_dir.to_string(),
            request.submit_dir.to_string(),
            script_dir.into(),
            above,
        ];
        let is_there = |directory: &String| self.around.entry(&join(directory, name)) != Entry::Missing;
        let below = self.around.glob(&format!("*/{}", glob::Pattern::escape(name)));
        let found = match usual.iter().find(|directory| is_there(directory)) {
            Some(directory) => join(directory, name),
            None => join(&usual[0], below.first().filter(|_| below.len() == 1)?),
        };
        let looked_in = join(&usual[0], &self.directory()?);
        let what = format!(
            "did not find {name} in its working directory, {}",
            looked_in.trim_end_matches('/')
        );
        Some(verdict(
            what,
            format!("Write {found}, which exists, or cd there first."),
        ))
    }

    fn in_absent_directory(&self, name: &str, path: &str) -> Option<Verdict> {
        let directory = parent(name);
        if matches!(directory, "" | ".") || self.around.entry(parent(path)) != Entry::Missing {
            return None;
        }
        let what = format!("did not find {name}, since there is no directory {directory}");
        let fix = format!(
            "To write there, put mkdir -p {} before it; to read, correct the path.",
            shell_word(directory)
        );
        Some(verdict(what, fix))
    }
}
