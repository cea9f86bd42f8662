//! `sacct`.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use muster_client::{Client, console};
use muster_model::{Attempt, HistoryQuery, Job, Script, Step, Timestamp};
use muster_proto::request;
use muster_slurm::fields::Layout;
use muster_slurm::fields::jobs::{self, Row, TABLE};
use muster_slurm::json::accounted::{AccountedJob, AccountedJobs};
use muster_slurm::options::QueryOptions;
use muster_slurm::values::{dates, ids};

const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,\
    MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,\
    NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,\
    ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,\
    MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,\
    TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    super::expect_no_more(&others)?;
    if options.list_fields {
        return super::list_fields(TABLE);
    }
    let layout = layout(
        &options,
        if options.brief {
            BRIEF
        } else if options.long {
            LONG
        } else {
            USUAL
        },
    )?;
    let cluster = Client::find()?;
    cluster.check_name(&options.clusters)?;
    let needs_name = options.markup.is_some() || layout.columns.iter().any(|column| column.field.is_named("Cluster"));
    let name = if needs_name {
        cluster.about()?.config.name
    } else {
        String::new()
    };
    let now = dates::now();
    let attempts = load(&cluster, &options)?;
    let jobs = attempts.iter().map(|Attempt { job, steps }| {
        (
            Row {
                job,
                step: None,
                now,
                cluster: &name,
                accounting: true,
            },
            steps,
        )
    });
    let jobs: Vec<_> = jobs.filter(|(row, _)| is_wanted(row, &options)).collect();
    ensure!(
        !options.script || !options.jobs.is_empty(),
        "--batch-script needs --jobs"
    );
    if let Some(markup) = options.markup {
        let mut all = Vec::new();
        for (row, steps) in &jobs {
            let mut job = AccountedJob::new(row, steps);
            if options.script {
                job.script = cluster.call(request::Script(row.job.id))?.text.to_string();
            }
            all.push(job);
        }
        super::print_document(markup, &name, AccountedJobs { jobs: all })?;
    } else if options.script {
        for (Row { job, .. }, _) in jobs {
            let Script { text: script, .. } = cluster.call(request::Script(job.id))?;
            let header = if options.no_header {
                String::new()
            } else {
                format!("Batch Script for {}\n{}\n", ids::show(job), "-".repeat(80))
            };
            console::print([header.as_bytes(), &script].concat())?;
        }
    } else {
        let with_steps = jobs.iter().flat_map(|&(row, steps)| {
            [row].into_iter().chain(steps.iter().map(move |step| Row {
                step: Some(step),
                ..row
            }))
        });
        let is_named = |row: &Row| match row.step {
            Some(step) => options.jobs.iter().any(|named| named.covers(row.job, step.id)),
            None => options
                .jobs
                .iter()
                .any(|named| row.job.is_named_by(&named.job) && (named.step.is_none() || options.allocations)),
        };
        super::print_accounting(
            &layout,
            &options,
            with_steps.filter(|row| options.jobs.is_empty() || is_named(row)),
            |value, row| value(row),
        )?;
    }
    Ok(0)
}

pub(super) fn layout(options: &QueryOptions, usual: &str) -> Result<Layout<jobs::Getter>> {
    super::accounting_layout(TABLE, options.field_names().unwrap_or(usual), options)
}

fn load(cluster: &Client, options: &QueryOptions) -> Result<Vec<Attempt>> {
    let Some(mut filter) = options.filter() else {
        return Ok(Vec::new());
    };
    let caller = nix::unistd::getuid();
    if options.all_users {
        filter.uids.clear();
    } else if filter.uids.is_empty() && filter.jobs.is_empty() && !caller.is_root() {
        filter.uids.push(caller.as_raw());
    }
    let (from, to) = dates::accounting_window(&filter, options.from, options.to).map_err(anyhow::Error::msg)?;
    let names = filter.jobs.clone();
    let query = HistoryQuery {
        may_skip_waiting: false,
        newest: None,
        without_family: false,
        filter,
        from,
        to,
        every_attempt: options.duplicates,
        without_steps: options.allocations,
    };
    let mut attempts = Vec::new();
    for Attempt { mut job, mut steps } in cluster.history(query)? {
        if options.truncate {
            truncate(
                &mut job,
                &mut steps,
                from.unwrap_or_default(),
                options.to.unwrap_or(Timestamp::NEVER),
            );
        }
        // Only a job that has not run can stand for several tasks, and it has no steps.
        attempts.extend(
            jobs::narrow(job, &names, options.array_rows())
                .into_iter()
                .map(|job| Attempt {
                    job,
                    steps: std::mem::take(&mut steps),
                }),
        );
    }
    attempts
        .sort_by_key(|Attempt { job, .. }| (job.family(), job.array.as_ref().and_then(|array| array.tasks.first())));
    Ok(attempts)
}

fn truncate(job: &mut Job, steps: &mut [Step], from: Timestamp, to: Timestamp) {
    let cut = |start: &mut Timestamp, end: &mut Option<Timestamp>| {
        *start = (*start).max(from);
        *end = end.map(|end| end.min(to)).or(Some(to).filter(|&to| to < dates::now()));
    };
    for run in job.run.iter_mut() {
        cut(&mut run.started, &mut job.ended);
    }
    for step in steps.iter_mut() {
        cut(&mut step.started, &mut step.ended);
    }
}

fn is_wanted(row: &Row, options: &QueryOptions) -> bool {
    let limit = row.job.limits.time_limit;
    let constraint = &row.job.request.shape.constraint;
    options
        .node_counts
        .as_ref()
        .is_none_or(|counts| counts.contains(&row.nodes()))
        && options
            .cpu_counts
            .as_ref()
            .is_none_or(|counts| counts.contains(&row.cpus()))
        && options.min_time.is_none_or(|min| limit >= min)
        && options.max_time.or(options.min_time).is_none_or(|max| limit <= max)
        && options.features.iter().all(|wanted| {
            constraint
                .iter()
                .flat_map(|constraint| constraint.features())
                .any(|feature| feature == wanted)
        })
        && (options.with_reasons.is_empty()
            || options
                .with_reasons
                .iter()
                .any(|reason| reason.eq_ignore_ascii_case(&row.reason())))
}
