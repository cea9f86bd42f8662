//! `sdiag`.

use std::cmp::Reverse;
use std::ffi::OsString;

use anyhow::Result;
use muster_client::{Client, console};
use muster_model::Timing;
use muster_proto::request;
use muster_slurm::diagnostics::Diagnostics;
use muster_slurm::json;
use muster_slurm::options::QueryOptions;
use muster_slurm::values::user_name;

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    super::expect_no_more(&others)?;
    let cluster = Client::find()?;
    cluster.check_name(&options.clusters)?;
    let counts = cluster.call(request::Statistics { reset: options.reset })?;
    if options.reset && options.markup.is_none() {
        return Ok(console::print("Reset scheduling statistics\n").map(|()| 0)?);
    }
    if let Some(markup) = options.markup {
        return super::print_document(
            markup,
            &cluster.about()?.config.name,
            json::server::Diagnostics::from(counts),
        );
    }
    let rows = |mut named: Vec<(String, Timing)>| {
        named.sort_by_key(|(_, timing)| {
            Reverse(if options.by_time {
                timing.total.as_micros()
            } else {
                timing.count.into()
            })
        });
        named
            .into_iter()
            .map(|(name, timing)| (name, timing.count, timing.total))
            .collect()
    };
    let user = |(uid, timing): (u32, Timing)| (format!("{:<15} ({uid:>8})", user_name(uid)), timing);
    // Muster's requests have no numbers.
    let requests = counts
        .requests
        .into_iter()
        .map(|(name, timing)| (format!("{name:<39} (    0)"), timing));
    let diagnostics = Diagnostics {
        since: counts.since,
        jobs: [
            counts.submitted,
            counts.started,
            counts.completed,
            counts.cancelled,
            counts.failed,
        ],
        pending: counts.pending,
        running: counts.running,
        cycles: counts.rounds.count,
        cycle_times: [counts.rounds.last, counts.rounds.longest, counts.rounds.total],
        backfilled: [
            counts.backfilled,
            counts.backfilled.saturating_sub(counts.backfilled_before),
        ],
        requests: rows(requests.collect()),
        users: rows(counts.users.into_iter().map(user).collect()),
    };
    Ok(console::print(diagnostics.show()).map(|()| 0)?)
}
