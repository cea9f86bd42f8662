//! `scontrol show assoc_mgr`: each association's and QOS's limits, with what counts against them now.

use std::collections::HashMap;

use muster_model::{
    AccountTree, Association, FairShare, Figures, LimitScope, Limits, Qos, ROOT, Shares, Spender, Tres,
};

use super::{in_tree_order, show_role};
use crate::fields::usages::{Usages, spender};
use crate::values::limits::show_shares;
use crate::values::{Parsed, keyword, list};

impl Usages<'_> {
    fn group_lines(&self, spender: &Spender, limits: &Limits) -> String {
        let most = |scope, tres: &Tres| limits.get(&(scope, tres.clone())).map_or("N".into(), u64::to_string);
        let held = |tres: &Tres| format!("{}({})", most(LimitScope::Group, tres), self.of(spender, tres).held);
        let timed = |scope, minutes: fn(Figures) -> f64| {
            self.list(|tres| {
                Some(format!(
                    "{}({})",
                    most(scope, tres),
                    minutes(self.of(spender, tres)) as u64
                ))
            })
        };
        format!(
            "    GrpJobs={} GrpJobsAccrue={}\n    GrpSubmitJobs={} GrpWall={}({:.2})\n    GrpTRES={}\n    GrpTRESMins={}\n    GrpTRESRunMins={}\n",
            held(&Tres::Jobs),
            held(&Tres::Accruing),
            held(&Tres::Submissions),
            most(LimitScope::Budget, &Tres::Jobs),
            self.of(spender, &Tres::Jobs).used,
            self.list(|tres| Some(held(tres))),
            timed(LimitScope::Budget, |figures| figures.used),
            timed(LimitScope::GroupRunMinutes, |figures| figures.promised),
        )
    }

    fn job_lines(&self, limits: &Limits) -> String {
        let of = |scope| self.list(|tres| limits.get(&(scope, tres.clone())).map(u64::to_string));
        let (job, node, minutes) = (of(LimitScope::Job), of(LimitScope::Node), of(LimitScope::JobMinutes));
        let wall = limits
            .get(&(LimitScope::Job, Tres::Minutes))
            .map_or(String::new(), u64::to_string);
        format!("MaxWallPJ={wall}\n    MaxTRESPJ={job}\n    MaxTRESPN={node}\n    MaxTRESMinsPJ={minutes}\n")
    }
}

/// An association's own rows: the usual one, unless it has none, and one for each partition.
pub fn by_partition(association: &Association) -> impl Iterator<Item = (&str, &Association)> {
    let usual = (!association.is_only_for_partitions).then_some(("", association));
    usual
        .into_iter()
        .chain(association.partitions.iter().map(|(name, own)| (name.as_str(), own)))
}

#[derive(Default)]
pub struct Query {
    users: Vec<String>,
    accounts: Vec<String>,
    qos: Vec<String>,
    sections: Vec<String>,
}

fn picks(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|listed| listed == name)
}

impl Query {
    /// The words are keys and values in turn.
    pub fn parse(words: &[String]) -> Parsed<Self> {
        let mut query = Self::default();
        for pair in words.chunks(2) {
            let [key, value] = pair else {
                return Err("write users=, accounts=, qos= or flags=".into());
            };
            let keys = ["users", "accounts", "qos", "flags"];
            match keyword(key, &keys.map(|key| (key, key)))? {
                "users" => query.users.extend(list(value)),
                "accounts" => query.accounts.extend(list(&value.to_lowercase())),
                "qos" => query.qos.extend(list(&value.to_lowercase())),
                _ => {
                    for flag in list(value) {
                        query
                            .sections
                            .push(keyword(&flag, &["users", "assoc", "qos"].map(|name| (name, name)))?.into());
                    }
                }
            }
        }
        Ok(query)
    }

    pub fn show(&self, cluster: &str, tree: &AccountTree, shares: &[FairShare], usages: &Usages) -> String {
        let users = tree
            .users
            .iter()
            .filter(|(name, _)| picks(&self.users, name))
            .map(|(name, user)| {
                let wckey = user.default_wckey.as_deref().unwrap_or_default();
                format!(
                    "UserName={} DefAccount={} DefWckey={wckey} AdminLevel={}\n",
                    with_uid(name),
                    user.default_account,
                    show_role(user.role)
                )
            });
        let qos = tree
            .qos
            .iter()
            .filter(|(name, _)| picks(&self.qos, name))
            .map(|(name, qos)| show_qos(name, qos, usages));
        let sections = [
            ("users", "User", users.collect()),
            ("assoc", "Association", self.associations(cluster, tree, shares, usages)),
            ("qos", "QOS", qos.collect()),
        ];
        let shown = sections.into_iter().filter(|(flag, ..)| picks(&self.sections, flag));
        let shown = shown.map(|(_, title, records): (_, _, String)| format!("\n{title} Records\n\n{records}"));
        format!("Current Association Manager state\n{}", String::from_iter(shown))
    }

    fn associations(&self, cluster: &str, tree: &AccountTree, shares: &[FairShare], usages: &Usages) -> String {
        let shares = HashMap::<_, _>::from_iter(
            shares
                .iter()
                .map(|share| ((share.user.as_deref(), share.account.as_str()), share)),
        );
        let all_use = shares.get(&(None, ROOT)).map_or(0.0, |root| root.cpu_seconds);
        let mut text = String::new();
        for (user, account) in in_tree_order(tree) {
            let is_picked = picks(&self.accounts, account) && user.is_none_or(|user| picks(&self.users, user));
            let Some(share) = shares.get(&(user, account)).filter(|_| is_picked) else {
                continue;
            };
            for (partition, _) in tree.terms(user, account).chain().take(1).flat_map(by_partition) {
                let terms = tree.terms(user, account).in_partition(partition);
                let limits: Limits = terms
                    .limits()
                    .into_iter()
                    .map(|(key, most)| (key.clone(), most))
                    .collect();
                let spender = spender(user, account, partition);
                let own = |tres: Tres| {
                    let held = usages.of(&spender, &tres).held;
                    limits
                        .get(&(LimitScope::User, tres))
                        .map_or(String::new(), |most| format!("{most}({held})"))
                };
                let parent = tree.accounts[account]
                    .parent
                    .as_deref()
                    .filter(|_| user.is_none())
                    .unwrap_or_default();
                text += &format!(
                    "ClusterName={cluster} Account={account} UserName={} Partition={partition} Priority={}\n    \
                     SharesRaw/Norm/Level/Factor={}/{:.2}/{:.0}/{:.2}\n    UsageRaw/Norm/Efctv={:.2}/{:.2}/{:.2}\n    ParentAccount={parent}\n{}    \
                     MaxJobs={} MaxJobsAccrue={} MaxSubmitJobs={} {}",
                    user.map(with_uid).unwrap_or_default(),
                    terms.priority().unwrap_or(0),
                    show_shares(share.shares),
                    share.part_of_shares,
                    shares_of_siblings(share),
                    share.factor,
                    share.cpu_seconds,
                    share.cpu_seconds / all_use.max(f64::MIN_POSITIVE),
                    share.part_of_use,
                    usages.group_lines(&spender, &limits),
                    own(Tres::Jobs),
                    own(Tres::Accruing),
                    own(Tres::Submissions),
                    usages.job_lines(&limits),
                );
            }
        }
        text
    }
}

fn shares_of_siblings(share: &FairShare) -> f64 {
    match share.shares {
        Shares::Own(count) if share.part_of_shares > 0.0 => f64::from(count) / share.part_of_shares,
        _ => 0.0,
    }
}

fn with_uid(name: &str) -> String {
    crate::values::uid(name).map_or(name.into(), |uid| format!("{name}({uid})"))
}

fn show_qos(name: &str, qos: &Qos, usages: &Usages) -> String {
    let spender = Spender::Qos(name.into());
    format!(
        "QOS={name}\n    UsageRaw={:.6}\n{}    {}    MinTRESPJ={}\n    Priority={}\n",
        usages.of(&spender, &Tres::Billing).used * 60.0,
        usages.group_lines(&spender, &qos.limits),
        usages.job_lines(&qos.limits),
        usages.list(|tres| qos
            .limits
            .get(&(LimitScope::JobLeast, tres.clone()))
            .map(u64::to_string)),
        qos.priority
    )
}
