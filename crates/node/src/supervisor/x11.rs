//! The display of a step with `--x11`. What the tasks say to it goes to the step's client, which checks their cookie.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use anyhow::{Context, Result};
use muster_host::os::bytes;
use muster_model::Environment;
use muster_proto::tasks::FromNode;
use nix::sys::socket::{getsockopt, sockopt};

use super::clients::Clients;
use super::link::{Link, Poll, Ready};

/// Desktops and sshd take the low ones.
const NUMBERS: std::ops::Range<u32> = 200..2000;
const MAX_CONNECTIONS: usize = 256;
/// A program that leaves this much unread is cut off.
const MAX_UNSENT_BYTES: usize = 128 << 20;

pub(super) struct Display {
    pub number: u32,
    owner: u32,
    listener: UnixListener,
    connections: HashMap<u64, Link>,
    last_connection: u64,
    /// Those that the real display has closed. They go once they have been sent everything.
    closing: Vec<u64>,
}

impl Display {
    /// X's libraries try the abstract socket first. It needs no file, and so leaves nothing behind.
    pub(super) fn open(owner: u32) -> Result<Self> {
        let bind = |number: u32| {
            let name = Some(format!("/tmp/.X11-unix/X{number}")).filter(|name| !Path::new(name).exists())?;
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
            Some((number, listener))
        };
        let (number, listener) = NUMBERS
            .clone()
            .find_map(bind)
            .context("the node has no free display for --x11")?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            number,
            owner,
            listener,
            connections: HashMap::new(),
            last_connection: 0,
            closing: Vec::new(),
        })
    }

    pub(super) fn watch<'fd>(&'fd self, poll: &mut Poll<'fd>) {
        poll.read(&self.listener);
        for link in self.connections.values() {
            link.watch(poll);
        }
    }

    pub(super) fn deliver(&mut self, connection: u64, bytes: &[u8]) {
        match self.connections.get_mut(&connection) {
            Some(_) if bytes.is_empty() => self.closing.push(connection),
            Some(link) => link.unsent.extend_from_slice(bytes),
            None => {}
        }
    }

    pub(super) fn pump(&mut self, ready: &Ready, clients: &mut Clients) {
        if ready.contains(&self.listener) {
            self.accept();
        }
        self.connections.retain(|&connection, link| {
            link.flush();
            link.fill_if(ready);
            if !link.unread.is_empty() {
                clients.send(FromNode::X11 {
                    connection,
                    bytes: std::mem::take(&mut link.unread).into(),
                });
            }
            let is_done = link.unsent.is_empty() && self.closing.contains(&connection);
            let is_over = is_done || link.closed || link.unsent.len() > MAX_UNSENT_BYTES;
            if is_over {
                clients.send(FromNode::X11 {
                    connection,
                    bytes: Default::default(),
                });
            }
            !is_over
        });
        self.closing
            .retain(|connection| self.connections.contains_key(connection));
    }

    fn accept(&mut self) {
        for socket in self.listener.incoming().map_while(Result::ok) {
            let is_owner = getsockopt(&socket, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == self.owner);
            if is_owner
                && self.connections.len() < MAX_CONNECTIONS
                && let Ok(link) = Link::new(socket)
            {
                self.last_connection += 1;
                self.connections.insert(self.last_connection, link);
            }
        }
    }
}

/// Runs as the user. The cookie's file is in the job's scratch directory, and goes with that.
pub(super) fn point_at(variables: &mut Environment, number: u32, cookie: &[u8], scratch: &Path) -> io::Result<()> {
    const ANY_FAMILY: [u8; 2] = [0xff; 2];
    let mut entry = ANY_FAMILY.to_vec();
    // An Xauthority entry has an address, a display, and a name and data, each after its length.
    for field in [b"", number.to_string().as_bytes(), b"MIT-MAGIC-COOKIE-1", cookie] {
        entry.extend((field.len() as u16).to_be_bytes());
        entry.extend(field);
    }
    let (mut file, path) = tempfile::NamedTempFile::with_prefix_in(".Xauthority.", scratch)?.keep()?;
    file.write_all(&entry)?;
    variables.insert("DISPLAY".into(), format!(":{number}").into());
    variables.insert("XAUTHORITY".into(), bytes(path));
    Ok(())
}
