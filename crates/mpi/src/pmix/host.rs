//! The process that hosts the library for one step on one node.

use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use muster_proto::frame;
use muster_proto::tasks::{Call, Dialect, MpiIn, MpiOut};
use nix::unistd::{getegid, geteuid, mkdtemp};
use parking_lot::{Mutex, MutexGuard};

use super::calls::Reply;
use super::library::{Host, Info, Library, Value};
use super::{FromHost, peer, server_name};
use crate::World;

/// The library's callbacks carry no pointer of ours, and there is one library to a process.
static BRIDGE: OnceLock<Bridge> = OnceLock::new();
static LIBRARY: OnceLock<Library> = OnceLock::new();

pub struct HostSettings {
    pub world: World,
    pub library: PathBuf,
    /// How many tasks the job has room for.
    pub universe_size: u32,
    /// The step's client serves [`Call`]s.
    pub may_call: bool,
}

/// Carries the library's calls to the supervisor, and keeps those that await an answer.
struct Bridge {
    settings: HostSettings,
    state: Mutex<BridgeState>,
}

struct BridgeState {
    supervisor: UnixStream,
    fences: VecDeque<Reply>,
    fetches: HashMap<u64, Reply>,
    last_fetch: u64,
}

impl Bridge {
    fn state(&self) -> MutexGuard<'_, BridgeState> {
        self.state.lock()
    }
}

impl BridgeState {
    fn ask(&mut self, question: impl FnOnce(u64) -> MpiOut, reply: Reply) {
        self.last_fetch += 1;
        self.fetches.insert(self.last_fetch, reply);
        self.tell(FromHost::Mpi(question(self.last_fetch)));
    }

    /// If the supervisor has gone, the main thread is about to find out.
    fn tell(&mut self, message: FromHost) {
        let _ = frame::write(&mut self.supervisor, &message);
    }
}

impl Host for Bridge {
    fn finalised(&self, rank: u32) {
        self.state().tell(FromHost::Finalised { rank });
    }

    fn abort(&self, rank: u32, status: i32) {
        self.state().tell(FromHost::Mpi(MpiOut::Abort {
            rank,
            code: status as u8,
        }));
    }

    fn fence(&self, ranks: Vec<(String, Option<u32>)>, data: &[u8], reply: Reply) -> bool {
        let world = &self.settings.world;
        let is_whole_world = ranks.iter().all(|(name, _)| *name == world.name)
            && (ranks.len() == world.size() as usize || ranks.iter().any(|(_, rank)| rank.is_none()));
        if !is_whole_world {
            return self.call(
                Call::Meet {
                    ranks,
                    data: data.into(),
                },
                reply,
            );
        }
        let mut state = self.state();
        state.fences.push_back(reply);
        state.tell(FromHost::Mpi(MpiOut::Fence(Dialect::Pmix, data.into())));
        true
    }

    fn fetch(&self, world: String, rank: u32, reply: Reply) -> bool {
        if world != self.settings.world.name {
            return self.call(Call::Fetch { world, rank }, reply);
        }
        self.state().ask(|id| MpiOut::Fetch { id, rank }, reply);
        true
    }

    fn call(&self, call: Call, reply: Reply) -> bool {
        if self.settings.may_call {
            self.state().ask(|id| MpiOut::Call { id, call }, reply);
        }
        self.settings.may_call
    }

    fn fetched(&self, (asker, id): (u32, u64), data: Option<&[u8]>) {
        self.state().tell(FromHost::Mpi(MpiOut::Fetched {
            asker,
            id,
            data: data.map(Into::into),
        }));
    }
}

/// Serves the tasks until the supervisor closes its end. Call it as the job's user, in a process with one thread.
pub fn serve(listener: TcpListener, mut supervisor: UnixStream, settings: HostSettings) -> Result<()> {
    let state = BridgeState {
        supervisor: supervisor.try_clone()?,
        fences: VecDeque::new(),
        fetches: HashMap::new(),
        last_fetch: 0,
    };
    let bridge = BRIDGE.get_or_init(|| Bridge {
        settings,
        state: Mutex::new(state),
    });
    let scratch = mkdtemp("/tmp/muster-pmix.XXXXXX").context("cannot make a directory in /tmp")?;
    let library_scratch = scratch.clone();
    thread::spawn(move || {
        if let Err(error) = accept_tasks(&listener, bridge, &library_scratch) {
            bridge.state().tell(FromHost::Failed(format!("{error:#}")));
        }
    });
    // Until the library is up, no answer is due, and other nodes' questions have to wait.
    let (messages, unheard) = std::sync::mpsc::channel();
    thread::spawn(move || {
        for message in unheard {
            if let Err(error) = hear(bridge, LIBRARY.wait(), message) {
                bridge.state().tell(FromHost::Failed(format!("{error:#}")));
            }
        }
    });
    while let Ok(message) = frame::read(&mut supervisor) {
        messages.send(message)?;
    }
    // PMIx_server_finalize can hang, so the library is left to end with the process.
    Ok(fs::remove_dir_all(scratch)?)
}

fn hear(bridge: &Bridge, library: &Library, message: MpiIn) -> Result<()> {
    let (reply, data) = match message {
        MpiIn::Fence(_, data) => (bridge.state().fences.pop_front(), Some(data)),
        MpiIn::Fetched { id, data } => (bridge.state().fetches.remove(&id), data),
        MpiIn::Fetch { asker, id, rank } => {
            library.fetch(rank, (asker, id));
            return Ok(());
        }
        MpiIn::OtherWorld(name, nodes) => {
            // Its ranks have another host, even on this node.
            let names = Vec::from_iter(
                node_names(&nodes)
                    .iter()
                    .map(|node| format!("{node}-of-{}", name.replace('.', "-"))),
            );
            let job = describe(library, &name, &nodes, &names, bridge.settings.universe_size)?;
            return library.register_world(&name, 0, &job);
        }
    };
    if let Some(reply) = reply {
        reply(data.map(Vec::from));
    }
    Ok(())
}

fn accept_tasks(listener: &TcpListener, bridge: &'static Bridge, scratch: &Path) -> Result<()> {
    let mut library_port = None;
    for task in listener.incoming() {
        let task = task?;
        match peer::owner(&task) {
            Ok(uid) if uid == geteuid().as_raw() => {}
            // Someone else's, or one that has already closed.
            Ok(_) => continue,
            Err(_) if task.take_error()?.is_some() || task.peer_addr().is_err() => continue,
            Err(error) => return Err(error.into()),
        }
        let port = match library_port {
            Some(port) => port,
            None => {
                bridge.state().tell(FromHost::Mpi(MpiOut::Started));
                *library_port.insert(start_library(bridge, &scratch.to_string_lossy())?)
            }
        };
        relay(task, TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)?;
    }
    Ok(())
}

fn relay(task: TcpStream, library: TcpStream) -> io::Result<()> {
    for (mut from, mut to) in [(task.try_clone()?, library.try_clone()?), (library, task)] {
        to.set_nodelay(true)?;
        thread::Builder::new().stack_size(128 << 10).spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        })?;
    }
    Ok(())
}

/// Two components of a heterogeneous job can share a node, but the library needs a name for each.
pub(super) fn node_names(nodes: &[(String, Vec<u32>)]) -> Vec<String> {
    let mut seen: HashMap<&str, usize> = HashMap::new();
    let unique = |(name, _): &'_ (String, _), repeats| {
        if repeats == 0 {
            name.clone()
        } else {
            format!("{name}-part{repeats}")
        }
    };
    nodes
        .iter()
        .map(|node| unique(node, *seen.entry(&node.0).and_modify(|count| *count += 1).or_insert(0)))
        .collect()
}

/// Returns the port on which the library listens.
fn start_library(bridge: &'static Bridge, scratch: &str) -> Result<u16> {
    let HostSettings {
        world,
        library: path,
        universe_size,
        ..
    } = &bridge.settings;
    let names = node_names(&world.nodes);
    let server = [
        Info("pmix.srvr.tmpdir", Value::Text(scratch.into())),
        Info("pmix.srv.nspace", Value::Text(server_name(world))),
        Info("pmix.srv.rank", Value::Rank(world.own as u32)),
        Info("pmix.hname", Value::Text(names[world.own].clone())),
    ];
    let library = Library::start(path, bridge, &world.name, &server)?;
    let mut job = describe_own_node(world.local_ranks(), scratch);
    job.extend(describe(&library, &world.name, &world.nodes, &names, *universe_size)?);
    library.register_world(&world.name, world.local_ranks().len(), &job)?;
    for &rank in world.local_ranks() {
        library.register_task(rank, geteuid().as_raw(), getegid().as_raw())?;
    }
    let variables = library.task_variables(world.local_ranks()[0])?;
    LIBRARY.get_or_init(|| library);
    let uri = variables
        .iter()
        .find(|variable| variable.starts_with("PMIX_SERVER_URI"));
    uri.and_then(|uri| uri.rsplit_once(':')?.1.parse().ok())
        .context("the PMIx library names no port of its own")
}

fn list(ranks: &[u32]) -> String {
    Vec::from_iter(ranks.iter().map(u32::to_string)).join(",")
}

fn describe_own_node(ranks: &[u32], scratch: &str) -> Vec<Info> {
    vec![
        Info("pmix.local.size", Value::U32(ranks.len() as u32)),
        Info("pmix.node.size", Value::U32(ranks.len() as u32)),
        Info("pmix.lpeers", Value::Text(list(ranks))),
        Info("pmix.lldr", Value::Rank(ranks[0])),
        Info("pmix.tmpdir", Value::Text(scratch.into())),
        Info("pmix.nsdir", Value::Text(scratch.into())),
        Info("pmix.tdir.rmclean", Value::Flag(true)),
    ]
}

fn describe(
    library: &Library,
    name: &str,
    nodes: &[(String, Vec<u32>)],
    names: &[String],
    universe_size: u32,
) -> Result<Vec<Info>> {
    let size = nodes.iter().map(|(_, ranks)| ranks.len() as u32).sum();
    let ranks = Vec::from_iter(nodes.iter().map(|(_, ranks)| list(ranks)));
    let mut job = vec![
        Info("pmix.nmap", Value::Map(library.node_map(&names.join(","))?)),
        Info("pmix.pmap", Value::Map(library.rank_map(&ranks.join(";"))?)),
        Info("pmix.jobid", Value::Text(name.into())),
        Info("pmix.job.size", Value::U32(size)),
        Info("pmix.univ.size", Value::U32(universe_size.max(size))),
        Info("pmix.max.size", Value::U32(size)),
        Info("pmix.num.nodes", Value::U32(names.len() as u32)),
        Info("pmix.job.napps", Value::U32(1)),
        Info("pmix.appnum", Value::U32(0)),
    ];
    for (node, (_, ranks)) in nodes.iter().enumerate() {
        job.extend(ranks.iter().enumerate().map(|(place, &rank)| {
            let task = vec![
                Info("pmix.rank", Value::Rank(rank)),
                Info("pmix.grank", Value::Rank(rank)),
                Info("pmix.lrank", Value::U16(place as u16)),
                Info("pmix.nrank", Value::U16(place as u16)),
                Info("pmix.nodeid", Value::U32(node as u32)),
                Info("pmix.hname", Value::Text(names[node].clone())),
            ];
            Info("pmix.pdata", Value::List(task))
        }));
    }
    Ok(job)
}
