//! `squeue`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result};
use muster_model::*;
use muster_slurm::fields::jobs::{self, Row, TABLE};
use muster_slurm::fields::{self, Layout, Style};
use muster_slurm::json;
use muster_slurm::options::{Format, QueryOptions};
use muster_slurm::values::{dates, ids, states};

use crate::cluster::{Cluster, GLANCE, LONG_LOOK, Refused};

pub(super) fn run(mut options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    // The list of jobs may stand apart from its option.
    options.jobs.extend(ids::parse(&super::texts(&others).join(",")).map_err(Error::msg).context("Invalid job id")?);
    options.states.get_or_insert(if options.start_times { vec![State::Pending] } else { states::LIVE.into() });
    let usual = match options {
        QueryOptions { steps: true, .. } => "%.15i %.8j %.9P %.8u %.9M %N",
        QueryOptions { start_times: true, .. } => "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
        QueryOptions { long: true, .. } => "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
        _ => "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    };
    let format = options.format.clone().unwrap_or(Format::Letters(usual.into()));
    let mut layout = Layout::listing(TABLE, &format).map_err(Error::msg).context("Invalid job format specification")?;
    layout
        .columns
        .iter_mut()
        .filter(|column| options.steps && column.field.is_named("%i"))
        .for_each(|column| column.header = "STEPID");

    let cluster = Cluster::find().context("slurm_load_jobs error")?;
    let needs_name = options.json || layout.columns.iter().any(|column| column.field.is_named("Cluster"));
    let name = if needs_name { cluster.about()?.config.name } else { String::new() };
    let shows_start =
        layout.columns.iter().any(|column| ["%S", "%e", "%Y"].iter().any(|letter| column.field.is_named(letter)));
    super::print_listing(&options, &cluster, || {
        let mut jobs = load(&cluster, &options).context("slurm_load_jobs error")?;
        if shows_start || options.json {
            cluster.estimate(&mut jobs, if options.json && !options.start_times { GLANCE } else { LONG_LOOK })?;
        }
        let mut rows = rows(&jobs, &options, &name);
        let usual_order = if options.steps {
            "P,i"
        } else if options.start_times {
            "S,i"
        } else {
            "P,t,-p,i"
        };
        fields::sort(TABLE, options.sort.as_deref().unwrap_or(usual_order), &mut rows, |value, row| value(row))
            .map_err(Error::msg)
            .context("Invalid sort specification")?;
        if options.json {
            let items = rows.iter().map(|row| row.step.map_or_else(|| json::job(row), |step| json::step(row, step)));
            return Ok(json::document(&name, if options.steps { "steps" } else { "jobs" }, items.collect()));
        }
        let (mut text, style) = (String::new(), Style { units: options.units, ..Style::default() });
        if !options.no_header {
            layout.header(&mut text);
        }
        rows.iter().for_each(|row| layout.line(&mut text, &style, |value| value(row)));
        Ok(text)
    })
}

fn load(cluster: &Cluster, options: &QueryOptions) -> Result<Vec<Job>> {
    let Some(filter) = options.filter() else { return Ok(Vec::new()) };
    let found = cluster.jobs(filter.clone())?;
    // One id that is not known at all is an error, but in a list it is only left out.
    if let [JobRef { id, .. }] = *filter.jobs
        && found.is_empty()
        && cluster.jobs(Filter::job(id))?.is_empty()
    {
        return Err(Refused(Refusal::UnknownJob(id)).into());
    }
    if !options.each_partition && found.iter().all(|job| job.array.is_none()) {
        return Ok(found);
    }
    let jobs = found.into_iter().flat_map(|job| jobs::narrow(job, &filter.jobs, options.each_task));
    Ok(if options.each_partition { jobs.flat_map(in_each_partition).collect() } else { jobs.collect() })
}

fn in_each_partition(job: Job) -> Vec<Job> {
    let only_in = |name: &String| Job {
        request: JobRequest { partitions: vec![name.clone()], ..JobRequest::clone(&job.request) }.into(),
        ..job.clone()
    };
    if job.is_pending() { job.request.partitions.iter().map(only_in).collect() } else { vec![job] }
}

fn rows<'a>(jobs: &'a [Job], options: &QueryOptions, cluster: &'a str) -> Vec<Row<'a>> {
    let now = dates::now();
    let rows = jobs.iter().map(|job| Row { job, step: None, now, cluster, accounting: false });
    if !options.steps {
        return rows.collect();
    }
    let is_named =
        |job, step: &Step| options.jobs.is_empty() || options.jobs.iter().any(|named| named.covers(job, step.id));
    rows.flat_map(|row| {
        row.job
            .steps
            .iter()
            .filter(move |step| is_named(row.job, step))
            .map(move |step| Row { step: Some(step), ..row })
    })
    .collect()
}
