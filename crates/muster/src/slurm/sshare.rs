//! `sshare`.

use std::ffi::OsString;

use anyhow::Result;
use muster_client::{Client, caller};
use muster_model::{AccountTree, FairShare};
use muster_proto::request;
use muster_slurm::accounts::shares::ShareQuery;
use muster_slurm::fields::Value;
use muster_slurm::fields::priority::SHARES;
use muster_slurm::fields::usages::Usages;
use muster_slurm::json::shares::Shares;
use muster_slurm::options::QueryOptions;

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
    if options.all_users {
        options.user_names.clear();
    } else if options.user_names.is_empty() {
        options.user_names.push(caller::identity().user);
    }
    let query = ShareQuery {
        accounts: options.filter.accounts.clone(),
        users: options.user_names.clone(),
        only_users: options.only_users,
    };
    let name = cluster.about()?.config.name;
    let rows = query.rows(&account_tree, &shares, &usages, &name);
    if let Some(markup) = options.markup {
        return super::print_document(markup, &name, Shares::new(&rows, &account_tree));
    }
    super::print_accounting(&layout, &options, rows.into_iter(), |value, row| {
        value(row).unwrap_or(Value::BLANK)
    })?;
    Ok(0)
}
