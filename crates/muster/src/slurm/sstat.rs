//! `sstat`.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use muster_client::{Client, console, step};
use muster_model::{Filter, StepId};
use muster_slurm::fields::jobs::{Row, TABLE};
use muster_slurm::options::QueryOptions;
use muster_slurm::values::{dates, ids};

use super::sacct;

const USUAL: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,\
    MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq,ReqCPUFreqMin,\
    ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,\
    MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,\
    TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot";

pub(super) fn run(mut options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    if options.list_fields {
        return super::list_fields(TABLE);
    }
    options
        .jobs
        .extend(ids::parse(&super::texts(&others).join(",")).map_err(anyhow::Error::msg)?);
    ensure!(!options.jobs.is_empty(), "You must specify a job, with --jobs");
    let layout = sacct::layout(&options, USUAL)?;
    let cluster = Client::find()?;
    let mut measured = Vec::new();
    for named in &options.jobs {
        let before = measured.len();
        for job in cluster.jobs(Filter::job(named.job.clone()))? {
            let mut steps: Vec<_> = job
                .listed_steps()
                .map(|step| step.id)
                .filter(|&step| named.covers(&job, step))
                .collect();
            steps.sort_by_key(|&step| (step == StepId::Batch, step));
            steps.truncate(if options.steps { usize::MAX } else { 1 });
            for step in steps {
                match step::measure(&cluster, job.id, step, None) {
                    Ok(step) => measured.push((job.clone(), step)),
                    Err(error) => console::error(format_args!("{error:#}")),
                }
            }
        }
        if measured.len() == before {
            console::error(format_args!("no steps running for job {}", named.job.id));
        }
    }
    let now = dates::now();
    let rows = measured.iter().map(|(job, step)| Row {
        job,
        step: Some(step),
        now,
        cluster: "",
        accounting: true,
    });
    super::print_accounting(&layout, &options, rows, |value, row| value(row))?;
    Ok(0)
}
