//! `sattach`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result, bail};
use muster_client::step::{self, Destination, Source, StepOptions, StepPlan};
use muster_client::{Client, Refused, console};
use muster_model::{Filter, Refusal, StepId, hostlist};
use muster_proto::client::{Purpose, StepCredential};
use muster_proto::request;
use muster_slurm::options::QueryOptions;
use muster_slurm::values::ids::{self, Named};

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    let named = ids::parse(&super::texts(&others).join(",")).map_err(Error::msg)?;
    let [
        Named {
            job: name,
            step: Some(step @ StepId::Numbered(_)),
        },
    ] = named.as_slice()
    else {
        bail!("name one step that srun started, such as 12.0; a script's own output is in its file");
    };
    let cluster = Client::find()?;
    let job = cluster
        .jobs(Filter::job(name.clone()))?
        .into_iter()
        .find(|job| name.tasks.is_some() || name.component.is_some() || job.id == name.id);
    let job = job.ok_or(Refused(Refusal::UnknownJob(name.id)))?;
    let credential: StepCredential = cluster
        .call(request::Admit(job.id, *step))
        .context("Could not get job step info")?;
    if options.layout {
        let step = &credential.step;
        let nodes = step.parts.iter().enumerate().map(|(index, part)| {
            let ranks: Vec<_> = part.ranks.iter().map(u32::to_string).collect();
            format!(
                "\tNode {index} ({}), {} task(s): {}\n",
                part.node,
                ranks.len(),
                ranks.join(" ")
            )
        });
        let summary = format!(
            "{} tasks, {} nodes ({})",
            step.tasks(),
            step.parts.len(),
            hostlist::compress(step.nodes())
        );
        return Ok(console::print(format!(
            "Job step layout:\n\t{summary}\n\n{}",
            nodes.collect::<String>()
        ))
        .map(|()| 0)?);
    }
    let [input, output, error] = options.only_rank;
    let plan = StepPlan {
        job,
        credentials: vec![credential],
        purpose: Purpose::Watch,
        display: None,
        spawner: None,
        input: Source::Standard(input),
        outputs: [output, error].map(Destination::Standard),
        policy: StepOptions {
            label: options.label,
            quiet: options.quiet,
            ..StepOptions::default()
        },
    };
    Ok(step::drive(&cluster, plan)?.status())
}
