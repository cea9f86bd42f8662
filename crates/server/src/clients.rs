//! Answers one request from a command.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use muster_core::Cluster;
use muster_model::*;
use muster_wire::client::{About, Request};
use muster_wire::hosts::within;
use muster_wire::listing::Packer;
use muster_wire::{Stream, VERSION, frame};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use crate::Server;
use crate::asker::Asker;
use crate::engine::{ASKING_USER, Progress, State, unavailable};
use crate::submissions::prepare;

/// Room for the largest script, and an environment as large as the kernel lets a process have.
const MAX_REQUEST_BYTES: usize = 16 << 20;

/// Larger requests wait their turn once a user has this much in the server. Small ones, such as `scancel`'s, never do.
pub(crate) const MAX_REQUEST_BYTES_PER_USER: u32 = 64 << 20;
const SMALL_REQUEST_BYTES: usize = 32 << 10;
/// A client that takes longer to send its request, or to read one message, is dropped. It asks again if it wakes up.
const CLIENT_TIME: Option<Duration> = Some(Duration::from_secs(30));

pub(crate) struct Client(Stream);

/// Reads on until the client has gone, or the answer could be lost in a reset.
pub(crate) async fn turn_away(mut stream: Stream, why: String) -> io::Result<()> {
    frame::send(&mut stream, &Err::<(), _>(Refusal::Invalid(why))).await?;
    within(CLIENT_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.map(drop)
}

impl Client {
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
            gone = frame::receive_up_to::<()>(&mut self.0, 0) => {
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
        let (settings, uid, remote) = (self.settings(), identity.uid, ip.filter(|ip| !ip.is_loopback()));
        let own_address =
            || if !settings.takes_hosts { Ipv4Addr::LOCALHOST.to_string() } else { settings.host.clone() };
        let asker = Asker {
            address: remote.map_or_else(own_address, |ip| ip.to_string()),
            is_privileged: [0, settings.owner].contains(&uid),
            is_on_server: host.is_none(),
            server_host: remote.map(|_| settings.host.clone()),
            identity: Identity { host: host.unwrap_or(identity.host), ..identity },
        };
        let unreadable = |error| format!("the server cannot read the request: {error}");
        let length = match within(CLIENT_TIME, frame::receive_length(&mut stream, MAX_REQUEST_BYTES)).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return turn_away(stream, unreadable(error)).await;
            }
            length => length?,
        };
        let _room = if length > SMALL_REQUEST_BYTES { self.request_bytes.take(uid, length as u32).await } else { None };
        let request: Request = match within(CLIENT_TIME, frame::receive_untrusted(&mut stream, length)).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return turn_away(stream, unreadable(error)).await;
            }
            request => request?,
        };
        let mut client = Client(stream);
        match request.check_size() {
            Ok(()) => ASKING_USER.scope(uid, self.answer_request(&mut client, asker, request)).await,
            refused => client.reply(&refused).await,
        }
    }

    async fn answer_request(self: &Arc<Self>, client: &mut Client, asker: Asker, request: Request) -> io::Result<()> {
        let engine = &self.engine;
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
            Request::Allocate(submission) => {
                let allocate = move |state: &mut State| {
                    prepare(state, &submission)?;
                    state.cluster.submit(&asker.caller(state), submission, None)
                };
                self.attend_or_refuse(client, engine.call(allocate).await).await
            }
            Request::Attend(id) => {
                self.attend_or_refuse(
                    client,
                    engine.call(move |state| asker.own_job(state, id).map(|job| job.id)).await,
                )
                .await
            }
            Request::Release(id, exit) => {
                let release = async {
                    engine
                        .call(move |state| {
                            asker.own_job(state, id).and_then(|_| state.cluster.release(&asker.caller(state), id, exit))
                        })
                        .await?;
                    self.await_end(id).await
                };
                client.reply_when(release).await
            }
            Request::Detach(id) => self.ask(client, asker, move |cluster, caller| cluster.detach(caller, id)).await,
            Request::AwaitEnd(id) => client.reply_when(self.await_end(id)).await,
            Request::StartStep(key, steps) => self.start_step(client, asker, key, steps).await,
            Request::Admit(id, step) => {
                let admit = move |state: &mut State| {
                    let job = asker.own_job(state, id)?;
                    Ok(asker.admission(
                        state,
                        job.step_key(step),
                        job.step(step).ok_or(Refusal::UnknownStep(id, step))?.clone(),
                    ))
                };
                client.reply(&engine.call(admit).await).await
            }
            Request::Jobs(filter) => self.list_jobs(client, asker, filter, |job| job).await,
            Request::Listing(filter) => {
                let mut packer = Packer::default();
                self.list_jobs(client, asker, filter, |job| packer.pack(job)).await
            }
            Request::Standings(filter) => self.list_standings(client, asker, filter).await,
            Request::Audit(from, to) => self.list_audit(client, asker, from, to).await,
            Request::History(query) => self.list_history(client, asker, query).await,
            Request::Script(id) => {
                let read = move |state: &mut State| {
                    let stored = asker.own_job(state, id)?.script.clone().ok_or(Refusal::NoScript(id))?;
                    state.store.script(&stored).map_err(unavailable)
                };
                client.reply(&engine.call(read).await).await
            }
            Request::Act(filter, action) => client.reply(&self.act(asker, filter, action).await).await,
            Request::Cluster => self.ask(client, asker, |cluster, _| Ok(cluster.view())).await,
            Request::About => {
                let (config, host) = (Config::clone(&self.config.borrow()), self.settings().host.clone());
                client.reply(&Ok(About { config, host, version: VERSION.into(), started: self.started })).await
            }
            Request::ChangeNodes(names, change) => {
                self.ask(client, asker, move |cluster, caller| cluster.change_nodes(caller, &names, &change)).await
            }
            Request::ChangePartition(name, change) => {
                self.ask(client, asker, move |cluster, caller| cluster.change_partition(caller, &name, change)).await
            }
            Request::ChangeReservation(change) => {
                self.ask(client, asker, |cluster, caller| cluster.change_reservation(caller, change)).await
            }
            Request::Directory => self.ask(client, asker, |cluster, _| Ok(cluster.directory().clone())).await,
            Request::ReplaceDirectory(changed) => {
                self.ask(client, asker, |cluster, caller| cluster.replace_directory(caller, changed)).await
            }
            Request::FairShares => self.ask(client, asker, |cluster, _| Ok(cluster.fair_shares())).await,
            Request::ResetUsage(members) => {
                self.ask(client, asker, |cluster, caller| cluster.reset_usage(caller, members)).await
            }
            Request::Reconfigure => client.reply(&self.reconfigure(asker).await).await,
            Request::Token => client.reply(&self.token(asker, false).await).await,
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

    /// For a request that is one call on the cluster.
    async fn ask<T: Serialize + Send + 'static>(
        &self,
        client: &mut Client,
        asker: Asker,
        call: impl FnOnce(&mut Cluster, &Caller) -> Result<T, Refusal> + Send + 'static,
    ) -> io::Result<()> {
        let answer = self.engine.call(move |state| {
            let caller = asker.caller(state);
            call(&mut state.cluster, &caller)
        });
        client.reply(&answer.await).await
    }

    async fn attend_or_refuse(self: &Arc<Self>, client: &mut Client, job: Result<JobId, Refusal>) -> io::Result<()> {
        match job {
            Ok(id) => self.attend(client, id).await,
            refused => client.reply(&refused).await,
        }
    }

    async fn await_end(&self, id: JobId) -> Result<(), Refusal> {
        self.engine
            .until(move |state| Ok(if state.cluster.is_alive(id) { Progress::WaitFor(id) } else { Progress::Done(()) }))
            .await
    }

    async fn start_step(
        &self,
        client: &mut Client,
        asker: Asker,
        key: RetryKey,
        steps: Vec<(JobId, StepRequest, Tasks)>,
    ) -> io::Result<()> {
        let (requests, tasks): (Vec<_>, Vec<_>) = steps
            .into_iter()
            .map(|(job, request, tasks)| ((job, request), Tasks { client_address: asker.address.clone(), ..tasks }))
            .unzip();
        let try_once = Arc::new(move |state: &mut State| {
            let &(first, _) = requests.first().ok_or(Refusal::Invalid("a step needs a job".into()))?;
            let family = asker.own_job(state, first)?.component.map_or(first, |component| component.leader);
            let Some(started) = state.cluster.start_steps(&asker.caller(state), key, &requests)? else {
                return Ok(Progress::WaitFor(family));
            };
            let kept = started.iter().zip(&tasks).map(|((key, _), tasks)| (key.job, key.step, Some(tasks.clone())));
            state.commit.step_tasks.extend(kept);
            Ok(Progress::Done(Some(
                started.into_iter().map(|(key, step)| asker.admission(state, key, step)).collect::<Vec<_>>(),
            )))
        });
        let first_try = try_once.clone();
        match self.engine.call(move |state| first_try(state)).await {
            Ok(Progress::Done(started)) => client.reply(&Ok(started)).await,
            Err(refusal) => client.reply::<()>(&Err(refusal)).await,
            Ok(Progress::WaitFor(_)) => {
                client.reply(&Ok(None::<()>)).await?;
                client.reply_when(self.engine.until(move |state| try_once(state))).await
            }
        }
    }

    async fn stop(&self, asker: Asker, cancel_running: bool) -> Result<Vec<JobId>, Refusal> {
        if !self.settings().personal || !asker.is_privileged {
            return Err(Refusal::Invalid(
                "this is not a personal cluster; its administrator stops `muster server`".into(),
            ));
        }
        let stop = self.engine.until(move |state| {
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
