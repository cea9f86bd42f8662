//! Many streams on one connection, each with its own flow control.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use yamux::{Config, Connection, Mode};

use crate::Stream;

const MAX_STREAMS: usize = 16_384;

fn config() -> Config {
    let mut config = Config::default();
    config.set_max_connection_receive_window(None).set_max_num_streams(MAX_STREAMS).set_split_send_size(64 << 10);
    config
}

/// Opens streams on a connection, which lasts while this does.
#[derive(Clone)]
pub(crate) struct Opener(mpsc::Sender<oneshot::Sender<Stream>>);

impl Opener {
    pub(crate) fn new(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let mut connection = Connection::new(socket.compat(), config(), Mode::Client);
        let (opener, mut requests) = mpsc::channel::<oneshot::Sender<Stream>>(64);
        let mut waiting = None;
        tokio::spawn(poll_fn(move |context| {
            loop {
                if waiting.is_none() {
                    match requests.poll_recv(context) {
                        Poll::Ready(None) => return Poll::Ready(()),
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
        Self(opener)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub(crate) async fn open(&self) -> io::Result<Stream> {
        let (request, stream) = oneshot::channel();
        let _ = self.0.send(request).await;
        stream.await.map_err(|_| io::ErrorKind::ConnectionReset.into())
    }
}

/// Passes on each stream that the other end opens, until the connection closes.
pub(crate) async fn accept_streams(socket: impl AsyncRead + AsyncWrite + Unpin, mut opened: impl FnMut(Stream)) {
    let mut connection = Connection::new(socket.compat(), config(), Mode::Server);
    while let Some(Ok(stream)) = poll_fn(|context| connection.poll_next_inbound(context)).await {
        opened(Box::new(stream.compat()));
    }
}
