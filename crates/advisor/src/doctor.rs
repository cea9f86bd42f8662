//! `muster doctor`: judges what its probes saw on the nodes against what is seen where it runs.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{ClusterView, Hardware, NodeView};
use muster_slurm::printable;
use serde::{Deserialize, Serialize};

use crate::words::{self, count};

/// More skew than this upsets `make`, and the order of logs.
const MOST_SKEW_MS: i64 = 2000;

/// What a probe finds on one host. Each `Option<String>` that is named for a fault is None if all is well.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sight {
    pub host: String,
    /// Virtual nodes share one.
    pub machine: String,
    pub user: Option<String>,
    pub uid: u32,
    #[serde(rename = "folder_fault")]
    pub directory_fault: Option<String>,
    pub scratch_fault: Option<String>,
    pub modules: BTreeSet<String>,
    /// Each program that was found, with what tells its version.
    pub programs: BTreeMap<String, String>,
    pub instruction_sets: BTreeSet<String>,
    pub silent_licence_servers: Vec<String>,
    pub unreached: Vec<String>,
    /// How far its clock is ahead, at least.
    pub skew_ms: i64,
    pub is_memory_enforced: Option<bool>,
    /// What is wrong with the programs that the site's configuration names for this host.
    #[serde(default)]
    pub unusable_programs: Vec<String>,
    #[serde(default)]
    pub removes_ipc: bool,
    /// The text of /etc/pam.d/sshd, if that runs Muster.
    #[serde(default)]
    pub ssh_rules: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Skipped,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub check: &'static str,
    pub status: Status,
    pub message: String,
    pub fix: Option<String>,
}

impl Verdict {
    pub fn new(check: &'static str, status: Status, message: impl Into<String>) -> Self {
        Self {
            check,
            status,
            message: message.into(),
            fix: None,
        }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: Some(fix.into()),
            ..self
        }
    }

    pub fn show(&self) -> String {
        let status = ["ok", "skipped", "warning", "FAILED"][self.status as usize];
        let fix = self.fix.iter().map(|fix| format!("{:21}Fix: {fix}", ""));
        let lines = [format!(
            "{status:<8}{:<13}{}",
            self.check,
            self.message.replace('\n', " ")
        )]
        .into_iter()
        .chain(fix);
        lines.map(|line| printable(&line) + "\n").collect()
    }
}

/// The faults of the nodes, with those that have the same one together.
fn judge(
    check: &'static str,
    nodes: &[Sight],
    [well, fix]: [&str; 2],
    fault: impl Fn(&Sight) -> Option<String>,
) -> Verdict {
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.iter() {
        if let Some(fault) = fault(node) {
            faults.entry(fault).or_default().push(&node.host);
        }
    }
    let told: Vec<_> = faults
        .iter()
        .map(|(fault, hosts)| format!("On {}, {fault}.", words::hosts(hosts)))
        .collect();
    if told.is_empty() {
        Verdict::new(check, Status::Ok, well)
    } else {
        Verdict::new(check, Status::Failed, told.join(" ")).fix(fix)
    }
}

fn lacking(what: &str, present: &BTreeSet<String>, wanted: &BTreeSet<String>) -> Option<String> {
    (!wanted.is_subset(present))
        .then(|| format!("these {what} are missing: {}", words::list(wanted.difference(present))))
}

/// `named` are the programs that must be there; the others need only be alike where they are.
pub fn of_nodes(here: &Sight, nodes: &[Sight], named: &[String]) -> Vec<Verdict> {
    let program = |node: &Sight, name: &String| {
        let usual = [here]
            .into_iter()
            .chain(nodes)
            .find_map(|host| Some((&host.host, host.programs.get(name)?)));
        match (node.programs.get(name), usual) {
            (None, _) => Some(format!("there is no {name}")),
            (Some(value), Some((host, usual))) if value != usual => {
                Some(format!("{name} is {value}, but on {host} {usual}"))
            }
            _ => None,
        }
    };
    let names: BTreeSet<_> = named.iter().chain(here.programs.keys()).collect();
    let alike = format!("These are the same everywhere: {}.", words::list(&names));
    let mut all = vec![
        judge(
            "identity",
            nodes,
            [
                "You have the same name and uid on every node.",
                "Give users the same ids on every host.",
            ],
            |node| {
                let value = node.user.as_deref().unwrap_or("no one");
                ((&node.user, node.uid) != (&here.user, here.uid))
                    .then(|| format!("you are uid {}, which is {value} there", node.uid))
            },
        ),
        judge(
            "folder",
            nodes,
            [
                "The working directory is shared and writable.",
                "Work in a directory that every node mounts, read-write, at the same path.",
            ],
            |node| node.directory_fault.clone(),
        ),
        judge(
            "scratch",
            nodes,
            [
                "TMPDIR works.",
                "Make room in that directory or repair it, or point TMPDIR or scratch_dir at another.",
            ],
            |node| node.scratch_fault.clone(),
        ),
        judge(
            "clocks",
            nodes,
            ["The clocks agree.", "Run chrony or another NTP client on every host."],
            |node| {
                let way = if node.skew_ms > 0 { "ahead" } else { "behind" };
                (node.skew_ms.abs() > MOST_SKEW_MS)
                    .then(|| format!("the clock is {} {way}", words::duration(node.skew_ms.abs() / 1000)))
            },
        ),
        judge(
            "network",
            nodes,
            [
                "The nodes reach each other on high ports.",
                "Open all TCP ports between the nodes, and let each resolve the others' names.",
            ],
            |node| {
                (!node.unreached.is_empty())
                    .then(|| format!("no connection can be made to {}", words::hosts(&node.unreached)))
            },
        ),
        judge(
            "modules",
            nodes,
            [
                &format!(
                    "Every node has this host's {}.",
                    count(here.modules.len() as u32, "module")
                ),
                "Put the module tree on a shared file system.",
            ],
            |node| lacking("modules", &node.modules, &here.modules),
        ),
        judge(
            "programs",
            nodes,
            [
                &alike,
                "Install the same version everywhere, or load its module before muster doctor.",
            ],
            |node| names.iter().find_map(|name| program(node, name)),
        ),
        judge(
            "cpus",
            nodes,
            [
                "Every node has this host's instruction sets.",
                "Build programs on the oldest node, and not here with -march=native.",
            ],
            |node| lacking("instruction sets", &node.instruction_sets, &here.instruction_sets),
        ),
        judge(
            "limits",
            nodes,
            [
                "A process over its memory limit is killed.",
                "Run the agents as root with \"memory\" in enforce; under Slurm, set ConstrainRAMSpace=yes.",
            ],
            |node| {
                (node.is_memory_enforced == Some(false)).then(|| "a job can use more memory than it asked for".into())
            },
        ),
    ];
    all.retain(|verdict| verdict.check != "network" || nodes.len() > 1);
    all.push(judge(
        "logind",
        nodes,
        [
            "A logout leaves jobs' shared memory alone.",
            "Set RemoveIPC=no in /etc/systemd/logind.conf, and restart systemd-logind.",
        ],
        |node| {
            node.removes_ipc
                .then(|| "logind deletes a job's shared memory when its user logs out".into())
        },
    ));
    if nodes.iter().any(|node| node.ssh_rules.is_some()) {
        let fix = "In /etc/pam.d/sshd, put the manual's line directly after the one that includes pam_systemd.";
        all.push(judge(
            "ssh",
            nodes,
            ["A login needs a job, and joins it.", fix],
            |node| {
                node.ssh_rules
                    .as_deref()
                    .map_or(Some("anyone may log in"), pam_fault)
                    .map(Into::into)
            },
        ));
    }
    all
}

fn pam_fault(rules: &str) -> Option<&'static str> {
    let is_for_sessions = |line: &&str| {
        line.trim_start_matches([' ', '\t', '-']).starts_with("session") || line.contains("@include common-session")
    };
    let lines = Vec::from_iter(rules.lines().filter(is_for_sessions));
    let Some(place) = lines.iter().position(|line| line.contains("muster pam")) else {
        return Some("a login does not join its job, since Muster's line is not a session line");
    };
    let starts_logind_session = |line: &&str| {
        ["pam_systemd", "common-session", "password-auth", "system-login"]
            .iter()
            .any(|word| line.contains(word))
    };
    if lines[..place].iter().any(|line| line.contains("user_readenv=1")) {
        Some(
            "users can choose the variables of a command that runs as root, since Muster's line comes after user_readenv=1",
        )
    } else if lines[place..].iter().any(starts_logind_session) {
        Some("pam_systemd takes a login out of its job again, since it comes after Muster's line")
    } else if !lines[place].contains("PAM_USER") {
        Some("a fault in Muster would lock root out, since its line does not let root pass first")
    } else {
        None
    }
}

/// `hosts` are those on which the site's programs were looked for.
pub fn of_site_programs(hosts: &[Sight]) -> Verdict {
    let well = "The programs that muster.toml names can be run.";
    judge(
        "hooks",
        hosts,
        [well, "Install them there, or correct muster.toml."],
        |host| (!host.unusable_programs.is_empty()).then(|| host.unusable_programs.join(", and ")),
    )
}

pub fn of_exposed_database() -> Verdict {
    let message = "The cluster's keys cross the network to PostgreSQL without encryption.";
    Verdict::new("database", Status::Warning, message)
        .fix("Add sslmode=verify-full&sslrootcert=FILE to store in muster.toml.")
}

/// `servers` are those that the environment names.
pub fn of_licences(view: &ClusterView, servers: &[String], hosts: &[Sight]) -> Verdict {
    let network = "This is not a lack of seats. Check that the licence server runs, and that its ports are open.";
    let reach = judge("licences", hosts, ["The licence server answers.", network], |host| {
        host.silent_licence_servers
            .first()
            .map(|server| format!("the licence server {server} does not answer"))
    });
    let fault = view.licences.iter().find_map(|licence| licence.fault.as_ref());
    match (fault, view.licences.iter().find(|licence| licence.free == 0)) {
        _ if reach.status == Status::Failed => reach,
        (Some(why), _) => Verdict::new(
            "licences",
            Status::Failed,
            format!("The licence server cannot be read: {why}"),
        )
        .fix(network),
        (_, Some(full)) => Verdict::new(
            "licences",
            Status::Warning,
            format!("There are no free seats for {}.", full.name),
        )
        .fix(format!(
            "The network is not at fault. With --licenses={}, a job waits for one.",
            full.name
        )),
        _ if servers.is_empty() && view.licences.iter().all(|licence| licence.outside.is_none()) => Verdict::new(
            "licences",
            Status::Skipped,
            "No licence server is named, by LM_LICENSE_FILE or license_command.",
        ),
        _ => reach,
    }
}

pub fn has_room(node: &NodeView, memory_mb: u64) -> bool {
    let Hardware { memory_mb: all_mb, .. } = node.hardware;
    node.is_in_service()
        && node.record.power.is_on()
        && node.reservation.is_none()
        && node.used_cpus < node.hardware.cpus()
        && node.used_memory_mb + memory_mb <= all_mb
}

/// `tried` are the nodes that had room for a probe.
pub fn of_service(view: &ClusterView, wanted: &[String], tried: &[String]) -> Verdict {
    let nodes = view.nodes.iter().filter(|node| wanted.contains(&node.record.name));
    let (well, out): (Vec<_>, Vec<_>) = nodes.partition(|node| node.is_in_service());
    let told = out
        .iter()
        .map(|node| format!("{} ({})", node.record.name, crate::why::outage(node)));
    let busy: Vec<_> = well
        .iter()
        .map(|node| &node.record.name)
        .filter(|name| !tried.contains(name))
        .collect();
    if !out.is_empty() {
        let is_meant = out.iter().all(|node| {
            let is_drained_by_hand = node.record.drain.as_ref().is_some_and(|drain| drain.by.is_some());
            let is_restarting = !node.record.should_respond() && node.record.down.is_none();
            (node.responding && is_drained_by_hand) || is_restarting
        });
        let status = if is_meant { Status::Warning } else { Status::Failed };
        Verdict::new("nodes", status, format!("These take no jobs: {}.", words::list(told)))
            .fix("Mend what the reason names. A node that does not then return by itself needs scontrol update NodeName=NAME State=RESUME.")
    } else if !busy.is_empty() {
        Verdict::new(
            "nodes",
            Status::Warning,
            format!(
                "These nodes were not tried, since they are busy, powered down or not in --nodelist: {}.",
                words::hosts(busy)
            ),
        )
    } else {
        Verdict::new(
            "nodes",
            Status::Ok,
            format!("All are in service: {}.", words::hosts(tried)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pam_line_has_one_right_place() {
        let line =
            "session required pam_exec.so stdout quiet /bin/sh -c [test \"$PAM_USER\" = root || exec muster pam]";
        let (logind, user_variables) = ("@include common-session", "session required pam_env.so user_readenv=1");
        let fault = |lines: &[&str]| pam_fault(&lines.join("\n")).unwrap_or("none");
        assert_eq!(fault(&[logind, line, user_variables]), "none");
        assert!(fault(&[line, logind]).starts_with("pam_systemd takes"));
        assert!(fault(&[logind, user_variables, line]).starts_with("users can choose"));
        assert!(fault(&[logind, "session required pam_exec.so /usr/bin/muster pam"]).contains("lock root out"));
        assert!(fault(&["account required pam_exec.so /usr/bin/muster pam"]).contains("not a session line"));
    }
}
