//! `sshare`.

use std::collections::HashMap;
use std::ffi::OsString;

use anyhow::Result;
use muster_client::Client;
use muster_model::Association;
use muster_model::{AccountTree, FairShare, ROOT};
use muster_proto::request;
use muster_slurm::accounts::in_tree_order;
use muster_slurm::accounts::manager::by_partition;
use muster_slurm::fields::Value;
use muster_slurm::fields::priority::{SHARES, ShareRow};
use muster_slurm::fields::usages::Usages;
use muster_slurm::options::QueryOptions;
use nix::unistd::{User, getuid};

const USUAL: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG: &str = "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,\
    TRESRunMins";

pub(super) fn run(mut options: QueryOptions, others: Vec<OsString>) -> Result<u8> {
    super::expect_no_more(&others)?;
    if options.list_fields {
        return super::list_fields(SHARES);
    }
    let usual = if options.long { LONG } else { USUAL };
    let usual = usual.replace(
        "User,",
        if options.each_partition {
            "User,Partition,"
        } else {
            "User,"
        },
    );
    let layout = super::accounting_layout(SHARES, options.field_names().unwrap_or(&usual), &options)?;
    let cluster = Client::find()?;
    cluster.check_name(&options.clusters)?;
    let account_tree: AccountTree = cluster.call(request::Accounts)?;
    let usage = cluster.call(request::Usage)?;
    let usages = Usages::new(&account_tree, &usage);
    let shares: Vec<FairShare> = cluster.call(request::FairShares)?;
    let shares: HashMap<_, _> = shares
        .iter()
        .map(|share| ((share.user.as_deref(), share.account.as_str()), share))
        .collect();
    if options.user_names.is_empty() {
        options
            .user_names
            .extend(User::from_uid(getuid())?.map(|caller| caller.name));
    }

    let accounts = &options.filter.accounts;
    let is_named =
        |account: &str| accounts.is_empty() || accounts.iter().any(|name| name.eq_ignore_ascii_case(account));
    let is_shown = |user: Option<&str>| match user {
        Some(user) => options.all_users || options.user_names.iter().any(|name| name == user),
        None => !options.only_users,
    };
    let name = cluster.about()?.config.name;
    let all_cpu_seconds = shares.get(&(None, ROOT)).map_or(0.0, |root| root.cpu_seconds);
    let rows_of = |(user, account)| {
        let shown_above = account_tree
            .ancestry(account)
            .filter(|(name, _)| is_named(name) && !options.only_users)
            .count();
        let depth = shown_above.saturating_sub(Option::is_none(&user).into());
        let own = account_tree.terms(user, account).chain().take(1).flat_map(by_partition);
        let row = |(partition, association)| {
            let association: &Association = association;
            Some(ShareRow {
                share: shares.get(&(user, account))?,
                depth,
                all_cpu_seconds,
                partition,
                limits: &association.limits,
                usages: &usages,
                cluster: &name,
            })
        };
        Vec::from_iter(own.filter_map(row))
    };
    let rows = in_tree_order(&account_tree)
        .into_iter()
        .filter(|&(user, account)| is_named(account) && is_shown(user));
    super::print_accounting(&layout, &options, rows.flat_map(rows_of), |value, row| {
        value(row).unwrap_or(Value::BLANK)
    })?;
    Ok(0)
}
