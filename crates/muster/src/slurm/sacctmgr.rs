//! `sacctmgr`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result, ensure};
use muster_client::{Client, console};
use muster_model::{AccountTree, AuditEntry, Timestamp};
use muster_proto::request;
use muster_slurm::accounts::events::{self, EventQuery};
use muster_slurm::accounts::fields::{AUDIT, TABLE};
use muster_slurm::accounts::{Entity, Statement, Verb, audit, dump};
use muster_slurm::fields::Value;
use muster_slurm::options::QueryOptions;
use muster_slurm::printable;
use muster_tools::accounts::load;

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    let words = super::texts(&others);
    if let Some(query) = EventQuery::parse(&words).map_err(Error::msg)? {
        return show_events(&query, &options).map(|()| 0);
    }
    let mut statement = Statement::parse(&words).map_err(Error::msg)?;
    statement.with_associations |= options.details;
    let cluster = Client::find()?;
    if statement.verb != Verb::Load {
        cluster.check_name(&statement.clusters)?;
    }
    let before: AccountTree = cluster.call(request::Accounts)?;
    let name = cluster.about()?.config.name;
    let fields = statement.format.clone().unwrap_or_else(|| statement.usual_fields());
    match statement.verb {
        Verb::Show if statement.entity == Entity::Transaction => show_audit(&cluster, &statement, &fields, &options),
        Verb::Show => {
            let layout = super::accounting_layout(TABLE, &fields, &options)?;
            let rows = statement.rows(&before, &name);
            super::print_accounting(&layout, &options, rows.iter(), |value, row| {
                value(row).unwrap_or(Value::BLANK)
            })
        }
        Verb::Dump => {
            let file = statement.file.unwrap_or_else(|| format!("{name}.cfg"));
            std::fs::write(&file, dump::write(&before, &name)).with_context(|| format!("cannot write {file}"))?;
            console::inform_unless(options.quiet, format_args!("wrote {file}"));
            Ok(())
        }
        Verb::Load => {
            let start = if statement.clean {
                AccountTree {
                    revision: before.revision,
                    ..AccountTree::default()
                }
            } else {
                before.clone()
            };
            let after = load(statement.file.as_deref().context("name the file to load")?, start)?;
            commit(&cluster, &before, after, &options)
        }
        Verb::Add | Verb::Modify | Verb::Delete => {
            let mut after = before.clone();
            let has_found = statement.apply(&mut after).map_err(Error::msg)?;
            ensure!(
                has_found,
                if statement.verb == Verb::Add {
                    "Nothing new added\nEverything that you named already exists."
                } else {
                    "Nothing changed\nNothing that you named exists."
                }
            );
            let reset = statement.usage_to_reset(&after);
            commit(&cluster, &before, after, &options)?;
            match statement.qos_usage_to_reset() {
                [] if reset.is_empty() => Ok(()),
                [] => cluster.call(request::ResetUsage(reset)),
                names => cluster.call(request::ResetQosUsage(names.into())),
            }
        }
    }?;
    Ok(0)
}

/// Shows what will change, and asks.
fn commit(cluster: &Client, before: &AccountTree, after: AccountTree, options: &QueryOptions) -> Result<()> {
    let line =
        |[action, subject, particulars]: audit::Deed| printable(&format!(" {action}: {subject} {particulars}")) + "\n";
    let mut changes = audit::of_directory(before, &after)
        .into_iter()
        .map(line)
        .collect::<String>();
    if !before.lists_users() && after.lists_users() {
        changes += " Only root and the users who have been added may now run jobs.\n";
    }
    if !options.force {
        console::print(std::mem::take(&mut changes))?;
        ensure!(
            console::confirm("Make this change?")?,
            "Changes discarded; --immediate makes them without asking"
        );
    }
    cluster.call(request::EditAccountTree(after))?;
    Ok(console::print(if options.quiet { "" } else { &changes })?)
}

fn show_events(query: &EventQuery, options: &QueryOptions) -> Result<()> {
    let layout = super::accounting_layout(events::TABLE, &query.fields, options)?;
    let cluster = Client::find()?;
    cluster.check_name(&query.clusters)?;
    let outages = cluster.list(request::Outages(query.from, query.to))?;
    let view = cluster.view()?;
    super::print_whole(layout, options, &query.rows(&outages, &view), |value, row| value(row))
}

fn show_audit(cluster: &Client, statement: &Statement, fields: &str, options: &QueryOptions) -> Result<()> {
    let [from, to] = statement.window;
    let mut entries: Vec<AuditEntry> = cluster.list(request::AuditLog(
        from.unwrap_or_default(),
        to.unwrap_or(Timestamp::NEVER),
    ))?;
    entries.retain(|entry| statement.users.is_empty() || statement.users.contains(&entry.by.user));
    let rows: Vec<_> = entries
        .iter()
        .flat_map(|entry| audit::of_entry(&entry.what).into_iter().map(move |deed| (entry, deed)))
        .collect();
    super::print_whole(
        super::accounting_layout(AUDIT, fields, options)?,
        options,
        &rows,
        |value, (entry, deed)| value(entry, deed),
    )
}
