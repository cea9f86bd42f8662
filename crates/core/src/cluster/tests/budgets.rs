//! Budgets, and the other limits on resources times time.

use muster_model::JobState::*;
use muster_model::LimitScope as Per;
use proptest::prelude::*;

use super::random::{Move, moves};
use super::*;

const SITE: &str = r#"
    node_timeout_seconds = 30
    node = [{ names = "n[1-2]", cpus = 4, sockets = 2, memory_mb = 4000, resources = { nvme = 10 }, gpus = ["old:1", "new:2"] }]
    licenses = { seat = 2 }
    partition = [
        { name = "main", default = true, billing = { cpu = 2, memory_gb = 0.5, gres.gpu = 3 } },
        { name = "shared", jobs_per_cpu = 2, over_time_minutes = 1 },
        { name = "capped", max_cpus_per_node = 2, qos = "low" },
    ]
"#;

pub(super) fn with_limit(config: &str, scope: Per, measure: Tres, most: u64) -> Rig {
    let mut rig = Rig::with_account_tree(&format!("{config}\n{SITE}"));
    rig.change_accounts(|tree| {
        tree.accounts
            .get_mut("dept")
            .unwrap()
            .association
            .limits
            .insert((scope, measure), most);
    });
    rig
}

impl Rig {
    fn budget(&self) -> Budget {
        self.cluster.budgets(&caller(0)).remove(0)
    }

    /// Of every attempt in the record, as `sacct` would add them up.
    fn billed_seconds(&self, uids: &[u32]) -> f64 {
        let attempts = self.events.values().flat_map(|events| replay(events.iter().cloned()));
        let jobs = attempts
            .map(|attempt| attempt.job)
            .filter(|job| job.run.is_some() && uids.contains(&job.owner.uid));
        jobs.map(|job| {
            f64::from(job.billing()) * job.elapsed_seconds(self.cluster.now) as f64 * job.limits.usage_factor().get()
        })
        .sum()
    }
}

#[test]
fn a_job_starts_only_if_the_budget_covers_it_beside_those_that_run() {
    let mut rig = with_limit("", Per::Budget, Tres::Cpus, 100);
    let first = rig.submit(wants(1, 2, 30));
    let second = rig.submit_as(2, wants(1, 2, 30));
    assert_eq!(rig.limit(second), Some((Per::Budget, Tres::Cpus)));
    rig.wait(600);
    let Figures { used, promised, .. } = rig.budget().figures;
    assert_eq!((used, promised, rig.budget().available()), (20.0, 40.0, 40.0));
    assert_eq!(rig.cluster.short_budget(&rig.job(second)).unwrap().0, rig.budget());
    rig.script_ends(first, 0);
    assert_eq!((rig.states([second]), rig.budget().available()), ([Running], 20.0));
}

#[test]
fn a_job_that_ended_while_the_server_was_away_pays_only_for_its_time() {
    let mut rig = with_limit("priority.half_life = '0'", Per::Budget, Tres::Cpus, 100);
    let id = rig.submit(wants(1, 2, 30));
    let ended = Some(rig.cluster.now.plus_seconds(60));
    rig.wait(600);
    let job = rig.job(id);
    let report = StepReport {
        ended,
        ..StepReport::default()
    };
    rig.round(|cluster| cluster.step_reported("n1", job.step_key(StepId::Batch), report));
    rig.restart();
    assert_eq!(rig.budget().figures.used, 2.0);
    let shares = rig.cluster.fair_shares();
    assert_eq!(
        shares.iter().map(|share| share.cpu_seconds).fold(0.0, f64::max),
        f64::from(job.billing()) * 60.0
    );
}

#[test]
fn a_new_period_forgets_even_what_running_jobs_had_used_and_wakes_those_that_wait() {
    let mut rig = with_limit("usage.reset = 'daily'", Per::Budget, Tres::Jobs, 3000);
    let reset = rig.budget().next_reset.unwrap();
    rig.round(|cluster| cluster.advance(reset));
    let long = rig.submit(wants(1, 1, 2000));
    let waiting = rig.submit(wants(1, 1, 2000));
    assert_eq!(
        rig.cluster.scheduler.recheck_limits_at(),
        Some(reset.plus_seconds(86_400))
    );
    rig.wait(86_400 + 60);
    assert_eq!(
        (rig.states([long, waiting]), rig.budget().figures.used),
        ([Running; 2], 1.0)
    );
    rig.script_ends(long, 0);
    rig.restart();
    assert_eq!(rig.budget().figures.used, 1.0);
}

#[test]
fn use_stays_with_an_account_that_its_user_has_left_and_an_import_can_be_repeated() {
    let mut rig = with_limit("", Per::Budget, Tres::Cpus, 100);
    let member = Spender::Member {
        user: "u2".into(),
        account: "team".into(),
        partition: "".into(),
    };
    for seconds in [600.0, 900.0] {
        let usage = CarriedUsage {
            billing_seconds: seconds,
            seconds: vec![(Tres::Cpus, seconds)],
        };
        rig.round(|cluster| cluster.carry_usage_over(&caller(0), vec![(member.clone(), usage)]))
            .unwrap();
    }
    rig.change_accounts(|tree| drop(tree.users.remove("u2")));
    rig.restart();
    assert_eq!(rig.budget().figures.used, 15.0);
}

#[test]
fn running_minutes_ease_with_time_alone() {
    let mut rig = with_limit("", Per::GroupRunMinutes, Tres::Cpus, 100);
    let jobs = [(); 2].map(|()| rig.submit(wants(1, 1, 60)));
    assert_eq!(rig.limit(jobs[1]), Some((Per::GroupRunMinutes, Tres::Cpus)));
    rig.wait(20 * 60);
    assert_eq!(rig.states(jobs), [Running; 2]);
}

#[test]
fn the_day_that_a_budget_runs_out_follows_from_the_rate_of_spending() {
    let mut rig = with_limit("", Per::Budget, Tres::Cpus, 20 * 1440);
    for _ in 0..10 {
        let job = rig.submit(wants(1, 1, 1500));
        rig.wait(86_400);
        rig.script_ends(job, 0);
    }
    let days = rig
        .budget()
        .runs_out(rig.cluster.now, 0.0)
        .unwrap()
        .since(rig.cluster.now)
        .as_secs_f64()
        / 86_400.0;
    assert!((9.0..=10.0).contains(&days), "{days}");
}

#[test]
fn a_cap_on_one_type_of_gpu_sends_a_job_to_another() {
    let mut rig = with_limit("", Per::Group, Tres::Gpus(Some("old".into())), 0);
    let mut request = wants(1, 1, 10);
    let gpus = Gpus { kind: None, count: 1 };
    request.shape.gpus = Some(Box::new(GpuRequest {
        gpus,
        per: GpusPer::Job,
        cpus_per_gpu: None,
    }));
    let job = rig.submit(request);
    assert_eq!(rig.job(job).resources().get(&Tres::Gpus(Some("new".into()))), 1);
}

#[test]
fn only_so_many_waiting_jobs_gain_age_and_the_next_takes_a_place_that_is_left() {
    let mut rig = with_limit("", Per::Group, Tres::Accruing, 1);
    rig.submit_as(3, wants(2, 8, 60));
    let jobs = [1, 2, 1].map(|user| rig.submit_as(user, wants(1, 1, 10)));
    let accrue = |rig: &Rig| jobs.map(|id| rig.job(id).is_pending() && rig.job(id).accrues_from().is_some());
    rig.restart();
    assert_eq!(accrue(&rig), [true, false, false]);
    rig.act(0, jobs[0], Action::Hold(None));
    assert_eq!(accrue(&rig), [false, true, false]);
    rig.act(0, jobs[1], Action::Cancel);
    assert_eq!(accrue(&rig), [false, false, true]);
}

/// The limits that `check_site` holds jobs to.
fn add_site_limits(tree: &mut AccountTree) {
    let dept = &mut tree.accounts.get_mut("dept").unwrap().association.limits;
    dept.extend([
        ((Per::Budget, Tres::Billing), 150),
        ((Per::GroupRunMinutes, Tres::Cpus), 20),
        ((Per::Group, Tres::Gpus(Some("new".into()))), 1),
        ((Per::Group, Tres::Accruing), 2),
        ((Per::JobMinutes, Tres::Cpus), 12),
        ((Per::Node, Tres::Cpus), 3),
    ]);
    let low = tree.qos.get_mut("low").unwrap();
    low.limits
        .extend([((Per::Group, Tres::Jobs), 2), ((Per::JobLeast, Tres::Cpus), 2)]);
    low.usage_factor = Decimal::try_from(0.5).ok();
}

/// Worked out from the record alone.
fn check_site(rig: &Rig) {
    let now = rig.cluster.now;
    assert!(
        (rig.budget().figures.used * 60.0 - rig.billed_seconds(&[1, 2])).abs() < 1e-6,
        "charges are exact"
    );
    let live = Vec::from_iter(rig.cluster.jobs.values().filter(|job| !job.has_ended()));
    let of_dept = || live.iter().filter(|job| job.owner.uid < 3);
    let running = || of_dept().filter(|job| job.run.is_some());
    let to_come = |job: &Job| {
        let left = job.limits.time_limit.seconds().unwrap() - job.elapsed_seconds(now);
        left as f64 * job.limits.usage_factor().get() / 60.0
    };
    assert!(running().map(|job| f64::from(job.cpus()) * to_come(job)).sum::<f64>() < 21.0);
    if running().any(|job| job.started() == Some(now) && job.attempt == 0) && running().all(|job| to_come(job) >= 0.0) {
        let promised: f64 = running().map(|job| f64::from(job.billing()) * to_come(job)).sum();
        assert!(rig.billed_seconds(&[1, 2]) / 60.0 + promised < 151.0);
    }
    assert!(
        running()
            .map(|job| job.resources().get(&Tres::Gpus(Some("new".into()))))
            .sum::<u64>()
            <= 1
    );
    for job in running().filter(|job| job.component.is_none() && !job.request.outlives_nodes) {
        assert!(i64::from(job.cpus()) * job.limits.time_limit.seconds().unwrap() <= 12 * 60);
        assert!(job.cpus() <= 3 * job.allocations().len() as u32);
    }
    assert!(
        of_dept()
            .filter(|job| job.is_pending() && job.array.is_none() && job.accrues_from().is_some())
            .count()
            <= 2
    );
    let under_low = live
        .iter()
        .filter(|job| job.run.is_some() && (job.request.qos() == "low" || job.limits.partition == "capped"));
    let under_low = Vec::from_iter(under_low);
    assert!(under_low.len() <= 2);
    assert!(
        under_low
            .iter()
            .all(|job| job.cpus() >= 2 || job.component.is_some() || job.request.outlives_nodes)
    );
}

proptest! {
    #[test]
    fn no_history_breaks_a_sites_limits_or_miscounts_a_charge(
        history in prop::collection::vec((moves(), "main|shared|capped|capped,main"), 1..80),
    ) {
        let (mut rig, mut qos) = (Rig::with_account_tree(SITE), None);
        rig.change_accounts(add_site_limits);
        for (mut next, partitions) in history {
            if let Move::Submit { request, .. } = &mut next {
                request.partitions = partitions.split(',').map(Into::into).collect();
            }
            rig.play(next, &mut qos);
            check_site(&rig);
        }
    }
}
