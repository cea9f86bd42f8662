//! A job as a `job_submit.lua` sees it: the fields of its `job_desc`, with Slurm's names and its marks for no value.

mod read_back;
pub mod records;

use std::collections::BTreeMap;

use bstr::BString;
use muster_model::{
    Change, GpusPer, Identity, IndexSet, Job, JobRequest, JobSettings, MailType, Memory, Script, Shape, TimeLimit,
    hostlist,
};

pub use self::read_back::take_change;
use crate::values::{self, dependency, show_licences};

pub type Fields = BTreeMap<String, Field>;

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Flag(bool),
    Integer(i64),
    Float(f64),
    Text(BString),
    List(Vec<BString>),
    Table(Fields),
}

const NO_VAL16: i64 = 0xfffe;
const NO_VAL: i64 = 0xffff_fffe;
const INFINITE: i64 = 0xffff_ffff;
const NICE_OFFSET: i64 = 1 << 31;
/// Lua has these as floats, in which the lowest bits are lost.
const NO_VAL64: f64 = u64::MAX as f64;
const MEM_PER_CPU: f64 = (1u64 << 63) as f64;

#[rustfmt::skip]
pub const CONSTANTS: &[(&str, Field)] = {
    use Field::{Float, Integer};
    &[
        ("SUCCESS", Integer(0)), ("ERROR", Integer(-1)), ("FAILURE", Integer(-1)),
        ("ESLURM_INVALID_PARTITION_NAME", Integer(2000)), ("ESLURM_ACCESS_DENIED", Integer(2002)),
        ("ESLURM_INVALID_NODE_COUNT", Integer(2006)), ("ESLURM_JOB_MISSING_SIZE_SPECIFICATION", Integer(2008)),
        ("ESLURM_INVALID_FEATURE", Integer(2029)), ("ESLURM_INVALID_ACCOUNT", Integer(2045)),
        ("ESLURM_INVALID_LICENSES", Integer(2048)), ("ESLURM_ACCOUNTING_POLICY", Integer(2050)),
        ("ESLURM_INVALID_TIME_LIMIT", Integer(2051)), ("ESLURM_INVALID_QOS", Integer(2066)),
        ("ESLURM_INVALID_GRES", Integer(2072)), ("ESLURM_MISSING_TIME_LIMIT", Integer(8000)),
        ("NO_VAL8", Integer(0xfe)), ("NO_VAL16", Integer(NO_VAL16)), ("NO_VAL", Integer(NO_VAL)), ("NO_VAL64", Float(NO_VAL64)),
        ("INFINITE", Integer(INFINITE)), ("INFINITE64", Float(NO_VAL64)),
        ("MEM_PER_CPU", Float(MEM_PER_CPU)), ("NICE_OFFSET", Integer(NICE_OFFSET)),
        ("JOB_SHARED_NONE", Integer(0)), ("JOB_SHARED_OK", Integer(1)), ("JOB_SHARED_USER", Integer(2)),
        ("JOB_SHARED_MCS", Integer(3)), ("SHARED_FORCE", Integer(0x8000)),
        ("ALLOC_SID_ADMIN_HOLD", Integer(1)), ("ALLOC_SID_USER_HOLD", Integer(2)),
        ("MAIL_JOB_BEGIN", Integer(1)), ("MAIL_JOB_END", Integer(2)), ("MAIL_JOB_FAIL", Integer(4)),
        ("MAIL_JOB_REQUEUE", Integer(8)), ("MAIL_JOB_TIME100", Integer(16)), ("MAIL_JOB_TIME90", Integer(32)),
        ("MAIL_JOB_TIME80", Integer(64)), ("MAIL_JOB_TIME50", Integer(128)), ("MAIL_JOB_STAGE_OUT", Integer(256)),
        ("MAIL_INVALID_DEPEND", Integer(1024)),
        ("KILL_INV_DEP", Integer(1)), ("NO_KILL_INV_DEP", Integer(2)), ("GRES_ENFORCE_BIND", Integer(16)),
        ("SPREAD_JOB", Integer(256)), ("USE_MIN_NODES", Integer(512)), ("GRES_DISABLE_BIND", Integer(1 << 19)),
    ]
};

const MAIL_BITS: [(i64, MailType); 9] = [
    (1, MailType::Begin),
    (2, MailType::End),
    (4, MailType::Fail),
    (8, MailType::Requeue),
    (16, MailType::TimeUsed(100)),
    (32, MailType::TimeUsed(90)),
    (64, MailType::TimeUsed(80)),
    (128, MailType::TimeUsed(50)),
    (1024, MailType::HopelessDependency),
];

/// The fields for what no job of Muster's asks for, with the value that says so.
const NEVER_SET: [(&str, i64); 3] = [
    (
        "ntasks_per_core ntasks_per_gpu ntasks_per_tres reboot core_spec",
        NO_VAL16,
    ),
    (
        "cpu_freq_min cpu_freq_max cpu_freq_gov delay_boot max_cpus req_switch site_factor time_min wait4switch",
        NO_VAL,
    ),
    (
        "boards_per_node contiguous immediate ntasks_per_board power_flags sockets_per_board spank_job_env_size",
        0,
    ),
];

/// Slurm's words for the code with which a script refuses a job.
pub fn phrase(code: i32) -> &'static str {
    match code {
        2000 => "Invalid partition name specified",
        2002 => "Access/permission denied",
        2006 => "Node count specification invalid",
        2008 => "Job size specification needs to be provided",
        2029 => "Invalid feature specification",
        2045 => "Invalid account or account/partition combination specified",
        2048 => "Invalid license specification",
        2050 => "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
        2051 => "Requested time limit is invalid (missing or exceeds some limit)",
        2066 => "Invalid qos specification",
        2072 => "Invalid generic resource (gres) specification",
        8000 => "Time limit specification required, but not provided",
        _ => "Unspecified error",
    }
}

pub fn minutes_in(text: &str) -> i64 {
    values::time_limit(text).map_or(NO_VAL, minutes)
}

fn minutes(limit: TimeLimit) -> i64 {
    limit.seconds().map_or(INFINITE, |seconds| seconds / 60)
}

impl Field {
    pub fn text(&self) -> String {
        match self {
            Self::Flag(flag) => flag.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => number.to_string(),
            Self::Text(text) => text.to_string(),
            Self::List(_) | Self::Table(_) => "a table".into(),
        }
    }
}

/// A field's value, for a record that other users may see.
pub fn show(name: &str, value: Option<&Field>) -> String {
    const MAX_CHARACTERS: usize = 200;
    match value {
        None | Some(Field::Integer(NO_VAL | NO_VAL16) | Field::Float(NO_VAL64)) => "nothing".into(),
        Some(_) if ["script", "environment"].contains(&name) => "(not shown)".into(),
        Some(value) => value.text().chars().take(MAX_CHARACTERS).collect(),
    }
}

/// Builds a table, in which an empty text is nil.
#[derive(Default)]
struct Writer(Fields);

impl Writer {
    fn set(&mut self, name: &str, value: Field) {
        self.0.insert(name.into(), value);
    }

    fn number(&mut self, name: &str, value: impl Into<i64>) {
        self.set(name, Field::Integer(value.into()));
    }

    fn number_or(&mut self, name: &str, value: Option<u32>, unset: i64) {
        self.number(name, value.map_or(unset, i64::from));
    }

    fn text(&mut self, name: &str, value: Option<impl AsRef<[u8]>>) {
        if let Some(text) = value.filter(|text| !text.as_ref().is_empty()) {
            self.set(name, Field::Text(text.as_ref().into()));
        }
    }

    fn hosts(&mut self, name: &str, hosts: &[String]) {
        self.text(name, Some(hostlist::compress(hosts.iter().map(String::as_str))));
    }

    fn request(&mut self, request: &JobRequest) {
        self.text("name", Some(&request.name));
        self.text("account", request.account.as_ref());
        self.text("qos", request.qos.as_ref());
        self.text("partition", Some(request.partitions.join(",")));
        self.text("reservation", request.reservation.as_ref());
        self.text("comment", request.comment.as_ref());
        self.text("wckey", request.wckey.as_ref());
        self.text("work_dir", Some(&request.work_dir));
        self.text("std_in", request.input.as_ref());
        self.text("std_out", request.output.as_ref());
        self.text("std_err", request.error.as_ref());
        self.text(
            "dependency",
            request
                .dependency
                .as_ref()
                .map(|list| dependency::show(list, dependency::Detail::AsAsked)),
        );
        self.text("mail_user", request.mail.as_ref().and_then(|mail| mail.to.as_ref()));
        let is_asked =
            |(_, kind): &&(i64, MailType)| request.mail.as_ref().is_some_and(|mail| mail.when.contains(kind));
        self.number(
            "mail_type",
            MAIL_BITS.iter().filter(is_asked).map(|(bit, _)| bit).sum::<i64>(),
        );
        self.number("time_limit", request.time_limit.map_or(NO_VAL, minutes));
        self.number("begin_time", request.begin.map_or(0, |time| time.seconds()));
        self.number("end_time", 0);
        self.number("priority", if request.hold { 0 } else { NO_VAL });
        self.number(
            "nice",
            if request.nice == 0 {
                NO_VAL
            } else {
                NICE_OFFSET + i64::from(request.nice)
            },
        );
        self.number("requeue", if request.requeue { NO_VAL16 } else { 0 });
        self.number("bitflags", request.cancel_if_hopeless);
        self.set("cron_job", Field::Flag(request.recurrence.is_some()));
        self.shape(&request.shape);
        for (names, value) in NEVER_SET {
            names.split(' ').for_each(|name| self.number(name, value));
        }
    }

    fn shape(&mut self, shape: &Shape) {
        self.number_or("min_nodes", shape.nodes.map(|nodes| nodes.min), NO_VAL);
        self.number_or("max_nodes", shape.nodes.map(|nodes| nodes.max), NO_VAL);
        self.number_or("num_tasks", shape.tasks, NO_VAL);
        self.number("min_cpus", shape.least_tasks().saturating_mul(shape.task_cpus()));
        self.number_or("cpus_per_task", shape.cpus_per_task, NO_VAL16);
        self.number_or("ntasks_per_node", shape.tasks_per_node, NO_VAL16);
        self.number_or("ntasks_per_socket", shape.tasks_per_socket, NO_VAL16);
        self.number_or("pn_min_cpus", shape.min_cpus_per_node.or(shape.cpus_per_task), NO_VAL16);
        self.number_or("sockets_per_node", shape.sockets, NO_VAL16);
        self.number_or("cores_per_socket", shape.cores_per_socket, NO_VAL16);
        self.number_or("threads_per_core", shape.threads_per_core, NO_VAL16);
        self.number("pn_min_tmp_disk", shape.disk_mb.map_or(NO_VAL, |mb| mb as i64));
        self.number_or(
            "shared",
            shape.exclusive.map(|is_exclusive| u32::from(!is_exclusive)),
            NO_VAL16,
        );
        self.hosts("req_nodes", shape.only_nodes.as_ref().unwrap_or(&shape.required_nodes));
        self.hosts("exc_nodes", &shape.excluded_nodes);
        self.text("features", shape.constraint.as_ref().map(|constraint| &constraint.text));
        self.text("licenses", show_licences(&shape.licences));
        self.memory(shape.memory);
        let gpus = |per| {
            shape
                .gpus
                .iter()
                .filter(move |gpus| gpus.per == per)
                .map(|wanted| format!("gres:gpu:{}", wanted.gpus))
        };
        let counted = shape
            .resources
            .iter()
            .map(|(name, count)| format!("gres:{name}:{count}"));
        let on_node = Vec::from_iter(gpus(GpusPer::Node).chain(counted)).join(",");
        self.text("gres", Some(&on_node));
        self.text("tres_per_node", Some(on_node));
        self.text("tres_per_job", gpus(GpusPer::Job).next());
        self.text("tres_per_task", gpus(GpusPer::Task).next());
        let cpus_per_gpu = shape.gpus.as_ref().and_then(|gpus| gpus.cpus_per_gpu);
        self.text("cpus_per_tres", cpus_per_gpu.map(|cpus| format!("gres:gpu:{cpus}")));
    }

    fn memory(&mut self, memory: Option<Memory>) {
        self.set("pn_min_memory", Field::Float(NO_VAL64));
        match memory {
            Some(Memory::PerCpu(mb)) => {
                self.number("min_mem_per_cpu", mb as i64);
                self.set("pn_min_memory", Field::Float(MEM_PER_CPU + mb as f64));
            }
            Some(Memory::PerGpu(mb)) => self.text("mem_per_tres", Some(format!("gres:gpu:{mb}"))),
            Some(per_node) => {
                let mb = per_node.on_node(0, 0, 0) as i64;
                self.number("min_mem_per_node", mb);
                self.number("pn_min_memory", mb);
            }
            None => {}
        }
    }

    fn user(&mut self, user: &Identity) {
        self.number("user_id", user.uid);
        self.number("group_id", user.gid);
        self.text("user_name", Some(&user.user));
        self.text("alloc_node", Some(&user.host));
    }
}

/// One component of a submission.
pub struct NewJob<'a> {
    pub request: &'a mut JobRequest,
    pub array_tasks: &'a mut Option<IndexSet>,
    pub script: Option<&'a mut Script>,
}

impl NewJob<'_> {
    pub fn describe(&self, owner: &Identity) -> Fields {
        let mut writer = Writer::default();
        writer.request(self.request);
        writer.user(owner);
        let throttle = self.request.array.as_ref().and_then(|array| array.throttle);
        let throttle = throttle.map_or(String::new(), |most| format!("%{most}"));
        writer.text(
            "array_inx",
            self.array_tasks.as_ref().map(|tasks| format!("{tasks}{throttle}")),
        );
        writer.text("script", self.script.as_ref().map(|script| &script.text));
        let arguments = self.script.iter().flat_map(|script| script.arguments.clone());
        let words = Vec::from_iter(
            self.request
                .command
                .iter()
                .map(|program| program.as_str().into())
                .chain(arguments),
        );
        writer.number("argc", words.len() as i64);
        if !words.is_empty() {
            writer.set("argv", Field::List(words));
        }
        let variables = self.script.iter().flat_map(|script| &script.context.environment);
        let variables =
            variables.filter_map(|(name, value)| Some((str::from_utf8(name).ok()?.into(), Field::Text(value.clone()))));
        writer.set("environment", Field::Table(variables.collect()));
        writer.0
    }
}

/// Only what is to change has a value.
pub fn describe_changes(changes: &[Change], job: &Job, asker: &Identity) -> Fields {
    let mut request = JobRequest::from(JobSettings {
        requeue: true,
        ..JobSettings::default()
    });
    for change in changes {
        change.clone().apply(&mut request, job.limits.time_limit);
    }
    let mut writer = Writer::default();
    writer.request(&request);
    writer.user(asker);
    writer.number("min_cpus", NO_VAL);
    writer.0
}

pub fn add_context(
    fields: &mut Fields,
    offset: Option<usize>,
    default_account: Option<String>,
    default_qos: Option<String>,
) {
    let mut writer = Writer(std::mem::take(fields));
    for name in ["het_job_offset", "pack_job_offset"] {
        writer.number(name, offset.map_or(NO_VAL, |offset| offset as i64));
    }
    writer.text("default_account", default_account);
    writer.text("default_qos", default_qos);
    *fields = writer.0;
}
