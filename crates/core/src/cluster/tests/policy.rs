//! Which job goes first: priority, fair share, backfill and preemption.

use muster_model::JobState::*;

use super::*;
use crate::cluster::simulation::Forecast;

fn with_qos(name: &str, request: JobSettings) -> JobSettings {
    JobSettings {
        qos: Some(name.into()),
        ..request
    }
}

fn with_licences(count: u32, mut request: JobSettings) -> JobSettings {
    request.shape.licences = vec![("seat".into(), count)];
    request
}

impl Rig {
    fn blocked(&self, id: JobId) -> Option<PendingReason> {
        self.cluster.jobs(&Filter::job(id))[0].blocked.clone()
    }

    fn reserve(&mut self, minutes: std::ops::Range<i64>, nodes: &[&str]) -> Result<String, Refusal> {
        let [start, end] = [minutes.start, minutes.end].map(|minutes| self.cluster.now.plus_seconds(minutes * 60));
        let nodes = nodes.iter().map(|&name| name.into()).collect();
        let users = vec!["u2".into()];
        let new = Reservation {
            start,
            end,
            nodes,
            users,
            ..Reservation::default()
        };
        self.round(|cluster| cluster.change_reservation(&caller(0), ReservationChange::Create(new, None)))
    }

    /// In minutes from now.
    pub(super) fn estimates<const N: usize>(&self, ids: [JobId; N]) -> [Option<u64>; N] {
        let mut forecast = Forecast::new(self.cluster.clone());
        while forecast.look_further() {}
        ids.map(|id| {
            Some(
                forecast
                    .estimate(self.job(id).lasting_name())?
                    .start
                    .since(self.cluster.now)
                    .as_secs()
                    / 60,
            )
        })
    }
}

#[test]
fn the_first_jobs_licences_are_planned_for_like_its_nodes() {
    let mut rig = Rig::new();
    let holder = rig.submit(with_licences(1, wants(1, 1, 60)));
    let first = rig.submit(with_licences(2, wants(1, 1, 60)));
    let [long, short] = [61, 60].map(|minutes| rig.submit(with_licences(1, wants(1, 1, minutes))));
    assert_eq!(rig.states([first, long, short]), [Pending, Pending, Running]);
    for job in [holder, short] {
        rig.script_ends(job, 0);
    }
    assert_eq!(rig.states([first, long]), [Running, Pending]);
}

#[test]
fn a_seat_that_a_job_has_checked_out_is_counted_once() {
    let mut rig = Rig::with(&format!("license_command = 'lmstat'\n{SMALL}"));
    let read = |rig: &mut Rig, hosts: &[&str]| {
        let checkouts: Vec<_> = hosts.iter().map(|&host| (host.to_owned(), 1)).collect();
        let reading = LicenceReading {
            feature: "SEAT".into(),
            issued: 2,
            in_use: hosts.len() as u32,
            checkouts,
        };
        rig.round(|cluster| cluster.licences_read(Ok(vec![reading])));
    };
    read(&mut rig, &["desk"]);
    let jobs = [(); 2].map(|()| rig.submit(with_licences(1, wants(1, 1, 60))));
    read(&mut rig, &["desk"]);
    rig.round(|cluster| cluster.licences_read(Err("down".into())));
    rig.restart();
    rig.join("n1", "boot", &[]);
    assert_eq!(rig.blocked(jobs[1]), Some(PendingReason::Licences));
    read(&mut rig, &["n1.site"]);
    assert_eq!(rig.states(jobs), [Running, Running]);
}

#[test]
fn the_account_that_has_used_less_goes_first_until_that_has_faded() {
    let mut rig = Rig::with_account_tree(SMALL);
    let heavy = rig.submit_as(1, wants(2, 8, 60));
    rig.wait(600);
    let [again, other] = [1, 3].map(|user| rig.submit_as(user, wants(2, 8, 60)));
    rig.restart();
    for node in ["n1", "n2"] {
        rig.join(node, "boot", &[]);
    }
    rig.script_ends(heavy, 0);
    assert_eq!(rig.states([again, other]), [Pending, Running]);

    let used = |rig: &Rig| {
        rig.cluster
            .fair_shares()
            .iter()
            .find(|share| share.user.as_deref() == Some("u1"))
            .unwrap()
            .cpu_seconds
    };
    rig.act(1, again, Action::Cancel);
    assert!((used(&rig) - 4800.0).abs() < 2.0, "{}", used(&rig));
    rig.wait(7 * 86_400);
    assert!((used(&rig) - 2400.0).abs() < 2.0, "{}", used(&rig));
}

#[test]
fn only_as_many_jobs_are_preempted_as_need_be_and_the_room_goes_to_the_preemptor() {
    let mut rig = Rig::with_account_tree(SMALL);
    let safe = rig.submit_as(3, wants(1, 2, 60));
    let [old, wide] = [2, 4].map(|tasks| rig.submit_as(3, with_qos("low", wants(1, tasks, 60))));
    let top = rig.submit_as(
        1,
        JobSettings {
            nice: 1_000_000,
            ..with_qos("high", wants(1, 3, 60))
        },
    );
    assert_eq!(
        rig.states([safe, old, wide, top]),
        [Running, Running, Completing, Pending]
    );
    rig.script_ends(wide, 0);
    assert_eq!(
        (rig.states([old, wide, top]), rig.job(wide).attempt),
        ([Running, Pending, Running], 1)
    );
}

#[test]
fn a_higher_tier_preempts_a_partition_that_allows_it() {
    let partitions =
        "partition = [{ name = 'main', default = true, preemptible = true }, { name = 'top', priority_tier = 2 }]";
    let mut rig = Rig::with(&format!(
        "preempted_jobs = 'cancel'\nnode = [{{ names = 'n[1-2]', cpus = 1, memory_mb = 1 }}]\n{partitions}"
    ));
    let low = rig.submit(wants(2, 2, 60));
    let top = rig.submit(JobSettings {
        partitions: vec!["top".into()],
        ..wants(1, 1, 60)
    });
    rig.script_ends(low, 0);
    assert_eq!(rig.states([low, top]), [Preempted, Running]);
}

#[test]
fn a_reservation_keeps_out_jobs_that_would_run_into_it_and_ends_its_own() {
    let mut rig = Rig::new();
    let name = rig.reserve(30..90, &["n1", "n2"]).unwrap();
    assert_eq!(rig.reserve(60..120, &["n2"]), Err(Refusal::NodesReserved(name.clone())));
    let [long, short] = [31, 30].map(|minutes| rig.submit(wants(1, 1, minutes)));
    let booked = rig.submit_as(
        2,
        JobSettings {
            reservation: Some(name),
            ..wants(1, 1, 240)
        },
    );
    assert_eq!(rig.states([long, short, booked]), [Pending, Running, Pending]);
    assert_eq!(rig.estimates([long, booked]), [Some(90), Some(30)]);
    rig.wait(30 * 60);
    assert_eq!(
        (rig.states([long, booked]), rig.job(booked).limits.time_limit),
        ([Pending, Running], TimeLimit::Minutes(60))
    );
    rig.wait(60 * 60);
    assert_eq!(
        (rig.states([long]), rig.cluster.view().reservations),
        ([Running], Vec::new())
    );
}

#[test]
fn estimates_follow_the_queue_dependencies_and_throttles() {
    let mut rig = Rig::new();
    let [_, second, third] = [10, 20, 30].map(|minutes| rig.submit(wants(2, 8, minutes)));
    let dependent = rig.submit(after(DependencyType::Succeeded, third));
    let array = JobSettings {
        array: Some(ArrayRequest::over(&IndexSet::one(0), Some(1))),
        ..wants(1, 1, 5)
    };
    let array = rig.try_submit(vec![array], Some(IndexSet::below(3))).unwrap();
    let last = rig.submit(after(DependencyType::Ended, array));
    let held = rig.submit(JobSettings {
        hold: true,
        ..wants(1, 1, 1)
    });
    assert_eq!(
        rig.estimates([second, third, dependent, array, held]),
        [Some(10), Some(30), Some(60), Some(60), None]
    );
    assert!(rig.estimates([last])[0] > Some(60));
}

#[test]
fn approval_covers_only_the_time_that_was_approved() {
    let mut rig = Rig::with(&format!("approval_above = '60'\n{SMALL}"));
    rig.submit(wants(2, 8, 60));
    let job = rig.submit(wants(1, 1, 61));
    let awaits = |rig: &Rig| rig.blocked(job) == Some(PendingReason::Approval(TimeLimit::Minutes(60)));
    for action in [Action::Approve, Action::Release] {
        assert!(matches!(rig.act(1, job, action)[..], [Refusal::NeedsRole(..)]) && awaits(&rig));
    }
    assert!(rig.act(0, job, Action::Release).is_empty() && !awaits(&rig));
    rig.act(1, job, Action::Change(vec![Change::TimeLimitBy(1)]));
    assert!(awaits(&rig));
}

#[test]
fn responsive_puts_habitually_short_jobs_first_until_another_is_overdue() {
    let mut rig = Rig::with(&format!(
        "priority = {{ policy = 'responsive', patience = '100' }}\n{SMALL}"
    ));
    for (user, seconds) in [(1, 3000), (2, 30)] {
        let job = rig.submit_as(user, wants(2, 8, 60));
        rig.wait(seconds);
        rig.script_ends(job, 0);
    }
    let [busy, slow, quick, quick_again] = [3, 1, 2, 2].map(|user| rig.submit_as(user, wants(2, 8, 60)));
    rig.wait(55 * 60);
    rig.script_ends(busy, 0);
    assert_eq!(rig.states([slow, quick]), [Pending, Running]);
    rig.wait(55 * 60);
    rig.script_ends(quick, 0);
    assert_eq!(rig.states([slow, quick_again]), [Running, Pending]);
}

#[test]
fn a_coordinator_manages_only_what_is_below_their_account_and_within_its_limits() {
    let mut rig = Rig::with_account_tree(SMALL);
    let mut tries = |user, change: fn(&mut AccountTree)| {
        let mut changed = rig.cluster.account_tree().clone();
        change(&mut changed);
        let caller = rig.cluster.trusted_caller(caller(user).identity);
        rig.round(|cluster| cluster.replace_account_tree(&caller, changed))
            .is_ok()
    };
    fn jobs_of_u2(account_tree: &mut AccountTree, most: u64) {
        let user_limits = account_tree
            .users
            .get_mut("u2")
            .unwrap()
            .accounts
            .get_mut("team")
            .unwrap();
        user_limits.limits.insert((LimitScope::User, Tres::Jobs), most);
    }
    assert!(tries(1, |account_tree| jobs_of_u2(account_tree, 1)));
    assert!(tries(1, |account_tree| drop(
        account_tree.users.insert("new".into(), User::in_account("team"))
    )));
    assert!(!tries(2, |account_tree| jobs_of_u2(account_tree, 2)));
    assert!(!tries(1, |account_tree| jobs_of_u2(account_tree, 9)));
    assert!(!tries(1, |account_tree| account_tree
        .accounts
        .get_mut("dept")
        .unwrap()
        .association
        .limits
        .clear()));
    assert!(!tries(1, |account_tree| account_tree
        .accounts
        .get_mut("team")
        .unwrap()
        .parent = Some(ROOT.into())));
    assert!(!tries(1, |account_tree| account_tree
        .accounts
        .get_mut("other")
        .unwrap()
        .parent = Some("dept".into())));
    assert!(!tries(1, |account_tree| drop(account_tree.users.remove("u3"))));
    assert!(!tries(1, |account_tree| account_tree
        .users
        .get_mut("u1")
        .unwrap()
        .role = Role::Operator));
    assert!(!tries(3, |account_tree| account_tree
        .users
        .get_mut("u3")
        .unwrap()
        .role = Role::Administrator));
    assert!(!tries(3, |account_tree| account_tree
        .qos
        .get_mut("low")
        .unwrap()
        .priority = 9));
    assert!(tries(3, |account_tree| account_tree
        .accounts
        .get_mut("dept")
        .unwrap()
        .association
        .limits
        .clear()));
}

#[test]
fn an_operator_manages_jobs_but_cannot_act_as_their_owners() {
    let mut rig = Rig::with_account_tree(SMALL);
    let [mine, other] = [2, 3].map(|user| {
        rig.submit_as(
            user,
            JobSettings {
                hold: true,
                ..wants(1, 1, 10)
            },
        )
    });
    let [coordinator, operator] = [1, 3].map(|user| rig.cluster.trusted_caller(caller(user).identity));
    let mut may = |caller, job, action| {
        rig.round(|cluster| cluster.act(caller, &Filter::job(job), &action))
            .refused
            .is_empty()
    };
    assert!(!may(
        &operator,
        mine,
        Action::Change(vec![Change::Output("/home/u2/.profile".into())])
    ));
    assert!(!may(&coordinator, other, Action::Cancel));
    assert!(may(&coordinator, mine, Action::Release) && may(&operator, mine, Action::Suspend));
    assert!(rig.cluster.owned_job(&operator, mine).is_err());
}

#[test]
fn a_new_configuration_holds_at_once_unless_it_would_strand_a_job() {
    let mut rig = Rig::new();
    let [running, waiting] = [8, 1].map(|tasks| rig.submit(wants(tasks.min(2), tasks, 60)));
    let mut reconfigure = |from, to| {
        rig.round(|cluster| cluster.reconfigure(&caller(0), Config::parse(&SMALL.replace(from, to)).unwrap()))
    };
    assert_eq!(
        reconfigure("n[1-2]", "n1"),
        Err(Refusal::InUse {
            what: "the node n2".into(),
            job: running
        })
    );
    assert!(reconfigure("main", "other").is_err());
    assert_eq!(
        reconfigure("cpus = 4, sockets = 2, memory_mb = 4000", "cpus = 8, memory_mb = 8000"),
        Ok(())
    );
    assert_eq!(rig.states([running, waiting]), [Running, Running]);
}

#[test]
fn urgent_jobs_displace_others_all_at_once_and_no_more_than_they_need() {
    let partitions =
        "partition = [{ name = 'main', default = true, preemptible = true }, { name = 'urgent', priority_tier = 2 }]";
    let config = format!("node = [{{ names = 'n[1-2]', cpus = 4, memory_mb = 4000 }}]\n{partitions}");
    let urgent = || JobSettings {
        partitions: vec!["urgent".into()],
        ..wants(1, 1, 10)
    };
    let ending = |rig: &Rig| {
        rig.cluster
            .jobs
            .values()
            .filter(|job| job.state() == JobState::Completing)
            .count()
    };
    let mut rig = Rig::with(&config);
    rig.try_submit(vec![wants(1, 1, 10)], Some(IndexSet::below(8))).unwrap();

    rig.try_submit(vec![urgent()], Some(IndexSet::below(3))).unwrap();
    assert_eq!(ending(&rig), 3);
    let throttled = JobSettings {
        array: Some(ArrayRequest::over(&IndexSet::one(0), Some(2))),
        ..urgent()
    };
    rig.try_submit(vec![throttled], Some(IndexSet::below(100))).unwrap();
    [2, 3].into_iter().for_each(|user| _ = rig.submit_as(user, urgent()));
    assert_eq!(ending(&rig), 7);

    while let Some(victim) = rig
        .cluster
        .jobs(&Filter {
            states: vec![JobState::Completing],
            ..Filter::default()
        })
        .pop()
    {
        rig.script_ends(victim.id, 0);
    }
    let running = rig.cluster.jobs(&Filter {
        states: vec![JobState::Running],
        ..Filter::default()
    });
    assert_eq!(running.iter().filter(|job| job.limits.partition == "urgent").count(), 7);
    assert_eq!(rig.cluster.jobs.values().map(|job| job.attempt).sum::<u32>(), 7);
}

#[test]
fn a_job_that_anothers_promise_holds_up_keeps_no_room_idle() {
    let config = "node = [{ names = 'n[1-2]', cpus = 4, memory_mb = 4000 }]
        partition = [{ name = 'main', default = true }, { name = 'other', nodes = 'n2' }]";
    let mut rig = Rig::with(config);
    let other = JobSettings {
        partitions: vec!["other".into()],
        ..wants(1, 4, 200)
    };
    let jobs = [wants(1, 4, 100), wants(2, 8, 100), other, wants(1, 4, 50)].map(|request| rig.submit(request));
    assert_eq!(
        rig.states(jobs),
        [
            JobState::Running,
            JobState::Pending,
            JobState::Pending,
            JobState::Running
        ]
    );
}
