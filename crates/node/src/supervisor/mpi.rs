//! Offers a step's tasks PMI and PMIx, and carries what they say to and from the other nodes.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use muster_host::os::bytes;
use muster_model::Environment;
use muster_mpi::pmix::{self, FromHost, HostSettings};
use muster_mpi::{ON_A_NODE_TWICE, ON_VIRTUAL_NODES, Pmi, SHARED_MEMORY_DIRS, WHERE_UNBOUND, World};
use muster_proto::launch::{Launch, Work};
use muster_proto::tasks::{Dialect, FromNode, MpiIn, MpiOut};
use nix::unistd::Pid;

use super::clients::Clients;
use super::link::{Link, Poll, Ready};
use super::task::TaskStarter;
use crate::spec::pmix_library;

/// A task that leaves this much of its replies unread is not speaking PMI.
const MAX_UNREAD_REPLIES: usize = 1 << 20;

/// What a task needs in order to find the others.
#[derive(Default)]
pub(super) struct WireUp {
    pub socket: Option<OwnedFd>,
    pub variables: Vec<(String, String)>,
    /// Set only where the user has not.
    pub defaults: Vec<(&'static str, &'static str)>,
    /// Where other nodes are on this host too: the name of a directory for this one's shared memory.
    pub own_directory: Option<String>,
}

impl WireUp {
    /// Runs as the user.
    pub(super) fn set_variables(&self, environment: &mut Environment, scratch: &Path) {
        environment.extend(
            self.variables
                .iter()
                .map(|(name, value)| (name.as_str().into(), value.as_str().into())),
        );
        for &(name, value) in &self.defaults {
            environment.entry(name.into()).or_insert(value.into());
        }
        let directory = self.own_directory.as_ref().map(|name| scratch.join(name));
        if let Some(directory) = directory.filter(|directory| std::fs::create_dir_all(directory).is_ok()) {
            for (name, value) in [ON_VIRTUAL_NODES[0], ON_A_NODE_TWICE] {
                environment.retain(|set, to| !(set == name && to == value));
            }
            environment.extend(SHARED_MEMORY_DIRS.map(|name| (name.into(), bytes(&directory))));
        }
    }
}

#[derive(Default)]
pub(super) struct Served {
    /// A PMIx host has just been forked.
    pub host: Option<Pid>,
    pub started: bool,
    pub failure: Option<String>,
}

pub(super) struct Mpi {
    world: World,
    defaults: Vec<(&'static str, &'static str)>,
    shares_host: bool,
    universe_size: u32,
    pmi: Option<Pmi>,
    pmi_links: Vec<Option<Link>>,
    /// Held until a task connects, when it goes to the host with the host's end of `pmix_link`.
    pmix_dormant: Option<(TcpListener, UnixStream)>,
    pmix_link: Option<Link>,
    pmix_version: Option<pmix::Version>,
    pmix_finalised: HashSet<u32>,
}

impl Mpi {
    pub(super) fn new(
        Launch {
            job,
            step,
            part,
            work,
            site,
            ..
        }: &Launch,
        is_virtual: bool,
        pmix_version: Option<pmix::Version>,
    ) -> io::Result<Self> {
        let nodes = step.world();
        let own = nodes
            .iter()
            .position(|(_, ranks)| *ranks == part.ranks)
            .ok_or(io::ErrorKind::InvalidData)?;
        let world = World {
            name: World::name_of(job, step),
            nodes,
            own,
        };
        let (pmi, pmix) = if let Work::Tasks(tasks) = work {
            (tasks.pmi, tasks.pmix)
        } else {
            (false, false)
        };
        let mut pmix_dormant = None;
        let mut pmix_link = None;
        if pmix {
            let (ours, hosts) = UnixStream::pair()?;
            pmix_dormant = Some((TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, hosts));
            pmix_link = Some(Link::new(ours)?);
        }
        let pmi = pmi.then(|| Pmi::new(world.clone()));
        let mut defaults: Vec<_> = if is_virtual && (job.allocations().len() > 1 || job.component.is_some()) {
            ON_VIRTUAL_NODES.into()
        } else {
            let is_twice = site.shares_host || world.nodes.iter().filter(|(node, _)| *node == part.node).count() > 1;
            is_twice.then_some(ON_A_NODE_TWICE).into_iter().collect()
        };
        let shares_host = !defaults.is_empty();
        if !site.binds {
            defaults.push(WHERE_UNBOUND);
        }
        Ok(Self {
            world,
            defaults,
            shares_host,
            universe_size: job.asked_tasks().unwrap_or(0),
            pmi,
            pmi_links: Vec::new(),
            pmix_dormant,
            pmix_link,
            pmix_version,
            pmix_finalised: HashSet::new(),
        })
    }

    /// Makes the wire-up of the next task.
    pub(super) fn add(&mut self, rank: u32) -> io::Result<WireUp> {
        let mut wire_up = WireUp {
            defaults: self.defaults.clone(),
            ..WireUp::default()
        };
        if self.pmi.is_some() {
            let (ours, theirs) = UnixStream::pair()?;
            let numbers = [
                ("PMI_FD", theirs.as_raw_fd() as u32),
                ("PMI_RANK", rank),
                ("PMI_SIZE", self.world.size()),
            ];
            wire_up
                .variables
                .extend(numbers.map(|(name, number)| (name.to_owned(), number.to_string())));
            wire_up.socket = Some(theirs.into());
            self.pmi_links.push(Some(Link::new(ours)?));
        }
        if let Some((listener, _)) = &self.pmix_dormant {
            wire_up.variables.extend(pmix::task_variables(
                &self.world,
                rank,
                listener.local_addr()?.port(),
                self.pmix_version,
            ));
            wire_up.own_directory = self
                .shares_host
                .then(|| format!(".{}.{}", self.world.name, self.world.own));
            if self.pmi.is_some() {
                // MPICH 5 gives up when it is offered both, unless it is told which to take.
                wire_up.defaults.push(("MPIR_CVAR_PMI_VERSION", "1"));
            }
        }
        Ok(wire_up)
    }

    pub(super) fn watch<'fd>(&'fd self, poll: &mut Poll<'fd>) {
        for link in self.pmi_links.iter().chain([&self.pmix_link]).flatten() {
            link.watch(poll);
        }
        if let Some((listener, _)) = &self.pmix_dormant {
            poll.read(listener);
        }
    }

    pub(super) fn deliver(&mut self, message: MpiIn) {
        match message {
            MpiIn::Fence(Dialect::Pmi, pairs) => {
                for pmi in self.pmi.iter_mut() {
                    pmi.fence_done(&pairs);
                }
            }
            message => {
                for link in self.pmix_link.iter_mut() {
                    link.send(&message);
                }
            }
        }
    }

    pub(super) fn serve(&mut self, ready: &Ready, starter: &TaskStarter, clients: &mut Clients) -> Served {
        let mut served = Served::default();
        if let Some((listener, link)) = self.pmix_dormant.take_if(|(listener, _)| ready.contains(listener)) {
            let settings = HostSettings {
                world: self.world.clone(),
                library: pmix_library(),
                universe_size: self.universe_size,
                may_call: starter.tasks().is_some_and(|tasks| tasks.may_spawn),
            };
            let keep = [listener.as_raw_fd(), link.as_raw_fd()];
            match starter.as_user(&keep, || pmix::serve(listener, link, settings)) {
                Ok(host) => served.host = Some(host),
                Err(error) => served.failure = Some(format!("cannot start the PMIx host: {error}")),
            }
        }
        let mut messages = self.serve_pmi(ready, clients);
        if let Err(failure) = self.hear_host(ready, &mut messages) {
            self.pmix_link = None;
            served.failure.get_or_insert(failure);
        }
        served.started = messages.contains(&MpiOut::Started);
        for message in messages {
            clients.send(FromNode::Mpi(message));
        }
        served
    }

    fn serve_pmi(&mut self, ready: &Ready, clients: &mut Clients) -> Vec<MpiOut> {
        let Some(pmi) = &mut self.pmi else { return Vec::new() };
        for (place, slot) in self.pmi_links.iter_mut().enumerate() {
            let Some(link) = slot else { continue };
            link.fill_if(ready);
            let served = pmi.serve(place, &mut link.unread);
            if let Err(why) = &served {
                clients.send(FromNode::Trouble(format!(
                    "task {} is cut off from PMI: {why}",
                    self.world.local_ranks()[place]
                )));
            }
            slot.take_if(|link| link.closed || served.is_err() || link.unsent.len() > MAX_UNREAD_REPLIES);
        }
        // One task's request can be what answers another's.
        for (place, link) in self
            .pmi_links
            .iter_mut()
            .enumerate()
            .filter_map(|(place, link)| Some((place, link.as_mut()?)))
        {
            link.unsent.extend(pmi.take_replies(place));
            link.flush();
        }
        pmi.take_messages()
    }

    fn hear_host(&mut self, ready: &Ready, messages: &mut Vec<MpiOut>) -> Result<(), String> {
        let Some(link) = &mut self.pmix_link else { return Ok(()) };
        link.flush();
        link.fill_if(ready);
        while let Some(message) = link
            .receive()
            .map_err(|_| "the PMIx host died; the node's log may say why")?
        {
            match message {
                FromHost::Mpi(message) => messages.push(message),
                FromHost::Finalised { rank } => drop(self.pmix_finalised.insert(rank)),
                FromHost::Failed(why) => return Err(why),
            }
        }
        Ok(())
    }

    pub(super) fn has_finalised(&self, place: usize) -> bool {
        self.pmi.as_ref().is_some_and(|pmi| pmi.has_finalised(place))
            || self.pmix_finalised.contains(&self.world.local_ranks()[place])
    }

    /// This is what tells the host to tidy up and end.
    pub(super) fn close(&mut self) {
        self.pmix_dormant = None;
        self.pmix_link = None;
    }
}
