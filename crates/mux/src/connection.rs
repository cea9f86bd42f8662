//! Many streams on one connection, each with its own flow control.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::io::InspectWriter;
use yamux::{Config, Connection, Mode};

use crate::stream::Stream;

/// To go over it closes the connection. A step has one for each of its nodes.
pub const MAX_STREAMS: usize = 1 << 18;
const FRAME_BYTES: usize = 32 << 10;
/// Half of a stream's window, with headers, so that both ends work at once.
const WRITE_BYTES: usize = 136 << 10;

fn connection<S: AsyncRead + AsyncWrite + Unpin>(socket: S, mode: Mode) -> Connection<Compat<BufWriter<S>>> {
    let mut config = Config::default();
    config
        .set_max_connection_receive_window(None)
        .set_max_num_streams(MAX_STREAMS)
        .set_split_send_size(FRAME_BYTES);
    // Or each message's header would be a packet of its own.
    Connection::new(BufWriter::with_capacity(WRITE_BYTES, socket).compat(), config, mode)
}

/// Opens streams on a connection, which lasts while this or any of them does.
#[derive(Clone)]
pub struct StreamOpener {
    requests: mpsc::Sender<oneshot::Sender<Stream>>,
    task: AbortHandle,
}

impl StreamOpener {
    pub fn new(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let mut connection = connection(socket, Mode::Client);
        let (opener, mut requests) = mpsc::channel::<oneshot::Sender<Stream>>(64);
        let mut waiting = None;
        let task = tokio::spawn(poll_fn(move |context| {
            loop {
                if waiting.is_none() {
                    match requests.poll_recv(context) {
                        Poll::Ready(None) => return connection.poll_close(context).map(drop),
                        Poll::Ready(request) => waiting = request,
                        Poll::Pending => {}
                    }
                }
                if let Some(request) = waiting.take() {
                    match connection.poll_new_outbound(context) {
                        Poll::Ready(Ok(stream)) => {
                            let _ = request.send(Box::new(stream.compat()));
                            continue;
                        }
                        Poll::Ready(Err(_)) => return Poll::Ready(()),
                        Poll::Pending => waiting = Some(request),
                    }
                }
                // This is also what moves every stream's bytes. The accepting end opens no streams.
                return connection.poll_next_inbound(context).map(drop);
            }
        }));
        Self {
            requests: opener,
            task: task.abort_handle(),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    pub fn close(&self) {
        self.task.abort();
    }

    pub async fn open(&self) -> io::Result<Stream> {
        let (request, stream) = oneshot::channel();
        let _ = self.requests.send(request).await;
        let stream = stream.await.map_err(|_| io::ErrorKind::ConnectionReset)?;
        let connection = self.clone();
        // The closure is there only to keep the connection.
        Ok(Box::new(InspectWriter::new(stream, move |_: &[u8]| _ = &connection)))
    }
}

/// Passes on the streams that the other end opens, until it closes the connection or opens too many.
pub async fn accept_streams(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    mut most: usize,
    opened: impl Fn(Stream) + Clone + Send + 'static,
) {
    let mut connection = connection(socket, Mode::Server);
    while let Some(Ok(stream)) = poll_fn(|context| connection.poll_next_inbound(context)).await {
        let Some(fewer) = most.checked_sub(1) else { return };
        let mut stream = stream.compat();
        let opened = opened.clone();
        most = fewer;
        // The other end opens no more than 256 streams that have had no answer, and some wait for hours for theirs.
        tokio::spawn(async move { stream.write(&[]).await.map(|_| opened(Box::new(stream))) });
    }
}
