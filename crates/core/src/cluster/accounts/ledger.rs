//! The record of what each association and QOS has used, against which budgets are held.
//!
//! A job is entered once, in the commit that ends it, for the time that `sacct` shows. Until then, what it has used
//! follows from [its start](crate::index::costs). So no restart, requeue or failover can count a second twice.

use muster_model::{
    Audited, CarriedUsage, Fact, Job, LimitScope, Principal, QosFlag, Reading, Refusal, Role, Spender, Spending,
    TimeLimit, Timestamp, Tres,
};

use crate::cluster::Cluster;
use crate::index::Direction;
use crate::index::costs::{Cost, Costs, charged_for};
use crate::index::usage::AssociationKey;

/// How long use counts towards the rate of spending, on average.
pub(super) const RECENT_SECONDS: f64 = 7.0 * 86_400.0;

#[derive(Clone, Default)]
pub(crate) struct Ledger {
    /// An account's is the sum of its members', and is not stored.
    pub spendings: imbl::HashMap<Spender, Spending>,
    pub period_began: Option<Timestamp>,
    pub next_reset: Option<Timestamp>,
}

/// What is left, after this long, of what fades.
fn left_after(seconds: f64, half_life: TimeLimit) -> f64 {
    half_life
        .seconds()
        .map_or(1.0, |half| 0.5f64.powf(seconds / half as f64))
}

fn aged(reading: Reading, seconds: f64, half_life: TimeLimit) -> Reading {
    Reading {
        total: reading.total,
        faded: reading.faded * left_after(seconds, half_life),
        recent: reading.recent * (-seconds / RECENT_SECONDS).exp(),
    }
}

fn add(spending: &mut Spending, measure: &Tres, more: Reading) {
    match spending.readings.iter_mut().find(|(listed, _)| listed == measure) {
        Some((_, reading)) => {
            reading.total += more.total;
            reading.faded += more.faded;
            reading.recent += more.recent;
        }
        None => spending.readings.push((measure.clone(), more)),
    }
}

impl Cluster {
    pub(crate) fn fades(&self, spender: &Spender) -> bool {
        let is_exempt = matches!(spender, Spender::Qos(name)
            if self.account_tree.qos.get(&**name).is_some_and(|qos| qos.flags.contains(&QosFlag::NoFading)));
        self.config.usage.budgets_fade && self.config.priority.half_life.0 != TimeLimit::Unlimited && !is_exempt
    }

    pub(super) fn reading(&self, spender: &Spender, measure: &Tres) -> Reading {
        let Some(spending) = self.ledger.spendings.get(spender) else {
            return Reading::default();
        };
        let found = spending.readings.iter().find(|(listed, _)| listed == measure);
        let age = self.now.since(spending.at).as_secs_f64();
        found.map_or(Reading::default(), |&(_, reading)| {
            aged(reading, age, self.config.priority.half_life.0)
        })
    }

    /// What counts against a budget, given the cost of the spender's running jobs.
    pub(super) fn seconds_used(&self, spender: &Spender, measure: &Tres, running: Cost) -> f64 {
        let reading = self.reading(spender, measure);
        (if self.fades(spender) {
            reading.faded
        } else {
            reading.total
        } + running.so_far)
            .max(0.0)
    }

    /// A QOS's use is kept only where the site keeps accounts, or gives it a budget.
    pub(super) fn spenders(&self, key: &AssociationKey) -> Vec<Spender> {
        let is_member = self.account_tree.membership(&key.user, &key.account).is_some();
        let mut spenders = Vec::new();
        if is_member {
            spenders.push(self.member(key));
            spenders.extend(self.accounts_from(&key.account));
        }
        for (name, qos) in self.qos_in_force(key) {
            if is_member || qos.limits.keys().any(|(scope, _)| *scope == LimitScope::Budget) {
                spenders.push(Spender::Qos(name.into()));
            }
        }
        spenders
    }

    fn accounts_from(&self, account: &str) -> Vec<Spender> {
        let above = self.account_tree.ancestry(account);
        above.map(|(name, _)| Spender::Account(name.into())).collect()
    }

    /// The change is made to readings that are up to date.
    fn change_spending(&mut self, spender: &Spender, change: impl FnOnce(&mut Spending)) {
        let (now, half_life) = (self.now, self.config.priority.half_life.0);
        let new = || Spending {
            at: now,
            since: now,
            ..Spending::default()
        };
        let spending = self.ledger.spendings.entry(spender.clone()).or_insert_with(new);
        let age = now.since(std::mem::replace(&mut spending.at, now)).as_secs_f64();
        for (_, reading) in spending.readings.iter_mut().filter(|_| age > 0.0) {
            *reading = aged(*reading, age, half_life);
        }
        change(spending);
        if !matches!(spender, Spender::Account(_)) {
            self.changes
                .facts
                .push(Fact::Spending(spender.clone(), spending.clone()));
        }
    }

    /// Call when a job has ended.
    pub(crate) fn enter_in_ledger(&mut self, job: &Job) {
        let Some(run) = job.run.as_ref().filter(|run| !run.is_configuring) else {
            return;
        };
        let seconds = job.elapsed_seconds(self.now) as f64 * job.limits.usage_factor().get();
        if seconds == 0.0 {
            return;
        }
        let amounts = charged_for(job);
        for spender in self.spenders(&AssociationKey::of_running(job)) {
            self.change_spending(&spender, |spending| {
                spending.since = spending.since.min(run.started);
                for (measure, amount) in &amounts {
                    let total = *amount as f64 * seconds;
                    add(
                        spending,
                        measure,
                        Reading {
                            total,
                            faded: total,
                            recent: total,
                        },
                    );
                }
            });
        }
    }

    /// Call when the accounts or their members' spendings have changed. What is gone is forgotten, except that a user's
    /// use stays with the account that they have left.
    pub(crate) fn sum_up_accounts(&mut self) {
        self.ledger
            .spendings
            .retain(|spender, _| !matches!(spender, Spender::Account(_)));
        for (spender, own) in self.ledger.spendings.clone() {
            let above = match &spender {
                Spender::Member { account, .. } => self.accounts_from(account),
                Spender::Qos(name) if self.account_tree.qos.contains_key(&**name) => continue,
                Spender::Qos(_) | Spender::Account(_) => Vec::new(),
            };
            if above.is_empty() && !own.readings.is_empty() {
                self.change_spending(&spender, |spending| {
                    (spending.readings, spending.carried) = Default::default()
                });
            }
            let readings = Vec::from_iter(
                own.readings
                    .iter()
                    .map(|(measure, _)| (measure, self.reading(&spender, measure))),
            );
            for account in &above {
                self.change_spending(account, |sum| {
                    sum.since = sum.since.min(own.since);
                    readings
                        .iter()
                        .for_each(|&(measure, reading)| add(sum, measure, reading));
                });
            }
        }
    }

    pub(super) fn costs_of_running_jobs(&self) -> foldhash::HashMap<Spender, Costs> {
        let mut all = foldhash::HashMap::<Spender, Costs>::default();
        for id in self.running_jobs() {
            let job = &self.jobs[&id];
            for spender in self.spenders(&AssociationKey::of_running(job)) {
                all.entry(spender).or_default().count(job, Direction::Add);
            }
        }
        all
    }

    /// Forgets what the chosen spenders had used `until` a time since the last round, with their running jobs.
    pub(super) fn forgive(&mut self, until: Timestamp, is_chosen: impl Fn(&Spender) -> bool) {
        let mut running = self.costs_of_running_jobs();
        for spender in self.ledger.spendings.keys() {
            running.entry(spender.clone()).or_default();
        }
        let mut chosen = Vec::from_iter(running.into_iter().filter(|(spender, _)| is_chosen(spender)));
        chosen.sort_by(|a, b| a.0.cmp(&b.0));
        for (spender, costs) in chosen {
            self.change_spending(&spender, |spending| {
                spending.carried = None;
                for (_, reading) in &mut spending.readings {
                    (reading.total, reading.faded) = (0.0, 0.0);
                }
                for measure in costs.measures() {
                    let total = -costs.at(measure, until).so_far;
                    add(
                        spending,
                        measure,
                        Reading {
                            total,
                            faded: total,
                            recent: 0.0,
                        },
                    );
                }
            });
        }
        self.sum_up_accounts();
        self.review_everything();
    }

    pub fn reset_qos_usage(&mut self, caller: &Principal, names: &[String]) -> Result<(), Refusal> {
        caller.must_be(Role::Administrator, "reset the usage of a quality of service")?;
        self.audit(
            caller,
            Audited::Other(["Reset Usage".into(), format!("qos {}", names.join(",")), String::new()]),
        );
        self.forgive(
            self.now,
            |spender| matches!(spender, Spender::Qos(name) if names.iter().any(|listed| listed == name)),
        );
        Ok(())
    }

    /// Call when the configuration has been read. A period begins when the site first asks for resets.
    pub(crate) fn plan_usage_reset(&mut self) {
        let period = self.config.usage.reset;
        let began = period.map(|_| self.ledger.period_began.unwrap_or(self.now));
        if began != self.ledger.period_began {
            self.changes.facts.push(Fact::UsagePeriod(began));
        }
        self.ledger.period_began = began;
        self.ledger.next_reset = period.zip(began).map(|(period, began)| period.next_after(began));
    }

    pub(crate) fn reset_usage_if_due(&mut self) {
        while let Some(due) = self.ledger.next_reset.filter(|&due| due <= self.now) {
            self.forget_all_charges();
            self.forgive(due, |_| true);
            self.ledger.period_began = Some(due);
            self.changes.facts.push(Fact::UsagePeriod(Some(due)));
            self.plan_usage_reset();
        }
    }

    /// Adds what another scheduler has counted, in place of what was taken from it before.
    pub fn carry_usage_over(&mut self, caller: &Principal, all: Vec<(Spender, CarriedUsage)>) -> Result<(), Refusal> {
        caller.must_be(Role::Root, "import usage")?;
        let (now, half_life) = (self.now, self.config.priority.half_life.0);
        self.audit(
            caller,
            Audited::Other(["Import Usage".into(), format!("{} record(s)", all.len()), String::new()]),
        );
        for (spender, new) in all {
            let before = self
                .ledger
                .spendings
                .get(&spender)
                .and_then(|spending| spending.carried.clone());
            let (then, old) = before.map_or((now, CarriedUsage::default()), |before| *before);
            let left = left_after(now.since(then).as_secs_f64(), half_life);
            if let Spender::Member { user, account, .. } = &spender {
                self.add_to_charge(user, account, new.billing_seconds - old.billing_seconds * left);
            }
            self.change_spending(&spender, |spending| {
                for (measure, seconds) in &old.seconds {
                    add(
                        spending,
                        measure,
                        Reading {
                            total: -seconds,
                            faded: -seconds * left,
                            recent: 0.0,
                        },
                    );
                }
                for &(ref measure, total) in &new.seconds {
                    add(
                        spending,
                        measure,
                        Reading {
                            total,
                            faded: total,
                            recent: 0.0,
                        },
                    );
                }
                spending.carried = Some(Box::new((now, new)));
            });
        }
        self.sum_up_accounts();
        self.review_everything();
        Ok(())
    }
}
