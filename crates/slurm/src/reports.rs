//! The reports of `sreport`, which are worked out from the record of jobs.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{AccountTree, ClusterView, Job, NodeView, Outage, OutageKind, ROOT, Timestamp, Tres, gpus_of_kind};

use crate::accounts::in_tree_order;
use crate::fields::{Field, Value};
use crate::values::dates::{self, Looking};
use crate::values::limits::{resource, resource_name};
use crate::values::{Parsed, count, keyword, list};

pub const COMMANDS: &str = "
Reports:
  cluster utilization
  cluster AccountUtilizationByUser [Tree]
  cluster UserUtilizationByAccount
  user TopUsage [TopCount=N] [Group]
  job SizesByAccount

Each takes Start=TIME and End=TIME (by default yesterday), Accounts=NAMES, Users=NAMES and Format=FIELDS.
";

/// The fewest CPUs of each size of job but the first.
const SIZES: [u32; 4] = [50, 250, 500, 1000];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Utilization,
    ByAccount,
    ByUser,
    Top,
    Sizes,
}

/// The seconds in a unit, and whether a percentage of the cluster's time is shown.
#[derive(Clone, Copy, Debug)]
pub struct Unit(Option<u64>, bool);

const UNITS: [(&str, Unit); 7] = [
    ("Seconds", Unit(Some(1), false)),
    ("Minutes", Unit(Some(60), false)),
    ("Hours", Unit(Some(3600), false)),
    ("SecPer", Unit(Some(1), true)),
    ("MinPer", Unit(Some(60), true)),
    ("HourPer", Unit(Some(3600), true)),
    ("Percent", Unit(None, true)),
];

impl Default for Unit {
    fn default() -> Self {
        UNITS[1].1
    }
}

impl Unit {
    pub fn parse(text: &str) -> Parsed<Self> {
        let is_whole = text.len() > 4 || text.to_lowercase().starts_with('p');
        keyword(text, if is_whole { &UNITS } else { &UNITS[..3] })
    }

    fn name(self) -> String {
        let time = UNITS
            .iter()
            .find(|(_, unit)| unit.0 == self.0 && !unit.1)
            .map(|(name, _)| *name);
        Vec::from_iter(time.into_iter().chain(self.1.then_some("Percentage of Total"))).join("/")
    }
}

pub struct Report {
    kind: Kind,
    pub from: Timestamp,
    pub to: Timestamp,
    pub clusters: Vec<String>,
    format: Option<String>,
    accounts: Vec<String>,
    users: Vec<String>,
    as_tree: bool,
    /// A user's accounts share one line.
    is_grouped: bool,
    top: u32,
    resources: Vec<Tres>,
    unit: Unit,
}

#[derive(Clone)]
pub struct Row {
    cluster: String,
    account: String,
    user: String,
    resource: Tres,
    /// In seconds of one of the resource, by the size of job.
    used: [u64; 5],
    down: u64,
    powered_down: u64,
    available: u64,
    unit: Unit,
}

impl Row {
    fn total(&self) -> u64 {
        self.used.iter().sum()
    }

    fn percent(&self, seconds: u64) -> String {
        format!("{:.2}%", 100.0 * seconds as f64 / self.available.max(1) as f64)
    }

    fn time(&self, seconds: u64) -> Value {
        match self.unit.0.map(|each| (seconds + each / 2) / each) {
            Some(count) if self.unit.1 => format!("{count}({})", self.percent(seconds)).into(),
            Some(count) => count.to_string().into(),
            None => self.percent(seconds).into(),
        }
    }

    fn proper_name(&self) -> Option<String> {
        let user = nix::unistd::User::from_name(&self.user).ok()??;
        user.gecos.to_string_lossy().split(',').next().map(Into::into)
    }
}

pub type Getter = fn(&Row) -> Value;

pub const TABLE: &[Field<Getter>] = &[
    Field::accounted("Cluster", 9, |r| r.cluster.as_str().into()),
    Field::accounted("Account,Accounts", 15, |r| r.account.as_str().into()),
    Field::accounted("Login", 9, |r| r.user.as_str().into()),
    Field::accounted("Proper Name,Proper", 15, |r| Value::or_null(r.proper_name())),
    Field::accounted("TRES Name,TresName", 14, |r| {
        resource_name(&r.resource).unwrap_or_default().into()
    }),
    Field::accounted("Used", 8, |r| r.time(r.total())),
    Field::accounted("Allocated", 9, |r| r.time(r.total())),
    Field::accounted("Idle", 8, |r| {
        r.time(r.available.saturating_sub(r.total() + r.down + r.powered_down))
    }),
    Field::accounted("Reported", 8, |r| r.time(r.available)),
    Field::accounted("0-49 CPUs,Size1", 13, |r| r.time(r.used[0])),
    Field::accounted("50-249 CPUs,Size2", 13, |r| r.time(r.used[1])),
    Field::accounted("250-499 CPUs,Size3", 13, |r| r.time(r.used[2])),
    Field::accounted("500-999 CPUs,Size4", 13, |r| r.time(r.used[3])),
    Field::accounted(">= 1000 CPUs,Size5", 13, |r| r.time(r.used[4])),
    Field::accounted("% of cluster,Part", 12, |r| r.percent(r.total()).into()),
    Field::accounted("Down", 8, |r| r.time(r.down)),
    Field::accounted("PLND Down,PlannedDown", 9, |r| r.time(r.powered_down)),
    // Muster does not measure the rest.
    Field::accounted("Planned,Reserved", 8, |_| Value::BLANK),
    Field::accounted("Energy", 8, |_| Value::BLANK),
];

impl Report {
    pub fn parse(words: &[String], unit: Unit, resources: &[String]) -> Parsed<Self> {
        let [subject, name, rest @ ..] = words else {
            return Err("name a report; see sreport --help".into());
        };
        let of_cluster = [
            ("Utilization", Kind::Utilization),
            ("AccountUtilizationByUser", Kind::ByAccount),
            ("UserUtilizationByAccount", Kind::ByUser),
        ];
        let subjects: [(_, &[_]); 3] = [
            ("cluster", &of_cluster),
            ("user", &[("TopUsage", Kind::Top)]),
            ("job", &[("SizesByAccount", Kind::Sizes)]),
        ];
        let today = dates::start_of_today();
        let (clusters, accounts, users) = Default::default();
        let resources = match resources {
            [all] if all.eq_ignore_ascii_case("ALL") => {
                vec![Tres::Cpus, Tres::MemoryMb, Tres::Nodes, Tres::Billing, Tres::Gpus(None)]
            }
            names => names.iter().map(|name| resource(name)).collect::<Parsed<_>>()?,
        };
        let kind = keyword(name, keyword(subject, &subjects)?)?;
        let from = today.plus_seconds(-86_400);
        let mut report = Self {
            kind,
            from,
            to: today,
            clusters,
            format: None,
            accounts,
            users,
            as_tree: false,
            is_grouped: false,
            top: 10,
            resources,
            unit,
        };
        for word in rest {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            report.take(key, value).map_err(|why| format!("{word}: {why}"))?;
        }
        report.to = report.to.min(dates::now());
        if report.from >= report.to {
            return Err("the report would cover no time; give an End that is after its Start, such as End=now".into());
        }
        Ok(report)
    }

    fn take(&mut self, key: &str, value: &str) -> Parsed<()> {
        let keys = [
            "Start", "End", "Accounts", "Users", "Clusters", "Format", "Tree", "Group", "TopCount",
        ];
        match keyword(key, &keys.map(|key| (key, key)))? {
            "Start" => self.from = dates::parse(value, Looking::Back)?,
            "End" => self.to = dates::parse(value, Looking::Back)?,
            "Accounts" => self.accounts.extend(list(&value.to_lowercase())),
            "Users" => self.users.extend(list(value)),
            "Clusters" => self.clusters.extend(list(value)),
            "Format" => self.format = Some(value.into()),
            "Tree" => self.as_tree = true,
            "Group" => self.is_grouped = true,
            _ => self.top = count(value)?,
        }
        Ok(())
    }

    pub fn fields(&self) -> String {
        let (resource, energy) = if self.resources.is_empty() {
            ("", ",Energy")
        } else {
            ("TresName,", "")
        };
        let account = if self.as_tree { "Account%-20" } else { "Account" };
        self.format.clone().unwrap_or(match self.kind {
            Kind::Utilization => format!("Cluster,{resource}Allocated,Down,PlannedDown,Idle,Planned,Reported"),
            Kind::ByAccount => format!("Cluster,{account},Login,Proper,{resource}Used{energy}"),
            Kind::ByUser | Kind::Top => format!("Cluster,Login,Proper,Account,{resource}Used{energy}"),
            Kind::Sizes => format!("Cluster,Account%9,{resource}Size1,Size2,Size3,Size4,Size5,Part"),
        })
    }

    pub fn title(&self) -> String {
        let name = match self.kind {
            Kind::Utilization => "Cluster Utilization".into(),
            Kind::ByAccount => "Cluster/Account/User Utilization".into(),
            Kind::ByUser => "Cluster/User/Account Utilization".into(),
            Kind::Top => format!("Top {} Users", self.top),
            Kind::Sizes => "Job Sizes".to_owned(),
        };
        let length = if self.kind == Kind::Utilization {
            String::new()
        } else {
            format!(" ({} secs)", self.to.since(self.from).as_secs())
        };
        let what = if self.kind == Kind::Sizes {
            "Time reported in"
        } else if self.resources.is_empty() {
            "Usage reported in CPU"
        } else {
            "Usage reported in TRES"
        };
        let from = dates::iso(self.from);
        let to = dates::iso(self.to.plus_seconds(-1));
        let rule = "-".repeat(80);
        format!(
            "{rule}\n{name} {from} - {to}{length}\n{what} {}\n{rule}\n",
            self.unit.name()
        )
    }

    pub fn rows(&self, jobs: &[Job], directory: &AccountTree, cluster: &ClusterView) -> Vec<Row> {
        let resources = if self.resources.is_empty() {
            &[Tres::Cpus][..]
        } else {
            &self.resources
        };
        let each = Vec::from_iter(
            resources
                .iter()
                .map(|resource| self.rows_of(resource, jobs, directory, cluster)),
        );
        // The first resource decides the order. Each line of the report has a row for every resource.
        let name = |row: &Row| (row.account.clone(), row.user.clone());
        let mut places = BTreeMap::new();
        for row in each.iter().flatten() {
            let next = places.len();
            places.entry(name(row)).or_insert(next);
        }
        let used = BTreeSet::from_iter(each.iter().flatten().filter(|row| row.total() > 0).map(name));
        let mut rows = Vec::from_iter(
            each.into_iter()
                .flatten()
                .filter(|row| self.shows_outages() || used.contains(&name(row))),
        );
        rows.sort_by_cached_key(|row| places[&name(row)]);
        if self.kind == Kind::Top {
            rows.truncate((self.top as usize).saturating_mul(resources.len()));
        }
        rows
    }

    pub fn shows_outages(&self) -> bool {
        self.kind == Kind::Utilization
    }

    /// A node counts for what it has now, as it does in the time that is reported.
    pub fn add_outages(&self, rows: &mut [Row], outages: &[Outage], cluster: &ClusterView) {
        let nodes = BTreeMap::from_iter(cluster.nodes.iter().map(|node| (&node.record.name, node)));
        for outage in outages {
            let Some(node) = nodes.get(&outage.node) else { continue };
            let end = outage.end.unwrap_or(self.to).min(self.to);
            let seconds = (end.seconds() - outage.start.max(self.from).seconds()).max(0) as u64;
            for row in rows.iter_mut() {
                let lost = node_capacity(&row.resource, node) * seconds;
                if outage.kind == OutageKind::PoweredDown {
                    row.powered_down += lost;
                } else {
                    row.down += lost;
                }
            }
        }
    }

    fn rows_of(&self, resource: &Tres, jobs: &[Job], directory: &AccountTree, cluster: &ClusterView) -> Vec<Row> {
        let blank = Row {
            cluster: cluster.name.clone(),
            account: String::new(),
            user: String::new(),
            resource: resource.clone(),
            down: 0,
            powered_down: 0,
            used: [0; 5],
            available: capacity(resource, cluster) * self.to.since(self.from).as_secs(),
            unit: self.unit,
        };
        let mut rows = BTreeMap::<(&str, &str), Row>::new();
        for job in jobs.iter().filter(|job| job.run.is_some()) {
            let time = job.seconds_held(self.from, self.to);
            let seconds = job.resources().get(resource).saturating_mul(time);
            for (account, user) in self.charged_to(job, directory) {
                let row = rows.entry((account, user)).or_insert_with(|| Row {
                    account: account.into(),
                    user: user.into(),
                    ..blank.clone()
                });
                row.used[SIZES.partition_point(|&least| least <= job.cpus())] += seconds;
            }
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        match self.kind {
            Kind::Utilization if rows.is_empty() => rows.push(blank),
            Kind::ByAccount => {
                let order: BTreeMap<_, _> = in_tree_order(directory)
                    .into_iter()
                    .filter(|(user, _)| user.is_none())
                    .map(|(_, account)| account)
                    .zip(0..)
                    .collect();
                rows.sort_by_key(|row| order.get(row.account.as_str()).copied().unwrap_or(u32::MAX));
                for row in rows.iter_mut().filter(|_| self.as_tree) {
                    let depth = directory.ancestry(&row.account).skip(1).count() + usize::from(!row.user.is_empty());
                    row.account.insert_str(0, &" ".repeat(depth));
                }
            }
            Kind::ByUser | Kind::Top => rows.sort_by_key(|row| std::cmp::Reverse(row.total())),
            Kind::Utilization | Kind::Sizes => {}
        }

        rows
    }

    /// The accounts and users of the lines that a job adds to.
    fn charged_to<'a>(&self, job: &'a Job, directory: &'a AccountTree) -> Vec<(&'a str, &'a str)> {
        let account = job.request.account.as_deref().unwrap_or(ROOT);
        let user = job.owner.user.as_str();
        // An account that is only a label, or has been deleted, stands just below the root.
        let mut above: Vec<_> = directory.ancestry(account).map(|(name, _)| name.as_str()).collect();
        above.extend([account, ROOT].into_iter().take(if above.is_empty() { 2 } else { 0 }));
        let highest = above
            .iter()
            .rposition(|name| self.accounts.is_empty() || self.accounts.iter().any(|listed| listed == name));
        let Some(highest) = highest.filter(|_| self.users.is_empty() || self.users.contains(&job.owner.user)) else {
            return Vec::new();
        };
        match self.kind {
            Kind::Utilization => vec![("", "")],
            Kind::ByAccount => above[..=highest]
                .iter()
                .filter(|_| self.users.is_empty())
                .map(|&name| (name, ""))
                .chain([(account, user)])
                .collect(),
            Kind::ByUser | Kind::Top => vec![(if self.is_grouped { "" } else { account }, user)],
            Kind::Sizes => vec![(above[highest.saturating_sub(1)], "")],
        }
    }
}

fn node_capacity(resource: &Tres, node: &NodeView) -> u64 {
    match resource {
        Tres::Cpus | Tres::Billing => node.hardware.cpus().into(),
        Tres::MemoryMb => node.hardware.memory_mb,
        Tres::Nodes => 1,
        Tres::Gpus(kind) => gpus_of_kind(&node.gpus, kind.as_ref()).count() as u64,
        Tres::Counted(name) => node
            .resources
            .iter()
            .filter(|resource| resource.0 == *name)
            .map(|resource| resource.1)
            .sum(),
        _ => 0,
    }
}

/// How much of a resource the cluster has now.
fn capacity(resource: &Tres, cluster: &ClusterView) -> u64 {
    let seats = cluster
        .licences
        .iter()
        .filter(|licence| matches!(resource, Tres::Licence(name) if *name == licence.name));
    cluster
        .nodes
        .iter()
        .map(|node| node_capacity(resource, node))
        .chain(seats.map(|licence| licence.total.into()))
        .sum()
}
