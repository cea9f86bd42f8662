//! `MPI_Comm_spawn`. Each spawn is a further step in the job, which this process drives on a thread of its own.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use muster_model::{
    Bindings, Bound, CpuBinding, Exit, IndexSet, Input, Job, Step, StepRequest, StopMode, StopReason, TaskProgram,
    Tasks,
};
use muster_mpi::{Member, Universe, World};
use muster_proto::client::Purpose;
use muster_proto::tasks::{Call, SpawnedProgram, ToNode};
use muster_slurm::options::JobOptions;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::link::LinkCommand;
use super::{Destination, Source, StepOptions, StepPlan, controller};
use crate::connection::Client;
use crate::console;
use crate::runtime::block_on;

#[derive(Clone)]
pub struct Spawner {
    client: Client,
    /// What the first step runs. Spawned tasks get its environment and streams.
    tasks: Arc<Tasks>,
    shared: Arc<Mutex<Shared>>,
    /// The call that this step is the answer to, if it was spawned.
    caller: Option<(Member, u64)>,
}

#[derive(Default)]
struct Shared {
    universe: Universe,
    /// By world, and then by node.
    links: Vec<Vec<UnboundedSender<LinkCommand>>>,
    threads: Vec<JoinHandle<Exit>>,
}

impl Shared {
    fn send_messages(&mut self) {
        for (Member { world, node }, message) in self.universe.take_messages() {
            if let Some(link) = self.links[world].get(node) {
                let _ = link.send(LinkCommand::Send(ToNode::Mpi(message)));
            }
        }
    }

    /// The other worlds would wait for one that has failed for ever.
    fn end_all_after(&self, exit: Exit) {
        for link in self.links.iter().flatten().filter(|_| exit != Exit::SUCCESS) {
            let why = StopReason::TaskFailure { rank: 0, exit };
            let _ = link.send(LinkCommand::Send(ToNode::Stop {
                why,
                mode: StopMode::Graceful,
            }));
        }
    }
}

impl Spawner {
    pub fn new(client: &Client, tasks: Tasks) -> Self {
        Self {
            client: client.patient(),
            tasks: tasks.into(),
            shared: Arc::default(),
            caller: None,
        }
    }

    pub(super) fn join(
        self,
        job: &Job,
        step: &Step,
        links: &[UnboundedSender<LinkCommand>],
        outputs: &[Destination; 2],
        policy: StepOptions,
    ) -> JoinedWorld {
        let name = World::name_of(job, step);
        let mut shared = self.shared.lock();
        let number = shared.universe.add(name.clone(), step.world());
        shared.links.push(links.into());
        if let Some(caller) = self.caller {
            shared.universe.reply(caller, Some(name.into()));
        }
        shared.send_messages();
        drop(shared);
        JoinedWorld {
            spawner: self,
            number,
            job: job.clone(),
            outputs: outputs.clone(),
            policy,
        }
    }

    /// Takes the exit of the first step, and returns the worst of all.
    pub(super) fn await_spawned(&self, mut exit: Exit) -> Exit {
        self.shared.lock().end_all_after(exit);
        let next = || self.shared.lock().threads.pop();
        while let Some(thread) = next() {
            exit = exit.max(thread.join().unwrap_or(Exit::Code(1)));
        }
        exit
    }
}

/// A running step's place among the worlds.
#[derive(Clone)]
pub(super) struct JoinedWorld {
    spawner: Spawner,
    number: usize,
    job: Job,
    outputs: [Destination; 2],
    policy: StepOptions,
}

impl JoinedWorld {
    pub(super) fn call(&self, node: usize, id: u64, call: &Call) {
        let caller = (
            Member {
                world: self.number,
                node,
            },
            id,
        );
        let mut shared = self.spawner.shared.lock();
        if let Call::Spawn(programs) = call {
            let (world, programs) = (self.clone(), programs.clone());
            shared
                .threads
                .push(thread::spawn(move || world.spawn(caller, &programs)));
        } else {
            shared.universe.call(caller, call);
            shared.send_messages();
        }
    }

    pub(super) fn fetched(&self, id: u64, data: Option<BString>) {
        let mut shared = self.spawner.shared.lock();
        shared.universe.fetched(id, data);
        shared.send_messages();
    }

    fn spawn(self, caller: (Member, u64), programs: &[SpawnedProgram]) -> Exit {
        let driven = self.drive(caller, programs);
        let mut shared = self.spawner.shared.lock();
        match driven {
            Ok(exit) => {
                shared.end_all_after(exit);
                exit
            }
            // The caller may be able to do without.
            Err(error) => {
                console::error(format_args!("MPI_Comm_spawn failed: {error:#}"));
                shared.universe.reply(caller, None);
                shared.send_messages();
                Exit::SUCCESS
            }
        }
    }

    fn drive(&self, caller: (Member, u64), programs: &[SpawnedProgram]) -> Result<Exit> {
        let client = &self.spawner.client;
        // The caller's step usually holds all of the job's CPUs, and waits for this one.
        let request = StepRequest {
            name: "spawn".into(),
            tasks: Some(
                programs
                    .iter()
                    .fold(0, |sum, program| sum.saturating_add(program.count)),
            ),
            overlap: true,
            overcommit: true,
            ..StepRequest::default()
        };
        let step = (self.job.id, request, spawned_tasks(&self.spawner.tasks, programs));
        let plan = StepPlan {
            credentials: super::start(client, vec![step], &JobOptions::default())?,
            job: self.job.clone(),
            purpose: Purpose::Drive,
            input: Source::Nothing,
            outputs: self.outputs.clone(),
            policy: StepOptions {
                append: true,
                terminal: false,
                ..self.policy
            },
            display: None,
            spawner: Some(Spawner {
                caller: Some(caller),
                ..self.spawner.clone()
            }),
        };
        block_on(controller::run(client.clone(), plan))
    }
}

fn spawned_tasks(first: &Tasks, programs: &[SpawnedProgram]) -> Tasks {
    let mut tasks = Tasks {
        programs: Vec::new(),
        input: Input::Nothing,
        append: true,
        terminal: None,
        x11_cookie: None,
        bindings: Bindings {
            cpus: Bound {
                to: CpuBinding::All,
                reported: false,
            },
            ..Bindings::default()
        },
        ..first.clone()
    };
    let mut ranks = 0u32;
    for program in programs {
        let earlier = IndexSet::below(ranks);
        ranks = ranks.saturating_add(program.count);
        tasks.programs.push(TaskProgram {
            ranks: Some(IndexSet::below(ranks).minus(&earlier)),
            argv: program.argv.clone(),
            substitute: false,
        });
        let variables = program
            .variables
            .iter()
            .filter_map(|variable| variable.split_once_str("="));
        tasks
            .context
            .environment
            .extend(variables.map(|(name, value)| (name.into(), value.into())));
    }
    if let Some(directory) = programs.first().and_then(|program| program.work_dir.clone()) {
        tasks.work_dir = directory;
    }
    tasks
}
