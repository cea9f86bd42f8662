//! `muster new`: fills in a template for this cluster, checks the script and writes it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_client::console;
use muster_host::os::on_path;
use muster_model::{Gpus, Image, Memory, TimeLimit};
use muster_slurm::values;
use serde::Serialize;

use super::library::Templates;
use super::software::{self, COMPILER, CUDA, MATLAB, MPI};
use super::table::Table;
use super::write_new;
use crate::advice;
use crate::backend::Backend;
use crate::backend::target::{JobTarget, NodeNeeds, TargetOptions};
use crate::shell::{own_command, plain_word, quoted};

const PI: &str = include_str!("../../templates/examples/pi.c");
const COUNTER: &str = include_str!("../../templates/examples/counter.sh");
const TRAIN: &str = include_str!("../../templates/examples/train.py");
const PARAMETERS: &str = "size,rate\n10,0.1\n10,0.5\n20,0.1\n20,0.5\n";
/// The first release of Slurm that makes a log's directory.
const MAKES_DIRECTORIES: (u32, u32) = (23, 2);
const MATLAB_MB_PER_PROCESS: u64 = 2048;

#[derive(clap::Parser)]
pub struct Arguments {
    /// With none, the kinds are listed
    kind: Option<String>,
    /// What to run, as a shell command in quotes; for matlab, a statement or a .m file [default: a small example]
    #[arg(long, value_name = "COMMAND")]
    program: Option<String>,
    /// The job's name [default: the kind]
    #[arg(short = 'J', long, visible_alias = "job-name", value_parser = plain_word)]
    name: Option<String>,
    /// Where to write the script, or - to print it [default: NAME.sh]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For array: a CSV file, whose first row names the parameters
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,
    /// For training: the container's image, as --container-image takes it
    #[arg(long)]
    image: Option<String>,
    #[arg(short = 'N', long, value_parser = values::count)]
    nodes: Option<u32>,
    /// MPI ranks in all
    #[arg(short, long, value_parser = values::count, conflicts_with = "ntasks_per_node")]
    ntasks: Option<u32>,
    /// MPI ranks on each node
    #[arg(long, value_name = "NTASKS", value_parser = values::count)]
    ntasks_per_node: Option<u32>,
    #[command(flatten)]
    needs: Needs,
}

#[derive(Clone, Default, clap::Args)]
pub struct Needs {
    /// Threads of each rank, or workers in MATLAB's pool
    #[arg(short, long, visible_alias = "cpus", value_name = "CPUS", value_parser = values::count)]
    cpus_per_task: Option<u32>,
    /// GPUs on each node, such as 2 or a100:2
    #[arg(short = 'G', long, value_parser = |text: &str| text.parse::<Gpus>())]
    gpus: Option<Gpus>,
    /// Memory on each node, such as 16G
    #[arg(long, value_name = "SIZE", value_parser = values::megabytes)]
    mem: Option<u64>,
    /// A module to load, in place of those that would be chosen; it can be repeated
    #[arg(short, long = "module", value_name = "MODULE")]
    pub modules: Vec<String>,
    #[command(flatten)]
    choices: TargetOptions,
}

/// What a template is given. Its fields are in the manual, since sites' templates use them.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Values {
    pub name: String,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub time: String,
    nodes: u32,
    ntasks: Option<u32>,
    ntasks_per_node: u32,
    pub cpus_per_task: u32,
    pub gpus: Option<String>,
    /// The whole option.
    pub memory: String,
    pub licence: Option<String>,
    log: String,
    modules: Vec<String>,
    program: Option<String>,
    image: Option<String>,
    /// The command that builds the example, if there is no program.
    compiler: Option<&'static str>,
    srun: String,
    muster: String,
    table: String,
    columns: Vec<String>,
    rows: usize,
    warning_seconds: i64,
    node_cpus: u32,
    node_memory: String,
    max_time: String,
}

fn size(megabytes: u64) -> String {
    if megabytes >= 1024 && megabytes.is_multiple_of(1024) {
        format!("{}G", megabytes / 1024)
    } else {
        format!("{megabytes}M")
    }
}

impl Needs {
    pub(crate) fn site(&self, kind: &str) -> Result<JobTarget> {
        let needs_gpus = kind == "gpu" || self.gpus.is_some();
        JobTarget::find(
            &self.choices,
            if needs_gpus {
                NodeNeeds::Gpus
            } else {
                NodeNeeds::CpusOnly
            },
        )
    }

    /// For a job of one task.
    pub(crate) fn values(&self, kind: &str, site: &JobTarget) -> Result<Values> {
        let partition = &site.partition;
        let node_cpus = site.least(|node| node.hardware.cpus());
        let node_mb = site.least(|node| node.hardware.memory_mb);
        let (usual_cpus, needs): (u32, &[_]) = match kind {
            "openmp" => (4, &[COMPILER]),
            "mpi" => (1, &[MPI]),
            "hybrid" => (2, &[MPI]),
            "gpu" => (2, &[CUDA]),
            "matlab" => (4, &[MATLAB]),
            _ => (1, &[]),
        };
        let cpus = self.cpus_per_task.unwrap_or(usual_cpus.min(node_cpus));
        let most_per_cpu = partition.max_memory_per_cpu_mb.unwrap_or(node_mb);
        let memory = match (self.mem, partition.default_memory) {
            (None, _) if kind == "matlab" => Memory::PerNode(
                (MATLAB_MB_PER_PROCESS * (u64::from(cpus) + 1))
                    .min(most_per_cpu * u64::from(cpus))
                    .min(node_mb * 3 / 4),
            ),
            (Some(mb), _) | (_, Some(Memory::PerNode(mb))) => Memory::PerNode(mb),
            (_, Some(Memory::PerCpu(mb))) => Memory::PerCpu(mb),
            _ => Memory::PerCpu((node_mb / u64::from(node_cpus)).min(most_per_cpu).clamp(1, 1024)),
        };
        let hour = TimeLimit::Minutes(60);
        let time = site.time(
            &self.choices,
            partition
                .default_time
                .filter(|&time| time != TimeLimit::Unlimited)
                .unwrap_or(hour),
        );
        let software = software::find(&self.modules, needs)?;
        let makes_directories =
            !matches!(&site.scheduler, Backend::Slurm(slurm) if slurm.release() < Some(MAKES_DIRECTORIES));
        let id = if kind == "array" { "%A" } else { "%j" };
        Ok(Values {
            name: kind.into(),
            partition: (!site.is_imagined).then(|| partition.name.clone()),
            account: self.choices.account.clone(),
            qos: self.choices.qos.clone(),
            time: time.to_string(),
            nodes: 1,
            ntasks_per_node: 1,
            cpus_per_task: cpus,
            gpus: self
                .gpus
                .as_ref()
                .map(Gpus::to_string)
                .or((kind == "gpu").then(|| "1".into())),
            memory: match memory {
                Memory::PerCpu(mb) => format!("--mem-per-cpu={}", size(mb)),
                other => format!("--mem={}", size(other.on_node(cpus, 0, node_mb))),
            },
            licence: site.matlab_licence().filter(|_| kind == "matlab").map(Into::into),
            log: match (makes_directories, kind == "array") {
                (true, is_array) => format!("results/%x-{id}/{}output.log", if is_array { "%a/" } else { "" }),
                (false, is_array) => format!("%x-{id}{}.log", if is_array { "-%a" } else { "" }),
            },
            compiler: Some(if needs.contains(&MPI) { "mpicc" } else { "cc" })
                .filter(|name| on_path(name, &software.path).is_some()),
            modules: software.modules.iter().map(quoted).collect::<Result<_>>()?,
            srun: site.mpi_launcher(&software.path),
            muster: own_command()?,
            warning_seconds: time.seconds().map_or(300, |seconds| (seconds / 2).min(300)),
            node_cpus,
            node_memory: format!("{}G", node_mb / 1024),
            max_time: partition.max_time.to_string(),
            ..Values::default()
        })
    }
}

/// The job runs in its results' directory, so a word that names a file here must say where that is.
fn anchored(command: &str) -> String {
    let mut quote = None;
    let mut is_target = false;
    let anchor = |(place, piece): (usize, &str)| {
        let word = piece.trim_end();
        let is_file = Path::new(word).is_relative()
            && Path::new(word).exists()
            && word != "."
            && (place > 0 || word.contains('/') || on_path(word, ".").is_some());
        let is_ours = quote.is_none()
            && !is_target
            && (is_file || word.starts_with("../") || (place == 0 && word.starts_with("./")));
        is_target = word.ends_with('>') || (is_target && word.is_empty());
        quote = word
            .chars()
            .filter(|c| ['"', '\''].contains(c))
            .fold(quote, |open, c| if open == Some(c) { None } else { open.or(Some(c)) });
        if is_ours {
            format!("\"$SLURM_SUBMIT_DIR\"/{}", piece.trim_start_matches("./"))
        } else {
            piece.into()
        }
    };
    command.split_inclusive(' ').enumerate().map(anchor).collect()
}

fn image_word(text: &str) -> Result<String> {
    match muster_slurm::container::image(text.as_bytes()).map_err(anyhow::Error::msg)? {
        Image::Path(_) => quoted(std::path::absolute(text)?),
        _ => quoted(text),
    }
}

/// A MATLAB statement, as one word for the shell. MATLAB takes a script's name without its `.m`.
fn matlab_statement(text: &str) -> Result<String> {
    match text
        .strip_suffix(".m")
        .filter(|_| Path::new(text).is_file() || plain_word(text).is_ok())
    {
        Some(name) if plain_word(name).is_ok() => quoted(name),
        Some(_) => quoted(format!(
            "run('{}')",
            std::path::absolute(text)?.to_string_lossy().replace('\'', "''")
        )),
        None => quoted(text),
    }
}

impl Arguments {
    fn values(&self, kind: &str) -> Result<Values> {
        let site = self.needs.site(kind)?;
        let mut values = self.needs.values(kind, &site)?;
        values.name = self.name.clone().unwrap_or(values.name);
        let room = (values.node_cpus / values.cpus_per_task).max(1);
        values.ntasks = self.ntasks;
        values.ntasks_per_node = self.ntasks_per_node.unwrap_or(room.min(2));
        values.nodes = self
            .nodes
            .or(self.ntasks.map(|tasks| tasks.div_ceil(room)))
            .unwrap_or(site.most_nodes().min(2));
        if kind == "training" {
            let gpus = self.needs.gpus.as_ref().map(|gpus| gpus.count);
            values.ntasks_per_node = self.ntasks_per_node.or(gpus).unwrap_or(1);
        }
        values.image = self.image.as_deref().map(image_word).transpose()?;
        values.program = self
            .program
            .as_deref()
            .map(|text| {
                if kind == "matlab" {
                    matlab_statement(text)
                } else {
                    Ok(anchored(text))
                }
            })
            .transpose()?;
        let read = self
            .table
            .as_deref()
            .map_or_else(|| Table::parse(PARAMETERS.as_bytes()), Table::read)?;
        if let Some(value) = read.doubtful_value() {
            console::warn(format_args!(
                "the table has {value:?}, which tasks get as it is; if that is one number, write it like 1234.5"
            ));
        }
        let Table { names, rows } = read;
        let table = self.table.clone().unwrap_or(format!("{}.csv", values.name).into());
        let place = if table.is_relative() {
            "\"$SLURM_SUBMIT_DIR\"/"
        } else {
            ""
        };
        Ok(Values {
            table: format!("{place}{}", quoted(table)?),
            columns: names,
            rows: rows.len(),
            ..values
        })
    }

    /// Refuses an option that the template has no use for, which leaves its script as it would be with another value.
    fn render(&self, templates: &Templates, kind: &str, values: &Values) -> Result<String> {
        let Needs {
            cpus_per_task,
            gpus,
            mem,
            modules,
            choices,
        } = &self.needs;
        let changes: [(_, _, fn(&mut Values)); 14] = [
            ("image", self.image.is_some(), |values| values.image = None),
            ("nodes", self.nodes.is_some(), |values| values.nodes += 1),
            ("ntasks", self.ntasks.is_some(), |values| values.ntasks = None),
            ("ntasks-per-node", self.ntasks_per_node.is_some(), |values| {
                values.ntasks_per_node += 1
            }),
            ("table", self.table.is_some(), |values| values.table.clear()),
            ("program", self.program.is_some(), |values| values.program = None),
            ("cpus-per-task", cpus_per_task.is_some(), |values| {
                values.cpus_per_task += 1
            }),
            ("gpus", gpus.is_some(), |values| values.gpus = None),
            ("mem", mem.is_some(), |values| values.memory.clear()),
            ("module", !modules.is_empty(), |values| values.modules.clear()),
            ("partition", choices.partition.is_some(), |values| {
                values.partition = Some("?".into())
            }),
            ("account", choices.account.is_some(), |values| values.account = None),
            ("qos", choices.qos.is_some(), |values| values.qos = None),
            ("time", choices.time.is_some(), |values| values.time.clear()),
        ];
        let script = templates.render(kind, values)?;
        for (option, _, change) in changes.into_iter().filter(|(_, is_given, _)| *is_given) {
            let mut changed = values.clone();
            change(&mut changed);
            ensure!(
                templates.render(kind, &changed).ok().as_ref() != Some(&script),
                "a script of the kind {kind} has no use for --{option}; `muster new` lists the other kinds"
            );
        }
        Ok(script)
    }

    /// The job's name, and its script.
    pub fn script(&self, templates: &Templates) -> Result<(String, String)> {
        let kind = self.kind.as_deref().unwrap_or_default();
        let names = Vec::from_iter(templates.kinds().map(|(name, _)| name));
        ensure!(
            names.contains(&kind),
            "there is no template {kind}; there are {}",
            names.join(", ")
        );
        let values = self.values(kind)?;
        Ok((values.name.clone(), self.render(templates, kind, &values)?))
    }
}

/// Writes those that the script of a job of this name uses, if they are missing.
pub fn write_examples(name: &str, script: &str) -> Result<()> {
    for (ending, text) in [
        (".c", PI),
        ("-counter.sh", COUNTER),
        (".csv", PARAMETERS),
        (".py", TRAIN),
    ] {
        let example = format!("{name}{ending}");
        if plain_word(name).is_ok()
            && script.contains(&format!("\"$SLURM_SUBMIT_DIR\"/{example}"))
            && fs::symlink_metadata(&example).is_err()
        {
            write_new(example.as_ref(), text).context("cannot write the example")?;
            console::inform(format_args!("wrote {example}, as an example"));
        }
    }
    Ok(())
}

/// Fails if `muster check` finds fault with the script.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let templates = Templates::load()?;
    if arguments.kind.is_none() {
        console::print(String::from_iter(
            templates.kinds().map(|(name, about)| format!("{name:<12} {about}\n")),
        ))?;
        return Ok(0);
    }
    let (job_name, script) = arguments.script(&templates)?;
    let path = arguments.output.clone().unwrap_or(format!("{job_name}.sh").into());
    let name = path.display().to_string();
    let is_printed = path == Path::new("-");
    if is_printed {
        console::print(&script)?
    } else {
        write_new(&path, &script)?
    }
    write_examples(&job_name, &script)?;
    let (findings, draft, _) = advice::check::look(&name, script.as_bytes(), &[Vec::new()], &[])?;
    if !findings.is_empty() {
        console::inform_unless(is_printed, format_args!("wrote {name}"));
        let told = String::from_iter(findings.iter().map(|finding| finding.show(&name, &draft.text)));
        console::warn(format_args!(
            "mend the script before you submit it\n{}",
            told.trim_end()
        ));
    } else if !is_printed {
        let sbatch = if on_path("sbatch", &muster_host::os::search_path()).is_some() {
            "sbatch".into()
        } else {
            format!("{} sbatch", own_command()?)
        };
        console::inform(format_args!("wrote {name}; run it with: {sbatch} {}", quoted(&path)?));
    }
    Ok(u8::from(!findings.is_empty()))
}
