//! The `SLURM_*` variables of jobs, steps and tasks.

use bstr::{BString, ByteSlice};
use muster_model::{
    Environment, Exit, GpusPer, Hook, IndexSet, Job, Memory, SHARDS, Shape, Step, StepId, StepNode, Tasks, Timestamp,
    hostlist,
};
use nix::sys::signal::Signal;

use crate::file_pattern::Subject;
use crate::values::dependency::{self, Detail};

/// The starts of the names, after `SLURM_`, of the variables that tell a process about the job or step that it is in.
const OF_A_JOB: &str = "ARBITRARY_ ARRAY_ CLUSTER_NAME CONTAINER CPUS_ CPU_BIND DIST EXPORT_ENV GPU GRES_FLAGS GTIDS HET_ JOB \
    LAUNCH_ LOCALID MEM_ \
    CPU_FREQ NNODES NODE NPROCS NTASKS OOM_KILL OPEN_MODE OVERCOMMIT PRIO_PROCESS PROCID PROFILE PTY_ RESTART_COUNT \
    SCRIPT_CONTEXT SHARDS_ SRUN_ STEP SUBMIT_ TASK_PID TASKS_PER_NODE THREADS_PER_CORE TMPDIR TOPOLOGY_ TRES_ UMASK \
    WORKING_CLUSTER X11";

pub const HOST_FILE: &str = "MUSTER_HOSTFILE";
pub const CUDA_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
pub const ROCR_DEVICES: &str = "ROCR_VISIBLE_DEVICES";

/// Variables that each make a launcher pass the option on to the `srun` that starts its daemons.
const LAUNCHER_ARGUMENTS: [&str; 4] = [
    "OMPI_MCA_plm_slurm_args",
    "PRTE_MCA_plm_slurm_args",
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
];

/// Such a variable must not pass to another job.
pub fn describes_a_job(name: &[u8]) -> bool {
    ["SLURMD_NODENAME", HOST_FILE, CUDA_DEVICES, ROCR_DEVICES]
        .iter()
        .any(|variable| variable.as_bytes() == name)
        || name
            .strip_prefix(b"SLURM_")
            .is_some_and(|rest| OF_A_JOB.split(' ').any(|start| rest.starts_with(start.as_bytes())))
}

/// One task of a step.
pub struct Place<'a> {
    pub cluster: &'a str,
    pub job: &'a Job,
    pub components: &'a [Job],
    pub step: &'a Step,
    pub part: &'a StepNode,
    /// The switches above the node, the highest first.
    pub switches: &'a [String],
    /// The task's position among the node's tasks.
    pub local: usize,
}

impl<'a> Place<'a> {
    fn rank(&self) -> u32 {
        self.part.ranks[self.local]
    }

    /// Differs from its rank only in a later component of a heterogeneous step.
    pub fn rank_in_step(&self) -> u32 {
        self.rank()
            - self
                .step
                .parts
                .iter()
                .filter_map(|part| part.ranks.first())
                .min()
                .unwrap_or(&0)
    }

    fn node_index(&self) -> u32 {
        self.step
            .world()
            .iter()
            .position(|(_, ranks)| *ranks == self.part.ranks)
            .unwrap_or(0) as u32
    }

    pub fn subject(&self) -> Subject<'a> {
        Subject {
            job: self.job,
            step: self.step.id,
            node: Some(&self.part.node),
            node_index: self.node_index(),
            rank: self.rank(),
        }
    }
}

#[derive(Default)]
struct Variables(Vec<(String, BString)>);

impl Variables {
    /// `names` go after `SLURM_`.
    fn set(&mut self, names: &str, value: impl ToString) {
        let value = BString::from(value.to_string());
        self.0
            .extend(names.split(' ').map(|name| (format!("SLURM_{name}"), value.clone())));
    }

    fn set_some(&mut self, names: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(names, value);
        }
    }

    fn put_into(self, environment: &mut Environment) {
        environment.extend(self.0.into_iter().map(|(name, value)| (name.into(), value)));
    }
}

fn with_commas(numbers: &[u32]) -> String {
    numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

/// Such as `4(x2),3`.
fn run_lengths(counts: &[u32]) -> String {
    let run = |run: &[u32]| {
        if run.len() == 1 {
            run[0].to_string()
        } else {
            format!("{}(x{})", run[0], run.len())
        }
    };
    counts.chunk_by(|a, b| a == b).map(run).collect::<Vec<_>>().join(",")
}

fn resources_per_task(shape: &Shape) -> Option<String> {
    let cpus = shape.cpus_per_task.map(|cpus| format!("cpu={cpus}"));
    let gpus = shape
        .gpus
        .iter()
        .filter(|wanted| wanted.per == GpusPer::Task)
        .map(|wanted| format!("gres/gpu:{}", wanted.gpus));
    crate::values::optional(&Vec::from_iter(cpus.into_iter().chain(gpus)).join(","))
}

/// For a shell to read after its job has given nodes back, in Bourne's language and in csh's.
pub fn resize_scripts(job: &Job) -> [(&'static str, String); 2] {
    let changed = [
        "NODELIST",
        "NUM_NODES",
        "NNODES",
        "CPUS_PER_NODE",
        "SLURM_TASKS_PER_NODE",
    ];
    let mut variables = of_component(job).0;
    variables.retain(|(name, _)| changed.iter().any(|end| name.ends_with(end)));
    [("sh", "export", "=", "unset"), ("csh", "setenv", " ", "unsetenv")].map(|(extension, set, sign, unset)| {
        let lines = variables
            .iter()
            .map(|(name, value)| format!("{set} {name}{sign}'{value}'\n"));
        let counts = ["SLURM_NTASKS", "SLURM_NPROCS"].map(|name| format!("{unset} {name}\n"));
        (extension, lines.chain(counts).collect())
    })
}

fn of_component(job: &Job) -> Variables {
    let request = &job.request;
    let mut variables = Variables::default();
    variables.set("JOB_ID JOBID", job.id);
    variables.set("JOB_NAME", &request.name);
    variables.set("JOB_PARTITION", &job.limits.partition);
    variables.set_some("JOB_ACCOUNT", request.account.as_ref());
    variables.set("JOB_QOS", request.qos());
    variables.set_some("JOB_RESERVATION", job.reservation());
    variables.set("JOB_NODELIST NODELIST", hostlist::compress(job.nodes()));
    variables.set("JOB_NUM_NODES NNODES", job.allocations().len());
    variables.set(
        "JOB_CPUS_PER_NODE",
        run_lengths(
            &job.allocations()
                .iter()
                .map(|allocation| allocation.cpus.len())
                .collect::<Vec<_>>(),
        ),
    );
    variables.set("TASKS_PER_NODE", run_lengths(&job.tasks_on_nodes()));
    variables.set_some("NTASKS NPROCS", job.asked_tasks());
    variables.set_some("NTASKS_PER_NODE", request.shape.tasks_per_node);
    variables.set_some("CPUS_PER_TASK", request.shape.cpus_per_task);
    variables.set_some("OVERCOMMIT", request.shape.overcommit.then_some(1));
    variables.set_some("NTASKS_PER_SOCKET", request.shape.tasks_per_socket);
    variables.set_some("THREADS_PER_CORE", request.shape.threads_per_core);
    variables.set_some("JOB_LICENSES", crate::values::show_licences(&request.shape.licences));
    variables.set_some("OOM_KILL_STEP", request.ends_on_oom.map(u8::from));
    variables.set_some("TRES_PER_TASK", resources_per_task(&request.shape));
    if let Some(wanted) = &request.shape.gpus {
        let name = match wanted.per {
            GpusPer::Job => "GPUS",
            GpusPer::Node => "GPUS_PER_NODE",
            GpusPer::Task => "GPUS_PER_TASK",
        };
        variables.set(name, &wanted.gpus);
        variables.set_some("CPUS_PER_GPU", wanted.cpus_per_gpu);
    }
    match job.limits.memory {
        Memory::PerCpu(mb) => variables.set("MEM_PER_CPU", mb),
        Memory::PerGpu(mb) => variables.set("MEM_PER_GPU", mb),
        Memory::PerNode(mb) => variables.set("MEM_PER_NODE", mb),
        Memory::WholeNode => variables.set_some(
            "MEM_PER_NODE",
            job.allocations().iter().map(|allocation| allocation.memory_mb).min(),
        ),
    }
    variables
}

fn of_job(cluster: &str, job: &Job, components: &[Job]) -> Variables {
    let request = &job.request;
    let mut variables = of_component(job);
    variables.set("CLUSTER_NAME", cluster);
    variables.set("JOB_USER", &job.owner.user);
    variables.set("JOB_UID", job.owner.uid);
    variables.set("JOB_GID", job.owner.gid);
    variables.set("SUBMIT_HOST", &job.owner.host);
    variables
        .0
        .push(("SLURM_SUBMIT_DIR".into(), request.submit_dir.clone()));
    variables.set_some("JOB_START_TIME", job.started().map(Timestamp::seconds));
    variables.set_some(
        "JOB_END_TIME",
        Some(job.expires())
            .filter(|&end| end != Timestamp::NEVER)
            .map(Timestamp::seconds),
    );
    // Linux starts no program that has a variable of more than 128 KB.
    let dependency = request
        .dependency
        .as_ref()
        .map(|asked| dependency::show(asked, Detail::AsAsked));
    variables.set_some("JOB_DEPENDENCY", dependency.filter(|text| text.len() < 127 << 10));
    variables.set_some("RESTART_COUNT", Some(job.attempt).filter(|&count| count > 0));
    let array = request.whole_array.as_deref().or(request.array.as_ref());
    if let Some((array, task)) = array.zip(job.array_task()) {
        variables.set("ARRAY_JOB_ID", job.family());
        let numbers = [
            ("ID", task),
            ("COUNT", array.count),
            ("MIN", array.first),
            ("MAX", array.last),
            ("STEP", array.stride),
        ];
        for (name, number) in numbers {
            variables.set(&format!("ARRAY_TASK_{name}"), number);
        }
    }
    variables.set_some("HET_SIZE", job.component.map(|component| component.count));
    for (job, component) in components.iter().filter_map(|job| Some((job, job.component?))) {
        let suffixed = of_component(job)
            .0
            .into_iter()
            .map(|(name, value)| (format!("{name}_HET_GROUP_{}", component.offset), value));
        variables.0.extend(suffixed);
    }
    variables
}

/// Sets the variables for a script, or for the program that `salloc` runs.
pub fn set_for_job(environment: &mut Environment, cluster: &str, job: &Job, components: &[Job]) {
    of_job(cluster, job, components).put_into(environment);
    for name in LAUNCHER_ARGUMENTS {
        let arguments = environment.entry(name.into()).or_default();
        if !arguments.contains_str("--external-launcher") {
            *arguments = [b"--external-launcher ", arguments.as_slice()]
                .concat()
                .trim_ascii_end()
                .into();
        }
    }
    for name in ["HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"] {
        environment.entry(name.into()).or_insert("slurm".into());
    }
}

pub fn set_for_task(environment: &mut Environment, place: &Place, tasks: Option<&Tasks>) {
    let keeps_job_counts = tasks.is_some_and(|tasks| tasks.keeps_job_counts);
    let Place {
        cluster,
        job,
        components,
        step,
        part,
        switches,
        local,
    } = *place;
    let mut variables = Variables::default();
    if step.id == StepId::Batch {
        set_for_job(environment, cluster, job, components);
        environment.insert("ENVIRONMENT".into(), "BATCH".into());
    } else {
        // What a script has changed of its own job's variables stays changed.
        let is_inside = environment
            .get(b"SLURM_JOB_ID".as_bstr())
            .is_some_and(|id| *id == job.id.to_string());
        variables = of_job(cluster, job, components);
        variables
            .0
            .retain(|(name, _)| !is_inside || !environment.contains_key(name.as_bytes().as_bstr()));
        let world = step.world();
        let counts: Vec<_> = world.iter().map(|(_, ranks)| ranks.len() as u32).collect();
        variables.set("STEP_ID STEPID", step.id);
        variables.set("JOB_NODES", job.allocations().len());
        variables.set("JOB_GROUP", &job.owner.group);
        variables.set_some(
            "LAUNCH_NODE_IPADDR SRUN_COMM_HOST",
            tasks.map(|tasks| &tasks.client_address),
        );
        variables.set(
            "STEP_NODELIST",
            hostlist::compress(world.iter().map(|(node, _)| node.as_str())),
        );
        variables.set("STEP_TASKS_PER_NODE TASKS_PER_NODE", run_lengths(&counts));
        variables.set(
            if keeps_job_counts {
                "STEP_NUM_NODES"
            } else {
                "STEP_NUM_NODES NNODES"
            },
            counts.len(),
        );
        variables.set(
            if keeps_job_counts {
                "STEP_NUM_TASKS"
            } else {
                "STEP_NUM_TASKS NTASKS NPROCS"
            },
            counts.iter().sum::<u32>(),
        );
        let has_count = step.cpus_per_task > 1 || environment.contains_key(b"SLURM_CPUS_PER_TASK".as_bstr());
        variables.set_some("CPUS_PER_TASK", has_count.then_some(step.cpus_per_task));
    }
    variables.set("PROCID", place.rank());
    variables.set("LOCALID", local);
    variables.set("NODEID", place.node_index());
    variables.set("GTIDS", with_commas(&part.ranks));
    let own_gpus = if step.id == StepId::Batch {
        "JOB_GPUS"
    } else {
        "STEP_GPUS"
    };
    environment.retain(|name, _| name != "SLURM_STEP_GPUS" && name != "SLURM_GPUS_ON_NODE");
    if !part.gpus.is_empty() {
        variables.set(own_gpus, with_commas(&Vec::from_iter(part.gpus.iter())));
        variables.set("GPUS_ON_NODE", part.gpus.len());
    }
    variables.set("CPUS_ON_NODE", part.cpus.len());
    let resources = job
        .allocation_on(&part.node)
        .into_iter()
        .flat_map(|allocation| &allocation.resources);
    for (_, count) in resources.filter(|(name, _)| name == SHARDS) {
        variables.set("SHARDS_ON_NODE", count);
    }
    let above = String::from_iter(switches.iter().flat_map(|name| [name, "."]));
    variables.set("TOPOLOGY_ADDR", above + &part.node);
    variables.set("TOPOLOGY_ADDR_PATTERN", "switch.".repeat(switches.len()) + "node");
    variables.put_into(environment);
    environment.insert("SLURMD_NODENAME".into(), part.node.as_str().into());
    environment
        .entry("HOSTNAME".into())
        .and_modify(|name| *name = part.node.as_str().into());
}

/// A line for each of the job's tasks, which every `mpirun` reads as one slot.
pub fn host_file(job: &Job) -> String {
    job.nodes()
        .zip(job.tasks_on_nodes())
        .map(|(node, tasks)| format!("{node}\n").repeat(tasks.max(1) as usize))
        .collect()
}

/// Makes Slurm's command names lead to this cluster.
pub fn point_at_cluster(environment: &mut Environment, commands: &[u8], socket: &[u8]) {
    let path = environment.entry("PATH".into()).or_default();
    *path = bstr::join(
        ":",
        [commands]
            .into_iter()
            .chain(path.split_str(":").filter(|dir| *dir != commands)),
    )
    .into();
    environment.insert("MUSTER_SOCKET".into(), socket.into());
    // A login shell can put a real Slurm first on the PATH again. This makes it fail, and not act on our job's id.
    environment.insert("SLURM_CONF".into(), "/dev/null".into());
}

/// The variables for the site's prolog or epilog, on any of the job's nodes.
pub fn for_node_hook(hook: Hook, cluster: &str, job: &Job) -> Environment {
    for_hook(hook, "slurmd", cluster, job)
}

pub fn for_server_hook(hook: Hook, cluster: &str, job: &Job) -> Environment {
    for_hook(hook, "slurmctld", cluster, job)
}

/// Adds the job's GPUs on one node. A hook is outside the job's cgroups, so these are the node's own numbers.
pub fn show_gpus_to_hook(environment: &mut Environment, gpus: &IndexSet) {
    if !gpus.is_empty() {
        let numbers = BString::from(with_commas(&Vec::from_iter(gpus.iter())));
        for name in ["SLURM_JOB_GPUS", CUDA_DEVICES, ROCR_DEVICES, "GPU_DEVICE_ORDINAL"] {
            environment.insert(name.into(), numbers.clone());
        }
    }
}

/// An exit as wait(2) gives it.
fn wait_status(exit: Exit) -> u32 {
    match exit {
        Exit::Code(code) => u32::from(code) << 8,
        Exit::Signal(signal) => signal.into(),
        Exit::OutOfMemory => Signal::SIGKILL as u32,
    }
}

/// `daemon` is the one that would run it in Slurm.
fn for_hook(hook: Hook, daemon: &str, cluster: &str, job: &Job) -> Environment {
    let mut variables = of_job(cluster, job, &[]);
    let mut environment = Environment::new();
    variables.set("SCRIPT_CONTEXT", format!("{}_{daemon}", hook.name()));
    variables.set("UID", job.owner.uid);
    variables.set("JOB_GROUP", &job.owner.group);
    variables.set("JOB_WORK_DIR", &job.request.work_dir);
    variables.set("JOB_RESTART_COUNT", job.attempt);
    variables.set_some("JOB_COMMENT", job.request.comment.as_ref());
    variables.set_some(
        "JOB_CONSTRAINTS",
        job.request.shape.constraint.as_ref().map(|constraint| &constraint.text),
    );
    if hook == Hook::Epilog {
        variables.set("JOB_EXIT_CODE", wait_status(job.exit));
        variables.set("JOB_EXIT_CODE2", crate::fields::exit_code(job.exit));
        variables.set("JOB_DERIVED_EC", wait_status(job.worst_step_exit));
    }
    variables.put_into(&mut environment);
    environment
}
