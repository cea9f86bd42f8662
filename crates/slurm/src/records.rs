//! What `scontrol show` prints: records of `Key=Value` words, a few to a line.

use muster_model::{
    ClockTime, Enforced, FabricPort, GpusPer, Licence, Memory, NodeRegistration, NodeView, PartitionView, Tres,
    Unenforced, hostlist,
};

use crate::fields::jobs::{self, Row};
use crate::fields::nodes::{self, remark};
use crate::fields::{Style, Units, Value};
use crate::node_changes::NEXT_STATES;
use crate::values::{MAIL_TYPES, billing, dates, ids, name_of, optional, states};
use crate::{partition_rules, printable, wording};

const STYLE: Style = Style {
    accounting: false,
    full_times: true,
    units: Units::Fitting,
};

pub struct Record(pub(crate) Vec<String>);

impl Record {
    pub fn show(&self, one_line: bool) -> String {
        let lines: Vec<_> = self.0.iter().map(|line| printable(line)).collect();
        if one_line {
            lines.join(" ") + "\n"
        } else {
            lines.join("\n   ") + "\n\n"
        }
    }
}

/// Fills each `{field}` in from the field table.
fn fill(template: &str, row: &Row) -> String {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for (name, rest) in pieces.filter_map(|piece| piece.split_once('}')) {
        let value = jobs::TABLE
            .iter()
            .find(|field| field.is_named(name))
            .map_or(Value::NULL, |field| (field.value)(row));
        text += &if value == "".into() { Value::NULL } else { value }.show(&STYLE);
        text += rest;
    }
    text
}

pub fn job(row: &Row, details: bool) -> Record {
    let job = row.job;
    let request = &row.job.request;
    let throttle = request
        .array
        .as_ref()
        .and_then(|array| array.throttle)
        .map(|most| format!(" ArrayTaskThrottle={most}"));
    let family = match (ids::show_tasks(job), job.component) {
        (Some(tasks), _) => format!(
            " ArrayJobId={} ArrayTaskId={tasks}{}",
            job.family(),
            throttle.unwrap_or_default()
        ),
        (None, Some(_)) => fill(" HetJobId={HetJobID} HetJobOffset={HetJobOffset}", row),
        (None, None) => String::new(),
    };
    let per = if matches!(job.limits.memory, Memory::PerCpu(_)) {
        "CPU"
    } else {
        "Node"
    };
    let each = |template: &str| Some(fill(template, row));
    let when = |condition: bool, template: &str| each(template).filter(|_| condition);
    let head = [
        Some(format!("JobId={}{family} JobName={}", job.id, request.name)),
        when(job.component.is_some(), "HetJobIdSet={HetJobIDSet}"),
        each("UserId={%u}({%U}) GroupId={%g}({%G}) MCS_label=N/A"),
        each("Priority={%Q} Nice={%y} Account={%a} QOS={%q}")
            .map(|line| line + &when(request.wckey.is_some(), " WCKey={%w}").unwrap_or_default()),
        each("JobState={%T} Reason={%r} Dependency={%E}"),
        each("Requeue={Requeue} Restarts={RestartCnt} BatchFlag={BatchFlag} Reboot=0 ExitCode={ExitCode}"),
        when(details, "DerivedExitCode={DerivedEC}"),
        each("RunTime={%M} TimeLimit={%l} TimeMin=")
            .map(|line| line + &when(request.least_time.is_some(), "{MinTime}").unwrap_or("N/A".into())),
        each("SubmitTime={%V} EligibleTime={EligibleTime}"),
        each("AccrueTime={AccrueTime}"),
        each("StartTime={%S} EndTime={%e} Deadline={Deadline}"),
        job.preemptible_from().map(|from| {
            let told = job
                .preemption_notice()
                .map_or("None".into(), |notice| dates::show(notice.given));
            format!("PreemptEligibleTime={} PreemptTime={told}", dates::show(from))
        }),
        each("Partition={%P} AllocNode:Sid={AllocNodes}:0"),
        each("ReqNodeList={%n} ExcNodeList={%x}"),
        Some(
            format!("NodeList={}", row.node_list())
                + &when(job.estimate.is_some(), " SchedNodeList={%Y}").unwrap_or_default(),
        ),
        when(job.run.is_some(), "BatchHost={%B}"),
        each("NumNodes={%D} NumCPUs={%C} NumTasks={NumTasks} CPUs/Task={cpus-per-task} ReqB:S:C:T=0:0:{%I}:{%J}"),
        Some(format!("ReqTRES={}", row.resources_asked().show(&STYLE))),
        Some(format!("AllocTRES={}", row.resources_given().show(&STYLE))),
        each("Socks/Node={%H} NtasksPerN:B:S:C={NTPerNode}:0:*:* CoreSpec=*"),
    ];
    let all_gpus = (details && job.gpus() > 0).then(|| {
        let typed = Vec::from_iter(job.resources().iter().filter_map(|(tres, count)| match tres {
            Tres::Gpus(Some(kind)) => Some(format!("gpu:{kind}:{count}")),
            _ => None,
        }));
        format!(
            "JOB_GRES={}",
            optional(&typed.join(",")).unwrap_or(format!("gpu:{}", job.gpus()))
        )
    });
    let allocations = job.allocations().iter().filter(|_| details);
    let allocations = allocations.map(|allocation| {
        format!(
            "  Nodes={} CPU_IDs={} Mem={} GRES={}",
            allocation.node,
            allocation.cpus,
            allocation.memory_mb,
            jobs::gpus_given(allocation)
        )
    });
    let mail = request.mail.as_ref().filter(|mail| !mail.when.is_empty()).map(|mail| {
        let names = MAIL_TYPES
            .iter()
            .filter(|(_, mail_type)| mail.when.contains(mail_type))
            .map(|(name, _)| *name);
        let names: Vec<_> = names.chain(mail.each_task.then_some("ARRAY_TASKS")).collect();
        format!(
            "MailUser={} MailType={}",
            mail.to.as_ref().unwrap_or(&job.owner.user),
            names.join(",")
        )
    });
    let generic = |per| {
        Some(row.generic_per(per))
            .filter(|list| *list != Value::NOT_APPLICABLE)
            .map(|list| format!("TresPer{per:?}={}", list.show(&STYLE)))
    };
    let is_batch = job.script.is_some();
    let tail = [
        each(&format!(
            "MinCPUsNode={{%c}} MinMemory{per}={{%m}} MinTmpDiskNode={{%d}}"
        )),
        each("Features={%f} DelayBoot=00:00:00"),
        when(request.shape.preference.is_some(), "Prefer={Prefer}"),
        when(job.reservation().is_some(), "Reservation={%v}"),
        each("OverSubscribe={%h} Contiguous={%O} Licenses={%W} Network=(null)"),
        each("Command={%o}"),
        each("WorkDir={%Z}"),
        request
            .filter_notes
            .as_ref()
            .and_then(|notes| Some(format!("AdminComment={}", notes.admin_comment.as_ref()?))),
        job.image().map(|image| format!("Container={image}")),
        when(request.comment.is_some(), "Comment={%k}"),
        request.extra.as_ref().map(|extra| format!("Extra={extra}")),
        job.failure
            .clone()
            .or(wording::ending(job))
            .or_else(|| {
                Some(
                    wording::stuck(job.id, job.blocked.as_ref()?)?
                        .replace(".\n", ". ")
                        .replace('\n', ". "),
                )
            })
            .map(|why| format!("SystemComment={why}")),
        when(is_batch, "StdErr={StdErr}"),
        when(is_batch, "StdIn={StdIn}"),
        when(is_batch, "StdOut={StdOut}"),
        request
            .switches
            .map(|limit| format!("Switches={}@{}", limit.most, ClockTime(jobs::switch_wait(job).into()))),
        when(request.shape.cpus_per_gpu() > 0, "CpusPerTres={cpus-per-tres}"),
        when(
            matches!(job.limits.memory, Memory::PerGpu(_)),
            "MemPerTres={mem-per-tres}",
        ),
        generic(GpusPer::Job),
        generic(GpusPer::Node),
        generic(GpusPer::Task),
        mail,
    ];
    Record(
        head.into_iter()
            .flatten()
            .chain(all_gpus)
            .chain(allocations)
            .chain(tail.into_iter().flatten())
            .collect(),
    )
}

pub fn step(row: &Row) -> Record {
    let lines = [
        "StepId={%i} UserId={%U} StartTime={%S} TimeLimit={%l}",
        "State={%T} Partition={%P} NodeList={%N}",
        "Nodes={%D} CPUs={%C} Tasks={NumTasks} Name={%j} Network=(null)",
        "TRES={tres-alloc}",
    ];
    Record(lines.map(|line| fill(line, row)).into())
}

pub fn licence(
    Licence {
        name,
        total,
        used,
        free,
        outside,
        fault,
    }: &Licence,
) -> Record {
    let remote = if outside.is_some() { "yes" } else { "no" };
    let counts = format!("Total={total} Used={used} Free={free} Reserved=0 Remote={remote}");
    let outside = outside.iter().map(|seats| {
        format!(
            "Issued={} UsedOutside={} LastUpdate={}",
            seats.issued,
            seats.taken,
            dates::show(seats.at)
        )
    });
    let fault = fault
        .iter()
        .map(|why| format!("Fault=The last count stands, since license_command failed: {why}"));
    Record(
        [format!("LicenseName={name}"), counts]
            .into_iter()
            .chain(outside)
            .chain(fault)
            .collect(),
    )
}

/// What the node holds its jobs to, and why not to the rest.
fn containment(node: &NodeView) -> String {
    let Some(registration) = &node.record.registration else {
        return "Its agent has never joined.".into();
    };
    let sentence = |limit| {
        let (held, loose) = match limit {
            Enforced::Cpus => (
                "Jobs are held to their CPUs",
                "CPUs are kept by affinity and not enforced",
            ),
            Enforced::Memory => ("Memory is enforced", "Memory is not enforced"),
            Enforced::Gpus => ("GPUs are isolated", "GPU isolation is not enforced"),
        };
        match node
            .unenforced
            .iter()
            .find(|(unenforced, _)| *unenforced == limit)
            .map(|(_, why)| why)
        {
            _ if limit == Enforced::Cpus && !node.binds && registration.is_virtual => {
                "Binding is skipped, since virtual nodes share this machine's CPUs.".into()
            }
            _ if limit == Enforced::Cpus && !node.binds => format!(
                "Binding is skipped, since {} CPUs are declared and {} were found.",
                node.hardware.cpus(),
                registration.found.cpus()
            ),
            None => format!("{held}."),
            Some(Unenforced::SwitchedOff) => format!("{loose}, since `enforce` in muster.toml leaves that out."),
            Some(Unenforced::Unable(why)) => format!("{loose}, since {why}."),
            Some(Unenforced::Declared) => format!("{loose}, since they were not found and have no gpu_files."),
        }
    };
    let limits = Enforced::ALL
        .into_iter()
        .filter(|&limit| limit != Enforced::Gpus || !node.gpus.is_empty());
    limits.map(sentence).collect::<Vec<_>>().join(" ")
}

pub fn node(node: &NodeView, partitions: &[PartitionView]) -> Record {
    let name = &node.record.name;
    let hardware = node.hardware;
    let cpus = node.hardware.cpus();
    let features = Value::or_null(Some(node.features.join(","))).show(&STYLE);
    let partitions: Vec<_> = partitions
        .iter()
        .filter(|partition| partition.nodes.contains(name))
        .map(|partition| partition.name.as_str())
        .collect();
    let load = node
        .load
        .map_or("N/A".into(), |load| nodes::show_load(load.hundredths.into()));
    let free = node.load.map_or("N/A".into(), |load| load.free_memory_mb.to_string());
    let mut lines = vec![
        format!("NodeName={name} CoresPerSocket={}", hardware.cores_per_socket),
        format!(
            "CPUAlloc={} CPUEfctv={cpus} CPUTot={cpus} CPULoad={load}",
            node.used_cpus
        ),
        format!("AvailableFeatures={features}"),
        format!("ActiveFeatures={features}"),
        format!("Gres={}", nodes::generic_resources(node).show(&STYLE)),
        format!(
            "NodeAddr={name} NodeHostName={name} Version={}",
            node.record
                .registration
                .as_ref()
                .map_or("N/A", |registration| &registration.version)
        ),
        format!(
            "RealMemory={} AllocMem={} FreeMem={free} Sockets={} Boards=1",
            hardware.memory_mb, node.used_memory_mb, hardware.sockets
        ),
        format!(
            "State={} ThreadsPerCore={} TmpDisk={} Weight={} Owner=N/A MCS_label=N/A",
            states::flags_of_node(node).join("+"),
            hardware.threads_per_core,
            hardware.disk_mb,
            node.weight.unwrap_or(1)
        ),
        format!("Partitions={}", partitions.join(",")),
        format!("CfgTRES={}", nodes::configured_resources(node)),
        format!("AllocTRES={}", nodes::used_resources(node)),
    ];
    lines.extend(
        node.reservation
            .iter()
            .map(|(name, _)| format!("ReservationName={name}")),
    );
    lines.extend((node.reserved_memory_mb > 0).then(|| format!("MemSpecLimit={}", node.reserved_memory_mb)));
    let next_state = node.record.reboot.as_ref().and_then(|reboot| reboot.request.next_state);
    lines.extend(next_state.map(|state| format!("NextState={}", name_of(&state, &NEXT_STATES))));
    lines.extend(remark(node).map(|remark| {
        format!(
            "Reason={} [{}@{}]",
            remark.reason,
            remark.by.as_deref().unwrap_or("muster"),
            dates::iso(remark.at)
        )
    }));
    if let Some(NodeRegistration { topology, .. }) = &node.record.registration {
        let port = |port: &FabricPort| {
            let kind = if port.is_ethernet { "RoCE" } else { "InfiniBand" };
            let state = if port.is_active { &port.rate } else { "down" };
            format!("{}({kind},{state})", port.name).replace(' ', "")
        };
        let fabric = Value::or_null(Some(topology.fabric.iter().map(port).collect::<Vec<_>>().join(",")));
        lines.push(format!(
            "NumaNodes={} Fabric={}",
            topology.numa_nodes,
            fabric.show(&STYLE)
        ));
    }
    lines.extend(node.record.extra.iter().map(|extra| format!("Extra={extra}")));
    match &node.record.comment {
        Some(comment) => lines.extend([
            format!("Containment={}", containment(node)),
            format!("Comment={comment}"),
        ]),
        None => lines.push(format!("Comment={}", containment(node))),
    }
    Record(lines)
}

pub fn partition(partition: &PartitionView, nodes: &[NodeView]) -> Record {
    let members = nodes::members(partition, nodes);
    let cpus: u32 = members.iter().map(|node| node.hardware.cpus()).sum();
    let count = partition.nodes.len();
    let names = hostlist::compress(partition.nodes.iter().map(String::as_str));
    let most_memory = partition
        .max_memory_per_cpu_mb
        .map_or("MaxMemPerNode=UNLIMITED".into(), |mb| format!("MaxMemPerCPU={mb}"));
    let own = &partition.rules;
    let unlimited = |most: Option<u32>| most.map_or("UNLIMITED".into(), |most| most.to_string());
    let rules = [
        partition_rules::show_job_defaults(own).map(|defaults| format!("JobDefaults={defaults}")),
        own.billing
            .as_ref()
            .map(|weights| format!("TRESBillingWeights={}", billing::show(weights))),
        partition.batch_only.then(|| "BatchOnly=YES".to_owned()),
        partition
            .approval_above
            .seconds()
            .map(|_| format!("ApprovalAbove={}", partition.approval_above)),
    ];
    let lines = [
        format!("PartitionName={}", partition.name),
        partition_rules::show_entry(own),
        format!(
            "AllocNodes=ALL Default={} QoS={}",
            if partition.is_default { "YES" } else { "NO" },
            own.qos.as_deref().unwrap_or("N/A")
        ),
        format!(
            "DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden={}",
            partition.default_time.map_or("NONE".into(), |time| time.to_string()),
            if own.hidden { "YES" } else { "NO" }
        ),
        format!(
            "MaxNodes={} MaxTime={} MinNodes={} LLN=NO MaxCPUsPerNode={}",
            unlimited(partition.max_nodes),
            partition.max_time,
            own.min_nodes.unwrap_or(0),
            unlimited(own.max_cpus_per_node)
        ),
        format!("Nodes={}", Value::or_null(Some(names)).show(&STYLE)),
        format!(
            "PriorityJobFactor={} PriorityTier={} RootOnly=NO ReqResv=NO OverSubscribe={}",
            partition.priority.max(1),
            partition.tier,
            nodes::oversubscribe(partition)
        ),
        format!(
            "OverTimeLimit={} PreemptMode={}",
            partition_rules::show_over_time(own),
            nodes::preempt_mode(partition)
        ),
        format!(
            "State={} TotalCPUs={cpus} TotalNodes={count} SelectTypeParameters=NONE",
            states::of_partition(partition.state).to_uppercase()
        ),
        match partition.default_memory {
            Some(Memory::PerCpu(mb)) => format!("DefMemPerCPU={mb} {most_memory}"),
            Some(Memory::PerNode(mb)) => format!("DefMemPerNode={mb} {most_memory}"),
            _ => format!("DefMemPerNode=UNLIMITED {most_memory}"),
        },
        format!("TRES={}", nodes::partition_resources(&members)),
    ];
    Record(lines.into_iter().chain(rules.into_iter().flatten()).collect())
}
