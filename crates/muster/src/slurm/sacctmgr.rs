//! `sacctmgr`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result, ensure};
use muster_model::Directory;
use muster_slurm::accounts::{Statement, Verb};
use muster_slurm::fields::Layout;
use muster_slurm::fields::accounts::{TABLE, usual_fields};
use muster_slurm::options::QueryOptions;
use muster_wire::client::Request;

use crate::cluster::Cluster;
use crate::console;

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    let mut statement = Statement::parse(&super::texts(&others)).map_err(Error::msg)?;
    statement.with_associations |= options.details;
    let cluster = Cluster::find()?;
    cluster.check_name(&statement.clusters)?;
    let before: Directory = cluster.ask(&Request::Directory)?;
    if statement.verb == Verb::Show {
        let fields = statement.format.as_deref().unwrap_or(usual_fields(statement.entity, statement.with_associations));
        let layout = Layout::accounting(TABLE, fields, options.parsable.map(|ends_line| ("|", ends_line)))
            .map_err(Error::msg)
            .context("Unknown field")?;
        let name = cluster.about()?.config.name;
        let rows = statement.rows(&before, &name);
        super::print_accounting(&layout, &options, rows.iter(), |value, row| {
            value(row).unwrap_or(muster_slurm::fields::Value::BLANK)
        })?;
        return Ok(0);
    }

    let mut after = before.clone();
    statement.apply(&mut after).map_err(Error::msg)?;
    ensure!(after != before, "Nothing changed\nWhat was named is already so, or does not exist.");
    if before.users.is_empty() && !after.users.is_empty() {
        console::inform_unless(options.quiet, "from now on, only root and the users who have been added may run jobs");
    }
    ensure!(
        options.force || console::confirm("Make this change?")?,
        "Changes discarded; --immediate makes them without asking"
    );
    cluster.ask::<()>(&Request::ReplaceDirectory(after))?;
    statement.idle_settings().for_each(console::warn);
    Ok(0)
}
