//! The network's switches, and which nodes are under each.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::{Hosts, hostlist};

const MAX_SWITCHES: usize = 10_000;
pub const USUAL_SWITCH_WAIT_SECONDS: u32 = 300;
const MAX_LEVELS: u32 = 8;

/// A switch has either nodes or other switches under it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwitchConfig {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Hosts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switches: Option<Hosts>,
}

/// A job's wish to be under few leaf switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SwitchLimit {
    pub most: u32,
    /// None is as long as the site allows.
    pub wait_seconds: Option<u32>,
}

/// Switches are numbered in the configuration's order. One may be under several others, as in a fat tree.
#[derive(Clone, Debug, Default)]
pub struct SwitchTree {
    pub switches: Vec<Switch>,
    leaf_of_node: HashMap<String, usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Switch {
    pub config: SwitchConfig,
    /// A leaf is at 0.
    pub level: u32,
    /// All the switches that it is under, the nearest first.
    pub above: Vec<usize>,
}

impl SwitchTree {
    pub fn new(configs: &[SwitchConfig]) -> Result<Self, String> {
        if configs.len() > MAX_SWITCHES {
            return Err(format!("there may be at most {MAX_SWITCHES} switches"));
        }
        let children = children_of_each(configs)?;
        let levels = levels(configs, &children)?;
        let mut highest_first = Vec::from_iter(0..configs.len());
        highest_first.sort_by_key(|&number| std::cmp::Reverse(levels[number]));
        let mut above = vec![BTreeSet::new(); configs.len()];
        for parent in highest_first {
            let mut inherited = above[parent].clone();
            inherited.insert((levels[parent], parent));
            for &child in &children[parent] {
                above[child].extend(&inherited);
            }
        }
        let mut tree = Self::default();
        for (number, config) in configs.iter().enumerate() {
            for node in config.nodes.iter().flat_map(|nodes| &nodes.0) {
                tree.leaf_of_node.entry(node.clone()).or_insert(number);
            }
            tree.switches.push(Switch {
                config: config.clone(),
                level: levels[number],
                above: above[number].iter().map(|&(_, parent)| parent).collect(),
            });
        }
        Ok(tree)
    }

    /// The first that lists the node.
    pub fn leaf_of(&self, node: &str) -> Option<usize> {
        self.leaf_of_node.get(node).copied()
    }

    /// The names of one switch on each level above the node, the highest first.
    pub fn path_to(&self, node: &str) -> Vec<String> {
        let mut path = Vec::new();
        let mut next = self.leaf_of(node);
        while let Some(switch) = next.map(|number| &self.switches[number]) {
            path.insert(0, switch.config.name.clone());
            next = switch.above.first().copied();
        }
        path
    }

    /// For each switch, the nodes that are under it at any depth.
    pub fn nodes_of_each(&self) -> Vec<Vec<&str>> {
        let mut all = vec![Vec::new(); self.switches.len()];
        for (number, switch) in self.switches.iter().enumerate() {
            let own = switch.config.nodes.iter().flat_map(|nodes| &nodes.0);
            for &holder in switch.above.iter().chain([&number]) {
                all[holder].extend(own.clone().map(String::as_str));
            }
        }
        for nodes in &mut all {
            nodes.sort_by_cached_key(|&node| hostlist::natural_order(node));
            nodes.dedup();
        }
        all
    }
}

fn children_of_each(configs: &[SwitchConfig]) -> Result<Vec<Vec<usize>>, String> {
    let mut numbers = HashMap::new();
    for (number, SwitchConfig { name, nodes, switches }) in configs.iter().enumerate() {
        if !crate::is_host_name(name) {
            return Err(format!(
                "{name:?} cannot be a switch's name; use letters, digits and dashes"
            ));
        }
        if nodes.is_some() == switches.is_some() {
            return Err(format!("switch {name} must have either nodes or switches"));
        }
        if numbers.insert(name, number).is_some() {
            return Err(format!("there are two switches named {name}; remove or rename one"));
        }
    }
    let children = |config: &SwitchConfig| {
        let find = |child| {
            let unknown = || format!("switch {} has switch {child}, which no entry describes", config.name);
            numbers.get(child).copied().ok_or_else(unknown)
        };
        config.switches.iter().flat_map(|names| &names.0).map(find).collect()
    };
    configs.iter().map(children).collect()
}

/// Each switch is raised above its children until none moves, which in a circle is never.
fn levels(configs: &[SwitchConfig], children: &[Vec<usize>]) -> Result<Vec<u32>, String> {
    let mut levels = vec![0; configs.len()];
    loop {
        let over = |children: &Vec<usize>| children.iter().map(|&child| levels[child] + 1).max().unwrap_or(0);
        let raised: Vec<u32> = children.iter().map(over).collect();
        if let Some(number) = raised.iter().position(|&level| level >= MAX_LEVELS) {
            return Err(format!(
                "switch {} is in a circle, or has more than {MAX_LEVELS} levels; list only what is below it",
                configs[number].name
            ));
        }
        if raised == levels {
            return Ok(levels);
        }
        levels = raised;
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    use super::*;

    const FAT_TREE: &str = r#"switch = [
        { name = "top1", switches = "s[1-2]" }, { name = "top2", switches = "s[1-2]" },
        { name = "s1", nodes = "n[1-2]" }, { name = "s2", nodes = "n[9-10]" }]"#;

    #[test]
    fn a_switch_may_be_under_two() {
        let tree = SwitchTree::new(&Config::parse(FAT_TREE).unwrap().switches).unwrap();
        assert_eq!(tree.path_to("n9"), ["top1", "s2"]);
        assert!(tree.path_to("n5").is_empty());
        assert_eq!(tree.nodes_of_each()[1], ["n1", "n2", "n9", "n10"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (right, wrong, complaint) in [
            ("nodes = \"n[1-2]\"", "switches = \"top2\"", "circle"),
            ("\"s2\"", "\"s3\"", "no entry describes"),
            ("\"top2\"", "\"top1\"", "two switches"),
            (", nodes = \"n[1-2]\"", "", "either nodes or switches"),
            ("switch = ", "node = [{ names = \"n1\" }]\nswitch = ", "has node n2"),
        ] {
            let error = Config::parse(&FAT_TREE.replace(right, wrong)).unwrap_err();
            assert!(error.to_string().contains(complaint), "{error}");
        }
    }
}
