//! `strigger`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result, ensure};
use muster_client::{Client, console};
use muster_model::TriggerFilter;
use muster_proto::request;
use muster_slurm::options::QueryOptions;
use muster_slurm::triggers::{self, TriggerVerb};

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    super::expect_no_more(&others)?;
    let asked = &options.trigger;
    let verb = asked.verb.context("say --set, --get or --clear")?;
    let cluster = Client::find()?;
    cluster.check_name(&options.clusters)?;
    match verb {
        TriggerVerb::Set => {
            for trigger in asked.triggers().map_err(Error::msg)? {
                cluster.call(request::SetTrigger(trigger))?;
            }
        }
        TriggerVerb::Get => {
            let all = cluster.call(request::Triggers(asked.filter.clone()))?;
            let lines = Vec::from_iter(all.iter().filter(|trigger| asked.picks(trigger)).map(triggers::show));
            let header = (!options.no_header && !lines.is_empty()).then(triggers::header);
            console::print(header.into_iter().chain(lines).collect::<String>())?;
        }
        TriggerVerb::Clear => {
            ensure!(
                asked.filter != TriggerFilter::default() && asked.events.is_empty() && asked.nodes.is_empty(),
                "choose the triggers to clear by --id, --jobid or --user alone"
            );
            let cleared = cluster.call(request::ClearTriggers(asked.filter.clone()))?;
            ensure!(
                cleared > 0 || options.quiet,
                "there is no such trigger; strigger --get lists them"
            );
        }
    }
    Ok(0)
}
