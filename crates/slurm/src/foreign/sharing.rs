//! A Slurm cluster's qualities of service, past usage and reservations, for a site that is moving.

use std::collections::{BTreeMap, HashMap};

use muster_model::{CarriedUsage, ClusterView, Reservation, Spender, Tres};

use super::Fields;
use crate::fields::usages::spender;
use crate::import::{Gravity, Loss, Place};
use crate::reservations;
use crate::values::limits::resource;
use crate::values::{Parsed, list};

/// For `sacctmgr -P show qos`. Older Slurm leaves qualities of service out of a dump. The description is last, since
/// it may have the delimiter in it.
pub const QOS_FIELDS: &str = "Name,Priority,Preempt,PreemptMode,Flags,UsageFactor,GrpTRES,GrpTRESMins,\
    GrpTRESRunMins,GrpJobs,GrpJobsAccrue,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,\
    MaxJobsPU,MaxJobsAccruePU,MaxSubmitPU,MaxTRESRunMinsPU,MaxTRESPA,MaxJobsPA,MaxJobsAccruePA,MaxSubmitPA,\
    MaxTRESRunMinsPA,MinTRES,GraceTime,PreemptExemptTime,UsageThreshold,MinPrioThreshold,LimitFactor,Description";

/// Turns rows of [`QOS_FIELDS`] into lines of a dump.
pub fn qos_lines(rows: &str) -> String {
    let line = |row: &str| {
        let mut cells = QOS_FIELDS
            .split(',')
            .zip(row.splitn(QOS_FIELDS.split(',').count(), '|'));
        let (_, name) = cells.next()?;
        let settings = cells
            .filter(|(_, value)| !["", "00:00:00"].contains(value))
            .map(|(key, value)| format!(":{key}='{}'", value.replace('\'', "")));
        Some(format!("QOS - '{name}'{}\n", String::from_iter(settings)))
    };
    rows.lines().filter(|row| row.contains('|')).filter_map(line).collect()
}

/// The number in the brackets of `LIMIT(USED)`.
fn used(text: &str) -> Option<f64> {
    text.strip_suffix(')')?.split_once('(')?.1.parse().ok()
}

/// In seconds.
fn usage_of(record: &Fields) -> BTreeMap<Tres, f64> {
    let item = |item: String| {
        let (name, figures) = item.split_once('=')?;
        Some((resource(name).ok()?, used(figures)? * 60.0))
    };
    let mut all = BTreeMap::from_iter(list(&record.text("GrpTRESMins")).into_iter().filter_map(item));
    all.extend(used(&record.text("GrpWall")).map(|minutes| (Tres::Jobs, minutes * 60.0)));
    let raw = record.text("UsageRaw/Norm/Efctv UsageRaw");
    all.extend(
        raw.split('/')
            .next()
            .and_then(|raw| Some((Tres::Billing, raw.parse().ok()?))),
    );
    all
}

fn without_id(name: &str) -> &str {
    name.split('(').next().unwrap_or(name)
}

/// Reads `scontrol --oneliner show assoc_mgr`. What an account has beyond its members' sum is from those who are
/// gone, and goes to a member with no name.
pub fn usage(records: &[Fields]) -> Vec<(Spender, CarriedUsage)> {
    let mut all = HashMap::<Spender, BTreeMap<Tres, f64>>::new();
    let mut add = |spender: Spender, sign: f64, record: &Fields| {
        let sums = all.entry(spender).or_default();
        for (measure, seconds) in usage_of(record) {
            *sums.entry(measure).or_default() += sign * seconds;
        }
    };
    let remainder = |account: &str| spender(Some(""), account, "");
    for record in records {
        let user = record.get("UserName").map(without_id);
        match (record.get("QOS"), record.get("Account"), user) {
            (Some(qos), ..) => add(Spender::Qos(without_id(qos).into()), 1.0, record),
            (None, Some(account), Some(_)) => {
                add(spender(user, account, &record.text("Partition")), 1.0, record);
                add(remainder(account), -1.0, record);
            }
            (None, Some(account), None) => {
                add(remainder(account), 1.0, record);
                if let Some(parent) = record.get("ParentAccount") {
                    add(remainder(without_id(parent)), -1.0, record);
                }
            }
            (None, None, _) => {}
        }
    }
    let carried = |(spender, mut sums): (Spender, BTreeMap<Tres, f64>)| {
        sums.retain(|_, seconds| *seconds >= 1.0);
        let usage = CarriedUsage {
            billing_seconds: sums.get(&Tres::Billing).copied().unwrap_or(0.0),
            seconds: sums.into_iter().collect(),
        };
        (spender, usage)
    };
    all.into_iter().map(carried).collect()
}

/// These only say how the nodes were named.
const IDLE_FLAGS: [&str; 4] = ["SPEC_NODES", "ALL_NODES", "PART_NODES", "STATIC"];

fn whole_reservation(record: &Fields, view: &ClusterView) -> Parsed<(Reservation, Vec<String>)> {
    if let Some(key) = ["CoreIDs", "Groups", "BurstBuffer"]
        .iter()
        .find(|key| record.get(key).is_some())
    {
        return Err(format!("it has {key}"));
    }
    let keys = "ReservationName StartTime EndTime Nodes PartitionName Users Accounts Licenses Comment".split(' ');
    let words = Vec::from_iter(keys.filter_map(|key| Some(format!("{key}={}", record.get(key)?))));
    let mut reservation = Reservation::default();
    reservations::change(&mut reservation, &words, view)?;
    let mut flags = list(&record.text("Flags"));
    flags.retain(|flag| {
        !IDLE_FLAGS.contains(&flag.as_str())
            && reservations::change(&mut reservation, &[format!("Flags={flag}")], view).is_err()
    });
    Ok((reservation, flags))
}

/// A reservation that cannot be made at all.
pub fn lost_reservation(name: &str, why: &str) -> Loss {
    Loss {
        gravity: Gravity::Access,
        consequence: format!("nothing is reserved, since {why}"),
        setting: "everything".into(),
        place: Place::Reservation(name.into()),
    }
}

pub fn reservations(records: &[Fields], view: &ClusterView) -> (Vec<Reservation>, Vec<Loss>) {
    let (mut all, mut losses) = (Vec::new(), Vec::new());
    for record in records {
        let Some(name) = record.get("ReservationName") else {
            continue;
        };
        match whole_reservation(record, view) {
            Ok((reservation, flags)) => {
                all.push(reservation);
                losses.extend(flags.iter().map(|flag| Loss {
                    gravity: Gravity::Resources,
                    consequence: "it is made without that flag".into(),
                    setting: format!("Flags={flag}"),
                    place: Place::Reservation(name.into()),
                }));
            }
            Err(why) => losses.push(lost_reservation(name, &why)),
        }
    }
    (all, losses)
}

#[cfg(test)]
mod tests {
    use muster_model::{AccountTree, LimitScope};

    use super::*;
    use crate::accounts::dump;

    #[test]
    fn an_account_keeps_what_its_former_users_spent() {
        let text = "UserName=a(1) DefAccount=lab\n\
            Account=root UserName= UsageRaw/Norm/Efctv=900.00/1.00/1.00 ParentAccount= GrpTRESMins=cpu=N(15)\n\
            Account=lab UserName= UsageRaw/Norm/Efctv=900.00/1.00/1.00 ParentAccount=root(1) GrpTRESMins=cpu=50(15)\n\
            Account=lab UserName=a(1) Partition=gpu UsageRaw/Norm/Efctv=600.00/1.00/1.00 GrpTRESMins=cpu=N(10),vmem=N(3)\n\
            QOS=long(3) UsageRaw=7.000000 GrpWall=N(0.50)";
        let all = HashMap::<_, _>::from_iter(usage(&Fields::of_scontrol(text)));
        let seconds = |spender| all[&spender].seconds.clone();
        let both = |seconds| BTreeMap::from([(Tres::Cpus, seconds), (Tres::Billing, seconds)]);
        assert_eq!(seconds(spender(Some("a"), "lab", "gpu")), Vec::from_iter(both(600.0)));
        assert_eq!(seconds(spender(Some(""), "lab", "")), Vec::from_iter(both(300.0)));
        assert_eq!(seconds(spender(Some(""), "root", "")), []);
        assert!(seconds(Spender::Qos("long".into())).contains(&(Tres::Jobs, 30.0)));
        assert_eq!(all.len(), 4);
    }

    #[test]
    fn a_qos_is_loaded_from_its_row() {
        let row = format!(
            "long|5||cluster|NoDecay|2.000000|gres/gpu:a100=2|cpu=1000|||||10:00:00{}it's: a|b",
            "|".repeat(21)
        );
        let mut tree = AccountTree::default();
        assert_eq!(dump::load(&qos_lines(&row), &mut tree), Ok(Vec::new()));
        let qos = &tree.qos["long"];
        assert_eq!((qos.priority, qos.description.as_deref()), (5, Some("its: a|b")));
        assert_eq!(qos.limits[&(LimitScope::Budget, Tres::Jobs)], 600);
        assert_eq!(qos.limits[&(LimitScope::Group, Tres::Gpus(Some("a100".into())))], 2);
    }
}
