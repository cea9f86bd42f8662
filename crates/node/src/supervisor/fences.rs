//! A wide step's fences, which this node fetches from its parent in the tree and keeps for its children.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use bstr::BString;
use muster_host::sockets;
use muster_proto::OPENING_PROTOCOL;
use muster_proto::client::{Endpoint, Opening};
use muster_proto::relay::FAN_OUT;
use muster_proto::tasks::{Dialect, Fence, FromNode, MpiIn};

use super::clients::Clients;
use super::link::{Link, Poll, Ready};

/// A child that is further behind gets its fence from `srun`.
const KEPT: usize = 2;
/// Tasks seldom have more than one open.
const MAX_DUE: usize = 8;

pub(super) struct Fences<'a> {
    gateway: &'a Path,
    /// The fences that the tasks have yet to be given, in order.
    due: VecDeque<Due>,
    kept: VecDeque<(u64, BString)>,
    /// The children in the tree, each with the fence that it waits for, or None once it has been answered.
    children: Vec<(Option<u64>, Link)>,
}

struct Due {
    number: u64,
    dialect: Dialect,
    data: Option<BString>,
    parent: Option<Link>,
}

impl<'a> Fences<'a> {
    pub(super) fn new(gateway: &'a Path) -> Self {
        Self {
            gateway,
            due: VecDeque::new(),
            kept: VecDeque::new(),
            children: Vec::new(),
        }
    }

    pub(super) fn hear(&mut self, number: u64, dialect: Dialect, fence: Fence, clients: &mut Clients) {
        let mut due = Due {
            number,
            dialect,
            data: None,
            parent: None,
        };
        match fence {
            Fence::Here(data) => due.data = Some(data),
            // The step's owner chooses these, so there is never more than one connection.
            Fence::AtParent(target) => {
                due.parent = self.due.is_empty().then(|| self.call(target).ok()).flatten();
                if due.parent.is_none() {
                    clients.send(FromNode::Relayed { number, has_it: false });
                }
            }
        }
        match self.due.iter().position(|fence| fence.number == number) {
            Some(place) => self.due[place] = due,
            None if self.due.len() < MAX_DUE => self.due.push_back(due),
            None => clients.send(FromNode::Trouble("too many of MPI's fences are open at once".into())),
        }
    }

    fn call(&self, target: Endpoint) -> io::Result<Link> {
        let mut parent = Link::new(sockets::connect(self.gateway)?)?;
        parent.send(&Opening {
            protocol: OPENING_PROTOCOL,
            target,
        });
        Ok(parent)
    }

    pub(super) fn admit(&mut self, child: Link, number: u64) {
        if self.children.len() < FAN_OUT {
            self.children.push((Some(number), child));
        }
    }

    pub(super) fn watch<'fd>(&'fd self, poll: &mut Poll<'fd>) {
        let parents = self.due.iter().flat_map(|due| &due.parent);
        for link in parents.chain(self.children.iter().map(|(_, child)| child)) {
            link.watch(poll);
        }
    }

    /// Returns what is now to be given to the tasks.
    pub(super) fn pump(&mut self, ready: &Ready, clients: &mut Clients) -> Vec<MpiIn> {
        for due in self.due.iter_mut() {
            due.hear_parent(ready, clients);
        }
        let mut messages = Vec::new();
        while let Some((&mut Due { number, dialect, .. }, data)) = self
            .due
            .front_mut()
            .and_then(|due| due.data.take().map(|data| (due, data)))
        {
            self.due.pop_front();
            messages.push(MpiIn::Fence(dialect, data.clone()));
            self.kept.push_front((number, data));
            self.kept.truncate(KEPT);
        }
        self.children.retain_mut(|(wanted, child)| {
            if let Some((_, data)) = self.kept.iter().find(|(number, _)| Some(*number) == *wanted) {
                child.send(data);
                *wanted = None;
            }
            child.flush();
            child.fill_if(ready);
            let is_to_come = wanted.is_some_and(|wanted| self.kept.iter().all(|(number, _)| *number < wanted));
            // A child says nothing more, unless it is that it has gone.
            (is_to_come || !child.unsent.is_empty()) && !child.closed && child.unread.is_empty()
        });
        messages
    }
}

impl Due {
    fn hear_parent(&mut self, ready: &Ready, clients: &mut Clients) {
        let Some(parent) = &mut self.parent else { return };
        parent.flush();
        parent.fill_if(ready);
        if let Some(answer) = parent.receive().transpose() {
            self.data = answer.ok();
            self.parent = None;
            clients.send(FromNode::Relayed {
                number: self.number,
                has_it: self.data.is_some(),
            });
        }
    }
}
