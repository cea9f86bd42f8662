//! The fields of accounts, users and qualities of service, and of the audit log.

use muster_model::Tres::{Cpus, Jobs, MemoryMb, Minutes, Nodes, Submissions};
use muster_model::{Account, AccountTree, AuditEntry, LimitScope, Qos, ROOT, TimeLimit, User};

use super::settings::show_limit;
use crate::accounts::audit::Deed;
use crate::accounts::show_role;
use crate::fields::{Field, Value};
use crate::values::limits::Limit;
use crate::values::limits::show_shares;
use crate::values::{PREEMPT_MODES, name_of};

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub account_tree: &'a AccountTree,
    pub cluster: &'a str,
    pub account: Option<&'a str>,
    pub user: Option<&'a str>,
    pub qos: Option<(&'a String, &'a Qos)>,
    /// How far the account's name is indented.
    pub depth: usize,
}

pub type Getter = fn(&Row) -> Option<Value>;

fn joined<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<Value> {
    Some(
        names
            .into_iter()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(",")
            .into(),
    )
}

impl Row<'_> {
    fn user(&self) -> Option<&User> {
        self.account_tree.users.get(self.user?)
    }

    fn account(&self) -> Option<&Account> {
        self.account_tree.accounts.get(self.account?)
    }

    /// An association's are shown with those that it has from above.
    fn limit(&self, limit: Limit) -> Option<Value> {
        let text = match self.qos {
            Some((_, qos)) => show_limit(qos.limits.iter().map(|(key, &most)| (key, most)), limit),
            None => show_limit(self.account_tree.limits(self.user, self.account?).into_iter(), limit),
        }?;
        Some(if limit.1 == Some(&Minutes) {
            Value::Limit(TimeLimit::Minutes(text.parse().ok()?))
        } else {
            text.into()
        })
    }

    /// An account's is that of the one above it, and at the top its own name.
    fn organization(&self) -> Option<&String> {
        let mut above = self.account_tree.ancestry(self.account?);
        above.find_map(|(name, account)| {
            account.organization.as_ref().or(account
                .parent
                .as_ref()
                .is_none_or(|parent| parent == ROOT)
                .then_some(name))
        })
    }

    /// A user's accounts, or an account's users.
    fn coordination(&self) -> Option<Value> {
        let coordinates = |user: &User, account: &str| {
            user.coordinates
                .iter()
                .any(|top| self.account_tree.is_within(account, top))
        };
        match self.user() {
            Some(user) => joined(
                self.account_tree
                    .accounts
                    .keys()
                    .filter(|account| coordinates(user, account)),
            ),
            None => joined(
                self.account_tree
                    .users
                    .iter()
                    .filter(|(_, user)| coordinates(user, self.account.unwrap_or_default()))
                    .map(|(name, _)| name),
            ),
        }
    }
}

const fn field(names: &'static str, width: i32, value: Getter) -> Field<Getter> {
    Field::accounted(names, width, value)
}

/// A field for something that Muster does not have.
const fn absent(names: &'static str, width: i32) -> Field<Getter> {
    field(names, width, |_| None)
}

#[rustfmt::skip]
pub const TABLE: &[Field<Getter>] = &[
    field("Cluster", 10, |r| Some(r.cluster.into())),
    field("Account,Acct", 10, |r| Some(format!("{:1$}{2}", "", r.depth, r.account?).into())),
    field("User", 10, |r| Some(r.user?.into())),
    field("Name", 10, |r| r.qos.map(|(name, _)| name.as_str()).or(r.user).or(r.account).map(Value::from)),
    field("Descr,Description", 20, |r| match r.qos {
        Some((name, qos)) => Some(qos.description.as_ref().unwrap_or(name).as_str().into()),
        None => r.account()?.description.as_deref().or(r.account).map(Value::from),
    }),
    field("Org,Organization", 20, |r| Some(r.organization()?.as_str().into())),
    field("ParentName", 10, |r| Some(r.account()?.parent.as_deref().filter(|_| r.user.is_none())?.into())),
    field("Def Acct,DefaultAccount", 10, |r| Some(r.user()?.default_account.as_str().into())),
    field("Admin,AdminLevel", 9, |r| Some(show_role(r.user()?.role).into())),
    field("Coord Accounts,Coordinators", 20, |r| r.coordination()),
    field("Share,Shares,Fairshare", 9, |r| Some(show_shares(r.account_tree.chain(r.user, r.account?).next()?.shares).into())),
    field("Priority", 10,
        |r| r.qos.map(|(_, qos)| qos.priority).or_else(|| r.account_tree.priority(r.user, r.account?)).map(Value::from)),
    field("QOS,QOSLevel", 20, |r| joined(&r.account_tree.allowed_qos(r.user, r.account?))),
    field("Def QOS,DefaultQOS", 9, |r| Some(r.account_tree.default_qos(r.user, r.account?)?.as_str().into())),
    field("Preempt", 10, |r| joined(&r.qos?.1.preempts)),
    field("PreemptMode", 11, |r| Some(name_of(&r.qos?.1.preemption, &PREEMPT_MODES).into())),
    field("Flags", 40, |r| r.qos?.1.refuses_over_limit.then(|| "DenyOnLimit".into())),

    field("GrpTRES", 13, |r| r.limit((LimitScope::Group, None))),
    field("GrpJobs", 7, |r| r.limit((LimitScope::Group, Some(&Jobs)))),
    field("GrpSubmit,GrpSubmitJobs", 9, |r| r.limit((LimitScope::Group, Some(&Submissions)))),
    field("GrpCPUs", 8, |r| r.limit((LimitScope::Group, Some(&Cpus)))),
    field("GrpNodes", 8, |r| r.limit((LimitScope::Group, Some(&Nodes)))),
    field("GrpMem,GrpMemory", 7, |r| r.limit((LimitScope::Group, Some(&MemoryMb)))),
    field("MaxTRES,MaxTRESPerJob", 13, |r| r.limit((LimitScope::Job, None))),
    field("MaxWall,MaxWallDurationPerJob", 11, |r| r.limit((LimitScope::Job, Some(&Minutes)))),
    field("MaxCPUs,MaxCPUsPerJob", 8, |r| r.limit((LimitScope::Job, Some(&Cpus)))),
    field("MaxNodes,MaxNodesPerJob", 8, |r| r.limit((LimitScope::Job, Some(&Nodes)))),
    field("MaxJobs", 7, |r| r.limit((LimitScope::User, Some(&Jobs)))),
    field("MaxSubmit,MaxSubmitJobs", 9, |r| r.limit((LimitScope::User, Some(&Submissions)))),
    field("MaxJobsPU,MaxJobsPerUser", 9, |r| r.limit((LimitScope::User, Some(&Jobs)))),
    field("MaxSubmitPU,MaxSubmitJobsPerUser,MaxSubmitJobsPU", 11, |r| r.limit((LimitScope::User, Some(&Submissions)))),
    field("MaxTRESPU,MaxTRESPerUser", 13, |r| r.limit((LimitScope::User, None))),
    field("MaxCPUsPU,MaxCPUsPerUser", 9, |r| r.limit((LimitScope::User, Some(&Cpus)))),
    field("MaxNodesPU,MaxNodesPerUser", 10, |r| r.limit((LimitScope::User, Some(&Nodes)))),
    field("MaxJobsPA,MaxJobsPerAccount", 9, |r| r.limit((LimitScope::Account, Some(&Jobs)))),
    field("MaxSubmitPA,MaxSubmitJobsPerAccount,MaxSubmitJobsPA", 11, |r| r.limit((LimitScope::Account, Some(&Submissions)))),
    field("MaxTRESPA,MaxTRESPerAccount", 13, |r| r.limit((LimitScope::Account, None))),

    // The rest say what Slurm says when they are not in use.
    field("GraceTime", 10, |r| r.qos.map(|_| Value::Seconds(0))),
    field("UsageFactor", 11, |r| r.qos.map(|_| "1.000000".into())),
    absent("Partition", 10), absent("ID", 6), absent("UsageThres,UsageThreshold", 10), absent("PreemptExemptTime", 19),
    absent("GrpWall", 11), absent("GrpTRESMins", 13), absent("GrpTRESRunMins", 13), absent("GrpCPUMins", 11),
    absent("MaxTRESPerNode", 14), absent("MaxTRESMins", 13), absent("MaxCPUMins", 11), absent("MinTRES", 13),
];

pub type DeedGetter = fn(&AuditEntry, &Deed) -> Value;

pub const AUDIT: &[Field<DeedGetter>] = &[
    Field::accounted("Time,TimeStamp", 19, |entry, _| Value::Time(Some(entry.at))),
    Field::accounted("Action", 20, |_, [action, ..]| action.as_str().into()),
    Field::accounted("Actor", 10, |entry, _| entry.by.user.as_str().into()),
    Field::accounted("Host", 10, |entry, _| entry.by.host.as_str().into()),
    Field::accounted("Where", 20, |_, [_, subject, _]| subject.as_str().into()),
    Field::accounted("Info", -20, |_, [.., particulars]| particulars.as_str().into()),
];
