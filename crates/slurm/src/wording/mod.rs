//! Puts the server's refusals, and the reasons for a job's end, into words.
//!
//! The first line is Slurm's own phrase, which people search for and programs match. The lines after it give the
//! cause, the numbers and the next step.

pub mod budgets;
mod rules;

use muster_model::{
    Exit, FilterNotes, GpusPer, Job, JobRequest, JobState, Lapse, Memory, Refusal, Step, StepId, StepNode,
    StepUnsatisfiable, StopReason, Timestamp, Unsatisfiable,
};
use nix::sys::signal::Signal;

pub use self::rules::stuck;
use crate::job_desc;
use crate::values::{dates, states};

const BAD_ACCOUNT: &str = "Invalid account or account/partition combination specified";

/// An amount of memory, as an option would give it.
fn size(megabytes: u64) -> String {
    if megabytes >= 4096 {
        format!("{}G", megabytes / 1024)
    } else {
        format!("{megabytes}M")
    }
}

pub fn refusal(refusal: &Refusal) -> String {
    const OVER_POLICY: &str = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";
    let (phrase, explanation) = match refusal {
        Refusal::UnknownJob(_) => ("Invalid job id specified", String::new()),
        Refusal::UnknownStep(job, step) => (
            "Invalid job id specified",
            format!("Job {job} has no running step {step}; squeue --steps lists them."),
        ),
        Refusal::UnknownNode(name) => (
            "Invalid node name specified",
            format!("There is no node {name}; sinfo -N lists them."),
        ),
        Refusal::UnknownPartition { name, known } => (
            "Invalid partition name specified",
            format!(
                "There is no partition {name}. Use --partition with one of: {}.",
                known.join(", ")
            ),
        ),
        Refusal::UnknownFeature { name, known } if known.is_empty() => (
            "Invalid feature specification",
            format!("No node has the feature {name}, or any other; drop --constraint."),
        ),
        Refusal::UnknownFeature { name, known } => (
            "Invalid feature specification",
            format!(
                "No node has the feature {name}. Use --constraint with: {}.",
                known.join(", ")
            ),
        ),
        Refusal::UnknownResource { name, known } => (
            "Invalid generic resource (gres) specification",
            format!(
                "No node has a resource called {name}. Use --gres with: {}.",
                [&["gpu".into()], &known[..]].concat().join(", ")
            ),
        ),
        Refusal::NotTheirAccount { theirs, .. } if theirs.is_empty() => (
            BAD_ACCOUNT,
            "You are in no account; an administrator adds you with sacctmgr add user.".into(),
        ),
        Refusal::NotTheirAccount { asked, theirs } => (
            BAD_ACCOUNT,
            format!(
                "You are not in the account {asked}. Use --account with one of: {}.",
                theirs.join(", ")
            ),
        ),
        Refusal::NotTheirQos { asked, theirs } => (
            "Invalid qos specification",
            format!(
                "The job cannot have the quality of service {asked}. Use --qos with one of: {}.",
                theirs.join(", ")
            ),
        ),
        Refusal::OverLimit(violation, held) => (OVER_POLICY, rules::violation(violation, *held)),
        Refusal::BatchOnly { partition, elsewhere } => (
            "Access/permission denied",
            format!(
                "Partition {partition} takes only batch jobs (batch_only). Submit this with sbatch{}.",
                or_partition(elsewhere)
            ),
        ),
        Refusal::UnknownReservation(name) => (
            "Requested reservation is invalid",
            format!("There is no reservation {name}; scontrol show reservations lists them."),
        ),
        Refusal::NotTheirReservation { name, users, accounts } => {
            let lists = [("users", users), ("accounts", accounts)]
                .into_iter()
                .filter(|(_, names)| !names.is_empty());
            let lists: Vec<_> = lists
                .map(|(what, names)| format!("the {what} {}", names.join(", ")))
                .collect();
            (
                "Access denied to requested reservation",
                format!("Reservation {name} is for {}.", lists.join(", in ")),
            )
        }
        Refusal::ReservationInUse(job) => (
            "Requested reservation is in use",
            format!("Job {job} has it; cancel that first."),
        ),
        Refusal::NodesBusy(job) => (
            "Requested nodes are busy",
            format!("Job {job} may still be running there then. Start later, or add Flags=IGNORE_JOBS."),
        ),
        Refusal::NodesReserved(name) => (
            "Requested reservation overlaps with another reservation",
            format!("Reservation {name} has those nodes then. Choose others, or add Flags=OVERLAP."),
        ),
        Refusal::InUse { what, job } => (
            "Job(s) active, cancel job(s) before remove",
            format!("Job {job} still uses {what}, so nothing was changed."),
        ),
        Refusal::Licences { name, asked, total } => (
            "Invalid license specification",
            format!(
                "The job needs {asked} of the licence {name}, and the cluster has {total}; scontrol show licenses \
                 lists them."
            ),
        ),
        Refusal::NoDefaultPartition { known } => (
            "No partition specified or system default partition",
            format!("Use --partition with one of: {}.", known.join(", ")),
        ),
        Refusal::PartitionClosed(name) => (
            "Required partition not available (inactive or drain)",
            format!("Partition {name} takes no new jobs just now; sinfo lists the others."),
        ),
        Refusal::NotOwner { job, owner } => ("Access/permission denied", format!("Job {job} belongs to {owner}.")),
        Refusal::NeedsRole(role, what) => ("Access/permission denied", rules::who_can(*role, what)),
        Refusal::WrongState { job, state } => {
            let phrase = match state {
                JobState::Pending => "Job is pending execution",
                JobState::Running | JobState::Suspended => "Job is no longer pending execution",
                _ => "Job/step already completing or completed",
            };
            (phrase, format!("Job {job} is {}.", states::names(*state).0))
        }
        Refusal::NotRequeueable(job) => (
            "Requested operation is presently disabled",
            format!("Job {job} has no script, or was submitted with --no-requeue."),
        ),
        Refusal::NoScript(job) => (
            "Job is not a batch job",
            format!("Job {job} was made by srun or salloc, and has no script."),
        ),
        Refusal::TooLong {
            asked,
            partition,
            max,
            longer,
        } => (
            "Requested time limit is invalid (missing or exceeds some limit)",
            format!(
                "--time={asked} is over the {max} that partition {partition} allows.\nUse --time={max}{}.",
                or_partition(longer)
            ),
        ),
        Refusal::Unsatisfiable {
            partition,
            unsatisfiable,
            elsewhere,
        } => {
            let (phrase, cause, fix) = explain_unsatisfiable(partition, unsatisfiable);
            (phrase, format!("{cause}.\n{fix}{}.", or_partition(elsewhere)))
        }
        Refusal::StepUnsatisfiable(unsatisfiable) => explain_step_unsatisfiable(unsatisfiable),
        Refusal::ArrayTooLarge { last, max_size } => (
            "Invalid job array specification",
            format!(
                "--array goes up to {last}, but the highest index allowed is {}.",
                max_size.saturating_sub(1)
            ),
        ),
        Refusal::BadDependency { on, circular: true } => (
            "Circular job dependency",
            format!("Job {on} is this job, or waits for it."),
        ),
        Refusal::BadDependency { on, circular: false } => (
            "Job dependency problem",
            format!("--dependency names {on}, and there is no such job or array."),
        ),
        Refusal::Deadline => (
            "Requested time limit is invalid (missing or exceeds some limit)",
            "With its time limit the job cannot end by its --deadline; lower --time.".into(),
        ),
        Refusal::TooManyJobs(most) => (
            OVER_POLICY,
            format!(
                "One user may have {most} jobs at once (max_jobs_per_user). An array counts as one; use --array, or wait."
            ),
        ),
        Refusal::Barred {
            partition,
            barrier,
            elsewhere,
        } => {
            let (phrase, cause) = rules::barrier(partition, barrier);
            let way_on = match &elsewhere[..] {
                [] => "Ask an administrator.".into(),
                names => format!("Use --partition with one of: {}.", names.join(", ")),
            };
            (phrase, format!("{cause} {way_on}"))
        }
        Refusal::TooFewNodes { partition, least } => (
            "Node count specification invalid",
            format!(
                "Partition {partition} is for jobs of at least {least} nodes. Use --nodes={least}, or another partition."
            ),
        ),
        Refusal::BadToken(why) => (
            "Protocol authentication error",
            format!("The token is refused, since {why}."),
        ),
        Refusal::PartitionInUse(job) => (
            "Partition is in use",
            format!("Job {job} is in it, so nothing was changed."),
        ),
        Refusal::NeedsReservation(qos) => (
            "Invalid qos specification",
            format!("The qos {qos} is only for jobs in a reservation. Add --reservation, or use another --qos."),
        ),
        Refusal::Filtered { code, messages } if messages.is_empty() => (
            job_desc::phrase(*code),
            "The site's job filter has refused it, and gives no reason. Ask an administrator.".into(),
        ),
        Refusal::Filtered { code, messages } => (job_desc::phrase(*code), messages.join("\n")),
        Refusal::Invalid(why) | Refusal::Unavailable(why) => (why.as_str(), String::new()),
    };
    format!("{phrase}\n{explanation}")
        .trim_end()
        .lines()
        .map(crate::printable)
        .collect::<Vec<_>>()
        .join("\n")
}

fn or_partition(others: &[String]) -> String {
    others.first().map_or(String::new(), |other| {
        format!(", or use --partition={other}, where it fits as it is")
    })
}

/// The phrase, the cause and the fix.
fn explain_unsatisfiable(partition: &str, unsatisfiable: &Unsatisfiable) -> (&'static str, String, String) {
    let (cause, fix) = match unsatisfiable {
        Unsatisfiable::NoNodes => (
            format!("Partition {partition} has no nodes yet"),
            "Start `muster agent` on a host".into(),
        ),
        Unsatisfiable::NodeOutside(node) => {
            return (
                "Requested nodes not in this partition",
                format!("{node} is not in partition {partition}"),
                "Name another in --nodelist".into(),
            );
        }
        Unsatisfiable::NodeExcluded(node) => (
            format!("{node} is in both --nodelist and --exclude"),
            "Take it out of one".into(),
        ),
        Unsatisfiable::NodeLacksFeatures(node) => (
            format!("{node}, in --nodelist, does not pass --constraint"),
            "Drop one of the two".into(),
        ),
        Unsatisfiable::Nodes {
            asked,
            usable,
            narrowed,
        } => {
            let which = if *narrowed {
                " that pass --constraint, --nodelist and --exclude and are large enough"
            } else {
                ""
            };
            let fix = if *usable == 0 {
                "Loosen --constraint or --exclude".into()
            } else {
                format!("Use --nodes={usable}")
            };
            (
                format!("The job needs {asked} nodes, and partition {partition} has {usable}{which}"),
                fix,
            )
        }
        Unsatisfiable::NodeLimit { asked, max } => {
            return (
                "Node count specification invalid",
                format!("The job needs {asked} nodes, and may have at most {max} in partition {partition}"),
                format!("Fit it on {max}"),
            );
        }
        Unsatisfiable::CpusOnNode {
            tasks,
            cpus_per_task,
            largest,
        } => {
            let cpus = u64::from(*tasks) * u64::from(*cpus_per_task);
            let fix = match (largest / cpus_per_task.max(&1), largest / tasks.max(&1)) {
                (0, 0) => format!("Use --ntasks-per-node=1 --cpus-per-task={largest}"),
                (0, each) => format!("Use --cpus-per-task={each}"),
                (fewer, _) => format!("Use --ntasks-per-node={fewer}"),
            };
            (
                format!(
                    "Each node needs {tasks} x {cpus_per_task} = {cpus} CPUs (tasks x CPUs for each), but the largest \
                     in partition {partition} has {largest}"
                ),
                fix,
            )
        }
        Unsatisfiable::MemoryOnNode {
            asked_mb,
            cpus,
            largest_mb,
        } => {
            let (sum, fix) = match cpus.map(|cpus| u64::from(cpus.max(1))) {
                Some(cpus) => (
                    format!("{cpus} CPUs x {} MB = ", asked_mb / cpus),
                    format!("Use --mem-per-cpu={}", size(largest_mb / cpus)),
                ),
                None => (String::new(), format!("Use --mem={}", size(*largest_mb))),
            };
            (
                format!(
                    "Each node needs {sum}{asked_mb} MB, but the largest in partition {partition} has {largest_mb} MB"
                ),
                fix + ", or --mem=0 for all of a node's memory",
            )
        }
        Unsatisfiable::Tasks { asked, room, nodes } => (
            format!(
                "The job has {asked} tasks, but the {nodes} node(s) that it can have in partition {partition} hold \
                 {room} of that size"
            ),
            format!("Use --ntasks={room}, or --overcommit to let tasks share CPUs"),
        ),
        Unsatisfiable::Gpus { asked, most } => {
            let count = asked.gpus.count;
            let kind = asked
                .gpus
                .kind
                .as_ref()
                .map_or(String::new(), |kind| format!(" of type {kind}"));
            let (each, place) = match asked.per {
                GpusPer::Job => ("", "the nodes that it can have"),
                GpusPer::Node => (" on each node", "the best node"),
                GpusPer::Task => (" for each task", "the best node"),
            };
            let fix = if *most == 0 {
                "See sinfo -o '%P %G' for each partition's GPUs".into()
            } else {
                format!("Ask for at most {most}")
            };
            (
                format!(
                    "The job needs {count} GPU(s){kind}{each}, and in partition {partition} there are {most} on {place}"
                ),
                fix,
            )
        }
        Unsatisfiable::Disk { asked_mb, largest_mb } => (
            format!("--tmp is {asked_mb} MB, but the largest /tmp in partition {partition} has {largest_mb} MB"),
            format!("Use --tmp={}", size(*largest_mb)),
        ),
        Unsatisfiable::Resource { name, asked, most } => (
            format!("Each node needs {asked} of {name}, but the most on one in partition {partition} is {most}"),
            format!("Use --gres={name}:{most}"),
        ),
        Unsatisfiable::Sockets {
            sockets,
            cores_per_socket,
        } => (
            format!("No node in partition {partition} has {sockets} socket(s) of {cores_per_socket} core(s) or more"),
            "See sinfo -e -o '%P %z' for the nodes' layouts".into(),
        ),
        Unsatisfiable::MemoryPerCpu {
            asked_mb,
            cpus,
            most_mb,
        } => {
            let needed = asked_mb.div_ceil(*most_mb);
            let each = size(most_mb * u64::from(*cpus));
            return (
                "Memory specification can not be satisfied",
                format!(
                    "The job asks for {asked_mb} MB with {cpus} CPU(s) on a node, and partition {partition} allows {most_mb} MB for each CPU (max_memory_per_cpu_mb)"
                ),
                format!("Use --mem={each}, or take {needed} CPUs on each node with --mem-per-cpu={most_mb}M"),
            );
        }
        Unsatisfiable::Reservation(name) => (
            format!("The job does not fit on the nodes that reservation {name} has in partition {partition}"),
            "See scontrol show reservations for what it has".into(),
        ),
        Unsatisfiable::Features => (
            format!("Too few nodes in partition {partition} pass --constraint in the way that it asks"),
            "Loosen it, or ask for fewer nodes".into(),
        ),
        Unsatisfiable::Together => (
            "Each component fits, but they do not all fit at once".into(),
            "Make one smaller".into(),
        ),
    };
    ("Requested node configuration is not available", cause, fix)
}

fn explain_step_unsatisfiable(unsatisfiable: &StepUnsatisfiable) -> (&'static str, String) {
    match unsatisfiable {
        StepUnsatisfiable::NodeOutside(node) => (
            "Requested node configuration is not available",
            format!("{node} is not one of the job's nodes."),
        ),
        StepUnsatisfiable::Nodes { asked, usable } => (
            "Requested node configuration is not available",
            format!("The step needs {asked} nodes, and the job has {usable} that it can use."),
        ),
        StepUnsatisfiable::Cpus {
            tasks,
            cpus_per_task,
            room,
        } => (
            "More processors requested than permitted",
            format!(
                "The step has {tasks} tasks of {cpus_per_task} CPU(s), and its nodes have room for {room}.\n\
                 Ask for more in the job, or for less in the step."
            ),
        ),
        StepUnsatisfiable::Gpus { held } => (
            "Invalid generic resource (gres) specification",
            format!("The job has {held} GPU(s), which is too few of that type on the step's nodes."),
        ),
        StepUnsatisfiable::Memory { asked_mb, held_mb } => (
            "Memory specification can not be satisfied",
            format!("The step needs {asked_mb} MB on a node, and the job has {held_mb} MB there."),
        ),
    }
}

/// Follows "because".
pub fn cause(why: &StopReason) -> String {
    match why {
        StopReason::Cancelled { by } => format!("user {by} cancelled it"),
        StopReason::TimeLimit => "it reached its time limit".into(),
        StopReason::Requeued { by, .. } => format!("user {by} requeued it"),
        StopReason::NodeFailure { node } => format!("node {node} failed"),
        StopReason::Preempted { by, .. } => format!("job {by}, which outranks it, needed its room"),
        StopReason::Deadline => "it could no longer end by its deadline".into(),
        StopReason::HopelessDependency => "its dependency can never be met".into(),
        StopReason::Prolog { node } => format!("the prolog failed on {node}"),
        StopReason::JobEnded => "its job ended".into(),
        StopReason::Abandoned => "its srun or salloc has gone".into(),
        StopReason::BadExit { rank } => format!("task {rank} failed, under --kill-on-bad-exit"),
        StopReason::TaskFailure {
            exit: Exit::OutOfMemory,
            ..
        } => "it ran out of memory".into(),
        StopReason::TaskFailure { rank, exit } => format!("task {rank} failed with status {}", exit.status()),
    }
}

/// Follows "because", as [`cause`] does.
pub fn lapse(lapse: Lapse) -> String {
    match lapse {
        Lapse::Hung { seconds } => format!("it had shown no progress for {seconds} s, and so was taken to have hung"),
        Lapse::IdleGpus { seconds } => format!("it had left its GPUs idle for {seconds} s, which is the site's limit"),
    }
}

/// Why an attempt was stopped, if it was.
pub fn ending(job: &Job) -> Option<String> {
    job.lapse().map(lapse).or(job.stopped().map(cause))
}

/// The line in a log that says why its job or step was stopped.
pub fn stop_notice(
    job: &Job,
    step: StepId,
    node: &str,
    why: &StopReason,
    at: Timestamp,
    lapse: Option<Lapse>,
) -> String {
    let what = if step == StepId::Batch {
        format!("JOB {}", job.id)
    } else {
        format!("STEP {}.{step}", job.id)
    };
    let due = match why {
        StopReason::TimeLimit => " DUE TO TIME LIMIT",
        StopReason::Preempted { .. } => " DUE TO PREEMPTION",
        StopReason::Requeued { .. } => " DUE TO JOB REQUEUE",
        StopReason::NodeFailure { .. } => " DUE TO NODE FAILURE",
        StopReason::TaskFailure { .. } | StopReason::BadExit { .. } => " DUE TO TASK FAILURE",
        _ => "",
    };
    format!(
        "*** {what} ON {node} CANCELLED AT {}{due} *** because {}",
        dates::iso(at),
        lapse.map_or_else(|| cause(why), self::lapse)
    )
}

/// The line in a log that says that the kernel has killed some of a step's processes.
pub fn out_of_memory(job: &Job, step: &Step, part: &StepNode, kills: u64) -> String {
    let of_job = job
        .allocation_on(&part.node)
        .map_or(0, |allocation| allocation.memory_mb);
    let (whose, limit_mb) = if step.caps_memory {
        ("step", part.memory_mb)
    } else {
        ("job", of_job)
    };
    format!(
        "Detected {kills} oom_kill event{} in StepId={}.{}: it ran out of memory, and the kernel killed {}. The {whose} \
         may use {limit_mb} MB on {}; ask for more, such as with --mem={}.",
        if kills == 1 { "" } else { "s" },
        job.id,
        step.id,
        if kills == 1 {
            "a process".into()
        } else {
            format!("{kills} processes")
        },
        part.node,
        size(limit_mb * 2)
    )
}

/// Why a waiting job has not started.
pub fn obstacle(job: &Job) -> String {
    match &*states::reason(job, dates::now()) {
        "Resources" | "Priority" => format!(
            "Requested nodes are busy\nOther jobs have the room in partition {}; squeue lists them.",
            job.limits.partition
        ),
        reason => format!("Immediate execution impossible\nThe job would wait, with the reason {reason}."),
    }
}

/// Describes a request, for `--verbose`.
pub fn request(request: &JobRequest) -> String {
    let shape = &request.shape;
    let memory = match shape.memory {
        Some(Memory::PerNode(mb)) => format!("{mb} MB on each node"),
        Some(Memory::PerCpu(mb)) => format!("{mb} MB for each CPU"),
        Some(Memory::PerGpu(mb)) => format!("{mb} MB for each GPU"),
        Some(Memory::WholeNode) => "all of each node's memory".into(),
        None => "the default memory".into(),
    };
    let time = request
        .time_limit
        .map_or("the default time".into(), |limit| limit.to_string());
    let name = &request.name;
    let tasks = shape.least_tasks();
    let cpus = shape.task_cpus();
    let nodes = shape.least_nodes();
    format!("{name} asks for {tasks} task(s) x {cpus} CPU(s) on at least {nodes} node(s), with {memory}, for {time}")
}

/// What a shell would say of a task that failed.
pub fn death(exit: Exit) -> String {
    let signal = match exit {
        Exit::Code(code) => return format!("Exited with exit code {code}"),
        Exit::OutOfMemory => return "Out Of Memory".into(),
        Exit::Signal(signal) => signal,
    };
    match Signal::try_from(i32::from(signal)) {
        Ok(Signal::SIGKILL) => "Killed".into(),
        Ok(Signal::SIGTERM) => "Terminated".into(),
        Ok(Signal::SIGSEGV) => "Segmentation fault".into(),
        Ok(Signal::SIGABRT) => "Aborted".into(),
        Ok(Signal::SIGBUS) => "Bus error".into(),
        Ok(Signal::SIGFPE) => "Floating point exception".into(),
        Ok(Signal::SIGILL) => "Illegal instruction".into(),
        Ok(other) => format!("Killed by {other}"),
        Err(_) => format!("Killed by signal {signal}"),
    }
}

/// What the site's filter has changed in a job, and what it has said.
pub fn filter_notes(notes: &FilterNotes) -> Vec<String> {
    let changes = notes
        .changes
        .iter()
        .map(|[field, was, became]| format!("The site's filter changed {field} from {was} to {became}."));
    let messages = notes
        .messages
        .iter()
        .map(|message| format!("The site's filter said: {message}"));
    changes.chain(messages).map(|line| crate::printable(&line)).collect()
}
