//! Opens a step's streams to its supervisors, through this host's daemon.
//!
//! A narrow step has a connection for each stream. A wide step's streams share one connection, so its width is not
//! bound by how many files or connections a user may have.

use std::io;
use std::sync::Arc;

use muster_model::Refusal;
use muster_mux::{Stream, StreamOpener};
use muster_proto::client::Endpoint;
use muster_proto::frame;
use muster_proto::relay::FAN_OUT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::connection::Client;
use crate::refused::Refused;

/// The daemon counts a stream as one of the user's connections until its supervisor has answered.
const MAX_UNANSWERED: usize = 256;

pub(super) struct GatewayClient {
    client: Client,
    is_wide: bool,
    shared: Mutex<Option<StreamOpener>>,
    turns: Arc<Semaphore>,
}

impl GatewayClient {
    pub(super) fn new(client: Client, nodes: usize) -> Self {
        Self {
            client,
            is_wide: nodes > FAN_OUT,
            shared: Mutex::default(),
            turns: Semaphore::new(MAX_UNANSWERED).into(),
        }
    }

    /// Waits for one of the [`MAX_UNANSWERED`] permits. Hold it from before a stream is opened until its first answer.
    pub(super) async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        self.turns.clone().acquire_owned().await.ok()
    }

    pub(super) async fn open(&self, target: Endpoint) -> io::Result<Stream> {
        let Some(shared) = self.shared_connection().await? else {
            return Ok(Box::new(self.connect(target)?));
        };
        let mut stream = shared.open().await?;
        stream.write_all(&frame::encode(&target)?).await?;
        Ok(stream)
    }

    /// None for a narrow step, and where the daemon is of an earlier release.
    async fn shared_connection(&self) -> io::Result<Option<StreamOpener>> {
        let mut shared = self.shared.lock().await;
        if self.is_wide && shared.as_ref().is_none_or(StreamOpener::is_closed) {
            let mut socket = self.connect(Endpoint::Supervisors)?;
            *shared = match read_answer(&mut socket).await {
                Ok(Ok(())) => Some(StreamOpener::new(socket)),
                Ok(Err(refusal)) => return Err(over_limit(refusal)),
                Err(_) => None,
            };
        }
        Ok(shared.clone())
    }

    fn connect(&self, target: Endpoint) -> io::Result<UnixStream> {
        let socket = self.client.open::<()>(target, &[])?.into_socket();
        socket.set_nonblocking(true)?;
        if self.is_wide {
            muster_host::sockets::make_room_for_bursts(&socket);
        }
        UnixStream::from_std(socket)
    }
}

/// Reads no further than the answer, since the streams' frames follow it.
async fn read_answer(socket: &mut UnixStream) -> io::Result<Result<(), Refusal>> {
    let mut received = Vec::new();
    loop {
        received.push(socket.read_u8().await?);
        if let Some((answer, _)) = frame::first(&received)? {
            return Ok(answer);
        }
    }
}

pub(super) fn over_limit(refusal: Refusal) -> io::Error {
    io::Error::new(io::ErrorKind::QuotaExceeded, Refused(refusal))
}
