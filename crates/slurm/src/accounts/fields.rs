//! The fields of accounts, users and qualities of service, and of the audit log.

use super::settings::show_flags;
use crate::values::limits::WALL_BUDGET;
use muster_model::Tres::Accruing;
use muster_model::Tres::{Cpus, Jobs, MemoryMb, Minutes, Nodes, Submissions};
use muster_model::{Account, AccountTree, AuditEntry, LimitScope, Qos, ROOT, TimeLimit, User};
use muster_model::{Decimal, Terms};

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
    /// Empty unless the association is for one.
    pub partition: &'a str,
    pub wckey: Option<&'a str>,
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
    fn terms(&self) -> Option<Terms<'_>> {
        Some(
            self.account_tree
                .terms(self.user, self.account?)
                .in_partition(self.partition),
        )
    }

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
            None => show_limit(self.terms()?.limits().into_iter(), limit),
        }?;
        Some(if limit.1 == Some(&Minutes) || limit == WALL_BUDGET {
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
    field("Share,Shares,Fairshare", 9, |r| Some(show_shares(r.terms()?.chain().next()?.shares).into())),
    field("Priority", 10,
        |r| r.qos.map(|(_, qos)| qos.priority).or_else(|| r.terms()?.priority()).map(Value::from)),
    field("QOS,QOSLevel", 20, |r| joined(&r.terms()?.allowed_qos())),
    field("Def QOS,DefaultQOS", 9, |r| Some(r.terms()?.default_qos()?.as_str().into())),
    field("Preempt", 10, |r| joined(&r.qos?.1.preempts)),
    field("PreemptMode", 11, |r| Some(name_of(&r.qos?.1.preemption, &PREEMPT_MODES).into())),
    field("Flags", 40, |r| Some(show_flags(r.qos?.1).into())),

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
    field("GrpWall", 11, |r| r.limit((LimitScope::Budget, Some(&Jobs)))),
    field("GrpTRESMins", 13, |r| r.limit((LimitScope::Budget, None))),
    field("GrpCPUMins", 11, |r| r.limit((LimitScope::Budget, Some(&Cpus)))),
    field("GrpTRESRunMins", 13, |r| r.limit((LimitScope::GroupRunMinutes, None))),
    field("GrpCPURunMins", 13, |r| r.limit((LimitScope::GroupRunMinutes, Some(&Cpus)))),
    field("MaxTRESPerNode", 14, |r| r.limit((LimitScope::Node, None))),
    field("MaxTRESMins,MaxTRESMinsPerJob", 13, |r| r.limit((LimitScope::JobMinutes, None))),
    field("MaxCPUMins,MaxCPUMinsPerJob", 11, |r| r.limit((LimitScope::JobMinutes, Some(&Cpus)))),
    field("MinTRES,MinTRESPerJob", 13, |r| r.limit((LimitScope::JobLeast, None))),
    field("MaxTRESRunMinsPU,MaxTRESRunMinsPerUser", 16, |r| r.limit((LimitScope::UserRunMinutes, None))),
    field("MaxTRESRunMinsPA,MaxTRESRunMinsPerAccount", 16, |r| r.limit((LimitScope::AccountRunMinutes, None))),
    field("GrpJobsAccrue", 13, |r| r.limit((LimitScope::Group, Some(&Accruing)))),
    field("MaxJobsAccrue", 13, |r| r.limit((LimitScope::User, Some(&Accruing)))),
    field("MaxJobsAccruePU,MaxJobsAccruePerUser", 15, |r| r.limit((LimitScope::User, Some(&Accruing)))),
    field("MaxJobsAccruePA,MaxJobsAccruePerAccount", 15, |r| r.limit((LimitScope::Account, Some(&Accruing)))),
    field("UsageFactor", 11, |r| Some(format!("{:.6}", r.qos?.1.usage_factor.map_or(1.0, Decimal::get)).into())),
    field("Partition", 10, |r| Some(r.partition.into())),
    field("WCKey", 10, |r| Some(r.wckey?.into())),
    field("WCKeys", 20, |r| joined(&r.user()?.wckeys)),
    field("Def WCKey,DefaultWCKey", 10, |r| Some(r.user()?.default_wckey.as_deref()?.into())),

    field("GraceTime", 10, |r| Some(Value::Seconds(r.qos?.1.grace_seconds.unwrap_or(0).into()))),
    field("PreemptExemptTime", 19, |r| Some(Value::Seconds(r.qos?.1.exempt_seconds?.into()))),

    // The rest say what Slurm says when they are not in use.
    absent("ID", 6), absent("UsageThres,UsageThreshold", 10), 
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
