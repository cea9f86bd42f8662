//! Turns options into what the server is asked for.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};
use muster_model::{
    ArrayRequest, Bindings, Bound, Container, CpuBinding, Distribution, Environment, GpuRequest, Gpus, GpusPer, Job,
    JobRequest, Memory, NodeAllocation, NodeCount, Shape, StepRequest, hostlist,
};

use crate::container;
use crate::environment::describes_a_job;
use crate::gpus::GpuOptions;
use crate::options::JobOptions;
use crate::values::{Layout, Parsed};

const ARBITRARY_HOSTS: &str = "SLURM_ARBITRARY_NODELIST";

/// A step inherits its job's request for GPUs only if that request is for each task.
fn gpus_per_task(job: &Job) -> Option<GpuRequest> {
    let gpus = job.request.shape.gpus.as_deref()?;
    (gpus.per == GpusPer::Task).then(|| gpus.clone())
}

fn not_followed((name, why): &(&str, &str)) -> String {
    format!("--{name} is not followed: {why}")
}

/// With a number of CPUs for each task and none of tasks, a step has as many as its nodes hold. None if that is no more
/// than one on each.
fn tasks_that_fit(job: &Job, nodes: u32, cpus_per_task: Option<u32>) -> Option<u32> {
    let each = cpus_per_task.filter(|_| job.request.shape.gpus_per(GpusPer::Task) == 0)?;
    let room = job
        .allocations()
        .iter()
        .take(nodes as usize)
        .map(|allocation| allocation.cpus.len() / each);
    Some(room.sum()).filter(|&tasks| tasks > nodes)
}

fn without_repeats(names: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    names.iter().filter(|&name| seen.insert(name)).cloned().collect()
}

/// Whether a command makes a job, or starts a step in one that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForJob {
    New,
    Running,
}

impl JobOptions {
    pub fn work_dir(&self) -> BString {
        let here = &self.context.work_dir;
        match &self.chdir {
            Some(dir) if dir.starts_with(b"/") => dir.clone(),
            Some(dir) => bstr::join("/", [here.trim_end_with(|c| c == '/'), dir]).into(),
            None => here.clone(),
        }
    }

    pub fn settled_container(&self) -> Parsed<Option<Box<Container>>> {
        let asked = self
            .request
            .container
            .as_deref()
            .filter(|&asked| *asked != Container::default());
        asked
            .map(|asked| container::settle(asked, &self.context.work_dir).map(Box::new))
            .transpose()
    }

    /// The node of each rank, if the user lists them.
    fn arbitrary_hosts(&self) -> Parsed<Option<Vec<String>>> {
        let shape = &self.request.shape;
        // A step that says where it is to run does not take its job's list.
        let has_own_shape = !shape.required_nodes.is_empty()
            || (shape.nodes.is_some() && self.was_typed("nodes"))
            || (shape.tasks_per_node.is_some() && self.was_typed("ntasks-per-node"));
        if !matches!(
            self.distribution,
            Some(Layout {
                nodes: Distribution::Arbitrary(_),
                ..
            })
        ) || (has_own_shape && !self.was_typed("distribution"))
        {
            return Ok(None);
        }
        let mut hosts = match (
            self.context.variable("SLURM_HOSTFILE"),
            self.context.variable(ARBITRARY_HOSTS),
        ) {
            _ if !shape.required_nodes.is_empty() => shape.required_nodes.clone(),
            (Some(path), _) => self.context.hosts_in_file(path)?,
            (_, of_job) => hostlist::expand(of_job.unwrap_or_default()).map_err(|error| error.to_string())?,
        };
        let tasks = shape
            .tasks
            .filter(|_| self.was_typed("ntasks"))
            .map_or(hosts.len().max(1), |tasks| tasks as usize);
        if hosts.len() < tasks {
            return Err(format!(
                "--distribution=arbitrary needs a node for each of {tasks} tasks in --nodelist or SLURM_HOSTFILE, \
                 and has {}",
                hosts.len()
            ));
        }
        hosts.truncate(tasks);
        Ok(Some(hosts))
    }

    /// The request for a new job, which is called `name` unless the options say otherwise.
    pub fn job_request(&self, name: &str, warnings: &mut Vec<String>) -> Parsed<JobRequest> {
        let mut request = self.request.clone();
        request.name = self.name.clone().unwrap_or_else(|| name.to_owned());
        request.work_dir = self.work_dir();
        request.container = self.settled_container()?;
        match &request.hang_watch {
            Some(watch) if watch.seconds == 0 => return Err("give --restart-if-hung a time, such as 30:00".into()),
            Some(_) if self.no_requeue => return Err("--restart-if-hung cannot go with --no-requeue; drop one".into()),
            _ => {}
        }
        self.check_retry()?;
        request.submit_dir = self.context.work_dir.clone();
        request.array = self
            .array
            .as_ref()
            .map(|(tasks, throttle)| ArrayRequest::over(tasks, *throttle));
        request.mail.take_if(|mail| mail.when.is_empty() && mail.to.is_none());
        if let Some(address) = request
            .mail
            .as_ref()
            .and_then(|mail| mail.to.as_ref())
            .filter(|to| !crate::mail::is_address(to))
        {
            warnings.push(format!(
                "--mail-user={address:?} is not a plain address, so no mail will be sent"
            ));
        }
        let shape = &mut request.shape;
        shape.required_nodes = without_repeats(&shape.required_nodes);
        if let Some(hosts) = self.arbitrary_hosts()? {
            shape.required_nodes = without_repeats(&hosts);
            let tasks_on = |node| hosts.iter().filter(|&host| host == node).count() as u32;
            shape.tasks_on_required = Some(shape.required_nodes.iter().map(tasks_on).collect());
            shape.tasks = Some(hosts.len() as u32);
            shape.nodes = Some(NodeCount::exactly(shape.required_nodes.len() as u32));
        }
        if let Some(nodes) = shape.nodes.as_mut().filter(|_| self.fewest_nodes) {
            nodes.max = nodes.min;
        }
        shape.threads_per_core = self.threads_per_core(shape.cpus_per_task);
        warnings.extend(self.caveats.iter().map(ToString::to_string));
        warnings.extend(self.unfollowed.iter().map(not_followed));
        shape.gpus = self
            .gpus
            .request(shape)?
            .filter(|wanted| wanted.gpus.count > 0)
            .map(Box::new);
        if shape.gpus.is_none() && (self.gpus.cpus_per_gpu.is_some() || matches!(shape.memory, Some(Memory::PerGpu(_))))
        {
            return Err("--cpus-per-gpu and --mem-per-gpu need GPUs; add --gpus or --gres".into());
        }
        reconcile(shape, warnings)?;
        Ok(request)
    }

    fn check_retry(&self) -> Parsed<()> {
        let Some(retry) = self.request.retry.as_deref().filter(|retry| !retry.is_off()) else {
            return Ok(());
        };
        if self.no_requeue {
            return Err("--retry-mem and --retry-time cannot go with --no-requeue; drop one".into());
        }
        if let Some((Memory::PerNode(asked), most)) = self.request.shape.memory.zip(retry.max_memory_mb)
            && most < asked
        {
            return Err(format!(
                "--retry-mem is {most} MB, below the {asked} MB of --mem; give the most that a retry may have"
            ));
        }
        match self.request.time_limit.zip(retry.max_time) {
            Some((asked, most)) if most.0 < asked => Err(format!(
                "--retry-time is {}, below the {asked} of --time; give the most that a retry may have",
                most.0
            )),
            _ => Ok(()),
        }
    }

    /// What was typed about GPUs stands alone, and what a step inherits counts only if nothing was.
    fn typed_gpus(&self) -> Option<GpuOptions> {
        let mut typed = self.gpus.clone();
        typed.per_job.take_if(|_| !self.was_typed("gpus"));
        typed.per_node.take_if(|_| !self.was_typed("gpus-per-node"));
        typed.per_task.take_if(|_| !self.was_typed("gpus-per-task"));
        typed
            .tasks_per_gpu
            .take_if(|_| typed.per_task.is_some() && !self.was_typed("ntasks-per-gpu"));
        let has_any = typed.counts().next().is_some();
        has_any.then_some(typed)
    }

    pub fn bindings(&self) -> Bindings {
        // Another launcher binds its own ranks, and its daemon must be able to reach all that they may have.
        if self.external_launcher {
            return Bindings {
                cpus: Bound {
                    to: CpuBinding::All,
                    reported: false,
                },
                ..Bindings::default()
            };
        }
        let Layout {
            sockets, cores_in_turn, ..
        } = self.distribution.clone().unwrap_or_default();
        let mut bindings = Bindings {
            sockets,
            cores_in_turn,
            ..self.bindings.clone()
        };
        if !self.binds_gpus {
            bindings.gpus.to = self.typed_gpus().as_ref().unwrap_or(&self.gpus).binding();
        }
        bindings
    }

    /// A limit on each core's tasks comes to one on its threads.
    fn threads_per_core(&self, cpus_per_task: Option<u32>) -> Option<u32> {
        self.request.shape.threads_per_core.or(self
            .tasks_per_core
            .map(|tasks| tasks.saturating_mul(cpus_per_task.unwrap_or(1))))
    }

    /// The request for a step in a job that was made for it.
    pub fn only_step_request(&self, name: &str, job: &Job) -> Parsed<StepRequest> {
        let nodes = job.allocations().len() as u32;
        let fitting = tasks_that_fit(job, nodes, job.request.shape.cpus_per_task).filter(|_| job.limits.exclusive);
        Ok(StepRequest {
            nodes: Some(NodeCount::exactly(nodes)),
            tasks: Some(job.asked_tasks().or(fitting).unwrap_or(nodes)),
            tasks_per_node: job.request.shape.tasks_per_node,
            cpus_per_task: job.request.shape.cpus_per_task,
            gpus: gpus_per_task(job),
            ..self.plain_step_request(self.name.as_deref().unwrap_or(name))?
        })
    }

    fn plain_step_request(&self, name: &str) -> Parsed<StepRequest> {
        let layout = self.distribution.clone().unwrap_or_default();
        Ok(StepRequest {
            name: name.to_owned(),
            distribution: match (self.arbitrary_hosts()?, layout.nodes) {
                (Some(hosts), _) => Distribution::Arbitrary(hosts),
                (None, Distribution::Arbitrary(_)) => Distribution::Block,
                (None, rule) => rule,
            },
            socket_order: layout.sockets,
            threads_per_core: self.threads_per_core(self.request.shape.cpus_per_task),
            tasks_per_socket: self.request.shape.tasks_per_socket,
            overcommit: self.request.shape.overcommit,
            outlives_nodes: self.request.outlives_nodes,
            ..StepRequest::default()
        })
    }

    /// For one of several components in a job that has only one: it takes no more nodes than its own tasks need.
    pub fn on_fewest_nodes(&self, job: &Job) -> Self {
        let mut options = self.clone();
        let shape = &mut options.request.shape;
        shape.tasks.take_if(|_| !self.was_typed("ntasks"));
        shape.nodes.take_if(|_| !self.was_typed("nodes"));
        shape.tasks_per_node.take_if(|_| !self.was_typed("ntasks-per-node"));
        let leanest = job
            .allocations()
            .iter()
            .map(|allocation| allocation.cpus.len())
            .min()
            .unwrap_or(1);
        let for_tasks = shape.tasks.unwrap_or(1).div_ceil((leanest / shape.task_cpus()).max(1));
        shape.nodes = shape
            .nodes
            .or(Some(NodeCount::exactly(shape.least_nodes().max(for_tasks))));
        shape.tasks = Some(shape.least_tasks());
        options.inherited.retain(|name| !["nodes", "ntasks"].contains(name));
        options
    }

    /// The request for a step in a job that already runs.
    ///
    /// What the user typed is a demand. What comes from the job, through its variables or its record, only fills the
    /// gaps, and gives way where it would contradict what was typed.
    pub fn step_request(&self, name: &str, job: &Job, warnings: &mut Vec<String>) -> Parsed<StepRequest> {
        let mut typed = self.request.shape.clone();
        let mut inherited = Shape::default();
        let typed_or_inherited = |name: &str, typed: &mut Option<u32>| typed.take_if(|_| !self.was_typed(name));
        inherited.tasks = typed_or_inherited("ntasks", &mut typed.tasks);
        inherited.tasks_per_node = typed_or_inherited("ntasks-per-node", &mut typed.tasks_per_node);
        inherited.cpus_per_task = typed_or_inherited("cpus-per-task", &mut typed.cpus_per_task);
        inherited.nodes = typed.nodes.take_if(|_| !self.was_typed("nodes"));
        // The variables may be absent, or be those of another job or component.
        if job.component.is_some()
            || self.context.variable("SLURM_JOB_ID") != Some(&job.id.to_string())
            || inherited.nodes.is_none()
        {
            inherited = Shape {
                tasks: job.asked_tasks(),
                nodes: None,
                ..job.request.shape.clone()
            };
        }
        warnings.extend(
            self.unfollowed
                .iter()
                .filter(|(name, _)| self.was_typed(name))
                .map(not_followed),
        );
        if let Some(&count) = typed
            .node_counts
            .iter()
            .rfind(|&&count| count as usize <= job.allocations().len())
        {
            typed.nodes = Some(NodeCount::exactly(count));
        }
        typed.required_nodes = without_repeats(&typed.required_nodes);
        let gpus = match self.typed_gpus() {
            Some(gpus) => gpus.request(&mut typed)?,
            None => gpus_per_task(job),
        };
        for (name, asked) in &typed.resources {
            let has_enough = |allocation: &NodeAllocation| {
                allocation
                    .resources
                    .iter()
                    .any(|(resource, held)| resource == name && held >= asked)
            };
            if !job.allocations().iter().any(has_enough) {
                return Err(format!(
                    "Invalid generic resource (gres) specification\nThe step needs {asked} of {name}, which is more than its job has."
                ));
            }
        }
        let plain = self.plain_step_request(
            self.name
                .as_deref()
                .filter(|_| self.was_typed("job-name"))
                .unwrap_or(name),
        )?;
        if !matches!(plain.distribution, Distribution::Arbitrary(_)) {
            reconcile(&mut typed, warnings)?;
        }

        if let Some(only) = &typed.only_nodes {
            typed
                .excluded_nodes
                .extend(job.nodes().map(str::to_owned).filter(|node| !only.contains(node)));
        }

        let job_nodes = inherited
            .nodes
            .map_or(job.allocations().len() as u32, |nodes| nodes.max);
        // Inside a job, the listed nodes are only some that the step must include.
        let listed = Some(typed.required_nodes.len() as u32).filter(|&count| count > 0 && inherited.nodes.is_none());
        let least = typed.least_nodes();
        let nodes = typed.nodes.unwrap_or(NodeCount {
            min: least,
            max: listed.unwrap_or(job_nodes).max(least),
        });
        let uses_all_nodes = nodes.max >= job_nodes && typed.excluded_nodes.is_empty() && self.relative == 0;
        let tasks = match (
            typed.tasks,
            typed
                .tasks_per_node
                .or(inherited.tasks_per_node.filter(|_| !uses_all_nodes)),
        ) {
            (None, None) => inherited.tasks.map(|tasks| tasks.max(nodes.min)),
            (tasks, _) => tasks,
        };
        let cpus_per_task = typed.cpus_per_task.or(inherited.cpus_per_task);
        // A job may have been given spare CPUs for its memory or its GPUs, and those are not to multiply its program.
        let fills_nodes = (typed.cpus_per_task.is_some() || job.limits.exclusive)
            && typed.tasks_per_node.or(inherited.tasks_per_node).is_none()
            && !self.external_launcher;
        let tasks = tasks.or_else(|| tasks_that_fit(job, nodes.max, cpus_per_task).filter(|_| fills_nodes));
        let still_fits = |each: &u32| tasks.is_none_or(|tasks| tasks <= each.saturating_mul(nodes.max));
        let request = StepRequest {
            nodes: Some(nodes),
            tasks,
            tasks_per_node: typed.tasks_per_node.or(inherited.tasks_per_node.filter(still_fits)),
            cpus_per_task,
            memory: typed.memory.filter(|_| self.was_typed("mem")),
            required_nodes: typed.required_nodes,
            excluded_nodes: typed.excluded_nodes,
            skip_nodes: self.relative,
            gpus,
            exact: self.exact
                || (typed.exclusive == Some(true) && self.was_typed("exclusive"))
                || cpus_per_task.is_some(),
            overlap: self.overlap,
            overcommit: plain.overcommit || inherited.overcommit,
            time_limit: self.request.time_limit,
            ..plain
        };
        Ok(if self.external_launcher {
            StepRequest {
                exact: false,
                overlap: true,
                overcommit: true,
                memory: None,
                gpus: None,
                tasks_per_socket: None,
                ..request
            }
        } else {
            request
        })
    }

    /// What the job or step gets of the caller's variables. A new job gets none of those of the caller's own.
    pub fn exported(&self, mut inherited: Environment, job: ForJob) -> Environment {
        if job == ForJob::New && inherited.contains_key(b"SLURM_JOB_ID".as_bstr()) {
            inherited.retain(|name, _| !describes_a_job(name));
        }
        let export = &self.export;
        let named = export
            .named
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.as_ref().or(inherited.get(name))?.clone())));
        let named: Vec<_> = named.collect();
        inherited.retain(|name, _| !export.restricted || name.starts_with(b"SLURM_"));
        inherited.extend(named);
        let mut set = |name: &str, value: String| inherited.insert(name.into(), value.into());
        let listed = self.arbitrary_hosts().ok().flatten();
        if let Some(hosts) = listed.as_ref().filter(|_| job == ForJob::New) {
            set(ARBITRARY_HOSTS, hostlist::compress(hosts.iter().map(String::as_str)));
        }
        if let Some(layout) = &self.distribution {
            let is_dropped = matches!(layout.nodes, Distribution::Arbitrary(_)) && listed.is_none();
            set(
                "SLURM_DISTRIBUTION",
                if is_dropped {
                    "block".into()
                } else {
                    layout.text.clone()
                },
            );
            if let Distribution::Plane(size) = layout.nodes {
                set("SLURM_DIST_PLANESIZE", size.to_string());
            }
        }
        let of_gpus = [
            (
                "SLURM_NTASKS_PER_GPU",
                self.gpus.tasks_per_gpu.map(|tasks| tasks.to_string()),
            ),
            ("SLURM_GPUS_PER_TASK", self.gpus.per_task.as_ref().map(Gpus::to_string)),
            (
                "SLURM_GPUS_PER_SOCKET",
                self.gpus.per_socket.as_ref().map(Gpus::to_string),
            ),
            (
                "SLURM_NTASKS_PER_CORE",
                self.tasks_per_core.map(|tasks| tasks.to_string()),
            ),
        ];
        let of_gpus = of_gpus.into_iter().filter_map(|(name, value)| Some((name, value?)));
        for (name, value) in of_gpus.chain(self.for_steps.clone()) {
            set(name, value);
        }
        if let Some(name) = self
            .name
            .clone()
            .filter(|_| job == ForJob::Running && self.was_typed("job-name"))
        {
            set("SLURM_JOB_NAME", name);
        }
        if self.request.append {
            set("SLURM_OPEN_MODE", "a".into());
        }
        inherited
    }

    /// Locked memory is left at the node's most unless it is asked for, since InfiniBand needs it.
    pub fn propagates(&self, limit: &str) -> bool {
        self.propagate.as_ref().map_or(limit != "MEMLOCK", |names| {
            names.iter().any(|name| name == limit || name == "ALL")
        })
    }
}

/// Settles counts that disagree, or says why they cannot be settled.
fn reconcile(shape: &mut Shape, warnings: &mut Vec<String>) -> Parsed<()> {
    let most_nodes = shape.nodes.map(|nodes| nodes.max).into_iter().chain(shape.tasks).min();
    if let Some(most) = most_nodes.filter(|&most| (most as usize) < shape.required_nodes.len()) {
        shape.only_nodes = Some(std::mem::take(&mut shape.required_nodes));
        shape.nodes.get_or_insert(NodeCount::exactly(most));
    }
    let Some(nodes) = &mut shape.nodes else { return Ok(()) };
    if let Some(tasks) = shape.tasks.filter(|&tasks| tasks < nodes.min) {
        warnings.push(format!(
            "can't run {tasks} processes on {} nodes, setting nnodes to {tasks}",
            nodes.min
        ));
        *nodes = NodeCount::exactly(tasks);
        shape.node_counts.clear();
    }
    match shape.tasks.zip(shape.tasks_per_node) {
        Some((tasks, each)) if tasks > each.saturating_mul(nodes.max) => Err(format!(
            "--ntasks={tasks} is more than --nodes={} x --ntasks-per-node={each}; drop one of the three options",
            nodes.max
        )),
        _ => Ok(()),
    }
}
