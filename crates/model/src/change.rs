//! Changes to a job that is already queued.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::{
    Constraint, Dependency, FilterNotes, GpuRequest, Gpus, GpusPer, JobRequest, MailRequest, MailType, Memory,
    NodeCount, TimeLimit, Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Name(String),
    Comment(Option<String>),
    Account(Option<String>),
    Qos(Option<String>),
    Reservation(Option<String>),
    Wckey(Option<String>),
    Partitions(Vec<String>),
    TimeLimit(TimeLimit),
    /// Minutes to add to the time limit.
    TimeLimitBy(i64),
    Begin(Timestamp),
    Deadline(Timestamp),
    Dependency(Option<Dependency>),
    Nice(i32),
    Requeue(bool),
    Throttle(Option<u32>),
    Nodes(NodeCount),
    Tasks(u32),
    TasksPerNode(u32),
    CpusPerTask(u32),
    MinCpusPerNode(u32),
    Memory(Memory),
    Constraint(Option<Box<Constraint>>),
    RequiredNodes(Vec<String>),
    ExcludedNodes(Vec<String>),
    MailTo(String),
    MailWhen(Vec<MailType>, bool),
    WorkDir(BString),
    Input(BString),
    Output(BString),
    Error(BString),
    Extra(Option<String>),
    AdminComment(Option<String>),
    /// None goes back to the one that is worked out.
    Priority(Option<u32>),
    LeastTime(Option<TimeLimit>),
    /// The CPUs of the whole job.
    Cpus(u32),
    /// These take the place of all of the job's GPUs.
    Gpus(GpusPer, Option<Gpus>),
    /// The counted resources on each node.
    Resources(Vec<(String, u64)>),
    CpusPerGpu(u32),
    Licences(Vec<(String, u32)>),
    DiskMb(u64),
    Exclusive(bool),
    Sockets(u32),
    CoresPerSocket(u32),
    ThreadsPerCore(u32),
    /// What the site's filter has done with the other changes. Only the server sends this.
    Filtered(FilterNotes),
}

impl Change {
    pub fn is_in_first_release(&self) -> bool {
        !matches!(
            self,
            Self::Extra(_)
                | Self::AdminComment(_)
                | Self::Priority(_)
                | Self::LeastTime(_)
                | Self::Cpus(_)
                | Self::Gpus(..)
                | Self::Resources(_)
                | Self::CpusPerGpu(_)
                | Self::Licences(_)
                | Self::DiskMb(_)
                | Self::Exclusive(_)
                | Self::Sockets(_)
                | Self::CoresPerSocket(_)
                | Self::ThreadsPerCore(_)
                | Self::Filtered(_)
        )
    }

    /// `limit` is the time limit that the job has now.
    pub fn apply(self, request: &mut JobRequest, limit: TimeLimit) {
        let no_mail = || MailRequest {
            to: None,
            when: Vec::new(),
            each_task: false,
        };
        let shape = &mut request.shape;
        match self {
            Self::Name(name) => request.name = name,
            Self::Comment(comment) => request.comment = comment,
            Self::Account(account) => request.account = account,
            Self::Qos(qos) => request.qos = qos,
            Self::Reservation(name) => request.reservation = name,
            Self::Wckey(wckey) => (request.wckey, request.has_default_wckey) = (wckey, false),
            Self::Filtered(notes) => {
                let own = request.filter_notes.get_or_insert_default();
                own.changes
                    .retain(|[field, ..]| notes.changes.iter().all(|[newer, ..]| newer != field));
                own.changes.extend(notes.changes);
                own.admin_comment = notes.admin_comment.or(own.admin_comment.take());
                own.messages = notes.messages;
            }
            Self::Partitions(partitions) => request.partitions = partitions,
            Self::TimeLimit(limit) => request.time_limit = Some(limit),
            Self::TimeLimitBy(more) => {
                if let TimeLimit::Minutes(minutes) = limit {
                    let minutes = i64::from(minutes).saturating_add(more).clamp(1, u32::MAX.into());
                    request.time_limit = Some(TimeLimit::Minutes(minutes as u32));
                }
            }
            Self::Begin(begin) => request.begin = Some(begin),
            Self::Deadline(deadline) => request.deadline = Some(deadline),
            Self::Dependency(dependency) => request.dependency = dependency,
            Self::Nice(nice) => request.nice = nice,
            Self::Requeue(requeue) => request.requeue = requeue,
            Self::Throttle(throttle) => {
                for array in request.array.iter_mut() {
                    array.throttle = throttle;
                }
            }
            Self::Extra(extra) => request.extra = extra,
            Self::AdminComment(text) => request.filter_notes.get_or_insert_default().admin_comment = text,
            Self::Priority(priority) => request.priority = priority,
            Self::LeastTime(time) => request.least_time = time,
            Self::Cpus(cpus) if shape.least_tasks() == 1 => shape.cpus_per_task = Some(cpus),
            Self::Cpus(cpus) => (shape.tasks, shape.tasks_per_node) = (Some(cpus.div_ceil(shape.task_cpus())), None),
            Self::Gpus(per, gpus) => {
                let cpus_per_gpu = shape.gpus.as_ref().and_then(|before| before.cpus_per_gpu);
                let gpus = gpus.filter(|gpus| gpus.count > 0);
                shape.gpus = gpus.map(|gpus| {
                    GpuRequest {
                        gpus,
                        per,
                        cpus_per_gpu,
                    }
                    .into()
                });
                shape
                    .memory
                    .take_if(|memory| shape.gpus.is_none() && matches!(memory, Memory::PerGpu(_)));
            }
            Self::Resources(resources) => shape.resources = resources,
            Self::CpusPerGpu(cpus) => {
                if let Some(gpus) = &mut shape.gpus {
                    gpus.cpus_per_gpu = Some(cpus);
                }
            }
            Self::Licences(licences) => shape.licences = licences,
            Self::DiskMb(size) => shape.disk_mb = Some(size),
            Self::Exclusive(is_exclusive) => shape.exclusive = Some(is_exclusive),
            Self::Sockets(count) => shape.sockets = Some(count),
            Self::CoresPerSocket(count) => shape.cores_per_socket = Some(count),
            Self::ThreadsPerCore(count) => shape.threads_per_core = Some(count),
            Self::Nodes(nodes) => (shape.nodes, shape.node_counts) = (Some(nodes), Vec::new()),
            Self::Tasks(tasks) => shape.tasks = Some(tasks),
            Self::TasksPerNode(tasks) => shape.tasks_per_node = Some(tasks),
            Self::CpusPerTask(cpus) => shape.cpus_per_task = Some(cpus),
            Self::MinCpusPerNode(cpus) => shape.min_cpus_per_node = Some(cpus),
            Self::Memory(memory) => shape.memory = Some(memory),
            Self::Constraint(constraint) => shape.constraint = constraint,
            Self::RequiredNodes(nodes) => {
                shape.required_nodes = nodes;
                shape.only_nodes = None;
                shape.tasks_on_required = None;
            }
            Self::ExcludedNodes(nodes) => shape.excluded_nodes = nodes,
            Self::MailTo(address) => request.mail.get_or_insert_with(no_mail).to = Some(address),
            Self::MailWhen(when, each_task) => {
                let mail = request.mail.get_or_insert_with(no_mail);
                mail.when = when;
                mail.each_task = each_task;
            }
            Self::WorkDir(path) => request.work_dir = path,
            Self::Input(pattern) => request.input = Some(pattern),
            Self::Output(pattern) => request.output = Some(pattern),
            Self::Error(pattern) => request.error = Some(pattern),
        }
    }
}
