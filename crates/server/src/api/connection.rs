//! A command's connection: reads its one request, and writes the replies. No other part of the API sees a frame.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use muster_model::{JobId, Refusal};
use muster_net::Stream;
use muster_net::framed::{self, within};
use muster_proto::PROTOCOL;
use muster_proto::client::Page;
use muster_proto::frame;
use muster_proto::request::{self, Message};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;

use super::attend::Departure;
use super::peer::PeerCredentials;
use super::{Handle, HandleStream};
use crate::aside::Aside;
use crate::engine::ASKING_USER;
use crate::server::Server;

/// Room for the largest script, and an environment as large as the kernel lets a process have.
const MAX_REQUEST_BYTES: usize = 16 << 20;
/// Larger requests wait their turn once a user has this much in the server. Small ones, such as `scancel`'s, never do.
pub(crate) const MAX_REQUEST_BYTES_PER_USER: u32 = 64 << 20;
const SMALL_REQUEST_BYTES: usize = 32 << 10;
/// A page of so few items takes less time to encode than to hand to another thread.
const FEW_ITEMS: usize = 20;

/// A client that takes longer to send its request, or to read one reply, is dropped. It asks again if it wakes up.
const CLIENT_TIME: Option<Duration> = Some(Duration::from_secs(30));

impl Server {
    pub(crate) async fn serve_client(self: Arc<Self>, peer: PeerCredentials, mut stream: Stream) -> io::Result<()> {
        let (message, _permit) = match self.read_request(peer.identity.uid, &mut stream).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return turn_away(stream, format!("the server cannot read the request: {error}")).await;
            }
            read => read?,
        };
        let mut client = ClientConnection {
            stream,
            aside: self.aside.clone(),
            reads_every_refusal: message.protocol() >= PROTOCOL,
        };
        if let Err(refusal) = message.check_size() {
            return client.refuse(refusal).await;
        }
        let (peer, message) = match message {
            Message::WithToken(bearer, message) => match self.token_owner(peer, bearer, &message).await {
                Ok(owner) => (owner, *message),
                Err(refusal) => return client.refuse(refusal).await,
            },
            message => (peer, message),
        };
        let uid = peer.identity.uid;
        tracing::debug!("user {uid} asks: {}", message.name());
        if needs_every_job(&message) {
            self.engine.knows_its_jobs().await;
        }
        let (name, began) = (message.name(), Instant::now());
        let served = ASKING_USER.scope(uid, self.dispatch(&mut client, peer, message)).await;
        self.request_counts.lock().note(name, uid, began.elapsed());
        served
    }

    async fn read_request(&self, uid: u32, stream: &mut Stream) -> io::Result<(Message, Option<OwnedSemaphorePermit>)> {
        let length = within(CLIENT_TIME, framed::receive_length(stream, MAX_REQUEST_BYTES)).await?;
        let permit = if length > SMALL_REQUEST_BYTES {
            self.request_bytes.take(uid, length as u32).await
        } else {
            None
        };
        Ok((
            within(CLIENT_TIME, framed::receive_untrusted(stream, length)).await?,
            permit,
        ))
    }

    async fn dispatch(
        self: &Arc<Self>,
        client: &mut ClientConnection,
        peer: PeerCredentials,
        message: Message,
    ) -> io::Result<()> {
        match message {
            Message::Submit(request) => client.reply(self.handle(peer, request).await).await,
            Message::SubmitAgain(request) => client.reply(self.handle(peer, request).await).await,
            Message::Rehearse(request) => client.reply(self.handle(peer, request).await).await,
            Message::Estimates(request) => client.reply(self.handle(peer, request).await).await,
            Message::Detach(request) => client.reply(self.handle(peer, request).await).await,
            Message::WaitingSteps(request) => client.reply(self.handle(peer, request).await).await,
            Message::Admit(request) => client.reply(self.handle(peer, request).await).await,
            Message::Script(request) => client.reply(self.handle(peer, request).await).await,
            Message::Act(request) => client.reply(self.handle(peer, request).await).await,
            Message::ChangeNodes(request) => client.reply(self.handle(peer, request).await).await,
            Message::ChangePartition(request) => client.reply(self.handle(peer, request).await).await,
            Message::ChangeReservation(request) => client.reply(self.handle(peer, request).await).await,
            Message::ReplaceAccountTree(request) => client.reply(self.handle(peer, request).await).await,
            Message::ResetUsage(request) => client.reply(self.handle(peer, request).await).await,
            Message::HostToken(request) => client.reply(self.handle(peer, request).await).await,
            Message::Login(request) => client.reply(self.handle(peer, request).await).await,
            Message::Revoke(request) => client.reply(self.handle(peer, request).await).await,
            Message::EditAccountTree(request) => client.reply(self.handle(peer, request).await).await,
            Message::CreatePartition(request) => client.reply(self.handle(peer, request).await).await,
            Message::DeletePartition(request) => client.reply(self.handle(peer, request).await).await,
            Message::ResetQosUsage(request) => client.reply(self.handle(peer, request).await).await,
            Message::CarryUsageOver(request) => client.reply(self.handle(peer, request).await).await,
            Message::ImportJobs(request) => client.reply(self.handle(peer, request).await).await,
            Message::Triggers(request) => client.reply(self.handle(peer, request).await).await,
            Message::SetTrigger(request) => client.reply(self.handle(peer, request).await).await,
            Message::ClearTriggers(request) => client.reply(self.handle(peer, request).await).await,
            Message::Crontab(request) => client.reply(self.handle(peer, request).await).await,
            Message::SetCrontab(request) => client.reply(self.handle(peer, request).await).await,
            Message::Statistics(request) => client.reply(self.handle(peer, request).await).await,
            Message::UserToken(request) => client.reply(self.handle(peer, request).await).await,
            Message::RevokeUserTokens(request) => client.reply(self.handle(peer, request).await).await,
            Message::RightsOf(request) => client.reply(self.handle(peer, request).await).await,
            Message::SignInCode(request) => client.reply(self.handle(peer, request).await).await,
            Message::RedeemSignIn(request) => client.reply(self.handle(peer, request).await).await,
            Message::SignOut(request) => client.reply(self.handle(peer, request).await).await,
            Message::Follow => client.send_until_gone(self.stream(peer, request::Follow)).await,
            Message::WhoAmI => client.reply(Ok(peer.identity)).await,
            Message::WithToken(..) => client.refuse(Refusal::Invalid("a request has one token".into())).await,
            Message::Accounts => client.reply(self.handle(peer, request::Accounts).await).await,
            Message::Budgets => client.reply(self.handle(peer, request::Budgets).await).await,
            Message::Usage => client.reply(self.handle(peer, request::Usage).await).await,
            Message::Cluster => client.reply_at_length(self.handle(peer, request::Cluster).await).await,
            Message::About => client.reply(self.handle(peer, request::About).await).await,
            Message::Directory => client.reply(self.handle(peer, request::Directory).await).await,
            Message::FairShares => client.reply(self.handle(peer, request::FairShares).await).await,
            Message::Reconfigure => client.reply(self.handle(peer, request::Reconfigure).await).await,
            Message::Token => client.reply(self.handle(peer, request::Token).await).await,
            Message::RotateToken => client.reply(self.handle(peer, request::RotateToken).await).await,
            Message::BackUp => client.reply(self.handle(peer, request::BackUp).await).await,
            Message::Release(request) => client.reply_unless_gone(self.handle(peer, request)).await,
            Message::AwaitEnd(request) => client.reply_unless_gone(self.handle(peer, request)).await,
            Message::Jobs(request) => client.send_pages(self.stream(peer, request)).await,
            Message::Listing(request) => client.send_pages(self.stream(peer, request)).await,
            Message::Priorities(request) => client.send_pages(self.stream(peer, request)).await,
            Message::Audit(request) => client.send_pages(self.stream(peer, request)).await,
            Message::AuditLog(request) => client.send_pages(self.stream(peer, request)).await,
            Message::Outages(request) => client.send_pages(self.stream(peer, request)).await,
            Message::TaskSummaries(request) => client.send_pages(self.stream(peer, request)).await,
            Message::History(request) => client.send_pages(self.stream(peer, request)).await,

            Message::StartStep(request) => client.send_until_gone(self.stream(peer, request)).await,
            Message::Allocate(request::Allocate(submission)) => match self.allocate(peer.clone(), submission).await {
                Ok(id) => self.attend(client, peer, id).await,
                Err(refusal) => client.refuse(refusal).await,
            },
            Message::Attend(request::Attend(id)) => match self.check_may_attend(&peer, id).await {
                Ok(()) => self.attend(client, peer, id).await,
                Err(refusal) => client.refuse(refusal).await,
            },
            Message::Once(key, message) => match *message {
                Message::Act(request::Act(filter, action)) => {
                    client.reply(self.act(peer, Some(key), filter, action).await).await
                }
                Message::ChangeReservation(request::ChangeReservation(change)) => {
                    client
                        .reply(self.change_reservation(peer, Some(key), change).await)
                        .await
                }
                _ => {
                    client
                        .refuse(Refusal::Invalid("that request takes no key".into()))
                        .await
                }
            },
            Message::Stop(request) => self.stop(client, peer, request).await,
        }
    }

    async fn attend(
        self: &Arc<Self>,
        client: &mut ClientConnection,
        peer: PeerCredentials,
        id: JobId,
    ) -> io::Result<()> {
        let arrival = self.client_arrived(id);
        let sent = client.send_until_gone(self.stream(peer, request::Attend(id))).await;
        let departure = match &sent {
            Ok(()) => Departure::JobEnded,
            Err(error) if frame::is_hang_up(error) => Departure::Gone,
            Err(_) => Departure::OutOfTouch,
        };
        self.client_left(id, arrival, departure).await;
        sent
    }

    async fn stop(
        &self,
        client: &mut ClientConnection,
        peer: PeerCredentials,
        request: request::Stop,
    ) -> io::Result<()> {
        let running = self.handle(peer, request).await;
        let stops = running.as_ref().is_ok_and(Vec::is_empty);
        let replied = client.reply(running).await;
        if stops {
            // The reply is still in this process, on its way through the gateway, until the client hangs up.
            client.gone().await;
            self.stopped.notify_one();
        }
        replied
    }
}

/// Whether a restored server is to keep the request waiting until its nodes have said what they run.
fn needs_every_job(message: &Message) -> bool {
    match message {
        Message::Jobs(request::Jobs(filter)) | Message::Listing(request::Listing(filter)) => !filter.jobs.is_empty(),
        Message::Submit(..)
        | Message::SubmitAgain(..)
        | Message::Allocate(..)
        | Message::Attend(..)
        | Message::Release(..)
        | Message::Detach(..)
        | Message::AwaitEnd(..)
        | Message::StartStep(..)
        | Message::Admit(..)
        | Message::Act(..)
        | Message::Once(..) => true,
        _ => false,
    }
}

/// Reads on until the client has gone, or the refusal could be lost in a reset.
pub(crate) async fn turn_away(mut stream: Stream, why: String) -> io::Result<()> {
    framed::send(&mut stream, &Err::<(), _>(Refusal::Invalid(why))).await?;
    within(CLIENT_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?;
    Ok(())
}

struct ClientConnection {
    stream: Stream,
    aside: Aside,
    reads_every_refusal: bool,
}

impl ClientConnection {
    async fn reply<T: Serialize>(&mut self, reply: Result<T, Refusal>) -> io::Result<()> {
        let reply = if self.reads_every_refusal {
            reply
        } else {
            reply.map_err(super::for_any_release)
        };
        self.write(&frame::encode(&reply)?).await
    }

    /// For a reply that is too long to be encoded on this thread.
    async fn reply_at_length<T: Serialize + Send + 'static>(&mut self, reply: Result<T, Refusal>) -> io::Result<()> {
        if reply.is_err() {
            return self.reply(reply).await;
        }
        let frames = self.aside.run(move || frame::encode(&reply)).await??;
        self.write(&frames).await
    }

    async fn refuse(&mut self, refusal: Refusal) -> io::Result<()> {
        self.reply::<()>(Err(refusal)).await
    }

    /// Sends a reply that may take any time, and is not worth waiting for once the client has gone.
    async fn reply_unless_gone<T: Serialize>(
        &mut self,
        reply: impl Future<Output = Result<T, Refusal>>,
    ) -> io::Result<()> {
        self.send_until_gone(reply.into_stream()).await
    }

    async fn send_until_gone<T: Serialize>(
        &mut self,
        replies: impl futures_util::Stream<Item = Result<T, Refusal>>,
    ) -> io::Result<()> {
        let mut replies = pin!(replies);
        loop {
            let reply = tokio::select! {
                biased;
                reply = replies.next() => reply,
                error = self.gone() => return Err(error),
            };
            let Some(reply) = reply else { return Ok(()) };
            if self.reply(reply).await.is_err() {
                // If the client has hung up, that is still there to be read.
                return Err(self.gone().await);
            }
        }
    }

    async fn send_pages<T: Serialize + Send + 'static>(
        &mut self,
        pages: impl futures_util::Stream<Item = Result<Page<T>, Refusal>>,
    ) -> io::Result<()> {
        let mut pages = pin!(pages);
        while let Some(page) = pages.next().await {
            let frames = match page {
                Ok(page) if page.items.len() <= FEW_ITEMS => encode_page(&page.items, page.is_last),
                Ok(page) => self.aside.run(move || encode_page(&page.items, page.is_last)).await?,
                Err(refusal) => return self.refuse(refusal).await,
            };
            self.write(&frames?).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// A client says nothing after its request, so anything that can be read means that it has gone.
    async fn gone(&mut self) -> io::Error {
        let read = framed::receive_up_to::<()>(&mut self.stream, 0).await;
        read.err().unwrap_or(io::ErrorKind::InvalidData.into())
    }

    async fn write(&mut self, frames: &[u8]) -> io::Result<()> {
        within(CLIENT_TIME, self.stream.write_all(frames)).await?;
        self.stream.flush().await
    }
}

fn encode_page<T: Serialize>(items: &[T], is_last: bool) -> io::Result<Vec<u8>> {
    match frame::encode(&Ok::<_, Refusal>(Page {
        items: items.iter().collect(),
        is_last,
    })) {
        // Jobs with very many options or steps do not fit so many to a frame.
        Err(_) if items.len() > 1 => {
            let (first, second) = items.split_at(items.len() / 2);
            Ok([encode_page(first, false)?, encode_page(second, is_last)?].concat())
        }
        frame => frame,
    }
}
