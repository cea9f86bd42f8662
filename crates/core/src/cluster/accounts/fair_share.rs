//! Fair share: ranks users by what they have used, compared with their shares.
//!
//! Each association's usage decays with a half-life. Among siblings in the account tree, the one with the highest ratio
//! of its part of the shares to its part of the usage goes first. Every user under a higher-ranked account comes before
//! every user under a lower-ranked one.

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::LN_2;

use compact_str::CompactString;
use foldhash::HashMap;
use muster_model::{
    Association, Audited, Charge, Decimal, Fact, FairShare, Job, Principal, ROOT, Refusal, Role, Shares, Spender,
    TimeLimit, Timestamp,
};

use crate::cluster::Cluster;
use crate::index::usage::charge_rate;

/// A map by user and then by account.
pub(crate) type ByMember<T> = HashMap<CompactString, BTreeMap<CompactString, T>>;

/// Use is charged as it happens, with no timer: this is the sum, as of `now`, of a steady use that fades.
fn faded(charge: &Charge, now: Timestamp, half_life: TimeLimit) -> f64 {
    // Whole seconds, as in `sacct`.
    let seconds = (now.seconds() - charge.at.seconds()).max(0) as f64;
    let Some(mean_life) = half_life.seconds().map(|half| half as f64 / LN_2) else {
        return charge.billing_seconds + charge.rate * seconds;
    };
    let lost = -(-seconds / mean_life).exp_m1();
    charge.billing_seconds * (1.0 - lost) + charge.rate * mean_life * lost
}

impl Cluster {
    /// Call when a job has started or ended.
    pub(crate) fn charge(&mut self, job: &Job) {
        let user = &job.owner.user;
        let account = job.request.account.as_deref().unwrap_or_default();
        // The news of its end may have come late.
        let overrun = job.ended.map_or(0, |end| self.now.seconds() - end.seconds());
        self.add_to_charge(
            user,
            account,
            -(overrun as f64) * charge_rate(job) as f64 / Decimal::PARTS as f64,
        );
    }

    pub(super) fn add_to_charge(&mut self, user: &str, account: &str, more: f64) {
        if self.charged(user, account).is_some() || self.account_tree.membership(user, account).is_some() {
            self.set_charge(user, account, (self.used(user, account) + more).max(0.0));
        }
    }

    fn forget_charges(&mut self, is_chosen: impl Fn(&Self, &Charge) -> bool) {
        let all = self.charges.values().flat_map(BTreeMap::values);
        let mut chosen = Vec::from_iter(
            all.filter(|charge| is_chosen(self, charge))
                .map(|charge| (charge.user.clone(), charge.account.clone())),
        );
        chosen.sort_unstable();
        for (user, account) in chosen {
            self.set_charge(&user, &account, 0.0);
        }
    }

    pub(super) fn forget_all_charges(&mut self) {
        self.forget_charges(|_, _| true);
    }

    pub(super) fn forget_charges_of_deleted_accounts(&mut self) {
        self.forget_charges(|cluster, charge| {
            charge.billing_seconds > 0.0 && !cluster.account_tree.accounts.contains_key(&*charge.account)
        });
    }

    fn charged(&self, user: &str, account: &str) -> Option<&Charge> {
        self.charges.get(user)?.get(account)
    }

    fn used(&self, user: &str, account: &str) -> f64 {
        self.charged(user, account)
            .map_or(0.0, |charge| faded(charge, self.now, self.config.priority.half_life.0))
    }

    fn set_charge(&mut self, user: &str, account: &str, billing_seconds: f64) {
        let own = self
            .usage
            .of_user(user)
            .filter(|(association_key, _)| association_key.account == account);
        let rate = own.map(|(_, held)| held.charge_rate()).sum::<u128>() as f64 / Decimal::PARTS as f64;
        let charge = Charge {
            user: user.into(),
            account: account.into(),
            at: self.now,
            billing_seconds,
            rate,
        };
        self.charges
            .entry(user.into())
            .or_default()
            .insert(account.into(), charge.clone());
        self.changes.facts.push(Fact::Charge(charge));
    }

    /// Forgets what these users have used of these accounts. No name stands for those who have left an account.
    pub fn reset_usage(&mut self, caller: &Principal, mut members: Vec<(String, String)>) -> Result<(), Refusal> {
        caller.must_be(Role::Operator, "reset usage")?;
        let named = BTreeSet::from_iter(members.iter().map(|(user, account)| (user.as_str(), account.as_str())));
        let tree = self.account_tree.clone();
        let is_named = |user: &str, account: &str| {
            named.contains(&(user, account))
                || (named.contains(&("", account)) && tree.membership(user, account).is_none())
        };
        self.forget_charges(|_, charge| is_named(&charge.user, &charge.account));
        self.forgive(
            self.now,
            |spender| matches!(spender, Spender::Member { user, account, .. } if is_named(user, account)),
        );
        members.retain(|(user, account)| self.charged(user, account).is_some());
        self.audit(caller, Audited::UsageReset(members));
        Ok(())
    }

    /// One row for each association, in the account tree's order.
    pub fn fair_shares(&self) -> Vec<FairShare> {
        let account_tree = &self.account_tree;
        let row = |(user, account, association): (Option<&str>, &str, &Association)| FairShare {
            account: account.into(),
            user: user.map(Into::into),
            shares: association.shares,
            cpu_seconds: user.map_or(0.0, |user| self.used(user, account)),
            part_of_shares: 0.0,
            part_of_use: 0.0,
            factor: 0.0,
        };
        let mut rows: Vec<_> = account_tree.associations().map(row).collect();
        let places: BTreeMap<_, _> = account_tree.accounts.keys().zip(0..).collect();
        // An account whose shares are its parent's only passes its children up.
        let mut rivals = vec![Vec::new(); places.len()];
        for place in 0..rows.len() {
            let above = account_tree
                .ancestry(&rows[place].account)
                .skip(rows[place].user.is_none().into());
            let above: Vec<_> = above.map(|(name, _)| places[name]).collect();
            if rows[place].user.is_some() {
                for &account in above.iter() {
                    rows[account].cpu_seconds += rows[place].cpu_seconds;
                }
            }
            let passes_up = |place: usize| rows[place].user.is_none() && rows[place].shares == Shares::Parent;
            let parent = above
                .iter()
                .copied()
                .find(|&account| !passes_up(account))
                .or(above.last().copied());
            if let Some(parent) = parent.filter(|_| !passes_up(place)) {
                rivals[parent].push(place);
            }
        }
        for siblings in rivals.iter() {
            compare(&mut rows, siblings);
        }
        let root = places.get(&ROOT.to_owned()).copied().unwrap_or(0);
        rows[root].part_of_use = 1.0;
        rank(&mut rows, &rivals, root);
        rows
    }
}

fn compare(rows: &mut [FairShare], siblings: &[usize]) {
    let shares = |row: &FairShare| {
        if let Shares::Own(count) = row.shares {
            f64::from(count)
        } else {
            0.0
        }
    };
    let all_shares: f64 = siblings.iter().map(|&place| shares(&rows[place])).sum();
    let all_use: f64 = siblings.iter().map(|&place| rows[place].cpu_seconds).sum();
    let part = |amount: f64, all: f64| if all > 0.0 { amount / all } else { 0.0 };
    for &place in siblings {
        let row = &mut rows[place];
        row.part_of_shares = part(shares(row), all_shares);
        row.part_of_use = part(row.cpu_seconds, all_use);
    }
}

/// Users who tie get one rank, and the children of accounts that tie are ranked together.
fn rank(rows: &mut [FairShare], rivals: &[Vec<usize>], root: usize) {
    let users = (rows.len() - rivals.len()) as f64;
    let mut unranked = users;
    let mut ties = vec![vec![root]];
    while let Some(tie) = ties.pop() {
        let (accounts, tied_users): (Vec<usize>, Vec<usize>) = tie.into_iter().partition(|&place| place < rivals.len());
        for &place in tied_users.iter() {
            rows[place].factor = unranked / users;
        }
        unranked -= tied_users.len() as f64;
        let mut children: Vec<_> = accounts
            .into_iter()
            .flat_map(|account| &rivals[account])
            .copied()
            .collect();
        children.sort_by(|&a, &b| rows[a].desert().total_cmp(&rows[b].desert()));
        ties.extend(
            children
                .chunk_by(|&a, &b| rows[a].desert() == rows[b].desert())
                .map(<[usize]>::to_vec),
        );
    }
}
