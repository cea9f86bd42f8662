//! The option table of the commands that list jobs and nodes, or act on them.

use muster_model::{NodeCount, SignalTarget};

use super::query::CrontabVerb;
use super::{Apply, QueryOptions, Row, Support, Value, help, no_effect, refused, row, set, version};
use crate::Command::{
    self, Sacct, Sacctmgr, Sattach, Sbcast, Scancel, Scontrol, Scrontab, Sdiag, Sinfo, Slurmrestd, Sprio, Squeue,
    Sreport, Sshare, Sstat, Strigger,
};
use crate::fields::{Format, Units};
use crate::json::Language;
use crate::reports::Unit;
use crate::triggers::TriggerVerb;
use crate::values::dates::Looking;
use crate::values::{
    Parsed, count, gid, ids, list, list_of, node_count, number, one_of, signal, states, time_limit, uid,
};
use muster_model::{JobId, TriggerEvent};

const ALL: &[Command] = &[
    Squeue, Sinfo, Sacct, Sstat, Scancel, Scontrol, Sattach, Sbcast, Sacctmgr, Sshare, Sprio, Sreport, Sdiag, Strigger,
    Scrontab, Slurmrestd,
];
const STRIGGER: &[Command] = &[Strigger];
const SCRONTAB: &[Command] = &[Scrontab];
const SSHARE: &[Command] = &[Sshare];
const SPRIO: &[Command] = &[Sprio];
const SREPORT: &[Command] = &[Sreport];
const SQUEUE: &[Command] = &[Squeue];
const SINFO: &[Command] = &[Sinfo];
const SACCT: &[Command] = &[Sacct];
const SCANCEL: &[Command] = &[Scancel];
const SCONTROL: &[Command] = &[Scontrol];
const SATTACH: &[Command] = &[Sattach];
const SBCAST: &[Command] = &[Sbcast];
const LISTS: &[Command] = &[Squeue, Sinfo];
const PICKERS: &[Command] = &[Squeue, Scancel];
const ACCOUNTS: &[Command] = &[Sacct, Sstat];
const TABLES: &[Command] = &[Sacct, Sstat, Sacctmgr, Sshare, Sreport];
const MARKED_UP: &[Command] = &[Squeue, Sinfo, Sacct, Scontrol, Sacctmgr, Sshare, Sdiag];
const RESTD: &[Command] = &[Slurmrestd];

const ONE_CLUSTER: &str = "There is only the one cluster";
const ONE_STREAM: &str = "The file goes to the nodes as one stream";

/// Appends to a list that grows when its option is repeated.
fn add<T>(list: &mut Vec<T>, more: Vec<T>) -> Parsed<()> {
    list.extend(more);
    Ok(())
}

fn add_states(options: &mut QueryOptions, value: &Value) -> Parsed<()> {
    add(options.states.get_or_insert_default(), states::parse(&value.text())?)
}

fn add_jobs(options: &mut QueryOptions, value: &Value) -> Parsed<()> {
    add(&mut options.jobs, ids::parse(&value.text())?)
}

fn add_fields(options: &mut QueryOptions, value: &Value) -> Parsed<()> {
    let earlier = if let Some(Format::Names(earlier)) = options.format.take() {
        earlier + ","
    } else {
        String::new()
    };
    set(&mut options.format, Format::Names(earlier + &value.text()))
}

fn range(value: &Value) -> Parsed<std::ops::RangeInclusive<u32>> {
    node_count(&value.text()).map(|NodeCount { min, max }| min..=max)
}

const fn works(
    spelling: &'static str,
    commands: &'static [Command],
    text: &'static str,
    apply: Apply<QueryOptions>,
) -> Row<QueryOptions> {
    row(spelling, commands, text, Support::Works(apply))
}

#[rustfmt::skip]
pub(super) const TABLE: &[Row<QueryOptions>] = &[
    // Which jobs.
    works("-j --jobs --job[=JOBS]", &[Squeue, Sprio], "Only these jobs", add_jobs).phrase("Invalid job id"),
    works("-j --jobs=JOBS", ACCOUNTS, "Only these jobs or steps", add_jobs).phrase("Bad job/step specified"),
    works("-j --jobid=JOB", SBCAST, "The job to whose nodes to copy", add_jobs).env("+SLURM_JOB_ID"),
    works("-u --user --users=USERS", &[Squeue, Scancel, Sprio], "Only these users' jobs",
        |o, v| add(&mut o.filter.uids, list_of(&v.text(), uid)?)).env("SQUEUE_USERS SCANCEL_USER"),
    works("-u --user --uid=USERS", SACCT, "These users' jobs, and not the caller's", |o, v| match v.text().as_str() {
        "-1" => set(&mut o.all_users, true),
        users => add(&mut o.filter.uids, list_of(users, uid)?),
    }),
    works("--me", PICKERS, "Only the caller's jobs",
        |o, _| set(&mut o.filter.uids, vec![o.context.uid])),
    works("-a --allusers", SACCT, "Every user's jobs", |o, _| set(&mut o.all_users, true)),
    works("-g --group --gid=GROUPS", SACCT, "Only these groups' jobs",
        |o, v| add(&mut o.filter.gids, list_of(&v.text(), gid)?)),
    works("-t --states=STATES", SQUEUE, "Only jobs in these states, or all", add_states).env("SQUEUE_STATES")
        .phrase("Invalid job state specified"),
    works("-t --state=STATE", SCANCEL, "Only jobs in this state", add_states).env("SCANCEL_STATE")
        .phrase("Invalid job state specified"),
    works("-s --state=STATES", SACCT, "Only jobs that were in these states within the time window", add_states),
    works("-n --name --jobname=NAMES", PICKERS, "Only jobs with these names",
        |o, v| add(&mut o.filter.names, list(&v.text()))).env("SQUEUE_NAMES SCANCEL_NAME"),
    works("--name=NAMES", SACCT, "Only jobs with these names", |o, v| add(&mut o.filter.names, list(&v.text()))),
    works("-p --partition --partitions=NAMES", &[Squeue, Sinfo, Scancel, Sprio], "Only these partitions",
        |o, v| add(&mut o.filter.partitions, list(&v.text()))).env("*_PARTITION"),
    works("-r --partition=NAMES", SACCT, "Only these partitions",
        |o, v| add(&mut o.filter.partitions, list(&v.text()))),
    works("-A --account --accounts=NAMES", &[Squeue, Sacct, Scancel, Sshare], "Only these accounts",
        |o, v| add(&mut o.filter.accounts, list(&v.text()))).env("SQUEUE_ACCOUNT SCANCEL_ACCOUNT"),
    works("-q --qos=NAMES", &[Squeue, Sacct, Scancel], "Only jobs with this quality of service",
        |o, v| add(&mut o.filter.qos, list(&v.text().to_lowercase()))).env("SQUEUE_QOS SCANCEL_QOS"),
    works("--wckey=KEY", SCANCEL, "Only jobs with this key",
        |o, v| add(&mut o.filter.wckeys, list(&v.text()))).env("SCANCEL_WCKEY"),
    works("-W --wckeys=KEYS", SACCT, "Only jobs with these keys", |o, v| add(&mut o.filter.wckeys, list(&v.text()))),
    works("-w --nodelist --nodes=HOSTS", PICKERS, "Only jobs on these nodes",
        |o, v| add(&mut o.filter.nodes, o.context.hosts(&v.text())?)),
    works("-N --nodelist=HOSTS", SACCT, "Only jobs that ran on these nodes",
        |o, v| add(&mut o.filter.nodes, o.context.hosts(&v.text())?)),
    works("-R --reservation=NAME", PICKERS, "Only jobs in this reservation",
        |o, v| add(&mut o.filter.reservations, list(&v.text()))),
    works("-u --users=USERS", SSHARE, "These users, and not the caller", |o, v| add(&mut o.user_names, list(&v.text()))),
    works("-a --all", SSHARE, "Every user", |o, _| set(&mut o.all_users, true)),
    works("-U --Users", SSHARE, "Leave out the accounts' own lines", |o, _| set(&mut o.only_users, true)),
    works("-L --licenses=NAMES", SQUEUE, "Only jobs with these licences",
        |o, v| add(&mut o.filter.licences, list(&v.text()))).env("SQUEUE_LICENSES"),
    works("-S --starttime=TIME", SACCT, "Jobs alive since this time; by default since midnight",
        |o, v| set(&mut o.from, o.context.date(&v.text(), Looking::Back)?)).phrase("Invalid time specification"),
    works("-E --endtime=TIME", SACCT, "Jobs alive before this time",
        |o, v| set(&mut o.to, o.context.date(&v.text(), Looking::Back)?.plus_seconds(1)))
        .phrase("Invalid time specification"),
    works("-T --truncate", SACCT, "Cut start and end times to that window", |o, _| set(&mut o.truncate, true)),
    works("-i --nnodes=MIN[-MAX]", SACCT, "Only jobs with so many nodes", |o, v| set(&mut o.node_counts, range(v)?)),
    works("-I --ncpus=MIN[-MAX]", SACCT, "Only jobs with so many CPUs", |o, v| set(&mut o.cpu_counts, range(v)?)),
    works("-k --timelimit-min=TIME", SACCT, "Only jobs with this time limit; with -K, at least this",
        |o, v| set(&mut o.min_time, time_limit(&v.text())?)),
    works("-K --timelimit-max=TIME", SACCT, "Only jobs with at most this time limit",
        |o, v| set(&mut o.max_time, time_limit(&v.text())?)),
    works("-C --constraints=FEATURES", SACCT, "Only jobs that asked for all these features",
        |o, v| add(&mut o.features, list(&v.text()))),
    works("-R --reason=REASONS", SACCT, "Only jobs with these reasons",
        |o, v| add(&mut o.with_reasons, list(&v.text()))),
    works("-D --duplicates", SACCT, "Also the earlier runs of requeued jobs", |o, _| set(&mut o.duplicates, true)),
    works("-X --allocations", SACCT, "Jobs without their steps", |o, _| set(&mut o.allocations, true)),
    works("-s --steps[=STEPS]", SQUEUE, "List steps: all, or these",
        |o, v| set(&mut o.steps, true).and(add_jobs(o, v))),
    works("-a --allsteps", &[Sstat], "All of a job's steps, and not only the first", |o, _| set(&mut o.steps, true)),
    works("-M --clusters=NAME", &[Squeue, Sinfo, Sacct, Scancel, Scontrol, Sshare, Sprio, Sreport, Sdiag, Strigger],
        "Make sure that this is the named cluster",
        |o, v| set(&mut o.clusters, list(&v.text()))).env("+SLURM_CLUSTERS"),

    // Which nodes.
    works("-n --nodes=HOSTS", SINFO, "Only these nodes", |o, v| add(&mut o.filter.nodes, o.context.hosts(&v.text())?)),
    works("-t --states=STATES", SINFO, "Only nodes in these states; & joins states that must all hold, and ~ negates one",
        |o, v| add(&mut o.node_states, list(&v.text()))),
    works("-d --dead", SINFO, "Only nodes that are out of touch", |o, _| set(&mut o.responding, false)),
    works("-r --responding", SINFO, "Only nodes that are in touch", |o, _| set(&mut o.responding, true)),
    works("-R --list-reasons", SINFO, "Say why nodes are down or drained", |o, _| set(&mut o.reasons, true)),
    works("-T --reservation", SINFO, "List the reservations",
        |o, _| set(&mut o.reservations, true)),

    // How it looks.
    works("-O --Format=FIELDS", LISTS, "The columns by name, such as JobID:.8,State",
        |o, v| set(&mut o.format, Format::Names(v.text()))).env("SQUEUE_FORMAT2"),
    works("-o --format=FORMAT", &[Squeue, Sinfo, Sprio], "The columns by letter, such as '%.8i %T'",
        |o, v| set(&mut o.format, Format::Letters(v.text()))).env("*_FORMAT"),
    works("-o --format --fields=FIELDS", ACCOUNTS, "The columns, such as JobID,JobName%30,State", add_fields)
        .env("SACCT_FORMAT"),
    works("-o --format=FIELDS", SSHARE, "The columns, such as Account,User,FairShare", add_fields),
    works("-n --norm", SPRIO, "Show each factor from 0 to 1, without its weight", |o, _| set(&mut o.normalised, true)),
    works("-w --weights", SPRIO, "Show only the factors' weights", |o, _| set(&mut o.weights, true)),
    works("-t --time=UNIT", SREPORT, "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer",
        |o, v| set(&mut o.time_unit, Unit::parse(&v.text())?)),
    works("-T --tres=RESOURCES", SREPORT, "Count these in place of CPUs, such as cpu,gres/gpu",
        |o, v| add(&mut o.resources, list(&v.text()))),
    works("-e --helpformat", &[Sacct, Sstat, Sshare], "List the fields", |o, _| set(&mut o.list_fields, true)),
    works("-l --long", &[Squeue, Sinfo, Sacct, Sshare, Sprio], "Show more columns", |o, _| set(&mut o.long, true)),
    works("-b --brief", SACCT, "Show only the id, state and exit code", |o, _| set(&mut o.brief, true)),
    works("-h --noheader", &[Squeue, Sinfo, Sprio], "Leave out the header", |o, _| set(&mut o.no_header, true)),
    works("-n --noheader", TABLES, "Leave out the header", |o, _| set(&mut o.no_header, true)),
    works("-p --parsable", TABLES, "End each field with |", |o, _| set(&mut o.parsable, true)),
    works("-P --parsable2", TABLES, "Put | between fields", |o, _| set(&mut o.parsable, false)),
    works("--delimiter=TEXT", SACCT, "Use this in place of |", |o, v| set(&mut o.delimiter, v.text())),
    works("--json[=VERSION]", MARKED_UP, "Print JSON; list names the versions",
        |o, v| o.set_markup(Language::Json, &v.text())),
    works("--yaml[=VERSION]", MARKED_UP, "Print the same as YAML", |o, v| o.set_markup(Language::Yaml, &v.text())),
    works("--noconvert", &[Squeue, Sinfo, Sacct, Sstat], "Leave sizes in the unit in which they are kept",
        |o, _| set(&mut o.units, Units::AsKept)),
    works("--units=K|M|G|T|P", SACCT, "Show sizes in this unit",
        |o, v| set(&mut o.units,
        Units::Fixed(one_of(&v.text(), &[("K", 0), ("M", 1), ("G", 2), ("T", 3), ("P", 4)])?))),
    works("-S --sort=KEYS", &[Squeue, Sinfo, Sprio], "Sort by these fields; a minus reverses one",
        |o, v| set(&mut o.sort, v.text())).env("*_SORT"),
    works("-i --iterate=SECONDS", LISTS, "List again and again", |o, v| set(&mut o.iterate_seconds, count(&v.text())?)),
    works("-r --array", SQUEUE, "A line for each task of an array",
        |o, _| set(&mut o.each_task, true)).env("SQUEUE_ARRAY"),
    works("--array", SACCT, "A line for each task of an array", |o, _| set(&mut o.each_task, true)),
    works("-P --priority", SQUEUE, "A line for each partition in which a job waits",
        |o, _| set(&mut o.each_partition, true)).env("SQUEUE_PRIORITY"),
    works("--start", SQUEUE, "List waiting jobs, with when and where each should start",
        |o, _| set(&mut o.start_times, true)),
    works("-N --Node", SINFO, "A line for each node", |o, _| set(&mut o.each_node, true)),
    works("-e --exact", SINFO, "Never merge nodes of different sizes", |o, _| set(&mut o.exact, true)),
    works("-s --summarize", SINFO, "A line for each partition", |o, _| set(&mut o.summary, true)),
    works("-B --batch-script", SACCT, "Print the jobs' scripts", |o, _| set(&mut o.script, true)),
    works("-o --oneliner", SCONTROL, "A line for each record", |o, _| set(&mut o.one_line, true)),
    works("-d --details", SCONTROL, "Also show each job's CPUs and memory by node", |o, _| set(&mut o.details, true)),

    // What is done.
    works("-s --signal=SIGNAL", SCANCEL, "Send this signal to the steps, in place of cancelling",
        |o, v| set(&mut o.signal, signal(&v.text())?)).phrase("Unknown job signal"),
    works("-b --batch", SCANCEL, "Signal only the script",
        |o, _| set(&mut o.signal_target, SignalTarget::Script)).env("SCANCEL_BATCH"),
    works("-f --full", SCANCEL, "Signal the script, all that it started, and the steps",
        |o, _| set(&mut o.signal_target, SignalTarget::Everything)).env("SCANCEL_FULL"),
    works("-i --interactive", SCANCEL, "Ask about each job",
        |o, _| set(&mut o.interactive, true)).env("SCANCEL_INTERACTIVE"),
    works("-l --label", SATTACH, "Put the rank before each line", |o, _| set(&mut o.label, true)),
    works("--layout", SATTACH, "Only show which ranks are where", |o, _| set(&mut o.layout, true)),
    works("--input-filter=RANK", SATTACH, "Send input only to this rank's node",
        |o, v| set(&mut o.only_rank[0], number::<u32>(&v.text())?)),
    works("--output-filter=RANK", SATTACH, "Show only this rank's output",
        |o, v| set(&mut o.only_rank[1], number::<u32>(&v.text())?)),
    works("--error-filter=RANK", SATTACH, "Show only this rank's errors",
        |o, v| set(&mut o.only_rank[2], number::<u32>(&v.text())?)),
    works("-f --force", SBCAST, "Replace a file that is there", |o, _| set(&mut o.force, true)).env("SBCAST_FORCE"),
    works("-p --preserve", SBCAST, "Keep the file's times as well as its mode",
        |o, _| set(&mut o.preserve, true)).env("SBCAST_PRESERVE"),
    works("-i --immediate", &[Sacctmgr], "Make the change without asking", |o, _| set(&mut o.force, true)),
    works("-r --readonly", &[Sacctmgr], "Refuse to change anything", |o, _| set(&mut o.read_only, true)),
    works("-s --associations", &[Sacctmgr], "A line for each account of each user", |o, _| set(&mut o.details, true)),
    works("-Q --quiet", &[Scancel, Scontrol, Sattach, Sacctmgr], "Print only serious errors",
        |o, _| set(&mut o.quiet, true)),
    works("-v --verbose", SCANCEL, "Name each job, and those that had already ended",
        |o, _| set(&mut o.verbose, true)).env("SCANCEL_VERBOSE"),
    works("-a --all", &[Squeue, Sinfo, Scontrol], "Also hidden partitions, and those that are not for your groups",
        |o, _| set(&mut o.all_partitions, true)).env("*_ALL"),
    works("--hide", &[Squeue, Sinfo, Scontrol], "Undo --all", |o, _| set(&mut o.all_partitions, false)),
    works("-m --partition", SSHARE, "Show the partition of each association that is for one", |o, _| set(&mut o.each_partition, true)),
    works("-r --reset", &[Sdiag], "Start the counts again", |o, _| set(&mut o.reset, true)),
    works("-t --sort-by-time", &[Sdiag], "Put the requests that took longest first", |o, _| set(&mut o.by_time, true)),

    works("--set", STRIGGER, "Set a trigger", |o, _| set(&mut o.trigger.verb, Some(TriggerVerb::Set))),
    works("--get", STRIGGER, "List triggers", |o, _| set(&mut o.trigger.verb, Some(TriggerVerb::Get))),
    works("--clear", STRIGGER, "Remove triggers", |o, _| set(&mut o.trigger.verb, Some(TriggerVerb::Clear))),
    works("-f --fini", STRIGGER, "When the job ends", |o, _| add(&mut o.trigger.events, vec![TriggerEvent::JobEnded])),
    works("-t --time", STRIGGER, "At the job's time limit", |o, _| add(&mut o.trigger.events, vec![TriggerEvent::TimeLimit])),
    works("-d --down", STRIGGER, "When a node goes down", |o, _| add(&mut o.trigger.events, vec![TriggerEvent::NodeDown])),
    works("-D --drained", STRIGGER, "When a node is drained, and has no job left", |o, _| add(&mut o.trigger.events, vec![TriggerEvent::NodeDrained])),
    works("-u --up", STRIGGER, "When a node is no longer down", |o, _| add(&mut o.trigger.events, vec![TriggerEvent::NodeUp])),
    works("-I --idle", STRIGGER, "When a node has been idle for --offset", |o, _| add(&mut o.trigger.events, vec![TriggerEvent::NodeIdle])),
    works("-r --reconfig", STRIGGER, "When the configuration is read again", |o, _| add(&mut o.trigger.events, vec![TriggerEvent::Reconfigured])),
    works("-i --id=ID", STRIGGER, "Only this trigger", |o, v| set(&mut o.trigger.filter.id, Some(number(&v.text())?))),
    works("-j --jobid=JOB", STRIGGER, "Watch this job", |o, v| set(&mut o.trigger.filter.job, Some(JobId(number(&v.text())?)))),
    works("-n --node[=HOSTS]", STRIGGER, "Watch these nodes, or all", |o, v| add(&mut o.trigger.nodes, crate::values::hosts(&v.text())?)),
    works("--user=NAME", STRIGGER, "Only this user's triggers", |o, v| set(&mut o.trigger.filter.user, Some(v.text().to_string()))),
    works("-o --offset=SECONDS", STRIGGER, "So long after the event, or before it if below zero",
        |o, v| set(&mut o.trigger.offset, number::<i32>(&v.text())?)),
    works("-p --program=PATH", STRIGGER, "What to run, with the job's id or the nodes as its last argument",
        |o, v| set(&mut o.trigger.program, Some(v.text().to_string()))),
    works("--flags=PERM", STRIGGER, "Keep the trigger after it has fired",
        |o, v| set(&mut o.trigger.is_permanent, one_of(&v.text(), &[("PERM", true)])?)),
    works("-N --noheader", STRIGGER, "Leave out the header", |o, _| set(&mut o.no_header, true)),
    works("-Q --quiet", STRIGGER, "Do not mind if there is nothing to clear", |o, _| set(&mut o.quiet, true)),

    works("-e --edit", SCRONTAB, "Edit your crontab, with $VISUAL or $EDITOR", |o, _| set(&mut o.crontab, Some(CrontabVerb::Edit))),
    works("-l --list", SCRONTAB, "Print it", |o, _| set(&mut o.crontab, Some(CrontabVerb::List))),
    works("-r --remove", SCRONTAB, "Remove it, and cancel its waiting jobs", |o, _| set(&mut o.crontab, Some(CrontabVerb::Remove))),
    works("-u --user=USER", SCRONTAB, "List or remove this user's, as root", |o, v| set(&mut o.filter.uids, vec![uid(&v.text())?])),

    works("--tls-cert=FILE", RESTD, "Speak TLS, with the certificates in this PEM file",
        |o, v| set(&mut o.tls[0], Some(v.os().into()))),
    works("--tls-key=FILE", RESTD, "The certificate's key", |o, v| set(&mut o.tls[1], Some(v.os().into()))),
    works("-u --user=USER", RESTD, "As root, go on as this user once the ports are open",
        |o, v| set(&mut o.run_as[0], uid(&v.text())?)),
    works("-g --group=GROUP", RESTD, "And with this group", |o, v| set(&mut o.run_as[1], gid(&v.text())?)),
    works("--max-connections=N", RESTD, "Keep further clients waiting; by default there may be 256",
        |o, v| set(&mut o.max_connections, count(&v.text())?)).env("SLURMRESTD_MAX_CONNECTIONS"),
    works("--generate-openapi-spec", RESTD, "Only print the OpenAPI description", |o, _| set(&mut o.prints_openapi, true)),
    works("-v --verbose", RESTD, "Log each request", |o, _| set(&mut o.verbose, true)),

    help("--help --usage", &[Squeue, Sinfo, Scancel, Sshare, Sprio, Strigger]),
    help("-h --help --usage", &[Sacct, Sstat, Scontrol, Sbcast, Sacctmgr, Sreport, Sdiag, Scrontab, Slurmrestd]),
    help("-h -u --help --usage", SATTACH),
    version(ALL),

    no_effect("-v --verbose", &[Squeue, Sinfo, Sacct, Sstat, Scontrol, Sattach, Sbcast, Sshare, Sprio, Sreport],
        "There is nothing more to say"),
    no_effect("-a --auth=PLUGINS", RESTD, "Every request needs a token"),
    no_effect("-s --openapi=PLUGINS", RESTD, "All routes are always served"),
    no_effect("-d --data-parser=PLUGINS", RESTD, "All versions are always served"),
    no_effect("-t --threads=N", RESTD, "Each request gets a thread"),
    no_effect("-f --config=FILE", RESTD, "The cluster is found as by any other command"),
    no_effect("-a --all", &[Sdiag], "Everything is shown anyway"),
    no_effect("-a --all_clusters", SREPORT, ONE_CLUSTER),
    no_effect("-F --future", &[Sinfo, Scontrol], "No node is hidden"),
    no_effect("--federation", &[Squeue, Sinfo, Sacct, Scontrol, Sprio, Sreport], ONE_CLUSTER),
    no_effect("--local", &[Squeue, Sinfo, Sacct, Scontrol, Sprio, Sreport], ONE_CLUSTER),
    no_effect("--sibling", &[Squeue, Scontrol, Sprio], ONE_CLUSTER),
    no_effect("-L --allclusters", SACCT, ONE_CLUSTER),
    no_effect("--array-unique", SQUEUE, "Waiting tasks that are alike already share a line"),
    no_effect("--only-job-state", SQUEUE, "It spares Slurm's server, and a full listing is cheap here"),
    no_effect("--expand-patterns", &[Squeue, Sacct], "File names are always shown filled in"),
    no_effect("--use-local-uid", SACCT, "A job's user name is the one that it had at submission"),
    no_effect("-c --cron", SCANCEL, "A scrontab job can be cancelled without it"),
    no_effect("--ctld", SCANCEL, "Signals always go by way of the server"),
    no_effect("-H --hurry", SCANCEL, "There are no burst buffers to wait for"),
    no_effect("-C --compress[=KIND]", SBCAST, ONE_STREAM),
    no_effect("-F --fanout --treewidth=N", SBCAST, ONE_STREAM),
    no_effect("-s --size=SIZE", SBCAST, ONE_STREAM),
    no_effect("-t --timeout=SECONDS", SBCAST, "sbcast waits out a daemon's absence by itself"),
    no_effect("--exclude=PATHS", SBCAST, "It applies only to --send-libs"),

    refused("--notme", SQUEUE, "Name the other users with --user"),
    refused("--sibling=CLUSTER", SCANCEL, ONE_CLUSTER),
    refused("-c --completion", SACCT, "There is one record of jobs, which sacct reads without this"),
    refused("-f --file=FILE", SACCT, "There is one record of jobs, which sacct reads without this"),
    refused("-x --associations=IDS", SACCT, "Associations have no numbers; use --user and --account"),
    refused("-F --flags=FLAGS", SACCT, "Muster does not record which scheduler started a job"),
    refused("--env-vars", SACCT, "A job's environment is never handed out"),
    refused("--whole-hetjob[=yes|no]", SACCT, "Name the job for all of it, or JOB+N for one component"),
    refused("-i --pidformat", &[Sstat], "Use scontrol listpids on the node"),
    refused("-u --uid=USER", SCONTROL, "A command acts as whoever runs it; use sudo -u"),
    refused("--pty", SATTACH, "Only srun can have a step's terminal; use srun --jobid --overlap --pty"),
    refused("--send-libs[=yes|no]", SBCAST, "Copy each library with its own sbcast").env("SBCAST_SEND_LIBS"),
    refused("-Z --no-allocation", SBCAST, "Files are copied only inside a job"),
    refused("-w --nodelist=HOSTS", SBCAST, "Files are copied only inside a job"),
];
