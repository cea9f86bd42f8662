//! `sinfo`.

use std::collections::HashMap;
use std::ffi::OsString;

use anyhow::{Context, Error, Result};
use muster_client::Client;
use muster_model::{ClusterView, PartitionView};
use muster_slurm::fields::Format;
use muster_slurm::fields::nodes::{self, Row, TABLE};
use muster_slurm::fields::{self, Layout, Style};
use muster_slurm::json::node_groups::NodeGroups;
use muster_slurm::json::reservations::Reservations;
use muster_slurm::options::QueryOptions;
use muster_slurm::reservations;
use muster_slurm::values::{Parsed, states};

pub(super) fn run(options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    super::expect_no_more(&others)?;
    let cluster = Client::find().context("slurm_load_partitions")?;
    super::print_listing(&options, &cluster, || {
        let view = cluster.view().context("slurm_load_partitions")?;
        if let Some(markup) = options.markup.filter(|_| options.reservations) {
            return super::document(
                markup,
                &view.name,
                Reservations::new(&view.reservations, &view.nodes),
                Vec::new(),
            );
        }
        match (options.reservations, view.reservations.as_slice()) {
            (false, _) => listing(&view, &options),
            (true, []) => Ok(super::NO_RESERVATIONS.into()),
            (true, all) => Ok(reservations::table(all, !options.no_header)),
        }
    })
}

fn listing(view: &ClusterView, options: &QueryOptions) -> Result<String> {
    let partitions = chosen(view, options)
        .map_err(Error::msg)
        .context("Invalid node state specified")?;
    let format = options
        .format
        .clone()
        .unwrap_or_else(|| usual_format(&partitions, options));
    let layout = Layout::listing(TABLE, &format)
        .map_err(Error::msg)
        .context("Invalid node format specification")?;
    let mut rows = if options.each_node {
        partitions
            .iter()
            .flat_map(|row| {
                row.nodes.iter().map(|&node| Row {
                    nodes: vec![node],
                    ..*row
                })
            })
            .collect()
    } else {
        nodes::merge(partitions, &layout, options.exact)
    };
    let sort = |rows: &mut Vec<Row>, keys: &str| {
        fields::sort(TABLE, keys, rows, |getter, row| getter.of(row)).map_err(Error::msg)
    };
    let in_configured_order = |rows: &mut Vec<Row>| {
        rows.sort_by_key(|row| {
            view.partitions
                .iter()
                .position(|partition| partition.name == row.partition.name)
        })
    };
    match options.sort.as_deref() {
        None if options.each_node => sort(&mut rows, "N")?,
        None if options.reasons => sort(&mut rows, "E")?,
        keys => {
            let keys = keys.unwrap_or("#P,-t");
            sort(&mut rows, keys.strip_prefix("#P").unwrap_or(keys)).context("Invalid sort specification")?;
            if keys.starts_with("#P") {
                in_configured_order(&mut rows);
            }
        }
    }
    if let Some(markup) = options.markup {
        return super::document(markup, &view.name, NodeGroups::new(&rows, &view.nodes), Vec::new());
    }
    let mut text = String::new();
    if !options.no_header {
        layout.header(&mut text);
    }
    for row in rows.iter() {
        layout.line(&mut text, &Style::default(), |getter| getter.of(row));
    }
    Ok(text)
}

/// Each partition that was asked for, with those of its nodes that were.
fn chosen<'a>(view: &'a ClusterView, options: &QueryOptions) -> Parsed<Vec<Row<'a>>> {
    let filter = &options.filter;
    let mut wanted = HashMap::new();
    for node in &view.nodes {
        let is_all_of = |states: &String| {
            states
                .split('&')
                .try_fold(true, |so_far, state| Parsed::Ok(so_far & states::node_is(node, state)?))
        };
        let in_state = options.node_states.iter().map(is_all_of).collect::<Parsed<Vec<_>>>()?;
        let is_wanted = (in_state.is_empty() || in_state.contains(&true))
            && (filter.nodes.is_empty() || filter.nodes.contains(&node.record.name))
            && options
                .responding
                .is_none_or(|responding| responding == node.responding)
            && (!options.reasons || nodes::remark(node).is_some());
        if is_wanted {
            wanted.insert(&node.record.name, node);
        }
    }
    let partitions = view.partitions.iter().filter(|partition| match &filter.partitions[..] {
        [] => options.all_partitions || !partition.is_unlisted,
        names => names.contains(&partition.name),
    });
    let row = |partition: &'a PartitionView| Row {
        partition,
        nodes: partition
            .nodes
            .iter()
            .filter_map(|name| wanted.get(name).copied())
            .collect(),
        cluster: &view.name,
    };
    // A partition with none of the nodes has a line of its own only where partitions are what is listed.
    let shows_partitions = !options.reasons
        && options
            .format
            .as_ref()
            .is_none_or(|(Format::Letters(text) | Format::Names(text))| text.contains('P') || text.contains("%R"));
    Ok(partitions
        .map(row)
        .filter(|row| !row.nodes.is_empty() || shows_partitions)
        .collect())
}

fn usual_format(partitions: &[Row], options: &QueryOptions) -> Format {
    let widest = |lengths: &mut dyn Iterator<Item = usize>| lengths.max().unwrap_or(0).max(9);
    let p = widest(
        &mut partitions
            .iter()
            .map(|row| row.partition.name.len() + usize::from(row.partition.is_default)),
    );
    let n = widest(
        &mut partitions
            .iter()
            .flat_map(|row| &row.nodes)
            .map(|node| node.record.name.len()),
    );
    Format::Letters(match options {
        QueryOptions { summary: true, .. } => format!("%{p}P %.5a %.10l %.16F %N"),
        QueryOptions {
            each_node: true,
            long: true,
            ..
        } => {
            format!("%{n}N %.6D %.{p}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E")
        }
        QueryOptions { each_node: true, .. } => format!("%{n}N %.6D %.{p}P %6t"),
        QueryOptions {
            reasons: true,
            long: true,
            ..
        } => "%20E %12U %19H %6t %N".into(),
        QueryOptions { reasons: true, .. } => "%20E %9u %19H %N".into(),
        QueryOptions { long: true, .. } => format!("%{p}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N"),
        _ => format!("%{p}P %.5a %.10l %.6D %.6t %N"),
    })
}
