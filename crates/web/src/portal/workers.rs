//! The front's lines to the launcher and to the workers.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use muster_proto::frame;
use muster_proto::request::Message;
use parking_lot::Mutex;

use super::handoff;
use super::launcher::Errand;

/// A worker that has had no connection for so long is let go. The next has the user's login environment afresh.
const IDLE: Duration = Duration::from_secs(60);

pub(super) struct Workers {
    launcher: UnixStream,
    running: Mutex<HashMap<u32, Worker>>,
}

struct Worker {
    line: UnixStream,
    connections: Vec<Weak<UnixStream>>,
    last_busy: Instant,
}

impl Workers {
    pub(super) fn new(launcher: UnixStream) -> Self {
        Self {
            launcher,
            running: Mutex::default(),
        }
    }

    fn send(&self, errand: &Errand) -> io::Result<UnixStream> {
        let mut connection = handoff::connect(&self.launcher)?;
        frame::write(&mut connection, errand)?;
        Ok(connection)
    }

    pub(super) fn ask_server(&self, request: Message) -> io::Result<UnixStream> {
        self.send(&Errand::Ask(request.into()))
    }

    /// Returns when the launcher has gone.
    pub(super) fn await_launchers_end(&self) {
        let _ = handoff::accept(&self.launcher);
    }

    /// The worker is kept for as long as the connection is.
    pub(super) fn connect(&self, uid: u32) -> io::Result<Arc<UnixStream>> {
        let mut running = self.running.lock();
        let connection = match running.get(&uid).map(|worker| handoff::connect(&worker.line)) {
            Some(Ok(connection)) => connection,
            // It has hundreds of requests that it has yet to take.
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            Some(Err(_)) | None => {
                let worker = Worker {
                    line: self.send(&Errand::StartWorker(uid))?,
                    connections: Vec::new(),
                    last_busy: Instant::now(),
                };
                handoff::connect(&running.entry(uid).insert_entry(worker).get().line)?
            }
        };
        let connection = Arc::new(connection);
        running
            .entry(uid)
            .and_modify(|worker| worker.connections.push(Arc::downgrade(&connection)));
        Ok(connection)
    }

    pub(super) fn drop_idle(&self) {
        self.running.lock().retain(|_, worker| {
            if !worker.connections.is_empty() {
                worker.last_busy = Instant::now();
            }
            worker.connections.retain(|connection| connection.strong_count() > 0);
            worker.last_busy.elapsed() < IDLE
        });
    }
}
