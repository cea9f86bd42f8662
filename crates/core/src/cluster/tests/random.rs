//! Random histories. The rig checks the invariants throughout, and at the end everything that can run must have.

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

#[derive(Clone, Debug)]
pub(super) enum Move {
    As(u32, &'static str),
    Reserve {
        second: bool,
        minutes: [i64; 2],
    },
    Submit {
        request: Box<JobSettings>,
        tasks: u32,
        components: usize,
        awaits: Option<(DependencyType, Index)>,
    },
    Act(Index, Option<u32>, Action),
    Step(Index, Box<StepRequest>),
    Report(Index, u8),
    Leave(bool),
    Join(bool, u8),
    Change(bool, NodeChange),
    Check {
        second: bool,
        is_sick: bool,
    },
    ShutDown(bool),
    EndServerHooks {
        fail: bool,
    },
    Wait(i64),
    Restart,
}

fn request() -> impl Strategy<Value = JobSettings> {
    let counts = (
        prop::option::of(1..3u32),
        prop::option::of(1..9u32),
        prop::option::of(1..4u32),
        prop::option::of(1..3u32),
    );
    let memory = prop::option::of(prop_oneof![
        Just(Memory::WholeNode),
        (1..4500u64).prop_map(Memory::PerNode),
        (1..2500u64).prop_map(Memory::PerCpu)
    ]);
    let per = prop::sample::select(vec![GpusPer::Job, GpusPer::Node, GpusPer::Task]);
    let gpus = (prop::option::of("old|new"), 1..5u32, per, prop::option::of(1..3u32));
    let gpus = gpus.prop_map(|(kind, count, per, cpus_per_gpu)| {
        Box::new(GpuRequest {
            gpus: Gpus { kind, count },
            per,
            cpus_per_gpu,
        })
    });
    let resource = prop_oneof![(Just("nvme".to_owned()), 1..12u64), (Just(SHARDS.to_owned()), 1..3u64)];
    let resources = prop::collection::vec(resource, 0..2);
    let extras = (
        prop::option::weighted(0.3, gpus),
        prop::collection::vec((Just("seat".to_owned()), 1..2u32), 0..2),
        resources,
    );
    (counts, memory, any::<[bool; 5]>(), 1..5u32, extras).prop_map(
        |((nodes, tasks, tasks_per_node, cpus_per_task), memory, flags, minutes, (gpus, licences, resources))| {
            JobSettings {
                shape: Shape {
                    nodes: nodes.map(NodeCount::exactly),
                    tasks,
                    tasks_per_node,
                    cpus_per_task,
                    memory,
                    gpus,
                    licences,
                    resources,
                    is_contiguous: minutes == 1 && flags[4],
                    is_spread: minutes == 2 && flags[4],
                    exclusive: (flags[0] && flags[1]).then_some(true),
                    ..Shape::default()
                },
                array: flags[2].then(|| ArrayRequest::over(&IndexSet::one(0), Some(2))),
                requeue: flags[3],
                outlives_nodes: flags[4],
                cancel_if_hopeless: true,
                reservation: (flags[0] && !flags[1] && flags[3]).then(|| "r".into()),
                ..wants(1, 1, minutes)
            }
        },
    )
}

const MORE_SETTINGS: [&str; 4] = [
    "preempted_jobs = 'suspend'",
    "preempt_grace_seconds = 50",
    "preempt_exempt_seconds = 50",
    "switch = [{ name = 'a', nodes = 'n1' }, { name = 'b', nodes = 'n2' }]",
];

fn node_changes() -> Vec<NodeChange> {
    let reboot = |urgency| {
        NodeChange::Reboot(RebootRequest {
            urgency,
            ..RebootRequest::default()
        })
    };
    vec![
        NodeChange::Down("down".into()),
        NodeChange::Resume,
        reboot(Urgency::WhenIdle),
        reboot(Urgency::Asap),
        NodeChange::CancelReboot,
        NodeChange::PowerDown(Urgency::WhenIdle, None),
        NodeChange::PowerDown(Urgency::Asap, None),
        NodeChange::PowerDown(Urgency::Force, None),
        NodeChange::PowerUp,
    ]
}

pub(super) fn moves() -> impl Strategy<Value = Move> {
    use DependencyType::*;
    let dependency_type = prop::sample::select(vec![
        Started { minutes_ago: 1 },
        Ended,
        Succeeded,
        Failed,
        CounterpartSucceeded,
    ]);
    let actions = vec![
        Action::Cancel,
        Action::Hold(None),
        Action::Release,
        Action::Requeue { hold: false },
        Action::Suspend,
        Action::Resume,
    ];
    let distribution = prop::sample::select(vec![
        Distribution::Block,
        Distribution::Packed,
        Distribution::Cyclic,
        Distribution::Plane(2),
    ]);
    let step = (prop::option::of(1..7u32), any::<[bool; 3]>(), distribution).prop_map(
        |(tasks, [exact, overlap, overcommit], distribution)| StepRequest {
            tasks,
            exact,
            overlap,
            overcommit,
            distribution,
            ..StepRequest::default()
        },
    );
    let submit = (
        request(),
        0..5u32,
        prop_oneof![4 => Just(1), 1 => Just(2)],
        prop::option::of((dependency_type, any::<Index>())),
    );
    prop_oneof![
        5 => submit.prop_map(|(request, tasks, components, awaits)| {
            Move::Submit { request: Box::new(request), tasks, components, awaits }
        }),
        4 => (any::<Index>(), prop::option::of(0..4u32), prop::sample::select(actions))
            .prop_map(|(job, task, action)| Move::Act(job, task, action)),
        3 => (any::<Index>(), step).prop_map(|(job, step)| Move::Step(job, Box::new(step))),
        5 => (any::<Index>(), 0..2u8).prop_map(|(part, code)| Move::Report(part, code)),
        1 => any::<bool>().prop_map(Move::Leave),
        2 => (any::<bool>(), 0..2u8).prop_map(|(node, boot)| Move::Join(node, boot)),
        2 => (any::<bool>(), prop::sample::select(node_changes())).prop_map(|(node, change)| Move::Change(node, change)),
        1 => any::<[bool; 2]>().prop_map(|[second, is_sick]| Move::Check { second, is_sick }),
        1 => any::<bool>().prop_map(Move::ShutDown),
        2 => prop::bool::weighted(0.2).prop_map(|fail| Move::EndServerHooks { fail }),
        2 => (0..200i64).prop_map(Move::Wait),
        1 => Just(Move::Restart),
        3 => (1..4u32, prop::sample::select(vec!["normal", "high", "low"])).prop_map(|(user, qos)| Move::As(user, qos)),
        1 => (any::<bool>(), [0..4i64, 1..6i64]).prop_map(|(second, minutes)| Move::Reserve { second, minutes }),
    ]
}

/// No end of other jobs would let it start.
fn waits_for_someone(job: &Job) -> bool {
    match &job.blocked {
        Some(PendingReason::Limit(violation)) => violation.is_lasting() || violation.scope == LimitScope::Budget,
        blocked => *blocked == Some(PendingReason::ReservationGone),
    }
}

impl Rig {
    fn live_parts(&self) -> Vec<(String, StepKey, Option<StopReason>)> {
        let steps = self
            .cluster
            .jobs
            .values()
            .flat_map(|job| job.steps.iter().map(move |step| (job.step_key(step.id), step)));
        steps
            .flat_map(|(key, step)| {
                step.live_parts()
                    .map(move |part| (part.node.to_string(), key, step.stop.clone()))
            })
            .collect()
    }

    fn end_server_hooks(&mut self, failure: Option<&str>) {
        for job in self.cluster.jobs(&Filter::default()) {
            if let Some(hook) = job.run.as_ref().and_then(|run| run.server_hook()) {
                self.round(|cluster| cluster.server_hook_ended(job.id, job.attempt, hook, failure.map(Into::into)));
            }
        }
    }

    /// Mends the nodes, and lets every job that can run do so.
    pub(super) fn run_dry(&mut self) {
        for _ in 0..500 {
            if self.cluster.jobs.values().all(|job| job.has_ended()) {
                break;
            }
            for node in ["n1", "n2"] {
                self.join(node, "last", &[]);
                for change in [NodeChange::CancelReboot, NodeChange::Resume] {
                    let _ = self.round(|cluster| cluster.change_nodes(&caller(0), &[node.into()], &change));
                }
            }
            self.end_server_hooks(None);
            for action in [Action::Release, Action::Resume] {
                self.round(|cluster| cluster.act(&caller(0), &Filter::default(), &action));
            }
            for job in self
                .cluster
                .jobs(&Filter::default())
                .into_iter()
                .filter(waits_for_someone)
            {
                self.act(0, job.id, Action::Cancel);
            }
            for (node, key, stop) in self.live_parts() {
                self.round(|cluster| {
                    cluster.step_reported(
                        &node,
                        key,
                        StepReport {
                            stop,
                            ..StepReport::default()
                        },
                    )
                });
            }
            self.wait(20);
        }
        let stranded = self.cluster.jobs.values().find(|job| !job.has_ended());
        assert!(stranded.is_none(), "stranded: {stranded:#?}");
    }

    /// `qos` is that of the jobs to come.
    pub(super) fn play(&mut self, next: Move, qos: &mut Option<String>) {
        let jobs: Vec<_> = self
            .cluster
            .jobs
            .values()
            .map(|job| job.id)
            .chain([JobId(9999)])
            .collect();
        let node = |second| if second { "n2" } else { "n1" };
        match next {
            Move::As(user, name) => {
                self.user = user;
                *qos = Some(name.into());
            }
            Move::Reserve {
                second,
                minutes: [wait, length],
            } => {
                let start = self.cluster.now.plus_seconds(wait * 60);
                let nodes = vec![node(second).into()];
                let users = ["u1", "u2", "u3"].map(Into::into).into();
                let new = Reservation {
                    name: "r".into(),
                    start,
                    end: start.plus_seconds(length * 60),
                    nodes,
                    users,
                    cores: (length % 2 == 0)
                        .then(|| (node(second).into(), 2))
                        .into_iter()
                        .collect(),
                    licences: (length % 3 == 0).then(|| ("seat".into(), 1)).into_iter().collect(),
                    is_magnetic: wait == 1,
                    ..Reservation::default()
                };
                let _ =
                    self.round(|cluster| cluster.change_reservation(&caller(0), ReservationChange::Create(new, None)));
            }
            Move::Submit {
                mut request,
                tasks,
                components,
                awaits,
            } => {
                request.qos.clone_from(qos);
                request.dependency =
                    awaits.and_then(|(dependency_type, job)| after(dependency_type, *job.get(&jobs)).dependency);
                let _ = self.try_submit(
                    vec![*request; components],
                    Some(IndexSet::below(tasks)).filter(|_| tasks > 1),
                );
            }
            Move::Act(job, task, action) => drop(self.act(
                0,
                JobRef {
                    id: *job.get(&jobs),
                    tasks: task.map(IndexSet::one),
                    component: None,
                },
                action,
            )),
            Move::Step(job, request) => {
                self.keys += 1;
                let key = IdempotencyKey(self.keys);
                let asked = request.tasks;
                if let Ok(Some(steps)) =
                    self.round(|cluster| cluster.start_steps(&caller(0), key, &[(*job.get(&jobs), *request)]))
                {
                    let step = &steps[0].1;
                    let ranks: IndexSet = step.parts.iter().flat_map(|part| part.ranks.iter().copied()).collect();
                    assert_eq!(ranks, IndexSet::below(asked.unwrap_or(step.tasks())));
                    assert!(
                        step.parts
                            .iter()
                            .all(|part| !part.ranks.is_empty() && !part.cpus.is_empty())
                    );
                }
            }
            Move::Report(part, code) if !self.live_parts().is_empty() => {
                let (node, key, stop) = part.get(&self.live_parts()).clone();
                self.round(|cluster| {
                    cluster.step_reported(
                        &node,
                        key,
                        StepReport {
                            exit: Exit::Code(code),
                            stop,
                            ..StepReport::default()
                        },
                    )
                });
            }
            Move::Report(..) => {}
            Move::Leave(second) => self.round(|cluster| cluster.node_left(node(second))),
            Move::Join(second, boot) => self.join(node(second), &boot.to_string(), &[]),
            Move::Change(second, change) => {
                let _ = self.round(|cluster| cluster.change_nodes(&caller(0), &[node(second).into()], &change));
            }
            Move::Check { second, is_sick } => {
                let report = HealthReport {
                    failure: is_sick.then(|| "sick".into()),
                    ..HealthReport::default()
                };
                self.round(|cluster| cluster.node_checked(node(second), report));
            }
            Move::ShutDown(second) => self.round(|cluster| cluster.node_shutting_down(node(second))),
            Move::EndServerHooks { fail } => self.end_server_hooks(fail.then_some("failed")),
            Move::Wait(seconds) => self.wait(seconds),
            Move::Restart => self.restart(),
        }
    }
}

proptest! {
    #[test]
    fn no_history_breaks_an_invariant_or_strands_a_job(
        history in prop::collection::vec(moves(), 1..80),
        has_rules: bool,
        policy in "responsive|backfill",
        power in prop::sample::select(vec!["", super::power::POWER_SAVING]),
        hooks in prop::sample::select(vec!["", "server_prolog = '/pro'\nserver_epilog = '/epi'"]),
        more in prop::sample::subsequence(MORE_SETTINGS.to_vec(), 0..=3),
    ) {
        let more = more.join("\n");
        let config = format!("priority.policy = '{policy}'\nreboot_command = 'reboot'\n{power}\n{hooks}\n{more}\n{SMALL}");
        let (mut rig, mut qos) = (if has_rules { Rig::with_account_tree(&config) } else { Rig::with(&config) }, None);
        history.into_iter().for_each(|next| rig.play(next, &mut qos));

        rig.run_dry();
    }

    #[test]
    fn no_later_job_delays_the_first_that_waits(requests in prop::collection::vec(request(), 2..25)) {
        let (mut rig, mut first) = (Rig::new(), None);
        for request in requests {
            let Ok(id) = rig.try_submit(vec![JobSettings { array: None, ..request }], None) else { continue };
            if first.is_none() && rig.job(id).is_pending() {
                first = Some((id, rig.estimates([id])));
            }
        }
        if let Some((id, alone)) = first {
            prop_assert!(alone[0].is_some());
            prop_assert_eq!(rig.estimates([id]), alone);
        }
    }
}
