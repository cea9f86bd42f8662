//! The connection to one node's supervisor, which is made again as often as it breaks.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_model::{Refusal, StepReport};
use muster_proto::channel::{ACKNOWLEDGED_BYTES, Outbox, Packet};
use muster_proto::client::{Purpose, StepCredential};
use muster_proto::frame;
use muster_proto::tasks::{FromNode, ToNode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{Receiver, UnboundedReceiver, UnboundedSender};

use super::gateway::{GatewayClient, over_limit};
use super::status::StepStatusQuery;

/// How long a link that has never been up waits for this host to allow another connection.
const PATIENCE_WITH_LIMITS: Duration = Duration::from_secs(5);

/// A link gives up its [turn](GatewayClient::turn) after this long, so that silent nodes do not hold up the others.
const LONGEST_TURN: Duration = Duration::from_secs(3);
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 128 << 10;

pub(super) enum LinkCommand {
    Send(ToNode),
    /// This many of the node's messages have been dealt with.
    Handled(u64),
}

pub(super) enum LinkEvent {
    /// A message, with its number, counted from one, if the node is to be told when it has been dealt with.
    Message(Option<u64>, FromNode),
    /// This host allows no more connections, for this reason, so the step cannot be driven.
    Blocked(String),
    /// The last news. If the node never said that it had finished, this is what the server knows of it.
    Closed(Option<Box<StepReport>>),
}

pub(super) struct Link {
    pub gateway: Arc<GatewayClient>,
    pub credential: Arc<StepCredential>,
    pub inquiry: Arc<StepStatusQuery>,
    pub part: usize,
    pub purpose: Purpose,
    pub orders: UnboundedReceiver<LinkCommand>,
    /// Read only while the node keeps up.
    pub input: Receiver<ToNode>,
    pub node: usize,
    pub news: UnboundedSender<(usize, LinkEvent)>,
}

#[derive(Default)]
struct Progress {
    outbox: Outbox,
    received: u64,
    handled: u64,
    has_finished: bool,
    has_been_up: bool,
    is_stopping: bool,
    /// Bytes received since the last message that is to be acknowledged.
    bytes: usize,
}

impl Link {
    pub(super) async fn run(mut self) {
        let mut progress = Progress::default();
        let mut backoff = muster_host::Backoff::new(Duration::from_millis(3), Duration::from_millis(300));
        let mut blocked_since = None;
        let report = loop {
            let Err(error) = self.exchange_messages(&mut progress).await else {
                break None;
            };
            if is_over_limit(&error) && !progress.has_been_up {
                if blocked_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE_WITH_LIMITS {
                    return drop(self.news.send((self.node, LinkEvent::Blocked(error.to_string()))));
                }
            } else if self.purpose == Purpose::Watch {
                break None;
            } else {
                blocked_since = None;
                match self.inquiry.about(self.part).await {
                    Ok(credential) => self.credential = credential,
                    Err(report) => break Some(report).filter(|_| !progress.has_finished),
                }
            }
            tokio::time::sleep(backoff.next_pause()).await;
        };
        let _ = self.news.send((self.node, LinkEvent::Closed(report)));
    }

    /// Returns Ok once the node's last message has been acknowledged.
    async fn exchange_messages(&mut self, progress: &mut Progress) -> io::Result<()> {
        let mut turn = self.gateway.turn().await;
        let stream = self
            .gateway
            .open(super::target(&self.credential, self.part, self.purpose))
            .await?;
        let turn_ends = tokio::time::Instant::now() + LONGEST_TURN;
        let (mut reader, mut writer) = tokio::io::split(stream);
        // The buffer starts small and grows with use, since most nodes of a wide step say little.
        let mut read_bytes = MIN_READ_BYTES;
        let mut unread = Vec::new();
        let mut acknowledged = 0;
        let mut unsent = frame::encode(&Packet::<()>::Resume {
            received: progress.received,
        })?;
        progress.outbox.disconnected();
        loop {
            if acknowledged < progress.handled && unsent.is_empty() {
                acknowledged = progress.handled;
                frame::write(&mut unsent, &Packet::<()>::Handled { count: acknowledged })?;
            }
            while let Some(frame) = progress.outbox.next_frame() {
                unsent.extend_from_slice(frame);
            }
            if progress.has_finished && acknowledged == progress.received && unsent.is_empty() {
                return Ok(());
            }
            unread.reserve(read_bytes);
            tokio::select! {
                count = reader.read_buf(&mut unread) => {
                    let count = count?;
                    if count == 0 {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                    turn = None;
                    read_bytes = (2 * count).clamp(read_bytes, MAX_READ_BYTES);
                    let mut taken = 0;
                    while let Some((packet, bytes)) = frame::first(&unread[taken..]).map_err(|error| or_refusal(error, &unread))? {
                        self.take(packet, bytes, progress);
                        taken += bytes;
                    }
                    unread.drain(..taken);
                }
                // A failure to write is left for reading to find, after whatever the node said last.
                count = writer.write(&unsent), if !unsent.is_empty() => {
                    unsent.drain(..count.unwrap_or(unsent.len()));
                }
                Some(order) = self.orders.recv() => match order {
                    LinkCommand::Send(message) => {
                        progress.is_stopping |= matches!(message, ToNode::Stop { .. });
                        progress.outbox.push(&message)?;
                    }
                    LinkCommand::Handled(count) => progress.handled = count,
                },
                () = tokio::time::sleep_until(turn_ends), if turn.is_some() => turn = None,
                () = self.inquiry.until_given_up(self.part), if progress.is_stopping => {
                    return Err(io::ErrorKind::HostUnreachable.into());
                }
                Some(input) = self.input.recv(), if progress.outbox.has_room() => progress.outbox.push(&input)?,
            }
        }
    }

    fn take(&self, packet: Packet<FromNode>, bytes: usize, progress: &mut Progress) {
        match packet {
            Packet::Resume { received } => {
                progress.has_been_up = true;
                progress.outbox.resume(received);
            }
            Packet::Handled { count } => progress.outbox.handled(count),
            Packet::Message(message) => {
                progress.received += 1;
                progress.has_finished |= matches!(message, FromNode::Finished(_));
                progress.bytes += bytes;
                let is_due = progress.has_finished || progress.bytes >= ACKNOWLEDGED_BYTES;
                progress.bytes = if is_due { 0 } else { progress.bytes };
                let _ = self.news.send((
                    self.node,
                    LinkEvent::Message(is_due.then_some(progress.received), message),
                ));
            }
        }
    }
}

/// In place of the node's first packet, this host's daemon may say that the user has too many connections.
fn or_refusal(error: io::Error, received: &[u8]) -> io::Error {
    match frame::first::<Result<(), Refusal>>(received) {
        Ok(Some((Err(refusal), _))) => over_limit(refusal),
        _ => error,
    }
}

fn is_over_limit(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded
        || matches!(error.raw_os_error(), Some(nix::libc::EMFILE | nix::libc::ENFILE))
}
