//! Switches, consecutive nodes, and reservations of less than whole nodes.

use muster_model::JobState::*;
use proptest::prelude::*;

use super::*;

/// Four leaves of three nodes, and two of them under each of the upper switches.
const TREE: &str = r#"
    node = [{ names = "n[1-12]", cpus = 4, memory_mb = 4000 }]
    partition = [{ name = "main", default_time = "60" }]
    switch = [
        { name = "a", nodes = "n[1-3]" }, { name = "b", nodes = "n[4-6]" }, { name = "ab", switches = "a,b" },
        { name = "c", nodes = "n[7-9]" }, { name = "d", nodes = "n[10-12]" }, { name = "cd", switches = "c,d" },
        { name = "top", switches = "ab,cd" },
    ]"#;

pub(super) fn whole_nodes(count: u32) -> JobSettings {
    let mut request = wants(count, count, 10);
    request.shape.exclusive = Some(true);
    request
}

pub(super) fn on_nodes(numbers: &[usize], mut request: JobSettings) -> JobSettings {
    request.shape.required_nodes = numbers.iter().map(|number| format!("n{number}")).collect();
    request
}

impl Rig {
    pub(super) fn with_nodes(config: &str, count: usize) -> Self {
        let mut rig = Self::with(config);
        (3..=count).for_each(|number| rig.join(&format!("n{number}"), "boot", &[]));
        rig
    }

    fn tree_with_busy(numbers: &[usize]) -> Self {
        let mut rig = Self::with_nodes(TREE, 12);
        for &number in numbers {
            rig.submit(on_nodes(&[number], whole_nodes(1)));
        }
        rig
    }

    pub(super) fn nodes_of(&self, id: JobId) -> String {
        hostlist::compress(self.job(id).nodes())
    }

    fn reserve_for_u2(&mut self, minutes_ahead: i64, reservation: Reservation) -> Result<String, Refusal> {
        let start = self.cluster.now.plus_seconds(minutes_ahead * 60);
        let new = Reservation {
            start,
            end: start.plus_seconds(3600),
            users: vec!["u2".into()],
            ..reservation
        };
        self.round(|cluster| cluster.change_reservation(&caller(0), ReservationChange::Create(new, None)))
    }
}

proptest! {
    #[test]
    fn a_job_gets_the_lowest_switch_and_there_the_fewest_leaves(is_busy: [bool; 12], count in 2..=12usize) {
        let busy = Vec::from_iter((1..=12).filter(|number| is_busy[number - 1]));
        let mut rig = Rig::tree_with_busy(&busy);
        let span = |places: Vec<usize>| {
            let switches = |width: usize| std::collections::BTreeSet::from_iter(places.iter().map(|place| place / width)).len();
            (switches(3).min(2) + switches(6).min(2), switches(3))
        };
        let choices = (0..1u32 << 12).map(|bits| Vec::from_iter((0..12).filter(|place| bits >> place & 1 == 1)));
        let best = choices.filter(|places| places.len() == count && places.iter().all(|&place| !is_busy[place])).map(span).min();

        let id = rig.submit(whole_nodes(count as u32));
        let places = Vec::from_iter(rig.job(id).nodes().map(|node| node[1..].parse::<usize>().unwrap() - 1));
        prop_assert_eq!((!places.is_empty()).then(|| span(places)), best);
    }

    #[test]
    fn a_contiguous_job_gets_the_first_run_that_holds_it(is_busy: [bool; 12], count in 2..6usize, by_tasks: bool) {
        let mut rig = Rig::tree_with_busy(&Vec::from_iter((1..=12).filter(|number| is_busy[number - 1])));
        let mut request = wants(count as u32, 4 * count as u32, 10);
        request.shape.nodes.take_if(|_| by_tasks);
        request.shape.is_contiguous = true;
        let id = rig.submit(request);
        let first = is_busy.windows(count).position(|run| !run.contains(&true));
        prop_assert_eq!(rig.nodes_of(id), first.map_or(String::new(), |at| format!("n[{}-{}]", at + 1, at + count)));
    }
}

#[test]
fn a_job_waits_for_its_switches_only_as_long_as_that_could_help() {
    let mut rig = Rig::tree_with_busy(&[1, 4, 7, 10]);
    let under_one = |count| JobSettings {
        switches: Some(SwitchLimit {
            most: 1,
            wait_seconds: Some(9999),
        }),
        ..whole_nodes(count)
    };
    let hopeless = rig.submit(under_one(4));
    let patient = rig.submit(under_one(3));
    rig.wait(299);
    assert_eq!(rig.states([hopeless, patient]), [Running, Pending]);
    rig.wait(1);
    assert_eq!(rig.nodes_of(patient), "n[8-9,11]");
}

#[test]
fn reserved_cores_and_licences_are_kept_only_while_their_own_jobs_leave_them() {
    let mut rig = Rig::new();
    let part = |name: &str, cores| Reservation {
        name: name.into(),
        nodes: vec!["n1".into()],
        cores: [("n1".into(), cores)].into(),
        licences: [("seat".into(), 1)].into(),
        ..Reservation::default()
    };
    rig.reserve_for_u2(0, part("r", 3)).unwrap();
    assert_eq!(
        rig.reserve_for_u2(0, part("more", 2)),
        Err(Refusal::NodesReserved("r".into()))
    );
    let seated = |tasks, reservation: Option<&str>| {
        let mut request = on_nodes(&[1], wants(1, tasks, 10));
        request.shape.licences = vec![("seat".into(), 1)];
        request.reservation = reservation.map(Into::into);
        request
    };
    let inside = rig.submit_as(2, seated(2, Some("r")));
    let outside = rig.submit(seated(1, None));
    let too_many = rig.submit(on_nodes(&[1], wants(1, 1, 10)));
    assert_eq!(rig.states([inside, outside, too_many]), [Running, Running, Pending]);

    rig.script_ends(inside, 0);
    let mut elsewhere = seated(1, None);
    elsewhere.shape.required_nodes.clear();
    let unseated = rig.submit(elsewhere);
    assert_eq!(rig.job(unseated).blocked, Some(PendingReason::Licences));
}

#[test]
fn a_floating_reservation_stays_ahead_across_a_restart() {
    let mut rig = Rig::new();
    let floating = Reservation {
        nodes: vec!["n1".into()],
        lead_seconds: Some(0),
        ..Reservation::default()
    };
    rig.reserve_for_u2(30, floating).unwrap();
    rig.wait(10_000);
    rig.restart();
    rig.join("n1", "boot", &[]);
    let [long, short] = [31, 30].map(|minutes| rig.submit(on_nodes(&[1], wants(1, 1, minutes))));
    assert_eq!(rig.states([long, short]), [Pending, Running]);
}

#[test]
fn a_job_with_a_least_time_is_shortened_to_fit_before_the_first_that_waits() {
    let mut rig = Rig::new();
    rig.submit(wants(1, 4, 40));
    let first = rig.submit(wants(2, 8, 10));
    let [greedy, supple] = [41, 5].map(|least| {
        rig.submit(JobSettings {
            least_time: Some(TimeLimit::Minutes(least)),
            ..wants(1, 1, 100)
        })
    });
    assert_eq!(rig.states([first, greedy, supple]), [Pending, Pending, Running]);
    assert_eq!(rig.job(supple).limits.time_limit, TimeLimit::Minutes(40));
}
