//! Which module or environment has a missing command, library or package. Nothing is run to find out.

use bstr::ByteSlice;

use super::{Scene, Verdict, verdict};
use crate::surroundings::Entry;
use crate::words::{list, nearest, shell_word};

/// Reading more module files than this would take too long on a network file system.
const MOST_MODULES_READ: usize = 1500;
/// The usual places of venvs, and of conda's environments under the home directory.
const VENVS: [&str; 3] = ["*", ".venv", "../*"];
const CONDA_ENVIRONMENTS: [&str; 3] = [".conda/envs/*", "*conda*/envs/*", "*forge*/envs/*"];
/// Commands, each with the start of its module's name, where that is not the command's own.
const MODULES_OF_COMMANDS: [(&str, &str); 12] = [
    ("mpirun", "openmpi"),
    ("mpiexec", "openmpi"),
    ("mpicc", "openmpi"),
    ("Rscript", "r"),
    ("nvcc", "cuda"),
    ("gmx", "gromacs"),
    ("gmx_mpi", "gromacs"),
    ("lmp", "lammps"),
    ("gfortran", "gcc"),
    ("ifort", "intel"),
    ("python3", "python"),
    ("blastn", "blast"),
];
/// Python modules that pip knows by another name.
const PACKAGES: [(&str, &str); 6] = [
    ("sklearn", "scikit-learn"),
    ("skimage", "scikit-image"),
    ("cv2", "opencv-python"),
    ("PIL", "pillow"),
    ("yaml", "pyyaml"),
    ("Bio", "biopython"),
];

struct ModuleFile {
    name: String,
    path: String,
}

fn package(module: &str) -> &str {
    module.split('/').next().unwrap_or(module)
}

impl Scene<'_> {
    /// Newest first, roughly.
    fn module_files(&self) -> Vec<ModuleFile> {
        let search_path = self
            .variable("MODULEPATH")
            .or_else(|| self.around.variable("MODULEPATH"));
        let mut files = Vec::new();
        for directory in search_path.iter().flat_map(|path| path.split(':')) {
            let directory = directory.trim_end_matches('/');
            let versioned = self
                .around
                .glob(&format!("{}/*/[!.]*", glob::Pattern::escape(directory)));
            let plain = self.around.glob(&format!("{}/*.lua", glob::Pattern::escape(directory)));
            for path in versioned.into_iter().chain(plain).rev() {
                let name = path
                    .get(directory.len() + 1..)
                    .unwrap_or_default()
                    .trim_end_matches(".lua")
                    .to_owned();
                files.push(ModuleFile { name, path });
            }
        }
        files
    }

    /// Whether a directory that the module's file names has `file` in it or beside it.
    fn module_has(&self, module: &ModuleFile, file: &str) -> bool {
        let text = self.around.file(&module.path).unwrap_or_default();
        let words = text.fields_with(|c| c.is_whitespace() || "\"'(),{}:".contains(c));
        let mut directories = Vec::from_iter(
            words
                .filter(|word| word.starts_with(b"/") && word.len() > 1)
                .map(|word| word.to_str_lossy()),
        );
        directories.dedup();
        let name = file.split_once('/').map_or(file, |(_, name)| name);
        directories.iter().take(20).any(|directory| {
            let directory = glob::Pattern::escape(directory);
            [format!("{directory}/{file}"), format!("{directory}/{name}")]
                .iter()
                .any(|pattern| !self.around.glob(pattern).is_empty())
        })
    }

    /// The module or environment that has `file`, which is a pattern such as `bin/samtools`. The verdict's words are
    /// to follow the trouble's own.
    pub(super) fn supplier(&self, file: &str, name: &str) -> Option<Verdict> {
        let home = glob::Pattern::escape(
            &self
                .variable("HOME")
                .or_else(|| self.around.variable("HOME"))
                .unwrap_or_default(),
        );
        let having = |pattern: String| {
            let depth = pattern.split('/').count();
            let found = self.around.glob(&format!("{pattern}/{file}"));
            Vec::from_iter(
                found
                    .iter()
                    .map(|path| Vec::from_iter(path.split('/').take(depth)).join("/")),
            )
        };
        let is_venv = |directory: &String| self.around.entry(&format!("{directory}/bin/activate")) != Entry::Missing;
        if let Some(venv) = VENVS.iter().flat_map(|pattern| having((*pattern).into())).find(is_venv) {
            let fix = format!(
                "Put source {} in the script, before it.",
                shell_word(&format!("{venv}/bin/activate"))
            );
            return Some(verdict(format!("which the environment {venv} has"), fix));
        }
        let mut environments = CONDA_ENVIRONMENTS
            .iter()
            .flat_map(|pattern| having(format!("{home}/{pattern}")));
        if let Some(environment) = environments.next() {
            let environment = crate::words::base_name(&environment);
            let fix = format!(
                "Put eval \"$(conda shell.bash hook)\"; conda activate {} in the script, before it.",
                shell_word(environment)
            );
            return Some(verdict(format!("which the conda environment {environment} has"), fix));
        }
        let modules = self.module_files();
        let usual = MODULES_OF_COMMANDS
            .iter()
            .find(|(command, _)| *command == name)
            .map_or(name, |(_, module)| module);
        let named = modules
            .iter()
            .find(|module| package(&module.name).eq_ignore_ascii_case(usual));
        let module = named.or_else(|| {
            modules
                .iter()
                .take(MOST_MODULES_READ)
                .find(|module| self.module_has(module, file))
        })?;
        let loads_it = |word: &String| package(word) == package(&module.name);
        if self
            .commands()
            .any(|command| command.is("module ml") && command.words.iter().any(loads_it))
        {
            return None;
        }
        let fix = format!("Put module load {} in the script, before it.", module.name);
        Some(verdict(format!("which comes with the module {}", module.name), fix))
    }

    pub(super) fn missing_module(&self, name: &str) -> Option<Verdict> {
        let modules = self.module_files();
        let names = modules.iter().map(|module| module.name.as_str());
        let versions = Vec::from_iter(names.clone().filter(|other| package(other) == package(name)));
        let fix = match nearest(name, names.flat_map(|full| [package(full), full])) {
            _ if !versions.is_empty() => format!("Load one that exists: {}.", list(versions)),
            meant => format!("Write module load {}, if that is what you meant.", meant?),
        };
        Some(verdict(
            format!("could not load the module {name}, which does not exist"),
            fix,
        ))
    }

    pub(super) fn missing_library(&self, name: &str) -> Option<Verdict> {
        let lost = format!("did not find the library {name}");
        if let Some(verdict) = self.dropped_by_srun("LD_LIBRARY_PATH", &lost) {
            return Some(verdict);
        }
        let escaped = glob::Pattern::escape(name);
        let own = ["", "*/", "*/lib*/", "../lib*/"]
            .iter()
            .find_map(|place| self.around.glob(&format!("{place}{escaped}")).pop());
        if let Some((file, job)) = own.zip(self.job) {
            let file = format!("{}/{file}", job.request.work_dir);
            let directory = file.rsplit_once('/').map_or("", |(directory, _)| directory);
            let fix = format!(
                "Put export LD_LIBRARY_PATH={}:$LD_LIBRARY_PATH before it.",
                shell_word(directory)
            );
            return Some(verdict(format!("{lost}, which is in {directory}"), fix));
        }
        let found = self.supplier(&format!("lib*/{escaped}"), name)?;
        Some(verdict(format!("{lost}, {}", found.what), found.fix))
    }

    pub(super) fn missing_python_module(&self, name: &str) -> Option<Verdict> {
        let lost = format!("did not find the Python module {name}");
        if let Some(verdict) = self.dropped_by_srun("PATH", &lost) {
            return Some(verdict);
        }
        let is_there = |path: String| self.around.entry(&path) != Entry::Missing;
        if is_there(format!("{name}.py")) || !self.around.glob(&format!("{name}/*.py")).is_empty() {
            let what =
                format!("{lost}, which is in its working directory; Python looks only beside the file that it runs");
            return Some(verdict(what, "Put export PYTHONPATH=$PWD before it, or use python -m."));
        }
        if let Some(found) = self.supplier(&format!("lib/python*/site-packages/{name}"), name) {
            return Some(verdict(format!("{lost}, {}", found.what), found.fix));
        }
        let package = PACKAGES
            .iter()
            .find(|(module, _)| *module == name)
            .map_or(name, |(_, package)| package);
        let fix = format!(
            "Activate the environment that has it, in the script; or install it there first, with pip install {package}."
        );
        Some(verdict(lost, fix))
    }
}
