//! Which associations `sshare` lists, and in what order.

use std::collections::HashMap;

use muster_model::{AccountTree, Association, FairShare, ROOT};

use super::in_tree_order;
use super::manager::by_partition;
use crate::fields::priority::ShareRow;
use crate::fields::usages::Usages;

#[derive(Default)]
pub struct ShareQuery {
    /// An empty list picks all.
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    /// Leaves out the accounts' own lines.
    pub only_users: bool,
}

impl ShareQuery {
    pub fn rows<'a>(
        &self,
        tree: &'a AccountTree,
        shares: &'a [FairShare],
        usages: &'a Usages<'a>,
        cluster: &'a str,
    ) -> Vec<ShareRow<'a>> {
        let shares = HashMap::<_, _>::from_iter(
            shares
                .iter()
                .map(|share| ((share.user.as_deref(), share.account.as_str()), share)),
        );
        let is_named = |account: &str| {
            self.accounts.is_empty() || self.accounts.iter().any(|name| name.eq_ignore_ascii_case(account))
        };
        let is_shown = |user: Option<&str>| match user {
            Some(user) => self.users.is_empty() || self.users.iter().any(|name| name == user),
            None => !self.only_users,
        };
        let all_cpu_seconds = shares.get(&(None, ROOT)).map_or(0.0, |root| root.cpu_seconds);
        let rows_of = |(user, account): (Option<&'a str>, &'a str)| {
            let shown_above = tree
                .ancestry(account)
                .filter(|(name, _)| is_named(name) && !self.only_users)
                .count();
            let depth = shown_above.saturating_sub(user.is_none().into());
            let row = |(partition, association): (&'a str, &'a Association)| {
                let share = shares.get(&(user, account))?;
                Some(ShareRow {
                    share,
                    depth,
                    all_cpu_seconds,
                    partition,
                    limits: &association.limits,
                    usages,
                    cluster,
                })
            };
            Vec::from_iter(
                tree.terms(user, account)
                    .chain()
                    .take(1)
                    .flat_map(by_partition)
                    .filter_map(row),
            )
        };
        let all = in_tree_order(tree).into_iter();
        all.filter(|&(user, account)| is_named(account) && is_shown(user))
            .flat_map(rows_of)
            .collect()
    }
}
