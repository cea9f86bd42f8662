//! What it means for a site that a setting could not be carried over, and the report of all such.

use std::collections::BTreeMap;

use muster_model::hostlist;

use self::Gravity::{Access, Failure, Order, Resources, Slight, Unknown};
use crate::printable;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gravity {
    Access,
    Failure,
    Resources,
    Unknown,
    Order,
    Slight,
}

impl Gravity {
    fn heading(self) -> &'static str {
        match self {
            Access => "People could do what Slurm forbids",
            Failure => "Jobs that Slurm runs could be refused, or fail",
            Resources => "Jobs would get other resources, limits or charges",
            Unknown => "Muster does not know these; look at what each does for you",
            Order => "Jobs would start in another order, or on other nodes",
            Slight => "Smaller differences",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Cluster,
    Partition(String),
    Nodes(Vec<String>),
    Reservation(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub gravity: Gravity,
    pub consequence: String,
    pub setting: String,
    pub place: Place,
}

/// The starts of settings that are about Slurm's own daemons, files and plug-ins.
const NOT_NEEDED: &str = "accountingstorage accountingstore auth backupaddr backupcontroller batchstarttimeout bcastaddr \
    cachegroups cgroupautomount cgroupmountpoint cgroupplugin cgroupreleaseagentdir checkpointtype \
    communicationparameters controladdr controlmachine corespecplugin cred cryptotype debugflags defaultstorage \
    eiotimeout epilogmsgtime fastschedule getenvtimeout groupupdate ignoresystemd jobacctgatherfrequency \
    jobacctgathertype jobcheckpointdir jobcredential launchtype logtimeformat mailprog maxdbdmsgs maxjobcount \
    maxnodecount maxstepcount messagetimeout mpidefault mpiparams nodeaddr plugindir port= prioritycalcperiod \
    proctracktype reconfigflags routeplugin schedulerauth schedulerport schedulerrootfilter scronparameters slurmctld \
    slurmd slurmgroup slurmschedlog slurmuser srunportrange statesavelocation switchtype=switch/none taskplugin= \
    tcptimeout treewidth unkillablesteptimeout alloweddevicesfile jobcomploc jobcomphost jobcomppass jobcompport \
    jobcompuser";

/// Settings that ask for what Muster does anyway.
const NO_DIFFERENCE: &str = "acctgatherenergytype=acct_gather_energy/none \
    acctgathernodefreq=0 allocnodes=all allowedramspace=100 allowedswapspace=0 completewait=0 constrainswapspace=yes \
    disablerootjobs=no enforcepartlimits=all exclusiveuser=no gracetime=0 inactivelimit=0 jobcomptype=jobcomp/none \
    jobcontainertype=job_container/none jobfileappend=0 jobrequeue=1 killonbadexit=0 lln=no maxmempernode=0 \
    maxmempernode=unlimited preempttype=preempt/none preempttype=preempt/qos priorityfavorsmall=no \
    prioritytype=priority/multifactor prologflags=contain prologflags=x11 propagateprioprocess=0 \
    propagateresourcelimits=all reqresv=no \
    resumerate=0 resvoverrun=0 returntoservice=2 rootonly=no schedulertype=sched/backfill selecttype=select/cons_res \
    selecttype=select/cons_tres state=idle state=unknown suspendrate=0 topologyplugin=topology/none trackwckey=no \
    trackwckey=yes usepam=0 vsizefactor=0 waittime=0";

/// The first row with a start of the setting counts.
#[rustfmt::skip]
const CONSEQUENCES: &[(&str, Gravity, &str)] = &[
    ("allocnodes", Access, "jobs may be sent from any host"),
    ("disablerootjobs", Access, "root may run jobs"),
    ("exclusiveuser mcs", Access, "different users' jobs share a node"),
    ("reqresv", Access, "jobs need no reservation; a partition's qos can have Flags=RequiresReservation"),
    ("privatedata", Access, "every user sees these"),
    ("jobsubmitplugins clifilterplugins", Access, "the plug-in's rules do not hold; write them in Lua, as a job_filter"),
    ("jobcontainertype", Access, "jobs share /tmp and /dev/shm, though each has its own TMPDIR"),
    ("accountingstorageenforce=wckeys", Access, "a job may name any wckey"),
    ("usepam", Access, "PAM's limits and checks are not applied to jobs"),
    ("downnodes state= reason=", Failure, "the nodes take jobs as soon as they join; drain them with scontrol"),
    ("gres=mps name=mps", Failure, "GPUs are shared only by shards, so jobs that ask for mps are refused"),
    ("name=shard", Resources, "a node's shards are dealt evenly over all its GPUs"),
    ("gres=", Failure, "jobs that ask for it are refused; only GPUs have types, and a node has at most 4 other resources"),
    ("nodehostname", Failure, "a host joins under its own name, unless its agent is given --name"),
    ("plugstackconfig plugstack.conf", Failure, "there is no SPANK, so the plug-ins' options are refused"),
    ("burstbuffertype", Failure, "there are no burst buffers"),
    ("federation", Failure, "there is no federation of clusters"),
    ("nodefeaturesplugins", Failure, "nodes are not rebooted into other features"),
    ("switchtype switchparameters", Failure, "the network is not set up for each step"),
    ("suspendprogram resumeprogram", Failure, "no node is powered up or down; that needs the full paths of both programs"),
    ("prolog= epilog= prologslurmctld epilogslurmctld taskprolog taskepilog healthcheckprogram resumefailprogram",
        Failure, "it is not run; give one full path, of a script that runs the others if there are several"),
    ("srunprolog srunepilog resvprolog resvepilog unkillablestepprogram", Failure, "it is not run"),
    ("propagateresourcelimits", Failure, "jobs get the limits of the shell that sent them, as far as the node allows"),
    ("accountingstorageenforce", Failure,
        "once accounts are loaded, only listed users run jobs, their limits hold, and a job starts only if its budget covers it"),
    ("enforcepartlimits", Failure, "a job that is over its partition's limits is refused, and does not wait"),
    ("cgroup.conf", Failure, "jobs are held to their CPUs, memory and GPUs; enforce = [] turns that off"),
    ("selecttypeparameters=cr_socket", Resources, "jobs get the CPUs that they ask for, and no whole sockets"),
    ("selecttypeparameters=cr_one_task_per_core", Resources, "tasks share a core's threads, unless --hint=nomultithread is given"),
    ("selecttypeparameters=cr_lln selecttypeparameters=cr_pack_nodes lln", Order, "jobs get the nodes that waste least"),
    ("selecttypeparameters", Resources, "memory is counted, and a job that asks for none gets its CPUs' share"),
    ("selecttype", Resources, "jobs share nodes, where Slurm before 23.11 gave whole ones; a partition can have whole_nodes"),
    ("defmempercpu=(none)", Resources, "a job that asks for no memory gets its CPUs' share, and not all of the node's"),
    ("defmempercpu", Resources, "it is lowered to MaxMemPerCPU"),
    ("maxmempernode maxtaskspernode maxcpuspersocket vsizefactor", Resources, "there is no such limit; a qos can have MaxTRESPerNode"),
    ("corespeccount cpuspeclist allowspecresourcesusage", Resources, "no CPUs are kept for the system; declare fewer"),
    ("threadspercore corespersocket sockets", Resources, "the node keeps its count of CPUs, and tasks are not bound to them"),
    ("oversubscribe shared", Resources, "CPUs are shared only with jobs_per_cpu, up to 64, and not when a job asks"),
    ("rootonly", Resources, "it admits the group root"),
    ("tresbillingweights", Resources, "that resource is free"),
    ("allowedramspace allowedswapspace maxrampercent maxswappercent minramspace memoryswappiness constrainswapspace \
      constrainkmemspace jobacctgatherparams", Resources, "a job is held to exactly its memory, with no swap"),
    ("cpufreq gpufreq power", Resources, "clock rates and power are left alone"),
    ("preemptmode preempttype schedulertimeslice", Resources, "jobs take no turns on CPUs, and partitions preempt as the whole cluster does"),
    ("gracetime preemptparameters", Resources, "a job's grace is that of its qos, or preempt_grace_seconds"),
    ("jobrequeue requeueexit", Resources, "a job is requeued when its node fails, and not for its exit code"),
    ("inactivelimit waittime killonbadexit resvoverrun jobfileappend", Resources, "Slurm's default holds"),
    ("topology", Order, "nodes are chosen without regard to switches"),
    ("schedulertype", Order, "short jobs may start early, where that delays no other"),
    ("priority fairsharedampeningfactor", Order, "priority is made up without it"),
    ("alternate", Order, "jobs are not passed on to another partition"),
    ("schedulerparameters completewait", Slight, "Muster's scheduler takes no tuning"),
    ("prologflags", Slight, "a node's prolog runs when the job's first step starts there"),
    ("returntoservice", Slight, "a node that was out of touch returns to service by itself, if it is healthy"),
    ("taskpluginparam cpubind cores= cpus= links= flags=", Slight, "binding follows the job's options and the hardware that is found"),
    ("acctgather extsensors", Slight, "energy and profiles are not recorded"),
    ("jobcomptype", Slight, "ended jobs go only into Muster's own records"),
    ("resumerate suspendrate", Slight, "nodes are powered up and down all at once"),
    ("suspendexcnodes", Slight, "all of these nodes are kept on"),
    ("healthchecknodestate", Slight, "the program runs in every state"),
    ("maxjobid", Slight, "job ids do not wrap round"),
    ("maildomain", Slight, "a bare user's name is left to the mail system"),
    ("launchparameters interactivestepoptions sallocdefaultcommand dependencyparameters bcast", Slight, "Slurm's default holds"),
];

fn has_start(starts: &str, setting: &str) -> bool {
    let setting = setting.to_lowercase();
    starts.split_whitespace().any(|start| setting.starts_with(start))
}

/// Whether only Slurm's own daemons need `Key=Value`. Such a value may be a password, so it is never shown.
pub(super) fn is_not_needed(setting: &str) -> bool {
    has_start(NOT_NEEDED, setting) && !has_start("accountingstorageenforce", setting)
}

impl Loss {
    /// None if leaving it out changes nothing.
    pub(super) fn of(setting: String, place: &Place) -> Option<Self> {
        let mut harmless = NO_DIFFERENCE.split_whitespace();
        if setting.ends_with('=') || harmless.any(|same| same.eq_ignore_ascii_case(&setting)) {
            return None;
        }
        let row = CONSEQUENCES.iter().find(|(starts, ..)| has_start(starts, &setting));
        let (gravity, consequence) = row.map_or((Unknown, "it is left out"), |row| (row.1, row.2));
        Some(Self {
            gravity,
            consequence: consequence.into(),
            setting,
            place: place.clone(),
        })
    }
}

fn show_places(places: &[&Place]) -> String {
    let (mut partitions, mut nodes, mut reservations) = (Vec::new(), Vec::new(), Vec::new());
    for place in places {
        match place {
            Place::Cluster => {}
            Place::Partition(name) => partitions.push(name.as_str()),
            Place::Nodes(names) => nodes.extend(names.iter().map(String::as_str)),
            Place::Reservation(name) => reservations.push(name.as_str()),
        }
    }
    let lists = [
        ("in partition", partitions.join(",")),
        ("on node", hostlist::compress(nodes)),
        ("in reservation", reservations.join(",")),
    ];
    let named = lists.iter().filter(|(_, names)| !names.is_empty());
    named.map(|(kind, names)| format!(" {kind} {names}")).collect()
}

/// Under a heading for each gravity, worst first. Empty if there are none.
pub fn report(losses: &[Loss]) -> String {
    let mut sorted = BTreeMap::<_, BTreeMap<_, BTreeMap<_, Vec<_>>>>::new();
    for loss in losses {
        let settings = sorted
            .entry(loss.gravity)
            .or_default()
            .entry(&loss.consequence)
            .or_default();
        settings.entry(&loss.setting).or_default().push(&loss.place);
    }
    let mut lines = Vec::new();
    for (gravity, consequences) in sorted {
        lines.push(format!("{}:", gravity.heading()));
        for (consequence, settings) in consequences {
            let each = settings
                .iter()
                .map(|(setting, places)| format!("{setting}{}", show_places(places)));
            lines.push(printable(&format!(
                "  {}: {consequence}",
                Vec::from_iter(each).join("; ")
            )));
        }
    }
    lines.join("\n")
}
