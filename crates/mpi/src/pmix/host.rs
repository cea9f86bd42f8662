//! The process that hosts the library for one step on one node.

use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::OnceLock;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use muster_proto::frame;
use muster_proto::tasks::{Dialect, MpiIn, MpiOut};
use nix::unistd::{getegid, geteuid, mkdtemp};
use parking_lot::{Mutex, MutexGuard};

use super::library::{Completion, Host, Info, Library, Value};
use super::{FromHost, peer, server_name};
use crate::World;

/// The library's callbacks carry no pointer of ours, and there is one library to a process.
static BRIDGE: OnceLock<Bridge> = OnceLock::new();
static LIBRARY: OnceLock<Library> = OnceLock::new();

/// Carries the library's calls to the supervisor, and keeps those that await an answer.
struct Bridge {
    world_size: usize,
    state: Mutex<BridgeState>,
}

struct BridgeState {
    supervisor: UnixStream,
    fences: VecDeque<Completion>,
    fetches: HashMap<u64, Completion>,
    last_fetch: u64,
}

impl Bridge {
    fn state(&self) -> MutexGuard<'_, BridgeState> {
        self.state.lock()
    }
}

impl BridgeState {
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

    fn fence(&self, ranks: Option<usize>, data: &[u8], done: Completion) -> bool {
        let is_whole_world = ranks.is_none_or(|count| count == self.world_size);
        if is_whole_world {
            let mut state = self.state();
            state.fences.push_back(done);
            state.tell(FromHost::Mpi(MpiOut::Fence(Dialect::Pmix, data.into())));
        }
        is_whole_world
    }

    fn fetch(&self, rank: u32, done: Completion) {
        let mut state = self.state();
        state.last_fetch += 1;
        let id = state.last_fetch;
        state.fetches.insert(id, done);
        state.tell(FromHost::Mpi(MpiOut::Fetch { id, rank }));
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
pub fn serve(listener: TcpListener, mut supervisor: UnixStream, world: World, library_path: &Path) -> Result<()> {
    let state = BridgeState {
        supervisor: supervisor.try_clone()?,
        fences: VecDeque::new(),
        fetches: HashMap::new(),
        last_fetch: 0,
    };
    let bridge = BRIDGE.get_or_init(|| Bridge {
        world_size: world.size() as usize,
        state: Mutex::new(state),
    });
    let scratch = mkdtemp("/tmp/muster-pmix.XXXXXX").context("cannot make a directory in /tmp")?;
    let library_path = library_path.to_owned();
    let library_scratch = scratch.clone();
    thread::spawn(move || {
        if let Err(error) = accept_tasks(&listener, bridge, &world, &library_path, &library_scratch) {
            bridge.state().tell(FromHost::Failed(format!("{error:#}")));
        }
    });
    // Until the library is up, no answer is due, and other nodes' questions have to wait.
    let (questions, unanswered) = std::sync::mpsc::channel();
    thread::spawn(move || {
        for (rank, asker) in unanswered.iter() {
            LIBRARY.wait().fetch(rank, asker);
        }
    });
    while let Ok(message) = frame::read(&mut supervisor) {
        let (waiting, data) = match message {
            MpiIn::Fence(_, data) => (bridge.state().fences.pop_front(), Some(data)),
            MpiIn::Fetched { id, data } => (bridge.state().fetches.remove(&id), data),
            MpiIn::Fetch { asker, id, rank } => {
                questions.send((rank, (asker, id)))?;
                continue;
            }
        };
        if let Some(waiting) = waiting {
            waiting.complete(data.map(Vec::from));
        }
    }
    // PMIx_server_finalize can hang, so the library is left to end with the process.
    Ok(fs::remove_dir_all(scratch)?)
}

fn accept_tasks(
    listener: &TcpListener,
    bridge: &'static Bridge,
    world: &World,
    library: &Path,
    scratch: &Path,
) -> Result<()> {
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
                *library_port.insert(start_library(bridge, world, library, &scratch.to_string_lossy())?)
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
pub(super) fn node_names(world: &World) -> Vec<String> {
    let mut seen: HashMap<&str, usize> = HashMap::new();
    let unique = |(name, _): &'_ (String, _), repeats| {
        if repeats == 0 {
            name.clone()
        } else {
            format!("{name}-part{repeats}")
        }
    };
    world
        .nodes
        .iter()
        .map(|node| unique(node, *seen.entry(&node.0).and_modify(|count| *count += 1).or_insert(0)))
        .collect()
}

/// Returns the port on which the library listens.
fn start_library(bridge: &'static Bridge, world: &World, path: &Path, scratch: &str) -> Result<u16> {
    let names = node_names(world);
    let server = [
        Info("pmix.srvr.tmpdir", Value::Text(scratch.into())),
        Info("pmix.srv.nspace", Value::Text(server_name(world))),
        Info("pmix.srv.rank", Value::Rank(world.own as u32)),
        Info("pmix.hname", Value::Text(names[world.own].clone())),
    ];
    let library = Library::start(path, bridge, &world.name, &server)?;
    library.register_world(world.local_ranks().len(), &describe(&library, world, &names, scratch)?)?;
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

fn describe(library: &Library, world: &World, names: &[String], scratch: &str) -> Result<Vec<Info>> {
    let list = |ranks: &[u32]| ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let size = world.size();
    let local = world.local_ranks();
    let ranks = Vec::from_iter(world.nodes.iter().map(|(_, ranks)| list(ranks)));
    let mut job = vec![
        Info("pmix.nmap", Value::Map(library.node_map(&names.join(","))?)),
        Info("pmix.pmap", Value::Map(library.rank_map(&ranks.join(";"))?)),
        Info("pmix.jobid", Value::Text(world.name.clone())),
        Info("pmix.job.size", Value::U32(size)),
        Info("pmix.univ.size", Value::U32(size)),
        Info("pmix.max.size", Value::U32(size)),
        Info("pmix.num.nodes", Value::U32(names.len() as u32)),
        Info("pmix.local.size", Value::U32(local.len() as u32)),
        Info("pmix.node.size", Value::U32(local.len() as u32)),
        Info("pmix.job.napps", Value::U32(1)),
        Info("pmix.appnum", Value::U32(0)),
        Info("pmix.lpeers", Value::Text(list(local))),
        Info("pmix.lldr", Value::Rank(local[0])),
        Info("pmix.tmpdir", Value::Text(scratch.into())),
        Info("pmix.nsdir", Value::Text(scratch.into())),
        Info("pmix.tdir.rmclean", Value::Flag(true)),
    ];
    for (node, (_, ranks)) in world.nodes.iter().enumerate() {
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
