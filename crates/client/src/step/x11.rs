//! Joins the tasks' X11 connections to this host's display.
//!
//! The tasks get a cookie that is good only for their step. The display's own never leaves this process.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Context, Result};
use bstr::BString;
use muster_proto::client::Ticket;
use muster_proto::tasks::ToNode;
use tokio::sync::mpsc::UnboundedSender;
use x11rb_protocol::parse_display::{ConnectAddress, ParsedDisplay, parse_display};
use x11rb_protocol::xauth::{self, Family};

use super::link::LinkCommand;

/// A client's first message has this, and then the name and the data of its authorisation.
const HEADER_BYTES: usize = 12;

/// The display that `DISPLAY` names.
#[derive(Clone)]
pub struct Display {
    place: ParsedDisplay,
    /// The name and the data.
    authorisation: (Vec<u8>, Vec<u8>),
    pub step_cookie: BString,
}

impl Display {
    pub fn find() -> Result<Self> {
        let name = std::env::var("DISPLAY").ok().filter(|name| !name.is_empty());
        let name = name
            .context("No DISPLAY variable set, cannot setup x11 forwarding\nLog in with ssh -X, or from a desktop.")?;
        let place = parse_display(Some(&name)).with_context(|| format!("DISPLAY={name} names no display"))?;
        let host = muster_host::os::host_name()?;
        let authorisation = xauth::get_auth(Family::LOCAL, host.as_bytes(), place.display)
            .ok()
            .flatten()
            .unwrap_or_default();
        let display = Self {
            place,
            authorisation,
            step_cookie: muster_host::random::<16>()?.into(),
        };
        display
            .connect()
            .with_context(|| format!("cannot reach the display {name}"))?;
        Ok(display)
    }

    /// A TCP socket is read, written and shut down as a Unix one is.
    fn connect(&self) -> io::Result<UnixStream> {
        let connect = |address| match address {
            ConnectAddress::Socket(path) => SocketAddr::from_abstract_name(&path)
                .and_then(|address| UnixStream::connect_addr(&address))
                .or_else(|_| UnixStream::connect(&path)),
            ConnectAddress::Hostname(host, port) => {
                let socket = TcpStream::connect((host, port))?;
                socket.set_nodelay(true)?;
                Ok(OwnedFd::from(socket).into())
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        };
        let mut found = Err(io::ErrorKind::NotFound.into());
        for address in self.place.connect_instruction() {
            found = found.or_else(|_| connect(address));
        }
        found
    }

    /// Puts the display's authorisation in place of the step's. None until the whole of that has come.
    fn swap_cookie(&self, sent: &[u8]) -> Option<io::Result<Vec<u8>>> {
        let (header, rest) = sent.split_at_checked(HEADER_BYTES)?;
        let in_order = |bytes: [u8; 2]| if header[0] == b'B' { bytes } else { [bytes[1], bytes[0]] };
        let length = |at: usize| usize::from(u16::from_be_bytes(in_order([header[at], header[at + 1]])));
        let (_, rest) = rest.split_at_checked(length(6).next_multiple_of(4))?;
        let (cookie, rest) = rest.split_at_checked(length(8).next_multiple_of(4))?;
        if !Ticket(self.step_cookie.clone()).admits(&Ticket(cookie.into())) {
            return Some(Err(io::ErrorKind::PermissionDenied.into()));
        }
        let (name, data) = &self.authorisation;
        let [name_length, data_length] = [name, data].map(|part| in_order((part.len() as u16).to_be_bytes()));
        let mut swapped = [&header[..6], &name_length, &data_length, &header[10..]].concat();
        for part in [name, data] {
            swapped.extend(part);
            swapped.resize(swapped.len().next_multiple_of(4), 0);
        }
        swapped.extend(rest);
        Some(Ok(swapped))
    }

    fn serve(&self, from_task: &Receiver<BString>, to_task: impl Fn(&[u8]) + Send + 'static) -> io::Result<()> {
        let mut sent = Vec::new();
        let opening = loop {
            sent.extend_from_slice(&from_task.recv().map_err(io::Error::other)?);
            if let Some(opening) = self.swap_cookie(&sent) {
                break opening?;
            }
        };
        let mut server = self.connect()?;
        let mut reader = server.try_clone()?;
        thread::spawn(move || {
            let mut bytes = vec![0; 64 << 10];
            while let Ok(count @ 1..) = reader.read(&mut bytes) {
                to_task(&bytes[..count]);
            }
            to_task(&[]);
        });
        let written = [opening.into()]
            .into_iter()
            .chain(from_task)
            .try_for_each(|bytes: BString| server.write_all(&bytes));
        written.and(server.shutdown(Shutdown::Both))
    }
}

pub(super) struct Connections {
    display: Display,
    /// By node, and the node's number for the connection.
    open: HashMap<(usize, u64), Sender<BString>>,
}

impl Connections {
    pub(super) fn new(display: Display) -> Self {
        Self {
            display,
            open: HashMap::new(),
        }
    }

    pub(super) fn hear(&mut self, node: usize, connection: u64, bytes: BString, link: &UnboundedSender<LinkCommand>) {
        if bytes.is_empty() {
            self.open.remove(&(node, connection));
            return;
        }
        let open = || {
            let (sender, from_task) = mpsc::channel();
            let (display, link) = (self.display.clone(), link.clone());
            let to_task = move |bytes: &[u8]| {
                drop(link.send(LinkCommand::Send(ToNode::X11 {
                    connection,
                    bytes: bytes.into(),
                })))
            };
            thread::spawn(move || {
                if display.serve(&from_task, to_task.clone()).is_err() {
                    to_task(&[]);
                }
            });
            sender
        };
        let _ = self.open.entry((node, connection)).or_insert_with(open).send(bytes);
    }
}
