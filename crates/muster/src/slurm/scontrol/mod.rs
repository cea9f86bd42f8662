//! `scontrol`.

mod change;
mod processes;
mod show;

use std::ffi::OsString;
use std::time::Instant;

use anyhow::{Context, Error, Result, bail, ensure};
use muster_client::{Client, console};
use muster_model::{Action, Filter, Hold, NodeChange, Script};
use muster_proto::request;
use muster_slurm::json::server::Pings;
use muster_slurm::options::QueryOptions;
use muster_slurm::values::{count, ids, keyword};
use muster_slurm::{SLURM_VERSION, node_changes};

use self::change::{act, act_on_named, change_nodes, create, delete, update};
pub(super) use self::show::configuration;
use self::show::show;

const USUAL_TOKEN_SECONDS: u32 = 1800;

type Verb = fn(&QueryOptions, &[String]) -> Result<u8>;

const VERBS: &[(&str, Verb)] = &[
    ("show", show),
    ("update", update),
    ("hold", |options, words| {
        act_on_named(options, words, Action::Hold(None))
    }),
    ("uhold", |options, words| {
        act_on_named(options, words, Action::Hold(Some(Hold::User)))
    }),
    ("release", |options, words| {
        act_on_named(options, words, Action::Release)
    }),
    ("requeue", |options, words| {
        act_on_named(options, words, Action::Requeue { hold: false })
    }),
    ("requeuehold", |options, words| {
        act_on_named(options, words, Action::Requeue { hold: true })
    }),
    ("suspend", |options, words| {
        act_on_named(options, words, Action::Suspend)
    }),
    ("resume", |options, words| act_on_named(options, words, Action::Resume)),
    ("write", write),
    ("notify", |options, words| {
        let (job, text) = words.split_first().context("name a job, and then the message")?;
        act_on_named(options, std::slice::from_ref(job), Action::Tell(text.join(" ")))
    }),
    ("reconfigure", |options, _| {
        connect(options)?.call(request::Reconfigure).map(|()| 0)
    }),
    ("reboot reboot_nodes", |options, words| {
        let (nodes, request) = node_changes::reboot(words).map_err(Error::msg)?;
        change_nodes(options, &nodes, NodeChange::Reboot(request))
    }),
    ("cancel_reboot", |options, words| {
        change_nodes(options, &words.join(","), NodeChange::CancelReboot)
    }),
    ("shutdown", |_, _| {
        bail!(
            "shutdown is not supported\nRun `muster service stop` on each host, or `muster down` for a personal cluster."
        )
    }),
    ("create", create),
    ("delete", delete),
    ("top", |options, words| {
        // The first that is named is to end up first.
        let jobs = named_jobs(words)?
            .into_iter()
            .rev()
            .map(|named| named.job)
            .collect::<Vec<_>>();
        ensure!(!jobs.is_empty(), "too few arguments; name a job");
        act(
            &connect(options)?,
            Filter {
                jobs,
                ..Filter::default()
            },
            Action::Top,
        )
    }),
    ("listpids", processes::list),
    ("pidinfo", processes::job_of),
    ("completing", processes::completing),
    ("token", token),
    ("ping", ping),
    ("version", |options, _| {
        print_text(options, format!("slurm {SLURM_VERSION}\n"))
    }),
];

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    choose(&options, &super::texts(&others), VERBS)
}

fn choose(options: &QueryOptions, words: &[String], choices: &[(&str, Verb)]) -> Result<u8> {
    let (word, rest) = words.split_first().context("too few arguments; see scontrol --help")?;
    keyword(word, choices).map_err(Error::msg).context("invalid keyword")?(options, rest)
}

fn connect(options: &QueryOptions) -> Result<Client> {
    let cluster = Client::find()?;
    cluster.check_name(&options.clusters)?;
    Ok(cluster)
}

fn print(text: impl AsRef<[u8]>) -> Result<u8> {
    Ok(console::print(text).map(|()| 0)?)
}

/// For what has no JSON form.
fn print_text(options: &QueryOptions, text: String) -> Result<u8> {
    super::expect_no_markup(options)?;
    print(text)
}

fn ping(options: &QueryOptions, _: &[String]) -> Result<u8> {
    let (cluster, began) = (connect(options)?, Instant::now());
    let about = cluster.about()?;
    match options.markup {
        Some(markup) => super::print_document(markup, &about.config.name, Pings::answered(about.host, began.elapsed())),
        None => print(format!("Slurmctld(primary) at {} is UP\n", about.host)),
    }
}

fn token(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let (mut user, mut seconds, mut revokes) = (None, None, false);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        match keyword(key, &["username", "lifespan", "revoke"].map(|key| (key, key))).map_err(Error::msg)? {
            "username" => user = Some(value.to_owned()),
            "lifespan" => {
                seconds = Some(
                    count(value)
                        .map_err(Error::msg)
                        .context("lifespan is in seconds, and every token ends")?,
                )
            }
            _ => revokes = true,
        }
    }
    let cluster = connect(options)?;
    if revokes {
        ensure!(seconds.is_none(), "revoke takes no lifespan");
        return cluster.call(request::RevokeUserTokens(user)).map(|()| 0);
    }
    let token = cluster.call(request::UserToken {
        user,
        seconds: seconds.unwrap_or(USUAL_TOKEN_SECONDS),
    })?;
    print_text(options, format!("SLURM_JWT={token}\n"))
}

fn named_jobs(words: &[String]) -> Result<Vec<ids::Named>> {
    ids::parse(&words.join(","))
        .map_err(Error::msg)
        .context("Invalid job id specified")
}

fn write(options: &QueryOptions, words: &[String]) -> Result<u8> {
    let ([what, job] | [what, job, _]) = words else {
        bail!("write: scontrol write batch_script JOB [FILE]")
    };
    keyword(what, &[("batch_script", ())]).map_err(Error::msg)?;
    let id = named_jobs(std::slice::from_ref(job))?
        .first()
        .context("name a job")?
        .job
        .id;
    let Script { text: script, .. } = connect(options)?
        .call(request::Script(id))
        .context("job script retrieval failed")?;
    match words.get(2).cloned().unwrap_or_else(|| format!("slurm-{id}.sh")) {
        file if file == "-" => print(script),
        file => {
            std::fs::write(&file, script).with_context(|| format!("cannot write {file}"))?;
            print(format!("batch script for job {id} written to {file}\n"))
        }
    }
}
