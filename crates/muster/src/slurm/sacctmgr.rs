//! `sacctmgr`.

use std::ffi::OsString;

use anyhow::{Context, Error, Result, ensure};
use muster_client::{Client, console};
use muster_model::{AccountTree, AuditEntry, Timestamp};
use muster_proto::client::About;
use muster_proto::request;
use muster_slurm::accounts::events::{self, EventQuery};
use muster_slurm::accounts::fields::{AUDIT, Row, TABLE};
use muster_slurm::accounts::{Entity, Statement, Verb, audit, dump};
use muster_slurm::configuration::RESOURCES;
use muster_slurm::fields::Value;
use muster_slurm::json::accounts::{Accounts, Associations, Clusters, QosList, Users, Wckeys};
use muster_slurm::json::common::{Resource, Resources};
use muster_slurm::options::QueryOptions;
use muster_slurm::printable;
use muster_tools::accounts::load;

use super::print_document;

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    let words = super::texts(&others);
    if let Some(query) = EventQuery::parse(&words).map_err(Error::msg)? {
        return show_events(&query, &options).map(|()| 0);
    }
    let mut statement = Statement::parse(&words).map_err(Error::msg)?;
    statement.with_associations |= options.details;
    let cluster = Client::find()?;
    if !matches!(statement.verb, Verb::Show | Verb::Dump) {
        ensure!(
            !options.read_only,
            "Can't run this command in readonly mode; leave out --readonly"
        );
    }
    if statement.verb != Verb::Show {
        super::expect_no_markup(&options)?;
    }
    // In a listing, a cluster's name only picks rows.
    if !matches!(statement.verb, Verb::Load | Verb::Show) {
        cluster.check_name(&statement.clusters)?;
    }
    let before: AccountTree = cluster.call(request::Accounts)?;
    let name = cluster.about()?.config.name;
    let fields = statement.format.clone().unwrap_or_else(|| statement.usual_fields());
    match statement.verb {
        Verb::Show if statement.entity == Entity::Transaction => show_audit(&cluster, &statement, &fields, &options),
        Verb::Show if statement.entity == Entity::Resource => show_resources(&cluster, &statement, &fields, &options),
        Verb::Show if statement.entity == Entity::Configuration => {
            super::expect_no_markup(&options)?;
            Ok(console::print(super::scontrol::configuration(&cluster, |all| {
                all.show_accounting()
            })?)?)
        }
        Verb::Show if options.markup.is_some() => {
            show_document(&cluster, &statement, &statement.rows(&before, &name), &options)
        }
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

fn show_document(cluster: &Client, statement: &Statement, rows: &[Row], options: &QueryOptions) -> Result<()> {
    let Some(markup) = options.markup else { return Ok(()) };
    let About { config, host, .. } = cluster.about()?;
    let name = &config.name;
    match statement.entity {
        Entity::Account => print_document(markup, name, Accounts::new(rows, statement.with_associations)),
        Entity::User | Entity::Coordinator => {
            print_document(markup, name, Users::new(rows, statement.with_associations))
        }
        Entity::Association => print_document(markup, name, Associations::new(rows)),
        Entity::Qos => print_document(markup, name, QosList::new(rows)),
        Entity::Wckey => print_document(markup, name, Wckeys::new(rows)),
        _ => {
            let mut all = Clusters::new(&cluster.view()?, host, config.port);
            all.clusters.truncate(rows.len());
            print_document(markup, name, all)
        }
    }
    .map(drop)
}

fn show_resources(cluster: &Client, statement: &Statement, fields: &str, options: &QueryOptions) -> Result<()> {
    let view = cluster.view()?;
    let mut all = Resource::all(&view);
    all.retain(|resource| {
        statement
            .resource_names
            .iter()
            .all(|word| [&resource.r#type, &resource.name].contains(&word))
    });
    match options.markup {
        Some(markup) => print_document(markup, &view.name, Resources { all }).map(drop),
        None => super::print_whole(
            super::accounting_layout(RESOURCES, fields, options)?,
            options,
            &all,
            |value, row| value(row),
        ),
    }
}

fn show_events(query: &EventQuery, options: &QueryOptions) -> Result<()> {
    super::expect_no_markup(options)?;
    let layout = super::accounting_layout(events::TABLE, &query.fields, options)?;
    let cluster = Client::find()?;
    cluster.check_name(&query.clusters)?;
    let outages = cluster.list(request::Outages(query.from, query.to))?;
    let view = cluster.view()?;
    super::print_whole(layout, options, &query.rows(&outages, &view), |value, row| value(row))
}

fn show_audit(cluster: &Client, statement: &Statement, fields: &str, options: &QueryOptions) -> Result<()> {
    super::expect_no_markup(options)?;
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
