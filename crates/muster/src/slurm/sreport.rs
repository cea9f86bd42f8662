//! `sreport`.

use std::ffi::OsString;

use anyhow::{Error, Result};
use muster_client::{Client, console};
use muster_model::HistoryQuery;
use muster_proto::request;
use muster_slurm::options::QueryOptions;
use muster_slurm::reports::{Report, TABLE};

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    let report = Report::parse(&super::texts(&others), options.time_unit, &options.resources).map_err(Error::msg)?;
    let layout = super::accounting_layout(TABLE, &report.fields(), &options)?;
    let cluster = Client::find()?;
    cluster.check_name(&[&options.clusters[..], &report.clusters].concat())?;
    let from = Some(report.from);
    let to = Some(report.to);
    let attempts = cluster.history(HistoryQuery {
        from,
        to,
        every_attempt: true,
        without_steps: true,
        ..HistoryQuery::default()
    })?;
    let jobs: Vec<_> = attempts.into_iter().map(|attempt| attempt.job).collect();
    let view = cluster.view()?;
    let mut rows = report.rows(&jobs, &cluster.call(request::Directory)?, &view);
    if report.shows_outages() {
        report.add_outages(
            &mut rows,
            &cluster.list(request::Outages(report.from, report.to))?,
            &view,
        );
    }
    if !options.no_header {
        console::print(report.title())?;
    }
    super::print_whole(layout, &options, &rows, |value, row| value(row)).map(|()| 0)
}
