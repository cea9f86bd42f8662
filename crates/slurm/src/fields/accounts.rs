//! The fields of accounts, users and qualities of service.

use muster_model::{Account, Membership, Qos, User};

use super::{Field, Value};
use crate::accounts::Entity;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub cluster: &'a str,
    pub account: Option<(&'a String, &'a Account)>,
    pub user: Option<(&'a String, &'a User)>,
    pub membership: Option<&'a Membership>,
    pub qos: Option<(&'a String, &'a Qos)>,
}

pub type Getter = fn(&Row) -> Option<Value>;

pub fn usual_fields(entity: Entity, with_associations: bool) -> &'static str {
    match entity {
        Entity::Cluster => "Cluster",
        Entity::Qos => "Name,Priority,Preempt,MaxWall,MaxSubmitPU",
        Entity::Account if !with_associations => "Account,Descr,Org",
        Entity::User if !with_associations => "User,DefaultAccount",
        _ => "Cluster,Account,User,Share,QOS,DefaultQOS",
    }
}

const fn field(names: &'static str, width: i32, value: Getter) -> Field<Getter> {
    Field { listed: "", accounted: (names, width), value }
}

#[rustfmt::skip]
pub const TABLE: &[Field<Getter>] = &[
    field("Cluster", 10, |r| Some(r.cluster.into())),
    field("Account", 10, |r| Some(r.account?.0.as_str().into())),
    field("Descr,Description", 20,
        |r| r.account.map(|(name, own)| own.description.as_ref().unwrap_or(name).as_str().into())),
    field("Org,Organization", 20,
        |r| r.account.map(|(name, own)| own.organization.as_ref().unwrap_or(name).as_str().into())),
    field("Share,Fairshare", 9, |r| Some(r.account?.1.shares.filter(|_| r.user.is_none()).unwrap_or(1).into())),
    field("User", 10, |r| Some(r.user?.0.as_str().into())),
    field("Def Acct,DefaultAccount", 10, |r| Some(r.user?.1.default_account.as_str().into())),
    field("QOS,QOSLevel", 20, |r| Some(r.membership?.qos.join(",").into())),
    field("Def QOS,DefaultQOS", 9, |r| Some(r.membership?.default_qos.clone()?.into())),
    field("Name", 10, |r| Some(r.qos?.0.as_str().into())),
    field("Priority", 10, |r| Some(r.qos?.1.priority.into())),
    field("Preempt", 10, |r| Some(r.qos?.1.preempts.join(",").into())),
    field("MaxWall", 11, |r| r.qos?.1.max_time.map(Value::Limit)),
    field("MaxSubmitPU,MaxSubmitJobsPerUser,MaxSubmitJobsPU", 11, |r| Some(r.qos?.1.max_jobs_queued_per_user?.into())),
    // No association is tied to a partition, or has a limit of its own.
    field("Partition", 10, |_| None),
    field("MaxJobs", 7, |_| None),
];
