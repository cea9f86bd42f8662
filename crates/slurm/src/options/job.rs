//! The parsed options of `sbatch`, `srun` and `salloc`.

use std::ffi::OsString;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use muster_model::{Bindings, IndexSet, JobRef, JobRequest, MailRequest, Memory, Shape};

use super::{Given, Options, Origin, ParseContext, Row, Stopped, apply, from_environment, job_table, read};
use crate::Command;
use crate::environment::describes_a_job;
use crate::gpus::GpuOptions;
use crate::values::{Generic, Layout, Parsed, generic_resources, gpu_binding, list};

#[derive(Clone, Debug, Default)]
pub struct JobOptions {
    pub context: Arc<ParseContext>,
    /// As much of the request as options give directly.
    pub request: JobRequest,
    pub name: Option<String>,
    pub array: Option<(IndexSet, Option<u32>)>,
    pub chdir: Option<BString>,
    pub clusters: Vec<String>,
    pub no_requeue: bool,
    pub fewest_nodes: bool,
    pub gpus: GpuOptions,
    pub bindings: Bindings,
    pub binds_gpus: bool,
    /// The variables through which the job's steps get options that are meant for them.
    pub for_steps: Vec<(&'static str, String)>,
    /// Where Muster does less than an option asks.
    pub caveats: Vec<&'static str>,
    /// The options that only tune and are not followed, each with the reason.
    pub unfollowed: Vec<(&'static str, &'static str)>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub x11: bool,
    pub tasks_per_core: Option<u32>,
    pub distribution: Option<Layout>,
    pub export: Export,
    pub export_file: Option<BString>,
    pub login_environment: bool,
    /// The limits to pass on. None means the usual ones.
    pub propagate: Option<Vec<String>>,
    pub quiet: bool,
    pub verbose: bool,
    pub test_only: bool,
    /// Seconds to wait for resources.
    pub immediate: Option<u64>,

    pub wrap: Option<BString>,
    pub parsable: bool,
    pub wait: bool,
    pub ignore_pbs: bool,

    pub no_shell: bool,
    pub bell: bool,
    pub kill_command: Option<i32>,

    pub job: Option<JobRef>,
    pub components: Option<IndexSet>,
    pub exact: bool,
    pub overlap: bool,
    pub relative: u32,
    pub external_launcher: bool,
    /// Whether to offer PMI and PMIx.
    pub mpi: Option<(bool, bool)>,
    pub list_mpi: bool,

    /// Empty for the usual place.
    pub broadcast_to: Option<BString>,
    pub sends_libraries: bool,
    pub multi_prog: bool,
    pub label: bool,
    pub unbuffered: bool,
    pub pty: bool,
    pub preserve_env: bool,
    pub kill_on_bad_exit: bool,
    /// Seconds that the other tasks get after the first has ended.
    pub wait_after_first: Option<u64>,
    pub quit_on_interrupt: bool,
    pub no_status: bool,
    pub prolog: Option<BString>,
    pub epilog: Option<BString>,
    pub task_prolog: Option<BString>,
    pub task_epilog: Option<BString>,

    /// The options that came last from a variable. Inside a job, these describe the job and are not demands.
    pub inherited: Vec<&'static str>,
}

impl Options for JobOptions {
    const TABLE: &'static [Row<Self>] = job_table::TABLE;
    const USAGE_STATUS: u8 = 255;
}

const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];
const GPUS_ON_NODE: [&str; 2] = ["gpus-per-node", "gres"];
const GPUS_OF_TASK: [&str; 2] = ["gpus-per-task", "tres-per-task"];

pub type Layer = Vec<Given<JobOptions>>;

impl Given<JobOptions> {
    /// Whether the option shapes only a new job, and so can do nothing for a step in one that runs.
    pub fn is_only_for_new_jobs(&self) -> bool {
        [
            "licenses",
            "tmp",
            "hold",
            "begin",
            "deadline",
            "dependency",
            "nice",
            "priority",
            "signal",
            "mail-type",
            "constraint",
            "mincpus",
            "prefer",
            "switches",
            "contiguous",
            "reservation",
            "sockets-per-node",
            "cores-per-socket",
        ]
        .contains(&self.name())
    }
}

impl JobOptions {
    pub fn new(context: &Arc<ParseContext>) -> Self {
        Self {
            context: context.clone(),
            ..Self::default()
        }
    }

    /// The options that would make this request again, and then those of `typed`.
    pub fn amending(request: &JobRequest, context: &Arc<ParseContext>, typed: &Layer) -> Result<Self, Stopped> {
        let mut options = Self {
            request: request.clone(),
            name: Some(request.name.clone()),
            chdir: Some(request.work_dir.clone()),
            no_requeue: !request.requeue,
            ..Self::new(context)
        };
        options.take(Command::Sbatch, typed)?;
        if let Some(asked) = request.shape.gpus.as_deref() {
            options.gpus.fill_in(asked);
        }
        Ok(options)
    }

    /// Reads a command line that may hold several components, with a lone colon between each two. Each comes back
    /// with the words that followed its options.
    pub fn read_components(command: Command, words: &[OsString]) -> Result<Vec<(Layer, Vec<OsString>)>, Stopped> {
        let mut components = Vec::new();
        let mut unread = words.to_vec();
        loop {
            let (given, mut rest) = read(command, &unread, &Origin::CommandLine)?;
            // Only srun's components have programs of their own.
            let colon = rest
                .iter()
                .position(|word| word == ":")
                .filter(|&at| at == 0 || command == Command::Srun);
            if let Some(at) = colon {
                unread = rest.drain(at..).skip(1).collect();
            }
            components.push((given, rest));
            if colon.is_none() {
                return Ok(components);
            }
        }
    }

    /// The options of each component: its directives, then the environment, then its part of the command line.
    pub fn gather(
        command: Command,
        context: &Arc<ParseContext>,
        directives: &[Layer],
        typed: &[Layer],
    ) -> Result<Vec<Self>, Stopped> {
        let mut variables = from_environment(command, context);
        if command != Command::Srun && context.variable("SLURM_JOB_ID").is_some() {
            variables
                .retain(|given| !matches!(&given.origin, Origin::Variable(name) if describes_a_job(name.as_bytes())));
        }
        let mut components: Vec<Self> = Vec::new();
        for index in 0..directives.len().max(typed.len()) {
            let mut options = components
                .last()
                .map_or_else(|| Self::new(context), Self::for_next_component);
            for layer in [
                directives.get(index),
                Some(&variables).filter(|_| index == 0),
                typed.get(index),
            ]
            .into_iter()
            .flatten()
            {
                options.take(command, layer)?;
            }
            components.push(options);
        }
        Ok(components)
    }

    fn take(&mut self, command: Command, layer: &Layer) -> Result<(), Stopped> {
        let find = |name| {
            layer
                .iter()
                .find(|given| given.name() == name && !matches!(given.origin, Origin::Variable(_)))
        };
        if let [a, b, ..] = MEMORY.into_iter().filter_map(find).collect::<Vec<_>>()[..] {
            let message = format!(
                "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive\nKeep either --{}{} or --{}{}.",
                a.name(),
                a.origin,
                b.name(),
                b.origin
            );
            return Err(Stopped::Error { message, status: 1 });
        }
        for given in layer {
            // Options that set the same thing count as one.
            let name = [&MEMORY[..], &GPUS_ON_NODE, &GPUS_OF_TASK]
                .into_iter()
                .find(|group| group.contains(&given.name()))
                .map_or(given.name(), |group| group[0]);
            self.inherited.retain(|earlier| *earlier != name);
            if matches!(given.origin, Origin::Variable(_)) {
                self.inherited.push(name);
            }
        }
        apply(command, self, layer)
    }

    /// A later component keeps the options of the one before, except for its size and place.
    fn for_next_component(&self) -> Self {
        let mut next = self.clone();
        let Shape {
            memory, excluded_nodes, ..
        } = std::mem::take(&mut next.request.shape);
        next.request.shape = Shape {
            memory: memory.filter(|memory| matches!(memory, Memory::PerNode(_))),
            excluded_nodes,
            ..Shape::default()
        };
        next.request.partitions = Vec::new();
        next.request.mail = None;
        next.components = None;
        (next.gpus, next.tasks_per_core) = Default::default();
        next
    }

    pub fn was_typed(&self, name: &str) -> bool {
        !self.inherited.contains(&name)
    }

    /// Returns the text.
    pub(super) fn pass_on(&mut self, variable: &'static str, text: String) -> String {
        self.for_steps.push((variable, text.clone()));
        text
    }

    pub(super) fn pass_over(&mut self, name: &'static str, why: &'static str) -> Parsed<()> {
        self.unfollowed.retain(|(earlier, _)| *earlier != name);
        self.unfollowed.push((name, why));
        Ok(())
    }

    pub(super) fn set_gres(&mut self, text: &str) -> Parsed<()> {
        let Generic { mut gpus, counted } = generic_resources(text)?;
        if gpus.len() > 1 {
            return Err("a job has GPUs of one type; for more, use a heterogeneous job".into());
        }
        self.gpus.per_node = gpus.pop();
        self.request.shape.resources = counted;
        Ok(())
    }

    pub(super) fn set_per_task(&mut self, text: &str) -> Parsed<()> {
        let Generic { mut gpus, counted } = generic_resources(text)?;
        self.gpus.per_task = gpus.pop();
        for (name, amount) in counted {
            let cpus = u32::try_from(amount).ok().filter(|_| name == "cpu");
            self.request.shape.cpus_per_task =
                Some(cpus.ok_or("write cpu=N or gres/gpu:N; ask for others with --gres")?);
            self.inherited.retain(|name| *name != "cpus-per-task");
        }
        Ok(())
    }

    pub(super) fn bind_gpus(&mut self, text: &str) -> Parsed<()> {
        self.bindings.gpus = gpu_binding(&self.pass_on("SLURM_GPU_BIND", text.into()))?;
        self.binds_gpus = true;
        Ok(())
    }

    pub(super) fn set_gres_flags(&mut self, text: String) -> Parsed<()> {
        for flag in list(&self.pass_on("SLURM_GRES_FLAGS", text)) {
            match flag.as_str() {
            "allow-task-sharing" => self.bindings.shares_gpus = true,
            "enforce-binding" => self.caveats.push(
                "--gres-flags=enforce-binding: the job gets cores near its GPUs if they are free, and does not wait for them",
            ),
            // These allow what is always allowed.
            "disable-binding" | "multiple-tasks-per-sharing" => {}
            _ => return Err("write allow-task-sharing, enforce-binding or disable-binding".into()),
        }
        }
        Ok(())
    }

    pub(super) fn container(&mut self) -> &mut muster_model::Container {
        self.request.container.get_or_insert_default()
    }

    pub(super) fn hang_watch(&mut self) -> &mut muster_model::HangWatch {
        self.request.hang_watch.get_or_insert_default()
    }

    pub(super) fn retry(&mut self) -> &mut muster_model::Retry {
        self.request.retry.get_or_insert_default()
    }

    pub(super) fn mail(&mut self) -> &mut MailRequest {
        self.request.mail.get_or_insert(MailRequest {
            to: None,
            when: Vec::new(),
            each_task: false,
        })
    }
}

/// Which of the caller's variables a job gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Export {
    /// The option, as it was written.
    pub text: Option<BString>,
    /// Only the named variables are exported, and Slurm's own.
    pub restricted: bool,
    /// Not even the variables of a fresh login are set.
    pub bare: bool,
    pub named: Vec<(BString, Option<BString>)>,
}

impl Export {
    pub(super) fn parse(text: BString) -> Parsed<Self> {
        let mut export = Self {
            text: Some(text.clone()),
            restricted: true,
            ..Self::default()
        };
        let mut quote = None;
        let ends_item = |&byte: &u8| {
            quote = if quote == Some(byte) {
                None
            } else {
                quote.or(Some(byte).filter(|byte| b"'\"".contains(byte)))
            };
            quote.is_none() && byte == b','
        };
        for item in text
            .split(ends_item)
            .map(<[u8]>::trim_ascii_start)
            .filter(|item| !item.is_empty())
        {
            match (item.to_ascii_uppercase().as_slice(), unquoted(item).split_once_str("=")) {
                (b"ALL", _) => export.restricted = false,
                (b"NONE", _) => {}
                (b"NIL", _) => export.bare = true,
                (_, Some((b"", _))) => return Err("a variable has no name".into()),
                (_, Some((name, value))) => export.named.push((name.into(), Some(unquoted(value).into()))),
                (_, None) => export.named.push((unquoted(item).into(), None)),
            }
        }
        Ok(export)
    }
}

fn unquoted(text: &[u8]) -> &[u8] {
    match text {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner,
        _ => text,
    }
}
