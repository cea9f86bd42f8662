//! Fair shares, as `sshare` gives them.

use muster_model::{AccountTree, Figures, LimitScope, Shares as ShareCount, Tres};
use schemars::JsonSchema;
use serde::Serialize;

use super::accounts::association_id;
use super::common::{Number, signed};
use crate::fields::priority::ShareRow;
use crate::fields::usages::spender;

#[derive(Serialize, JsonSchema)]
pub struct Shares {
    shares: ShareList,
}

#[derive(Serialize, JsonSchema)]
struct ShareList {
    shares: Vec<Share>,
    total_shares: u64,
}

#[derive(Serialize, JsonSchema)]
struct Share {
    id: u32,
    cluster: String,
    name: String,
    parent: String,
    partition: String,
    r#type: [&'static str; 1],
    shares: Number,
    shares_normalized: Number<f64>,
    usage: i64,
    usage_normalized: Number<f64>,
    effective_usage: Number<f64>,
    fairshare: FairShareFactors,
    tres: ShareResources,
}

#[derive(Serialize, JsonSchema)]
struct FairShareFactors {
    factor: Number<f64>,
    level: Number<f64>,
}

#[derive(Serialize, JsonSchema)]
struct ShareResources {
    run_seconds: Vec<Named<Number>>,
    group_minutes: Vec<Named<Number>>,
    usage: Vec<Named<f64>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Named_{T}")]
struct Named<T> {
    name: String,
    value: T,
}

fn each<T>(row: &ShareRow, value: impl Fn(&Tres, Figures) -> T) -> Vec<Named<T>> {
    let spender = spender(row.share.user.as_deref(), &row.share.account, row.partition);
    let named = |(name, tres)| Named {
        name,
        value: value(tres, row.usages.of(&spender, tres)),
    };
    row.usages.resources().map(named).collect()
}

impl Shares {
    pub fn new(rows: &[ShareRow], tree: &AccountTree) -> Self {
        let one = |row: &ShareRow| {
            let share = row.share;
            let parent = match share.user {
                Some(_) => Some(&share.account),
                None => tree
                    .accounts
                    .get(&share.account)
                    .and_then(|account| account.parent.as_ref()),
            };
            let level = row
                .compared()
                .map(|share| Number::or_infinite(Some(share.desert()).filter(|level| level.is_finite())));
            let budget = |tres: &Tres| row.limits.get(&(LimitScope::Budget, tres.clone())).copied().map(signed);
            Share {
                id: association_id(&share.account, share.user.as_deref().unwrap_or_default(), row.partition),
                cluster: row.cluster.into(),
                name: share.user.as_ref().unwrap_or(&share.account).clone(),
                parent: parent.cloned().unwrap_or_default(),
                partition: row.partition.into(),
                r#type: [if share.user.is_some() { "USER" } else { "ASSOCIATION" }],
                shares: match row.compared().map(|share| share.shares) {
                    Some(ShareCount::Own(count)) => Number::of(count),
                    _ => Number::default(),
                },
                shares_normalized: Number::of(share.part_of_shares),
                usage: share.cpu_seconds as i64,
                usage_normalized: Number::or_unset(row.part_of_all_use()),
                effective_usage: Number::of(share.part_of_use),
                fairshare: FairShareFactors {
                    factor: Number::of(share.user.as_ref().map_or(0.0, |_| share.factor)),
                    level: level.unwrap_or_default(),
                },
                tres: ShareResources {
                    run_seconds: each(row, |_, minutes| Number::of((minutes.promised * 60.0) as i64)),
                    group_minutes: each(row, |tres, _| Number::or_infinite(budget(tres))),
                    usage: each(row, |_, minutes| minutes.used * 60.0),
                },
            }
        };
        Self {
            shares: ShareList {
                shares: rows.iter().map(one).collect(),
                total_shares: 0,
            },
        }
    }
}
