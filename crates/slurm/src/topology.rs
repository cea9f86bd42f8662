//! The network's switches, as `--switches` asks for them and `scontrol show topology` shows them.

use muster_model::{SwitchConfig, SwitchLimit, SwitchTree, hostlist};

use crate::values::{Parsed, count, seconds};

/// `COUNT[@TIME]`.
pub(crate) fn switch_limit(text: &str) -> Parsed<SwitchLimit> {
    let (most, wait) = text
        .split_once('@')
        .map_or((text, None), |(most, wait)| (most, Some(wait)));
    Ok(SwitchLimit {
        most: count(most)?,
        wait_seconds: wait.map(seconds).transpose()?,
    })
}

/// `named` is a switch, or some nodes that a switch must have all of. Without it every switch is shown.
pub fn show(configs: &[SwitchConfig], named: &[String]) -> Parsed<String> {
    let tree = SwitchTree::new(configs)?;
    let mut lines = String::new();
    for (switch, nodes) in tree.switches.iter().zip(tree.nodes_of_each()) {
        let SwitchConfig { name, switches, .. } = &switch.config;
        if named.contains(name) || named.iter().all(|node| nodes.contains(&node.as_str())) {
            let below = switches
                .as_ref()
                .map(|names| format!(" Switches={names}"))
                .unwrap_or_default();
            let nodes = hostlist::compress(nodes);
            lines += &format!(
                "SwitchName={name} Level={} LinkSpeed=1 Nodes={nodes}{below}\n",
                switch.level
            );
        }
    }
    match named {
        [name, ..] if lines.is_empty() => Err(format!("Topology information contains no switch or node named {name}")),
        _ => Ok(lines),
    }
}
