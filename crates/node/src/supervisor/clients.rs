//! The step's `srun`, which may come and go, and any `sattach` that is watching.

use std::collections::VecDeque;

use bstr::BString;
use muster_model::{StopMode, StopReason};
use muster_proto::channel::{Outbox, Packet};
use muster_proto::frame;
use muster_proto::tasks::{Descriptor, FromNode, ToNode};

use super::link::{Link, Poll, Ready};

const MAX_WATCHERS: usize = 32;
const MAX_RECENT_BYTES: usize = 16 << 10;
/// A client stops well short of this, if it waits for acknowledgements as it should. One that does not is dropped.
const MAX_UNACKNOWLEDGED_INPUT_BYTES: usize = 8 << 20;
/// So is one that acknowledges what it has not read.
const MAX_UNSENT_BYTES: usize = 2 * frame::MAX_FRAME_BYTES;

#[derive(Default)]
struct Client {
    link: Option<Link>,
    outbox: Outbox,
    received: u64,
    acknowledged: u64,
    unacknowledged_input_bytes: usize,
}

#[derive(Default)]
pub(super) struct Clients {
    /// None for a script, and once the client has gone for good.
    driver: Option<Client>,
    watchers: Vec<Client>,
    /// The latest output, with which each new watcher starts.
    recent: VecDeque<(u32, Descriptor, BString)>,
    recent_bytes: usize,
}

impl Clients {
    pub(super) fn new(has_driver: bool) -> Self {
        Self {
            driver: has_driver.then(Client::default),
            ..Self::default()
        }
    }

    pub(super) fn attach(&mut self, link: Link, drives: bool) {
        match &mut self.driver {
            Some(driver) if drives => driver.attach(link),
            _ if drives || self.watchers.len() == MAX_WATCHERS => {}
            _ => {
                let mut watcher = Client::default();
                watcher.attach(link);
                for (rank, descriptor, bytes) in self.recent.iter().cloned() {
                    let _ = watcher.outbox.push(&FromNode::Output {
                        rank,
                        descriptor,
                        bytes,
                    });
                }
                self.watchers.push(watcher);
            }
        }
    }

    /// False while a driver is expected and absent.
    pub(super) fn is_attended(&self) -> bool {
        self.driver.as_ref().is_none_or(|driver| driver.link.is_some())
    }

    /// Only the driver can slow the tasks down.
    pub(super) fn has_room(&self) -> bool {
        self.driver.as_ref().is_none_or(|driver| driver.outbox.has_room())
    }

    pub(super) fn have_everything(&self) -> bool {
        self.driver.as_ref().is_none_or(|driver| driver.outbox.is_empty())
    }

    fn remember(&mut self, rank: u32, descriptor: Descriptor, bytes: &[u8]) {
        let tail = &bytes[bytes.len().saturating_sub(MAX_RECENT_BYTES)..];
        self.recent.push_back((rank, descriptor, tail.into()));
        self.recent_bytes += tail.len();
        while self.recent_bytes > MAX_RECENT_BYTES
            && let Some((.., oldest)) = self.recent.pop_front()
        {
            self.recent_bytes -= oldest.len();
        }
    }

    /// A watcher that falls behind misses output.
    pub(super) fn send(&mut self, message: FromNode) {
        if let FromNode::Output {
            rank,
            descriptor,
            bytes,
        } = &message
        {
            self.remember(*rank, *descriptor, bytes);
        }
        let wanted = |watcher: &&mut Client| match message {
            FromNode::Output { .. } => watcher.outbox.has_room(),
            FromNode::Mpi(_) | FromNode::Relayed { .. } | FromNode::X11 { .. } => false,
            _ => true,
        };
        for client in self.watchers.iter_mut().filter(wanted).chain(&mut self.driver) {
            if let Err(error) = client.outbox.push(&message) {
                let _ = client.outbox.push(&FromNode::Trouble(error.to_string()));
            }
        }
    }

    pub(super) fn watch<'fd>(&'fd self, poll: &mut Poll<'fd>) {
        for link in self
            .driver
            .iter()
            .chain(&self.watchers)
            .filter_map(|client| client.link.as_ref())
        {
            link.watch(poll);
        }
    }

    pub(super) fn hear(&mut self, ready: &Ready) -> Vec<ToNode> {
        let mut messages = Vec::new();
        self.watchers
            .retain_mut(|watcher| watcher.hear(ready, &mut messages) && watcher.link.is_some());
        if self
            .driver
            .take_if(|driver| !driver.hear(ready, &mut messages))
            .is_some()
        {
            messages.push(ToNode::Stop {
                why: StopReason::Abandoned,
                mode: StopMode::Immediate,
            });
        }
        messages
    }

    /// Without `wants_more`, what the clients sent is not acknowledged, which soon stops their input.
    pub(super) fn flush(&mut self, wants_more: bool) {
        for client in self.driver.iter_mut().chain(&mut self.watchers) {
            client.flush(wants_more);
        }
    }
}

impl Client {
    fn attach(&mut self, mut link: Link) {
        link.make_room_for_bursts();
        link.send(&Packet::<()>::Resume {
            received: self.received,
        });
        self.outbox.disconnected();
        self.link = Some(link);
        self.acknowledged = 0;
    }

    /// Returns false if the client has gone for good.
    fn hear(&mut self, ready: &Ready, messages: &mut Vec<ToNode>) -> bool {
        let Some(link) = &mut self.link else { return true };
        link.fill_if(ready);
        loop {
            match link.receive() {
                Ok(Some(Packet::Resume { received })) => self.outbox.resume(received),
                Ok(Some(Packet::Handled { count })) => self.outbox.handled(count),
                Ok(Some(Packet::Message(message))) => {
                    if let ToNode::Input(bytes) = &message {
                        self.unacknowledged_input_bytes += bytes.len();
                    }
                    if self.unacknowledged_input_bytes > MAX_UNACKNOWLEDGED_INPUT_BYTES {
                        self.link = None;
                        return false;
                    }
                    self.received += 1;
                    messages.push(message);
                }
                Ok(None) => return link.unsent.len() <= MAX_UNSENT_BYTES,
                Err(error) => {
                    self.link = None;
                    return !frame::is_hang_up(&error);
                }
            }
        }
    }

    fn flush(&mut self, acknowledge: bool) {
        let Some(link) = &mut self.link else { return };
        if acknowledge && self.acknowledged < self.received {
            link.send(&Packet::<()>::Handled { count: self.received });
            self.acknowledged = self.received;
            self.unacknowledged_input_bytes = 0;
        }
        link.flush();
        while link.unsent.is_empty()
            && let Some(frame) = self.outbox.next_frame()
        {
            link.send_frame(frame);
        }
    }
}
