//! `squeue`.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use muster_client::{Client, GLANCE, LONG_LOOK, Refused};
use muster_model::{Filter, Job, JobRef, JobState, Refusal, Step};
use muster_slurm::fields::Format;
use muster_slurm::fields::jobs::{self, Getter, Row, TABLE};
use muster_slurm::fields::{Layout, Sorter, Style};
use muster_slurm::json::Markup;
use muster_slurm::json::jobs::Jobs;
use muster_slurm::json::steps::Steps;
use muster_slurm::options::QueryOptions;
use muster_slurm::printable;
use muster_slurm::values::{dates, ids, states};

pub(super) fn run(mut options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    // The list of jobs may stand apart from its option.
    options.jobs.extend(
        ids::parse(&super::texts(&others).join(","))
            .map_err(Error::msg)
            .context("Invalid job id")?,
    );
    options.states.get_or_insert(if options.start_times {
        vec![JobState::Pending]
    } else {
        states::LIVE.into()
    });
    options.filter.only_listed =
        !options.all_partitions && options.jobs.is_empty() && options.filter.partitions.is_empty();
    let usual = match options {
        QueryOptions { steps: true, .. } => "%.15i %.8j %.9P %.8u %.9M %N",
        QueryOptions { start_times: true, .. } => "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
        QueryOptions { long: true, .. } => "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
        _ => "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    };
    let format = options.format.clone().unwrap_or(Format::Letters(usual.into()));
    let mut layout = Layout::listing(TABLE, &format)
        .map_err(Error::msg)
        .context("Invalid job format specification")?;
    for column in layout
        .columns
        .iter_mut()
        .filter(|column| options.steps && column.field.is_named("%i"))
    {
        column.header = "STEPID";
    }

    let usual_order = match options {
        QueryOptions { steps: true, .. } => "P,i",
        QueryOptions { start_times: true, .. } => "S,i",
        _ => "P,t,-p,i",
    };
    let order = options.sort.as_deref().unwrap_or(usual_order);

    let cluster = Client::find().context("slurm_load_jobs error")?;
    let shows = |names: &[&str]| {
        layout
            .columns
            .iter()
            .any(|column| names.iter().any(|name| column.field.is_named(name)))
    };
    if !options.filter.nodes.is_empty() {
        let view = cluster.view()?;
        let known = HashSet::<_>::from_iter(view.nodes.iter().map(|node| &node.record.name));
        if let Some(name) = options.filter.nodes.iter().find(|name| !known.contains(name)) {
            bail!("Invalid node name {}\n`sinfo -N` lists the nodes.", printable(name));
        }
    }
    let is_marked_up = options.markup.is_some();
    let name = if is_marked_up || shows(&["Cluster"]) {
        cluster.about()?.config.name
    } else {
        String::new()
    };
    let glances = is_marked_up && !options.start_times;
    let look_ahead = (is_marked_up || shows(&["%S", "%e", "%Y"])).then_some(if glances { GLANCE } else { LONG_LOOK });
    let query = Query {
        cluster: &cluster,
        options: &options,
        name: &name,
        look_ahead,
    };
    super::print_listing(&options, &cluster, || match options.markup {
        Some(markup) => query.document(order, markup),
        None => query.table(order, &layout),
    })
}

struct Query<'a> {
    cluster: &'a Client,
    options: &'a QueryOptions,
    /// The cluster's.
    name: &'a str,
    /// How long the server may work on start times, if they are shown.
    look_ahead: Option<Duration>,
}

fn sorter<T>(order: &str) -> Result<Sorter<Getter, T>> {
    Sorter::new(TABLE, order)
        .map_err(Error::msg)
        .context("Invalid sort specification")
}

impl Query<'_> {
    fn document(&self, order: &str, markup: Markup) -> Result<String> {
        let sorted = self.fold_rows(sorter(order)?, |items, row| {
            items.add((row.job.clone(), row.step.map(|step| step.id)), |value, _| value(row));
        })?;
        let (jobs, steps): (Vec<_>, Vec<_>) = sorted.finish().unzip();
        if !self.options.steps {
            return super::document(markup, self.name, Jobs::new(&jobs, &self.cluster.view()?), Vec::new());
        }
        let now = dates::now();
        let rows = jobs.iter().zip(steps).map(|(job, step)| Row {
            job,
            step: step.and_then(|id| job.step(id)),
            now,
            cluster: self.name,
            accounting: false,
        });
        let steps = Steps::new(&Vec::from_iter(rows));
        let warnings = steps.warnings();
        super::document(markup, self.name, steps, warnings)
    }

    /// Lines are laid out while the server is still sending, and put in order afterwards.
    fn table(&self, order: &str, layout: &Layout<Getter>) -> Result<String> {
        let style = Style {
            units: self.options.units,
            ..Style::default()
        };
        let (lines, spans) = self.fold_rows((String::new(), sorter(order)?), |(lines, spans), row| {
            let start = lines.len();
            layout.line(lines, &style, |value| value(row));
            spans.add(start..lines.len(), |value, _| value(row));
        })?;
        let mut text = String::new();
        if !self.options.no_header {
            layout.header(&mut text);
        }
        text.reserve(lines.len());
        text.extend(spans.finish().map(|span| &lines[span]));
        Ok(text)
    }

    fn fold_rows<S: Clone>(&self, mut sum: S, add: impl Fn(&mut S, &Row)) -> Result<S> {
        // The server may be waited for, so the time is taken when the first job has come.
        let now = LazyCell::new(dates::now);
        let named = &self.options.jobs;
        let add_rows = |sum: &mut S, job: Job| {
            let row = Row {
                job: &job,
                step: None,
                now: *now,
                cluster: self.name,
                accounting: false,
            };
            if !self.options.steps {
                return add(sum, &row);
            }
            let is_named = |step: &&Step| named.is_empty() || named.iter().any(|name| name.covers(&job, step.id));
            for step in job.listed_steps().filter(is_named) {
                add(
                    sum,
                    &Row {
                        step: Some(step),
                        ..row
                    },
                );
            }
        };
        let Some(patience) = self.look_ahead else {
            return self.fold_jobs(sum, add_rows);
        };
        let mut jobs = self.fold_jobs(Vec::new(), Vec::push)?;
        self.cluster.estimate(&mut jobs, patience)?;
        for job in jobs {
            add_rows(&mut sum, job);
        }
        Ok(sum)
    }

    fn fold_jobs<S: Clone>(&self, empty: S, add: impl Fn(&mut S, Job)) -> Result<S> {
        let Some(filter) = self.options.filter() else {
            return Ok(empty);
        };
        let QueryOptions {
            each_task,
            each_partition,
            ..
        } = *self.options;
        let add_parts = |(sum, has_any): &mut (S, bool), job: Job| {
            *has_any = true;
            if job.array.is_none() && !each_partition {
                return add(sum, job);
            }
            let rows = if each_task {
                jobs::ArrayRows::OnePerTask
            } else {
                jobs::ArrayRows::Folded
            };
            let parts = jobs::narrow(job, &filter.jobs, rows).into_iter();
            for job in parts.flat_map(|job| {
                if each_partition {
                    in_each_partition(job)
                } else {
                    vec![job]
                }
            }) {
                add(sum, job);
            }
        };
        let load = || {
            let (sum, has_any) = self
                .cluster
                .fold_jobs(filter.clone(), || (empty.clone(), false), add_parts)?;
            match *filter.jobs {
                // One id that is not known at all is an error, but in a list it is only left out.
                [JobRef { id, .. }] if !has_any && self.cluster.jobs(Filter::job(id))?.is_empty() => {
                    Err(Error::new(Refused(Refusal::UnknownJob(id))))
                }
                _ => Ok(sum),
            }
        };
        load().context("slurm_load_jobs error")
    }
}

fn in_each_partition(job: Job) -> Vec<Job> {
    let only_in = |name: &String| {
        let mut copy = job.clone();
        Arc::make_mut(&mut copy.request).partitions = vec![name.clone()];
        copy
    };
    if job.is_pending() {
        job.request.partitions.iter().map(only_in).collect()
    } else {
        vec![job]
    }
}
