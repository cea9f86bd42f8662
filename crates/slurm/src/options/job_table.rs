//! The option table of `sbatch`, `srun` and `salloc`.

use muster_model::{Gpus, Image, Memory};

use super::{Apply, Export, JobOptions, Row, Support, help, no_effect, refused, row, set, version};
use crate::Command::{self, Salloc, Sbatch, Srun};
use crate::container;
use crate::topology::switch_limit;
use crate::values::dates::Looking;
use crate::values::{
    array, constraint, count, cpu_binding, dependency, gid, ids, layout, licences, list, list_of, mail_types,
    megabytes, memory_binding, memory_per_cpu, memory_per_node, node_counts, node_layout, number, one_of, optional,
    priority, signal, time_limit, uid, warning, yes_or_no,
};

const ALL: &[Command] = &[Sbatch, Srun, Salloc];
const SBATCH: &[Command] = &[Sbatch];
const SRUN: &[Command] = &[Srun];
const SALLOC: &[Command] = &[Salloc];
const RUNNERS: &[Command] = &[Sbatch, Srun];
const WAITERS: &[Command] = &[Srun, Salloc];

const NO_SPARE_CORES: &str = "Muster sets no cores aside; leave some unused with --ntasks-per-node";
const NO_CONTAINER_NAMES: &str = "Muster names a bundle's containers itself, and runs them with crun";
const NO_BURST_BUFFERS: &str = "Muster has no burst buffers; copy the files in the job's script";
const NO_SWITCHES: &str = "Muster knows the network as a tree of switches, and not as blocks; use --switches";
const NO_REBOOTS: &str = "Muster reboots no node for a job";

const fn works(
    spelling: &'static str,
    commands: &'static [Command],
    text: &'static str,
    apply: Apply<JobOptions>,
) -> Row<JobOptions> {
    row(spelling, commands, text, Support::Works(apply))
}

#[rustfmt::skip]
pub(super) const TABLE: &[Row<JobOptions>] = &[
    // What the job is.
    works("-J --job-name=NAME", ALL, "Name the job or step",
        |o, v| set(&mut o.name, v.text())).env("SBATCH_JOB_NAME SLURM_JOB_NAME"),
    works("--comment=TEXT", ALL, "Keep a remark with the job", |o, v| set(&mut o.request.comment, optional(&v.text()))),
    works("--extra=TEXT", ALL, "Keep text for other programs with the job",
        |o, v| set(&mut o.request.extra, optional(&v.text()))),
    works("--uid=USER", ALL, "As root, submit as this user", |o, v| set(&mut o.uid, uid(&v.text())?)),
    works("--gid=GROUP", ALL, "As root, submit with this group", |o, v| set(&mut o.gid, gid(&v.text())?)),
    works("-A --account=NAME", ALL, "Run under this account",
        |o, v| set(&mut o.request.account, optional(&v.text().to_lowercase()))).env("*_ACCOUNT"),
    works("--wckey=KEY", ALL, "Record the job under this key",
        |o, v| set(&mut o.request.wckey, optional(&v.text()))).env("*_WCKEY"),
    works("-q --qos=NAME", ALL, "Run under this quality of service",
        |o, v| set(&mut o.request.qos, optional(&v.text().to_lowercase()))).env("*_QOS"),
    works("-M --clusters --cluster=NAME", ALL, "Make sure that this is the named cluster",
        |o, v| set(&mut o.clusters, list(&v.text()))).env("+SLURM_CLUSTERS SBATCH_CLUSTERS SALLOC_CLUSTERS"),
    works("--wrap=COMMAND", SBATCH, "Run this line of sh in place of a script", |o, v| set(&mut o.wrap, v.bytes())),
    works("-a --array=INDEXES", SBATCH, "Run the script once for each index, such as 0-9, 1,4,7 or 0-99:5%4",
        |o, v| set(&mut o.array, array(&v.text())?))
        .env("SBATCH_ARRAY_INX").phrase("Invalid job array specification"),

    // What it needs.
    works("-p --partition=NAMES", ALL, "Run in the first of these partitions that has room",
        |o, v| set(&mut o.request.partitions, list(&v.text()))).env("*_PARTITION"),
    works("--reservation=NAME", ALL, "Run on this reservation's nodes",
        |o, v| set(&mut o.request.reservation, optional(&v.text()))).env("*_RESERVATION"),
    works("-t --time=TIME", ALL, "The time limit: minutes, hh:mm:ss or days-hh:mm:ss",
        |o, v| set(&mut o.request.time_limit, time_limit(&v.text())?)).env("*_TIMELIMIT"),
    works("--time-min=TIME", ALL, "Take as little time as this, to start sooner or to meet --deadline",
        |o, v| set(&mut o.request.least_time, Some(time_limit(&v.text())?).filter(|time| time.seconds().is_some()))),
    works("-N --nodes=MIN[-MAX]", ALL, "The number of nodes, a range such as 2-4 or -4, or a list such as 2,4,8", |o, v| {
        let (range, listed) = node_counts(&v.text())?;
        o.request.shape.node_counts = listed;
        set(&mut o.request.shape.nodes, range)
    }).env("SLURM_JOB_NUM_NODES SLURM_NNODES"),
    works("--switches=N[@TIME]", ALL, "Wait, for at most this time, for nodes under no more than N leaf switches",
        |o, v| set(&mut o.request.switches, switch_limit(&v.text())?)).env("*_REQ_SWITCH"),
    works("--contiguous", ALL, "Take only nodes that follow each other by name",
        |o, _| set(&mut o.request.shape.is_contiguous, true)),
    works("--spread-job", ALL, "Deal the tasks evenly over as many nodes as can be had",
        |o, _| set(&mut o.request.shape.is_spread, true)).env("*_SPREAD_JOB"),
    works("--prefer=FEATURES", ALL, "Take nodes with these features if they are free, in place of --constraint's",
        |o, v| set(&mut o.request.shape.preference, constraint(&v.text())?))
        .phrase("Invalid feature specification"),
    works("--use-min-nodes", ALL, "Of a range of nodes, take the fewest",
        |o, _| set(&mut o.fewest_nodes, true)).env("*_USE_MIN_NODES"),
    works("-n --ntasks=N", ALL, "The number of tasks",
        |o, v| set(&mut o.request.shape.tasks, count(&v.text())?)).env("SLURM_NPROCS SLURM_NTASKS")
        .phrase("Invalid number of tasks"),
    works("--ntasks-per-node --tasks-per-node=N", ALL, "The tasks on each node; with --ntasks, the most",
        |o, v| set(&mut o.request.shape.tasks_per_node, count(&v.text())?)).env("SLURM_NTASKS_PER_NODE"),
    works("-c --cpus-per-task=N", ALL, "The CPUs of each task",
        |o, v| set(&mut o.request.shape.cpus_per_task, count(&v.text())?))
        .env("SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK"),
    works("--mincpus=N", ALL, "The fewest CPUs on each node",
        |o, v| set(&mut o.request.shape.min_cpus_per_node, count(&v.text())?)),
    works("--mem=SIZE", ALL, "The memory on each node, such as 4G; 0 takes all of it",
        |o, v| set(&mut o.request.shape.memory, memory_per_node(&v.text())?)).env("*_MEM_PER_NODE"),
    works("--mem-per-cpu=SIZE", ALL, "The memory for each CPU",
        |o, v| set(&mut o.request.shape.memory, memory_per_cpu(&v.text())?)).env("*_MEM_PER_CPU"),
    works("--mem-per-gpu=SIZE", ALL, "The memory for each GPU",
        |o, v| set(&mut o.request.shape.memory, Memory::PerGpu(megabytes(&v.text())?))).env("*_MEM_PER_GPU"),
    works("--gres=NAME[:TYPE][:N]", ALL,
        "The GPUs and counted resources on each node, such as gpu:a100:2,nvme:100; none takes a step's away",
        |o, v| o.set_gres(&v.text())).env("*_GRES").phrase("Invalid generic resource (gres) specification"),
    works("--gpus-per-node=[TYPE:]N", ALL, "The GPUs on each node",
        |o, v| set(&mut o.gpus.per_node, v.text().parse::<Gpus>()?)).env("*_GPUS_PER_NODE"),
    works("-G --gpus=[TYPE:]N", ALL, "The GPUs of the whole job",
        |o, v| set(&mut o.gpus.per_job, v.text().parse::<Gpus>()?)).env("*_GPUS"),
    works("--gpus-per-socket=[TYPE:]N", ALL, "The GPUs for each of --sockets-per-node, from the sockets in turn",
        |o, v| set(&mut o.gpus.per_socket, v.text().parse::<Gpus>()?)),
    works("--gpus-per-task=[TYPE:]N", ALL, "The GPUs of each task",
        |o, v| set(&mut o.gpus.per_task, v.text().parse::<Gpus>()?)).env("*_GPUS_PER_TASK"),
    works("--tres-per-task=RESOURCES", ALL, "The CPUs and GPUs of each task, such as cpu=4,gres/gpu:1",
        |o, v| o.set_per_task(&v.text())).env("SBATCH_TRES_PER_TASK SRUN_TRES_PER_TASK"),
    works("--cpus-per-gpu=N", ALL, "The CPUs for each GPU",
        |o, v| set(&mut o.gpus.cpus_per_gpu, count(&v.text())?)).env("*_CPUS_PER_GPU"),
    works("--ntasks-per-gpu=N", ALL, "The tasks that share each GPU",
        |o, v| set(&mut o.gpus.tasks_per_gpu, count(&v.text())?)).env("SLURM_NTASKS_PER_GPU"),
    works("--gpu-bind=KIND", ALL,
        "Which GPUs each task sees: none, closest, per_task:N, single:N, map_gpu or mask_gpu; verbose reports it",
        |o, v| o.bind_gpus(&v.text())).env("*_GPU_BIND"),
    works("--tres-bind=gres/gpu:KIND", ALL, "The same as --gpu-bind",
        |o, v| o.bind_gpus(v.text().strip_prefix("gres/gpu:").ok_or("only GPUs are bound; write gres/gpu:KIND")?))
        .env("*_TRES_BIND"),
    works("--gres-flags=FLAGS", ALL,
        "allow-task-sharing lets tasks open each other's GPUs; enforce-binding warns that near cores are only preferred",
        |o, v| o.set_gres_flags(v.text())).env("*_GRES_FLAGS"),
    works("--mem-bind --mem_bind=KIND", ALL,
        "Bind each task's memory to NUMA nodes: local, rank, map_mem or mask_mem, with prefer or verbose", |o, v| {
        (o.bindings.memory, o.bindings.memory_is_preference) = memory_binding(&o.pass_on("SLURM_MEM_BIND", v.text()))?;
        Ok(())
    }).env("*_MEM_BIND"),
    works("--oom-kill-step[=0|1]", ALL, "End a step when any of its processes runs out of memory",
        |o, v| set(&mut o.request.ends_on_oom, yes_or_no(&v.or("1"))?)).env("SLURM_OOM_KILL_STEP"),
    works("--sockets-per-node=N", ALL, "Use nodes with at least this many sockets",
        |o, v| set(&mut o.request.shape.sockets, count(&v.text())?)),
    works("--cores-per-socket=N", ALL, "Use nodes with at least this many cores in each socket",
        |o, v| set(&mut o.request.shape.cores_per_socket, count(&v.text())?)),
    works("-B --extra-node-info=S:C:T", ALL, "Those two and --threads-per-core at once", |o, v| {
        let shape = &mut o.request.shape;
        [shape.sockets, shape.cores_per_socket, shape.threads_per_core] = node_layout(&v.text())?;
        Ok(())
    }),
    works("--threads-per-core=N", ALL, "Use only so many threads of each core",
        |o, v| set(&mut o.request.shape.threads_per_core, count(&v.text())?)).env("*_THREADS_PER_CORE"),
    works("--hint=HINT", ALL, "Use one thread of each core, unless the hint is multithread", |o, v| {
        set(&mut o.request.shape.threads_per_core,
        one_of(&v.text(), &[("nomultithread", Some(1)), ("compute_bound", Some(1)), ("memory_bound", Some(1)),
        ("multithread", None)])?)
    }).env("+SLURM_HINT SBATCH_HINT SALLOC_HINT"),
    works("--ntasks-per-core=N", ALL, "The most of the job's tasks on each core",
        |o, v| set(&mut o.tasks_per_core, count(&v.text())?)).env("SLURM_NTASKS_PER_CORE"),
    works("--ntasks-per-socket=N", ALL, "Take so many tasks for each socket at most, from the sockets in turn",
        |o, v| set(&mut o.request.shape.tasks_per_socket, count(&v.text())?)).env("SLURM_NTASKS_PER_SOCKET"),
    works("--tmp=SIZE", ALL, "Use nodes whose /tmp is at least this large",
        |o, v| set(&mut o.request.shape.disk_mb, megabytes(&v.text())?)),
    works("-L --licenses=NAMES", ALL, "Wait for these licences, such as matlab:2",
        |o, v| set(&mut o.request.shape.licences, licences(&v.text())?)).phrase("Invalid license specification"),
    works("--exclusive[=user]", ALL, "Take whole nodes; for a step inside a job, the same as --exact", |o, v| {
        set(&mut o.request.shape.exclusive,
        one_of(&v.or("exclusive"),
        &[("exclusive", true), ("user", true), ("mcs", true), ("topo", true), ("1", true), ("0", false)])?)
    }).env("*_EXCLUSIVE"),
    works("-s --oversubscribe", ALL, "Share nodes where a partition gives whole ones; CPUs are never shared",
        |o, _| set(&mut o.request.shape.exclusive, false)),
    works("-O --overcommit", ALL, "Let tasks share CPUs",
        |o, _| set(&mut o.request.shape.overcommit, true)).env("*_OVERCOMMIT"),
    works("-w --nodelist=HOSTS", ALL, "Include these nodes, or those in this file; of more than are needed, use some",
        |o, v| set(&mut o.request.shape.required_nodes, o.context.hosts(&v.text())?)).phrase("Invalid node name specified"),
    works("-F --nodefile=FILE", ALL, "Include the nodes in this file",
        |o, v| set(&mut o.request.shape.required_nodes, o.context.hosts_in_file(&v.text())?)),
    works("-x --exclude=HOSTS", ALL, "Keep off these nodes, or those in this file",
        |o, v| set(&mut o.request.shape.excluded_nodes, o.context.hosts(&v.text())?)).phrase("Invalid node name specified"),
    works("-C --constraint=FEATURES", ALL, "Use nodes with these features, such as a&b, a|b, [a|b] or [a*2&b*1]",
        |o, v| set(&mut o.request.shape.constraint, constraint(&v.text())?))
        .env("*_CONSTRAINT").phrase("Invalid feature specification"),
    works("-m --distribution=LAYOUT", ALL, 
        "Deal ranks to nodes by block, cyclic, plane=N or arbitrary; after a colon, to sockets by block, cyclic or fcyclic",
        |o, v| set(&mut o.distribution, layout(&v.text(), o.context.variable("SLURM_DIST_PLANESIZE"))?)).env("SBATCH_DISTRIBUTION SLURM_DISTRIBUTION"),

    // When it runs.
    works("-H --hold", ALL, "Wait until `scontrol release`", |o, _| set(&mut o.request.hold, true)),
    works("-b --begin=TIME", ALL, "Start no earlier than this, such as 16:00 or now+2hours",
        |o, v| set(&mut o.request.begin, o.context.date(&v.text(), Looking::Ahead)?)),
    works("--deadline=TIME", ALL, "Drop the job once it could not end by this time",
        |o, v| set(&mut o.request.deadline, o.context.date(&v.text(), Looking::Ahead)?)),
    works("-d --dependency=CONDITIONS", ALL, "Wait for other jobs, such as afterok:12 or singleton",
        |o, v| set(&mut o.request.dependency, dependency::parse(&v.text())?))
        .env("SLURM_DEPENDENCY").phrase("Job dependency problem"),
    works("--kill-on-invalid-dep=yes|no", SBATCH, "Cancel the job if its dependency can never be met",
        |o, v| set(&mut o.request.cancel_if_hopeless, yes_or_no(&v.text())?)),
    works("--nice[=N]", ALL, "Let other jobs go first (100 if no number is given)",
        |o, v| set(&mut o.request.nice, number::<i32>(&v.or("100"))?)),
    works("--priority=N|TOP", ALL, "As an operator, set the job's priority outright",
        |o, v| set(&mut o.request.priority, priority(&v.text())?)),
    works("-I --immediate[=SECONDS]", WAITERS, "Give up if there is no room within this time",
        |o, v| set(&mut o.immediate, number::<u64>(&v.or("0"))?)).env("*_IMMEDIATE"),
    works("--requeue", SBATCH, "Run again after a node fails, as is the default",
        |o, _| set(&mut o.no_requeue, false)).env("SBATCH_REQUEUE"),
    works("-k --no-kill[=off]", ALL, "Go on without a node that fails, unless the script is there",
        |o, v| set(&mut o.request.outlives_nodes, !v.text().eq_ignore_ascii_case("off") && yes_or_no(&v.or("1"))?)).env("*_NO_KILL"),
    works("--no-requeue", SBATCH, "Never run again", |o, _| set(&mut o.no_requeue, true)).env("SBATCH_NO_REQUEUE"),
    works("--signal=[B:]SIGNAL[@SECONDS]", ALL, "Signal the steps, or with B: the script, before the time limit",
        |o, v| set(&mut o.request.warning, warning(&v.text())?)).env("*_SIGNAL"),
    works("--mail-type=EVENTS", ALL, "Send mail at BEGIN, END, FAIL, REQUEUE, TIME_LIMIT_80, ALL and so on", |o, v| {
        let (when, each_task) = mail_types(&v.text())?;
        if when.is_empty() && !each_task { o.mail().when.clear() }
        o.mail().when.extend(when);
        o.mail().each_task |= each_task;
        Ok(())
    }),
    works("--mail-user=ADDRESS", ALL, "Send that mail here", |o, v| set(&mut o.mail().to, optional(&v.text()))),

    // What it runs in.
    works("-D --chdir=DIR", ALL, "Run in this directory",
        |o, v| set(&mut o.chdir, v.bytes())).env("SLURM_WORKING_DIR SLURM_REMOTE_CWD"),
    works("-i --input=FILE", RUNNERS, "Read input from this file; for srun also all, none or a rank",
        |o, v| set(&mut o.request.input, v.bytes())).env("SBATCH_INPUT SLURM_STDINMODE"),
    works("-o --output=FILE", RUNNERS, "Write output to this file, with %j, %x, %A, %a, %t and so on filled in",
        |o, v| set(&mut o.request.output, v.bytes())).env("SBATCH_OUTPUT SLURM_STDOUTMODE"),
    works("-e --error=FILE", RUNNERS, "Write errors to this file",
        |o, v| set(&mut o.request.error, v.bytes())).env("SBATCH_ERROR SLURM_STDERRMODE"),
    works("--open-mode=append|truncate", RUNNERS, "Keep or empty those files", |o, v| {
        set(&mut o.request.append,
        one_of(&v.text(), &[("append", true), ("a", true), ("truncate", false), ("t", false)])?)
    }).env("*_OPEN_MODE"),
    works("--export=VARIABLES", RUNNERS, "Pass on ALL, NONE, NIL, or the named variables, such as ALL,A=1",
        |o, v| set(&mut o.export, Export::parse(v.bytes())?)).env("SBATCH_EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV"),
    works("--export-file=FILE", SBATCH, "Take the variables from this file or descriptor, with a zero byte after each",
        |o, v| set(&mut o.export_file, v.bytes())),
    works("--get-user-env[=MODE]", SBATCH, "Start from the variables of a fresh login on the node",
        |o, _| set(&mut o.login_environment, true)).env("SBATCH_GET_USER_ENV"),
    works("--propagate[=LIMITS]", RUNNERS, "Pass on only these resource limits, or ALL or NONE", |o, v| {
        let known = ["ALL", "NONE", "AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS",
        "STACK"].map(|name| (name, name.to_owned()));
        set(&mut o.propagate, list_of(&v.or("ALL"), |name| one_of(name, &known))?)
    }),

    works("--x11[=all|first|last|batch]", WAITERS, "Show the tasks' windows on this display, from any node", |o, v| {
        one_of(&o.pass_on("SLURM_X11", v.or("all")), &[("all", ()), ("first", ()), ("last", ()), ("batch", ())])?;
        set(&mut o.x11, true)
    }).env("SLURM_X11"),

    // Hints that only tune.
    works("--cpu-freq=FREQUENCY", ALL, "Only warns: Muster does not change CPUs' frequencies", |o, v| {
        o.pass_on("SLURM_CPU_FREQ_REQ", v.text());
        o.pass_over("cpu-freq", "Muster does not change CPUs' frequencies")
    }).env("SLURM_CPU_FREQ_REQ"),
    works("--gpu-freq=FREQUENCY", ALL, "Only warns: Muster does not change GPUs' frequencies", |o, v| {
        o.pass_on("SLURM_GPU_FREQ", v.text());
        o.pass_over("gpu-freq", "Muster does not change GPUs' frequencies")
    }).env("*_GPU_FREQ"),
    works("--profile=KINDS", ALL, "Only warns: Muster writes no profiles",
        |o, v| match o.pass_on("SLURM_PROFILE", v.text()).to_lowercase().as_str() {
        "none" | "" => Ok(()),
        _ => o.pass_over("profile", "Muster writes no profiles; `muster report` shows what a job used over time"),
    }).env("*_PROFILE"),
    works("--accel-bind=KINDS", SRUN, "g is --gpu-bind=closest; n only warns", |o, v| {
        if v.text().contains('g') {
            o.bind_gpus(if v.text().contains('v') { "verbose,closest" } else { "closest" })?;
        }
        if v.text().contains(['n', 'm']) {
            o.pass_over("accel-bind", "Muster binds tasks only to GPUs")?;
        }
        Ok(())
    }).env("SLURM_ACCEL_BIND"),

    // How the command behaves.
    works("--parsable", SBATCH, "Print only the job's id", |o, _| set(&mut o.parsable, true)),
    works("-W --wait", SBATCH, "Return when the job has ended, with its exit status",
        |o, _| set(&mut o.wait, true)).env("SBATCH_WAIT"),
    works("--test-only", RUNNERS, "Check the request and say when it could start, without queuing it",
        |o, _| set(&mut o.test_only, true)),
    works("--ignore-pbs", SBATCH, "Do not read #PBS and #BSUB lines",
        |o, _| set(&mut o.ignore_pbs, true)).env("SBATCH_IGNORE_PBS"),
    works("-Q --quiet", ALL, "Print only errors", |o, _| set(&mut o.quiet, true)),
    works("-v --verbose", ALL, "Say what was asked for and what was given",
        |o, _| set(&mut o.verbose, true)).env("*_DEBUG"),
    works("--no-shell", SALLOC, "Return at once, and leave the allocation for `srun --jobid`",
        |o, _| set(&mut o.no_shell, true)),
    works("--bell", SALLOC, "Ring the terminal's bell when the nodes are granted",
        |o, _| set(&mut o.bell, true)).env("SALLOC_BELL"),
    works("--no-bell", SALLOC, "Do not ring it", |o, _| set(&mut o.bell, false)).env("SALLOC_NO_BELL"),
    works("-K --kill-command[=SIGNAL]", SALLOC, "Signal the program if the allocation is taken away",
        |o, v| set(&mut o.kill_command, signal(&v.or("TERM"))?)).env("SALLOC_KILL_CMD"),
    help("-h --help --usage", ALL),
    version(ALL),

    // Steps.
    works("--jobid=JOB", SRUN, "Run inside this job",
        |o, v| set(&mut o.job, ids::parse(&v.text())?.pop().map(|named| named.job))).env("SLURM_JOBID SLURM_JOB_ID"),
    works("--het-group --pack-group=INDEXES", SRUN, "Run in these components of a heterogeneous job",
        |o, v| set(&mut o.components, array(&v.text())?.0)),
    works("--exact", SRUN, "Take only the CPUs that the tasks need, so that other steps can run",
        |o, _| set(&mut o.exact, true)).env("SLURM_EXACT"),
    works("--overlap", SRUN, "Share CPUs with other steps", |o, _| set(&mut o.overlap, true)).env("SLURM_OVERLAP"),
    works("-r --relative=N", SRUN, "Pass over the job's first N nodes",
        |o, v| set(&mut o.relative, number::<u32>(&v.text())?)),
    works("--external-launcher", SRUN, "Start another launcher's daemons, with all of the job's CPUs and no PMI",
        |o, _| set(&mut o.external_launcher, true)),
    works("--mpi=pmix|pmi2|none|list", SRUN, "Offer only this to MPI; by default both pmix and pmi2 are offered",
        |o, v| match v.text().as_str() {
        "list" => set(&mut o.list_mpi, true),
        kind => set(&mut o.mpi,
        one_of(kind.split("_v").next().unwrap_or(kind),
        &[("pmix", (false, true)), ("pmi2", (true, false)), ("none", (false, false))])?),
    }).env("SLURM_MPI_TYPE").phrase("Invalid MPI type"),
    works("--cpu-bind --cpu_bind=KIND", SRUN,
        "Bind each task to none, threads, cores, ldoms or sockets, or by a map or masks; verbose reports it",
        |o, v| set(&mut o.bindings.cpus, cpu_binding(&v.text())?)).env("SLURM_CPU_BIND"),
    works("--bcast[=PATH]", SRUN, "Copy the program to this path on each node, and run the copy",
        |o, v| set(&mut o.broadcast_to, v.bytes())).env("SLURM_BCAST"),
    works("--send-libs[=yes|no]", SRUN, "With --bcast, only warns: the program's libraries are not copied",
        |o, v| set(&mut o.sends_libraries, yes_or_no(&v.or("yes"))?)).env("SLURM_SEND_LIBS"),
    works("--multi-prog", SRUN, "The program is a file that gives each rank its own",
        |o, _| set(&mut o.multi_prog, true)),
    works("-l --label", SRUN, "Put the rank before each line", |o, _| set(&mut o.label, true)).env("SLURM_LABELIO"),
    works("-u --unbuffered", SRUN, "Pass on output at once, even half a line",
        |o, _| set(&mut o.unbuffered, true)).env("SLURM_UNBUFFEREDIO"),
    works("--pty", SRUN, "Give the first task a terminal", |o, _| set(&mut o.pty, true)),
    works("-E --preserve-env", SRUN, "Leave SLURM_NNODES and SLURM_NTASKS as the job's",
        |o, _| set(&mut o.preserve_env, true)),
    works("-K --kill-on-bad-exit[=0|1]", SRUN, "End the step when a task fails",
        |o, v| set(&mut o.kill_on_bad_exit, yes_or_no(&v.or("1"))?)).env("SLURM_KILL_BAD_EXIT"),
    works("-W --wait=SECONDS", SRUN, "End the step this long after its first task ends",
        |o, v| set(&mut o.wait_after_first, Some(number(&v.text())?).filter(|&seconds| seconds > 0))).env("SLURM_WAIT"),
    works("--quit-on-interrupt", SRUN, "End the step at the first Ctrl-C", |o, _| set(&mut o.quit_on_interrupt, true)),
    works("-X --disable-status", SRUN, "Pass Ctrl-C straight to the tasks",
        |o, _| set(&mut o.no_status, true)).env("SLURM_DISABLE_STATUS"),
    works("--prolog=PROGRAM", SRUN, "Run this here before the step",
        |o, v| set(&mut o.prolog, Some(v.bytes()).filter(|name| name != "none"))).env("SLURM_PROLOG"),
    works("--epilog=PROGRAM", SRUN, "Run this here after the step",
        |o, v| set(&mut o.epilog, Some(v.bytes()).filter(|name| name != "none"))).env("SLURM_EPILOG"),
    works("--task-prolog=PROGRAM", SRUN, "Run this before each task; it may print export, unset and print lines",
        |o, v| set(&mut o.task_prolog, v.bytes())).env("SLURM_TASK_PROLOG"),
    works("--task-epilog=PROGRAM", SRUN, "Run this after each task",
        |o, v| set(&mut o.task_epilog, v.bytes())).env("SLURM_TASK_EPILOG"),

    // Containers.
    works("--container=BUNDLE", ALL, "Run in this OCI bundle, through crun", |o, v| {
        o.pass_on("SLURM_CONTAINER", v.text());
        set(&mut o.container().image, Image::Bundle(v.bytes()))
    }).env("*_CONTAINER SRUN_CONTAINER"),
    works("--container-image=IMAGE", RUNNERS, "Run in this image: [REGISTRY#]NAME[:TAG], a .sqsh or .sif file, or a directory",
        |o, v| set(&mut o.container().image, container::image(&v.bytes())?)).env("+PYXIS_CONTAINER_IMAGE"),
    works("--container-mounts=MOUNTS", RUNNERS, "What the container sees of the node: SOURCE[:TARGET[:ro]], with commas",
        |o, v| container::mounts(&v.bytes()).map(|mounts| o.container().mounts.extend(mounts)))
        .env("+PYXIS_CONTAINER_MOUNTS"),
    works("--container-workdir=DIR", RUNNERS, "The working directory in the container",
        |o, v| set(&mut o.container().work_dir, v.bytes())).env("+PYXIS_CONTAINER_WORKDIR"),
    works("--container-name=NAME", RUNNERS, "Keep the container for the job's later steps, or use one that was kept",
        |o, v| set(&mut o.container().name, container::name(&v.text())?)).env("+PYXIS_CONTAINER_NAME"),
    works("--container-env=NAMES", RUNNERS, "Variables whose values in the job win over those in the image", |o, v| {
        o.container().kept_variables.extend(list(&v.text()));
        Ok(())
    }).env("+PYXIS_CONTAINER_ENV"),
    works("--container-save=FILE", RUNNERS, "When the tasks have ended, save the container as a squashfs image",
        |o, v| set(&mut o.container().save_to, v.bytes())).env("+PYXIS_CONTAINER_SAVE"),
    works("--container-mount-home", RUNNERS, "Mount the home directory", |o, _| set(&mut o.container().mounts_home, true)),
    works("--no-container-mount-home", RUNNERS, "Leave the home directory out, as usual", |o, _| set(&mut o.container().mounts_home, false)),
    works("--container-remap-root", RUNNERS, "Seem to be root in the container, with no more rights",
        |o, _| set(&mut o.container().remaps_root, true)),
    works("--no-container-remap-root", RUNNERS, "Be oneself there, as usual", |o, _| set(&mut o.container().remaps_root, false)),
    works("--container-entrypoint", RUNNERS, "Start the program through the image's entry point",
        |o, _| set(&mut o.container().runs_entrypoint, true)),
    works("--no-container-entrypoint", RUNNERS, "Start it directly, as usual",
        |o, _| set(&mut o.container().runs_entrypoint, false)),
    works("--container-writable", RUNNERS, "Let the tasks change their copy of the image",
        |o, _| set(&mut o.container().writable, true)),
    works("--container-readonly", RUNNERS, "Let them change nothing", |o, _| set(&mut o.container().writable, false)),

    // Muster's own, which go on #MUSTER lines.
    works("--restart-if-hung=TIME", SBATCH, "Start the job again if its logs do not change for this time; not in Slurm",
        |o, v| set(&mut o.hang_watch().seconds, crate::values::seconds(&v.text())?)),
    works("--retry-mem=SIZE", SBATCH, "If memory runs out, try again with twice as much, up to this; not in Slurm",
        |o, v| set(&mut o.retry().max_memory_mb, Some(megabytes(&v.text())?))),
    works("--retry-time=TIME", SBATCH, "If time runs out, try again with twice as much, up to this; not in Slurm",
        |o, v| set(&mut o.retry().max_time, Some(muster_model::WrittenTime(time_limit(&v.text())?)))),
    works("--no-retry", SBATCH, "Do not try again, whatever the site's default; not in Slurm",
        |o, _| set(o.retry(), muster_model::Retry::default())),
    works("--progress=PATTERN", SBATCH, "A file or directory whose change counts as progress too; not in Slurm", |o, v| {
        o.hang_watch().paths.push(v.bytes());
        Ok(())
    }),

    no_effect("--acctg-freq=INTERVALS", ALL, "Totals are the kernel's own, and samples space themselves out")
        .env("*_ACCTG_FREQ"),
    no_effect("--wait-all-nodes=0|1", &[Sbatch, Salloc],
        "A job starts only when all its nodes are up").env("*_WAIT_ALL_NODES"),
    no_effect("--delay-boot=MINUTES", ALL, NO_REBOOTS).env("*_DELAY_BOOT"),
    no_effect("--mcs-label=LABEL", ALL, "Nodes are not set apart by security label"),
    no_effect("--msg-timeout=SECONDS", SRUN, "srun waits out a daemon's absence by itself"),
    no_effect("-T --threads=N", SRUN, "srun does not need a thread for each node").env("SLURM_THREADS"),
    no_effect("--slurmd-debug=LEVEL", SRUN, "Supervisors have no debugging output; what goes wrong is always shown"),
    no_effect("--compress[=KIND]", SRUN, "The program goes to the nodes as one stream").env("SLURM_COMPRESS"),
    no_effect("--bcast-exclude=PATHS", SRUN, "It applies only to libraries, which are not copied").env("SLURM_BCAST_EXCLUDE"),
    no_effect("--get-user-env[=MODE]", SALLOC, "salloc's program runs here, in the user's own environment"),
    no_effect("--stepmgr", &[Sbatch, Salloc], "The server handles steps without help from the nodes"),

    refused("-S --core-spec=N", ALL, NO_SPARE_CORES).env("*_CORE_SPEC"),
    refused("--thread-spec=N", ALL, NO_SPARE_CORES).env("*_THREAD_SPEC"),
    refused("--batch=FEATURES", SBATCH, "The script always runs on the job's first node; use --constraint")
        .env("SBATCH_BATCH"),
    
    refused("--segment=N", ALL, NO_SWITCHES),
    refused("--consolidate-segments", ALL, NO_SWITCHES),
    refused("--spread-segments", ALL, NO_SWITCHES),
    refused("--wait-for-children", SRUN, "A step ends with its tasks; have each wait for its own children"),
    refused("--power=FLAGS", ALL, "Muster does not cap power").env("*_POWER"),
    refused("--reboot", ALL, NO_REBOOTS),
    refused("--network=KIND", ALL, "Muster does not configure the network").env("*_NETWORK"),
    refused("--resv-ports[=N]", ALL, "Muster reserves no ports; MPI does not need them").env("SLURM_RESV_PORTS"),
    refused("--bb=SPECIFICATION", ALL, NO_BURST_BUFFERS).env("SALLOC_BURST_BUFFER SLURM_BURST_BUFFER"),
    refused("--bbf=FILE", ALL, NO_BURST_BUFFERS),
    refused("--container-id=ID", ALL, NO_CONTAINER_NAMES),
    refused("--container-type=TYPE", ALL, NO_CONTAINER_NAMES),
    refused("--cluster-constraint=FEATURES", ALL, "Muster does not federate clusters"),
    refused("--resources=RESOURCES", ALL, "Muster has no hierarchical resources"),
    refused("-Z --no-allocate", SRUN, "Tasks run only inside a job"),
];
