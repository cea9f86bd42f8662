//! Answers one request from a command.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use muster_core::Cluster;
use muster_model::*;
use muster_net::Stream;
use muster_net::framed::{self, within};
use muster_proto::client::{About, Request};
use muster_proto::listing::Packer;
use muster_proto::{VERSION, frame};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use crate::Server;
use crate::asker::PeerCredentials;
use crate::engine::{ASKING_USER, EngineState, Progress};

/// Room for the largest script, and an environment as large as the kernel lets a process have.
const MAX_REQUEST_BYTES: usize = 16 << 20;

/// Larger requests wait their turn once a user has this much in the server. Small ones, such as `scancel`'s, never do.
pub(crate) const MAX_REQUEST_BYTES_PER_USER: u32 = 64 << 20;
const SMALL_REQUEST_BYTES: usize = 32 << 10;
/// A client that takes longer to send its request, or to read one message, is dropped. It asks again if it wakes up.
const CLIENT_TIME: Option<Duration> = Some(Duration::from_secs(30));

pub(crate) struct ClientConnection(Stream);

/// Reads on until the client has gone, or the answer could be lost in a reset.
pub(crate) async fn turn_away(mut stream: Stream, why: String) -> io::Result<()> {
    framed::send(&mut stream, &Err::<(), _>(Refusal::Invalid(why))).await?;
    within(CLIENT_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.map(drop)
}

/// Whether a restored server is to keep the request waiting until its nodes have said what they run.
fn needs_every_job(request: &Request) -> bool {
    use Request::*;
    match request {
        Jobs(filter) | Listing(filter) => !filter.jobs.is_empty(),
        Submit(..) | SubmitAgain(..) | Allocate(_) | Attend(_) | Release(..) | Detach(_) | AwaitEnd(_) => true,
        StartStep(..) | Admit(..) | Act(..) | Once(..) => true,
        _ => false,
    }
}

impl ClientConnection {
    pub(crate) async fn reply<T: Serialize>(&mut self, answer: &Result<T, Refusal>) -> io::Result<()> {
        self.send_frame(&frame::encode(answer)?).await
    }

    pub(crate) async fn send_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        within(CLIENT_TIME, self.0.write_all(frame)).await?;
        self.0.flush().await
    }

    /// A client says nothing after its request, so anything that can be read means that it has gone.
    pub(crate) async fn unless_gone<T>(&mut self, waiting: impl Future<Output = T>) -> io::Result<T> {
        tokio::select! {
            done = waiting => Ok(done),
            gone = framed::receive_up_to::<()>(&mut self.0, 0) => {
                Err(gone.err().unwrap_or(io::ErrorKind::InvalidData.into()))
            }
        }
    }

    async fn reply_when<T: Serialize>(&mut self, waiting: impl Future<Output = Result<T, Refusal>>) -> io::Result<()> {
        let answer = self.unless_gone(waiting).await?;
        self.reply(&answer).await
    }
}

impl Server {
    /// `host` is None for a server's own.
    pub(crate) async fn serve_client(
        self: Arc<Self>,
        identity: Identity,
        host: Option<String>,
        ip: Option<IpAddr>,
        mut stream: Stream,
    ) -> io::Result<()> {
        let identity = self.with_name(identity).await;
        let (settings, uid, remote) = (self.settings(), identity.uid, ip.filter(|ip| !ip.is_loopback()));
        let own_address =
            || if !settings.takes_hosts { Ipv4Addr::LOCALHOST.to_string() } else { settings.host.clone() };
        let asker = PeerCredentials {
            address: remote.map_or_else(own_address, |ip| ip.to_string()),
            is_privileged: [0, settings.owner].contains(&uid),
            is_on_server: host.is_none(),
            server_host: remote.map(|_| settings.host.clone()),
            identity: Identity { host: host.unwrap_or(identity.host), ..identity },
        };
        let unreadable = |error| format!("the server cannot read the request: {error}");
        let length = match within(CLIENT_TIME, framed::receive_length(&mut stream, MAX_REQUEST_BYTES)).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return turn_away(stream, unreadable(error)).await;
            }
            length => length?,
        };
        let _room = if length > SMALL_REQUEST_BYTES { self.request_bytes.take(uid, length as u32).await } else { None };
        let request: Request = match within(CLIENT_TIME, framed::receive_untrusted(&mut stream, length)).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return turn_away(stream, unreadable(error)).await;
            }
            request => request?,
        };
        let mut client = ClientConnection(stream);
        match request.check_size() {
            Ok(()) => ASKING_USER.scope(uid, self.answer_request(&mut client, asker, request)).await,
            refused => client.reply(&refused).await,
        }
    }

    /// A host whose directory service is down may know a user only by number, which would be no name in the accounts.
    async fn with_name(&self, mut identity: Identity) -> Identity {
        if identity.user.parse() == Ok(identity.uid)
            && let Ok(Some(name)) = self.user_names.find(identity.uid).await
        {
            identity.user = name;
        }
        identity
    }

    async fn answer_request(
        self: &Arc<Self>,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        request: Request,
    ) -> io::Result<()> {
        if needs_every_job(&request) {
            self.engine.knows_its_jobs().await;
        }
        let (key, request) =
            if let Request::Once(key, request) = request { (Some(key), *request) } else { (None, request) };
        match request {
            Request::Submit(submission, script) => {
                client.reply(&self.submit(asker, submission, script, None).await).await
            }
            Request::SubmitAgain(submission, script, ago) => {
                client.reply(&self.submit(asker, submission, script, Some(ago)).await).await
            }
            Request::Rehearse { submission, is_batch } => {
                client.reply(&self.rehearse(asker, submission, is_batch).await).await
            }
            Request::Estimates(names, ms) => {
                client.reply(&self.estimates(names, Duration::from_millis(ms.into())).await).await
            }
            Request::Allocate(submission) => match self.allocate(asker.clone(), submission).await {
                Ok(id) => self.attend(client, asker, id).await,
                refused => client.reply(&refused).await,
            },
            Request::Attend(id) => self.attend_again(client, asker, id).await,
            Request::Release(id, exit) => client.reply_when(self.release(asker, id, exit)).await,
            Request::Detach(id) => self.change(client, asker, move |cluster, caller| cluster.detach(caller, id)).await,
            Request::AwaitEnd(id) => client.reply_when(self.await_end(id)).await,
            Request::StartStep(key, steps) => self.start_step(client, asker, key, steps).await,
            Request::Admit(id, step) => client.reply(&self.admit(asker, id, step).await).await,
            Request::Jobs(filter) => self.list_jobs(client, asker, filter, |job| job).await,
            Request::Listing(filter) => {
                let mut packer = Packer::default();
                self.list_jobs(client, asker, filter, |job| packer.pack(job)).await
            }
            Request::Standings(filter) => self.list_standings(client, asker, filter).await,
            Request::Audit(from, to) => self.list_audit(client, asker, from, to).await,
            Request::History(query) => self.list_history(client, asker, query).await,
            Request::Script(id) => client.reply(&self.script(asker, id).await).await,
            Request::Act(filter, action) => client.reply(&self.act(asker, key, filter, action).await).await,
            Request::Once(..) => client.reply::<()>(&Err(Refusal::Invalid("a request has only one key".into()))).await,
            Request::Cluster => client.reply(&self.engine.ask(|state| Ok(state.cluster.view())).await).await,
            Request::About => {
                // Earlier releases' commands refuse a key that they do not know.
                let config = Config { prolog_epilog_timeout_seconds: None, ..Config::clone(&self.config.borrow()) };
                let host = self.settings().host.clone();
                client.reply(&Ok(About { config, host, version: VERSION.into(), started: self.started })).await
            }
            Request::ChangeNodes(names, change) => {
                self.change(client, asker, move |cluster, caller| cluster.change_nodes(caller, &names, &change)).await
            }
            Request::ChangePartition(name, change) => {
                self.change(client, asker, move |cluster, caller| cluster.change_partition(caller, &name, change)).await
            }
            Request::ChangeReservation(change) => {
                client.reply(&self.change_reservation(asker, key, change).await).await
            }
            Request::Directory => {
                client.reply(&self.engine.ask(|state| Ok(state.cluster.directory().clone())).await).await
            }
            Request::ReplaceDirectory(changed) => {
                self.change(client, asker, |cluster, caller| cluster.replace_directory(caller, changed)).await
            }
            Request::FairShares => client.reply(&self.engine.ask(|state| Ok(state.cluster.fair_shares())).await).await,
            Request::ResetUsage(members) => {
                self.change(client, asker, |cluster, caller| cluster.reset_usage(caller, members)).await
            }
            Request::Reconfigure => client.reply(&self.reconfigure(asker).await).await,
            Request::Token => client.reply(&self.token(asker, false).await).await,
            Request::HostToken(host) => client.reply(&self.host_token(asker, host).await).await,
            Request::RotateToken => client.reply(&self.token(asker, true).await).await,
            Request::Revoke(names) => client.reply(&self.revoke(asker, names).await).await,
            Request::BackUp => client.reply(&self.locate_for_backup(asker).await).await,
            Request::Stop { cancel_running } => {
                let in_the_way = self.stop(asker, cancel_running).await;
                let replied = client.reply(&in_the_way).await;
                if in_the_way.is_ok_and(|jobs| jobs.is_empty()) {
                    // The answer is still in this process, on its way through the gateway, until the client hangs up.
                    let _ = client.unless_gone(std::future::pending::<()>()).await;
                    self.stopped.notify_one();
                }
                replied
            }
        }
    }

    /// For a request that is one change to the cluster.
    async fn change<T: Serialize + Send + 'static>(
        &self,
        client: &mut ClientConnection,
        asker: PeerCredentials,
        call: impl FnOnce(&mut Cluster, &Principal) -> Result<T, Refusal> + Send + 'static,
    ) -> io::Result<()> {
        let answer = self.engine.call(move |state| {
            let caller = asker.caller(state);
            call(&mut state.cluster, &caller)
        });
        client.reply(&answer.await).await
    }

    pub(crate) async fn await_end(&self, id: JobId) -> Result<(), Refusal> {
        self.engine
            .until(move |state| Ok(if state.cluster.is_alive(id) { Progress::WaitFor(id) } else { Progress::Done(()) }))
            .await
    }

    async fn stop(&self, asker: PeerCredentials, cancel_running: bool) -> Result<Vec<JobId>, Refusal> {
        if !self.settings().personal || !asker.is_privileged {
            return Err(Refusal::Invalid(
                "this is not a personal cluster; its administrator stops `muster server`".into(),
            ));
        }
        let stop = self.engine.insist_until(move |state: &mut EngineState| {
            let running = state.cluster.running_jobs();
            if !running.is_empty() && !cancel_running {
                return Ok(Progress::Done(running.into_iter().collect()));
            }
            state.cluster.close(asker.identity.uid);
            Ok(state.cluster.running_jobs().first().map_or(Progress::Done(Vec::new()), |&job| Progress::WaitFor(job)))
        });
        stop.await
    }
}
